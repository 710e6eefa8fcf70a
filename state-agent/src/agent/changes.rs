//! The writes that take a field from one value to another.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use state_core::{Merge, Stored, Update};

/// `old` and `new` are the field's JSON.
pub(super) fn changes<S: Stored>(
    field: &str,
    old: &Value,
    new: &Value,
) -> Result<Update<S>, String> {
    let merge = S::MANIFEST.field(field).map_or(Merge::Plain, |field| field.merge);
    let writes = match (merge, old, new) {
        _ if old == new => Some(Vec::new()),
        (Merge::MergeMap, Value::Object(old), Value::Object(new)) => {
            Some(of_map::<S>(field, old, new))
        }
        (Merge::Union, Value::Array(old), Value::Array(new)) => Some(of_set(field, old, new)),
        (Merge::Messages | Merge::ById, Value::Array(old), Value::Array(new)) => {
            of_items(field, old, new)
        }
        (Merge::Append, Value::Array(old), Value::Array(new)) => new
            .strip_prefix(&old[..])
            .map(|added| added.iter().map(|item| write(field, item)).collect()),
        (Merge::Sum, ..) => difference(old, new).map(|more| vec![write(field, &more)]),
        _ => Some(vec![write(field, new)]),
    };
    let writes = writes.ok_or_else(|| {
        format!("the change to `{field}` cannot be told as writes under `{merge}`")
    })?;
    serde_json::from_value(writes.into()).map_err(|error| error.to_string())
}

pub(super) fn write(field: &str, value: &Value) -> Value {
    json!({ field: value })
}

fn removal(field: &str, key: &Value) -> Value {
    json!({ "$entry": { "field": field, "remove": key } })
}

fn of_map<S: Stored>(
    field: &str,
    old: &Map<String, Value>,
    new: &Map<String, Value>,
) -> Vec<Value> {
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| {
        // JSON has made text of a key that is a number.
        let as_text = removal(field, &json!(key));
        match serde_json::from_value::<Update<S>>(as_text.clone()) {
            Ok(_) => as_text,
            Err(_) => serde_json::from_str(key).map_or(as_text, |key| removal(field, &key)),
        }
    });
    let put = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    removed.chain(put.map(|(key, value)| write(field, &json!({ key: value })))).collect()
}

fn of_set(field: &str, old: &[Value], new: &[Value]) -> Vec<Value> {
    let [had, has] = [old, new].map(HashSet::<&Value>::from_iter);
    let removed = old.iter().filter(|item| !has.contains(item)).map(|item| removal(field, item));
    removed
        .chain(new.iter().filter(|item| !had.contains(item)).map(|item| write(field, item)))
        .collect()
}

/// A write of a changed item replaces it by its id, wherever its type keeps that. A removal must name it.
fn of_items(field: &str, old: &[Value], new: &[Value]) -> Option<Vec<Value>> {
    let has: HashMap<&Value, &Value> = new.iter().map(|item| (&item["id"], item)).collect();
    let had = HashSet::<&Value>::from_iter(old);
    if old.iter().any(|item| !item["id"].is_string()) && !new.starts_with(old) {
        return None;
    }
    let removed = old
        .iter()
        .filter(|item| !has.contains_key(&item["id"]))
        .map(|item| removal(field, &item["id"]));
    Some(
        removed
            .chain(new.iter().filter(|item| !had.contains(item)).map(|item| write(field, item)))
            .collect(),
    )
}

fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (old, new) = (old.as_number()?, new.as_number()?);
    match old.as_i128().zip(new.as_i128()) {
        Some((old, new)) => serde_json::Number::from_i128(new - old).map(Value::from),
        None => Some(json!(new.as_f64()? - old.as_f64()?)),
    }
}
