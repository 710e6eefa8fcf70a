//! What is reported through the `metrics` facade. Without that feature, all here does nothing.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use std::time::Duration;

use crate::error::Error;

/// Times a step, and reads no clock unless that is reported.
pub(crate) struct Stopwatch(Option<std::time::Instant>);

impl Stopwatch {
    #[inline]
    pub fn start() -> Self {
        Self(cfg!(feature = "metrics").then(std::time::Instant::now))
    }

    #[inline]
    pub fn stop(self, state: &'static str) {
        if let Some(began) = self.0 {
            step_took(state, began.elapsed());
        }
    }
}

pub(crate) fn step_took(state: &'static str, time: Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("state_step_seconds", "state" => state).record(time);
}

/// A run has ended, paused or stopped.
#[inline]
pub(crate) fn run_left(how: Result<&'static str, &Error>) {
    #[cfg(feature = "metrics")]
    metrics::counter!("state_runs_total", "outcome" => how.map_or_else(Error::kind, String::from))
        .increment(1);
}

pub(crate) fn retried(state: &'static str, node: &str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("state_retries_total", "state" => state, "node" => node.to_owned())
        .increment(1);
}

/// Counts the error of a commit, if it is one between writers.
#[inline]
pub(crate) fn commit_failed(state: &'static str, error: &Error) {
    #[cfg(feature = "metrics")]
    if let Error::Conflict { field, .. }
    | Error::KeyConflict { field, .. }
    | Error::SecondWriter { field, .. }
    | Error::MemoryConflict { memory: field, .. } = error
    {
        metrics::counter!("state_conflicts_total", "state" => state, "field" => field.clone())
            .increment(1);
    }
}
