//! Writes that are refused if the value that they rest on has changed.

use serde::{Deserialize, Serialize};

use super::json;
use super::stored::Stored;
use super::writes::{Output, Write, WriteSet, Writes};

/// Stands for what a map's key, or an item with an id, holds. Equal values have the same version.
///
/// Give it to the write's `if_unchanged`, and the commit refuses the write with
/// [`Error::StaleWrite`](crate::Error::StaleWrite) if the value is another by then.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use state_core::{Version, prelude::*};
/// #[derive(State, Clone, Default)]
/// struct Desk {
///     #[reducer(merge_map)]
///     files: BTreeMap<String, String>,
/// }
///
/// let seen = Version::of(Desk::default().files.get("a.txt"));
/// let only_if_still_absent = desk::Files("a.txt".into(), "new".into()).if_unchanged(seen);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Version(String);

impl Version {
    /// The version of a value, or that of its absence.
    pub fn of<T: Serialize + ?Sized>(value: Option<&T>) -> Self {
        Self(match value.map(json::show) {
            None => "absent".into(),
            Some(Ok(json)) => json::digest(&json)[..32].into(),
            Some(Err(_)) => String::new(),
        })
    }
}

/// The version that a write rests on, with the means to find the present one.
pub struct Basis<T> {
    pub(crate) version: Version,
    version_of: fn(Option<&T>) -> Version,
}

impl<T> Basis<T> {
    pub(crate) fn new(version: Version) -> Box<Self>
    where
        T: Serialize,
    {
        Box::new(Self { version, version_of: Version::of })
    }

    /// A value with no JSON cannot be shown to be unchanged.
    pub(crate) fn holds(&self, present: Option<&T>) -> bool {
        !self.version.0.is_empty() && (self.version_of)(present) == self.version
    }
}

impl<T> Clone for Basis<T> {
    fn clone(&self) -> Self {
        Self { version: self.version.clone(), version_of: self.version_of }
    }
}

/// A write that rests on a [`Version`]. The write's own `if_unchanged` makes one.
#[derive(Debug)]
#[must_use = "a write takes effect only when a node returns it"]
pub struct IfUnchanged<W>(W, Version);

/// For the derive, which offers it only on the writes that have a version.
pub fn if_unchanged<W>(write: W, version: Version) -> IfUnchanged<W> {
    IfUnchanged(write, version)
}

impl<S: Stored, N, W: Writes<S, N>> Writes<S, N> for IfUnchanged<W> {
    fn declare(set: &mut WriteSet) {
        set.versioned(W::declare);
    }

    fn write(self, out: &mut Output<S>) {
        self.0.write(out);
        if let Some((_, Write::Op(op))) = out.writes.last_mut() {
            S::__rest_on(op, self.1);
        }
    }
}
