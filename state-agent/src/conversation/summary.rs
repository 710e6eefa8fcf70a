//! Replacing old messages with a summary of them.

use std::fmt::Write;

use futures_util::FutureExt;
use state_core::{Message, NodeContext, NodeResult};

use super::pairs::mend;
use super::window::{BYTES_IN_A_TOKEN, SUMMARY, estimate_tokens, window};
use crate::model::{Ask, Model, ModelError, Request, reply};

/// A small limit on the conversation must not make for hundreds of requests.
const SHORTEST_PIECE: usize = 8 << 10;

const TASK: &str = "Summarise this conversation for an assistant that will carry it on without seeing it. \
    Keep the user's aims, the facts and figures, each decision, and each action that a tool took or \
    was refused. Write only the summary.";

/// The conversation with all but its newest `keep` tokens replaced by the model's summary. `keep` is
/// counted as [`trim`](super::trim) does. The summary is recorded under `key`, as a
/// [`reply`](crate::reply) is. If the model refuses or is cut off, nothing is replaced.
///
/// The model reads all that is replaced. If that is much more than `keep`, it reads it in pieces, each
/// with the summary of those before.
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
    let ask = |key: String, request| async move { reply(cx, &key, model, request).await }.boxed();
    summarise_with(&ask, key, messages, keep).await
}

pub(crate) async fn summarise_with(
    ask: &Ask<'_>,
    key: &str,
    messages: &[Message],
    keep: u64,
) -> NodeResult<Vec<Message>> {
    let messages = mend(messages.iter().cloned());
    let stays = window(&messages, keep, 0, estimate_tokens);
    let old = Vec::from_iter(messages.iter().zip(&stays).filter(|m| !m.1).map(|m| m.0));
    if old.iter().all(|message| message.name.as_deref() == Some(SUMMARY)) {
        return Ok(messages);
    }
    let room = usize::try_from(keep.saturating_mul(2 * BYTES_IN_A_TOKEN)).unwrap_or(usize::MAX);
    let Some(text) = read_in_pieces(ask, key, &transcript(&old), room.max(SHORTEST_PIECE)).await?
    else {
        return Ok(messages);
    };
    // With the id of the first message that it stands for, it takes that one's place.
    let mut summary = Message::user(text).with_name(SUMMARY);
    summary.id.clone_from(&old[0].id);
    let mut summary = Some(summary);
    let shortened = messages.into_iter().zip(stays);
    Ok(shortened
        .filter_map(|(old, stays)| if stays { Some(old) } else { summary.take() })
        .collect())
}

/// The summary of the whole transcript, if the model gives one.
async fn read_in_pieces(
    ask: &Ask<'_>,
    key: &str,
    mut transcript: &str,
    mut room: usize,
) -> NodeResult<Option<String>> {
    let mut summary = String::new();
    for number in 1_u32.. {
        let (piece, rest) = split(transcript, room);
        let earlier = (!summary.is_empty())
            .then(|| format!("A summary of the conversation so far: {summary}\n\nIt goes on:\n"));
        let request = Request::new([
            Message::system(TASK),
            Message::user(earlier.unwrap_or_default() + piece),
        ]);
        let key = if number == 1 { key.into() } else { format!("{key}, piece {number}") };
        summary = match ask(key, request.for_user(false)).await {
            Ok(reply) => reply.text,
            Err(error) => match error.downcast_ref() {
                // Every later turn would ask for the same summary, and fail in the same way.
                Some(ModelError::CutOff(_) | ModelError::Refused(_)) => String::new(),
                Some(ModelError::TooLong(_)) if piece.len() > SHORTEST_PIECE / 4 => {
                    room = piece.len() / 2;
                    continue;
                }
                _ => return Err(error),
            },
        };
        transcript = rest;
        if transcript.is_empty() || summary.trim().is_empty() {
            break;
        }
    }
    Ok(Some(summary).filter(|summary| !summary.trim().is_empty()))
}

/// A piece ends with a line or a word if it can, so that no fact is cut in two.
fn split(text: &str, room: usize) -> (&str, &str) {
    let most = &text[..text.floor_char_boundary(room)];
    let after = |space: char| {
        most.rfind(space).map(|at| at + 1).filter(|&end| end > room / 2 && text.len() > room)
    };
    text.split_at(after('\n').or_else(|| after(' ')).unwrap_or(most.len()))
}

/// As plain text, since a request with no tools may hold no tool calls.
pub(crate) fn transcript(messages: &[&Message]) -> String {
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
