//! The stream of one run, in the modes that its client chose.

use std::collections::{BTreeMap, HashMap};

use axum::response::sse::Event;
use serde_json::{Value, json};
use state_core::{Error, Message, Role};

use super::tasks::{self, Tasks};
use super::wait::failure;
use crate::files::Shape;
use crate::follow::{Follower, SegmentEvent, Source, step_of};
use crate::segment::{Ending, Interrupt, Mode};
use crate::stream::{CancelOnDrop, Counter, Feed};
use crate::{ids, messages};

/// Where a client comes in.
#[derive(Clone, Copy, PartialEq)]
pub enum Entrance {
    Start,
    /// After the frame with this number.
    After(u64),
    /// After all that is stored.
    Now,
}

impl Entrance {
    /// Whether the client is yet to be told of this step.
    fn is_before(self, step: u64) -> bool {
        match self {
            Self::Start => true,
            Self::After(number) => step_of(number) <= step,
            Self::Now => false,
        }
    }
}

pub struct RunStream {
    follower: Follower,
    cancel_on_drop: CancelOnDrop,
    modes: Vec<Mode>,
    entrance: Entrance,
    has_greeted: bool,
    /// Whether the client has been told that tokens or custom events have expired.
    has_missed: bool,
    counter: Counter,
    /// By id, the text so far of each message that is being streamed.
    partial: BTreeMap<String, (Source, String)>,
    /// By id, the tool of each call that has no result yet.
    calls: HashMap<String, String>,
    tasks: Tasks,
    /// Each with its data.
    frames: Vec<(Event, Value)>,
}

impl Feed for RunStream {
    fn shut_out(message: &str) -> Option<Event> {
        Some(Event::default().event("error").data(failure("forbidden", message).to_string()))
    }

    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if !std::mem::replace(&mut self.has_greeted, true) {
            let metadata =
                json!({ "run_id": ids::of_segment(self.follower.segment()), "attempt": 1 });
            let frame = Event::default().event("metadata").data(metadata.to_string());
            let greeting = match self.entrance {
                Entrance::Start => Some(frame.id("0")),
                Entrance::After(_) => None,
                Entrance::Now => Some(frame),
            };
            return Ok(Some(Vec::from_iter(greeting)));
        }
        let next = self.follower.next().await.inspect_err(|_| self.cancel_on_drop.release());
        let (mark, event) = match next {
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error) => {
                self.follower.give_up();
                let data = failure(&error.kind(), &error.to_string()).to_string();
                return Ok(Some(vec![Event::default().event("error").data(data)]));
            }
            Ok(None) => return Ok(None),
            Ok(Some(next)) => next,
        };
        self.counter.reach(mark);
        self.tell(event);
        for (_, data) in &mut self.frames {
            self.follower.files.inline(Shape::LangChain, [data]).await?;
        }
        Ok(Some(self.frames.drain(..).map(|(frame, data)| frame.data(data.to_string())).collect()))
    }
}

fn chunk(id: &str, text: &str) -> Value {
    json!({ "type": "AIMessageChunk", "id": id, "content": text, "tool_call_chunks": [], "tool_calls": [], "additional_kwargs": {}, "response_metadata": {} })
}

fn finish(id: &str, reason: &str) -> Value {
    let mut last = chunk(id, "");
    last["response_metadata"]["finish_reason"] = reason.into();
    last
}

/// All of a model's message that no piece has had. `@ag-ui/langgraph` reads one thing from each chunk, and
/// ends a text or a call only at a `finish_reason`.
fn last_chunks(message: &Message, unsent: &str) -> Vec<Value> {
    let (id, whole) =
        (message.id.as_deref().unwrap_or_default(), messages::langchain(message.clone()));
    let mut chunks = Vec::from_iter((!unsent.is_empty()).then(|| chunk(id, unsent)));
    for (index, call) in message.tool_calls.iter().enumerate() {
        let of_call = |call: Value, name: Value, args: String| {
            let mut chunk = chunk(id, "");
            chunk["tool_call_chunks"] = json!([{ "index": index, "id": call, "name": name, "args": args, "type": "tool_call_chunk" }]);
            chunk
        };
        chunks.extend((index > 0).then(|| finish(id, "tool_calls")));
        chunks.push(of_call(json!(call.id), json!(call.name), String::new()));
        let mut arguments = of_call(Value::Null, Value::Null, messages::as_text(&call.arguments));
        arguments["tool_calls"] = whole["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|shown| shown["id"] == call.id)
            .cloned()
            .collect();
        chunks.push(arguments);
    }
    let mut last = finish(id, if message.tool_calls.is_empty() { "stop" } else { "tool_calls" });
    for key in ["name", "additional_kwargs", "usage_metadata"] {
        last[key] = whole[key].clone();
    }
    chunks.push(last);
    chunks
}

impl RunStream {
    pub fn new(
        follower: Follower,
        cancel_on_drop: CancelOnDrop,
        modes: Vec<Mode>,
        entrance: Entrance,
    ) -> Self {
        Self {
            follower,
            cancel_on_drop,
            modes,
            entrance,
            has_greeted: false,
            has_missed: false,
            counter: Counter::default(),
            partial: BTreeMap::new(),
            calls: HashMap::new(),
            tasks: Tasks::default(),
            frames: Vec::new(),
        }
    }

    /// A frame takes its number even if it is not sent, so that the numbers are those of any mode.
    fn send(
        &mut self,
        mode: Option<Mode>,
        name: &str,
        namespace: &[String],
        data: impl FnOnce(&Self) -> Value,
    ) {
        let number = self.counter.next();
        let is_new = match self.entrance {
            Entrance::Start => true,
            Entrance::After(seen) => number > seen,
            Entrance::Now => false,
        };
        if is_new && mode.is_none_or(|mode| self.modes.contains(&mode)) {
            let name = namespace.iter().fold(name.to_owned(), |name, level| name + "|" + level);
            self.frames.push((Event::default().event(name).id(number.to_string()), data(self)));
        }
    }

    fn metadata(&self, source: &Source) -> Value {
        let (node, scope) = (&source.task.node, source.namespace.join("|"));
        json!({ "langgraph_node": node, "langgraph_step": source.step, "langgraph_checkpoint_ns": scope, "checkpoint_ns": scope, "run_id": ids::of_segment(self.follower.segment()), "tags": [] })
    }

    fn introduce(&mut self, source: &Source, id: &str) {
        if !self.partial.contains_key(id) {
            self.partial.insert(id.into(), (source.clone(), String::new()));
            self.send(
                Some(Mode::Messages),
                "messages/metadata",
                &source.namespace,
                |own| json!({ id: { "metadata": own.metadata(source) } }),
            );
        }
    }

    fn tell_tools(&mut self, source: &Source, message: &Message) {
        for call in &message.tool_calls {
            self.calls.insert(call.id.clone(), call.name.clone());
            self.send(Some(Mode::Tools), "tools", &source.namespace, |_| {
                json!({ "event": "on_tool_start", "toolCallId": call.id, "name": call.name, "input": call.arguments })
            });
        }
        if let Some(call) = &message.tool_call_id {
            let name = message.name.clone().or(self.calls.remove(call)).unwrap_or_default();
            self.send(Some(Mode::Tools), "tools", &source.namespace, |_| match message.is_error {
                true => json!({ "event": "on_tool_error", "toolCallId": call, "name": name, "error": message.text }),
                false => json!({ "event": "on_tool_end", "toolCallId": call, "name": name, "output": messages::langchain(message.clone()) }),
            });
        }
    }

    /// `writes` is `None` at the task's start.
    fn tell_task(&mut self, source: &Source, id: &str, writes: Option<&Value>) {
        self.send(Some(Mode::Tasks), "tasks", &source.namespace, |_| {
            writes.map_or_else(
                || tasks::started(source, id),
                |writes| tasks::finished(source, id, writes),
            )
        });
        if source.namespace.is_empty() {
            self.send(Some(Mode::Events), "events", &[], |own| {
                let (event, data) = writes.map_or(("on_chain_start", json!({})), |writes| ("on_chain_end", json!({ "output": writes })));
                json!({ "event": event, "name": source.task.node, "run_id": id, "data": data, "metadata": own.metadata(source), "tags": [], "parent_ids": [] })
            });
        }
    }

    fn tell(&mut self, event: SegmentEvent) {
        match event {
            SegmentEvent::Piece { source, id, text, reasoning } => {
                self.introduce(&source, &id);
                self.partial.entry(id.clone()).and_modify(|(_, so_far)| so_far.push_str(&text));
                self.send(Some(Mode::MessagesTuple), "messages", &source.namespace, |own| {
                    let mut chunk = chunk(&id, &text);
                    if !reasoning.is_empty() {
                        chunk["additional_kwargs"]["reasoning_content"] = reasoning.into();
                    }
                    json!([chunk, own.metadata(&source)])
                });
                self.send(Some(Mode::Messages), "messages/partial", &source.namespace, |own| {
                    json!([messages::langchain(
                        Message::assistant(&own.partial[&id].1).with_id(&id)
                    )])
                });
            }
            SegmentEvent::Message { source, message, unsent, was_streamed } => {
                let id = message.id.clone().unwrap_or_default();
                self.introduce(&source, &id);
                let sent = self.partial.remove(&id).map(|(_, sent)| sent).unwrap_or_default();
                let chunks = match message.role {
                    Role::Assistant => last_chunks(&message, &unsent),
                    _ => vec![messages::langchain(Message::clone(&message))],
                };
                for chunk in chunks {
                    self.send(Some(Mode::MessagesTuple), "messages", &source.namespace, |own| {
                        json!([chunk, own.metadata(&source)])
                    });
                }
                self.tell_tools(&source, &message);
                if !was_streamed || sent != message.text || !message.tool_calls.is_empty() {
                    let name = if was_streamed { "messages/partial" } else { "messages/complete" };
                    self.send(Some(Mode::Messages), name, &source.namespace, |_| {
                        json!([messages::langchain(*message)])
                    });
                }
            }
            SegmentEvent::Custom { source, value } => {
                self.send(Some(Mode::Custom), "custom", &source.namespace, |_| value)
            }
            SegmentEvent::Planned { source, id } => {
                self.tasks.start(&source, &id);
                self.tell_task(&source, &id, None);
            }
            SegmentEvent::Update { source, id, writes } => {
                self.tasks.finish(&id);
                self.tell_task(&source, &id, Some(&writes));
                self.send(
                    Some(Mode::Updates),
                    "updates",
                    &source.namespace,
                    |_| json!({ &source.task.node: writes }),
                );
            }
            SegmentEvent::Values { namespace, values } => {
                self.send(Some(Mode::Values), "values", &namespace, |_| values.shown().into())
            }
            SegmentEvent::Missed { step } => {
                let is_wanted = self.entrance.is_before(step)
                    && self.modes.iter().any(|mode| {
                        matches!(mode, Mode::Messages | Mode::MessagesTuple | Mode::Custom)
                    });
                if is_wanted && !std::mem::replace(&mut self.has_missed, true) {
                    self.frames.push((Event::default().event("missed"), json!({})));
                }
            }
            SegmentEvent::CaughtUp if self.entrance == Entrance::Now => {
                self.entrance = Entrance::Start
            }
            SegmentEvent::Ended { ending, values } => {
                self.cancel_on_drop.release();
                for (id, (source, _)) in std::mem::take(&mut self.partial) {
                    self.send(Some(Mode::MessagesTuple), "messages", &source.namespace, |own| {
                        json!([finish(&id, "cancelled"), own.metadata(&source)])
                    });
                }
                for (source, data) in self.tasks.end(&ending) {
                    self.send(Some(Mode::Tasks), "tasks", &source.namespace, |_| data);
                }
                match ending {
                    Ending::Paused(questions) => {
                        let interrupts = json!(Interrupt::all(&questions));
                        self.send(
                            Some(Mode::Updates),
                            "updates",
                            &[],
                            |_| json!({ "__interrupt__": interrupts }),
                        );
                        self.send(Some(Mode::Values), "values", &[], |_| {
                            let mut values = values.shown();
                            values.insert("__interrupt__".into(), interrupts);
                            values.into()
                        });
                    }
                    Ending::Failed { kind, message } => {
                        self.send(None, "error", &[], |_| failure(&kind, &message))
                    }
                    Ending::Done | Ending::Cancelled => {}
                }
            }
            SegmentEvent::Began | SegmentEvent::Checkpoint { .. } | SegmentEvent::CaughtUp => {}
        }
    }
}
