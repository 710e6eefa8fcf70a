//! What `state-temporal` needs, to run a thread's steps in other processes.

use super::handle::Graph;
use super::run::Run;
use super::thread::Thread;
use super::thread_call::ThreadCall;
pub use crate::drive::remote::client::SentAnswer;
pub use crate::drive::remote::errors::{fetch_error, kind_behind, stow_error};
use crate::drive::remote::host::Host;
pub use crate::drive::remote::idle::{Found, stop};
pub use crate::drive::remote::protocol::{Cursor, Progress, Remote, cancelled};
pub use crate::drive::remote::relay::{look_or_park, relay};
use crate::error::Error;
use crate::journal::threads::Threads;
pub use crate::open_step::{ends_every_task, merge_errors};
use crate::schema::stored::Stored;

/// What a client has left for a coordinator.
pub struct HandedOver<S: Stored> {
    /// The thread.
    pub thread: Thread<S>,
    /// The call's limit.
    pub step_limit: u32,
    /// Whether it paused before any step, so that a `begin` would pass that pause.
    pub paused: bool,
}

/// Stores a call's input, fork or new options, and runs no step.
pub async fn hand_over<S: Stored>(run: Run<S, ThreadCall<S>>) -> Result<HandedOver<S>, Error> {
    let thread = run.on.thread.clone();
    let (call, action) = run.into_call()?;
    let (step_limit, paused) = call.hand_over(action).await?;
    Ok(HandedOver { thread, step_limit, paused })
}

/// Serves this graph's runs on these threads.
pub fn host<S: Stored>(graph: Graph<S>, threads: Threads) -> Box<dyn Remote> {
    Box::new(Host::new(graph.0, threads))
}
