//! Providers refuse a conversation unless each tool call is followed at once by its result.

use std::collections::{HashMap, HashSet, VecDeque};

use state_core::{Message, Role};

const NO_RESULT: &str = "The run was stopped before this call returned, so it has no result. \
                         Do not assume that it took effect, or that it did not.";

/// The conversation with each call's result right after it. A call that has none, as after a
/// cancel, gets an error that says so.
///
/// ```
/// # use state_agent::{conversation::mend, testing::call};
/// let interrupted = [call("refund", serde_json::json!({ "cents": 240 }))];
/// assert!(mend(interrupted)[1].is_error);
/// ```
pub fn mend(messages: impl IntoIterator<Item = Message>) -> Vec<Message> {
    mend_with(messages, |_, _| None)
}

/// `recover` may know the result of a call that has none. It is given the reply, and the call's place in it.
pub(crate) fn mend_with(
    messages: impl IntoIterator<Item = Message>,
    recover: impl Fn(&Message, usize) -> Option<Message>,
) -> Vec<Message> {
    let (mut messages, mut mended) = (messages.into_iter().peekable(), Vec::new());
    while let Some(message) = messages.next() {
        let (calls, reply) = (message.tool_calls.clone(), mended.len());
        mended.push(message);
        if calls.is_empty() {
            continue;
        }
        let mut waiting = HashMap::<&str, VecDeque<usize>>::new();
        for (index, call) in calls.iter().enumerate() {
            waiting.entry(&call.id).or_default().push_back(index);
        }
        let (mut results, mut others) = (vec![None; calls.len()], Vec::new());
        while let Some(later) = messages.next_if(|later| later.tool_calls.is_empty()) {
            match call_id_of(&later).and_then(|id| waiting.get_mut(id)?.pop_front()) {
                Some(index) => results[index] = Some(later),
                None => others.push(later),
            }
        }
        for (index, (call, result)) in calls.iter().zip(results).enumerate() {
            let result = result.or_else(|| recover(&mended[reply], index));
            mended.push(result.unwrap_or_else(|| Message::tool_error(call, NO_RESULT)));
        }
        mended.extend(others);
    }
    mended
}

/// The place of the first reply that its results do not follow.
pub(crate) fn first_gap(messages: &[Message]) -> Option<usize> {
    (0..messages.len()).find(|&at| {
        let mut later = messages[at + 1..].iter().map(call_id_of);
        messages[at].tool_calls.iter().any(|call| later.next().flatten() != Some(&call.id))
    })
}

/// The conversation as any provider takes it: mended, with no id on two calls, and with no result
/// that belongs to no call.
pub(crate) fn sendable(mut messages: Vec<Message>) -> Vec<Message> {
    if first_gap(&messages).is_some() {
        messages = mend(messages);
    }
    let (mut taken, mut unanswered) = (HashSet::new(), VecDeque::new());
    for (at, message) in messages.iter_mut().enumerate() {
        if message.role == Role::Tool {
            message.tool_call_id = unanswered.pop_front();
            if message.tool_call_id.is_none() {
                message.role = Role::User;
                message.name.get_or_insert_with(|| "tool".into());
            }
        }
        for (index, call) in message.tool_calls.iter_mut().enumerate() {
            while !taken.insert(call.id.clone()) {
                call.id += &format!("_{at}_{index}");
            }
            unanswered.push_back(call.id.clone());
        }
    }
    messages
}

fn call_id_of(message: &Message) -> Option<&str> {
    message.tool_call_id.as_deref().filter(|_| message.role == Role::Tool)
}
