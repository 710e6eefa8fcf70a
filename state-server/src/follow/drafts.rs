//! Messages that are being streamed, and are not yet committed.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use state_core::Message;

use super::event::{SegmentEvent, Source};

/// The JSON of `state_agent::Delta`, which any node may emit.
#[derive(Deserialize)]
pub struct Delta {
    message_id: String,
    #[serde(default)]
    text: String,
    #[serde(default)]
    reasoning: String,
}

impl Delta {
    pub fn of(emitted: &Value) -> Option<Self> {
        Self::deserialize(emitted).ok().filter(|_| emitted["type"] == "delta")
    }
}

struct Draft {
    source: Source,
    /// What the client has been sent.
    sent: String,
    attempt: String,
    is_first_attempt: bool,
    /// How many bytes that attempt has emitted. `None` once it departs from what was sent.
    emitted: Option<usize>,
}

#[derive(Default)]
pub struct Drafts {
    open: BTreeMap<String, Draft>,
    committed: HashSet<String>,
}

impl Drafts {
    /// No protocol can take text back. So an attempt that starts over is passed on only from where
    /// the last one stopped, and not at all if it says something else.
    pub fn add(&mut self, source: Source, attempt: String, delta: Delta) -> Option<SegmentEvent> {
        let Delta { message_id: id, text, mut reasoning } = delta;
        let draft = self.open.entry(id.clone()).or_insert_with(|| Draft {
            source,
            sent: String::new(),
            attempt: attempt.clone(),
            is_first_attempt: true,
            emitted: Some(0),
        });
        if draft.attempt != attempt {
            (draft.attempt, draft.is_first_attempt, draft.emitted) = (attempt, false, Some(0));
        }
        let at = draft.emitted.take()?;
        let ahead = &draft.sent[at..];
        let new = if ahead.starts_with(&text) { "" } else { text.strip_prefix(ahead)? };
        draft.emitted = Some(at + text.len());
        draft.sent.push_str(new);
        if !draft.is_first_attempt {
            reasoning.clear();
        }
        let source = draft.source.clone();
        (!new.is_empty() || !reasoning.is_empty()).then(|| SegmentEvent::Piece {
            source,
            id,
            text: new.into(),
            reasoning,
        })
    }

    /// A message is told once, though a caller may commit what its subgraph has. One that replaces
    /// another is told only if it was streamed. So is a subgraph's, whose conversation is not the user's.
    pub fn commit(
        &mut self,
        source: Source,
        message: Message,
        replaces: bool,
    ) -> Option<SegmentEvent> {
        let id = message
            .id
            .clone()
            .filter(|id| source.namespace.is_empty() || self.open.contains_key(id))?;
        let is_news = self.committed.insert(id.clone()) && !replaces;
        Some(match self.open.remove(&id) {
            Some(Draft { source, sent, .. }) => {
                let unsent = message.text.strip_prefix(&sent).unwrap_or_default().into();
                SegmentEvent::Message {
                    source,
                    unsent,
                    was_streamed: true,
                    message: message.into(),
                }
            }
            None if is_news => SegmentEvent::Message {
                source,
                unsent: message.text.clone(),
                was_streamed: false,
                message: message.into(),
            },
            None => return None,
        })
    }
}
