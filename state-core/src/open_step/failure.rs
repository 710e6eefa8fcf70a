//! Which error a step ends with, when several of its tasks fail.

use crate::error::Error;

/// Of the errors of these tasks, by index: the first that stops the run whatever a node does, or
/// else the first failure, which then names the others.
pub(crate) fn step_error(mut errors: Vec<(usize, Error)>) -> Option<(usize, Error)> {
    errors.sort_by_key(|(task, error)| (matches!(error, Error::NodeFailed { .. }), *task));
    let mut errors = errors.into_iter();
    let mut first = errors.next()?;
    if let (_, Error::NodeFailed { others, .. }) = &mut first {
        for (_, error) in errors {
            if let Error::NodeFailed { task, others: more, .. } = error {
                others.extend([task].into_iter().chain(more));
            }
        }
    }
    Some(first)
}

/// The same choice, for a coordinator that hears of one error at a time.
pub fn merge_errors(first: &mut Option<(usize, Error)>, task: usize, error: Error) {
    *first = step_error(first.take().into_iter().chain([(task, error)]).collect());
    if let Some((_, Error::NodeFailed { others, .. })) = first {
        others.sort_by_key(|task| (task.item.is_some(), task.clone()));
        // The list travels in a payload, so it cannot grow with the fan-out.
        others.truncate(1_000);
    }
}

/// Whether every task that has yet to start would only meet the same error.
pub fn ends_every_task(error: &Error) -> bool {
    matches!(
        error,
        Error::Cancelled { .. }
            | Error::Deadline { .. }
            | Error::LeaseLost { .. }
            | Error::OutOfBudget { .. }
            | Error::Store(_)
    )
}
