//! Connecting to Temporal, and starting runs.

use std::time::Duration;

use state_core::__private::{Execution, engine};
use state_core::{Run, State, Stored, Thread, ThreadCall, Threads};
use temporalio_client::envconfig::ClientConfigProfile;
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, NamespacedClient};
use temporalio_common::envconfig::ConfigError;

use crate::activities::GraphId;
use crate::{Error, Handle, Worker};

/// A connection to Temporal, and the task queue that runs graphs.
///
#[doc = include_str!("../doc/temporal.md")]
#[derive(Clone)]
pub struct Temporal {
    pub(crate) client: Client,
    pub(crate) task_queue: String,
    pub(crate) heartbeat_timeout: Duration,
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
    /// Workers must have the run's graph under this name and version. For a request with a key, use
    /// a [`Queue`](state_core::Queue) and [`Worker::runner`].
    pub async fn start<S: Stored>(
        &self,
        graph: &str,
        version: u32,
        run: Run<S, ThreadCall<S>>,
    ) -> Result<Handle<S>, Error> {
        let execution = self.execution((graph.into(), version), self.heartbeat_timeout);
        Handle::of_latest(engine::start(run, execution).await?).await
    }

    /// The latest run of this thread, whoever started it.
    pub fn handle<S: State>(&self, thread: &Thread<S>) -> Handle<S> {
        Handle::new(thread.clone())
    }

    /// The name under which this task queue's workers look in the store for due threads.
    pub(crate) fn queue(&self) -> String {
        format!("temporal:{}/{}", self.client.namespace(), self.task_queue)
    }

    pub(crate) fn execution(&self, graph: GraphId, heartbeat_timeout: Duration) -> Execution {
        Execution { queue: self.queue(), graph, heartbeat_timeout: Some(heartbeat_timeout) }
    }
}
