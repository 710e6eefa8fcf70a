//! The pieces that need the graph, as a worker does them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, try_join3};
use tokio::sync::OnceCell;

use super::{Cursor, Progress, Remote, adopt, already_left};
use crate::drive::commit::Origin;
use crate::drive::driver::{Driver, Next};
use crate::error::Error;
use crate::exec::lock;
use crate::exec::shared::Settings;
use crate::frame;
use crate::graph::call::resume;
use crate::graph::{Graph, Thread};
use crate::journal::image::{self, Image};
use crate::journal::random_id;
use crate::journal::record::Terms;
use crate::journal::store::{Acquire, Batch, QuestionQuery, Status, ThreadInfo};
use crate::journal::threads::Threads;
use crate::open_step::notes::{Notes, RESULT, RUN, TASK, task_id};
use crate::open_step::question::Question;
use crate::schema::stored::Stored;
use crate::session::call::Session;
use crate::session::checkpoint::Checkpoint;

/// How many runs' states a worker keeps loaded, for each graph.
const CACHED_RUNS: usize = 64;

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
        let mut node_caps = BTreeMap::new();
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
            node_caps
                .extend(self.graph.compiled.policies[task.node].cap.map(|cap| (name.into(), cap)));
        }
        let (waiting, cap) =
            (!driver.results.waiting().is_empty(), self.graph.compiled.max_concurrency);
        Ok(Progress::Step { step, tasks, waiting, cap, node_caps })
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
