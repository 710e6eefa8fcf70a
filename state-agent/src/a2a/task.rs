//! What a remote agent says of its task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::Envelope;

use super::A2aReply;

/// Each unit that is charged is kept with the run.
const MAX_UNITS: usize = 64;

const COMPLETED: &str = "TASK_STATE_COMPLETED";

/// The part of it that a call needs, and records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub id: String,
    pub context: String,
    /// It has the state, and tells one stop from the next.
    pub status: Value,
    parts: Vec<Value>,
    pub spent: BTreeMap<String, u64>,
}

#[derive(PartialEq)]
pub(super) enum Phase {
    Working,
    Asking,
    Completed,
    /// It has failed, was cancelled or rejected, or wants credentials that we do not have.
    Failed,
}

pub(super) fn part(content: Value) -> Value {
    if content.is_string() { json!({ "text": content }) } else { json!({ "data": content }) }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Task {
    /// An agent may answer a message with another, and make no task.
    pub fn sent(result: &Value) -> Option<Self> {
        match result.get("message") {
            Some(message) => Some(Self {
                status: json!({ "state": COMPLETED, "message": message }),
                ..Self::default()
            }),
            None => Self::of(&result["task"]),
        }
    }

    pub fn of(task: &Value) -> Option<Self> {
        task["status"]["state"].as_str()?;
        let spent =
            task["metadata"][Envelope::A2A_EXTENSION]["spent"].as_object().into_iter().flatten();
        // Protobuf has only floats for the numbers in metadata.
        let amount =
            |amount: &Value| amount.as_u64().or(amount.as_f64().map(|amount| amount.ceil() as u64));
        Some(Self {
            id: task["id"].as_str()?.into(),
            context: task["contextId"].as_str().unwrap_or_default().into(),
            status: task["status"].clone(),
            parts: list(&task["artifacts"])
                .flat_map(|artifact| list(&artifact["parts"]).chain([&Value::Null]))
                .cloned()
                .collect(),
            spent: spent
                .filter_map(|(unit, spent)| Some((unit.clone(), amount(spent)?)))
                .take(MAX_UNITS)
                .collect(),
        })
    }

    pub fn state(&self) -> &str {
        self.status["state"].as_str().unwrap_or_default()
    }

    pub fn has_spent_more_than(&self, charged: &BTreeMap<String, u64>) -> bool {
        self.spent.iter().any(|(unit, spent)| spent > charged.get(unit).unwrap_or(&0))
    }

    pub fn phase(&self) -> Phase {
        match self.state() {
            "TASK_STATE_SUBMITTED" | "TASK_STATE_WORKING" => Phase::Working,
            "TASK_STATE_INPUT_REQUIRED" => Phase::Asking,
            COMPLETED => Phase::Completed,
            _ => Phase::Failed,
        }
    }

    /// The message that comes with its state.
    pub fn said(&self) -> A2aReply {
        read(list(&self.status["message"]["parts"]))
    }

    pub fn result(&self) -> A2aReply {
        if self.parts.is_empty() { self.said() } else { read(&self.parts) }
    }
}

/// The texts of one artifact are pieces of one text, and a `null` ends the artifact.
fn read<'a>(parts: impl IntoIterator<Item = &'a Value>) -> A2aReply {
    let mut reply = A2aReply::default();
    for part in parts {
        match (
            part["text"].as_str(),
            part.get("data"),
            part["url"].as_str().or(part["filename"].as_str()),
        ) {
            (Some(text), ..) => reply.text += text,
            (_, Some(data), _) => reply.data.push(data.clone()),
            _ if part.is_null() => reply.text.push('\n'),
            (.., name) => {
                reply.text += &format!(
                    "\n[A file, which was not fetched: {}]\n",
                    name.unwrap_or("it has no name")
                )
            }
        }
    }
    reply.text = reply.text.trim_matches('\n').into();
    reply
}
