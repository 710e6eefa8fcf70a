//! What a client has changed in the conversation. It sends its whole copy, which may be old.

use std::collections::HashMap;

use serde_json::{Value, json};
use state_core::{Change, Status, StepKind};

use crate::api_error::{ApiError, Result};
use crate::messages::{from_client, texts_by_id};
use crate::request::Object;
use crate::thread::Thread;

/// How many steps of the history are read at once.
const PAGE: usize = 256;

pub(super) struct Conversation<'a> {
    pub thread: &'a Thread,
    pub field: &'a str,
    pub stored: &'a [Value],
    /// As the last run of AG-UI left it.
    pub shown: &'a [Value],
}

fn id_of(message: &Object) -> &str {
    message.get("id").and_then(Value::as_str).unwrap_or_default()
}

impl Conversation<'_> {
    /// The messages that the client has added, changed or removed.
    pub async fn writes(&self, sent: &[Object], may_regenerate: bool) -> Result<Vec<Value>> {
        let (stored, shown) = (texts_by_id(self.stored), texts_by_id(self.shown));
        let last_known = sent.iter().rposition(|message| stored.contains_key(id_of(message)));
        let (mut writes, mut edits) = (Vec::new(), HashMap::new());
        for (at, message) in sent.iter().enumerate() {
            let refuse =
                |why| ApiError::conflict(format!("{why}; send the messages of the last snapshot"));
            let (write, _) = from_client(&json!(message))
                .map_err(|why| ApiError::invalid(format!("message {at} was refused: {why}")))?;
            let (id, text) = (id_of(message), &write["text"]);
            match (stored.get(id), shown.get(id)) {
                (now, then) if now == Some(&text) || then == Some(&text) => continue,
                (now, Some(then)) if now != Some(then) => {
                    return Err(refuse(format!("someone else has changed message {at} too")));
                }
                (None, _) if Some(at) < last_known && write["role"] != "system" => {
                    return Err(refuse(format!(
                        "the thread lacks message {at}, and cannot take it before later ones"
                    )));
                }
                (Some(_), _) => _ = edits.insert(id, text.clone()),
                (None, _) => {}
            }
            writes.push(json!(message));
        }
        if !edits.is_empty() && self.has_replaced(&edits).await? {
            return Err(ApiError::conflict(
                "a message has a text that someone else has since replaced; send the messages of the last snapshot",
            ));
        }
        let dropped =
            if may_regenerate && writes.is_empty() { self.dropped_replies(sent) } else { &[] };
        if dropped
            .iter()
            .all(|message| message["id"].as_str().is_some_and(|id| shown.contains_key(id)))
        {
            writes.extend(
                dropped.iter().map(|message| json!({ "type": "remove", "id": message["id"] })),
            );
        }
        Ok(writes)
    }

    /// A client asks for another answer by ending its copy with a known message of the user. It may only
    /// be behind, so it never removes a later message of the user, or any of a run that has not finished.
    fn dropped_replies(&self, sent: &[Object]) -> &[Value] {
        let is_done = self.thread.info.as_ref().is_some_and(|info| info.status == Status::Done);
        let asked = self.stored.iter().rposition(|message| message["role"] == "user");
        let ends_there =
            |&at: &usize| sent.last().is_some_and(|last| self.stored[at]["id"] == id_of(last));
        asked.filter(ends_there).filter(|_| is_done).map_or(&[], |at| &self.stored[at + 1..])
    }

    /// Whether a node or an operator has replaced one of these texts. A page that is older than the last
    /// snapshot still has it, and only the history tells that from an edit.
    async fn has_replaced(&self, edits: &HashMap<&str, Value>) -> Result<bool> {
        let steps = self.thread.info.as_ref().map_or(0..0, |info| info.steps.clone());
        let mut have_had_the_text = Vec::new();
        for first in steps.step_by(PAGE) {
            for entry in self.thread.journal.history(first, PAGE).await? {
                for effect in entry.effects.iter().filter(|effect| effect.field == self.field) {
                    let (Change::Append(message) | Change::Replace(_, message)) = &effect.change
                    else {
                        continue;
                    };
                    let Some((id, text)) =
                        message["id"].as_str().and_then(|id| edits.get_key_value(id))
                    else {
                        continue;
                    };
                    let is_by_client = entry.kind == StepKind::Input;
                    if message["text"] == *text {
                        have_had_the_text.push(id);
                    } else if !is_by_client && have_had_the_text.contains(&id) {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }
}
