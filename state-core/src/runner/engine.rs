//! What does a worker's steps in other processes, as Temporal does.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

use crate::error::Error;
use crate::exec::control::{Control, Directive};
use crate::graph::{Run, Thread, ThreadCall};
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::run::{Adopter, Cancel, CancelRequest, Execution, RunInfo, Wake};
use crate::schema::stored::Stored;
use crate::store::rows::RowChanges;

/// How often a cancel is sent again, until the steps have stopped.
const RESEND: Duration = Duration::from_millis(500);

/// Has at most one execution for each thread.
pub trait Engine: Send + Sync {
    /// Has the thread's steps done until it pauses or ends. It does nothing if the thread has an
    /// execution.
    fn start<'a>(
        &'a self,
        thread: &'a str,
        execution: &'a Execution,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Waits for the execution to end, and yields the error that the run stopped with.
    fn wait<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>>;

    /// Whether the thread has an execution.
    fn is_running<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<bool, Error>>;

    /// Asks the execution to stop, if there is one.
    fn cancel<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>>;
}

/// Stores a call's input, fork or new options, and leaves its run to an engine.
pub async fn start<S: Stored>(
    run: Run<S, ThreadCall<S>>,
    execution: Execution,
) -> Result<Thread<S>, Error> {
    let thread = run.on.thread.clone();
    let (mut call, action) = run.into_call()?;
    call.hands_to = Some(execution.into());
    call.hand_over(action).await?;
    // A worker that looked while the lease was held would otherwise look again only later.
    let _ = thread.apply(&Wake).await;
    Ok(thread)
}

/// Takes the thread from an execution that an earlier release began, and leaves its run to workers.
pub async fn take_over(journal: &Journal, execution: &Execution) -> Result<(), Error> {
    match journal.adopt(Adopter::Engine(execution), true).await {
        Ok(_) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error),
    }
    // Format 2 noted there that the execution slept, with the thread's id.
    let parked = journal.threads.journal(keys::named("$parked/", &[journal.id()]));
    parked.change(RowChanges::deletion()).await.map(drop)
}

/// Asks the run to stop. Unlike one that is cancelled, it can be resumed.
pub async fn stop(journal: &Journal, run: u64) -> Result<(), Error> {
    journal.apply(&Cancel { request: CancelRequest::Stop(run), segment: None }).await.map(drop)
}

/// Whether the run is paused for something that has not come.
pub async fn is_waiting(journal: &Journal, run: &RunInfo) -> Result<bool, Error> {
    let is_paused =
        journal.outcome_of(run).await?.is_some_and(|outcome| outcome.paused().is_some());
    // A commit stores the pause at a breakpoint a moment before the lease is given up.
    Ok(is_paused && !journal.info().await?.held)
}

/// Waits for an execution, and passes on a cancel. A drain leaves it to go on without this worker,
/// and this then yields `false`.
pub(super) async fn attend(
    engine: &dyn Engine,
    thread: &str,
    control: &Control,
) -> Result<bool, Error> {
    let obey = async {
        while control.ordered().await == Directive::Cancel {
            engine.cancel(thread).await?;
            tokio::time::sleep(RESEND).await;
        }
        Ok(false)
    };
    match select(engine.wait(thread), pin!(obey)).await {
        Either::Left((ended, _)) => ended.map(|()| true),
        Either::Right((left, _)) => left,
    }
}
