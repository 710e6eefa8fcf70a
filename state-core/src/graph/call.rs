//! Running, resuming and forking a thread.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tracing::Instrument;

use super::invoke::{Run, run_span};
use super::thread::Thread;
use crate::drive::commit::Origin;
use crate::drive::driver::{Driver, Next};
use crate::error::Error;
use crate::exec::lock;
use crate::exec::shared::Settings;
use crate::journal::lease::Lease;
use crate::journal::random_id;
use crate::journal::record::{StepKind, Terms};
use crate::journal::store::{Acquire, Batch, Status, ThreadInfo};
use crate::open_step::notes::{Notes, RESULT, TERMS};
use crate::open_step::question::Question;
use crate::schema::author::Author;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::session::call::Session;
use crate::session::checkpoint::Checkpoint;

/// How a run on a thread ended, if not with an error.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "the run may have paused"]
pub enum Outcome<S> {
    /// It reached its end, with this state.
    Done(S),
    /// It waits for answers, or at a breakpoint.
    Paused(Pause),
}

/// What a paused thread waits for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pause {
    /// The tasks that have not finished.
    pub next: Vec<Author>,
    /// The unanswered questions. There are none at a breakpoint.
    pub questions: Vec<Question>,
}

impl<S> Outcome<S> {
    /// The final state, unless it paused.
    pub fn done(self) -> Option<S> {
        match self {
            Self::Done(state) => Some(state),
            Self::Paused(_) => None,
        }
    }

    /// What it waits for, unless it ended.
    pub fn paused(self) -> Option<Pause> {
        match self {
            Self::Done(_) => None,
            Self::Paused(pause) => Some(pause),
        }
    }
}

/// The second parameter of a [`Run`] that is on a thread.
#[derive(Debug)]
pub struct ThreadCall<S: State> {
    pub(crate) thread: Thread<S>,
    pub(crate) action: Action,
    pub(crate) discard: bool,
    pub(crate) take_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Run,
    Resume,
    Fork(u64),
}

impl<S: State> ThreadCall<S> {
    pub(crate) fn new(thread: Thread<S>, action: Action) -> Self {
        Self { thread, action, discard: false, take_over: false }
    }
}

impl<S: Stored> Run<S, ThreadCall<S>> {
    /// Lets a new run or a fork drop the thread's unfinished work: pending tasks, open questions,
    /// saved results and `once` records.
    ///
    /// For a resume it drops only the saved results, so that tasks whose writes the commit refused
    /// run again.
    pub fn discard(mut self) -> Self {
        self.on.discard = true;
        self
    }

    /// Takes the thread from whoever holds it, without waiting for their lease to expire. Their
    /// next write is refused.
    pub fn take_over(mut self) -> Self {
        self.on.take_over = true;
        self
    }

    pub(crate) fn request(&self) -> Acquire {
        let create = (self.on.action == Action::Run).then(random_id);
        Acquire { create, take_over: self.on.take_over, ..Acquire::default() }
    }

    /// Loads the thread and does what precedes the first step. It returns what follows that.
    pub(crate) async fn begin(
        self,
        lease: Arc<Lease>,
        info: ThreadInfo,
    ) -> Result<(Driver<S>, Result<Next, Error>), Error> {
        let Self { input, settings, options, on, .. } = self;
        let given = options.unwrap_or_default().take_terms()?;
        let session = Session::open(&on.thread, lease, info).await?;
        if on.action != Action::Run && given.caller.is_some() {
            return Err(Error::Invalid(
                "a run keeps the caller that it started with; give `caller` to `run` only".into(),
            ));
        }
        match on.action {
            Action::Run => start(session, input, settings, given, on.discard).await,
            Action::Resume => resume(session, settings, given, on.discard).await,
            Action::Fork(step) => fork(session, step, settings, given, on.discard).await,
        }
    }

    async fn execute(self) -> Result<Outcome<S>, Error> {
        let thread = self.on.thread.clone();
        let (holding, info) = thread.hold(self.request()).await?;
        let uid = info.uid.clone();
        let outcome = async {
            let (mut driver, next) = self.begin(holding.lease.clone(), info).await?;
            let span = run_span::<S>(driver.scope.shared());
            match async { driver.drive(next?).await }.instrument(span).await {
                Ok(Next::Paused) => driver.leave_paused().await.map(Outcome::Paused),
                Ok(_) => {
                    if driver.has_begun() {
                        driver.leave_done().await?;
                        *lock(&thread.warm) = Some((uid, driver.checkpoint()));
                    }
                    // With no other handle nobody can use the copy, and the state is moved out.
                    drop(thread);
                    Ok(Outcome::Done(driver.into_state()))
                }
                Err(error) => Err(driver.leave_stopped(error).await),
            }
        };
        let outcome = outcome.await;
        holding.end(outcome).await
    }
}

impl<S: Stored> IntoFuture for Run<S, ThreadCall<S>> {
    type Output = Result<Outcome<S>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.execute())
    }
}

type Begun<S> = Result<(Driver<S>, Result<Next, Error>), Error>;

async fn start<S: Stored>(
    session: Session<'_, S>,
    input: Output<S>,
    settings: Settings,
    mut terms: Terms,
    discard: bool,
) -> Begun<S> {
    let info = &session.info;
    let warm = lock(&session.thread.warm).take();
    let mut checkpoint = match warm {
        _ if info.steps.is_empty() => Checkpoint::initial(),
        Some((uid, checkpoint)) if uid == info.uid && checkpoint.step == info.steps.end => {
            checkpoint
        }
        _ => {
            let mut image = session.image(None).await?;
            let plan = std::mem::take(&mut image.plan);
            if !discard {
                session.refuse_to_drop(&plan.tasks)?;
            }
            session.thread.restore(image, &Notes::default()).await?.0
        }
    };
    checkpoint.spent = Default::default();
    terms.trace.get_or_insert_with(random_id);
    let mut driver = session.into_driver(checkpoint, None, settings, terms)?;
    *driver.scope.shared().purse() = Default::default();
    driver.results.fresh = input;
    let next = driver.commit_recorded(Origin::Input).await?;
    Ok((driver, next))
}

fn amended(mut terms: Terms, given: Terms) -> Terms {
    terms.budget.extend(given.budget);
    Terms {
        deadline: given.deadline.or(terms.deadline),
        trace: given.trace.or(terms.trace),
        ..terms
    }
}

pub(crate) async fn resume<S: Stored>(
    mut session: Session<'_, S>,
    settings: Settings,
    given: Terms,
    discard: bool,
) -> Begun<S> {
    let image = session.image(None).await?;
    let none = Notes::default();
    let (mut checkpoint, saved) =
        session.thread.restore(image, if discard { &none } else { &session.notes }).await?;
    session.announce(&mut checkpoint)?;
    session.expire_questions().await?;
    let before = session.terms(&checkpoint)?;
    let (terms, status) = (amended(before.clone(), given), session.info.status);
    let (migrated, stored) = (checkpoint.new_graph, saved.stored.clone());
    let mut driver = session.into_driver(checkpoint, Some(saved), settings, terms.clone())?;
    if status == Status::Done {
        return Ok((driver, Ok(Next::Done)));
    }

    let ledger = driver.scope.shared().ledger().clone();
    if discard {
        let book = &mut *ledger.book();
        // Subgraphs keep theirs under the task that called them.
        let results: Vec<String> =
            book.notes.0.keys().filter(|key| key.contains(RESULT)).cloned().collect();
        results.iter().for_each(|key| book.remove(key));
    }
    if terms != before {
        ledger.put(TERMS, &terms)?;
    }
    if migrated {
        driver.rewrite_results(&stored)?;
        driver.record_marker(StepKind::Migration).await?;
    }
    driver.recording.iter_mut().for_each(|recording| recording.begun = true);
    let unanswered = driver.skip_unanswered()?;
    if !unanswered.is_empty() && driver.skips_all() {
        return Ok((driver, Ok(Next::Paused)));
    }
    let next = driver.decide(false);
    if matches!(next, Ok(Next::Step)) {
        ledger.write(Batch { status: Some(Status::Running), ..Batch::default() }).await?;
    }
    Ok((driver, next))
}

async fn fork<S: Stored>(
    session: Session<'_, S>,
    step: u64,
    settings: Settings,
    given: Terms,
    discard: bool,
) -> Begun<S> {
    let checkpoint = session.branch(step).await?;
    if !discard && session.info.status != Status::Done {
        session.refuse_to_drop(&session.image(None).await?.plan.tasks)?;
    }
    let terms = amended(checkpoint.terms.clone(), given);
    let mut driver = session.into_driver(checkpoint, None, settings, terms)?;
    driver.recording.iter_mut().for_each(|recording| recording.from = Some(step));
    driver.record_marker(StepKind::Fork).await?;
    let next = driver.decide(false);
    Ok((driver, next))
}
