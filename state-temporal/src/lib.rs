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
