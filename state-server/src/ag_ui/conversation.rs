//! What a client has changed in the conversation. It sends its whole copy, which may be old.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::api_error::{ApiError, Result};
use crate::messages::{self, by_id, from_client};
use crate::replaced::Replacer;
use crate::thread::Thread;

pub(super) struct Conversation<'a> {
    pub thread: &'a Thread,
    pub field: &'a str,
    pub stored: &'a [Value],
    /// As the client was last shown it.
    pub shown: &'a [Value],
}

pub fn id_of(message: &Value) -> &str {
    message["id"].as_str().unwrap_or_default()
}

/// The ids of the items that a snapshot has.
pub fn ids_in(conversation: &[Value]) -> impl Iterator<Item = &str> {
    conversation.iter().filter(|item| messages::stored(item).is_some()).map(id_of)
}

fn stale(why: impl std::fmt::Display) -> ApiError {
    ApiError::conflict(format!("{why}; send the messages of the last snapshot"))
}

impl Conversation<'_> {
    /// The messages that the client has added or changed.
    pub async fn changes(&self, sent: &[Value]) -> Result<Vec<Value>> {
        let (stored, shown) = (by_id(self.stored), by_id(self.shown));
        let last_known = sent.iter().rposition(|message| stored.contains_key(id_of(message)));
        let (mut writes, mut edits) = (Vec::new(), HashMap::new());
        let answers_removed_reply = |at: usize| {
            let reply =
                sent[..at].iter().rfind(|message| message["role"] == "assistant").map(id_of);
            reply.is_some_and(|id| shown.contains_key(id) && !stored.contains_key(id))
        };
        for (at, message) in sent.iter().enumerate() {
            let (write, _) = from_client(message)
                .map_err(|why| ApiError::invalid(format!("message {at} was refused: {why}")))?;
            let (id, text) = (id_of(message), &write["text"]);
            let is_copy = |known: Option<&&Value>| {
                known.is_some_and(|known| messages::is_copy(&write, known))
            };
            match (stored.get(id), shown.get(id)) {
                (now, then) if is_copy(now) || is_copy(then) => continue,
                (now, Some(then)) if now.is_none_or(|now| now["text"] != then["text"]) => {
                    return Err(stale(format_args!("someone else has changed message {at} too")));
                }
                (None, _) if Some(at) < last_known && write["role"] != "system" => {
                    return Err(stale(format_args!(
                        "the thread lacks message {at}, and cannot take it before later ones"
                    )));
                }
                // Another reply's call can have the same id.
                (None, _) if write["role"] == "tool" && answers_removed_reply(at) => {
                    return Err(stale(format_args!(
                        "message {at} is the result of a call that the thread no longer has"
                    )));
                }
                (Some(_), _) => _ = edits.insert(id, text.clone()),
                (None, _) => {}
            }
            writes.push(message.clone());
        }
        if !edits.is_empty()
            && self.thread.replacer(self.field, &edits).await? == Some(Replacer::Operator)
        {
            return Err(stale("a message has a text that someone else has since replaced"));
        }
        Ok(writes)
    }

    /// The removals of the messages that the client was shown, and has dropped.
    pub fn removals(&self, sent: &[Value]) -> Result<Vec<Value>> {
        let (kept, shown) = (
            HashSet::<_>::from_iter(sent.iter().map(id_of)),
            HashSet::<_>::from_iter(ids_in(self.shown)),
        );
        let (dropped, unseen): (Vec<_>, Vec<_>) =
            ids_in(self.stored).filter(|id| !kept.contains(id)).partition(|id| shown.contains(id));
        if !unseen.is_empty() && !shown.is_subset(&kept) {
            return Err(stale(
                "the page has dropped messages, and someone else has since replaced or added some",
            ));
        }
        Ok(dropped.into_iter().map(|id| json!({ "type": "remove", "id": id })).collect())
    }
}
