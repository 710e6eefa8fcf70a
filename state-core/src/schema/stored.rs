//! States that can be kept on a thread.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::effect::Change;
use super::entry::{ENTRY, Entry, Form};
use super::json::Coded;
use super::manifest::Field;
use super::name::{did_you_mean, listed};
use super::rules::nothing_to_remove;
use super::state::State;
use super::version::Version;
use super::writes::Write;

/// A [`State`] whose every field has serde. The derive implements it when that holds.
///
/// Threads, streams, subgraphs and [`Update`](crate::Update)'s JSON need it; `invoke` does not.
///
/// A write is refused, with its field's name, unless it would load again as it is. Refused are:
///
/// - a non-finite float, an integer beyond 64 bits, or a `Some` whose JSON is `null`;
/// - a value whose JSON does not decode and encode again to the same JSON;
/// - a map with the key `$key_order`, under which the store lists a map's order;
/// - more than 32 MiB of JSON or 64 levels in one write, argument, question, answer or `once`
///   result, or 512 MiB in one step.
///
/// An ordered map, such as an `IndexMap`, keeps its order in the store and in a digest.
/// serde_json's `arbitrary_precision` and `preserve_order` features change neither.
///
/// Nodes get each value as a load would give it. So a `#[serde(skip)]` inside a value always has
/// its default, and credentials belong in a dependency. Of two untagged variants with the same
/// JSON, nodes always get the first.
pub trait Stored: State {
    #[doc(hidden)]
    fn __encode_field(&self, field: usize) -> Coded<Value>;

    #[doc(hidden)]
    fn __decode_field(&mut self, field: usize, json: &Value) -> Coded<()>;

    #[doc(hidden)]
    fn __encode_op(op: &Self::Op) -> Coded<Value>;

    #[doc(hidden)]
    fn __decode_op(field: usize, json: &Value) -> Coded<Self::Op>;

    /// Only a state with a map, a set, a list with ids or a part has the next three.
    #[doc(hidden)]
    fn __form(_: &Self::Op) -> Form {
        Form::default()
    }

    #[doc(hidden)]
    fn __decode_removal(_field: usize, _: &Value) -> Coded<Self::Op> {
        nothing_to_remove()
    }

    #[doc(hidden)]
    fn __rest_on(_: &mut Self::Op, _: Version) {}

    /// The field's type or, with `of_write`, that of the value in its write type.
    #[cfg(feature = "schemars")]
    #[doc(hidden)]
    fn __describe(
        field: usize,
        of_write: bool,
        generator: &mut schemars::SchemaGenerator,
    ) -> super::json::schemas::Described;

    /// What `op` did, asked just after it was applied.
    #[doc(hidden)]
    fn __change(&self, op: &Self::Op, undo: &Self::Undo) -> Coded<Change>;
}

/// The last arm of a generated match on a field's index.
pub fn no_such_field<T>() -> Coded<T> {
    Err("the state has no such field".into())
}

/// Stands for a field's name in the JSON of a reset. No Rust field can be named so.
pub(crate) const RESET: &str = "$reset";

/// The key that marks the JSON of a message's removal.
pub(crate) const REMOVE: &str = "$remove";

/// A [`Stored`] state's functions, for code that also runs states that are not stored.
pub(crate) struct Codec<S: State> {
    pub encode_field: fn(&S, usize) -> Coded<Value>,
    pub decode_field: fn(&mut S, usize, &Value) -> Coded<()>,
    encode_op: fn(&S::Op) -> Coded<Value>,
    form: fn(&S::Op) -> Form,
    decode_write: fn(&str, &Value) -> Coded<Write<S>>,
    pub change: fn(&S, &S::Op, &S::Undo) -> Coded<Change>,
}

/// A field's name, and what is wrong with its value.
pub(crate) type FieldFault = (&'static str, String);

impl<S: Stored> Codec<S> {
    pub fn new() -> Self {
        Self {
            encode_field: S::__encode_field,
            decode_field: S::__decode_field,
            encode_op: S::__encode_op,
            form: S::__form,
            decode_write: decode_write::<S>,
            change: S::__change,
        }
    }
}

impl<S: State> Codec<S> {
    pub fn encode_state(&self, state: &S) -> Result<Map<String, Value>, FieldFault> {
        let fields = S::MANIFEST.fields.iter().enumerate();
        fields
            .map(|(index, field)| match (self.encode_field)(state, index) {
                Ok(value) => Ok((field.name.to_owned(), value)),
                Err(reason) => Err((field.name, reason)),
            })
            .collect()
    }

    pub fn encode_write(&self, write: &Write<S>) -> Result<(String, Value), FieldFault> {
        let name = S::MANIFEST.fields[write.field()].name;
        match write {
            Write::Op(op) => {
                let json = (self.encode_op)(op).map_err(|why| (name, why))?;
                Ok((self.form)(op).spell(name, json))
            }
            Write::Reset(_) => Ok((RESET.into(), name.into())),
        }
    }

    /// The write as another process would load it, if it can be stored.
    pub fn reload(&self, write: &Write<S>) -> Option<Write<S>> {
        let (name, json) = self.encode_write(write).ok()?;
        (self.decode_write)(&name, &json).ok()
    }
}

impl<S: State> Clone for Codec<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: State> Copy for Codec<S> {}

/// Decodes every field, or says of each one that does not fit why not.
pub(crate) fn decode_state<S: Stored>(stored: &Map<String, Value>) -> Result<S, Vec<String>> {
    let mut state = S::default();
    let mut faults = Vec::new();
    for (index, field) in S::MANIFEST.fields.iter().enumerate() {
        let decoded = stored.get(field.name).ok_or_else(|| "it was not stored".to_owned());
        if let Err(reason) = decoded.and_then(|value| state.__decode_field(index, value)) {
            faults.push(format!("the stored value of `{}` does not decode: {reason}", field.name));
        }
    }
    if faults.is_empty() { Ok(state) } else { Err(faults) }
}

pub(crate) fn decode_write<S: Stored>(name: &str, value: &Value) -> Coded<Write<S>> {
    if name == RESET {
        let name = value.as_str().ok_or("`$reset` takes the name of a field")?;
        return field_index::<S>(name).map(Write::Reset);
    }
    if name != ENTRY {
        return decode_op::<S>(name, value, false).map(Write::Op);
    }
    let entry =
        Entry::deserialize(value).map_err(|why| format!("an `$entry` does not decode: {why}"))?;
    let mut op = match (&entry.write, &entry.remove) {
        (Some(json), None) | (None, Some(json)) => {
            decode_op::<S>(&entry.field, json, entry.remove.is_some())?
        }
        _ => return Err("an `$entry` has either a `write` or a `remove`".into()),
    };
    if let Some(version) = entry.version {
        S::__rest_on(&mut op, version);
        if S::__form(&op).version.is_none() {
            return Err(format!(
                "`{}` has no versions; only a map's key or an item with an id has one",
                entry.field
            ));
        }
    }
    Ok(Write::Op(op))
}

fn decode_op<S: Stored>(name: &str, json: &Value, removes: bool) -> Coded<S::Op> {
    let field = field_index::<S>(name)?;
    let id = json.get(REMOVE).filter(|_| S::MANIFEST.fields[field].merge.has_ids());
    let op = match id.or(removes.then_some(json)) {
        Some(removed) => S::__decode_removal(field, removed),
        None => S::__decode_op(field, json),
    };
    op.map_err(|reason| format!("the write to `{name}` does not decode: {reason}"))
}

fn field_index<S: State>(name: &str) -> Coded<usize> {
    let names = || S::MANIFEST.fields.iter().map(|field| field.json_name);
    let has_name = |field: &Field| field.name == name || field.json_name == name;
    S::MANIFEST.fields.iter().position(has_name).ok_or_else(|| {
        let mut hint = did_you_mean(name, names());
        if hint.is_empty() {
            hint = format!("; it has {}", listed(names()));
        }
        format!("`{}` has no field `{name}`{hint}", S::MANIFEST.state)
    })
}
