//! Takes over the runs whose workflows an earlier release began.
//!
//! Those workflows waited at a pause by themselves, and today's code cannot replay them. All that a
//! run needs is in the store, so it is left to the runner, and its workflow is terminated.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use state_core::__private::engine;
use state_core::Threads;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{
    NamespacedClient, UntypedWorkflow, WorkflowExecution, WorkflowExecutionInfo, WorkflowHandle,
    WorkflowHistory,
};
use temporalio_common::data_converters::{
    DataConverter, SerializationContextData, WorkflowSerializationContext,
};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

use crate::activities::Request;
use crate::{Error, Temporal};

const OLDER_WORKFLOW: &str = "state.run";
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// What is needed of such a workflow's input.
#[derive(Deserialize)]
pub struct OlderRun {
    request: Request,
    heartbeat_timeout: Duration,
}

/// `None` if the history is not that of an earlier release's workflow.
pub async fn older_run(
    mut history: WorkflowHistory,
    converter: &DataConverter,
) -> Result<Option<OlderRun>, Error> {
    let first = history.next().await.transpose().map_err(Error::temporal)?;
    let Some(Attributes::WorkflowExecutionStartedEventAttributes(start)) =
        first.and_then(|event| event.attributes)
    else {
        return Ok(None);
    };
    if start.workflow_type.is_none_or(|kind| kind.name != OLDER_WORKFLOW) {
        return Ok(None);
    }
    let context = SerializationContextData::Workflow(WorkflowSerializationContext::new());
    let input = converter.from_payloads(&context, start.input.unwrap_or_default().payloads);
    input.await.map(Some).map_err(Error::temporal)
}

/// Tries again until none is left on the task queue.
pub async fn take_over_all(temporal: &Temporal, threads: &Threads) {
    while let Err(error) = take_over_listed(temporal, threads).await {
        tracing::warn!(%error, "the workflows of an earlier release are not all taken over yet");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn take_over_listed(temporal: &Temporal, threads: &Threads) -> Result<(), Error> {
    let query = format!("WorkflowType = '{OLDER_WORKFLOW}' AND ExecutionStatus = 'Running'");
    let mut listed = temporal.client.list_workflows(query, Default::default());
    // One thread that fails must not keep the others waiting.
    let mut outcome = Ok(());
    while let Some(workflow) = listed.try_next().await.map_err(Error::temporal)? {
        if workflow.task_queue() == temporal.task_queue {
            outcome = outcome.and(take_over(temporal, threads, &workflow).await);
        }
    }
    outcome
}

/// The store comes first, so that a crash in between leaves the workflow to be found again.
async fn take_over(
    temporal: &Temporal,
    threads: &Threads,
    listed: &WorkflowExecution,
) -> Result<(), Error> {
    let info = WorkflowExecutionInfo::builder()
        .namespace(temporal.client.namespace())
        .workflow_id(listed.id())
        .run_id(listed.run_id())
        .build();
    let workflow = WorkflowHandle::<_, UntypedWorkflow>::new(temporal.client.clone(), info);
    let history = workflow.fetch_history(Default::default());
    let Some(run) = older_run(history, temporal.client.data_converter()).await? else {
        return Ok(());
    };
    // The list lags behind. If another worker has done this, today's workflow may hold the thread.
    let described = workflow.describe(Default::default()).await.map_err(Error::temporal)?;
    if described.status() != temporalio_client::WorkflowExecutionStatus::Running {
        return Ok(());
    }
    let execution = temporal.execution(run.request.graph, run.heartbeat_timeout);
    engine::take_over(&threads.journal(run.request.at.thread), &execution).await?;
    match workflow.terminate(Default::default()).await {
        Ok(()) | Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
        Err(error) => Err(Error::temporal(error)),
    }
}
