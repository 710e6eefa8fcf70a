//! One graph's place in a run, and its commit in memory.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::brakes::{Brakes, Next};
use super::results::Results;
use crate::error::Error;
use crate::exec::compiled::{Compiled, Runnable};
use crate::exec::scope::{OwnedScope, Place, Scope};
use crate::exec::shared::{Settings, Shared};
use crate::exec::task::StepTasks;
use crate::open_step::Awaited;
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::panics::{lock, panic_text};
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored};
use crate::schema::writes::Output;
use crate::session::call::Prepared;
use crate::session::checkpoint::Checkpoint;
use crate::session::meter::commit_failed;
use crate::session::naming::Naming;
use crate::session::recorder::Recorder;
use crate::step::{Commit, Machine, StepLog};
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;

/// Whose writes a commit takes.
pub(crate) enum Origin {
    Input,
    Step,
    Edit { node: NodeId, by: String },
}

pub(crate) struct Driver<S: State> {
    pub graph: Arc<Compiled<S>>,
    pub scope: OwnedScope,
    pub machine: Machine<S>,
    pub(super) results: Results<S>,
    /// The pending tasks that are not to be launched: saved, or still unanswered.
    pub(super) skipped: Bits,
    pub(super) brakes: Brakes,
    /// Present on a thread and in a subgraph.
    pub(super) naming: Option<Box<Naming>>,
    /// Present if the run is stored or streamed.
    pub(super) logging: Option<Box<Logging<S>>>,
}

pub(super) struct Logging<S: State> {
    pub codec: Codec<S>,
    /// Present if it is stored.
    pub recorder: Option<Recorder<S>>,
}

impl<S: Stored> Driver<S> {
    /// A thread's own graph, under the options that it was prepared with.
    pub(super) fn of_thread(
        graph: &Runnable<S>,
        prepared: Prepared<S>,
        settings: Settings,
    ) -> Self {
        let run_options =
            prepared.recorder.as_ref().map(|recorder| Box::new(recorder.run_options().clone()));
        let step_limit = settings
            .step_limit
            .or(run_options.as_ref().and_then(|run_options| run_options.step_limit));
        let shared = Shared::new(
            Settings { step_limit, ..settings },
            run_options,
            Some(prepared.writer.clone()),
        );
        Self::prepared(graph.clone(), Place::Top(shared), prepared)
    }

    pub(super) fn prepared(mut graph: Runnable<S>, place: Place, prepared: Prepared<S>) -> Self {
        let Prepared { checkpoint, saved, naming, recorder, .. } = prepared;
        let Checkpoint { state, position, step, announced, failures, memos, .. } = checkpoint;
        let scope = graph.open_scope(place);
        scope.live().failures = failures;
        let (codec, is_streamed) = (Codec::new(), scope.streams_steps);
        let mut machine = Machine::new(state, position, step);
        machine.memos = memos;
        let mut driver = Self::new(graph.compiled, scope, machine, Output::new(0), None);
        if recorder.is_some() {
            driver.results.save_with(codec, saved.output);
        }
        driver.logging =
            (is_streamed || recorder.is_some()).then(|| Box::new(Logging { codec, recorder }));
        (driver.skipped, driver.brakes.announced) = (saved.tasks, announced);
        driver.naming = Some(Box::new(naming));
        driver
    }
}

impl<S: State> Driver<S> {
    /// For a run with no thread. A stream needs the `codec`.
    #[inline(always)]
    pub fn new(
        graph: Arc<Compiled<S>>,
        scope: Arc<Scope>,
        machine: Machine<S>,
        input: Output<S>,
        codec: Option<Codec<S>>,
    ) -> Self {
        Self {
            graph,
            brakes: Brakes::new(&scope),
            scope: OwnedScope(scope),
            machine,
            results: Results::new(input),
            skipped: Bits::default(),
            naming: None,
            logging: codec.map(|codec| Box::new(Logging { codec, recorder: None })),
        }
    }

    /// What tasks read, apart from where their results go.
    #[inline]
    pub(super) fn tasks(&mut self) -> (StepTasks<'_, S>, &mut Results<S>, &Bits) {
        let tasks = StepTasks {
            graph: &self.graph,
            scope: &self.scope,
            machine: &self.machine,
            names: self.naming.as_ref().map(|naming| &naming.names),
            steps_left: self.scope.shared().step_limit().saturating_sub(self.brakes.committed + 1),
        };
        (tasks, &mut self.results, &self.skipped)
    }

    pub(super) fn save_results(&mut self) {
        let (tasks, results, _) = self.tasks();
        results.save(&tasks);
    }

    /// Commits in memory, and says whether a task that committed has a breakpoint after it.
    #[inline(always)]
    pub(super) fn apply(
        &mut self,
        origin: &Origin,
        log: Option<&mut StepLog<S>>,
    ) -> Result<bool, Error> {
        self.scope.close();
        let count = |error: &Error| commit_failed(S::MANIFEST.state, error);
        let call = self.naming.as_ref().map_or("", |naming| naming.call());
        if let Some(writer) = self.scope.shared().writer_if_used().filter(|_| call.is_empty()) {
            writer.open().check_memories(self.machine.step).inspect_err(count)?;
        }
        let (scope, shared, output) = (&**self.scope, self.scope.shared(), self.results.gather());
        let pause =
            matches!(origin, Origin::Step) && self.brakes.count_step(scope, &self.machine.position);
        if !output.failures.is_empty() {
            hand_on_failures(scope, &self.machine, &output.failures);
        }
        let seed = || derive_id(&[&shared.writer().open().uid, call])[..12].to_owned();
        let program = &self.graph.blueprint.program;
        let order =
            shared.settings.order.as_deref().filter(|order| order.in_subgraphs != call.is_empty());
        let commit = Commit { program, seed: &seed, log, order };
        match origin {
            Origin::Step => self.machine.commit(output, commit),
            Origin::Input => self.machine.start(output, commit),
            Origin::Edit { node, .. } => self.machine.edit(*node, output, commit),
        }
        .inspect_err(count)?;

        self.results.clear();
        self.skipped.clear();
        if !matches!(origin, Origin::Edit { .. }) {
            self.brakes.announced.clear();
        }
        if shared.writer_if_used().is_some() {
            self.open_next_step()?;
        }
        Ok(pause)
    }

    /// Names the new tasks. With no thread, no record will close the step, so this does.
    fn open_next_step(&mut self) -> Result<(), Error> {
        let (program, writer) = (&self.graph.blueprint.program, self.scope.shared().writer());
        match &mut self.naming {
            Some(naming) => {
                naming.plan(program, &self.machine.position, self.machine.step - 1, writer)
            }
            None => {
                if writer.open().uses_memories() {
                    writer.end_calls()?;
                }
                drop(writer.open().close());
            }
        }
        Ok(())
    }

    /// What follows a commit or a load.
    #[inline(always)]
    pub(super) fn decide(&mut self, pause_after: bool) -> Result<Next, Error> {
        self.brakes.decide(&self.scope, &self.machine.position, self.machine.step, pause_after)
    }

    /// The step that planned the pending tasks.
    pub(super) fn planned(&self) -> u64 {
        self.naming
            .as_ref()
            .map_or(self.machine.step.saturating_sub(1), |naming| naming.names.planned)
    }

    /// Leaves out the paused tasks that have nothing to go on with, and returns what they wait for.
    pub(super) fn skip_waiting(&mut self, deployed: bool) -> Result<Vec<Awaited>, Error> {
        let writer = self.scope.shared().writer();
        let waiting = writer.open().wake(
            self.scope.run(),
            self.planned(),
            deployed,
            writer.clock_and_rng.now(),
        )?;
        let pending = self.machine.position.tasks.len();
        for &task in waiting.keys().filter(|&&task| task < pending) {
            self.skipped.insert(task);
            self.results.paused(task);
        }
        let names = self.naming.as_ref().map(|naming| &*naming.names);
        for task in (0..pending).filter(|&task| !self.skipped.has(task)) {
            let task = self.scope.task_id(names, self.machine.step, task);
            writer.open().reopen_calls(&task, self.scope.run())?;
        }
        Ok(waiting.into_values().flatten().collect())
    }

    /// Whether no pending task is left to launch.
    pub(super) fn skips_all(&self) -> bool {
        (0..self.machine.position.tasks.len()).all(|task| self.skipped.has(task))
    }

    pub(super) fn pending(&self) -> Vec<Author> {
        self.machine.position.authors(&self.scope.wiring)
    }

    /// The error of a run that has paused with no thread.
    pub fn paused_without_thread(&mut self) -> Error {
        let pending = self.pending();
        let tasks = match self.results.waiting() {
            [] => pending,
            waiting => waiting.iter().map(|&task| pending[task].clone()).collect(),
        };
        Error::PausedWithoutThread { step: self.machine.step, tasks }
    }

    pub(super) fn recorder(&self) -> Option<&Recorder<S>> {
        self.logging.as_ref()?.recorder.as_ref()
    }

    /// The thread as its last commit left it.
    pub(super) fn checkpoint(&self) -> Option<Checkpoint<S>> {
        let mut checkpoint = self.recorder()?.checkpoint(&self.machine);
        checkpoint.names = (*self.naming.as_ref()?.names).clone();
        checkpoint.announced.clone_from(&self.brakes.announced);
        checkpoint.failures.clone_from(&self.scope.live().failures);
        checkpoint.spent = self.scope.shared().writer().open().spent_before.clone();
        checkpoint.memories = lock(&self.scope.shared().writer().memories).clone();
        Some(checkpoint)
    }

    /// Takes the state out, by move unless a snapshot of it is still held.
    #[inline(always)]
    pub fn into_state(self) -> S {
        Arc::unwrap_or_clone(self.machine.state)
    }
}

/// Makes an error of a panic in whatever code of the user's the work calls.
pub(crate) fn without_unwinding<T>(
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    let caught = AssertUnwindSafe(work).catch_unwind();
    caught.map(|ended| {
        ended.unwrap_or_else(|panic| Err(Error::Panicked { message: panic_text(&*panic) }))
    })
}

/// Leaves the failures that fallbacks take over for the next step to read.
fn hand_on_failures<S: State>(scope: &Scope, machine: &Machine<S>, failures: &[(usize, String)]) {
    let author = |task: usize| machine.position.tasks[task].author(&scope.wiring);
    let live = &mut *scope.live();
    live.failures = failures.iter().map(|(task, error)| (author(*task), error.clone())).collect();
    live.failures.sort();
}

/// Makes a large future in a stack frame of its own. In a debug build it would otherwise take room
/// in its caller's frame, at every level of nesting.
#[inline]
pub(super) fn boxed<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}
