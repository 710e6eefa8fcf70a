//! Starting, answering, watching and cancelling runs.

use std::time::Duration;

use state_core::__private::remote::{self, Cursor};
use state_core::{Answer, Run, State, Stored, Thread, ThreadCall, Threads};
use temporalio_client::envconfig::ClientConfigProfile;
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowStartError,
};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowHandle, WorkflowStartOptions,
};
use temporalio_common::envconfig::ConfigError;
use temporalio_common::error::IncomingError;

use crate::activities::{GraphId, Request};
use crate::workflow::{GraphRun, Phase, Stage, WorkflowState};
use crate::{Error, Worker};

/// A connection to Temporal, and the task queue that runs graphs.
///
#[doc = include_str!("../doc/temporal.md")]
#[derive(Clone)]
pub struct Temporal {
    pub(crate) client: Client,
    pub(crate) task_queue: String,
    heartbeat_timeout: Duration,
}

/// Keeps only the text, since the SDK's error is not `Send`.
fn bad_settings(error: ConfigError) -> Error {
    Error::temporal(error.to_string())
}

impl std::fmt::Debug for Temporal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Temporal").field("task_queue", &self.task_queue).finish_non_exhaustive()
    }
}

impl Temporal {
    /// Connects to a server such as `127.0.0.1:7233`, or over TLS to `https://HOST:PORT`.
    pub async fn connect(address: &str, namespace: &str, task_queue: &str) -> Result<Self, Error> {
        let tls = address.starts_with("https://").then(Default::default);
        let profile = ClientConfigProfile::builder().address(address).maybe_tls(tls).build();
        let connection = profile.try_into().map_err(bad_settings)?;
        Self::open((connection, ClientOptions::new(namespace).build()), task_queue).await
    }

    /// Connects as Temporal's own tools do, by the `TEMPORAL_*` variables and the profile in
    /// `temporal.toml`. Those give the address, the namespace, an API key and the files for mTLS.
    ///
    /// ```ignore,standalone_crate
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// // With `TEMPORAL_ADDRESS=127.0.0.1:7233`, for instance.
    /// let temporal = state_temporal::Temporal::from_env("bookings").await?;
    /// # Ok(()) }
    /// ```
    pub async fn from_env(task_queue: &str) -> Result<Self, Error> {
        let options = ClientOptions::load_from_config(Default::default()).map_err(bad_settings)?;
        Self::open(options, task_queue).await
    }

    async fn open(
        options: (ConnectionOptions, ClientOptions),
        task_queue: &str,
    ) -> Result<Self, Error> {
        let connection = Connection::connect(options.0).await.map_err(Error::temporal)?;
        Ok(Self::new(Client::new(connection, options.1).map_err(Error::temporal)?, task_queue))
    }

    /// Uses your own client.
    ///
    /// ```ignore,standalone_crate
    /// use state_temporal::temporalio_client::envconfig::ClientConfigProfile;
    /// use state_temporal::temporalio_client::{Client, ClientOptions, Connection};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let address = std::env::var("TEST_TEMPORAL")?;
    /// let profile = ClientConfigProfile::builder().address(address).build();
    /// let connection = Connection::connect(profile.try_into()?).await?;
    /// let client = Client::new(connection, ClientOptions::new("default").build())?;
    /// let temporal = state_temporal::Temporal::new(client, "bookings");
    /// # Ok(()) }
    /// ```
    pub fn new(client: Client, task_queue: &str) -> Self {
        Self { client, task_queue: task_queue.into(), heartbeat_timeout: Duration::from_secs(10) }
    }

    /// For runs started here: how long a worker may be silent before its tasks go to another.
    /// It is 10 seconds by default, and at least 1.
    #[must_use]
    pub fn heartbeat_timeout(self, timeout: Duration) -> Self {
        Self { heartbeat_timeout: timeout.max(Duration::from_secs(1)), ..self }
    }

    /// A worker for this task queue, on the store that clients use too.
    pub fn worker(&self, threads: &Threads) -> Worker {
        Worker::new(self.clone(), threads.clone())
    }

    /// Stores a run's input, or a resume's or a fork's settings, and has workers do its steps.
    ///
    /// Workers must have the run's graph under this name and version. If the thread has a workflow
    /// that waits at a pause, that one goes on, with the graph that it was started with.
    pub async fn start<S: Stored>(
        &self,
        graph: &str,
        version: u32,
        run: Run<S, ThreadCall<S>>,
    ) -> Result<Handle<S>, Error> {
        let remote::HandedOver { thread, step_limit, paused } = remote::hand_over(run).await?;
        let at = Cursor { thread: thread.id().into(), step_limit, ..Cursor::default() };
        let stage = if paused { Stage::waiting() } else { Stage::Begin };
        let call = WorkflowState { stage, ..self.call((graph.into(), version), at) };
        let handle = self.handle(&thread);
        loop {
            if self.start_workflow(call.clone()).await? || paused {
                return Ok(handle);
            }
            match handle.workflow.signal(GraphRun::wake, step_limit, Default::default()).await {
                // It ended in between, so another is needed after all.
                Err(WorkflowInteractionError::NotFound(_)) => {}
                woken => return woken.map(|()| handle).map_err(Error::temporal),
            }
        }
    }

    /// The latest run of this thread on this task queue, whoever started it.
    pub fn handle<S: State>(&self, thread: &Thread<S>) -> Handle<S> {
        Handle { thread: thread.clone(), workflow: self.workflow(thread.id()) }
    }

    pub(crate) fn call(&self, graph: GraphId, at: Cursor) -> WorkflowState {
        let (request, heartbeat_timeout) = (Request { graph, at }, self.heartbeat_timeout);
        WorkflowState { request, heartbeat_timeout, ..WorkflowState::default() }
    }

    /// Says whether it started one, which it does not if the thread has one.
    pub(crate) async fn start_workflow(&self, call: WorkflowState) -> Result<bool, Error> {
        let id = self.workflow_id(&call.request.at.thread);
        let options = WorkflowStartOptions::new(self.task_queue.clone(), id).build();
        match self.client.start_workflow(GraphRun::run, call, options).await {
            Ok(_) => Ok(true),
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(false),
            Err(error) => Err(Error::temporal(error)),
        }
    }

    /// Has the thread's workflow look in the store. Says whether it was told, or there is none.
    pub(crate) async fn nudge(&self, thread: &str) -> bool {
        let sent = self.workflow(thread).signal(GraphRun::nudge, (), Default::default()).await;
        matches!(sent, Ok(()) | Err(WorkflowInteractionError::NotFound(_)))
    }

    pub(crate) fn workflow(&self, thread: &str) -> WorkflowHandle<Client, GraphRun> {
        self.client.get_workflow_handle(self.workflow_id(thread))
    }

    fn workflow_id(&self, thread: &str) -> String {
        format!("{}/{thread}", self.task_queue)
    }
}

/// The error that the run itself stopped with, if that is why its workflow failed.
pub(crate) fn run_error(error: &WorkflowGetResultError) -> Option<state_core::Error> {
    let WorkflowGetResultError::Failed(failure) = error else { return None };
    let IncomingError::Application(failure) = &**failure else { return None };
    failure.details().ok().flatten()
}

/// A run on Temporal. Dropping the handle does not stop it.
///
/// [`Temporal`] has an example.
pub struct Handle<S: State> {
    thread: Thread<S>,
    workflow: WorkflowHandle<Client, GraphRun>,
}

impl<S: State> std::fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handle").field(&self.thread).finish()
    }
}

impl<S: Stored> Handle<S> {
    /// Waits for the run's end, through any pauses, and yields its final state.
    pub async fn result(&self) -> Result<S, Error> {
        match self.workflow.get_result(Default::default()).await {
            Ok(step) => Ok(self.thread.state_at(step).await?),
            Err(WorkflowGetResultError::Cancelled { .. }) => {
                Err(remote::cancelled(self.thread.info().await?.steps.end).into())
            }
            Err(error) => {
                let stub = run_error(&error).ok_or_else(|| Error::temporal(error))?;
                Err(remote::fetch_error(&self.thread, stub).await?.into())
            }
        }
    }

    /// Where it stands. This is a query, so a worker must be running.
    pub async fn phase(&self) -> Result<Phase, Error> {
        self.workflow.query(GraphRun::phase, (), Default::default()).await.map_err(Error::temporal)
    }

    /// As [`Journal::answer`](state_core::Journal::answer), and the run goes on at once. The answer
    /// does not pass through Temporal.
    pub async fn answer(&self, question: &str, digest: &str, answer: Answer) -> Result<(), Error> {
        self.thread.answer(question, digest, answer).await?;
        // If this is lost, a worker finds the answer in the store.
        let _ = self.workflow.signal(GraphRun::nudge, (), Default::default()).await;
        Ok(())
    }

    /// Asks it to stop. Finished tasks stay saved, and the thread can be resumed.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.workflow.cancel(Default::default()).await.map_err(Error::temporal)
    }
}
