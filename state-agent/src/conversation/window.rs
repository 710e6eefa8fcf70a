//! Which messages fit a budget of tokens.

use std::ops::Range;

use state_core::{Message, Role};

use super::handoffs::is_handoff;
use crate::tool::MAX_TEXT_BYTES;

/// About right for English. Code and other scripts take more tokens.
pub(crate) const BYTES_IN_A_TOKEN: u64 = 4;

/// The name on a summary.
pub(super) const SUMMARY: &str = "summary";

/// No result is cut shorter than this.
const SHORTEST_CUT: usize = 256;
const CUT: &str = "\n[Cut here, since the conversation is too long.]";

const TOKENS_AROUND_A_MESSAGE: u64 = 4;
const TOKENS_IN_AN_ATTACHMENT: u64 = 1_000;

/// A rough count that needs no tokenizer: a token for 4 bytes of text, attached or not, and 1,000 for
/// any other attachment.
///
/// [`trim`] has an example.
pub fn estimate_tokens(message: &Message) -> u64 {
    let calls = message.tool_calls.iter();
    let calls = calls.map(|call| call.name.len() + call.arguments.to_string().len());
    let reasoning = message.reasoning.iter().map(|block| {
        block.text.len().max(block.opaque.as_ref().map_or(0, |opaque| opaque.to_string().len()))
    });
    let bytes = message.text.len() + calls.chain(reasoning).sum::<usize>();
    let most_bytes = if message.role == Role::Tool { MAX_TEXT_BYTES as u64 } else { u64::MAX };
    let files = message.attachments.iter().map(|file| match is_text(file.media_type()) {
        true => file.size().min(most_bytes).div_ceil(BYTES_IN_A_TOKEN),
        false => TOKENS_IN_AN_ATTACHMENT,
    });
    files.fold(
        (bytes as u64).div_ceil(BYTES_IN_A_TOKEN) + TOKENS_AROUND_A_MESSAGE,
        u64::saturating_add,
    )
}

/// Whether a model is given a file of this type as text.
pub(crate) fn is_text(media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let syntax = essence.rsplit(['/', '+', '-']).next().unwrap_or_default();
    essence.starts_with("text/")
        || ["json", "jsonl", "ndjson", "xml", "yaml", "toml", "javascript", "sql"].contains(&syntax)
}

/// The newest messages that fit in so many `tokens`, by `count`, such as [`estimate_tokens`].
///
/// Old messages go in steps of half of `tokens`. So the start stays the same for many turns, and a provider
/// can reuse what it has cached.
///
/// A call is never parted from its result, and the user speaks first. System messages, the user's
/// last message, the last handoff and the last message of all stay even if they do not fit.
///
/// ```
/// # use state_agent::conversation::{estimate_tokens, trim};
/// # use state_core::Message;
/// let messages = [Message::user("a".repeat(4_000)), Message::assistant("b"), Message::user("c")];
/// assert_eq!(trim(&messages, 100, estimate_tokens).last(), messages.last());
/// assert!(trim(&messages, 100, estimate_tokens).len() < 3);
/// ```
pub fn trim(messages: &[Message], tokens: u64, count: impl Fn(&Message) -> u64) -> Vec<Message> {
    kept(messages, window(messages, tokens, tokens / 2, count))
}

fn kept(messages: &[Message], stays: Vec<bool>) -> Vec<Message> {
    let kept = messages.iter().zip(stays).filter(|(_, stays)| *stays);
    kept.map(|(message, _)| message.clone()).collect()
}

/// As [`trim`], but it also cuts the tools' results if what must stay is too long.
pub(crate) fn squeeze(messages: &[Message], tokens: u64) -> Vec<Message> {
    let mut kept = kept(messages, window(messages, tokens, 0, estimate_tokens));
    let mut room = usize::try_from(tokens.saturating_mul(BYTES_IN_A_TOKEN)).unwrap_or(usize::MAX);
    while kept.iter().map(estimate_tokens).sum::<u64>() > tokens && room >= SHORTEST_CUT {
        for result in kept
            .iter_mut()
            .filter(|message| message.role == Role::Tool && message.text.len() > room)
        {
            result.text.replace_range(result.text.floor_char_boundary(room - CUT.len()).., CUT);
        }
        room /= 2;
    }
    kept
}

/// Says of each message whether it is kept, where old ones go in steps of `step` tokens.
pub(super) fn window(
    messages: &[Message],
    tokens: u64,
    step: u64,
    count: impl Fn(&Message) -> u64,
) -> Vec<bool> {
    let has_role = |at: usize, role| messages[at].role == role;
    // A summary and another agent's words are users' messages too, but they have names.
    let last_user = |name_fits: fn(Option<&str>) -> bool| {
        (0..messages.len())
            .rfind(|&at| has_role(at, Role::User) && name_fits(messages[at].name.as_deref()))
    };
    let (last_said, last_asked) =
        (last_user(|name| name != Some(SUMMARY)), last_user(|name| name.is_none()));
    // The latest handoff holds the task of whoever is at work. It follows its call at once.
    let handoff =
        (last_asked.unwrap_or(0).max(1)..messages.len()).rfind(|&at| is_handoff(&messages[at]));
    let kept = [last_said, last_asked, handoff, handoff.map(|at| at - 1)];
    let pinned = |at: usize| has_role(at, Role::System) || kept.contains(&Some(at));
    let mut stays = Vec::from_iter((0..messages.len()).map(pinned));
    let cost = |sum: u64, at: usize| sum.saturating_add(count(&messages[at]));
    let mut spent = (0..messages.len()).filter(|&at| pinned(at)).fold(0, cost);
    let mut start = messages.len();
    for turn in turns_from_the_end(messages) {
        spent = turn.clone().filter(|&at| !pinned(at)).fold(spent, cost);
        if spent > tokens && turn.end < messages.len() {
            break;
        }
        start = turn.start;
    }
    if start > 0 && step > 0 {
        start = next_step(messages, start, step, &count);
    }
    if start > 0 && last_said.is_some_and(|last| last >= start) {
        start = (start..messages.len()).find(|&at| has_role(at, Role::User)).unwrap_or(start);
    }
    stays[start..].fill(true);
    stays
}

/// The first turn from `start` on that begins a new step, or else the last. Steps are counted from the
/// first message, so they do not move as the conversation grows.
fn next_step(
    messages: &[Message],
    start: usize,
    step: u64,
    count: impl Fn(&Message) -> u64,
) -> usize {
    let (mut offset, mut last_step, mut last_turn) = (0_u64, 0, start);
    for (at, message) in messages.iter().enumerate() {
        if message.role != Role::Tool {
            if at >= start && offset / step > last_step {
                return at;
            }
            (last_step, last_turn) = (offset / step, at);
        }
        offset = offset.saturating_add(count(message));
    }
    last_turn
}

/// Each message, together with the tool results that follow it.
fn turns_from_the_end(messages: &[Message]) -> impl Iterator<Item = Range<usize>> {
    let before = |end: usize| {
        let start = (0..end).rfind(|&at| messages[at].role != Role::Tool).unwrap_or(0);
        Some(start..end).filter(|_| end > 0)
    };
    std::iter::successors(before(messages.len()), move |turn| before(turn.start))
}
