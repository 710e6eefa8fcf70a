//! The loop: launch a step's tasks, wait for those that wait, commit, and decide what is next.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::Instrument;

use super::Compiled;
use super::event::EventKind;
use super::recording::{Origin, Recording};
use super::results::Results;
use super::scope::Scope;
use super::task::{Launch, Step};
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::state::State;
use crate::schema::writes::Output;
use crate::step::{Commit, Machine, StepLog};
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;

/// Steps that never wait would otherwise keep the runtime's thread to themselves.
const YIELD_EVERY: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Step,
    Done,
    Paused,
}

pub(crate) struct Driver<S: State> {
    pub graph: Arc<Compiled<S>>,
    pub scope: Arc<Scope>,
    pub machine: Machine<S>,
    pub results: Results<S>,
    /// The step that planned the pending tasks.
    pub planned: u64,
    /// The pending tasks that are not to be launched: saved, or still unanswered.
    pub skipped: BTreeSet<usize>,
    /// The pending nodes whose breakpoints a pause has shown.
    pub announced: Vec<NodeId>,
    /// In a subgraph, by node, how many steps it has run in.
    pub visits: Vec<u64>,
    pub committed: u32,
    /// The nodes of the last steps before the limit.
    recent: Bits,
    /// Present if the run is stored or streamed.
    pub recording: Option<Box<Recording<S>>>,
}

impl<S: State> Drop for Driver<S> {
    fn drop(&mut self) {
        self.scope.close();
    }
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
    #[inline]
    pub fn new(graph: Arc<Compiled<S>>, scope: Arc<Scope>, machine: Machine<S>) -> Self {
        let visits =
            if scope.nest().is_some() { vec![0; scope.wiring.nodes.len()] } else { Vec::new() };
        let (results, planned) = (Results::new(Output::new(0)), machine.step.saturating_sub(1));
        let (skipped, announced, recent) = Default::default();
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
            recording: None,
        }
    }

    /// Begins a run with this input, and drives it.
    pub async fn start(&mut self, input: Output<S>) -> Result<Next, Error> {
        self.results.fresh = input;
        let next = match self.recording {
            None => self.commit_unrecorded(&Origin::Input)?,
            Some(_) => Box::pin(self.commit_recorded(Origin::Input)).await??,
        };
        self.drive(next).await
    }

    /// Runs steps until the run ends or pauses.
    pub async fn drive(&mut self, mut next: Next) -> Result<Next, Error> {
        while next == Next::Step {
            let launched = self.launch();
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
        let (step, mut launched) = (step!(self), Vec::new());
        for task in 0..self.machine.position.tasks.len() {
            if !self.skipped.is_empty() && self.skipped.contains(&task) {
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

    #[inline]
    fn commit_unrecorded(&mut self, origin: &Origin) -> Result<Next, Error> {
        let pause = self.apply(origin, None)?;
        self.decide(pause)
    }

    /// Commits in memory, and says whether a task that committed has a breakpoint after it.
    #[inline]
    pub fn apply(&mut self, origin: &Origin, log: Option<&mut StepLog<S>>) -> Result<bool, Error> {
        let (scope, shared) = (&*self.scope, self.scope.shared());
        scope.close();
        let mut pause = false;
        let output = self.results.gather();
        if matches!(origin, Origin::Step) {
            let ran = || self.machine.position.tasks.iter().map(|task| task.node);
            pause = scope.wiring.has_breakpoints
                && ran().any(|node| scope.wiring.nodes[node].pause_after);
            if self.committed >= shared.settings.step_limit / 2
                && shared.settings.step_limit - self.committed <= 100
            {
                ran().for_each(|node| _ = self.recent.insert(node));
            }
            if !self.visits.is_empty() {
                ran().collect::<Bits>().iter().for_each(|node| self.visits[node] += 1);
            }
            self.committed += 1;
        }
        let mut failures = Vec::new();
        for (task, error) in &output.failures {
            failures
                .push((self.machine.position.tasks[*task].author(&scope.wiring), error.clone()));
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
        if !self.skipped.is_empty() {
            self.skipped.clear();
        }
        if !matches!(origin, Origin::Edit { .. }) {
            self.announced.clear();
        }
        if !failures.is_empty() {
            failures.sort();
            scope.live().failures = failures;
        }
        // On a thread, the commit's write does this.
        if let Some(ledger) =
            shared.ledger.get().filter(|ledger| ledger.lease.is_none() && scope.nest().is_none())
        {
            *ledger.book() = Default::default();
        }
        Ok(pause)
    }

    /// What follows a commit or a load.
    #[inline]
    pub fn decide(&mut self, pause_after: bool) -> Result<Next, Error> {
        let (wiring, shared) = (&self.scope.wiring, self.scope.shared());
        let (position, step) = (&self.machine.position, self.machine.step);
        if position.tasks.is_empty() {
            return position.check_finished(wiring, step - 1).map(|()| Next::Done);
        }
        if !pause_after && self.committed >= shared.settings.step_limit {
            return Err(self.step_limit());
        }
        if wiring.has_breakpoints {
            let marked = position
                .tasks
                .iter()
                .map(|task| task.node)
                .filter(|&node| wiring.nodes[node].pause_before);
            let marked: Vec<NodeId> = marked.collect::<Bits>().iter().collect();
            if pause_after || marked.iter().any(|node| !self.announced.contains(node)) {
                self.announced = marked;
                return Ok(Next::Paused);
            }
        }
        shared.check(step).map(|()| Next::Step)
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
    pub fn into_state(self) -> S {
        let state = self.machine.state.clone();
        drop(self);
        Arc::unwrap_or_clone(state)
    }
}
