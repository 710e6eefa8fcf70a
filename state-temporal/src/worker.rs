//! A process that runs tasks and commits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{try_join, try_join_all};
use state_core::__private::{delegate, engine_worker, remote};
use state_core::{Graph, Stored, Threads};
use temporalio_client::WorkflowHistory;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::runtime::Handle;

use crate::activities::Activities;
use crate::workflow::{GraphRun, commit_queue};
use crate::{Error, Temporal, upgrade};

/// How long running tasks get to finish at a shutdown, before they are left to another worker.
const GRACE: Duration = Duration::from_secs(30);

/// Serves a task queue with the graphs that it is given. See [`Temporal::worker`].
///
/// [`Temporal`] has an example.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    temporal: Temporal,
    activities: Activities,
    runners: Vec<state_core::Worker>,
}

/// Stops one of the SDK's workers, also when `run` is dropped. Until then the connection would
/// refuse another worker for its task queue.
struct Stop<F: Fn()>(Handle, F);

impl<F: Fn()> Drop for Stop<F> {
    fn drop(&mut self) {
        let _runtime = self.0.enter();
        (self.1)();
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("graphs", &self.activities.graphs.keys())
            .finish_non_exhaustive()
    }
}

impl Worker {
    pub(crate) fn new(temporal: Temporal, threads: Threads) -> Self {
        let runner = engine_worker(&threads, &temporal.queue(), Arc::new(temporal.clone()));
        let activities = Activities { threads, graphs: Default::default() };
        Self { temporal, activities, runners: vec![runner] }
    }

    /// Adds a graph, with its dependencies. Give a changed graph a new version, and keep the old
    /// one for as long as runs use it.
    pub fn graph<S: Stored>(mut self, name: &str, version: u32, graph: Graph<S>) -> Self {
        let host = remote::host(graph, self.activities.threads.clone());
        self.activities.graphs.insert((name.into(), version), host.into());
        self
    }

    /// Runs this worker of a [`Queue`](state_core::Queue) too, and has Temporal do the steps of its
    /// runs. Requests, timers and signals stay in the store, and work as they do without Temporal.
    pub fn runner(mut self, mut worker: state_core::Worker) -> Self {
        let hosts = delegate(&mut worker, Arc::new(self.temporal.clone()));
        self.activities.graphs.extend(hosts.into_iter().map(|(id, host)| (id, host.into())));
        self.runners.push(worker);
        self
    }

    /// Works until `shutdown` resolves, and then gives running tasks 30 seconds to finish.
    ///
    /// The future is not `Send`, so await it in `main` or on a thread of its own. One connection
    /// serves one worker of a task queue at a time.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let runtime = Runtime::from_current_tokio(Default::default()).map_err(Error::temporal)?;
        let Temporal { client, task_queue, .. } = &self.temporal;
        let serving = |queue: String| {
            let options = WorkerOptions::new(queue).register_activities(self.activities.clone());
            options.graceful_shutdown_period(GRACE)
        };
        let start = |options| {
            temporalio_sdk::Worker::new(&runtime, client.clone(), options).map_err(Error::temporal)
        };
        let tasks = serving(task_queue.clone()).register_workflow::<GraphRun>();
        let mut tasks = start(tasks.map_err(Error::temporal)?.build())?;
        let mut commits = start(serving(commit_queue(task_queue)).build())?;
        let stops =
            [&tasks, &commits].map(|worker| Stop(Handle::current(), worker.shutdown_handle()));
        let stopper = async {
            let shutdown = Box::pin(shutdown).shared();
            let runners = self.runners.into_iter().map(|runner| runner.run(shutdown.clone()));
            let ended = try_join(try_join_all(runners), shutdown.clone().map(Ok)).await;
            drop(stops);
            ended
        };
        // These are large, and in a debug build each copy of this future takes room on the stack.
        let mut working = try_join(Box::pin(tasks.run()), Box::pin(commits.run()));
        let mut stopper = Box::pin(stopper);
        let upgrade = async {
            upgrade::take_over_all(&self.temporal, &self.activities.threads).await;
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            never = Box::pin(upgrade) => match never {},
            ended = &mut working => ended.map(drop).map_err(Error::temporal),
            ended = &mut stopper => working.await.map_err(Error::temporal).and(ended.map(drop).map_err(Error::Run)),
        }
    }

    /// Checks that this release can take over a run in flight, given its history as the SDK's
    /// `fetch_history` exports it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let history = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/history_3.json"));
    /// // What `temporal workflow show --output json` printed for one of your runs.
    /// state_temporal::Worker::replay(history).await?;
    /// # Ok(()) }
    /// ```
    pub async fn replay(history_json: &[u8]) -> Result<(), Error> {
        let history = || WorkflowHistory::from_json(history_json).map_err(Error::temporal);
        if upgrade::older_run(history()?, &Default::default()).await?.is_some() {
            return Ok(());
        }
        let options = WorkflowReplayerOptions::new()
            .register_workflow::<GraphRun>()
            .map_err(Error::temporal)?;
        let replayer = WorkflowReplayer::new(options.build()).map_err(Error::temporal)?;
        replayer.replay_workflow(history()?).await.map_err(Error::temporal)
    }
}
