//! Runs the user's checks inside a commit, and holds an input to the fields that it must write.

use std::collections::BTreeSet;

use super::position::Position;
use crate::error::Error;
use crate::schema::checks::{Before, Failed};
use crate::schema::state::State;
use crate::schema::writes::Write;
use crate::wiring::{INPUT, Wiring};

pub(crate) fn require_fields<S: State>(
    input: &[(usize, Write<S>)],
    step: u64,
) -> Result<(), Error> {
    let is_written = |field| {
        input.iter().any(|(_, write)| {
            matches!(write, Write::Op(op) if !S::__removes(op)) && write.field() == field
        })
    };
    let fields = S::MANIFEST.fields.iter().enumerate();
    let missing = fields.filter(|(at, field)| field.required && !is_written(*at));
    let fields = Vec::from_iter(missing.map(|(_, field)| field.json_name.to_owned()));
    if fields.is_empty() { Ok(()) } else { Err(Error::MissingInput { step, fields }) }
}

/// What the checks need to know of the time before a step's writes are applied.
pub(super) struct Checks<S> {
    before: Before<S>,
    /// Each task, with each field that it writes.
    written: BTreeSet<(usize, usize)>,
}

impl<S: State> Checks<S> {
    pub fn before(state: &S, writes: &[(usize, Write<S>)]) -> Self {
        let written =
            BTreeSet::from_iter(writes.iter().map(|(task, write)| (*task, write.field())));
        let mut before = Before::new();
        for &(_, field) in &written {
            before.keep(field, |old| {
                state.__copy_field(old, field);
                true
            });
        }
        Self { before, written }
    }

    /// An input is checked even if it writes nothing, so that no run begins from a bad state.
    pub fn run(
        &self,
        state: &S,
        wiring: &Wiring,
        position: &Position,
        step: u64,
    ) -> Result<(), Error> {
        let is_input = position.tasks.first().is_some_and(|task| task.node == INPUT);
        if self.written.is_empty() && !is_input {
            return Ok(());
        }
        self.before.check(state).map_err(|Failed { field, message }| {
            let to_blame = self
                .written
                .iter()
                .filter(|(_, written)| field.is_none_or(|field| field == *written));
            let tasks =
                BTreeSet::from_iter(to_blame.map(|(task, _)| *task).chain(is_input.then_some(0)));
            Error::CheckFailed {
                step,
                field: field.map(|field| wiring.fields[field].name.clone()),
                writers: tasks
                    .into_iter()
                    .map(|task| position.tasks[task].author(wiring))
                    .collect(),
                message,
            }
        })
    }
}
