//! All that touches the store or the user's code. Each activity can be repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::__private::remote::{self, Cursor, Found, Progress, Remote, SentAnswer};
use state_core::{Error, Status, Threads};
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answering {
    pub question: String,
    pub digest: String,
    pub answer: SentAnswer,
}

/// The outer error is tried again. The inner one is the run's own, and is not.
type Reply<T> = Result<Result<T, Error>, ActivityError>;

#[derive(Clone)]
pub struct Activities {
    pub threads: Threads,
    /// The task queue, with its namespace.
    pub queue: String,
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

    /// Yields the step, if a cancel came too late to keep it from ending the run.
    #[activity(name = "state.stop")]
    pub async fn stop(
        self: Arc<Self>,
        cx: ActivityContext,
        input: (Cursor, Error),
    ) -> Result<Result<Option<u64>, Error>, ActivityError> {
        let (at, error) = &input;
        attend(cx, async {
            remote::stop(&self.threads, at, error).await?;
            if !matches!(error, Error::Cancelled { .. }) {
                return Ok(None);
            }
            let info = self.threads.journal(&at.thread).info().await?;
            Ok((info.status == Status::Done && info.steps.end == at.step + 1).then_some(at.step))
        })
        .await
    }

    #[activity(name = "state.look")]
    pub async fn look(
        self: Arc<Self>,
        cx: ActivityContext,
        thread: String,
    ) -> Result<Result<Found, Error>, ActivityError> {
        attend(cx, remote::look_or_park(&self.threads, &thread, &self.queue)).await
    }

    #[activity(name = "state.answer")]
    pub async fn answer(
        self: Arc<Self>,
        cx: ActivityContext,
        input: (String, Answering),
    ) -> Result<Result<(), Error>, ActivityError> {
        let (journal, Answering { question, digest, answer }) =
            (self.threads.journal(input.0), input.1);
        let (answer, repeated) = (state_core::Answer::from(answer), cx.info().attempt > 1);
        attend(cx, async {
            // An earlier attempt may have stored this very answer, and lost its reply.
            let is_this = |stored: &state_core::Answer| {
                (&stored.by, &stored.reply) == (&answer.by, &answer.reply)
            };
            let has_it = |q: &state_core::Question| {
                q.id == question
                    && q.digest == digest
                    && q.answer.iter().chain(&q.approvals).any(is_this)
            };
            if repeated && journal.questions().await?.iter().any(has_it) {
                return Ok(());
            }
            journal.answer(&question, &digest, answer.clone()).await
        })
        .await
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
