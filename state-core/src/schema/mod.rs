//! What a state is: its manifest, its writes, and the rules that merge them.

pub(crate) mod access;
pub(crate) mod attachment;
pub(crate) mod author;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod checks;
pub(crate) mod effect;
pub(crate) mod entry;
pub mod extend;
pub(crate) mod front_end;
pub(crate) mod goto;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod json;
pub(crate) mod label;
pub(crate) mod manifest;
pub(crate) mod message;
pub(crate) mod name;
pub(crate) mod panics;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod part;
pub(crate) mod reads;
pub(crate) mod reports;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod rights;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod row;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod rules;
pub(crate) mod state;
pub(crate) mod stored;
pub(crate) mod update;
pub(crate) mod version;
pub(crate) mod writes;
