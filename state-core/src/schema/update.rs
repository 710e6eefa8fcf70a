//! Writes decided at run time.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::json;
use super::state::State;
use super::stored::{Codec, Stored, decode_write};
use super::writes::{AtCommit, Output, Write, WriteSet, Writes};

/// Any writes to `S`, checked at the commit instead of by the compiler and `build()`.
///
/// Its JSON is a list of writes, each `{"field": value}`. One object with several fields is read
/// too. A map's write is `{"notes": {"key": value}}`, a reset `{"$reset": "findings"}`, and a
/// removal `{"messages": {"$remove": "id"}}`. A part's field is `{"billing.charges": 10}`, and
/// `{"billing": {"charges": 10}}` is read too.
///
/// A removal from a map or a set is `{"$entry": {"field": "notes", "remove": "key"}}`. An `$entry`
/// can have a `write` in place of `remove`, and a `version`.
///
/// ```
/// # use state_core::prelude::*;
/// #[derive(State, Clone, Default)]
/// struct Gate {
///     #[reducer(append)]
///     findings: Vec<String>,
/// }
///
/// let update = Update::<Gate>::new().with(gate::Findings("flaky".into()));
/// assert_eq!(serde_json::to_string(&update)?, r#"[{"findings":"flaky"}]"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an update takes effect only when a node returns it"]
pub struct Update<S: State>(pub(crate) Vec<Write<S>>);

impl<S: State> Update<S> {
    /// An update with no writes.
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds writes, after those that it holds.
    pub fn with(mut self, writes: impl Writes<S, AtCommit>) -> Self {
        self.0.extend(Output::of(writes).writes.into_iter().map(|(_, write)| write));
        self
    }

    /// The field of each write, in order.
    pub fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|write| S::MANIFEST.fields[write.field()].name)
    }
}

impl<S: State> Default for Update<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: State> fmt::Debug for Update<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Update").field(&self.fields().collect::<Vec<_>>()).finish()
    }
}

impl<S: State, N> Writes<S, N> for Update<S> {
    fn declare(set: &mut WriteSet) {
        set.untyped = true;
    }

    fn write(self, out: &mut Output<S>) {
        let task = out.task;
        out.writes.extend(self.0.into_iter().map(|write| (task, write)));
    }
}

impl<S: Stored> Serialize for Update<S> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        let mut list = serializer.serialize_seq(Some(self.0.len()))?;
        for write in &self.0 {
            let entry = Codec::new().encode_write(write).map_err(|(field, reason)| {
                ser::Error::custom(format!("the write to `{field}` cannot be encoded: {reason}"))
            })?;
            list.serialize_element(&Map::from_iter([entry]))?;
        }
        list.end()
    }
}

impl<'de, S: Stored> Deserialize<'de> for Update<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut update = Self::new();
        Collect { writes: &mut update.0, prefix: "" }.deserialize(deserializer)?;
        Ok(update)
    }
}

/// Reads writes one at a time, so that a repeated key is a second write and not a lost one.
struct Collect<'a, S: State> {
    writes: &'a mut Vec<Write<S>>,
    /// The path of the part that the keys are in, with its dot.
    prefix: &'a str,
}

impl<'de, S: Stored> DeserializeSeed<'de> for Collect<'_, S> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, S: Stored> Visitor<'de> for Collect<'_, S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writes to `{}`, as {{\"field\": value}} or a list of those", S::MANIFEST.state)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list
            .next_element_seed(Collect { writes: &mut *self.writes, prefix: self.prefix })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(mut field) = map.next_key::<String>()? {
            field.insert_str(0, self.prefix);
            if S::MANIFEST.has_part(&field) {
                map.next_value_seed(Collect { writes: &mut *self.writes, prefix: &(field + ".") })?;
                continue;
            }
            let value: Value = map.next_value()?;
            let write = decode_write(&field, &value).map_err(de::Error::custom)?;
            let again = || Ok(Codec::new().encode_write(&write).map_err(|(_, why)| why)?.1);
            json::check_order_keys(&value, again).map_err(|why| {
                de::Error::custom(format_args!("the write to `{field}` was refused: {why}"))
            })?;
            self.writes.push(write);
        }
        Ok(())
    }
}
