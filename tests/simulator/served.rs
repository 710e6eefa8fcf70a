//! A call that is left to a worker.

use std::time::Duration;

use serde_json::{Value, json};
use state_core::prelude::*;
use state_core::{Error, Pause, Queue, RunInfo, RunStatus, WhenBusy, Worker};

use crate::client::{Client, is_approved};
use crate::hosts::Ended;
use crate::ledger::Ledger;
use crate::nodes::Settings;
use crate::process::Pulse;
use crate::world::World;

const LOOK: Duration = Duration::from_millis(2);

pub struct Service<'a, S: Ledger> {
    pub threads: &'a Threads,
    pub thread: &'a str,
    pub graph: &'a Graph<S>,
    pub pulse: &'a Pulse,
    pub world: &'a World,
    /// Set if a request goes over HTTP, or a resume has.
    pub client: Option<&'a Client>,
}

impl<S: Ledger> Service<'_, S> {
    /// Submits the input with this stamp twice, or else has the unfinished run go on. A worker then
    /// does all that it can, unless the process meets its mishap first.
    pub async fn serve(&self, request: Option<(Update<S>, u64, WhenBusy)>) -> Ended {
        // Seeds can share a store, and a worker must meet only its own thread.
        let (name, had_fuse) = (self.thread, self.pulse.has_fuse());
        let (queue, is_resume) = (Queue::<S>::new(self.threads, name), request.is_none());
        let queue = queue.version(self.graph.description().version());
        let mut begun = self.world.facts().resumed.take().filter(|_| is_resume);
        match (request, self.client) {
            (Some((input, stamp, policy)), Some(client)) => {
                begun = Some(client.submit(json!(input), stamp, policy).await?);
                self.world.saw("request over HTTP");
            }
            (Some((input, stamp, policy)), None) => {
                let log = self.log_to_rest_on(stamp).await?;
                let submit = || {
                    let submission = queue.submit(name, input.clone()).key(stamp.to_string());
                    let submission = submission.settings(Settings { stamp: Some(stamp) });
                    log.iter()
                        .fold(submission, |submission, log| submission.if_unchanged("log", log))
                };
                assert_eq!(submit().when_busy(policy).await?.id(), submit().await?.id());
            }
            (None, _) => _ = queue.adopt(name).await?,
        }
        self.push(is_resume).await?;
        let (mut ended, mut failed) = (Ok(None), self.runs().await?);
        failed.retain(|run| run.status == RunStatus::Failed);
        let at_rest = async {
            ended = tokio::select! {
                biased;
                ended = self.at_rest(&failed) => ended,
                () = async { while !had_fuse || self.pulse.has_fuse() { tokio::time::sleep(LOOK).await } } => Ok(None),
            };
        };
        let (worker, tries) = (Worker::new(self.threads), self.world.facts().tries);
        worker
            .graph(name, self.graph.clone())
            .poll_every(LOOK)
            .set_aside_after(tries)
            .run(at_rest)
            .await?;
        if !had_fuse {
            let runs = self.runs().await?;
            let refused =
                runs.iter().filter(|run| matches!(run.error, Some(Error::Changed { .. })));
            refused.for_each(|_| self.world.saw("changed field"));
        }
        if let Some((client, begun)) = self.client.zip(begun).filter(|_| !had_fuse) {
            let what = if is_resume { "resumed stream" } else { "streamed state" };
            (0..client.compare_stream(&begun).await?).for_each(|_| self.world.saw(what));
        }
        ended
    }

    /// Some inputs are only for the log that their sender has seen.
    async fn log_to_rest_on(&self, stamp: u64) -> Result<Option<Value>, Error> {
        if !stamp.is_multiple_of(3) {
            return Ok(None);
        }
        let log = self.threads.journal(self.thread).view(None).await?.state["log"].take();
        self.world.facts().history.timeline.rests_on.insert(stamp, log.clone());
        Ok(Some(log))
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, Error> {
        self.threads.journal(self.thread).runs(None, usize::MAX).await
    }

    /// Does what an operator would for the runs that no worker goes on with unasked.
    async fn push(&self, is_resume: bool) -> Result<(), Error> {
        for run in self.runs().await?.iter().filter(|run| needs_a_push(run, is_resume)) {
            let handle = self.threads.journal(self.thread).run_handle(run.id);
            let is_outdated =
                run.error.iter().any(|e| e.to_string().contains("written for version"));
            if run.status == RunStatus::SetAside {
                let facts = &mut *self.world.facts();
                let is_fair = facts.lost_workers >= facts.tries;
                facts.check(is_fair.then_some(()).ok_or(format!("too few have died on {run:?}")));
                facts.saw("set aside");
            }
            is_outdated.then(|| self.world.saw("outdated input"));
            match if is_outdated { handle.cancel().await } else { handle.resume().await } {
                Err(Error::Invalid(_)) => {}
                pushed => pushed?,
            }
        }
        Ok(())
    }

    /// Earlier calls have checked the errors of the runs that had `failed` before.
    async fn at_rest(&self, failed: &[RunInfo]) -> Ended {
        use RunStatus::{Failed, Paused, Queued, Running, SetAside};
        for _ in 0..20_000 {
            tokio::time::sleep(LOOK).await;
            let mut runs = self.runs().await?;
            let last = runs.iter().max_by_key(|run| run.steps.end);
            let last = last.filter(|last| failed.iter().all(|run| run.id != last.id));
            let last_error =
                last.filter(|run| run.status == Failed).and_then(|run| run.error.clone());
            runs.retain(|run| matches!(run.status, Queued | Running | Paused | SetAside));
            let mut waiting = runs.iter().filter(|run| run.status != SetAside && !run.is_direct());
            if let Some(misfit) = waiting.find_map(|run| run.error.clone()) {
                return Err(misfit);
            }
            let stopped = runs.iter().find(|run| matches!(run.status, Paused | SetAside));
            // A request over HTTP has a label, and takes the place of a run that waits for a person.
            let gives_way = stopped
                .is_some_and(|run| run.pause.as_ref().is_none_or(needs_a_person))
                && !is_approved(&self.threads.journal(self.thread)).await?;
            let interrupts = |run: &RunInfo| {
                run.status == Queued
                    && (run.when_busy != WhenBusy::Queue || !run.label().is_null() && gives_way)
            };
            match stopped {
                None if runs.is_empty() => return last_error.map_or(Ok(None), Err),
                Some(run) if run.is_direct() => {}
                Some(run) if run.status == SetAside && run.steps.is_empty() => return Ok(None),
                Some(_) if runs.iter().any(interrupts) => {}
                Some(run) if run.status == SetAside => return Ok(None),
                Some(run) => {
                    let run = self.threads.journal(self.thread).run_handle(run.id);
                    if let Ok(Ok(Outcome::Paused(pause))) =
                        tokio::time::timeout(50 * LOOK, run.outcome::<S>()).await
                    {
                        return Ok(Some(pause));
                    }
                }
                None => {}
            }
        }
        panic!("the worker never came to rest: {:?}", self.runs().await);
    }
}

fn is_at_breakpoint(pause: &Pause) -> bool {
    !pause.breakpoints.is_empty()
        || pause.questions.is_empty() && pause.signals.is_empty() && pause.wakes_at.is_none()
}

fn needs_a_person(pause: &Pause) -> bool {
    is_at_breakpoint(pause) || !pause.questions.is_empty()
}

/// Whether no worker would go on with it unasked, or the last one could not.
fn needs_a_push(run: &RunInfo, is_resume: bool) -> bool {
    match run.status {
        RunStatus::Failed => is_resume && !run.steps.is_empty(),
        RunStatus::SetAside => is_resume,
        RunStatus::Paused => {
            is_resume && run.pause.as_ref().is_none_or(is_at_breakpoint) || run.error.is_some()
        }
        RunStatus::Queued | RunStatus::Running => run.error.is_some(),
        _ => false,
    }
}
