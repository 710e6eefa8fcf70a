//! Replacing old messages with a summary of them.

use std::fmt::Write;

use state_core::{Message, NodeContext, NodeResult};

use super::pairs::mend;
use super::window::{BYTES_IN_A_TOKEN, SUMMARY, estimate_tokens, window};
use crate::model::{Model, ModelError, Request, reply_quietly};

/// No message is cut shorter than this for the transcript.
const SHORTEST_CUT: usize = 256;

const TASK: &str = "Summarise this conversation for an assistant that will carry it on without seeing it. \
    Keep the user's aims, the facts and figures, each decision, and each action that a tool took or \
    was refused. Write only the summary.";

/// The conversation with all but its newest `keep` tokens replaced by the model's summary. `keep` is
/// counted as [`trim`](super::trim) does. The summary is recorded under `key`, as a
/// [`reply`](crate::reply) is. If the model refuses or is cut off, nothing is replaced.
///
/// It becomes a user's message named `summary`, so that nothing that a tool or a user once said gains
/// the authority of a system message. Store the result with a [`Rewrite`](super::Rewrite).
///
/// ```
/// # use state_agent::conversation::{Rewrite, summarise};
/// # use state_agent::testing::Scripted;
/// # use state_core::prelude::*;
/// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message> }
/// async fn shorten(chat: Snapshot<Chat>, cx: NodeContext) -> NodeResult<Rewrite<chat::Messages>> {
///     let model = Scripted::replies([Message::assistant("They talked at length.")]);
///     let shorter = summarise(&cx, "summary", &model, &chat.messages, 100).await?;
///     Ok(Rewrite::new(&chat.messages, &shorter))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::builder().node("shorten", shorten).edge(START, "shorten").edge("shorten", END);
/// let said = [Message::user("a".repeat(4_000)), Message::assistant("b"), Message::user("c")];
/// let chat = graph.build()?.invoke(said.map(chat::Messages)).await?;
/// assert!(chat.messages[0].text.contains("They talked at length."));
/// # Ok(()) }
/// ```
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
    if old.iter().all(|message| message.name.as_deref() == Some(SUMMARY)) {
        return Ok(messages);
    }
    let room = usize::try_from(keep.saturating_mul(2 * BYTES_IN_A_TOKEN)).unwrap_or(usize::MAX);
    let request = Request::new([Message::system(TASK), Message::user(transcript(&old, room))]);
    let text = match reply_quietly(cx, key, model, request).await {
        Ok(reply) => reply.text,
        // Every later turn would ask for the same summary, and fail in the same way.
        Err(error) => match error.downcast_ref() {
            Some(ModelError::CutOff(_) | ModelError::Refused(_)) => String::new(),
            _ => return Err(error),
        },
    };
    if text.trim().is_empty() {
        return Ok(messages);
    }
    // With the id of the first message that it stands for, it takes that one's place.
    let mut summary = Message::user(text).with_name(SUMMARY);
    summary.id.clone_from(&old[0].id);
    let mut summary = Some(summary);
    let shortened = messages.into_iter().zip(stays);
    Ok(shortened
        .filter_map(|(old, stays)| if stays { Some(old) } else { summary.take() })
        .collect())
}

/// As plain text, since a request with no tools may hold no tool calls. The longest texts are cut
/// to fit in about so many bytes, or one large result would be more than the model can read.
fn transcript(messages: &[&Message], room: usize) -> String {
    let length = |cut: usize| messages.iter().map(|m| m.text.len().min(cut)).sum::<usize>();
    let mut cuts =
        std::iter::successors(Some(room), |cut| Some(cut / 2).filter(|&cut| cut > SHORTEST_CUT));
    let cut = cuts.find(|&cut| length(cut) <= room).unwrap_or(0).max(SHORTEST_CUT);
    let mut text = String::new();
    for message in messages {
        let (role, name) = (message.role, message.name.as_deref().unwrap_or_default());
        let failed = if message.is_error { " (failed)" } else { "" };
        let said = &message.text[..message.text.floor_char_boundary(cut)];
        let mark = if said.len() < message.text.len() { " [cut]" } else { "" };
        let _ = writeln!(text, "{role:?} {name}{failed}: {said}{mark}");
        for call in &message.tool_calls {
            let _ = writeln!(text, "  calls {} with {}", call.name, call.arguments);
        }
        for attachment in &message.attachments {
            let _ = writeln!(text, "  attaches a file of type {}", attachment.media_type());
        }
    }
    text
}
