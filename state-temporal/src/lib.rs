//! Runs `state-core` graphs on Temporal workers, unchanged.
//!
//! One fixed workflow holds ids and runs no user code. The state stays in a store that clients
//! and workers share, so a thread that paused locally can finish here, and the reverse.
//!
//! ```no_run
//! # use state_core::prelude::*;
//! # #[derive(State, Clone, Default)] struct Gate {}
//! # async fn run(graph: Graph<Gate>, threads: Threads) -> Result<(), state_temporal::Error> {
//! use state_temporal::Temporal;
//!
//! let temporal = Temporal::connect("127.0.0.1:7233", "default", "agents").await?;
//!
//! // In each worker process:
//! temporal.worker(&threads).graph("gate", 1, graph.clone()).run(std::future::pending()).await?;
//!
//! // In any process:
//! let thread = graph.thread(&threads, "release-2.4.0");
//! let state: Gate = temporal.start("gate", 1, thread.run(())).await?.result().await?;
//! # Ok(()) }
//! ```
//!
//! To have Temporal do the steps of [submitted](state_core::Queue) runs, see [`Worker::runner`].
//!
//! # How it works
//!
//! - `Temporal::connect` takes `HOST:PORT`, or `https://HOST:PORT` for TLS. `Temporal::from_env`
//!   reads the `TEMPORAL_*` variables and the profile that Temporal's own tools use, with an API
//!   key and mTLS.
//! - One fixed workflow, with the id `TASK_QUEUE/THREAD`, does a run's steps from its start or its
//!   resume to its next pause. It holds only ids. State, answers and the texts of errors stay in
//!   the store.
//! - A step with one task is committed by that task's activity. Other commits have a task queue of
//!   their own, `TASK_QUEUE.commits`, so long tasks cannot starve them.
//! - Workers register graphs by name and version. Give a changed graph a new version, and keep the
//!   old one registered while runs use it.
//! - A worker that is silent for 10 seconds loses its tasks. Each attempt shuts out the ones before
//!   it. After 12 attempts on dead workers or a failing store, the run stops and can be resumed.
//! - The workflow holds the thread's lease, which does not expire once a task has begun, and gives
//!   it up at a pause or a stop. If you *terminate* a workflow, instead of cancelling it, the next
//!   call needs `take_over()`.
//! - A paused run has no workflow. Workers watch the store as the runner's do, and start one when
//!   an answer, a signal or a time comes. Each worker attends to at most 10,000 workflows at once.
//! - Retries, timeouts, budgets, deadlines and subgraphs mean what they mean locally. A subgraph
//!   runs inside its caller's activity, and has the concurrency cap to itself.
//!
//! Under a runner, requests, timers, signals and events stay in the store. At a shutdown a workflow
//! goes on with the other workers that have the same graph. Each of a run's tries is 12 attempts of
//! an activity. A run that `Temporal::start` began has no events.

mod activities;
mod client;
mod engine;
mod handle;
mod upgrade;
mod worker;
mod workflow;

pub use client::Temporal;
pub use handle::{Handle, Phase};
/// The SDK's client crate, for [`Temporal::new`].
pub use temporalio_client;
pub use worker::Worker;

/// Why a call on Temporal failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The run stopped or was refused, as it would have been locally.
    #[error(transparent)]
    Run(#[from] state_core::Error),
    /// Temporal could not be reached, or refused the call.
    #[error("Temporal: {0}")]
    Temporal(state_core::BoxError),
}

impl Error {
    fn temporal(error: impl Into<state_core::BoxError>) -> Self {
        Self::Temporal(error.into())
    }
}
