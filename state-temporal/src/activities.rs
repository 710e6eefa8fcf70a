//! All that touches the store or the user's code. Each activity can be repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::__private::remote::{self, Cursor, Progress, Remote};
use state_core::{Error, Threads};
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

/// A graph's name and version.
pub type GraphId = (String, u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub graph: GraphId,
    pub at: Cursor,
}

/// The outer error is tried again. The inner one is the run's own, and is not.
type Reply<T> = Result<Result<T, Error>, ActivityError>;

#[derive(Clone)]
pub struct Activities {
    pub threads: Threads,
    pub graphs: HashMap<GraphId, Arc<dyn Remote>>,
}

#[activities]
impl Activities {
    #[activity(name = "state.begin")]
    pub async fn begin(
        self: Arc<Self>,
        cx: ActivityContext,
        request: Request,
    ) -> Result<Result<Progress, Error>, ActivityError> {
        self.attend(cx, &request, self.graph(&request)?.begin(&request.at)).await
    }

    #[activity(name = "state.task")]
    pub async fn task(
        self: Arc<Self>,
        cx: ActivityContext,
        input: (Request, usize),
    ) -> Result<Result<bool, Error>, ActivityError> {
        self.attend(cx, &input.0, self.graph(&input.0)?.run_task(&input.0.at, input.1)).await
    }

    #[activity(name = "state.commit")]
    pub async fn commit(
        self: Arc<Self>,
        cx: ActivityContext,
        request: Request,
    ) -> Result<Result<Progress, Error>, ActivityError> {
        self.attend(cx, &request, self.graph(&request)?.commit(&request.at)).await
    }

    #[activity(name = "state.step")]
    pub async fn step(
        self: Arc<Self>,
        cx: ActivityContext,
        input: (Request, usize),
    ) -> Result<Result<Option<Progress>, Error>, ActivityError> {
        let ((request, task), is_repeat) = (&input, cx.info().attempt > 1);
        self.attend(cx, request, self.graph(request)?.run_and_commit(&request.at, *task, is_repeat))
            .await
    }

    #[activity(name = "state.pause")]
    pub async fn pause(
        self: Arc<Self>,
        cx: ActivityContext,
        request: Request,
    ) -> Result<Result<(), Error>, ActivityError> {
        self.attend(cx, &request, self.graph(&request)?.pause(&request.at)).await
    }

    #[activity(name = "state.stop")]
    pub async fn stop(
        self: Arc<Self>,
        cx: ActivityContext,
        input: (Cursor, Error),
    ) -> Result<Result<(), Error>, ActivityError> {
        attend(cx, remote::stop(&self.threads, &input.0, &input.1)).await
    }
}

impl Activities {
    /// For work that runs the user's code, whose errors stay in the store.
    async fn attend<T>(
        &self,
        cx: ActivityContext,
        request: &Request,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Reply<T> {
        let stowed = async {
            match work.await {
                Err(error) => {
                    Err(remote::stow_error(&self.threads.journal(&request.at.thread), error).await)
                }
                done => done,
            }
        };
        attend(cx, stowed).await
    }

    /// Another worker may have it, so this failure is tried again.
    fn graph(&self, request: &Request) -> Result<&dyn Remote, ActivityError> {
        let (name, version) = &request.graph;
        let missing = || {
            ApplicationFailure::new(format!(
                "this worker has no graph {name:?} at version {version}; register it with `Worker::graph`"
            ))
        };
        Ok(&**self.graphs.get(&request.graph).ok_or_else(missing)?)
    }
}

/// Does the work with heartbeats, which is how a dead worker or a cancel is noticed.
async fn attend<T>(cx: ActivityContext, work: impl Future<Output = Result<T, Error>>) -> Reply<T> {
    let cx = Arc::new(cx);
    // On a task of their own, so that a node that computes for a while is not taken for dead.
    let mut heartbeats = tokio::task::JoinSet::<()>::new();
    heartbeats.spawn({
        let cx = cx.clone();
        async move {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                let _ = cx.record_heartbeat(()).await;
            }
        }
    });
    tokio::select! {
        () = cx.cancelled() => Err(ActivityError::cancelled()),
        result = work => match result {
            Err(error @ Error::Store(_)) => Err(ApplicationFailure::new(error).into()),
            result => Ok(result),
        },
    }
}
