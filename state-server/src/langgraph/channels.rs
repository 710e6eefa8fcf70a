//! A segment's events, as events on the channels of a thread's stream.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use state_core::{Message, Role};

use super::snapshot::source_of;
use super::tasks::{self, Tasks};
use crate::follow::{SegmentEvent, Source, Values};
use crate::ids::Point;
use crate::messages;
use crate::segment::{Ending, Interrupt};

enum Data {
    Ready(Value),
    Values(Values),
    /// It is not sent, and keeps its number.
    Stale,
}

pub struct Frame {
    pub method: &'static str,
    pub namespace: Vec<String>,
    node: Option<String>,
    data: Data,
}

impl Frame {
    pub fn channels(&self) -> impl Iterator<Item = String> {
        let named = match &self.data {
            Data::Ready(data) if self.method == "custom" => {
                data["name"].as_str().map(|name| format!("custom:{name}"))
            }
            _ => None,
        };
        self.method.split('.').next().map(String::from).into_iter().chain(named)
    }

    pub fn into_params(self, timestamp: u64) -> Option<Value> {
        let data = match self.data {
            Data::Ready(data) => data,
            Data::Values(values) => values.shown().into(),
            Data::Stale => return None,
        };
        let mut params = json!({ "namespace": self.namespace, "timestamp": timestamp });
        params["data"] = data;
        self.node.into_iter().for_each(|node| params["node"] = node.into());
        Some(params)
    }
}

pub struct Narrator {
    graph: String,
    /// The ids of the questions before the segment that wait no more, whoever has closed them.
    closed: Vec<String>,
    /// Only its start names a message. So a task has one open at a time, and this is its id.
    open: BTreeMap<(Vec<String>, String), (Source, String)>,
    /// By id, the text so far.
    texts: HashMap<String, String>,
    tasks: Tasks,
    frames: Vec<Frame>,
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

impl Narrator {
    pub fn new(graph: String, closed: Vec<String>) -> Self {
        Self {
            graph,
            closed,
            open: BTreeMap::new(),
            texts: HashMap::new(),
            tasks: Tasks::default(),
            frames: Vec::new(),
        }
    }

    fn of_thread(&mut self, method: &'static str, data: Data) {
        self.frames.push(Frame { method, namespace: Vec::new(), node: None, data });
    }

    fn of_task(&mut self, method: &'static str, source: &Source, data: Value) {
        let (namespace, node) = (source.namespace.clone(), Some(source.task.to_string()));
        self.frames.push(Frame { method, namespace, node, data: Data::Ready(data) });
    }

    pub fn tell(&mut self, event: SegmentEvent) -> Vec<Frame> {
        match event {
            SegmentEvent::Began => self.begin(),
            SegmentEvent::Piece { source, id, text, .. } => self.add_text(&source, &id, &text),
            SegmentEvent::Message { source, message, unsent, .. } => {
                self.commit(&source, &message, &unsent)
            }
            SegmentEvent::Custom { source, value } => {
                // The protocol has the value under `payload`, and Python's client looks for its keys beside that.
                let mut data = if value.is_object() { value.clone() } else { json!({}) };
                data["payload"] = value;
                self.of_task("custom", &source, data);
            }
            SegmentEvent::Planned { source, id } => {
                self.tasks.start(&source, &id);
                self.of_task("tasks", &source, tasks::started(&source, &id));
            }
            SegmentEvent::Update { source, id, writes } => {
                self.tasks.finish(&id);
                self.of_task("tasks", &source, tasks::finished(&source, &id, &writes));
                let writes = if writes.is_null() { json!({}) } else { writes };
                self.of_task(
                    "updates",
                    &source,
                    json!({ "node": source.task.node, "values": writes }),
                );
            }
            SegmentEvent::Checkpoint { step, parent, kind } => {
                let mut data = json!({ "id": Point::Step(step).id(), "step": step, "source": source_of(kind) });
                parent.into_iter().for_each(|parent| data["parent_id"] = parent.id().into());
                self.of_thread("checkpoints", Data::Ready(data));
            }
            SegmentEvent::Values { namespace, values } => {
                self.frames.push(Frame {
                    method: "values",
                    namespace,
                    node: None,
                    data: if values.is_read { Data::Values(values) } else { Data::Stale },
                });
            }
            SegmentEvent::CaughtUp | SegmentEvent::Missed { .. } => {}
            SegmentEvent::Ended { ending, .. } => self.end(ending),
        }
        std::mem::take(&mut self.frames)
    }

    fn begin(&mut self) {
        let running = json!({ "event": "running", "graph_name": self.graph });
        self.of_thread("lifecycle", Data::Ready(running));
        let closed = (!self.closed.is_empty()).then(|| json!({ "interrupt_ids": self.closed }));
        self.of_thread("input.answered", closed.map_or(Data::Stale, Data::Ready));
    }

    fn add_text(&mut self, source: &Source, id: &str, text: &str) {
        let task = (source.namespace.clone(), source.task.to_string());
        let mut news = text.to_owned();
        if self.open.get(&task).is_none_or(|(_, open)| open != id) {
            if let Some((source, other)) = self.open.insert(task, (source.clone(), id.into())) {
                self.cut_short(&source, &other);
            }
            self.of_task(
                "messages",
                source,
                json!({ "event": "message-start", "role": "ai", "id": id }),
            );
            self.of_task(
                "messages",
                source,
                json!({ "event": "content-block-start", "index": 0, "content": text_block("") }),
            );
            news.insert_str(0, self.texts.get(id).map_or("", String::as_str));
        }
        self.texts.entry(id.into()).or_default().push_str(text);
        if !news.is_empty() {
            self.of_task("messages", source, json!({ "event": "content-block-delta", "index": 0, "delta": { "type": "text-delta", "text": news } }));
        }
    }

    fn cut_short(&mut self, source: &Source, id: &str) {
        let content = text_block(self.texts.get(id).map_or("", String::as_str));
        self.of_task(
            "messages",
            source,
            json!({ "event": "content-block-finish", "index": 0, "content": content }),
        );
        self.of_task("messages", source, json!({ "event": "message-finish" }));
    }

    /// The messages of people and tools reach the client with the values.
    fn commit(&mut self, source: &Source, message: &Message, unsent: &str) {
        if let Some(call) = message.tool_call_id.as_ref().filter(|_| message.role == Role::Tool) {
            self.of_task("tools", source, match message.is_error {
                true => json!({ "event": "tool-error", "tool_call_id": call, "message": message.text }),
                false => json!({ "event": "tool-finished", "tool_call_id": call, "output": messages::langchain(message.clone()) }),
            });
        }
        let Some(id) = message.id.as_ref().filter(|_| message.role == Role::Assistant) else {
            return;
        };
        self.add_text(source, id, unsent);
        self.of_task("messages", source, json!({ "event": "content-block-finish", "index": 0, "content": text_block(&message.text) }));
        for (index, call) in (1..).zip(&message.tool_calls) {
            let block = |kind: &str, args: Value| json!({ "type": kind, "id": call.id, "name": call.name, "args": args });
            let delta =
                json!({ "type": "tool-call-delta", "args": messages::as_text(&call.arguments) });
            let kind = if call.arguments.is_object() { "tool_call" } else { "invalid_tool_call" };
            self.of_task("messages", source, json!({ "event": "content-block-start", "index": index, "content": block("tool_call_chunk", "".into()) }));
            self.of_task(
                "messages",
                source,
                json!({ "event": "content-block-delta", "index": index, "delta": delta }),
            );
            self.of_task("messages", source, json!({ "event": "content-block-finish", "index": index, "content": block(kind, call.arguments.clone()) }));
        }
        self.of_task("messages", source, json!({ "event": "message-finish" }));
        self.open.remove(&(source.namespace.clone(), source.task.to_string()));
        self.texts.remove(id);
        for call in &message.tool_calls {
            self.of_task("tools", source, json!({ "event": "tool-started", "tool_call_id": call.id, "tool_name": call.name, "input": call.arguments }));
        }
    }

    fn end(&mut self, ending: Ending) {
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|(source, id)| self.cut_short(&source, &id));
        for (source, data) in self.tasks.end(&ending) {
            self.of_task("tasks", &source, data);
        }
        let mut data = json!({ "graph_name": self.graph });
        data["event"] = match ending {
            Ending::Done => "completed",
            Ending::Cancelled => "interrupted",
            Ending::Paused(questions) => {
                for question in &questions {
                    // A page that is opened later must not ask what has been answered.
                    let Interrupt { id, value } = Interrupt::of(question);
                    let asked = question
                        .is_pending()
                        .then(|| json!({ "interrupt_id": id, "payload": value }));
                    self.of_thread("input.requested", asked.map_or(Data::Stale, Data::Ready));
                }
                "interrupted"
            }
            Ending::Failed { message, .. } => {
                data["error"] = message.into();
                "failed"
            }
        }
        .into();
        self.of_thread("lifecycle", Data::Ready(data));
    }
}
