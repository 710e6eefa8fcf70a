//! The loop: launch a step's tasks, wait for those that wait, commit, and decide what is next.

use std::sync::Arc;

use tracing::Instrument;

use super::commit::{Origin, Recording};
use super::results::Results;
use crate::error::Error;
use crate::exec::Compiled;
use crate::exec::event::EventKind;
use crate::exec::scope::{OwnedScope, Scope};
use crate::exec::task::{Launch, Step};
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::state::State;
use crate::schema::writes::Output;
use crate::step::{Commit, Machine, StepLog, Task};
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;

/// Steps that never wait would otherwise keep the runtime's thread to themselves.
const YIELD_EVERY: u32 = 1024;

/// Up to this many, polling every task at each wake is cheaper than tracking which one woke.
const FEW_TASKS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Step,
    Done,
    Paused,
}

pub(crate) struct Driver<S: State> {
    pub graph: Arc<Compiled<S>>,
    pub scope: OwnedScope,
    pub machine: Machine<S>,
    pub results: Results<S>,
    /// The step that planned the pending tasks.
    pub planned: u64,
    /// The pending tasks that are not to be launched: saved, or still unanswered.
    pub skipped: Bits,
    /// The pending nodes whose breakpoints a pause has shown.
    pub announced: Vec<NodeId>,
    /// In a subgraph, by node, how many steps it has run in.
    pub visits: Vec<u64>,
    pub committed: u32,
    /// The nodes of the last steps before the limit.
    recent: Bits,
    /// From how many committed steps on it matters which nodes ran.
    watch_from: u32,
    /// Present if the run is stored or streamed.
    pub recording: Option<Box<Recording<S>>>,
}

/// Borrows what tasks read, and leaves `results` free to be written.
macro_rules! step {
    ($driver:ident) => {
        Step {
            graph: &$driver.graph,
            scope: &$driver.scope,
            machine: &$driver.machine,
            planned: $driver.planned,
            visits: &$driver.visits,
            steps_left: $driver
                .scope
                .shared()
                .settings
                .step_limit
                .saturating_sub($driver.committed + 1),
        }
    };
}

impl<S: State> Driver<S> {
    #[inline(always)]
    pub fn new(
        graph: Arc<Compiled<S>>,
        scope: Arc<Scope>,
        machine: Machine<S>,
        input: Output<S>,
        recording: Option<Box<Recording<S>>>,
    ) -> Self {
        let visits =
            if scope.nest().is_some() { vec![0; scope.wiring.nodes.len()] } else { Vec::new() };
        let (results, planned) = (Results::new(input), machine.step.saturating_sub(1));
        let watches_all = scope.wiring.has_breakpoints || scope.nest().is_some();
        let watch_from =
            if watches_all { 0 } else { last_steps(scope.shared().settings.step_limit) };
        let (scope, (skipped, announced, recent)) = (OwnedScope(scope), Default::default());
        Self {
            graph,
            scope,
            machine,
            results,
            planned,
            skipped,
            announced,
            visits,
            committed: 0,
            recent,
            watch_from,
            recording,
        }
    }

    /// Begins a run whose input is in `results`, and drives it.
    pub async fn start(&mut self) -> Result<Next, Error> {
        let next = match self.recording {
            None => self.commit_unrecorded(&Origin::Input)?,
            Some(_) => Box::pin(self.commit_recorded(Origin::Input)).await??,
        };
        self.drive(next).await
    }

    /// Runs steps until the run ends or pauses.
    pub async fn drive(&mut self, mut next: Next) -> Result<Next, Error> {
        while next == Next::Step {
            let mut launched = self.launch();
            if (1..=FEW_TASKS).contains(&launched.len())
                && !self.scope.shared().can_be_interrupted()
            {
                step!(self).wait_together(&mut launched, &mut self.results.fresh).await;
            }
            next = match launched.is_empty() && self.recording.is_none() {
                true => self.commit_unrecorded(&Origin::Step)?,
                false => Box::pin(self.finish_step(launched)).await?,
            };
            if self.committed.is_multiple_of(YIELD_EVERY) {
                tokio::task::yield_now().await;
            }
        }
        Ok(next)
    }

    /// Runs and commits one step.
    #[cfg(feature = "testing")]
    pub async fn step(&mut self) -> Result<Next, Error> {
        let launched = self.launch();
        self.finish_step(launched).await
    }

    /// Starts the step's tasks, and returns those that did not finish at once.
    #[inline]
    fn launch(&mut self) -> Vec<(usize, Launch<S>)> {
        self.scope.open(self.machine.step);
        let scope = &self.scope;
        let set_up = scope.shared().is_observed()
            || scope.cap.is_some()
            || scope.every_node.as_ref().is_some_and(|p| p.needs_setup());
        if self.machine.position.tasks.len() > FEW_TASKS {
            self.results.fresh.writes.reserve(self.machine.position.tasks.len());
        }
        let (step, mut launched) = (step!(self), Vec::new());
        for task in 0..self.machine.position.tasks.len() {
            if self.skipped.has(task) {
                continue;
            }
            let unfinished = if set_up {
                Some(Launch::NotStarted)
            } else {
                step.launch(task, &mut self.results.fresh)
            };
            match unfinished {
                Some(launch) => launched.push((task, launch)),
                None => self.results.finished(task),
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
        match self.recording {
            None => span.in_scope(|| self.commit_unrecorded(&Origin::Step)),
            Some(_) => Box::pin(self.commit_recorded(Origin::Step).instrument(span)).await?,
        }
    }

    /// Waits for the tasks, and says whether all finished. If not, those that did are saved.
    async fn settle(&mut self, launched: Vec<(usize, Launch<S>)>) -> Result<bool, Error> {
        let step = step!(self);
        if !launched.is_empty() && step.scope.shared().settings.events.is_some() {
            let tasks = launched.iter().map(|(task, _)| step.author(*task)).collect();
            step.scope.emit(step.machine.step, || EventKind::StepStarted { tasks }).await;
        }
        let collected = self.results.collect(&step, launched).await;
        if collected.is_ok() && matches!(self.results.verdict(&step), Ok(true)) {
            return Ok(true);
        }
        self.results.save(&step);
        collected.and_then(|()| self.results.verdict(&step))
    }

    /// Runs one task and saves its result, for another driver to commit. Says whether it finished.
    pub async fn run_only(&mut self, task: usize) -> Result<bool, Error> {
        self.scope.open(self.machine.step);
        let finished = self.settle(vec![(task, Launch::NotStarted)]).await?;
        self.save_results();
        Ok(self.results.verdict(&step!(self))? && finished)
    }

    pub fn save_results(&mut self) {
        self.results.save(&step!(self));
    }

    #[inline(always)]
    fn commit_unrecorded(&mut self, origin: &Origin) -> Result<Next, Error> {
        let pause = self.apply(origin, None)?;
        self.decide(pause)
    }

    /// Commits in memory, and says whether a task that committed has a breakpoint after it.
    #[inline(always)]
    pub fn apply(&mut self, origin: &Origin, log: Option<&mut StepLog<S>>) -> Result<bool, Error> {
        self.scope.close();
        let mut pause = false;
        if matches!(origin, Origin::Step) {
            if self.committed >= self.watch_from {
                pause = self.note_tasks();
            }
            self.committed += 1;
        }
        let (scope, shared, output) = (&**self.scope, self.scope.shared(), self.results.gather());
        if !output.failures.is_empty() {
            hand_on_failures(scope, &self.machine.position.tasks, &output.failures);
        }
        let seed = || {
            derive_id(&[shared.uid(), scope.nest().map_or("", |nest| &nest.call)])[..12].to_owned()
        };
        let commit = Commit {
            program: &self.graph.program,
            seed: &seed,
            log,
            order: shared.settings.order.as_deref(),
        };
        self.planned = match origin {
            Origin::Step => self.machine.commit(output, commit),
            Origin::Input => self.machine.start(output, commit),
            Origin::Edit { node, .. } => self.machine.edit(*node, output, commit),
        }
        .map(|()| self.machine.step - 1)?;

        self.results.clear();
        self.skipped.clear();
        if !matches!(origin, Origin::Edit { .. }) {
            self.announced.clear();
        }
        if let Some(ledger) = shared.used_ledger().filter(|_| scope.nest().is_none()) {
            ledger.forget_if_unstored();
        }
        Ok(pause)
    }

    /// Notes which nodes are about to commit, and says whether one has a breakpoint after it.
    #[cold]
    fn note_tasks(&mut self) -> bool {
        let ran: Bits = self.machine.position.tasks.iter().map(|task| task.node).collect();
        if self.committed >= last_steps(self.scope.shared().settings.step_limit) {
            self.recent.add_all(&ran);
        }
        if !self.visits.is_empty() {
            ran.iter().for_each(|node| self.visits[node] += 1);
        }
        ran.iter().any(|node| self.scope.wiring.nodes[node].pause_after)
    }

    /// What follows a commit or a load.
    #[inline(always)]
    pub fn decide(&mut self, pause_after: bool) -> Result<Next, Error> {
        let (position, step) = (&self.machine.position, self.machine.step);
        if position.tasks.is_empty() {
            return position.check_finished(&self.scope.wiring, step - 1).map(|()| Next::Done);
        }
        if !pause_after && self.committed >= self.scope.shared().settings.step_limit {
            return Err(self.step_limit());
        }
        if self.scope.wiring.has_breakpoints && self.announce(pause_after) {
            return Ok(Next::Paused);
        }
        self.scope.shared().check(step).map(|()| Next::Step)
    }

    /// Whether to pause here. A pause shows the breakpoints of all the pending nodes.
    #[cold]
    fn announce(&mut self, pause_after: bool) -> bool {
        let pending: Bits = self.machine.position.tasks.iter().map(|task| task.node).collect();
        let marked: Vec<NodeId> =
            pending.iter().filter(|&node| self.scope.wiring.nodes[node].pause_before).collect();
        let pause = pause_after || marked.iter().any(|node| !self.announced.contains(node));
        if pause {
            self.announced = marked;
        }
        pause
    }

    #[cold]
    fn step_limit(&self) -> Error {
        let (wiring, successors) = (&self.scope.wiring, self.scope.wiring.successors());
        let pending: Bits = self.machine.position.tasks.iter().map(|task| task.node).collect();
        let mut seen = self.recent.clone();
        seen.add_all(&pending);
        let mut nodes = wiring
            .names(seen.iter().filter(|&node| Bits::reach(node, &successors, None).has(node)));
        if nodes.is_empty() {
            nodes = wiring.names(pending.iter());
        }
        Error::StepLimit {
            step: self.machine.step,
            limit: self.scope.shared().settings.step_limit,
            nodes,
        }
    }

    /// Whether no pending task is left to launch.
    pub fn skips_all(&self) -> bool {
        (0..self.machine.position.tasks.len()).all(|task| self.skipped.has(task))
    }

    pub fn pending(&self) -> Vec<Author> {
        self.machine.position.tasks.iter().map(|task| task.author(&self.scope.wiring)).collect()
    }

    /// At a pause: the tasks that wait for an answer or, at a breakpoint, all that are pending.
    pub fn paused_tasks(&mut self) -> Vec<Author> {
        let pending = self.pending();
        match self.results.waiting() {
            [] => pending,
            waiting => waiting.iter().map(|&task| pending[task].clone()).collect(),
        }
    }

    /// Takes the state out, by move unless a snapshot of it is still held.
    #[inline(always)]
    pub fn into_state(self) -> S {
        Arc::unwrap_or_clone(self.machine.state)
    }
}

/// Where the steps begin whose nodes the error at the limit names.
fn last_steps(limit: u32) -> u32 {
    (limit / 2).max(limit.saturating_sub(32))
}

/// Leaves the failures that fallbacks take over for the next step to read.
#[cold]
fn hand_on_failures(scope: &Scope, tasks: &[Task], failures: &[(usize, String)]) {
    let named =
        failures.iter().map(|(task, error)| (tasks[*task].author(&scope.wiring), error.clone()));
    let live = &mut *scope.live();
    live.failures = named.collect();
    live.failures.sort();
}
