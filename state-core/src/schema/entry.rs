//! The JSON of a write that removes a key or an item, or that rests on a version.
//!
//! It stands under `$entry` in the place of a field's name, since any other key could be a map's own.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::version::Version;

/// No Rust field can be named so.
pub(crate) const ENTRY: &str = "$entry";

/// How a write differs from an ordinary one.
#[derive(Default)]
pub struct Form {
    /// Its JSON is that of the key or the item to remove.
    pub(crate) removes: bool,
    pub(crate) version: Option<Version>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub field: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub write: Option<Value>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub remove: Option<Value>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
}

/// A `null` is a value here, and not the lack of one. As a version it is an error.
fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl Form {
    /// The key and the value of the JSON of a write to `field`.
    pub(crate) fn spell(self, field: &str, json: Value) -> (String, Value) {
        let (write, remove) = match self {
            Self { removes: false, version: None } => return (field.into(), json),
            Self { removes: false, .. } => (Some(json), None),
            Self { removes: true, .. } => (None, Some(json)),
        };
        let entry = Entry { field: field.into(), write, remove, version: self.version };
        (ENTRY.into(), serde_json::json!(entry))
    }
}

/// The field that a stored write is for.
pub(crate) fn field_of((name, json): &(String, Value)) -> &str {
    json["field"].as_str().filter(|_| name == ENTRY).unwrap_or(name)
}
