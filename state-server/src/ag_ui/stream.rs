//! A segment's events, as the events of AG-UI.

use std::collections::{BTreeSet, HashSet};

use axum::response::sse::Event;
use serde_json::{Value, json};
use state_core::{Error, Message, Question, Role};

use super::SEEN;
use super::conversation::id_of;
use super::input::AgUiInput;
use crate::files::Shape;
use crate::follow::{Follower, SegmentEvent, Values};
use crate::ids;
use crate::messages;
use crate::review::{ShownCall, call_id, notes_on};
use crate::segment::{Ending, Interrupt};
use crate::stream::{CancelOnDrop, Feed};

pub struct AgUiStream {
    follower: Follower,
    cancel_on_drop: CancelOnDrop,
    /// The thread's latest step, and the last of which the client has every message.
    step: Option<u64>,
    seen: Option<u64>,
    /// The ids of the messages that the client has.
    known: HashSet<String>,
    /// The ids that the client gave to the thread and the run.
    thread: String,
    run: String,
    has_started: bool,
    /// The ids of the messages that have started and not ended.
    open: BTreeSet<String>,
    events: Vec<Value>,
}

impl Feed for AgUiStream {
    fn shut_out(message: &str) -> Option<Event> {
        let event = json!({ "type": "RUN_ERROR", "code": "forbidden", "message": message });
        Some(Event::default().data(event.to_string()))
    }

    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if std::mem::replace(&mut self.has_started, true) {
            let next = self.follower.next().await.inspect_err(|_| self.cancel_on_drop.release());
            let Some((_, event)) = next? else { return Ok(None) };
            self.tell(event);
            let messages = Vec::from_iter(
                self.events.iter_mut().filter_map(|event| event.get_mut("messages")),
            );
            self.follower.files.inline(Shape::AgUi, messages).await?;
        } else {
            self.events
                .push(json!({ "type": "RUN_STARTED", "threadId": self.thread, "runId": self.run }));
        }
        Ok(Some(
            self.events.drain(..).map(|event| Event::default().data(event.to_string())).collect(),
        ))
    }
}

fn interrupts(questions: &[Question], conversation: &[Value]) -> Value {
    let interrupt = |question: &Question| {
        let message = question
            .payload
            .as_str()
            .map(String::from)
            .or(notes_on(question))
            .unwrap_or(question.key.clone());
        let mut shown = json!({ "id": question.id, "reason": "input_required", "message": message, "metadata": Interrupt::of(question).value });
        let mut schema = question.schema.clone();
        if ShownCall::of(question).is_some() {
            shown["reason"] = "confirmation".into();
            let mut properties =
                json!({ "approved": { "type": "boolean" }, "reason": { "type": "string" } });
            if question.takes_edits() {
                properties["editedArgs"] = json!({ "type": "object", "description": "All the arguments, in place of those of the call." });
            }
            schema = Some(
                json!({ "type": "object", "properties": properties, "required": ["approved"] }),
            );
        }
        if let Some(call) = call_id(question, questions, conversation) {
            (shown["reason"], shown["toolCallId"]) = ("tool_call".into(), call.into());
        }
        if let Some(schema) = schema.filter(Value::is_object) {
            shown["responseSchema"] = schema;
        }
        if let Some(at) = question.expires_at {
            shown["expiresAt"] = ids::time(at).into();
        }
        shown
    };
    questions.iter().map(interrupt).collect()
}

/// All the events of a run that leaves these questions unanswered. A page that was loaded again learns of them here.
pub fn unanswered(sent: &AgUiInput, pending: &[Question]) -> Vec<Value> {
    let message =
        "the thread waits for an answer; send a `resume` that answers or cancels its interrupts";
    vec![
        json!({ "type": "RUN_STARTED", "threadId": sent.thread_id, "runId": sent.run_id }),
        json!({ "type": "RUN_ERROR", "code": "interrupted", "message": message, "rawEvent": { "interrupts": interrupts(pending, &[]) } }),
    ]
}

impl AgUiStream {
    pub fn new(follower: Follower, cancel_on_drop: CancelOnDrop, sent: AgUiInput) -> Self {
        Self {
            step: follower.segment().steps().start.checked_sub(1),
            follower,
            cancel_on_drop,
            seen: sent.seen().flatten(),
            known: sent
                .messages
                .iter()
                .filter_map(|message| Some(message.get("id")?.as_str()?.into()))
                .collect(),
            thread: sent.thread_id,
            run: sent.run_id,
            has_started: false,
            open: BTreeSet::new(),
            events: Vec::new(),
        }
    }

    /// The state without its conversation, which AG-UI keeps apart.
    fn add_state(&mut self, values: &Values) {
        let mut state = values.shown();
        if let Some(field) = values.filter.conversation() {
            state.remove(values.filter.json_name(field));
        }
        state.insert(SEEN.into(), json!([self.thread, self.seen]));
        self.events.push(json!({ "type": "STATE_SNAPSHOT", "snapshot": state }));
    }

    fn tell(&mut self, event: SegmentEvent) {
        match event {
            SegmentEvent::Piece { id, text, .. } => self.add_text(&id, &text),
            SegmentEvent::Message { message, unsent, .. } => self.commit(&message, &unsent),
            SegmentEvent::Custom { source, value } => self
                .events
                .push(json!({ "type": "CUSTOM", "name": source.task.node, "value": value })),
            SegmentEvent::Checkpoint { step, .. } => self.step = Some(step),
            SegmentEvent::Values { values, .. } => {
                if values.conversation().iter().all(|message| self.known.contains(id_of(message))) {
                    self.seen = self.step;
                }
                self.add_state(&values);
            }
            SegmentEvent::Ended { ending, values } => self.end(ending, &values),
            _ => {}
        }
    }

    fn add_text(&mut self, id: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.open.insert(id.into()) {
            self.events.push(
                json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }),
            );
        }
        self.events.push(json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text }));
    }

    fn commit(&mut self, message: &Message, unsent: &str) {
        let id = message.id.as_deref().unwrap_or_default();
        // A reply that says nothing makes no event.
        let is_told = message.role == Role::Tool
            || message.role == Role::Assistant
                && !(message.text.is_empty() && message.tool_calls.is_empty());
        self.known.extend(is_told.then(|| id.into()));
        match (message.role, &message.tool_call_id) {
            (Role::Assistant, _) => self.add_text(id, unsent),
            (Role::Tool, Some(call)) => self.events.push(json!({ "type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": message.text })),
            _ => {}
        }
        if self.open.remove(id) {
            self.events.push(json!({ "type": "TEXT_MESSAGE_END", "messageId": id }));
        }
        for call in &message.tool_calls {
            self.events.extend([
                json!({ "type": "TOOL_CALL_START", "toolCallId": call.id, "toolCallName": call.name, "parentMessageId": id }),
                json!({ "type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": messages::as_text(&call.arguments) }),
                json!({ "type": "TOOL_CALL_END", "toolCallId": call.id }),
            ]);
        }
    }

    fn end(&mut self, ending: Ending, values: &Values) {
        self.cancel_on_drop.release();
        let unfinished = std::mem::take(&mut self.open).into_iter();
        self.events
            .extend(unfinished.map(|id| json!({ "type": "TEXT_MESSAGE_END", "messageId": id })));
        // It takes the place of whatever was streamed and never committed.
        if let Some(items) =
            values.filter.conversation().and_then(|field| values.state.get(field)?.as_array())
        {
            let mut said = Vec::from_iter(
                items.iter().filter_map(messages::stored).map(|message| messages::ag_ui(&message)),
            );
            let last = self.follower.segment().steps().end.checked_sub(1);
            if let Some(first) = said.first_mut() {
                first["metadata"][SEEN] = json!([self.thread, last]);
            }
            self.events.push(json!({ "type": "MESSAGES_SNAPSHOT", "messages": said }));
            if std::mem::replace(&mut self.seen, last) != last {
                self.add_state(values);
            }
        }
        let mut finished =
            json!({ "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.run });
        self.events.push(match ending {
            Ending::Paused(questions) if !questions.is_empty() => {
                finished["outcome"] = json!({ "type": "interrupt", "interrupts": interrupts(&questions, values.conversation()) });
                finished
            }
            Ending::Done | Ending::Paused(_) => finished,
            Ending::Cancelled => json!({ "type": "RUN_ERROR", "code": "cancelled", "message": "the run was cancelled" }),
            Ending::Failed { kind, message } => json!({ "type": "RUN_ERROR", "code": kind, "message": message }),
        });
    }
}
