//! A thread's history, as the page's script wants it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use state_core::{Change, Effect, Entry, Error, Merge, Reports, Spending, Stop, Uncommitted};

use super::cells::{cells, item};
use crate::console::wording::{self as output, describe, list, spending, text, title};
use crate::field_filter::FieldFilter;
use crate::ids::Point;
use crate::outline::Outline;

pub struct Steps<'a> {
    filter: &'a FieldFilter,
    /// The fields that hold `Reports`, replayed so far.
    reports: Map<String, Value>,
}

/// By unit.
pub fn totals(spent: &Spending) -> BTreeMap<String, u64> {
    spent.iter().map(|(_, unit, _)| (text(unit), spent.total(unit))).collect()
}

pub fn stops(stops: &[Stop], filter: &FieldFilter) -> Value {
    stops
        .iter()
        .map(|stop| json!({ "kind": text(&stop.kind), "message": text(filter.failure(&stop.kind, &stop.message)) }))
        .collect()
}

/// Work that no commit stands for, as its task, its field or key, and its value.
pub fn uncommitted(work: &[Uncommitted], filter: &FieldFilter) -> Value {
    let rows = work.iter().flat_map(|work| match work {
        Uncommitted::Saved { task, writes, .. } => {
            let shown = writes.iter().filter(|(field, _)| filter.shows(field));
            shown.map(|(field, value)| [text(task), text(field), output::json(value)]).collect()
        }
        Uncommitted::Once { task, key, .. }
        | Uncommitted::Redeemed { task, key, finished: true, .. } => {
            vec![[text(task), text(filter.key(key)), "it ran".into()]]
        }
        Uncommitted::Redeemed { task, key, .. } => {
            vec![[
                text(task),
                text(filter.key(key)),
                "it began, and may have reached the outside".into(),
            ]]
        }
        Uncommitted::Skipped { task, name, reason, .. } => {
            vec![[
                text(task),
                text(filter.key(name)),
                text(filter.failure("skipped", &format!("a signal was skipped, since {reason}"))),
            ]]
        }
        _ => Vec::new(),
    });
    json!(Vec::from_iter(rows))
}

impl<'a> Steps<'a> {
    /// `before` is the state before the first step that it will be given, unless that step holds it.
    pub fn new(outline: &Outline, filter: &'a FieldFilter, before: &Map<String, Value>) -> Self {
        let reports = outline
            .fields
            .iter()
            .filter(|field| field.merge == Merge::Reports && filter.shows(&field.name));
        let round = |name: &String| (name.clone(), before.get(name).cloned().unwrap_or(json!([])));
        Self { filter, reports: reports.map(|field| round(&field.name)).collect() }
    }

    pub fn render(&mut self, entry: &Entry) -> Result<Value, Error> {
        for (field, value) in &mut self.reports {
            entry
                .base
                .as_ref()
                .and_then(|base| base.get(field))
                .inspect(|base| value.clone_from(base));
        }
        let filter = self.filter;
        let shown = entry.effects.iter().filter(|effect| filter.shows(&effect.field));
        let effects: Vec<Value> =
            shown.map(|effect| self.effect(entry, effect)).collect::<Result<_, _>>()?;
        let base = entry.base.as_ref().map(|base| {
            let shown = base.iter().filter(|(field, _)| filter.shows(field));
            Vec::from_iter(shown.map(|(field, value)| {
                json!([text(field), cells(value, filter.is_conversation(field))])
            }))
        });
        let routes = entry.routes.iter().map(|route| {
            json!({ "from": text(&route.from), "node": text(&route.from.node), "to": Vec::from_iter(route.to.iter().map(|to| text(&to.node))), "said": text(list(&route.to)), "failure": route.failure.as_ref().map(|why| text(filter.failure("node_failed", why))) })
        });
        Ok(json!({
            "step": entry.step,
            "kind": entry.kind,
            "parent": entry.parent(),
            "checkpoint": Point::Step(entry.step).id(),
            "title": text(title(entry)),
            "at": entry.at,
            "nodes": Vec::from_iter(entry.tasks.iter().map(|task| text(&task.node))),
            "reads": Vec::from_iter(entry.reads.iter().map(|(node, fields)| (text(node), Vec::from_iter(fields.iter().map(text))))),
            "calls": [],
            "uncommitted": uncommitted(&entry.uncommitted, filter),
            "effects": effects,
            "routes": Vec::from_iter(routes),
            "spent": text(spending(&entry.spent)),
            "totals": totals(&entry.spent),
            "stops": stops(&entry.stops, filter),
            "gaps": self.gaps(entry),
            "base": base,
        }))
    }

    fn effect(&mut self, entry: &Entry, effect: &Effect) -> Result<Value, Error> {
        let (mut verb, mut what) = describe(&effect.change, output::json);
        if let Some(round) = self.reports.get_mut(&effect.field) {
            effect
                .change
                .clone()
                .replay(round)
                .map_err(|reason| Error::Invalid(format!("step {}: {reason}", entry.step)))?;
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
        let is_said = self.filter.is_conversation(&effect.field);
        let op = match &effect.change {
            Change::Set(value) | Change::Reset(value) | Change::Total(_, value) => {
                json!({ "set": cells(value, is_said) })
            }
            Change::Append(value) => json!({ "append": item(value, is_said) }),
            Change::Put(key, value) => json!({ "put": [output::json(key), output::json(value)] }),
            Change::Replace(at, value) => json!({ "replace": [at, item(value, is_said)] }),
            Change::Remove(at, _) => json!({ "remove": at }),
            Change::RemoveKey(key) => json!({ "removeKey": output::json(key) }),
            Change::RemoveItem(value) => json!({ "removeItem": item(value, false) }),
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
        // The script shows a message from its `op`.
        let is_message = op["append"].is_object() || op["replace"][1].is_object();
        if is_message {
            what.clear();
        }
        let parts = value.and_then(Value::as_object).filter(|_| !is_message).map(|map| {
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
