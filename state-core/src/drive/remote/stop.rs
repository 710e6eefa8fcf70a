//! Stopping a run, which any worker can do without the graph.

use std::sync::Arc;

use super::errors::{drop_other_errors, fetch_error};
use super::protocol::{Cursor, adopt, already_left};
use crate::error::Error;
use crate::journal::threads::Threads;
use crate::open_step::{Part, Writers};
use crate::session::tracker::Tracker;
use crate::session::writer::StepWriter;
use crate::store::contract::Status;

/// Stores why the run stopped, and gives up the lease.
pub async fn stop(threads: &Threads, at: &Cursor, stub: &Error) -> Result<(), Error> {
    let journal = threads.journal(&at.thread);
    let step = match journal.info().await {
        Err(Error::NotFound { .. }) => return Ok(()),
        info => info?.steps.end,
    };
    let error = &fetch_error(&journal, stub.clone()).await?;
    drop_other_errors(&journal, stub).await?;
    let lease = Arc::new(adopt(threads, &Cursor { step, ..at.clone() }));
    let stopped = async {
        let mut open = journal.open_step("", &[Part::Run]).await?;
        open.writers = Writers::Many(None);
        // Code that does not fit leaves the thread as it was before this call set it running.
        let was_paused = open.stops()?.last().is_some_and(|stop| stop.kind == "paused");
        let found = if was_paused { Status::Paused } else { Status::Stopped };
        let tracker = Tracker::load(&journal).await?;
        let writer = StepWriter::new(
            lease.clone(),
            threads.clock_and_rng.clone(),
            open,
            Some(found),
            tracker,
        );
        writer.begin();
        writer.leave_stopped(error).await
    };
    match stopped.await {
        // Notes that cannot be read must not keep the lease, which never expires.
        Err(error) if error.is_refusal() => {}
        stopped => already_left(stopped)?,
    }
    // A commit that landed meanwhile would have made that write stale, with the lease still held.
    lease.release().await;
    if lease.is_released() {
        Ok(())
    } else {
        Err(Error::store("the lease could not be released".into()))
    }
}
