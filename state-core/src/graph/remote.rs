//! A run in pieces that different processes can each do, and repeat: what `state-temporal` drives.
//!
//! The coordinator holds only a [`Cursor`]. It calls `begin`, then for each step `run_task` for
//! every task and `commit`, and ends with `pause` or [`stop`] unless the run is done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, try_join3};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::call::{ThreadCall, resume};
use super::session::{Session, leave};
use super::{Graph, Run, Thread};
use crate::error::Error;
use crate::journal::image::{self, Image};
use crate::journal::lease::Lease;
use crate::journal::notes::{self, Notes, RESULT, RUN, TASK, WAIT, task_id};
use crate::journal::question::{Answer, Question};
use crate::journal::record::Terms;
use crate::journal::store::{Acquire, Batch, QuestionQuery, Status, ThreadInfo};
use crate::journal::threads::Threads;
use crate::journal::{frame, now, random_id};
use crate::run::checkpoint::Checkpoint;
use crate::run::driver::{Driver, Next};
use crate::run::ledger::Ledger;
use crate::run::lock;
use crate::run::recording::Origin;
use crate::run::shared::Settings;
use crate::schema::json::Coded;
use crate::schema::stored::Stored;

/// How many runs' states a worker keeps loaded, for each graph.
const CACHED_RUNS: usize = 64;

/// Where a call stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The thread's id.
    pub thread: String,
    /// The lease, which does not expire.
    pub token: String,
    /// The open step.
    pub step: u64,
    /// How many steps the call may commit.
    pub step_limit: u32,
    /// How many it has.
    pub committed: u32,
}

/// What follows a `begin` or a `commit`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// A step is open.
    Step {
        /// Its number.
        step: u64,
        /// The tasks to run, as runs of indexes that share a node.
        tasks: Vec<(String, Range<usize>)>,
        /// Whether others of its tasks still wait for an answer.
        waiting: bool,
        /// The graph's cap on concurrent tasks.
        cap: Option<usize>,
    },
    /// Call `pause`.
    Paused,
    /// The run ended with this step, and the lease is given up.
    Done(u64),
}

/// A graph with its state's type erased.
pub trait Remote: Send + Sync {
    /// Takes the lease, and does what a resume does before its first step.
    fn begin<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>>;

    /// Runs a task, unless it has a saved result, and says whether it finished or paused.
    fn run_task<'a>(&'a self, at: &'a Cursor, task: usize) -> BoxFuture<'a, Result<bool, Error>>;

    /// Commits the saved results, unless that was done.
    fn commit<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>>;

    /// Stores the pause, and gives up the lease.
    fn pause<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<(), Error>>;
}

/// A step's state, loaded once for all its tasks.
type Loaded<S> = Arc<OnceCell<(ThreadInfo, Checkpoint<S>)>>;

struct Host<S: Stored> {
    graph: Graph<S>,
    threads: Threads,
    /// By lease and step, the most recent last.
    cache: Mutex<VecDeque<(String, u64, Loaded<S>)>>,
}

/// Serves this graph's runs on these threads.
pub fn host<S: Stored>(graph: Graph<S>, threads: Threads) -> Box<dyn Remote> {
    Box::new(Host { graph, threads, cache: Mutex::default() })
}

fn adopt(threads: &Threads, at: &Cursor) -> Lease {
    Lease::adopt(threads.store.clone(), &at.thread, &at.token, at.step)
}

fn settings(at: &Cursor) -> Settings {
    Settings { step_limit: at.step_limit, ..Settings::default() }
}

impl<S: Stored> Host<S> {
    fn slot(&self, token: &str, step: u64) -> Loaded<S> {
        let mut cache = lock(&self.cache);
        let known =
            cache.iter().position(|(lease, ..)| lease == token).and_then(|at| cache.remove(at));
        let loaded = known.filter(|known| known.1 == step).map(|known| known.2).unwrap_or_default();
        if cache.len() == CACHED_RUNS {
            cache.pop_front();
        }
        cache.push_back((token.into(), step, loaded.clone()));
        loaded
    }

    async fn load(
        &self,
        thread: &Thread<S>,
        at: &Cursor,
    ) -> Result<(ThreadInfo, Checkpoint<S>), Error> {
        let load = async || {
            let info = thread.info().await?;
            let image =
                Image::load(thread.store()?, &info, Some(at.step.saturating_sub(1))).await?;
            if image.graph != self.graph.compiled.sealed().0 {
                let change = "workers have different graphs under one name and version; give the new one a new version";
                return Err(thread.misfit(vec![change.into()]));
            }
            Ok((info, thread.restore(image, &Notes::default()).await?.0))
        };
        self.slot(&at.token, at.step).get_or_try_init(load).await.cloned()
    }

    /// A driver at the cursor's step, with the saved results and the run's own notes.
    async fn driver(
        &self,
        thread: &Thread<S>,
        at: &Cursor,
    ) -> Result<(ThreadInfo, Driver<S>), Error> {
        let ((info, mut checkpoint), mut notes, mut run) =
            try_join3(self.load(thread, at), thread.notes(RESULT), thread.notes(RUN)).await?;
        // The commit changes the state in place once the cache lets go of it.
        lock(&self.cache).retain(|(lease, ..)| *lease != at.token);
        let saved =
            checkpoint.decode(&self.graph.compiled.program, notes.results("", checkpoint.planned)?);
        notes.0.append(&mut run.0);
        let lease = Arc::new(adopt(&self.threads, at));
        let session = Session {
            thread,
            lease,
            info: info.clone(),
            notes,
            questions: Vec::new(),
            remote: true,
        };
        session.announce(&mut checkpoint)?;
        let (saved, terms) =
            (saved.map_err(|changes| thread.misfit(changes))?, session.terms(&checkpoint)?);
        let mut driver = session.into_driver(checkpoint, Some(saved), settings(at), terms)?;
        driver.committed = at.committed;
        Ok((info, driver))
    }

    async fn progress(
        &self,
        at: &Cursor,
        info: ThreadInfo,
        driver: &mut Driver<S>,
        next: Next,
    ) -> Result<Progress, Error> {
        let step = driver.machine.step;
        match next {
            Next::Paused => return Ok(Progress::Paused),
            Next::Done if driver.has_begun() => {
                return driver.leave_done().await.map(|()| Progress::Done(step - 1));
            }
            Next::Done => return Ok(Progress::Done(step - 1)),
            Next::Step => drop(self.slot(&at.token, step).set((info, driver.checkpoint()))),
        }
        let mut tasks: Vec<(String, Range<usize>)> = Vec::new();
        for (index, task) in driver
            .machine
            .position
            .tasks
            .iter()
            .enumerate()
            .filter(|(index, _)| !driver.skipped.has(*index))
        {
            let name = driver.scope.wiring.name(task.node);
            match tasks.last_mut() {
                Some((node, run)) if node == name && run.end == index => run.end += 1,
                _ => tasks.push((name.into(), index..index + 1)),
            }
        }
        let (waiting, cap) =
            (!driver.results.waiting().is_empty(), self.graph.compiled.max_concurrency);
        Ok(Progress::Step { step, tasks, waiting, cap })
    }
}

impl<S: Stored> Remote for Host<S> {
    fn begin<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>> {
        Box::pin(async move {
            let (thread, lease) =
                (self.graph.thread(&self.threads, &at.thread), Arc::new(adopt(&self.threads, at)));
            let info = lease.acquire(Acquire::default()).await?;
            let session = Session::open(&thread, lease.clone(), info.clone()).await?;
            let (mut driver, next) = resume(session, settings(at), Terms::default(), false).await?;
            if !driver.has_begun() {
                lease.release().await;
            }
            self.progress(at, info, &mut driver, next?).await
        })
    }

    fn run_task<'a>(&'a self, at: &'a Cursor, task: usize) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(async move {
            let (thread, mut lease) =
                (self.graph.thread(&self.threads, &at.thread), adopt(&self.threads, at));
            // From here on the writes of any earlier attempt are refused, so what is read next is final.
            let fence = format!("fence/{}", task_id(at.step, task));
            let attempt = frame::seal(&fence, &random_id())?;
            lease
                .write(Batch {
                    notes: vec![(fence.clone(), Some(attempt.clone()))],
                    ..Batch::default()
                })
                .await?;
            lease.fence = Some((fence, attempt));

            let (info, checkpoint) = self.load(&thread, at).await?;
            let id = task_id(checkpoint.planned, task);
            let (result, own) = (format!("{RESULT}{id}"), format!("{TASK}{id}/"));
            let (saved, notes, mut run) =
                try_join3(thread.notes(&result), thread.notes(&own), thread.notes(RUN)).await?;
            if saved.0.contains_key(&result) || task >= checkpoint.position.tasks.len() {
                return Ok(true);
            }
            let mut session = Session {
                thread: &thread,
                lease: Arc::new(lease),
                info,
                notes,
                questions: Vec::new(),
                remote: true,
            };
            if !session.notes.0.is_empty() {
                session.load_questions().await?;
            }
            session.notes.0.append(&mut run.0);
            let terms = session.terms(&checkpoint)?;
            let mut driver = session.into_driver(checkpoint, None, settings(at), terms)?;
            driver.committed = at.committed;
            driver.scope.shared().check(at.step)?;
            let finished = driver.run_only(task).await;
            driver.scope.shared().ledger().flush().await?;
            finished
        })
    }

    fn commit<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>> {
        Box::pin(async move {
            let thread = self.graph.thread(&self.threads, &at.thread);
            let head = thread.info().await?;
            if head.steps.end > at.step {
                // An earlier attempt committed, and its reply was lost.
                let landed = image::read(thread.store()?, &at.thread, at.step..at.step + 1).await?;
                if landed.iter().all(|(_, record, _)| record.next.is_finished()) {
                    return Ok(Progress::Done(at.step));
                }
                let at = &Cursor { step: at.step + 1, committed: at.committed + 1, ..at.clone() };
                let (info, mut driver) = self.driver(&thread, at).await?;
                let next = if head.status == Status::Paused {
                    Next::Paused
                } else {
                    driver.decide(false)?
                };
                return self.progress(at, info, &mut driver, next).await;
            }
            let (info, mut driver) = self.driver(&thread, at).await?;
            if !driver.skips_all() {
                return Err(Error::LeaseLost { thread: at.thread.clone() });
            }
            let next = driver.commit_recorded(Origin::Step).await??;
            self.progress(at, info, &mut driver, next).await
        })
    }

    fn pause<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let thread = self.graph.thread(&self.threads, &at.thread);
            let at = &Cursor { step: thread.info().await?.steps.end, ..at.clone() };
            let (_, mut driver) = self.driver(&thread, at).await?;
            let questions =
                Question::load(thread.store()?, QuestionQuery::Open(&at.thread)).await?;
            driver.scope.shared().ledger().book().questions =
                questions.into_iter().map(|q| (q.id.clone(), q)).collect();
            // A breakpoint that this pause shows for the first time is announced by deciding again.
            driver.committed = 0;
            let _ = driver.decide(false);
            already_left(driver.leave_paused().await.map(drop))
        })
    }
}

/// A lease that is gone was given up by an earlier attempt, or taken over. Neither is left to do.
fn already_left(result: Result<(), Error>) -> Result<(), Error> {
    if let Err(Error::LeaseLost { .. }) = result { Ok(()) } else { result }
}

/// Stores why the run stopped, and gives up the lease.
pub async fn stop(threads: &Threads, at: &Cursor, error: &Error) -> Result<(), Error> {
    let journal = threads.journal(&at.thread);
    let step = match journal.info().await {
        Err(Error::NotFound { .. }) => return Ok(()),
        info => info?.steps.end,
    };
    let lease = Arc::new(adopt(threads, &Cursor { step, ..at.clone() }));
    // A thread that does not fit, or cannot be read, is left as it is.
    if !matches!(error, Error::Misfit { .. } | Error::Damaged { .. } | Error::NewerFormat { .. }) {
        let ledger = Ledger::new(lease.clone(), journal.notes(RUN).await?, Vec::new());
        already_left(leave(&ledger, Status::Stopped, error.kind(), error.to_string()).await)?;
    }
    // A commit that landed meanwhile would have made that write stale, with the lease still held.
    lease.release().await;
    if lease.is_released() {
        Ok(())
    } else {
        Err(Error::store("the lease could not be released".into()))
    }
}

/// What a coordinator that waits at a pause finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    /// Nothing to act on.
    Nothing,
    /// An answer, an expiry, or a run that nobody holds.
    Work,
    /// Someone else finished the run, with this step.
    Done(u64),
}

/// Looks, without the lease, whether a thread can go on.
pub async fn look(threads: &Threads, thread: &str) -> Result<Found, Error> {
    let journal = threads.journal(thread);
    let info = journal.info().await?;
    let has_work = match info.status {
        Status::Done => return Ok(Found::Done(info.steps.end - 1)),
        Status::Running => !info.held,
        Status::Paused if !info.held => {
            let questions = Question::load(journal.store()?, QuestionQuery::Open(thread));
            let (questions, waits, results) =
                try_join3(questions, journal.notes(WAIT), journal.notes(RESULT)).await?;
            let due = questions
                .iter()
                .filter(|question| !question.is_pending() || question.is_expired(now()));
            let due: std::collections::HashSet<&String> =
                due.map(|question| &question.id).collect();
            let unfinished = waits
                .0
                .iter()
                .filter(|(key, _)| !results.0.contains_key(&key.replacen(WAIT, RESULT, 1)));
            let waited = unfinished
                .map(|(key, bytes)| notes::unseal::<Vec<String>>(key, bytes))
                .collect::<Result<Vec<_>, _>>()?;
            waited.iter().flatten().any(|question| due.contains(question))
        }
        _ => false,
    };
    Ok(if has_work { Found::Work } else { Found::Nothing })
}

/// What a client has left for a coordinator.
pub struct HandedOver<S: Stored> {
    /// The thread.
    pub thread: Thread<S>,
    /// The call's limit.
    pub step_limit: u32,
    /// Whether it paused before any step, so that a `begin` would pass that pause.
    pub paused: bool,
}

/// Stores a call's input, fork or new terms, and runs no step.
pub async fn hand_over<S: Stored>(run: Run<S, ThreadCall<S>>) -> Result<HandedOver<S>, Error> {
    if run.settings.control.is_some() {
        return Err(Error::Invalid(
            "a `Control` cannot reach other processes; cancel through the run's handle".into(),
        ));
    }
    let (thread, step_limit) = (run.on.thread.clone(), run.settings.step_limit);
    let (holding, info) = thread.hold(run.request()).await?;
    let paused = async {
        let (mut driver, next) = run.begin(holding.lease.clone(), info).await?;
        match next {
            Ok(Next::Paused) => driver.leave_paused().await.map(|_| true),
            Ok(_) => Ok(false),
            Err(error) => Err(driver.leave_stopped(error).await),
        }
    };
    let paused = paused.await;
    holding.end(paused).await.map(|paused| HandedOver { thread, step_limit, paused })
}

/// Folds a task's error into the one that its step fails with, as a local run would report it.
pub fn merge_errors(first: &mut Option<(usize, Error)>, task: usize, error: Error) {
    let rank = |(task, error): &(usize, Error)| (matches!(error, Error::NodeFailed { .. }), *task);
    let mut pair = [Some((task, error)), first.take()];
    pair.sort_by_key(|entry| entry.as_ref().map_or((true, usize::MAX), rank));
    if let [
        Some((_, Error::NodeFailed { others, .. })),
        Some((_, Error::NodeFailed { task, others: more, .. })),
    ] = &mut pair
    {
        // The list travels in a payload, so it cannot grow with the fan-out.
        others.extend([task.clone()].into_iter().chain(more.drain(..)));
        others.sort_by_key(|task| (task.item.is_some(), task.clone()));
        others.truncate(1_000);
    }
    *first = pair[0].take();
}

/// An [`Answer`] with the name of its type, which its own serde leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentAnswer(Answer, Option<Coded<String>>);

impl From<Answer> for SentAnswer {
    fn from(answer: Answer) -> Self {
        let typed = answer.typed.clone();
        Self(answer, typed)
    }
}

impl From<SentAnswer> for Answer {
    fn from(SentAnswer(answer, typed): SentAnswer) -> Self {
        Self { typed, ..answer }
    }
}

/// The error of a run that was cancelled at this step.
pub fn cancelled(step: u64) -> Error {
    Error::Cancelled { step }
}
