//! A segment's events, as the events of AG-UI.

use std::collections::BTreeSet;

use axum::response::sse::Event;
use serde_json::{Value, json};
use state_core::{Error, Message, Question, Role};

use crate::files::Shape;
use crate::follow::{Follower, SegmentEvent, Values};
use crate::ids;
use crate::messages;
use crate::segment::{Ending, Interrupt};
use crate::stream::Feed;

pub struct AgUiStream {
    follower: Follower,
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
            let Some((_, event)) = self.follower.next().await? else { return Ok(None) };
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

/// The state without its conversation, which AG-UI keeps apart.
fn snapshot(values: &Values) -> Value {
    let mut state = values.shown();
    values.filter.conversation().and_then(|field| state.remove(values.filter.json_name(field)));
    json!({ "type": "STATE_SNAPSHOT", "snapshot": state })
}

fn interrupt(question: &Question) -> Value {
    let reason = if question.expects.is_some() { "input_required" } else { "confirmation" };
    let message = question.payload.as_str().unwrap_or(&question.key);
    let mut shown = json!({ "id": question.id, "reason": reason, "message": message, "metadata": Interrupt::of(question).value });
    question.expires_at.into_iter().for_each(|at| shown["expiresAt"] = ids::time(at).into());
    shown
}

impl AgUiStream {
    pub fn new(follower: Follower, thread: String, run: String) -> Self {
        Self {
            follower,
            thread,
            run,
            has_started: false,
            open: BTreeSet::new(),
            events: Vec::new(),
        }
    }

    fn tell(&mut self, event: SegmentEvent) {
        match event {
            SegmentEvent::Piece { id, text, .. } => self.add_text(&id, &text),
            SegmentEvent::Message { message, unsent, .. } => self.commit(&message, &unsent),
            SegmentEvent::Custom { source, value } => self
                .events
                .push(json!({ "type": "CUSTOM", "name": source.task.node, "value": value })),
            SegmentEvent::Values { values, .. } => self.events.push(snapshot(&values)),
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
                json!({ "type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": messages::arguments(call) }),
                json!({ "type": "TOOL_CALL_END", "toolCallId": call.id }),
            ]);
        }
    }

    fn end(&mut self, ending: Ending, values: &Values) {
        let unfinished = std::mem::take(&mut self.open).into_iter();
        self.events
            .extend(unfinished.map(|id| json!({ "type": "TEXT_MESSAGE_END", "messageId": id })));
        // It takes the place of whatever was streamed and never committed.
        if let Some(items) =
            values.filter.conversation().and_then(|field| values.state.get(field)?.as_array())
        {
            let said = Vec::from_iter(
                items.iter().filter_map(messages::stored).map(|message| messages::ag_ui(&message)),
            );
            self.events.push(json!({ "type": "MESSAGES_SNAPSHOT", "messages": said }));
        }
        let mut finished =
            json!({ "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.run });
        self.events.push(match ending {
            Ending::Paused(questions) if !questions.is_empty() => {
                finished["outcome"] = json!({ "type": "interrupt", "interrupts": Vec::from_iter(questions.iter().map(interrupt)) });
                finished
            }
            Ending::Done | Ending::Paused(_) => finished,
            Ending::Cancelled => json!({ "type": "RUN_ERROR", "code": "cancelled", "message": "the run was cancelled" }),
            Ending::Failed { kind, message } => json!({ "type": "RUN_ERROR", "code": kind, "message": message }),
        });
    }
}
