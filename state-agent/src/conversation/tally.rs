//! How much has been done since the user last spoke, for an agent's limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use state_core::{Message, Role};

use super::window::SUMMARY;

/// Begins the last line of a summary that stands for some of those turns.
const MARK: &str = "\n\nCounts of what is summarised here: ";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The id of the user's message.
    since: Option<String>,
    /// By speaker. An agent that works alone has no name.
    turns: BTreeMap<String, u32>,
    /// By tool.
    calls: BTreeMap<String, u32>,
}

fn is_summary(message: &Message) -> bool {
    message.role == Role::User && message.name.as_deref() == Some(SUMMARY)
}

impl Tally {
    pub fn of(conversation: &[Message]) -> Self {
        let spoke = conversation
            .iter()
            .rposition(|message| message.role == Role::User && !is_summary(message));
        let since = spoke.and_then(|at| conversation[at].id.clone());
        let summarised =
            conversation.iter().filter(|message| is_summary(message)).filter_map(|summary| {
                serde_json::from_str::<Self>(summary.text.rsplit_once(MARK)?.1).ok()
            });
        let mut tally = summarised
            .into_iter()
            .find(|tally| tally.since == since)
            .unwrap_or(Self { since, ..Self::default() });
        for reply in conversation[spoke.unwrap_or(0)..]
            .iter()
            .filter(|message| message.role == Role::Assistant)
        {
            add(&mut tally.turns, reply.name.as_deref().unwrap_or_default());
            reply.tool_calls.iter().for_each(|call| _ = tally.add_call(&call.name));
        }
        tally
    }

    pub fn turns_of(&self, speaker: Option<&str>) -> u32 {
        self.turns.get(speaker.unwrap_or_default()).copied().unwrap_or(0)
    }

    /// Yields how many calls of the tool it had before.
    pub fn add_call(&mut self, tool: &str) -> u32 {
        add(&mut self.calls, tool)
    }

    /// Notes in a new summary what it has replaced, so that the shorter conversation has this tally too.
    pub fn keep_in(mut self, shorter: &mut [Message]) {
        let Some(at) = shorter.iter().position(is_summary) else { return };
        // The model may have copied the last summary's counts, or the summary may be the last one.
        if let Some(start) = shorter[at].text.find(MARK) {
            shorter[at].text.truncate(start);
        }
        let left = Self::of(shorter);
        for (all, left) in [(&mut self.turns, left.turns), (&mut self.calls, left.calls)] {
            all.retain(|name, count| {
                *count = count.saturating_sub(left.get(name).copied().unwrap_or(0));
                *count > 0
            });
        }
        if !self.turns.is_empty() {
            shorter[at].text += &format!("{MARK}{}", serde_json::json!(self));
        }
    }
}

fn add(counts: &mut BTreeMap<String, u32>, name: &str) -> u32 {
    let count = counts.entry(name.into()).or_default();
    std::mem::replace(count, count.saturating_add(1))
}
