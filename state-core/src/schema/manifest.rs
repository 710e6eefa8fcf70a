//! The channel table: each field's merge rule, and who may write it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::name::START;

/// The channel table of a state, as [`State::MANIFEST`](crate::State::MANIFEST) gives it.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// assert_eq!(Refund::MANIFEST.field("log").unwrap().merge, state_core::Merge::Append);
/// Refund::MANIFEST.audit().assert_clean();
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The struct's name.
    pub state: &'static str,
    /// Its own fields in the order declared, and then those of its parts.
    pub fields: &'static [Field],
    /// How many checks the struct has, with those of its parts.
    pub checks: usize,
    /// How many parts it has, at all depths.
    #[serde(skip)]
    pub(crate) parts: usize,
}

/// One row of a [`Manifest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Field {
    /// The field's Rust name, under which it is stored. In a part it is a path, such as `billing.charges`.
    pub name: &'static str,
    /// Its name for clients, which serde's `rename` and `rename_all` change.
    pub json_name: &'static str,
    /// How its writes are merged.
    pub merge: Merge,
    /// Its only writer: a node, or [`START`](crate::START) for the input.
    pub owner: Option<&'static str>,
    /// The only ones that may write it, if they are listed. [`START`](crate::START) is the input.
    pub writers: &'static [&'static str],
    /// Who may reset it.
    pub reset_by: Option<&'static str>,
    /// Who opens each round of reports.
    pub opened_by: Option<&'static str>,
    /// The nodes that must report, if they are listed.
    pub reporters: &'static [&'static str],
    /// Why it is safe for `last_write_wins` to drop writes.
    pub reason: Option<&'static str>,
    /// Whether it goes back to its default as each run begins.
    pub per_run: bool,
    /// Whether each run's input must write it.
    pub required: bool,
    /// Whether it has a check of its own.
    pub checked: bool,
    /// The only nodes that may read it, if they are listed.
    pub readers: &'static [&'static str],
    /// Whether it holds what an outsider wrote.
    pub untrusted: bool,
    /// Whether it must not get out.
    pub secret: bool,
    /// The name of its `with` function.
    #[serde(skip)]
    pub(crate) reducer: Option<&'static str>,
    /// The state with rules that its value holds, though it is no part.
    #[serde(skip)]
    pub(crate) holds: Option<&'static str>,
    /// Whether it has `#[serde(default)]`, so that a stored thread may lack it.
    #[serde(skip)]
    pub(crate) has_default: bool,
}

/// How a field's writes are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Merge {
    /// Set by the input, and by one node in a run.
    Plain,
    /// Set by any nodes, one after another.
    Overwrite,
    /// Set by its owner alone.
    Owned,
    /// Every item is kept, in task order.
    Append,
    /// Every key is kept. Two tasks of a step cannot put the same one.
    MergeMap,
    /// A map in which each node can put only its own name.
    OwnKey,
    /// One report from each expected task.
    Reports,
    /// Appended, replaced or removed by id.
    Messages,
    /// The same, for items that are no conversation.
    ById,
    /// Added up. Overflow is an error.
    Sum,
    /// The largest is kept.
    Max,
    /// The smallest is kept.
    Min,
    /// Added to a set.
    Union,
    /// Folded by the user's function, in task order.
    Custom,
    /// The last of a step is kept, and the others are reported as dropped.
    LastWriteWins,
}

/// Whether any field has this flag, in a constant.
macro_rules! any {
    ($fields:expr, $flag:ident) => {{
        let mut fields = $fields;
        while let [Field { $flag: false, .. }, rest @ ..] = fields {
            fields = rest;
        }
        !fields.is_empty()
    }};
}

impl Manifest {
    /// The row of the field with this name.
    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Whether this is the path of a part, by Rust's names or by those for clients.
    pub(crate) fn has_part(&self, path: &str) -> bool {
        let mut names = self.fields.iter().flat_map(|field| [field.name, field.json_name]);
        self.parts > 0 && names.any(|name| is_within(name, path))
    }

    /// Lets the compiler leave out the handling of rules that a state does not have.
    pub(crate) const fn uses(&self, merge: Merge) -> bool {
        let mut fields = self.fields;
        while let [field, rest @ ..] = fields {
            if field.merge as u8 == merge as u8 {
                return true;
            }
            fields = rest;
        }
        false
    }

    /// As [`uses`](Self::uses), for fields that last for one run.
    pub(crate) const fn has_per_run(&self) -> bool {
        any!(self.fields, per_run)
    }

    pub(crate) const fn has_required(&self) -> bool {
        any!(self.fields, required)
    }

    pub(crate) const fn has_checks(&self) -> bool {
        self.checks > 0 || any!(self.fields, checked)
    }
}

/// Whether the field with this name is in the part with this path.
pub(crate) fn is_within(field: &str, part: &str) -> bool {
    field.strip_prefix(part).is_some_and(|rest| rest.starts_with('.'))
}

impl Field {
    /// Whether it gives a right to the node or tool with this name.
    pub(crate) fn names(&self, name: &str) -> bool {
        let lists = [self.owner.as_slice(), self.reset_by.as_slice(), self.writers, self.readers];
        lists.iter().any(|list| list.contains(&name))
    }

    /// Whether the manifest lets this node or tool write the field, or the input if it is `START`.
    pub fn may_be_written_by(&self, writer: &str) -> bool {
        let limited = self.owner.iter().chain(self.writers).chain(self.reporters);
        self.merge.admits(limited.copied(), writer)
    }
}

impl Merge {
    /// Whether a field may be written by `writer`, if it is limited to these writers or to none.
    pub(crate) fn admits<'a>(self, limited: impl Iterator<Item = &'a str>, writer: &str) -> bool {
        let mut limited = limited.peekable();
        match limited.peek() {
            None => writer != START || self != Self::Reports,
            Some(_) => limited.any(|name| name == writer),
        }
    }

    /// Whether a step may hold only one write.
    pub(crate) fn is_exclusive(self) -> bool {
        matches!(self, Self::Plain | Self::Overwrite | Self::Owned)
    }

    /// Whether a write is the field's new value.
    pub fn replaces(self) -> bool {
        self.is_exclusive() || self == Self::LastWriteWins
    }

    /// Whether the field is a list whose items are written by id.
    pub(crate) fn has_ids(self) -> bool {
        matches!(self, Self::Messages | Self::ById)
    }

    /// Whether the result cannot be told from the writes without running code.
    pub(crate) fn is_fold(self) -> bool {
        matches!(self, Self::Sum | Self::Max | Self::Min | Self::Custom)
    }
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
