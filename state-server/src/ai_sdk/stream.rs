//! A segment's events, as the chunks of the AI SDK's stream of UI messages.

use std::collections::{BTreeSet, HashMap};

use axum::response::sse::Event;
use serde_json::{Value, json};
use state_core::{Error, Message, Question, Role};

use super::input::UiMessage;
use crate::files::data_url;
use crate::follow::{Follower, SegmentEvent, Values};
use crate::review::{ShownCall, call_id, notes_on};
use crate::segment::Ending;
use crate::stream::{CancelOnDrop, Feed};

pub struct ChatStream {
    follower: Follower,
    cancel_on_drop: CancelOnDrop,
    /// The calls that the page's message has, each with whether its user has denied it. The client fails
    /// at the result of any other.
    calls: HashMap<String, bool>,
    /// The ids of the texts that have started and not ended.
    open: BTreeSet<String>,
    chunks: Vec<Value>,
    has_ended: bool,
}

fn frame(chunk: &Value) -> Event {
    Event::default().data(chunk.to_string())
}

impl Feed for ChatStream {
    fn shut_out(message: &str) -> Option<Event> {
        Some(frame(&json!({ "type": "error", "errorText": message })))
    }

    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if self.chunks.is_empty() {
            match self.follower.next().await.inspect_err(|_| self.cancel_on_drop.release())? {
                Some((_, event)) => self.tell(event).await?,
                None => {
                    let had_ended = std::mem::replace(&mut self.has_ended, true);
                    return Ok((!had_ended).then(|| vec![Event::default().data("[DONE]")]));
                }
            }
        }
        Ok(Some(self.chunks.drain(..).map(|chunk| frame(&chunk)).collect()))
    }
}

impl ChatStream {
    /// `reply` is the page's message to which the segment adds.
    pub fn new(
        follower: Follower,
        cancel_on_drop: CancelOnDrop,
        reply: Option<&UiMessage>,
    ) -> Self {
        let (mut calls, mut chunks) = (HashMap::new(), vec![json!({ "type": "start" })]);
        for (call, part) in reply.into_iter().flat_map(UiMessage::tool_parts) {
            let (approval, is_denied) = (&part["approval"], part["approval"]["approved"] == false);
            calls.insert(call.into(), is_denied);
            // A question that was shown as a call of its own gets no result in the conversation.
            if part["state"] == "approval-responded" && approval["id"] == call {
                chunks.push(outcome(call, is_denied, Ok("approved")));
            }
        }
        // The page sends its answers again for as long as they are in its last step.
        chunks.extend(reply.map(|_| json!({ "type": "start-step" })));
        Self { follower, cancel_on_drop, calls, open: BTreeSet::new(), chunks, has_ended: false }
    }

    async fn tell(&mut self, event: SegmentEvent) -> Result<(), Error> {
        match event {
            SegmentEvent::Piece { id, text, .. } => self.add_text(&id, &text),
            SegmentEvent::Message { message, unsent, .. } => self.commit(&message, &unsent).await?,
            SegmentEvent::Custom { value, .. } => {
                self.chunks.push(json!({ "type": "data-custom", "data": value, "transient": true }))
            }
            SegmentEvent::Ended { ending, values } => self.end(ending, &values),
            _ => {}
        }
        Ok(())
    }

    fn add_text(&mut self, id: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.open.insert(id.into()) {
            self.chunks.extend([
                json!({ "type": "start-step" }),
                json!({ "type": "text-start", "id": id }),
            ]);
        }
        self.chunks.push(json!({ "type": "text-delta", "id": id, "delta": text }));
    }

    fn add_call(&mut self, id: &str, tool: &str, input: &Value) {
        self.calls.insert(id.into(), false);
        self.chunks.push(json!({ "type": "tool-input-available", "toolCallId": id, "toolName": tool, "input": input }));
    }

    async fn commit(&mut self, message: &Message, unsent: &str) -> Result<(), Error> {
        let id = message.id.as_deref().unwrap_or_default();
        match message.role {
            Role::Assistant => self.add_text(id, unsent),
            Role::Tool => {
                let result =
                    if message.is_error { Err(&*message.text) } else { Ok(&*message.text) };
                let known =
                    message.tool_call_id.as_ref().and_then(|call| self.calls.get_key_value(call));
                self.chunks
                    .extend(known.map(|(call, &is_denied)| outcome(call, is_denied, result)));
            }
            _ => return Ok(()),
        }
        if self.open.remove(id) {
            self.chunks.push(json!({ "type": "text-end", "id": id }));
        } else if !message.tool_calls.is_empty() {
            self.chunks.push(json!({ "type": "start-step" }));
        }
        for (file, data) in
            message.attachments.iter().zip(self.follower.files.load(&message.attachments).await?)
        {
            self.chunks.push(match data {
                Some(data) => json!({ "type": "file", "url": data_url(file, &data), "mediaType": file.media_type() }),
                None => json!({ "type": "data-attachment", "data": file }),
            });
        }
        for call in &message.tool_calls {
            self.add_call(&call.id, &call.name, &call.arguments);
        }
        Ok(())
    }

    /// The page shows a part's own input beside its buttons. So an approval goes on a call of the
    /// conversation only if that says all that the question does, and otherwise on a part of its own.
    fn ask(&mut self, question: &Question, pause: &[Question], conversation: &[Value]) {
        let Some(ShownCall { name, arguments }) = ShownCall::of(question) else {
            return self.add_call(&question.id, &question.key, &question.payload);
        };
        let arguments = Value::from(arguments);
        let mut calls = conversation
            .iter()
            .rev()
            .filter_map(|message| message["tool_calls"].as_array())
            .take(1)
            .flatten();
        let own = call_id(question, pause, conversation).filter(|id| {
            self.calls.contains_key(*id)
                && calls.any(|call| call["id"] == *id && call["arguments"] == arguments)
        });
        if own.is_none() {
            self.add_call(&question.id, &name, &arguments);
        }
        let mut request = json!({ "type": "tool-approval-request", "approvalId": question.id, "toolCallId": own.unwrap_or(&question.id) });
        if let Some(notes) = notes_on(question) {
            request["approvalDescriptor"] = notes.into();
        }
        self.chunks.push(request);
    }

    fn end(&mut self, ending: Ending, values: &Values) {
        self.cancel_on_drop.release();
        self.chunks.extend(
            std::mem::take(&mut self.open)
                .into_iter()
                .map(|id| json!({ "type": "text-end", "id": id })),
        );
        let last = match ending {
            Ending::Paused(questions) => {
                for question in questions.iter().filter(|question| question.is_pending()) {
                    self.ask(question, &questions, values.conversation());
                }
                json!({ "type": "finish", "finishReason": "tool-calls" })
            }
            Ending::Done => json!({ "type": "finish", "finishReason": "stop" }),
            Ending::Cancelled => json!({ "type": "error", "errorText": "the run was cancelled" }),
            Ending::Failed { message, .. } => json!({ "type": "error", "errorText": message }),
        };
        self.chunks.push(last);
    }
}

fn outcome(call: &str, is_denied: bool, result: Result<&str, &str>) -> Value {
    match result {
        _ if is_denied => json!({ "type": "tool-output-denied", "toolCallId": call }),
        Ok(output) => {
            json!({ "type": "tool-output-available", "toolCallId": call, "output": output })
        }
        Err(error) => {
            json!({ "type": "tool-output-error", "toolCallId": call, "errorText": error })
        }
    }
}
