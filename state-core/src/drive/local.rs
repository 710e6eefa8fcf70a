//! The host that makes a whole call on a thread in this process.

use std::sync::{Arc, Mutex};

use tracing::Instrument;

use super::brakes::Next;
use super::driver::{Driver, Origin, boxed, without_unwinding};
use crate::error::Error;
use crate::exec::compiled::Runnable;
use crate::exec::control::Control;
use crate::exec::shared::{Settings, Shared};
use crate::journal::lease::Holding;
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::open_step::{Pause, RunOptions};
use crate::run::{Beginning, Execution, Needs, Run, Start};
use crate::schema::panics::lock;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::session::call::{Cached, Session};
use crate::session::leave::Outcome;
use crate::session::traces::set_parent;
use crate::store::clock_and_rng::{random_id, real_micros};
use crate::store::contract::{Acquire, Batch, Status, ThreadInfo};
use crate::wiring::NodeId;

/// What a handle remembers of its last run. Its clones share it, and for a while its `Threads` does.
pub(crate) type Cache<S> = Arc<Mutex<Option<Cached<S>>>>;

pub(crate) enum Action<S: State> {
    Run(Output<S>),
    Resume,
    /// `inside` is the path of the subgraph call that `step` is of.
    Fork {
        step: u64,
        inside: Option<String>,
    },
    Edit {
        node: NodeId,
        by: String,
        writes: Output<S>,
        at: EditAt,
    },
}

#[derive(Debug)]
pub(crate) enum EditAt {
    /// After this step of the thread, or its latest.
    Step(Option<u64>),
    /// The same for a server, which may begin a thread, and must leave a run alone that is not stopped.
    Served(Option<u64>),
    /// In the subgraph call with this path.
    Call(String),
}

/// All that the caller has said of one call.
pub(crate) struct PreparedCall<S: State> {
    pub graph: Runnable<S>,
    pub journal: Journal,
    pub cache: Cache<S>,
    pub settings: Settings,
    pub run_options: RunOptions,
    /// For a new run.
    pub start: Start,
    pub discard: bool,
    pub take_over: bool,
    /// The run that it begins, if that was submitted or has a key, and the rows that were read for it.
    pub begins: Option<Box<(Beginning, RunRows)>>,
    /// Whether a worker makes it, under a claim.
    pub is_claimed: bool,
    /// Set if it leaves its run to an engine.
    pub hands_to: Option<Box<Execution>>,
}

/// A driver that has done what precedes the first step, and what follows that.
pub(super) type Begun<S> = (Driver<S>, Result<Next, Error>);

impl<S: Stored> PreparedCall<S> {
    /// Runs the thread until it ends, pauses or stops. The cache may share the final state.
    pub async fn run(self, action: Action<S>) -> Result<Outcome<Arc<S>>, Error> {
        let held = self.hold(&action).await?;
        self.run_under(held, action).await
    }

    /// [`run`](Self::run), with a lease that is held already.
    pub async fn run_under(
        self,
        (mut holding, info): (Holding, ThreadInfo),
        action: Action<S>,
    ) -> Result<Outcome<Arc<S>>, Error> {
        let outcome = without_unwinding(self.run_held(&mut holding, info, action)).await;
        holding.end(outcome).await
    }

    /// Commits an edit, and yields its step.
    pub async fn edit(self, edit: Action<S>) -> Result<u64, Error> {
        let (mut holding, info) = self.hold(&edit).await?;
        let edited = without_unwinding(boxed(|| self.begin(&mut holding, info, edit))).await;
        holding.end(edited.map(|(driver, _)| driver.machine.step - 1)).await
    }

    pub async fn hold(&self, action: &Action<S>) -> Result<(Holding, ThreadInfo), Error> {
        let creates =
            matches!(action, Action::Run(_) | Action::Edit { at: EditAt::Served(None), .. });
        let request = Acquire {
            create: creates.then(random_id),
            take_over: self.take_over,
            wants_last_record: matches!(action, Action::Run(_) | Action::Resume),
            ..Acquire::default()
        };
        self.journal.hold(request).await
    }

    async fn run_held(
        self,
        holding: &mut Holding,
        info: ThreadInfo,
        action: Action<S>,
    ) -> Result<Outcome<Arc<S>>, Error> {
        let (mut driver, mut next) = boxed(|| self.begin(holding, info, action)).await?;
        let span = run_span::<S>(driver.scope.shared());
        loop {
            let driven =
                without_unwinding(async { driver.drive(next?).await }).instrument(span.clone());
            let (ended, writer) = (driven.await, driver.scope.shared().writer().clone());
            let answered = match ended {
                Ok(true) => return self.finish(driver).await,
                Ok(false) => {
                    let refreshed =
                        writer.refresh_answers().await.and(writer.refresh_signals().await);
                    refreshed.and_then(|()| writer.open().can_go_on(writer.clock_and_rng.now()))
                }
                Err(error) => Err(error),
            };
            match answered {
                Ok(false) => {
                    let pause = driver.leave_paused().await?;
                    self.keep_cached(&mut driver);
                    return Ok(Outcome::Paused(pause));
                }
                // Its resume would have been refused as busy, so the answer is this call's to act on.
                Ok(true) => (driver, next) = self.reload(holding, driver).await?,
                Err(error) => return Err(driver.leave_stopped(error).await),
            }
        }
    }

    /// Loads the thread, and does what precedes the first step.
    pub(super) async fn begin(
        &self,
        holding: &mut Holding,
        info: ThreadInfo,
        action: Action<S>,
    ) -> Result<Begun<S>, Error> {
        let is_served =
            self.begins.is_some() || matches!(action, Action::Edit { at: EditAt::Served(_), .. });
        if !matches!(action, Action::Run(_)) && !is_served && self.run_options.caller.is_some() {
            return Err(Error::Invalid(
                "a run keeps the caller that it started with; give `caller` to `run` only".into(),
            ));
        }
        if !matches!(action, Action::Run(_) | Action::Fork { .. })
            && self.run_options.settings.is_some()
        {
            return Err(Error::Invalid(
                "a run keeps the settings that it started with; give `settings` to `run` or `fork` only"
                    .into(),
            ));
        }
        let (run_options, discard) = (self.run_options.clone(), self.discard);
        let mut session =
            Session::load(self.graph.blueprint(), &self.journal, holding.lease.clone(), info)
                .await?;
        if !matches!(action, Action::Resume)
            && session.tracker.rows.runs.ordered_rollback().is_some()
        {
            let work = vec!["a rollback, which a worker or `abandon` must carry out first".into()];
            return Err(Error::PendingWork { thread: self.journal.id.clone(), work });
        }
        session.tracker.is_claimed = self.is_claimed;
        session.tracker.unsent.sole_writer_of = Some(self.journal.clone());
        session.tracker.hands_to = self.hands_to.as_deref().cloned();
        let has_crashed = session.info.status == Status::Running;
        if has_crashed || matches!(action, Action::Resume) {
            session.tracker.resume_events(session.info.steps.end, has_crashed).await?;
        }
        let (tracker, now) = (&mut session.tracker, self.journal.threads.clock_and_rng.now());
        let run = Run::new(self.journal.id(), real_micros(), now);
        if matches!(action, Action::Run(_) | Action::Fork { .. }) {
            tracker.end_run();
            tracker.begins = Some(Beginning { run, keyed: None });
            if let Some((beginning, rows)) = self.begins.as_deref().cloned() {
                tracker.begin_request(beginning, rows);
            }
        } else {
            tracker.if_none = Some(run);
        }
        let (prepared, first_commit) = match action {
            Action::Run(input) => (
                session.start(self.start, run_options, discard, self.take_cached()).await?,
                Some((Origin::Input, input)),
            ),
            Action::Edit { node, by, writes, at } => {
                let mut prepared = match at {
                    EditAt::Step(at) => session.edit(node, &writes, at, discard).await?,
                    EditAt::Served(None) if session.info.steps.is_empty() => {
                        session.start(Start::Latest, run_options.clone(), discard, None).await?
                    }
                    EditAt::Served(at) => {
                        session.must_be_stopped().await?;
                        session.edit(node, &writes, at, discard).await?
                    }
                    EditAt::Call(path) => {
                        boxed(|| session.edit_inside(&path, &by, node, &writes, discard)).await?
                    }
                };
                prepared
                    .recorder
                    .iter_mut()
                    .for_each(|recorder| recorder.note_editor(&by, run_options.clone()));
                (prepared, Some((Origin::Edit { node, by }, writes)))
            }
            Action::Fork { step, inside } => {
                (boxed(|| session.fork(inside.as_deref(), step, run_options, discard)).await?, None)
            }
            Action::Resume => {
                if has_crashed {
                    session.open.crashed()?;
                }
                if session.info.status == Status::Paused {
                    session.cached = self.take_cached().map(Box::new);
                }
                let mut settings = self.settings.clone();
                if let Some(run) = session
                    .tracker
                    .submitted_run()
                    .filter(|_| !self.is_claimed && self.hands_to.is_none())
                {
                    settings.cancel = Some(Box::pin(self.watch_for_cancel(run, holding)).await?);
                }
                return resume(&self.graph, session, settings, run_options, discard, Some(holding))
                    .await;
            }
        };
        holding.flush_on_drop = Some(Box::pin(prepared.writer.clone().leave_dropped()));
        let mut driver = Driver::of_thread(&self.graph, prepared, self.settings.clone());
        let Some((origin, writes)) = first_commit else {
            let next = driver.decide(false);
            return Ok((driver, next));
        };
        driver.results.fresh = writes;
        let next = driver.commit_logged(origin).await?;
        Ok((driver, next))
    }

    /// A worker passes an order to stop on to its own calls. Any other must look for itself.
    async fn watch_for_cancel(&self, run: u64, holding: &mut Holding) -> Result<Control, Error> {
        let is_cancelled = async move |journal: &Journal| {
            let runs = RunRows::read(journal, &Needs::default()).await?.runs;
            Ok::<_, Error>(
                runs.is_cancelled(run, journal.threads.clock_and_rng.now()).then_some(()),
            )
        };
        let (journal, cancel) = (self.journal.clone(), Control::new());
        if is_cancelled(&journal).await?.is_some() {
            cancel.cancel();
        }
        let given = cancel.clone();
        holding.keep_running(async move {
            // A store that cannot be read stops the call by itself.
            if journal.until(|| is_cancelled(&journal)).await.is_ok() {
                cancel.cancel();
            }
        });
        Ok(given)
    }

    /// Takes up the open step again, as a resume would, within the same call.
    async fn reload(&self, holding: &mut Holding, paused: Driver<S>) -> Result<Begun<S>, Error> {
        let writer = paused.scope.shared().writer();
        writer.open().accept();
        writer.flush().await?;
        let (lease, info) = (holding.lease.clone(), self.journal.info().await?);
        let mut session = Session::load(self.graph.blueprint(), &self.journal, lease, info).await?;
        session.tracker.unsent.sole_writer_of = Some(self.journal.clone());
        session.tracker.resume_events(session.info.steps.end, false).await?;
        let cancel = paused.scope.shared().settings.cancel.clone();
        let settings = Settings { cancel, ..self.settings.clone() };
        let (mut driver, next) =
            resume(&self.graph, session, settings, RunOptions::default(), false, Some(holding))
                .await?;
        driver.brakes.committed = paused.brakes.committed;
        Ok((driver, next))
    }

    /// What the last run left, whether on this handle or on another.
    fn take_cached(&self) -> Option<Cached<S>> {
        let own = lock(&self.cache).take();
        let latest = self.journal.threads.recent.take(&self.journal.id);
        let latest: Option<Cache<S>> = latest.and_then(|cache| cache.downcast().ok());
        latest.and_then(|cache| lock(&cache).take()).or(own)
    }

    async fn finish(self, mut driver: Driver<S>) -> Result<Outcome<Arc<S>>, Error> {
        driver.scope.shared().writer().leave_done().await?;
        self.keep_cached(&mut driver);
        Ok(Outcome::Done(driver.machine.state))
    }

    fn keep_cached(self, driver: &mut Driver<S>) {
        let last_record = driver.recorder().and_then(|recorder| recorder.last_record.clone());
        if let Some((last_record, mut checkpoint)) = last_record.zip(driver.checkpoint()) {
            checkpoint.memos = std::mem::take(&mut driver.machine.memos);
            let (bytes, wiring) = (checkpoint.footprint(), driver.scope.wiring.clone());
            *lock(&self.cache) = Some(Cached { checkpoint, last_record, wiring });
            self.journal.threads.recent.keep(&self.journal.id, self.cache, bytes);
        }
    }
}

/// Does what a resume does before its first step. A remote host has no `holding`.
pub(super) async fn resume<S: Stored>(
    graph: &Runnable<S>,
    session: Session<'_, S>,
    settings: Settings,
    run_options: RunOptions,
    discard: bool,
    holding: Option<&mut Holding>,
) -> Result<Begun<S>, Error> {
    let is_done = session.info.status == Status::Done;
    let prepared = boxed(|| session.resume(run_options, discard)).await?;
    let (writer, deployed) = (prepared.writer.clone(), prepared.checkpoint.is_deployed_over());
    let mut driver = Driver::of_thread(graph, prepared, settings);
    if is_done {
        return Ok((driver, Ok(Next::Done)));
    }
    let waits = !driver.skip_waiting(deployed)?.is_empty();
    writer.begin();
    if let Some(holding) = holding {
        holding.flush_on_drop = Some(Box::pin(writer.clone().leave_dropped()));
    }
    let next = if waits && driver.skips_all() { Ok(Next::Paused) } else { driver.decide(false) };
    if matches!(next, Ok(Next::Step)) {
        writer.write(Batch { status: Some(Status::Running), ..Batch::default() }).await?;
    }
    Ok((driver, next))
}

impl<S: State> Driver<S> {
    pub(super) async fn leave_paused(&self) -> Result<Pause, Error> {
        let writer = self.scope.shared().writer();
        let next = writer.open().unfinished(self.planned(), self.pending());
        let announced = self.scope.wiring.names(self.brakes.announced.iter().copied());
        writer.leave_paused(next, &announced).await
    }

    /// Results that could not be saved matter more than why the run stopped.
    pub(super) async fn leave_stopped(&self, error: Error) -> Error {
        self.scope.shared().writer().leave_stopped(&error).await.err().unwrap_or(error)
    }
}

pub(crate) fn run_span<S: State>(shared: &Shared) -> tracing::Span {
    let thread = shared.lease().map(|lease| &*lease.thread);
    let span =
        tracing::info_span!("run", state = S::MANIFEST.state, thread, trace_id = shared.trace_id());
    set_parent(&span, shared.run_options());
    span
}
