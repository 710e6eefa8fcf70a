//! States that can be kept on a thread.

use serde_json::{Map, Value};

use super::effect::Change;
use super::json::{self, Coded};
use super::manifest::{Field, Merge};
use super::name::{did_you_mean, listed};
use super::rules::MetaWrite;
use super::state::State;
use super::writes::Write;

/// A [`State`] whose every field has serde. The derive implements it when that holds.
///
/// Threads, streams, subgraphs and [`Update`](crate::Update)'s JSON need it; `invoke` does not.
pub trait Stored: State {
    #[doc(hidden)]
    fn __encode_field(&self, field: usize) -> Coded<Value>;

    #[doc(hidden)]
    fn __decode_field(&mut self, field: usize, json: &Value) -> Coded<()>;

    #[doc(hidden)]
    fn __encode_op(op: &Self::Op) -> Coded<Value>;

    #[doc(hidden)]
    fn __decode_op(field: usize, json: &Value) -> Coded<Self::Op>;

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
    pub encode_op: fn(&S::Op) -> Coded<Value>,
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
            Write::Op(op) => Ok((name.into(), (self.encode_op)(op).map_err(|why| (name, why))?)),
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
    let field = field_index::<S>(name)?;
    let removal = value.get(REMOVE).filter(|_| S::MANIFEST.fields[field].merge == Merge::Messages);
    let op = match removal {
        Some(id) => json::decode(id).and_then(|id| {
            S::__meta_write(field, MetaWrite::Remove(id)).map_or_else(no_such_field, Ok)
        }),
        None => S::__decode_op(field, value),
    };
    op.map(Write::Op).map_err(|reason| format!("the write to `{name}` does not decode: {reason}"))
}

fn field_index<S: State>(name: &str) -> Coded<usize> {
    let names = || S::MANIFEST.fields.iter().map(|field| field.name);
    let has_name = |field: &Field| field.name == name || field.json_name == name;
    S::MANIFEST.fields.iter().position(has_name).ok_or_else(|| {
        let mut hint = did_you_mean(name, names());
        if hint.is_empty() {
            hint = format!("; it has {}", listed(names()));
        }
        format!("`{}` has no field `{name}`{hint}", S::MANIFEST.state)
    })
}
