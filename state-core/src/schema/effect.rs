//! What a write did to its field, in terms that need none of the user's code.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::author::Author;

/// One committed write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effect {
    /// The field written.
    pub field: String,
    /// The task that wrote it.
    pub by: Author,
    /// What that did to the field.
    pub change: Change,
    /// Whether `last_write_wins` dropped it for a later write of the same step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
}

/// What a write did to its field's JSON.
///
/// ```
/// use serde_json::json;
///
/// let mut log = json!(["drafted"]);
/// state_core::Change::Append(json!("paid")).replay(&mut log).unwrap();
/// assert_eq!(log, json!(["drafted", "paid"]));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// The field became this value.
    Set(Value),
    /// The field was reset, or a round of reports opened, leaving this value.
    Reset(Value),
    /// This item was added at the end.
    Append(Value),
    /// This key of a map got this value.
    Put(String, Value),
    /// The item at this index was replaced.
    Replace(usize, Value),
    /// The item at this index, with this id, was removed.
    Remove(usize, String),
    /// This key of a map was removed.
    RemoveKey(String),
    /// This item of a set was removed.
    RemoveItem(Value),
    /// This write was folded in. If that changed the field, a `Total` follows in the step.
    Fold(Value),
    /// This write was the step's last to be folded in, and left the field with this value.
    Total(Value, Value),
    /// The value has no faithful JSON, for this reason. A thread refuses such a write, so this
    /// shows only in the events of a run without one.
    Opaque(String),
}

impl Change {
    /// The value that it puts into the field.
    pub(crate) fn kept(&self) -> Option<&Value> {
        match self {
            Self::Set(value) | Self::Reset(value) | Self::Append(value) => Some(value),
            Self::Put(_, value) | Self::Replace(_, value) | Self::Total(_, value) => Some(value),
            Self::Remove(..) | Self::RemoveKey(_) | Self::RemoveItem(_) => None,
            Self::Fold(_) | Self::Opaque(_) => None,
        }
    }

    /// Repeats the change on a field's JSON, as loading a thread does, or says why it does not apply.
    pub fn replay(self, field: &mut Value) -> Result<(), &'static str> {
        match (self, field) {
            (Self::Set(value) | Self::Reset(value) | Self::Total(_, value), field) => {
                *field = value
            }
            (Self::Append(item), Value::Array(items)) => items.push(item),
            (Self::Put(key, value), Value::Object(map)) => drop(map.insert(key, value)),
            (Self::Replace(at, item), Value::Array(items)) if at < items.len() => items[at] = item,
            (Self::Remove(at, _), Value::Array(items)) if at < items.len() => {
                drop(items.remove(at))
            }
            (Self::RemoveKey(key), Value::Object(map)) => drop(map.remove(&key)),
            (Self::RemoveItem(item), Value::Array(items)) => {
                let at = items.iter().position(|other| *other == item);
                items.remove(at.ok_or("the removed item is not in the set")?);
            }
            (Self::Fold(_), _) => {}
            _ => return Err("the change does not apply to the field's value"),
        }
        Ok(())
    }
}
