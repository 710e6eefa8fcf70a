//! A call that is left to a worker.

use std::time::Duration;

use state_core::prelude::*;
use state_core::{Error, Queue, RunInfo, RunStatus, WhenBusy, Worker};

use crate::client::{Client, is_approved};
use crate::hosts::Ended;
use crate::ledger::Ledger;
use crate::process::Pulse;
use crate::world::World;

const LOOK: Duration = Duration::from_millis(2);

pub struct Service<'a, S: Ledger> {
    pub threads: &'a Threads,
    pub thread: &'a str,
    pub graph: &'a Graph<S>,
    pub pulse: &'a Pulse,
    pub world: &'a World,
}

impl<S: Ledger> Service<'_, S> {
    /// Submits the request twice, or else has the unfinished run go on. A worker then does all that
    /// it can, unless the process meets its mishap first.
    pub async fn serve(&self, request: Option<(u64, WhenBusy)>) -> Ended {
        // Seeds can share a store, and a worker must meet only its own thread.
        let (name, had_fuse) = (self.thread, self.pulse.has_fuse());
        let queue = Queue::<S>::new(self.threads, name);
        let client = self.world.one_in(4).then(|| Client::new(self.threads, name, self.graph));
        if let Some(((stamp, policy), client)) = request.zip(client.as_ref()) {
            client.submit::<S>(stamp, policy).await?;
            self.world.saw("request over HTTP");
        } else if let Some((stamp, policy)) = request {
            let submit = || queue.submit(name, S::input("", Some(stamp))).key(stamp.to_string());
            assert_eq!(submit().when_busy(policy).await?.id(), submit().await?.id());
        } else if !self.runs().await?.iter().any(|run| run.status == RunStatus::Paused) {
            queue.adopt(name).await?;
        }
        let runs = self.runs().await?;
        for run in runs.iter().filter(|run| needs_a_push(run, request.is_none())) {
            match self.threads.journal(name).run_handle(run.id).resume().await {
                Err(Error::Invalid(_)) => {}
                resumed => resumed?,
            }
        }
        let mut ended = Ok(None);
        let at_rest = async {
            ended = tokio::select! {
                biased;
                ended = self.at_rest() => ended,
                () = async { while !had_fuse || self.pulse.has_fuse() { tokio::time::sleep(LOOK).await } } => Ok(None),
            };
        };
        let worker = Worker::new(self.threads).graph(name, self.graph.clone());
        worker.poll_every(LOOK).set_aside_after(u32::MAX).run(at_rest).await?;
        if let Some(client) = client.filter(|_| !had_fuse) {
            (0..client.compare_streams().await?).for_each(|_| self.world.saw("streamed state"));
        }
        ended
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, Error> {
        self.threads.journal(self.thread).runs(None, usize::MAX).await
    }

    async fn at_rest(&self) -> Ended {
        for _ in 0..20_000 {
            tokio::time::sleep(LOOK).await;
            let mut runs = self.runs().await?;
            let last_error = runs
                .iter()
                .max_by_key(|run| run.steps.end)
                .filter(|run| run.status == RunStatus::Failed);
            let last_error = last_error.and_then(|run| run.error.clone());
            runs.retain(|run| {
                matches!(run.status, RunStatus::Queued | RunStatus::Running | RunStatus::Paused)
            });
            if let Some(misfit) = runs.iter().find_map(|run| run.error.clone()) {
                return Err(misfit);
            }
            let is_stopped = runs.iter().any(|run| run.is_stopped())
                && !is_approved(&self.threads.journal(self.thread)).await?;
            let interrupts = |run: &RunInfo| {
                run.status == RunStatus::Queued
                    && (run.when_busy != WhenBusy::Queue || !run.label().is_null() && is_stopped)
            };
            match runs.iter().find(|run| run.status == RunStatus::Paused) {
                // An adopted run's error is only its message, which an earlier call has checked.
                None if runs.is_empty() => {
                    return last_error
                        .filter(|e| !matches!(e, Error::Invalid(_)))
                        .map_or(Ok(None), Err);
                }
                Some(run) if !runs.iter().any(interrupts) => {
                    let run = self.threads.journal(self.thread).run_handle(run.id);
                    if let Ok(Ok(Outcome::Paused(pause))) =
                        tokio::time::timeout(50 * LOOK, run.outcome::<S>()).await
                    {
                        return Ok(Some(pause));
                    }
                }
                _ => {}
            }
        }
        panic!("the worker never came to rest: {:?}", self.runs().await);
    }
}

/// Whether no worker would go on with it unasked, or the last one could not.
fn needs_a_push(run: &RunInfo, is_resume: bool) -> bool {
    let at_breakpoint = run.pause.as_ref().is_none_or(|pause| {
        !pause.breakpoints.is_empty()
            || pause.questions.is_empty() && pause.signals.is_empty() && pause.wakes_at.is_none()
    });
    match run.status {
        RunStatus::Failed => is_resume && !run.steps.is_empty(),
        RunStatus::Paused => is_resume && at_breakpoint || run.error.is_some(),
        RunStatus::Queued | RunStatus::Running => run.error.is_some(),
        _ => false,
    }
}
