//! Replacing old messages with a summary of them.

use std::fmt::Write;

use state_core::{Message, NodeContext, NodeResult};

use super::pairs::mend;
use super::window::{estimate_tokens, window};
use crate::model::{Model, Request, reply_quietly};

const SPEAKER: &str = "summary";

const TASK: &str = "Summarise this conversation for an assistant that will carry it on without seeing it. \
    Keep the user's aims, the facts and figures, each decision, and each action that a tool took or \
    was refused. Write only the summary.";

/// The conversation with all but its newest `keep` tokens replaced by the model's summary. `keep` is
/// counted as [`trim`](super::trim) does. The summary is recorded under `key`, as a
/// [`reply`](crate::reply) is.
///
/// It becomes a user's message named `summary`, so that nothing that a tool or a user once said gains
/// the authority of a system message. Store the result with a [`Rewrite`](super::Rewrite).
pub async fn summarise(
    cx: &NodeContext,
    key: &str,
    model: &dyn Model,
    messages: &[Message],
    keep: u64,
) -> NodeResult<Vec<Message>> {
    let messages = mend(messages.iter().cloned());
    let stays = window(&messages, keep, estimate_tokens);
    let old = Vec::from_iter(messages.iter().zip(&stays).filter(|m| !m.1).map(|m| m.0));
    if old.iter().all(|message| message.name.as_deref() == Some(SPEAKER)) {
        return Ok(messages);
    }
    let request = Request::new([Message::system(TASK), Message::user(transcript(&old))]);
    let text = reply_quietly(cx, key, model, request).await?.text;
    if text.trim().is_empty() {
        return Ok(messages);
    }
    // With the id of the first message that it stands for, it takes that one's place.
    let mut summary = Message::user(text).with_name(SPEAKER);
    summary.id.clone_from(&old[0].id);
    let mut summary = Some(summary);
    let shortened = messages.into_iter().zip(stays);
    Ok(shortened
        .filter_map(|(old, stays)| if stays { Some(old) } else { summary.take() })
        .collect())
}

/// As plain text, since a request with no tools may hold no tool calls.
fn transcript(messages: &[&Message]) -> String {
    let mut text = String::new();
    for message in messages {
        let (role, name) = (message.role, message.name.as_deref().unwrap_or_default());
        let failed = if message.is_error { " (failed)" } else { "" };
        let _ = writeln!(text, "{role:?} {name}{failed}: {}", message.text);
        for call in &message.tool_calls {
            let _ = writeln!(text, "  calls {} with {}", call.name, call.arguments);
        }
        for attachment in &message.attachments {
            let _ = writeln!(text, "  attaches a file of type {}", attachment.media_type());
        }
    }
    text
}
