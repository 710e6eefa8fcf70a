//! The loop: launch a step's tasks, wait for those that wait, commit, and decide what is next.

use futures_util::future::{BoxFuture, OptionFuture};
use tracing::Instrument;

use super::brakes::Next;
use super::driver::{Driver, Origin, boxed};
use crate::error::Error;
use crate::exec::event::EventKind;
use crate::exec::task::Launch;
use crate::schema::state::State;
use crate::session::meter::Stopwatch;

/// Steps that never wait would otherwise keep the runtime's thread to themselves.
const YIELD_EVERY: u32 = 1024;

/// Up to this many, polling every task at each wake is cheaper than tracking which one woke.
const FEW_TASKS: usize = 16;

impl<S: State> Driver<S> {
    /// Commits the input that the driver was given, and drives the run. Says whether it ended.
    pub async fn start(&mut self) -> Result<bool, Error> {
        let next = match self.recorder() {
            None => self.commit_unstored(&Origin::Input)?,
            Some(_) => boxed(|| self.commit_logged(Origin::Input)).await??,
        };
        self.drive(next).await
    }

    /// Runs steps until the run ends or pauses, and says whether it ended.
    pub(super) async fn drive(&mut self, mut next: Next) -> Result<bool, Error> {
        while next == Next::Step {
            let stopwatch = Stopwatch::start();
            if self.scope.shared().steps_are_heard() {
                let wait = self.announce_step();
                OptionFuture::from(wait).await;
            }
            let mut launched = self.launch();
            if (1..=FEW_TASKS).contains(&launched.len())
                && !self.scope.shared().can_be_interrupted()
            {
                let (tasks, results, _) = self.tasks();
                tasks.wait_together(&mut launched, &mut results.fresh).await;
            }
            next = match launched.is_empty() && self.recorder().is_none() {
                true => self.commit_unstored(&Origin::Step)?,
                false => boxed(|| self.finish_step(launched)).await?,
            };
            stopwatch.stop(S::MANIFEST.state);
            if self.brakes.committed.is_multiple_of(YIELD_EVERY) {
                tokio::task::yield_now().await;
            }
        }
        Ok(next == Next::Done)
    }

    /// Runs and commits one step.
    #[cfg(feature = "testing")]
    pub async fn step(&mut self) -> Result<(), Error> {
        OptionFuture::from(self.announce_step()).await;
        let launched = self.launch();
        self.finish_step(launched).await.map(drop)
    }

    /// Runs one task and saves its result, for another driver to commit. Says whether it finished.
    pub(super) async fn run_only(&mut self, task: usize) -> Result<bool, Error> {
        self.scope.open(self.machine.step);
        let started = || EventKind::StepStarted {
            tasks: vec![self.machine.position.tasks[task].author(&self.scope.wiring)],
        };
        self.scope.emit(self.machine.step, started).await;
        let finished = self.settle(vec![(task, Launch::NotStarted)]).await?;
        self.save_results();
        self.results.take_error().map(|()| finished)
    }

    /// Tells which tasks are about to run, if any are.
    fn announce_step(&self) -> Option<BoxFuture<'_, ()>> {
        let (scope, pending) = (&self.scope, self.machine.position.tasks.iter().enumerate());
        let running = pending.filter(|(index, _)| !self.skipped.has(*index));
        let tasks = Vec::from_iter(running.map(|(_, task)| task.author(&scope.wiring)));
        let started = (!tasks.is_empty()).then_some(EventKind::StepStarted { tasks })?;
        scope.shared().tell(scope.event(self.machine.step, started))
    }

    /// Starts the step's tasks, and returns those that did not finish at once.
    #[inline]
    fn launch(&mut self) -> Vec<(usize, Launch<S>)> {
        self.scope.open(self.machine.step);
        let (tasks, results, skipped) = self.tasks();
        let (scope, count) = (tasks.scope, tasks.machine.position.tasks.len());
        let mut needs_setup = scope.shared().is_observed()
            || scope.cap.is_some()
            || scope.streams_steps && count > FEW_TASKS
            || scope.every_node.as_ref().is_some_and(|policy| policy.needs_setup());
        if count > FEW_TASKS {
            results.fresh.writes.reserve(count);
        }
        let mut launched = Vec::new();
        for task in 0..count {
            if skipped.has(task) {
                continue;
            }
            let unfinished = match needs_setup {
                true => Some(Launch::NotStarted),
                false => tasks.launch(task, &mut results.fresh),
            };
            match unfinished {
                Some(launch) => {
                    // Tasks draw on a budget in their order, so none may start ahead of this one.
                    needs_setup |=
                        matches!(launch, Launch::NotStarted) && scope.shared().has_budget();
                    launched.push((task, launch));
                }
                None => results.finished(task),
            }
        }
        launched
    }

    async fn finish_step(&mut self, launched: Vec<(usize, Launch<S>)>) -> Result<Next, Error> {
        let span = match self.scope.shared().traced {
            true => tracing::info_span!("step", step = self.machine.step),
            false => tracing::Span::none(),
        };
        if !self.settle(launched).instrument(span.clone()).await? {
            return Ok(Next::Paused);
        }
        match self.recorder() {
            None => span.in_scope(|| self.commit_unstored(&Origin::Step)),
            Some(_) => boxed(|| self.commit_logged(Origin::Step).instrument(span)).await?,
        }
    }

    /// Waits for the tasks, and says whether all finished. If not, those that did are saved.
    async fn settle(&mut self, launched: Vec<(usize, Launch<S>)>) -> Result<bool, Error> {
        let (tasks, results, _) = self.tasks();
        let collected = results.collect(&tasks, launched).await;
        if collected.is_ok() && results.are_complete() {
            return Ok(true);
        }
        results.save(&tasks);
        collected.and_then(|()| results.take_error()).map(|()| false)
    }

    #[inline(always)]
    fn commit_unstored(&mut self, origin: &Origin) -> Result<Next, Error> {
        if let Some(logging) = &self.logging {
            return self.commit_streamed(origin, logging.codec);
        }
        let pause = self.apply(origin, None)?;
        let next = self.decide(pause)?;
        if next == Next::Paused {
            self.reach_breakpoint()?;
        }
        Ok(next)
    }
}
