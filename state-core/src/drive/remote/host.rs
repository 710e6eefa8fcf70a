//! The pieces that need the graph, as a worker does them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use lru::LruCache;
use tokio::sync::OnceCell;
use tracing::Instrument;

use super::protocol::{Cursor, Progress, Remote, adopt, already_left};
use crate::drive::brakes::Next;
use crate::drive::driver::{Driver, Origin, without_unwinding};
use crate::drive::local::{resume, run_span};
use crate::error::Error;
use crate::exec::compiled::Runnable;
use crate::exec::shared::Settings;
use crate::journal::image::{self, Image};
use crate::journal::lease::Lease;
use crate::journal::record::StepKind;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{Carried, OpenStep, Part, RunId, RunOptions, TaskSlot, Writers};
use crate::schema::panics::lock;
use crate::schema::stored::Stored;
use crate::session::call::{Prepared, Session};
use crate::session::checkpoint::Checkpoint;
use crate::session::meter::step_took;
use crate::session::results::Saved;
use crate::session::tracker::Tracker;
use crate::session::writer::merged;
use crate::store::clock_and_rng::random_id;
use crate::store::contract::{Acquire, Batch, QuestionQuery, Status, ThreadInfo};

/// How many runs' states a worker keeps loaded, for each graph.
const CACHED_RUNS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// As good as for ever, and short enough for any store to add to the time.
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// A step's state, loaded once for all its tasks.
type Loaded<S> = Arc<OnceCell<(ThreadInfo, Checkpoint<S>)>>;

pub(crate) struct Host<S: Stored> {
    graph: Runnable<S>,
    threads: Threads,
    /// By lease, its latest step. While a lease lasts, nobody else changes the thread.
    cache: Mutex<LruCache<String, (u64, Loaded<S>)>>,
}

impl<S: Stored> Remote for Host<S> {
    fn begin<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>> {
        self.piece(at, async {
            let (journal, lease) =
                (self.threads.journal(&at.thread), Arc::new(adopt(&self.threads, at)));
            // This may be an attempt that its coordinator gave up on, whose lease nobody would end.
            let duration = Some(self.threads.lease);
            let info = lease
                .acquire(Default::default(), Acquire { duration, ..Acquire::default() })
                .await?;
            let session =
                Session::load(self.graph.blueprint(), &journal, lease.clone(), info.clone())
                    .await?;
            if session.tracker.waits_for_workers() {
                lease.release().await;
                return Err(Error::Busy { thread: at.thread.clone() });
            }
            let (mut driver, next) = resume(
                &self.graph,
                session,
                Settings::default(),
                RunOptions::default(),
                false,
                None,
            )
            .await?;
            if !driver.scope.shared().writer().has_begun() {
                lease.release().await;
            }
            self.progress(at, info, &mut driver, next?).await
        })
    }

    fn run_task<'a>(&'a self, at: &'a Cursor, task: usize) -> BoxFuture<'a, Result<bool, Error>> {
        self.piece(at, async move {
            let (journal, attempt) =
                (self.threads.journal(&at.thread), TaskSlot { planned: at.step, index: task });
            let (lease, is_migrating) = self.fence(at, attempt).await?;
            let mut driver = match is_migrating {
                true => self.load_whole(&journal, lease, at, Some(attempt)).await?.1,
                false => self.load_task(&journal, lease, at, attempt).await?,
            };
            let writer = driver.scope.shared().writer().clone();
            lock(&writer.tracker).step = Some(at.step);
            let slot = TaskSlot { planned: driver.planned(), index: task };
            let is_due = task < driver.machine.position.tasks.len()
                && !writer.open().has_result(RunId::TOP, slot);
            let finished = match driver.scope.shared().check(at.step) {
                _ if !is_due => Ok(true),
                Ok(()) => {
                    let span = run_span::<S>(driver.scope.shared());
                    driver.run_only(task).instrument(span).await
                }
                Err(error) => Err(error),
            };
            writer.leave_task(finished.as_ref().err()).await.and(finished)
        })
    }

    fn commit<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<Progress, Error>> {
        self.piece(at, async {
            let journal = self.threads.journal(&at.thread);
            let end = journal.info().await?.steps.end;
            if end > at.step {
                return self.find_commit(&journal, at).await;
            }
            let (info, mut driver) = match end < at.step {
                true => {
                    self.load_whole(&journal, adopt_at(&self.threads, at, end), at, None).await?
                }
                false => self.load_results(&journal, at).await?,
            };
            if !driver.skips_all() {
                return Err(Error::LeaseLost { thread: at.thread.clone() });
            }
            let span = run_span::<S>(driver.scope.shared());
            let next = driver.commit_logged(Origin::Step).instrument(span).await??;
            if let Some(took) =
                at.began.and_then(|began| self.threads.clock_and_rng.now().checked_sub(began))
            {
                step_took(S::MANIFEST.state, Duration::from_millis(took));
            }
            self.progress(at, info, &mut driver, next).await
        })
    }

    fn run_and_commit<'a>(
        &'a self,
        at: &'a Cursor,
        task: usize,
        is_repeat: bool,
    ) -> BoxFuture<'a, Result<Option<Progress>, Error>> {
        Box::pin(async move {
            let both = async {
                match self.run_task(at, task).await? {
                    true => self.commit(at).await.map(Some),
                    false => Ok(None),
                }
            };
            let journal = self.threads.journal(&at.thread);
            match both.await {
                // An earlier attempt has committed, and that shuts this one out.
                Err(Error::LeaseLost { .. })
                    if is_repeat && journal.info().await?.steps.end > at.step =>
                {
                    self.commit(at).await.map(Some)
                }
                ended => ended,
            }
        })
    }

    fn pause<'a>(&'a self, at: &'a Cursor) -> BoxFuture<'a, Result<(), Error>> {
        let pause = move || async move {
            let journal = self.threads.journal(&at.thread);
            let lease = adopt_at(&self.threads, at, journal.info().await?.steps.end);
            let (info, mut driver) = self.rejoin(&journal, lease, at, None).await?;
            lock(&driver.scope.shared().writer().tracker).is_at_breakpoint =
                info.status == Status::Paused;
            // The pause shows the breakpoints of the pending nodes.
            driver.brakes.announce(&driver.scope, &driver.machine.position, true);
            Ok::<_, Error>(driver.leave_paused().await.map(drop))
        };
        self.piece(at, async move {
            match pause().await? {
                // A resume that lands meanwhile refuses the write as a lost lease would, and the lease is still held.
                Err(Error::LeaseLost { .. }) => already_left(pause().await.and_then(|left| left)),
                left => already_left(left),
            }
        })
    }
}

impl<S: Stored> Host<S> {
    pub fn new(graph: Runnable<S>, threads: Threads) -> Self {
        Self { graph, threads, cache: Mutex::new(LruCache::new(CACHED_RUNS)) }
    }

    fn piece<'a, T: Send>(
        &'a self,
        at: &'a Cursor,
        work: impl Future<Output = Result<T, Error>> + Send + 'a,
    ) -> BoxFuture<'a, Result<T, Error>> {
        Box::pin(async {
            match without_unwinding(work).await {
                Err(error) => Err(adopt(&self.threads, at).explain(error).await),
                done => done,
            }
        })
    }

    /// Shuts out the task's earlier attempts, so that what is read next is final. Also says whether
    /// the step's number counts a migration that no task has yet stored.
    async fn fence(&self, at: &Cursor, attempt: TaskSlot) -> Result<(Lease, bool), Error> {
        let for_good = Batch { renew: Some(CENTURY), ..Batch::default() };
        let batch = merged(for_good, OpenStep::fence(attempt, &random_id())?)?;
        // A sibling may store the migration between the second try and the third.
        for end in [at.step, at.step.saturating_sub(1), at.step] {
            let mut lease = adopt_at(&self.threads, at, end);
            if lease.try_write(batch.clone()).await? {
                lease.fence = batch
                    .notes
                    .first()
                    .and_then(|(key, value)| Some((key.clone(), value.clone()?)));
                return Ok((lease, end < at.step));
            }
        }
        Err(Error::LeaseLost { thread: at.thread.clone() })
    }

    /// An earlier attempt committed, and its reply was lost.
    async fn find_commit(&self, journal: &Journal, at: &Cursor) -> Result<Progress, Error> {
        let landed = image::read(journal.store()?, &at.thread, at.step..at.step + 1).await?;
        // Whoever took the thread over may have put an edit or a new input in the step's place.
        if landed.iter().any(|(_, record, _)| record.kind != StepKind::Step) {
            return Err(Error::LeaseLost { thread: at.thread.clone() });
        }
        if landed.iter().all(|(_, record, _)| record.next.is_finished()) {
            return Ok(Progress::Done(at.step));
        }
        let at = &Cursor { step: at.step + 1, committed: at.committed + 1, ..at.clone() };
        let (info, mut driver) =
            self.load_whole(journal, adopt(&self.threads, at), at, None).await?;
        let next =
            if info.status == Status::Paused { Next::Paused } else { driver.decide(false)? };
        self.progress(at, info, &mut driver, next).await
    }

    /// A driver with the whole of the thread's open step, and its migration if it needs one.
    async fn rejoin(
        &self,
        journal: &Journal,
        lease: Lease,
        at: &Cursor,
        attempt: Option<TaskSlot>,
    ) -> Result<(ThreadInfo, Driver<S>), Error> {
        let lease = Arc::new(lease);
        let mut session = loop {
            let session = Session::load(
                self.graph.blueprint(),
                journal,
                lease.clone(),
                journal.info().await?,
            )
            .await?;
            // Notes from after a sibling's migration must not be migrated again.
            if journal.info().await?.steps == session.info.steps {
                break session;
            }
        };
        session.open.writers = Writers::Many(attempt);
        let (info, head) = (session.info.clone(), session.image(None).await?);
        Ok((info, self.driver(session.rejoin(head).await?, at)))
    }

    /// [`rejoin`](Self::rejoin), where the thread must come to the cursor's step.
    async fn load_whole(
        &self,
        journal: &Journal,
        lease: Lease,
        at: &Cursor,
        attempt: Option<TaskSlot>,
    ) -> Result<(ThreadInfo, Driver<S>), Error> {
        let (info, driver) = self.rejoin(journal, lease, at, attempt).await?;
        if driver.machine.step == at.step { Ok((info, driver)) } else { Err(other_graph(at)) }
    }

    /// A driver with what one task needs of the open step.
    async fn load_task(
        &self,
        journal: &Journal,
        lease: Lease,
        at: &Cursor,
        attempt: TaskSlot,
    ) -> Result<Driver<S>, Error> {
        let (info, checkpoint) = self.checkpoint(journal, at).await?;
        let slot = TaskSlot { planned: checkpoint.names.planned, ..attempt };
        let parts = [
            Part::Run,
            Part::Result(slot),
            Part::Task(slot),
            Part::Crashes(Some(attempt)),
            Part::Memories,
        ];
        let mut open = journal.open_step(&info.uid, &parts).await?;
        open.writers = Writers::Many(Some(attempt));
        if open.has_asked(slot) {
            journal.load_questions(&mut open, QuestionQuery::Open(&at.thread)).await?;
            open.check_questions()?;
        }
        let (graph, tracker) = (self.graph.blueprint(), Tracker::load(journal).await?);
        let session =
            Session { cached: None, graph, journal, lease: Arc::new(lease), info, open, tracker };
        Ok(self.driver(session.continue_from(checkpoint, Saved::default())?, at))
    }

    /// A driver with what the commit needs of the open step.
    async fn load_results(
        &self,
        journal: &Journal,
        at: &Cursor,
    ) -> Result<(ThreadInfo, Driver<S>), Error> {
        let (info, checkpoint) = self.checkpoint(journal, at).await?;
        // The commit changes the state in place once the cache lets go of it.
        lock(&self.cache).pop(&at.token);
        let mut open = journal
            .open_step(&info.uid, &[Part::Run, Part::Results, Part::Tasks, Part::Memories])
            .await?;
        open.writers = Writers::Many(None);
        let (graph, results) =
            (self.graph.blueprint(), open.results(RunId::TOP, checkpoint.names.planned)?);
        let saved = Saved::decode(&graph.program, &checkpoint.position, &results);
        let saved = saved.map_err(|changes| Error::misfit(&at.thread, changes))?;
        let session = Session {
            cached: None,
            graph,
            journal,
            lease: Arc::new(adopt(&self.threads, at)),
            info: info.clone(),
            open,
            tracker: Tracker::load(journal).await?,
        };
        Ok((info, self.driver(session.continue_from(checkpoint, saved)?, at)))
    }

    fn driver(&self, prepared: Prepared<S>, at: &Cursor) -> Driver<S> {
        let mut driver = Driver::of_thread(&self.graph, prepared, Settings::default());
        driver.brakes.committed = at.committed;
        driver
    }

    async fn checkpoint(
        &self,
        journal: &Journal,
        at: &Cursor,
    ) -> Result<(ThreadInfo, Checkpoint<S>), Error> {
        let load = async || {
            let (graph, info) = (self.graph.blueprint(), journal.info().await?);
            let image =
                Image::load(journal.store()?, &info, Some(at.step.saturating_sub(1))).await?;
            if image.graph != graph.sealed().0 {
                return Err(other_graph(at));
            }
            Ok((info, Checkpoint::load(graph, journal, image, &mut Carried::default()).await?.0))
        };
        self.cached(&at.token, at.step).get_or_try_init(load).await.cloned()
    }

    fn cached(&self, token: &str, step: u64) -> Loaded<S> {
        let mut cache = lock(&self.cache);
        let known = cache.pop(token).filter(|(cached_step, _)| *cached_step == step);
        let loaded = known.map(|(_, loaded)| loaded).unwrap_or_default();
        cache.put(token.into(), (step, loaded.clone()));
        loaded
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
            Next::Done => {
                return driver
                    .scope
                    .shared()
                    .writer()
                    .leave_done()
                    .await
                    .map(|()| Progress::Done(step - 1));
            }
            Next::Step => {}
        }
        if let Some(checkpoint) = driver.checkpoint() {
            let _ = self.cached(&at.token, step).set((info, checkpoint));
        }
        let (mut tasks, mut node_caps) = (Vec::<(String, Range<usize>)>::new(), BTreeMap::new());
        let pending = driver.machine.position.tasks.iter().enumerate();
        for (index, task) in pending.filter(|(index, _)| !driver.skipped.has(*index)) {
            let name = driver.scope.wiring.name(task.node);
            match tasks.last_mut() {
                Some((node, run)) if node == name && run.end == index => run.end += 1,
                _ => tasks.push((name.into(), index..index + 1)),
            }
            node_caps
                .extend(self.graph.compiled.policies[task.node].cap.map(|cap| (name.into(), cap)));
        }
        let (waiting, cap) =
            (!driver.results.waiting().is_empty(), self.graph.compiled.max_concurrency);
        Ok(Progress::Step {
            step,
            tasks,
            waiting,
            cap,
            node_caps,
            began: Some(self.threads.clock_and_rng.now()),
        })
    }
}

fn adopt_at(threads: &Threads, at: &Cursor, step: u64) -> Lease {
    adopt(threads, &Cursor { step, ..at.clone() })
}

fn other_graph(at: &Cursor) -> Error {
    let change =
        "workers have different graphs under one name and version; give the new one a new version";
    Error::misfit(&at.thread, vec![change.into()])
}
