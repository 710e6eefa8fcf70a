//! A client may give the result of a call that a run has left to it, and of no other.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use state_core::{Start, Status, StepKind};

use crate::api_error::{ApiError, Result};
use crate::messages;
use crate::thread::{Thread, ThreadStatus};

/// The calls and the results among a client's messages.
#[derive(Clone, Default)]
pub struct ToolResults {
    /// Each with its field.
    results: Vec<(String, Value)>,
    /// By the id of a call, that of its message, and the name of its tool.
    calls: HashMap<String, (Value, String)>,
}

fn call_ids(message: &Value) -> impl Iterator<Item = &str> {
    message["tool_calls"].as_array().into_iter().flatten().filter_map(|call| call["id"].as_str())
}

/// agent-chat-ui makes up a success for each open call, when its user types on during a pause.
pub fn is_made_up(message: &Value) -> bool {
    message["id"].as_str().is_some_and(|id| id.starts_with("do-not-render-"))
        && message["tool_call_id"].is_string()
}

impl ToolResults {
    pub fn add(&mut self, field: &str, message: &Value) {
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let text = |key: &str| call[key].as_str().unwrap_or_default().to_owned();
            self.calls.insert(text("id"), (message["id"].clone(), text("name")));
        }
        if message["role"] == "tool" {
            self.results.push((field.into(), message.clone()));
        }
    }
}

/// The calls of a stored conversation.
struct Calls<'a> {
    by_id: HashMap<&'a str, &'a Value>,
    all: HashSet<&'a str>,
    /// Those with no result, each with whether it is of the last reply that has calls.
    open: HashMap<&'a str, bool>,
}

impl<'a> Calls<'a> {
    fn of(conversation: &'a [Value]) -> Self {
        let last = conversation.iter().rposition(|message| call_ids(message).next().is_some());
        let mut calls = Self { by_id: HashMap::new(), all: HashSet::new(), open: HashMap::new() };
        for (at, message) in conversation.iter().enumerate() {
            calls.by_id.extend(message["id"].as_str().map(|id| (id, message)));
            calls.all.extend(call_ids(message));
            calls.open.extend(call_ids(message).map(|id| (id, Some(at) == last)));
            calls.open.remove(message["tool_call_id"].as_str().unwrap_or_default());
        }
        calls
    }

    fn get(&self, id: &Value) -> Option<&'a Value> {
        self.by_id.get(id.as_str()?).copied()
    }
}

impl Thread {
    /// Refuses the results that are not the client's to give, on the state that a run starts from.
    pub async fn check_results(&self, sent: &ToolResults, start: Start) -> Result<()> {
        let step = match start {
            _ if sent.results.is_empty() => return Ok(()),
            Start::Latest => self.last_step(),
            Start::After(step) => Some(step),
            _ => return Ok(()),
        };
        let (state, has_ended) = match step {
            Some(step) => {
                (Some(self.view(Some(step)).await?.0.state), self.has_ended_at(step).await?)
            }
            None => (None, false),
        };
        // A run that is under way can yet make a call with any id.
        let is_settled = start != Start::Latest || self.status() != ThreadStatus::Busy;
        let asked = if state.is_some() && !sent.calls.is_empty() {
            self.journal.questions().await?
        } else {
            Vec::new()
        };
        let gated = HashSet::<_>::from_iter(
            asked.iter().filter_map(|question| question.payload["tool"].as_str()),
        );
        let mut by_field = HashMap::new();
        for (field, result) in &sent.results {
            let stored = by_field
                .entry(field)
                .or_insert_with(|| Calls::of(messages::in_field(state.as_ref(), field)));
            let call = result["tool_call_id"].as_str().unwrap_or_default();
            // A client may bring calls that were made elsewhere, but none to stand for one that needed an approval here.
            let is_own_call = sent
                .calls
                .get(call)
                .map(|(reply, tool)| stored.get(reply).is_none() && !gated.contains(&**tool));
            let is_allowed = match (stored.get(&result["id"]), stored.open.get(call)) {
                (Some(known), _) => ["role", "text", "tool_call_id", "is_error"]
                    .iter()
                    .all(|key| known[key] == result[key]),
                (None, Some(&is_last)) => is_last && has_ended && is_settled,
                (None, None) => is_own_call.unwrap_or(!stored.all.contains(call) && is_settled),
            };
            if !is_allowed {
                return Err(ApiError::invalid(format!(
                    "the call {call:.80?} is the graph's to run or has its result already, so a client cannot write its result; leave that message out, and answer the interrupt if the call waits for one"
                )));
            }
        }
        Ok(())
    }

    /// Whether a run came to its end with this step, and was not cancelled or edited there.
    async fn has_ended_at(&self, step: u64) -> Result<bool> {
        let is_under_way = Some(step) == self.last_step()
            && self.info.as_ref().is_some_and(|info| info.status != Status::Done);
        let entry = self.journal.history(step, 1).await?.pop();
        Ok(!is_under_way
            && entry.is_some_and(|entry| entry.kind == StepKind::Step && entry.next.is_empty()))
    }
}
