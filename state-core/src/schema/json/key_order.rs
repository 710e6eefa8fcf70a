//! Keeps the order of a map whose order is part of its value, such as an `IndexMap`.
//!
//! A JSON object has no order, so such a map gets one more entry, which lists its keys:
//! `{"migrate": true, "stop": true, "$key_order": ["stop", "migrate"]}`. The list is stored and
//! digested with the rest. A map whose keys are in sorted order needs none.

use std::collections::HashSet;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Coded;

pub(super) const KEY_ORDER: &str = "$key_order";

/// The same list, on a map of a type that may have no order. [`settle`] keeps it or removes it.
pub(super) const UNSETTLED: &str = "$key_order?";

/// A hash map of two keys comes back in a given order this many times once in four billion.
const RELOADS: usize = 32;

/// What a map's type says about its order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MapOrder {
    Meaningless,
    Meaningful,
    Unknown,
}

impl MapOrder {
    pub fn of<Map>() -> Self {
        let name = std::any::type_name::<Map>().split('<').next().unwrap_or_default();
        if name.ends_with("::HashMap") || name.ends_with("::BTreeMap") {
            Self::Meaningless
        } else if name.contains("indexmap::") {
            Self::Meaningful
        } else {
            Self::Unknown
        }
    }
}

/// Whether any object within has this key.
pub(super) fn holds(json: &Value, list: &str) -> bool {
    match json {
        Value::Array(items) => items.iter().any(|item| holds(item, list)),
        Value::Object(map) => map.iter().any(|(key, value)| key == list || holds(value, list)),
        _ => false,
    }
}

pub(super) fn has_lists(json: &Value) -> bool {
    holds(json, KEY_ORDER) || holds(json, UNSETTLED)
}

/// Whether `again` has each list that `given` has.
pub(super) fn keeps_lists(given: &Value, again: &Value) -> bool {
    match given {
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, item)| keeps_lists(item, &again[at]))
        }
        Value::Object(map) => {
            map.get(KEY_ORDER).is_none_or(|list| again.get(KEY_ORDER) == Some(list))
                && map.iter().all(|(key, value)| keeps_lists(value, &again[key]))
        }
        _ => true,
    }
}

pub(super) fn reserved(key: &str) -> String {
    format!("the key {key:?} is reserved for a map's order; give it another name")
}

/// Gives each list under the key `from` the key `to`, or removes it.
pub(super) fn relabel(json: &mut Value, from: &str, to: Option<&str>) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| relabel(item, from, to)),
        Value::Object(map) => {
            if let Some((keys, to)) = map.remove(from).zip(to) {
                map.insert(to.into(), keys);
            }
            map.values_mut().for_each(|value| relabel(value, from, to));
        }
        _ => {}
    }
}

pub(super) fn unordered(mut json: Value) -> Value {
    relabel(&mut json, KEY_ORDER, None);
    relabel(&mut json, UNSETTLED, None);
    json
}

/// Finds out by trial which maps of unknown types have an order of their own. Such a map loses
/// its order when it is loaded without the list, and always keeps it when loaded with it.
///
/// `reload` decodes and encodes again.
pub(super) fn settle(json: &mut Value, reload: impl Fn(&Value) -> Coded<Value>) -> Coded<()> {
    for trial in 0..=RELOADS {
        if !holds(json, UNSETTLED) {
            return Ok(());
        }
        let (mut tried, with_lists) = (json.clone(), trial > 0);
        relabel(&mut tried, UNSETTLED, with_lists.then_some(KEY_ORDER));
        keep_lists(json, &reload(&tried)?, with_lists);
    }
    relabel(json, UNSETTLED, Some(KEY_ORDER));
    Ok(())
}

/// Keeps the unsettled lists that `reloaded` has too or, without `if_same`, those that it has not.
fn keep_lists(json: &mut Value, reloaded: &Value, if_same: bool) {
    match json {
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                keep_lists(item, &reloaded[at], if_same);
            }
        }
        Value::Object(map) => {
            if (map.get(UNSETTLED) == reloaded.get(UNSETTLED)) != if_same {
                map.remove(UNSETTLED);
                // With serde_json's `preserve_order`, removing one key moves another.
                map.sort_keys();
            }
            map.iter_mut().for_each(|(key, value)| keep_lists(value, &reloaded[key], if_same));
        }
        _ => {}
    }
}

/// Serializes each object in the order of its list, and leaves the list out.
pub(super) struct InOrder<'a>(pub &'a Value);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(InOrder)),
            Value::Object(map) => {
                // A migration may have added or removed entries, and left the list as it was.
                let listed = map.get(KEY_ORDER).and_then(Value::as_array).into_iter().flatten();
                let keys = listed.filter_map(Value::as_str).chain(map.keys().map(String::as_str));
                let mut written = HashSet::from([KEY_ORDER]);
                let keys = keys.filter(|key| written.insert(key));
                to.collect_map(keys.filter_map(|key| Some((key, InOrder(map.get(key)?)))))
            }
            scalar => scalar.serialize(to),
        }
    }
}
