//! A process's worker: its settings, its start and its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::task::JoinSet;

use super::dispatcher::Dispatcher;
use super::engine::Engine;
use super::settings::WorkerSettings;
use super::versions::Deploy;
use crate::drive::remote::protocol::Remote;
use crate::error::Error;
use crate::graph::Graph;
use crate::journal::threads::Threads;
use crate::schema::name::did_you_mean;
use crate::schema::stored::Stored;
use crate::store::clock_and_rng::{millis_of, real_micros};

/// Upkeep is done once in this many polls.
const POLLS_PER_UPKEEP: u32 = 20;

/// How many executions one worker attends to. The engine limits the tasks that they run.
const MAX_EXECUTIONS: usize = 10_000;

/// Runs what is [submitted](crate::Queue) for its graphs, and goes on with whatever an answer, a
/// signal, a timer or a dead worker leaves to do. Any number of processes can each run one on a store.
///
/// Whichever tenant and caller has the fewest runs under way goes next, with the thread that has
/// waited longest. A thread goes to the back after each run or pause.
///
/// ```
/// # use std::time::Duration;
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{Queue, Worker};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let threads = Threads::in_memory();
/// let run = Queue::<Refund>::new(&threads, "refunds").submit("order-7", refund::Cents(5)).await?;
///
/// let day = Duration::from_secs(86_400);
/// let worker = Worker::new(&threads)
///     .graph("refunds", refunds())
///     .max_runs(16)
///     .spare_runs(4)
///     .max_runs_of("refunds", 100)
///     .set_aside_after(3)
///     .poll_every(Duration::from_millis(100))
///     .keep_events(day)
///     .keep_threads(90 * day);
/// // A service would wait for SIGTERM here.
/// worker.run(async { drop(run.outcome::<Refund>().await) }).await?;
/// assert_eq!(run.result::<Refund>().await?.log[1], "paid at once");
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    settings: WorkerSettings,
    max_runs: usize,
    spare_runs: Option<usize>,
    poll: Duration,
    keep_events: Duration,
    keep_threads: Option<Duration>,
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("graphs", &self.settings.graphs.keys())
            .finish_non_exhaustive()
    }
}

impl Worker {
    /// A worker on these threads, with no graph yet.
    pub fn new(threads: &Threads) -> Self {
        let (graphs, deploys, caps, engine, at_work, suspects) = Default::default();
        let settings = WorkerSettings {
            threads: threads.clone(),
            graphs,
            deploys,
            caps,
            tries: 5,
            engine,
            engine_queue: None,
            at_work,
            suspects,
        };
        let (poll, keep_events) = (Duration::from_millis(250), Duration::from_secs(3_600));
        Self { settings, max_runs: 64, spare_runs: None, poll, keep_events, keep_threads: None }
    }

    /// Serves this graph, with its dependencies, under the name that its [`Queue`](crate::Queue) has.
    pub fn graph<S: Stored>(mut self, name: &str, graph: Graph<S>) -> Self {
        let deploy = Deploy {
            graph: name.into(),
            version: graph.description().version(),
            since: real_micros(),
        };
        self.settings.deploys.insert(name.into(), deploy);
        self.settings.graphs.insert(name.into(), Box::new(graph));
        self
    }

    /// How many runs this worker has under way at once: 64 by default. A paused run does not count.
    pub fn max_runs(self, runs: usize) -> Self {
        Self { max_runs: runs, ..self }
    }

    /// How many of its `max_runs` it keeps for the tenants and callers that have no run under way, so
    /// that nobody's backlog makes a newcomer wait: an eighth by default. A run with no tenant and
    /// no caller may take any place.
    pub fn spare_runs(self, runs: usize) -> Self {
        Self { spare_runs: Some(runs), ..self }
    }

    /// Says that all its runs are one person's, so that it keeps no places spare unless told to.
    pub fn for_one_person(self) -> Self {
        Self { spare_runs: self.spare_runs.or(Some(0)), ..self }
    }

    /// How many runs of this graph all workers together have under way. Give each the same.
    pub fn max_runs_of(mut self, graph: &str, runs: usize) -> Self {
        self.settings.caps.insert(graph.into(), runs);
        self
    }

    /// Sets a run aside once this many workers in a row have died on one of its steps: 5 by default.
    ///
    /// A run may itself kill its worker, say by using up the memory. So a worker begins only one
    /// run in a lease's time that has died twice on one step, which spares the runs that merely
    /// shared a process with it.
    pub fn set_aside_after(mut self, tries: u32) -> Self {
        self.settings.tries = tries;
        self
    }

    /// How often it looks for timers, dead workers and news that the store did not announce: every
    /// 250 ms by default.
    pub fn poll_every(self, interval: Duration) -> Self {
        Self { poll: interval.clamp(Duration::from_millis(1), Duration::from_secs(3_600)), ..self }
    }

    /// How long the events of tasks are kept: an hour by default. Those of commits last as long as
    /// the history.
    pub fn keep_events(self, age: Duration) -> Self {
        Self { keep_events: age, ..self }
    }

    /// Deletes a thread of its graphs once that has had nothing to do for this long. It never takes
    /// one with a run that is paused, failed, set aside or queued, or with a schedule.
    ///
    /// It counts from a thread's last run or signal. If graphs have different settings, that of the
    /// thread's last request applies. Signals that no node took are deleted with the thread.
    pub fn keep_threads(self, age: Duration) -> Self {
        Self { keep_threads: Some(age), ..self }
    }

    /// Works until `shutdown` resolves. Each run then finishes its step, and is left to other workers.
    ///
    /// To stop without waiting for that, drop the future. A store that fails is logged and tried again.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if its settings cannot work.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.check()?;
        let Self { settings, max_runs, spare_runs, poll, keep_events, keep_threads } = self;
        let (settings, mut upkeep) = (Arc::new(settings), JoinSet::new());
        upkeep.spawn(keep_up(settings.clone(), poll * POLLS_PER_UPKEEP, keep_events, keep_threads));
        let spare_runs = spare_runs.unwrap_or(max_runs.saturating_add(4) / 8).min(max_runs - 1);
        let mut dispatcher = Dispatcher::new(settings, max_runs, spare_runs, poll);
        let ended = match select(pin!(shutdown), pin!(dispatcher.serve())).await {
            Either::Left(_) => Ok(()),
            Either::Right((ended, _)) => ended,
        };
        dispatcher.drain().await;
        ended
    }

    fn check(&self) -> Result<(), Error> {
        let WorkerSettings { graphs, caps, tries, .. } = &self.settings;
        let problem = match caps.keys().find(|graph| !graphs.contains_key(*graph)) {
            Some(graph) => {
                let hint = did_you_mean(graph, graphs.keys().map(String::as_str));
                format!("has a cap for {graph:?}, which is none of its graphs{hint}")
            }
            None if self.settings.lists().next().is_none() => {
                "has no graph; add one with `graph`".into()
            }
            None if self.max_runs == 0 || *tries == 0 || caps.values().any(|&cap| cap == 0) => {
                "has a limit of 0, so it would run nothing".into()
            }
            None => return Ok(()),
        };
        Err(Error::Invalid(format!("the worker {problem}")))
    }
}

/// The worker that waits for the runs which callers have [left](super::engine::start) to an engine.
pub fn engine_worker(threads: &Threads, queue: &str, engine: Arc<dyn Engine>) -> Worker {
    let mut worker = Worker::new(threads).max_runs(MAX_EXECUTIONS).spare_runs(0);
    (worker.settings.engine, worker.settings.engine_queue) = (Some(engine), Some(queue.into()));
    worker
}

/// Has an engine do the worker's steps. Yields its graphs by name and version, for that engine.
#[allow(clippy::type_complexity, reason = "it is the engine's own key")]
pub fn delegate(
    worker: &mut Worker,
    engine: Arc<dyn Engine>,
) -> Vec<((String, u32), Box<dyn Remote>)> {
    let settings = &mut worker.settings;
    settings.engine = Some(engine);
    let graphs = settings.graphs.iter();
    graphs
        .map(|(name, host)| ((name.clone(), host.version()), host.remote(&settings.threads)))
        .collect()
}

async fn keep_up(
    settings: Arc<WorkerSettings>,
    every: Duration,
    events: Duration,
    threads: Option<Duration>,
) {
    let before =
        |age: Duration| settings.threads.clock_and_rng.now().saturating_sub(millis_of(age));
    for deploy in settings.deploys.values() {
        while let Err(error) = deploy.record(&settings.threads).await {
            tracing::warn!(%error, graph = deploy.graph, "the deploy was not recorded");
            if error.is_unreadable() {
                break;
            }
            tokio::time::sleep(every).await;
        }
    }
    loop {
        tokio::time::sleep(every).await;
        #[cfg(feature = "metrics")]
        {
            let graphs = Vec::from_iter(settings.graphs.keys().map(String::as_str));
            let measured = settings.threads.record_gauges(&graphs).await;
            let _ = measured.inspect_err(|error| tracing::warn!(%error, "the gauges were not set"));
        }
        for graph in settings.graphs.keys() {
            let mut done = settings.threads.drop_events(graph, before(events)).await;
            if let Some(age) = threads {
                done = done.and(settings.threads.delete_idle(graph, before(age)).await);
            }
            let _ = done.inspect_err(|error| tracing::warn!(%error, graph, "upkeep failed"));
        }
        let done = settings.threads.drop_expired().await;
        let _ = done.inspect_err(|error| tracing::warn!(%error, "expired memory was not cleared"));
    }
}
