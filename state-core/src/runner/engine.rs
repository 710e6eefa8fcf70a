//! What does a worker's steps in other processes, as Temporal does.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

use crate::error::Error;
use crate::exec::control::{Control, Directive};

/// How often a cancel is sent again, until the steps have stopped.
const RESEND: Duration = Duration::from_millis(500);

/// Has at most one execution for each thread.
pub trait Engine: Send + Sync {
    /// Has the thread's steps done until it pauses or ends, by workers that have the graph with
    /// this name and version. It does nothing if the thread has an execution.
    fn start<'a>(
        &'a self,
        graph: (&'a str, u32),
        thread: &'a str,
        step_limit: u32,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Waits for the execution to end, and yields the error that the run stopped with.
    fn wait<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>>;

    /// Whether the thread has an execution.
    fn is_running<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<bool, Error>>;

    /// Asks the execution to stop, if there is one.
    fn cancel<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>>;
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
