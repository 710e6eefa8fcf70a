//! Stopping a run and watching a paused one, which any worker can do without the graph.

use std::sync::Arc;

use futures_util::future::try_join3;
use serde::{Deserialize, Serialize};

use super::{Cursor, adopt, already_left};
use crate::error::Error;
use crate::journal::now;
use crate::journal::store::{QuestionQuery, Status};
use crate::journal::threads::Threads;
use crate::open_step::notes::{self, RESULT, RUN, WAIT};
use crate::open_step::question::Question;
use crate::session::call::leave;
use crate::session::writer::Ledger;

/// Stores why the run stopped, and gives up the lease.
pub async fn stop(threads: &Threads, at: &Cursor, error: &Error) -> Result<(), Error> {
    let journal = threads.journal(&at.thread);
    let step = match journal.info().await {
        Err(Error::NotFound { .. }) => return Ok(()),
        info => info?.steps.end,
    };
    let lease = Arc::new(adopt(threads, &Cursor { step, ..at.clone() }));
    // A thread that does not fit, or cannot be read, is left as it is.
    if !matches!(error, Error::Misfit { .. } | Error::Damaged { .. } | Error::NewerFormat { .. }) {
        let ledger = Ledger::new(lease.clone(), journal.notes(RUN).await?, Vec::new());
        already_left(leave(&ledger, Status::Stopped, error.kind(), error.to_string()).await)?;
    }
    // A commit that landed meanwhile would have made that write stale, with the lease still held.
    lease.release().await;
    if lease.is_released() {
        Ok(())
    } else {
        Err(Error::store("the lease could not be released".into()))
    }
}

/// What a coordinator that waits at a pause finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    /// Nothing to act on.
    Nothing,
    /// An answer, an expiry, or a run that nobody holds.
    Work,
    /// Someone else finished the run, with this step.
    Done(u64),
}

/// Looks, without the lease, whether a thread can go on.
pub async fn look(threads: &Threads, thread: &str) -> Result<Found, Error> {
    let journal = threads.journal(thread);
    let info = journal.info().await?;
    let has_work = match info.status {
        Status::Done => return Ok(Found::Done(info.steps.end - 1)),
        Status::Running => !info.held,
        Status::Paused if !info.held => {
            let questions = Question::load(journal.store()?, QuestionQuery::Open(thread));
            let (questions, waits, results) =
                try_join3(questions, journal.notes(WAIT), journal.notes(RESULT)).await?;
            let due = questions
                .iter()
                .filter(|question| !question.is_pending() || question.is_expired(now()));
            let due: std::collections::HashSet<&String> =
                due.map(|question| &question.id).collect();
            let unfinished = waits
                .0
                .iter()
                .filter(|(key, _)| !results.0.contains_key(&key.replacen(WAIT, RESULT, 1)));
            let waited = unfinished
                .map(|(key, bytes)| notes::unseal::<Vec<String>>(key, bytes))
                .collect::<Result<Vec<_>, _>>()?;
            waited.iter().flatten().any(|question| due.contains(question))
        }
        _ => false,
    };
    Ok(if has_work { Found::Work } else { Found::Nothing })
}
