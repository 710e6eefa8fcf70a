//! Handing runs to workers.

use std::marker::PhantomData;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::handle::RunHandle;
use crate::error::Error;
use crate::exec::budget::Envelope;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::RunOptions;
use crate::run::{Adopter, Request, Run, Segment, Start, Submit, Submitted, WhenBusy};
use crate::schema::front_end::FrontEnd;
use crate::schema::json;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::session::traces::begin_trace;
use crate::store::clock_and_rng::{millis, real_micros};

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
        let run = Run::new(journal.id(), real_micros(), self.threads.clock_and_rng.now());
        let request = Request::new(&Output::of(input), RunOptions::default(), run.id);
        let submit = request.map(|mut request| {
            request.version = self.version;
            Submit { graph: self.graph.clone(), run, request, capacity: self.capacity }
        });
        Submission { journal, submit }
    }

    /// Leaves to workers the unfinished run of a thread that was run directly, and yields it.
    /// A new request does that too.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a call holds the thread.
    ///
    /// ```
    /// # use {refund_example::*, state_core::prelude::*};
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
        let id = journal.adopt(Adopter::Queue(&self.graph), false).await?;
        Ok(id.map(|id| journal.run_handle(id)))
    }
}

/// A request that is stored when it is awaited. It then yields the handle of its run.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use {refund_example::*, state_core::prelude::*};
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
    pub(super) submit: Result<Submit, Error>,
}

impl Submission {
    /// The same key twice on a thread is one run, and both callers get its handle.
    ///
    /// The same key with another input, caller or graph is an [`Error::KeyReused`].
    pub fn key(self, key: impl Into<String>) -> Self {
        self.with(|submit| submit.run.key = Some(key.into()))
    }

    /// What to do if the thread has an unfinished run. By default the request waits its turn.
    pub fn when_busy(self, policy: WhenBusy) -> Self {
        self.with(|submit| submit.run.when_busy = policy)
    }

    /// Delays the run. Until then, later requests go before it.
    pub fn not_before(self, time: SystemTime) -> Self {
        self.with(|submit| submit.run.not_before = Some(millis(time)))
    }

    /// As [`Run::caller`](crate::Run::caller).
    pub fn caller(self, caller: impl Serialize) -> Self {
        match json::send(&caller) {
            Ok(caller) => self.with_run_options(|run_options| run_options.caller = Some(caller)),
            Err(reason) => Self { submit: Err(Error::unstorable("the caller", reason)), ..self },
        }
    }

    /// As [`Run::settings`](crate::Run::settings).
    pub fn settings(self, settings: impl Serialize) -> Self {
        match json::send(&settings) {
            Ok(settings) => {
                self.with_run_options(|run_options| run_options.settings = Some(settings))
            }
            Err(reason) => Self { submit: Err(Error::unstorable("the settings", reason)), ..self },
        }
    }

    /// Gives the run what its user's page offers.
    pub fn front_end(self, front_end: FrontEnd) -> Self {
        match json::send(&front_end) {
            Ok(_) => {
                self.with_run_options(|run_options| run_options.front_end = Some(front_end.into()))
            }
            Err(reason) => Self { submit: Err(Error::unstorable("the front end", reason)), ..self },
        }
    }

    /// As [`Run::budget`](crate::Run::budget).
    pub fn budget(self, unit: impl Into<String>, limit: u64) -> Self {
        self.with_run_options(|run_options| _ = run_options.budget.insert(unit.into(), limit))
    }

    /// As [`Run::deadline`](crate::Run::deadline).
    pub fn deadline(self, at: SystemTime) -> Self {
        self.with_run_options(|run_options| run_options.deadline = Some(millis(at)))
    }

    /// As [`Run::envelope`](crate::Run::envelope).
    pub fn envelope(self, envelope: Envelope) -> Self {
        self.with_run_options(|run_options| envelope.add_to(run_options))
    }

    /// As [`Run::step_limit`](crate::Run::step_limit).
    pub fn step_limit(self, steps: u32) -> Self {
        self.with_run_options(|run_options| run_options.step_limit = Some(steps))
    }

    /// As [`GraphBuilder::pause_before`](crate::GraphBuilder::pause_before), for this run alone.
    pub fn pause_before(self, node: impl Into<String>) -> Self {
        self.with_run_options(|run_options| run_options.pause_before.push(node.into()))
    }

    /// As [`GraphBuilder::pause_after`](crate::GraphBuilder::pause_after), for this run alone.
    pub fn pause_after(self, node: impl Into<String>) -> Self {
        self.with_run_options(|run_options| run_options.pause_after.push(node.into()))
    }

    /// Says that the input takes back earlier work, as one that removes messages does. As after a fork, the
    /// reviewer of a call is then told if the thread has made an equal one.
    pub fn takes_back(self) -> Self {
        self.with_run_options(|run_options| run_options.takes_back = true)
    }

    /// Says that the input rests on this value of a field, as a [`View`](crate::View) has it. If the field
    /// holds another when the request's turn comes, the run fails with [`Error::Changed`] and writes nothing.
    pub fn if_unchanged(self, field: &str, value: &serde_json::Value) -> Self {
        self.with(|submit| _ = submit.request.rests_on.insert(field.into(), json::digest(value)))
    }

    /// Has the run begin from another state than the latest.
    pub fn start(self, start: Start) -> Self {
        let has_writes =
            self.submit.as_ref().is_ok_and(|submit| !submit.request.writes().is_empty());
        if has_writes && matches!(start, Start::Fork(_)) {
            let why =
                "a fork takes no input; submit `()`, or use `Start::After` to keep the writes";
            return Self { submit: Err(Error::Invalid(why.into())), ..self };
        }
        self.with(|submit| submit.request.start = start)
    }

    /// Gives the run's first [segment](Segment) a value of up to 16 KiB, to read back later.
    pub fn label(self, label: impl Serialize) -> Self {
        match Segment::encode_label(&label) {
            Ok(label) => self.with(|submit| submit.run.segments.label = label),
            Err(error) => Self { submit: Err(error), ..self },
        }
    }

    /// A digest of the client's whole request, for [`Journal::segment_with_key`] to compare.
    pub fn fingerprint(self, digest: impl Into<String>) -> Self {
        self.with(|submit| submit.run.segments.fingerprint = Some(digest.into()))
    }

    /// Has it abandon a run before it that is stopped for a person, as a chat's next message does.
    /// A [rollback](WhenBusy::RollBack) then takes back only the segment that is under way.
    ///
    /// It voids no approval that somebody has given. If the stopped run has one, the request fails
    /// with [`Error::PendingWork`], and if one comes later, the request waits.
    pub fn displace_stopped(self) -> Self {
        self.with(|submit| submit.run.segments.displaces = true)
    }

    fn with_run_options(self, change: impl FnOnce(&mut RunOptions)) -> Self {
        self.with(|submit| change(&mut submit.request.run_options))
    }

    fn with(mut self, change: impl FnOnce(&mut Submit)) -> Self {
        if let Ok(submit) = &mut self.submit {
            change(submit);
        }
        self
    }

    async fn store(self) -> Result<RunHandle, Error> {
        let Self { journal, submit } = self.with_run_options(begin_trace);
        let submit = submit?;
        submit.run.key.as_deref().map_or(Ok(()), Request::check_key)?;
        Ok(journal.run_handle(match journal.apply(&submit).await? {
            Submitted::Run(id) => id,
            Submitted::Direct(id) => {
                match journal.adopt(Adopter::Queue(&submit.graph), false).await {
                    // Its first caller is still at work on it.
                    Ok(_) | Err(Error::Busy { .. }) => id,
                    Err(error) => return Err(error),
                }
            }
        }))
    }
}

impl IntoFuture for Submission {
    type Output = Result<RunHandle, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.store())
    }
}
