//! What `state-temporal` needs, to run a thread's steps in other processes.

use super::handle::Graph;
use super::run::Run;
use super::thread_call::ThreadCall;
pub use crate::drive::remote::errors::{fetch_error, kind_behind, stow_error};
use crate::drive::remote::host::Host;
pub use crate::drive::remote::protocol::{Cursor, Progress, Remote, cancelled};
pub use crate::drive::remote::stop::stop;
use crate::error::Error;
use crate::journal::threads::Threads;
pub use crate::open_step::{ends_every_task, merge_errors};
use crate::schema::stored::Stored;

/// Stores a call's input, fork or new options, and runs no step. Says whether it has paused
/// before any, so that a `begin` would pass that pause.
pub async fn hand_over<S: Stored>(run: Run<S, ThreadCall<S>>) -> Result<bool, Error> {
    let (call, action) = run.into_call()?;
    call.hand_over(action).await
}

/// Serves this graph's runs on these threads.
pub fn host<S: Stored>(graph: Graph<S>, threads: Threads) -> Box<dyn Remote> {
    Box::new(Host::new(graph.0, threads))
}
