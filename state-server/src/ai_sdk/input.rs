//! Turns what `useChat` sends into the work of one run.
//!
//! It joins all the replies and results of a turn into one message of its own. So only the user's messages,
//! and the answers in its tool parts, are read.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api_error::{ApiError, Result};
use crate::hosted::Hosted;
use crate::messages::{self, from_client};
use crate::replaced::Replacer;
use crate::request::{Fields, Object, is_same_in_javascript};
use crate::run_request::Work;
use crate::thread::Thread;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatInput {
    /// That of the thread.
    pub id: String,
    pub messages: Vec<UiMessage>,
    /// The message that is edited, made again or gone on with.
    message_id: Option<String>,
    #[serde(rename = "trigger")]
    _trigger: Option<String>,
    /// What the page has added to the body is the run's settings.
    #[serde(flatten)]
    pub settings: Object,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UiMessage {
    id: String,
    role: String,
    parts: Vec<Value>,
}

impl UiMessage {
    pub fn tool_parts(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.parts.iter().filter_map(|part| Some((part["toolCallId"].as_str()?, part)))
    }

    /// Its text and its files, which have the shapes of blocks.
    fn plain(&self) -> Value {
        let is_said =
            |part: &&Value| self.role == "user" || part["type"] == "text" || part["type"] == "file";
        json!({ "id": self.id, "role": self.role, "content": Vec::from_iter(self.parts.iter().filter(is_said)) })
    }
}

impl ChatInput {
    /// The reply to which the run adds, unless it begins a new one.
    pub fn open_reply(&self) -> Option<&UiMessage> {
        let named =
            self.messages.iter().find(|message| Some(&message.id) == self.message_id.as_ref());
        named.or(self.messages.last()).filter(|message| message.role == "assistant")
    }

    pub async fn work(&self, thread: &Thread, graph: &Hosted) -> Result<Work> {
        let no_chat = || {
            ApiError::invalid(format!(
                "the graph {:?} shows clients no field with the reducer `messages`",
                graph.name
            ))
        };
        let state = thread.view_as(graph, None).await?.map(|view| view.state);
        let filter = thread.filter_of(graph).await?;
        let field = filter.conversation().ok_or_else(no_chat)?;
        let stored = messages::in_field(state.as_ref(), field);
        self.refuse_silent_edits(stored, thread, field).await?;
        let writes = match (self.open_reply(), self.messages.last()) {
            (_, None) => return Err(ApiError::invalid("`messages` is empty")),
            (Some(reply), _) => match answers_in(reply, thread).await? {
                answers if answers.is_empty() => results_in(reply, stored)?,
                answers => return Ok(Work::Answers(answers)),
            },
            (None, _) if stored.is_empty() => self.messages.iter().map(UiMessage::plain).collect(),
            (None, Some(last)) => self.turn(last, stored, thread, field).await?,
        };
        Ok(Work::Input(
            graph.writes_on(&Fields(vec![(field.into(), writes.into())]), state.as_ref())?,
        ))
    }

    /// `setMessages` can change what the user has said. To write that could bring back a text that was
    /// erased, so it is refused. A page's old copy of a replaced message is no such change.
    async fn refuse_silent_edits(
        &self,
        stored: &[Value],
        thread: &Thread,
        field: &str,
    ) -> Result<()> {
        let stored = messages::by_id(stored);
        // A change to the last message is an edit, which is written.
        let said = self.messages.iter().rev().skip(1).filter(|message| message.role == "user");
        let edits = HashMap::from_iter(said.filter_map(|message| {
            let (known, (mut sent, _)) =
                (stored.get(&*message.id)?, from_client(&message.plain()).ok()?);
            (!messages::is_copy(&sent, known)).then(|| (&*message.id, sent["text"].take()))
        }));
        match edits.keys().min() {
            Some(id) if thread.replacer(field, &edits).await?.is_none() => {
                Err(ApiError::conflict(format!(
                    "the message {id:.80?} differs from the thread's; edit it with `sendMessage` and its `messageId`, or load the chat again"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A message that the thread has is asked again, so all that follows it goes.
    async fn turn(
        &self,
        last: &UiMessage,
        stored: &[Value],
        thread: &Thread,
        field: &str,
    ) -> Result<Vec<Value>> {
        let is_stored =
            |message: &UiMessage| stored.iter().rposition(|known| known["id"] == message.id);
        let Some(at) = is_stored(last) else {
            // The page keeps a message whose request has failed, and sends it again with the next.
            let unsent =
                self.messages.iter().rev().take_while(|message| {
                    message.role != "assistant" && is_stored(message).is_none()
                });
            let unsent =
                unsent.skip(1).map(UiMessage::plain).filter(|message| from_client(message).is_ok());
            return Ok(Vec::from_iter(unsent).into_iter().rev().chain([last.plain()]).collect());
        };
        let mut writes = Vec::from_iter(
            stored[at + 1..].iter().map(|later| json!({ "type": "remove", "id": later["id"] })),
        );
        let (sent, _) = from_client(&last.plain())
            .map_err(|why| ApiError::invalid(format!("the last message was refused: {why}")))?;
        let stale =
            || ApiError::conflict("another page has since changed this chat; load it again");
        // With no `messageId`, the page means the last turn that it knows.
        let is_named = self.message_id.is_some();
        if messages::is_copy(&sent, &stored[at]) {
            let has_later_turn = stored[at + 1..].iter().any(|later| later["role"] == "user");
            return if has_later_turn && !is_named { Err(stale()) } else { Ok(writes) };
        }
        match thread.replacer(field, &HashMap::from([(&*last.id, sent["text"].clone())])).await? {
            // The page never hears of that edit, and its old copy must not undo it.
            Some(Replacer::Operator) => {}
            Some(Replacer::Client) if self.message_id.as_ref() != Some(&last.id) => {
                return Err(stale());
            }
            _ => writes.push(last.plain()),
        }
        Ok(writes)
    }
}

/// An approval has the id of its question. A question of another kind is shown as a call with that id.
async fn answers_in(reply: &UiMessage, thread: &Thread) -> Result<Object> {
    let (pending, mut answers) = (thread.pending().await?, Object::new());
    for (call, part) in reply.tool_parts() {
        let (id, answer) = match (part["state"].as_str(), &part["approval"]) {
            (Some("approval-responded"), approval) => (
                approval["id"].as_str().unwrap_or_default(),
                json!({ "approved": approval["approved"], "reason": approval["reason"] }),
            ),
            (Some("output-available"), Value::Null) => (call, part["output"].clone()),
            _ => continue,
        };
        if pending.iter().any(|question| question.id == id) {
            answers.insert(id.into(), answer);
        }
    }
    Ok(answers)
}

/// The results of the calls that the page has run.
fn results_in(reply: &UiMessage, stored: &[Value]) -> Result<Vec<Value>> {
    let asked = stored
        .iter()
        .rposition(|message| message.get("tool_calls").is_some())
        .map_or(&[][..], |at| &stored[at..]);
    // Another reply's call can have the same id.
    let is_open = |call: &str, part: &Value| {
        let calls = asked.first().and_then(|reply| reply["tool_calls"].as_array());
        calls.is_some_and(|calls| {
            calls.iter().any(|known| {
                known["id"] == call
                    && part["type"].as_str().and_then(|kind| kind.strip_prefix("tool-"))
                        == known["name"].as_str()
                    && is_same_in_javascript(&part["input"], &known["arguments"])
            })
        }) && asked.iter().all(|result| result["tool_call_id"] != call)
    };
    let results = reply.tool_parts().filter(|(call, part)| is_open(call, part)).filter_map(|(call, part)| {
        let content = part.get("output").or(part.get("errorText")).map(messages::as_text)?;
        Some(json!({ "role": "tool", "tool_call_id": call, "content": content, "error": part["errorText"] }))
    });
    Some(Vec::from_iter(results)).filter(|results| !results.is_empty()).ok_or_else(|| {
        ApiError::conflict("the request answers nothing that waits; someone may have answered it already, or the chat has moved on")
    })
}
