//! A thread's history, as the page's script wants it.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};
use state_core::{Audit, Change, Effect, Entry, Merge, Reports, Stop, SubgraphRun};

use crate::wording::{
    self as output, call_title, change, describe, list, spending, text, time, title,
};

pub struct Steps {
    pub rendered: Vec<Value>,
    /// The fields that hold `Reports`, replayed so far.
    reports: Map<String, Value>,
}

/// A field's value, split as changes address it: into items, or entries, or not at all.
fn cells(value: &Value) -> Value {
    match value {
        Value::Array(items) => json!({ "items": Vec::from_iter(items.iter().map(output::json)) }),
        Value::Object(map) => {
            json!({ "entries": Vec::from_iter(map.iter().map(|(key, value)| [output::json(key), output::json(value)])) })
        }
        value => json!({ "text": output::json(value) }),
    }
}

pub fn stops(stops: &[Stop]) -> Value {
    stops
        .iter()
        .map(|stop| json!({ "kind": text(&stop.kind), "message": text(&stop.message) }))
        .collect()
}

pub fn calls(calls: &[SubgraphRun]) -> Value {
    let writes = |entry: &Entry| {
        let write = |effect: &Effect| {
            [entry.step.to_string(), entry.author(effect), effect.field.clone(), change(effect)]
                .map(text)
        };
        Vec::from_iter(entry.effects.iter().map(write))
    };
    let call = |call: &SubgraphRun| json!({ "title": text(call_title(call)), "writes": Vec::from_iter(call.steps.iter().flat_map(writes)) });
    calls.iter().map(call).collect()
}

impl Steps {
    pub fn new(audit: &Audit) -> Self {
        let reports = audit.fields.iter().filter(|field| field.merge == Merge::Reports);
        Self {
            rendered: Vec::new(),
            reports: reports.map(|field| (field.name.clone(), json!([]))).collect(),
        }
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        for (field, value) in &mut self.reports {
            entry
                .base
                .as_ref()
                .and_then(|base| base.get(field))
                .inspect(|base| value.clone_from(base));
        }
        let effects: Vec<Value> = entry
            .effects
            .iter()
            .map(|effect| self.effect(&entry, effect))
            .collect::<Result<_>>()?;
        let routes = entry.routes.iter().map(|route| {
            json!({ "from": text(&route.from), "node": text(&route.from.node), "to": Vec::from_iter(route.to.iter().map(|to| text(&to.node))), "said": text(list(&route.to)), "failure": route.failure.as_ref().map(text) })
        });
        self.rendered.push(json!({
            "step": entry.step,
            "kind": entry.kind,
            "from": entry.from,
            "title": text(title(&entry)),
            "at": time(entry.at),
            "nodes": Vec::from_iter(entry.tasks.iter().map(|task| text(&task.node))),
            "reads": Vec::from_iter(entry.reads.iter().map(|(node, fields)| (text(node), Vec::from_iter(fields.iter().map(text))))),
            "calls": calls(&entry.calls),
            "effects": effects,
            "routes": Vec::from_iter(routes),
            "spent": text(spending(&entry.spent)),
            "stops": stops(&entry.stops),
            "gaps": self.gaps(&entry),
            "base": entry.base.as_ref().map(|base| Vec::from_iter(base.iter().map(|(field, value)| json!([text(field), cells(value)])))),
        }));
        Ok(())
    }

    fn effect(&mut self, entry: &Entry, effect: &Effect) -> Result<Value> {
        let (mut verb, mut what) = describe(&effect.change, output::json);
        if let Some(round) = self.reports.get_mut(&effect.field) {
            effect
                .change
                .clone()
                .replay(round)
                .map_err(|reason| anyhow!("step {}: {reason}", entry.step))?;
            (verb, what) = match &effect.change {
                Change::Append(filed) if filed.get("failed").is_some() => {
                    ("failed", output::json(&filed["failed"][1]))
                }
                Change::Append(filed) if filed.get("late").is_some() => {
                    ("late report", output::json(&filed["late"][1]))
                }
                Change::Append(filed) => ("report", output::json(&filed["report"][1])),
                _ => (
                    "open a round for",
                    output::json(round[0].get("expected").unwrap_or(&json!([]))),
                ),
            };
        }
        let op = match &effect.change {
            Change::Set(value) | Change::Reset(value) | Change::Total(_, value) => {
                json!({ "set": cells(value) })
            }
            Change::Append(item) => json!({ "append": output::json(item) }),
            Change::Put(key, value) => json!({ "put": [output::json(key), output::json(value)] }),
            Change::Replace(at, item) => json!({ "replace": [at, output::json(item)] }),
            Change::Remove(at, _) => json!({ "remove": at }),
            _ => json!({}),
        };
        let (field, author, node) =
            (text(&effect.field), text(entry.author(effect)), text(&effect.by.node));
        let value = match &effect.change {
            Change::Append(filed) if verb == "report" => Some(&filed["report"][1]),
            Change::Set(value)
            | Change::Append(value)
            | Change::Put(_, value)
            | Change::Replace(_, value) => Some(value),
            _ => None,
        };
        let parts = value.and_then(Value::as_object).map(|map| {
            Vec::from_iter(map.iter().map(|(key, value)| [text(key), output::json(value)]))
        });
        let clears = matches!(effect.change, Change::Reset(_));
        Ok(
            json!({ "field": field, "author": author, "node": node, "verb": verb, "what": what, "parts": parts, "dropped": effect.dropped, "clears": clears, "op": op }),
        )
    }

    /// What each open round lacks after this step. One that has only just opened lacks nothing yet.
    fn gaps(&self, entry: &Entry) -> Value {
        let opened =
            entry.effects.iter().filter(|effect| matches!(effect.change, Change::Reset(_)));
        let opened: Vec<&String> = opened.map(|effect| &effect.field).collect();
        let rounds = self.reports.iter().filter(|(field, _)| !opened.contains(field));
        let gaps = rounds.filter_map(|(field, round)| {
            let gaps =
                serde_json::from_value::<Reports<Value>>(round.clone()).ok()?.complete().err()?;
            (!gaps.unopened).then(|| json!({ "field": text(field), "message": text(gaps) }))
        });
        gaps.collect()
    }
}
