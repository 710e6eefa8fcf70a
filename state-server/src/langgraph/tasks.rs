//! The start and the end of each task, as both of LangGraph's protocols tell them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::follow::Source;
use crate::segment::{Ending, Interrupt};

/// By id, those that have started and not finished.
#[derive(Default)]
pub struct Tasks(BTreeMap<String, Source>);

pub fn started(source: &Source, id: &str) -> Value {
    json!({ "id": id, "name": source.task.node, "input": {}, "triggers": [] })
}

pub fn finished(source: &Source, id: &str, writes: &Value) -> Value {
    let result = if writes.is_null() { &json!({}) } else { writes };
    json!({ "id": id, "name": source.task.node, "error": null, "result": result, "interrupts": [] })
}

impl Tasks {
    pub fn start(&mut self, source: &Source, id: &str) {
        self.0.insert(id.into(), source.clone());
    }

    pub fn finish(&mut self, id: &str) {
        self.0.remove(id);
    }

    /// The ends of those that the segment's failure or its questions have stopped.
    pub fn end(&mut self, ending: &Ending) -> Vec<(Source, Value)> {
        let stopped = std::mem::take(&mut self.0).into_iter().filter_map(|(id, source)| {
            let mut data = finished(&source, &id, &Value::Null);
            match ending {
                Ending::Failed { message, .. } => data["error"] = json!(message),
                Ending::Paused(questions) => {
                    let own = questions.iter().filter(|question| {
                        question.callers.iter().chain([&question.task]).nth(source.namespace.len())
                            == Some(&source.task)
                    });
                    data["interrupts"] = json!(
                        Some(Vec::from_iter(own.map(Interrupt::of)))
                            .filter(|own| !own.is_empty())?
                    );
                }
                Ending::Done | Ending::Cancelled => return None,
            }
            Some((source, data))
        });
        stopped.collect()
    }
}
