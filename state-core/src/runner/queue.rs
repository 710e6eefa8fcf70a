//! Handing runs to workers.

use std::marker::PhantomData;
use std::time::SystemTime;

use futures_util::future::{BoxFuture, try_join3};
use serde::Serialize;

use super::handle::RunHandle;
use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_queue::{CancelRequest, RunQueue};
use crate::journal::runs::{RunInfo, RunStatus, WhenBusy};
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::RunOptions;
use crate::schema::json;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::session::request::Request;
use crate::session::traces::begin_trace;
use crate::store::clock_and_rng::millis;
use crate::store::contract::{Acquire, Status};
use crate::store::rows::RowChanges;

/// How many requests may wait on one thread.
const MAX_QUEUED: usize = 1_000;

/// Takes requests for the graph that [`Worker`](crate::Worker)s serve under one name. It needs the
/// state's type and not the graph, and is cheap to clone.
///
/// ```
/// use state_core::prelude::*;
/// use state_core::{Queue, Worker};
///
/// #[derive(State, Clone, Default)]
/// struct Counter {
///     #[reducer(sum)]
///     clicks: u32,
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let graph = Graph::<Counter>::builder().node("n", async |_, _| Ok(()));
/// # let graph = graph.edge(START, "n").edge("n", END).build()?;
/// let threads = Threads::in_memory();
/// tokio::spawn(Worker::new(&threads).graph("counter", graph).run(std::future::pending()));
///
/// let queue = Queue::<Counter>::new(&threads, "counter");
/// queue.submit("ana", counter::Clicks(1)).key("click-1").await?;
/// let again = queue.submit("ana", counter::Clicks(1)).key("click-1").await?;
/// assert_eq!(again.result::<Counter>().await?.clicks, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Queue<S> {
    threads: Threads,
    graph: String,
    capacity: Option<usize>,
    version: Option<u32>,
    state: PhantomData<fn() -> S>,
}

impl<S: Stored> Queue<S> {
    /// The queue of the graph with this name.
    pub fn new(threads: &Threads, graph: impl Into<String>) -> Self {
        Self {
            threads: threads.clone(),
            graph: graph.into(),
            capacity: None,
            version: None,
            state: PhantomData,
        }
    }

    /// Refuses a request while this many wait for the graph, on all threads together. Requests that
    /// come at the same moment can go a little past it. One thread never has more than 1,000.
    #[must_use]
    pub fn capacity(self, requests: usize) -> Self {
        Self { capacity: Some(requests), ..self }
    }

    /// Says which [version](crate::Migration::to_version) of the graph its inputs are written for.
    /// Otherwise that is taken to be the newest version that a worker has served.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// A request to run the thread on this input. Await it to store it.
    pub fn submit(&self, thread: impl Into<String>, input: impl Writes<S>) -> Submission {
        let journal = self.threads.journal(thread);
        let run = RunInfo::new(journal.id(), Some(&self.graph), self.threads.clock_and_rng.now());
        let mut request = Request::new(&Output::of(input), RunOptions::default());
        if let Ok(request) = &mut request {
            request.version = self.version;
        }
        Submission { journal, run, request, capacity: self.capacity }
    }

    /// Leaves to workers the unfinished run of a thread that was run directly, and yields it.
    /// A new request does that too.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a call holds the thread.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/refund.rs"));
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let threads = Threads::in_memory();
    /// refunds().thread(&threads, "order-7").run(refund::Cents(240)).await?;
    ///
    /// let queue = state_core::Queue::<Refund>::new(&threads, "refunds");
    /// assert!(queue.adopt("order-7").await?.is_some(), "its paused run is now the workers'");
    /// # Ok(()) }
    /// ```
    pub async fn adopt(&self, thread: impl Into<String>) -> Result<Option<RunHandle>, Error> {
        let journal = self.threads.journal(thread);
        Ok(adopt(&journal, &self.graph).await?.map(|id| journal.run_handle(id)))
    }
}

async fn adopt(journal: &Journal, graph: &str) -> Result<Option<u64>, Error> {
    let (holding, info) = journal.hold(Acquire::default()).await?;
    let adopted = journal.adopt(&holding.lease, &info, graph).await;
    holding.end(adopted).await
}

/// A request that is stored when it is awaited. It then yields the handle of its run.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/refund.rs"));
/// use state_core::{Queue, RunStatus, WhenBusy};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let queue = Queue::<Refund>::new(&Threads::in_memory(), "refunds").capacity(10_000).version(1);
/// let in_an_hour = SystemTime::now() + Duration::from_secs(3600);
/// let run = queue
///     .submit("order-7", refund::Cents(240))
///     .key("click-1")
///     .caller("ana")
///     .when_busy(WhenBusy::Reject)
///     .not_before(in_an_hour)
///     .deadline(in_an_hour + Duration::from_secs(60))
///     .budget("tokens", 50_000)
///     .step_limit(20)
///     .await?;
/// assert_eq!(run.info().await?.status, RunStatus::Queued);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a request is not stored until it is awaited"]
pub struct Submission {
    pub(super) journal: Journal,
    pub(super) run: RunInfo,
    pub(super) request: Result<Request, Error>,
    pub(super) capacity: Option<usize>,
}

impl Submission {
    /// The same key twice on a thread is one run, and both callers get its handle.
    ///
    /// The same key with another input, caller or graph is an [`Error::KeyReused`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.run.key = Some(key.into());
        self
    }

    /// What to do if the thread has an unfinished run. By default the request waits its turn.
    pub fn when_busy(mut self, policy: WhenBusy) -> Self {
        self.run.when_busy = policy;
        self
    }

    /// Delays the run. Until then, later requests go before it.
    pub fn not_before(mut self, time: SystemTime) -> Self {
        self.run.not_before = Some(millis(time));
        self
    }

    /// As [`Run::caller`](crate::Run::caller).
    pub fn caller(mut self, caller: impl Serialize) -> Self {
        match json::send(&caller) {
            Ok(caller) => {
                return self.with_run_options(|run_options| run_options.caller = Some(caller));
            }
            Err(reason) => self.request = Err(Error::unstorable("the caller", reason)),
        }
        self
    }

    /// As [`Run::budget`](crate::Run::budget).
    pub fn budget(self, unit: impl Into<String>, limit: u64) -> Self {
        self.with_run_options(|run_options| _ = run_options.budget.insert(unit.into(), limit))
    }

    /// As [`Run::deadline`](crate::Run::deadline).
    pub fn deadline(self, at: SystemTime) -> Self {
        self.with_run_options(|run_options| run_options.deadline = Some(millis(at)))
    }

    /// As [`Run::step_limit`](crate::Run::step_limit).
    pub fn step_limit(self, steps: u32) -> Self {
        self.with_run_options(|run_options| run_options.step_limit = Some(steps))
    }

    fn with_run_options(mut self, change: impl FnOnce(&mut RunOptions)) -> Self {
        let _ = self.request.as_mut().map(|request| change(&mut request.run_options));
        self
    }

    async fn store(mut self) -> Result<RunHandle, Error> {
        self = self.with_run_options(begin_trace);
        let (journal, request) = (&self.journal, self.request.as_ref().map_err(Error::clone)?);
        let known = async || match &self.run.key {
            Some(key) => request.run_with_key(journal, key).await,
            None => Ok(None),
        };
        loop {
            let (run_queue, id, ()) =
                try_join3(RunQueue::read(journal), known(), journal.check_key()).await?;
            if let Some(id) = id {
                return self.share(id).await;
            }
            if let Err(refusal) = self.check_room(&run_queue).await {
                // What fills the queue may be this very request, sent twice at once.
                return self.share(known().await?.ok_or(refusal)?).await;
            }
            let mut run = self.run.clone();
            if journal.change(enqueue(&run_queue, &mut run, request)?).await? {
                return Ok(journal.run_handle(run.id));
            }
        }
    }

    /// The handle of the run that has this request's key already.
    async fn share(&self, id: u64) -> Result<RunHandle, Error> {
        let (journal, first) = (&self.journal, self.journal.run_info(id).await?);
        match (&first.graph, &self.run.graph) {
            (Some(_), own) if first.graph != *own => {
                return Err(Error::KeyReused {
                    thread: first.thread,
                    key: self.run.key.clone().unwrap_or_default(),
                });
            }
            (None, Some(graph)) if !first.is_over => match adopt(journal, graph).await {
                // Its first caller is still at work on it.
                Err(Error::Busy { .. }) => {}
                adopted => _ = adopted?,
            },
            _ => {}
        }
        Ok(journal.run_handle(id))
    }

    async fn check_room(&self, run_queue: &RunQueue) -> Result<(), Error> {
        let (thread, threads) = (self.journal.id(), &self.journal.threads);
        if self.run.when_busy == WhenBusy::Reject && self.is_busy(run_queue).await? {
            return Err(Error::RunInProgress { thread: thread.into() });
        }
        if run_queue.queue.len() >= MAX_QUEUED {
            return Err(Error::QueueFull { what: format!("thread {thread:?}"), limit: MAX_QUEUED });
        }
        match self.capacity.zip(self.run.graph.as_deref()) {
            Some((limit, graph)) if threads.count(List::Queued(graph), limit).await? >= limit => {
                Err(Error::QueueFull { what: format!("the graph {graph:?}"), limit })
            }
            _ => Ok(()),
        }
    }

    async fn is_busy(&self, run_queue: &RunQueue) -> Result<bool, Error> {
        let now = self.journal.threads.clock_and_rng.now();
        if run_queue.queue.iter().any(|run| run.is_ready(now)) {
            return Ok(true);
        }
        if let Some(run) = &run_queue.current {
            return Ok(run.status != RunStatus::Failed);
        }
        let info = self.journal.store()?.thread(self.journal.id()).await.map_err(Error::store)?;
        Ok(info.is_some_and(|info| matches!(info.status, Status::Running | Status::Paused)))
    }
}

/// The changes that put a run at the end of its thread's queue.
pub(super) fn enqueue(
    run_queue: &RunQueue,
    run: &mut RunInfo,
    request: &Request,
) -> Result<RowChanges, Error> {
    let (graph, now) = (run.graph.clone().unwrap_or_default(), run.submitted_at);
    let mut changes = run_queue.admit(run, &graph, request.run_options.caller_name(), now)?;
    request.take_key(run, &mut changes)?;
    changes.set(&keys::numbered(keys::INPUTS, run.id), request, None)?;
    changes.set_run(run)?;
    if matches!(run.when_busy, WhenBusy::Interrupt | WhenBusy::RollBack) {
        CancelRequest::MakeWayFor(run.id).add_to(&mut changes, run.not_before.unwrap_or(0))?;
    }
    Ok(changes)
}

impl IntoFuture for Submission {
    type Output = Result<RunHandle, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.store())
    }
}
