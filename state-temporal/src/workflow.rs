//! The one workflow, which does a run's steps until it pauses or ends. It is replayed, so it holds
//! ids only, and does everything through activities.
//!
//! `tests/history_3.json` is a recorded run. A change here that breaks its replay would also break
//! runs in flight, and needs `patched`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::__private::remote::{
    Cursor, Progress, cancelled, ends_every_task, kind_behind, merge_errors,
};
use state_core::Error;
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, ApplicationFailure, ContinueAsNewOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
    WorkflowTermination,
};

use crate::activities::{Activities, Request};

/// Temporal advises no more than this many pending activities.
const MAX_IN_FLIGHT: usize = 500;

/// Far below the server's limit of 51,200 events, so that a replay stays quick.
const MAX_EVENTS: u32 = 4_000;

/// The longest wait between two tries at giving up the lease.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// All that the workflow knows. It is the input too, so it carries over a continue-as-new.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkflowState {
    pub request: Request,
    pub heartbeat_timeout: Duration,
    pub stage: Stage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Begin,
    Tasks(Step),
    Pause,
    /// The lease is given up.
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// Those not yet started, the last first.
    todo: Vec<(String, Range<usize>)>,
    lanes: usize,
    /// For each node with a cap of its own, how many more of its tasks may be in flight.
    turns: BTreeMap<String, usize>,
    waiting: bool,
    error: Option<(usize, Error)>,
}

impl Step {
    /// The task, if it is all that stands between the step and its commit.
    fn only_task(&self) -> Option<(&str, usize)> {
        let [(node, run)] = &self.todo[..] else { return None };
        (run.len() == 1 && !self.waiting && self.error.is_none()).then_some((node, run.start))
    }

    /// The next task whose node has a turn free.
    fn start_task(&mut self) -> Option<(String, usize)> {
        let at = self.todo.iter().rposition(|(node, _)| self.turns.get(node) != Some(&0))?;
        let (node, run) = &mut self.todo[at];
        let (node, task) = (node.clone(), run.next()?);
        if run.start == run.end {
            self.todo.remove(at);
        }
        self.turns.entry(node.clone()).and_modify(|free| *free -= 1);
        Some((node, task))
    }
}

#[workflow]
pub struct GraphRun {
    call: WorkflowState,
}

type Cx = WorkflowContext<GraphRun>;

#[workflow_methods]
impl GraphRun {
    #[init]
    fn new(_: &WorkflowContextView, call: WorkflowState) -> Self {
        Self { call }
    }

    #[run(name = "state.steps")]
    pub async fn run(cx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        let cx = &*cx;
        loop {
            let stage = cx.state_mut(|run| std::mem::take(&mut run.call.stage));
            match advance(cx, stage).await {
                Ok(Stage::Ended) => return Ok(()),
                Ok(next) => cx.state_mut(|run| run.call.stage = next),
                Err(error) => return stop(cx, error).await,
            }
            if is_long(cx) && !cx.cancellation_token().is_cancelled() {
                let state = cx.state(|run| run.call.clone());
                cx.continue_as_new(state, ContinueAsNewOptions::default())?;
            }
        }
    }
}

async fn advance(cx: &Cx, stage: Stage) -> Result<Stage, Error> {
    let request = || cx.state(|run| run.call.request.clone());
    match stage {
        Stage::Begin => {
            let token = cx.uuid4();
            cx.state_mut(|run| run.call.request.at.token = token);
            match flatten(
                cx,
                cx.execute_activity(Activities::begin, request(), uncancellable(cx, "begin")).await,
            ) {
                Err(Error::Busy { .. }) => Ok(Stage::Ended),
                progress => Ok(follow(cx, progress?)),
            }
        }
        // An activity's trip through the server is most of what a step costs, and this saves one.
        Stage::Tasks(ref step) if let Some((node, task)) = step.only_task() => {
            let reply = cx.execute_activity(Activities::step, (request(), task), options(cx, node));
            Ok(flatten(cx, reply.await)?
                .map_or(Stage::Pause, |progress| follow_commit(cx, progress)))
        }
        Stage::Tasks(step) => match run_tasks(cx, step).await {
            step if !step.todo.is_empty() => Ok(Stage::Tasks(step)),
            Step { error: Some((_, error)), .. } => Err(error),
            Step { waiting: true, .. } => Ok(Stage::Pause),
            _ => {
                let progress = flatten(
                    cx,
                    cx.execute_activity(Activities::commit, request(), uncancellable(cx, "commit"))
                        .await,
                )?;
                Ok(follow_commit(cx, progress))
            }
        },
        Stage::Pause => {
            flatten(
                cx,
                cx.execute_activity(Activities::pause, request(), uncancellable(cx, "pause")).await,
            )?;
            Ok(Stage::Ended)
        }
        Stage::Ended => Ok(Stage::Ended),
    }
}

fn follow_commit(cx: &Cx, progress: Progress) -> Stage {
    cx.state_mut(|run| run.call.request.at.committed += 1);
    follow(cx, progress)
}

fn follow(cx: &Cx, progress: Progress) -> Stage {
    match progress {
        Progress::Paused => Stage::Pause,
        Progress::Done(_) => Stage::Ended,
        Progress::Step { step, mut tasks, waiting, cap, node_caps, began } => {
            cx.state_mut(|run| {
                (run.call.request.at.step, run.call.request.at.began) = (step, began)
            });
            tasks.reverse();
            Stage::Tasks(Step {
                todo: tasks,
                lanes: cap.unwrap_or(usize::MAX).min(MAX_IN_FLIGHT),
                turns: node_caps,
                waiting,
                error: None,
            })
        }
    }
}

/// Each lane runs one task after another. They stop early when the history is long.
async fn run_tasks(cx: &Cx, step: Step) -> Step {
    let lanes = step.lanes.min(step.todo.iter().map(|(_, run)| run.len()).sum());
    let (request, step) = (cx.state(|run| run.call.request.clone()), RefCell::new(step));
    let next = || step.borrow_mut().start_task();
    let lane = async |_| {
        while let Some((node, task)) = next() {
            let ended = flatten(
                cx,
                cx.execute_activity(Activities::task, (request.clone(), task), options(cx, &node))
                    .await,
            );
            let step = &mut *step.borrow_mut();
            step.turns.entry(node).and_modify(|free| *free += 1);
            match ended {
                Ok(finished) => step.waiting |= !finished,
                Err(error) => {
                    if ends_every_task(&error) {
                        step.todo.clear();
                    }
                    merge_errors(&mut step.error, task, error);
                }
            }
            if is_long(cx) {
                break;
            }
        }
    };
    join_all((0..lanes).map(lane)).await;
    step.into_inner()
}

/// Stores why the run stopped, and gives up the lease.
async fn stop(cx: &Cx, error: Error) -> WorkflowResult<()> {
    let at: Cursor = cx.state(|run| run.call.request.at.clone());
    // The lease never expires, so this is tried for as long as it takes, also after a cancel.
    let mut options = uncancellable(cx, "stop");
    options.retry_policy = Some(RetryPolicy::builder().maximum_interval(LONGEST_BACKOFF).build());
    // If that could not be stored, the worker that attends to this workflow stores its failure.
    let _stored = cx.execute_activity(Activities::stop, (at, error.clone()), options).await?;
    if cx.cancellation_token().is_cancelled() {
        return Err(WorkflowTermination::Cancelled { details: None });
    }
    let failure = ApplicationFailure::builder(error.to_string())
        .type_name(kind_behind(&error))
        .non_retryable(true)
        .details(error);
    Err(failure.build().into())
}

fn is_long(cx: &Cx) -> bool {
    cx.history_length() > MAX_EVENTS || cx.continue_as_new_suggested()
}

/// Where all activities but tasks go, so that long tasks cannot take every slot from them.
pub fn commit_queue(task_queue: &str) -> String {
    format!("{task_queue}.commits")
}

/// These attempts are for dead workers and store failures. A node's own retries are within one.
fn options(cx: &Cx, summary: &str) -> ActivityOptions {
    let retries = RetryPolicy::builder()
        .initial_interval(Duration::from_millis(200))
        .maximum_interval(Duration::from_secs(20));
    ActivityOptions::with_start_to_close_timeout(Duration::from_secs(365 * 24 * 3600))
        .heartbeat_timeout(cx.state(|run| run.call.heartbeat_timeout))
        .retry_policy(retries.maximum_attempts(12).build())
        .summary(summary[..summary.floor_char_boundary(100)].to_owned())
        .build()
}

/// What takes or gives up the lease runs to its end, so that a cancel cannot overtake it.
fn uncancellable(cx: &Cx, summary: &str) -> ActivityOptions {
    let mut options = options(cx, summary);
    options.task_queue = Some(commit_queue(cx.task_queue()));
    options.cancellation_token = Some(WorkflowCancellationToken::new());
    options
}

fn flatten<T>(
    cx: &Cx,
    reply: Result<Result<T, Error>, ActivityExecutionError>,
) -> Result<T, Error> {
    reply.unwrap_or_else(|failure| {
        if cx.cancellation_token().is_cancelled() {
            return Err(cancelled(cx.state(|run| run.call.request.at.step)));
        }
        let causes =
            std::iter::successors(Some(&failure as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Err(Error::Store(format!("an activity failed every attempt: {cause}").into()))
    })
}
