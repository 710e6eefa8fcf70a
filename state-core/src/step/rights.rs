//! Holds a step's writes against the manifest. Every way into a state passes here.

use super::position::{FieldUse, Position};
use crate::error::Error;
use crate::schema::manifest::Merge;
use crate::schema::state::State;
use crate::schema::writes::Write;
use crate::wiring::{INPUT, Wiring};

#[inline]
pub(super) fn check<S: State>(
    wiring: &Wiring,
    position: &mut Position,
    writes: &[(usize, Write<S>)],
    step: u64,
) -> Result<(), Error> {
    position.checks += 1;
    let pass = position.checks;
    for (task, write) in writes {
        let (field, node) = (write.field(), position.tasks[*task].node);
        let rule = &wiring.fields[field];
        let reset = matches!(write, Write::Reset(_));
        let allowed = match reset {
            true => rule.reset_by == Some(node),
            false if rule.allowed.is_empty() => node != INPUT || rule.merge != Merge::Reports,
            false => rule.allowed.contains(&node),
        };
        if !allowed {
            return Err(not_owner(wiring, position, field, *task, reset, step));
        }
        if writes.len() > 1 && (rule.merge.is_exclusive() || rule.reset_by.is_some()) {
            let used = position.field(wiring, field);
            if used.pass != pass {
                *used = FieldUse { pass, task: *task, reset, ..*used };
            } else if rule.merge.is_exclusive() || (used.task != *task && (used.reset || reset)) {
                return Err(conflict(wiring, position, writes, field, step));
            } else {
                used.reset |= reset;
            }
        }
    }
    // This comes last, so that two writers in one step get the clearer `Conflict` error.
    for (task, write) in writes
        .iter()
        .filter(|_| const { S::MANIFEST.uses(Merge::Plain) } && !position.fields.is_empty())
    {
        let (field, task) = (write.field(), &position.tasks[*task]);
        let first = position.fields[field].writer;
        if first != INPUT && first != task.node {
            let (field, first) = (wiring.fields[field].name.clone(), wiring.name(first).into());
            return Err(Error::SecondWriter { step, field, first, second: task.author(wiring) });
        }
    }
    Ok(())
}

fn not_owner(
    wiring: &Wiring,
    position: &Position,
    field: usize,
    task: usize,
    reset: bool,
    step: u64,
) -> Error {
    let rule = &wiring.fields[field];
    let allowed = match reset {
        true => wiring.names(rule.reset_by),
        false if rule.allowed.is_empty() => {
            wiring.names((1..wiring.nodes.len()).filter(|&node| wiring.reports_to(node, field)))
        }
        false => wiring.names(rule.allowed.iter().copied()),
    };
    let writer = position.tasks[task].author(wiring);
    Error::NotOwner { step, field: rule.name.clone(), writer, allowed, reset }
}

/// Names every task that wrote the field, or that opens its round.
pub(super) fn conflict<S: State>(
    wiring: &Wiring,
    position: &Position,
    writes: &[(usize, Write<S>)],
    field: usize,
    step: u64,
) -> Error {
    let rule = &wiring.fields[field];
    let wrote = writes.iter().filter(|(_, write)| write.field() == field).map(|(task, _)| *task);
    let opens =
        (0..position.tasks.len()).filter(|&task| rule.opened_by == Some(position.tasks[task].node));
    let tasks: std::collections::BTreeSet<usize> = wrote.chain(opens).collect();
    let writers = tasks.into_iter().map(|task| position.tasks[task].author(wiring)).collect();
    Error::Conflict { step, field: rule.name.clone(), writers }
}
