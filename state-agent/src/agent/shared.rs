//! The fields that an agent gives to another which is its tool, and takes back.

use state_core::extend::{Access, AtCommit};
use state_core::{Merge, PartOf, ReadSet, START, State, Stored, Update, json};

use super::changes::{changes, write};

/// Which fields go from the state `S` into an inner agent's state `I`, and which come back. Both must
/// have them, as they do if they have a part in common. See [`agent_tool_with`](crate::Agent::agent_tool_with).
///
/// What the inner agent has changed comes back as ordinary writes: key by key, item by item.
#[derive(Debug, Default)]
#[must_use]
pub struct Shared<S: State, I: State> {
    /// Each pair has the same fields in the same order, under the names that they have in `S` and in `I`.
    sent: (Access<S>, Access<I>),
    returned: (Access<S>, Access<I>),
}

impl<S: Stored, I: Stored> Shared<S, I> {
    /// Nothing, so far.
    pub fn new() -> Self {
        Self::default()
    }

    /// The fields of this part go in, and come back.
    pub fn part<P: PartOf<S> + PartOf<I>>(self) -> Self {
        let add = |(outer, inner): (Access<S>, Access<I>)| {
            (outer.reading_part::<P>(), inner.reading_part::<P>())
        };
        Self { sent: add(self.sent), returned: add(self.returned) }
    }

    /// These fields go in. `R` is a write type, or a tuple of them.
    pub fn sending<R: ReadSet<S, AtCommit> + ReadSet<I, AtCommit>>(self) -> Self {
        Self { sent: with::<R, S, I>(self.sent), ..self }
    }

    /// These fields come back. One that has not gone in starts from its default there.
    pub fn returning<R: ReadSet<S, AtCommit> + ReadSet<I, AtCommit>>(self) -> Self {
        Self { returned: with::<R, S, I>(self.returned), ..self }
    }

    pub(super) fn access(&self) -> Access<S> {
        self.sent.0.clone().writing_fields_of(&self.returned.0)
    }

    /// The fields that come back, by their names in `I`.
    pub(super) fn returned(&self) -> Vec<&'static str> {
        self.returned.1.reads()
    }

    pub(super) fn sends_fields(&self) -> bool {
        !self.sent.0.reads().is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.sends_fields() && self.returned.0.reads().is_empty()
    }

    /// Why some field cannot be shared.
    pub(super) fn fault(&self) -> Option<String> {
        let field = |name| I::MANIFEST.field(name);
        let mut all =
            [self.sent.1.reads(), self.returned.1.reads()].concat().into_iter().filter_map(field);
        if let Some(field) =
            all.find(|field| matches!(field.merge, Merge::Custom | Merge::Reports | Merge::OwnKey))
        {
            return Some(format!(
                "a change to `{}` cannot be told as writes, since it has the reducer `{}`; do not share it",
                field.name, field.merge
            ));
        }
        let closed = self
            .sent
            .1
            .reads()
            .into_iter()
            .filter_map(field)
            .find(|field| !field.may_be_written_by(START))?;
        Some(format!(
            "`{}` cannot go in, since the input may not write it; list `START` among its `writers`, or only have it come back",
            closed.name
        ))
    }

    /// The inner agent's input.
    pub(super) fn input(&self, outer: &S) -> Result<Update<I>, String> {
        let (mut input, empty) = (Update::new(), I::default());
        for (from, to) in pairs(&self.sent) {
            let (old, new) = (json::field(&empty, to)?, json::field(outer, from)?);
            let is_required = I::MANIFEST.field(to).is_some_and(|field| field.required);
            input = input.with(match is_required && old == new {
                true => {
                    serde_json::from_value(write(to, &new)).map_err(|error| error.to_string())?
                }
                false => changes::<I>(to, &old, &new)?,
            });
        }
        Ok(input)
    }

    /// What the inner agent has changed, as writes to the outer state that it was given.
    pub(super) fn output(&self, outer: &S, ended: &I) -> Result<Update<S>, String> {
        let (mut output, empty, sent) = (Update::new(), I::default(), self.sent.0.reads());
        for (to, from) in pairs(&self.returned) {
            let began = if sent.contains(&to) {
                json::field(outer, to)?
            } else {
                json::field(&empty, from)?
            };
            output = output.with(changes::<S>(to, &began, &json::field(ended, from)?)?);
        }
        Ok(output)
    }
}

fn with<R: ReadSet<S, AtCommit> + ReadSet<I, AtCommit>, S: State, I: State>(
    (outer, inner): (Access<S>, Access<I>),
) -> (Access<S>, Access<I>) {
    (outer.reading::<R, AtCommit>(), inner.reading::<R, AtCommit>())
}

/// Each field once, by its name in either state.
fn pairs<S: State, I: State>(
    (outer, inner): &(Access<S>, Access<I>),
) -> std::collections::BTreeSet<(&'static str, &'static str)> {
    outer.reads().into_iter().zip(inner.reads()).collect()
}
