//! What a coordinator and its workers say to each other.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::threads::Threads;

/// Where a call stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The thread's id.
    pub thread: String,
    /// The lease, which does not expire once a task has begun.
    pub token: String,
    /// The open step.
    pub step: u64,
    /// How many steps the call has committed.
    pub committed: u32,
    /// When the open step began, in milliseconds since the Unix epoch.
    #[serde(default)]
    pub began: Option<u64>,
}

/// What follows a `begin` or a `commit`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// A step is open.
    Step {
        /// Its number.
        step: u64,
        /// The tasks to run, as runs of indexes that share a node.
        tasks: Vec<(String, Range<usize>)>,
        /// Whether others of its tasks still wait for an answer.
        waiting: bool,
        /// The graph's cap on concurrent tasks.
        cap: Option<usize>,
        /// The caps that its nodes have of their own.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        node_caps: BTreeMap<String, usize>,
        /// For [`Cursor::began`].
        #[serde(default)]
        began: Option<u64>,
    },
    /// Call `pause`.
    Paused,
    /// The run ended with this step, and the lease is given up.
    Done(u64),
}

/// A graph with its state's type erased.
pub trait Remote: Send + Sync {
    /// Takes the lease, and does what a resume does before its first step. It fails with `Busy` if
    /// someone else has the thread, or has meanwhile brought the run to a stop.
    fn begin<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>>;

    /// Runs a task, unless it has a saved result, and says whether it finished or paused.
    fn run_task<'a>(&'a self, at: &'a Cursor, task: usize) -> BoxFuture<'a, Result<bool, Error>>;

    /// Commits the saved results, unless that was done.
    fn commit<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>>;

    /// Runs the last task that a step waits for, and commits unless it paused.
    fn run_and_commit<'a>(
        &'a self,
        at: &'a Cursor,
        task: usize,
        is_repeat: bool,
    ) -> BoxFuture<'a, Result<Option<Progress>, Error>>;

    /// Stores the pause, and gives up the lease.
    fn pause<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<(), Error>>;
}

pub(super) fn adopt(threads: &Threads, at: &Cursor) -> Lease {
    Lease::adopt(threads.store.clone(), &at.thread, &at.token, at.step)
}

/// A lease that is gone was given up by an earlier attempt, or taken over. Neither is left to do.
pub(super) fn already_left(result: Result<(), Error>) -> Result<(), Error> {
    if let Err(Error::LeaseLost { .. }) = result { Ok(()) } else { result }
}

/// The error of a run that was cancelled at this step.
pub fn cancelled(step: u64) -> Error {
    Error::Cancelled { step }
}
