//! Keeps the text of a run's error in the store, since it may be private or large. The coordinator
//! gets a stub that names the row.

use crate::error::Error;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::open_step::ends_every_task;
use crate::store::clock_and_rng::random_id;
use crate::store::rows::RowChanges;

/// Comes between the kind and the row's key, in a stub's text.
const STORED: &str = ", whose text is in the thread's row ";

/// What a store with no rows lets through of a text. A payload that is too large would fail its
/// attempt, and the node would run again.
const MAX_INLINE_BYTES: usize = 4 << 10;

/// The stub for an error. It keeps what a coordinator decides by.
pub async fn stow_error(journal: &Journal, error: Error) -> Error {
    if ends_every_task(&error) || matches!(error, Error::Busy { .. } | Error::NotFound { .. }) {
        return error;
    }
    let (key, mut changes) = (format!("{}{}", keys::ERRORS, random_id()), RowChanges::default());
    let stored = async {
        changes.set(&key, &error, None)?;
        journal.info().await?;
        journal.change(changes).await
    };
    if stored.await.is_ok() {
        return with_text(format!("{}{STORED}{key}", error.kind()), error);
    }
    let text = text_of(&error);
    match text.len() > MAX_INLINE_BYTES {
        true => with_text(text[..text.floor_char_boundary(MAX_INLINE_BYTES)].into(), error),
        false => error,
    }
}

fn with_text(text: String, error: Error) -> Error {
    match error {
        Error::NodeFailed { step, task, attempts, others, .. } => {
            Error::NodeFailed { step, task, attempts, others, cause: text.into() }
        }
        _ => Error::Invalid(text),
    }
}

fn text_of(error: &Error) -> String {
    if let Error::NodeFailed { cause, .. } = error { cause.to_string() } else { error.to_string() }
}

/// The [kind](Error::kind) of the error that a stub stands for.
pub fn kind_behind(stub: &Error) -> String {
    text_of(stub).split_once(STORED).map_or_else(|| stub.kind(), |(kind, _)| kind.into())
}

fn row_of(stub: &Error) -> Option<String> {
    Some(text_of(stub).split_once(STORED)?.1.into())
        .filter(|key: &String| key.starts_with(keys::ERRORS))
}

/// The error that a stub stands for, or the stub if that has been erased.
pub async fn fetch_error(journal: &Journal, stub: Error) -> Result<Error, Error> {
    let Some(key) = row_of(&stub) else { return Ok(stub) };
    let stored = journal.row(&key).await?.and_then(|row| row.value().ok());
    Ok(match (stored, stub) {
        // The coordinator has added the step's other failures.
        (
            Some(Error::NodeFailed { cause, .. }),
            Error::NodeFailed { step, task, attempts, others, .. },
        ) => Error::NodeFailed { step, task, attempts, cause, others },
        (stored, stub) => stored.unwrap_or(stub),
    })
}

/// Removes the thread's stored errors, but for the one that its run has stopped with.
pub(super) async fn drop_other_errors(journal: &Journal, stub: &Error) -> Result<(), Error> {
    let Some(kept) = row_of(stub) else { return Ok(()) };
    // If it is gone, a later run has stopped with an error of its own.
    let Some(row) = journal.row(&kept).await? else { return Ok(()) };
    let (all, kept) = (keys::under(keys::ERRORS), keys::only(&kept));
    let remove = vec![all.start..kept.start, kept.end..all.end];
    let expect = vec![(row.key, Some(row.body))];
    journal.change(RowChanges { expect, remove, ..RowChanges::default() }).await.map(drop)
}
