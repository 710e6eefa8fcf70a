//! Does the steps of a run: one workflow from each start or resume to the next pause.

use futures::future::BoxFuture;
use state_core::__private::Execution;
use state_core::__private::engine::Engine;
use state_core::__private::remote::Cursor;
use state_core::Error;
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowStartError,
};
use temporalio_client::{Client, WorkflowExecutionStatus, WorkflowHandle, WorkflowStartOptions};
use temporalio_common::error::IncomingError;

use crate::Temporal;
use crate::activities::Request;
use crate::workflow::{GraphRun, Stage, WorkflowState};

/// A runner tries again after this kind of error, and counts the try.
fn unreachable(error: impl std::fmt::Display) -> Error {
    Error::Store(format!("Temporal: {error}").into())
}

/// The error that the run itself stopped with, if that is why its workflow failed.
fn run_error(error: &WorkflowGetResultError) -> Option<Error> {
    let WorkflowGetResultError::Failed(failure) = error else { return None };
    let IncomingError::Application(failure) = &**failure else { return None };
    failure.details().ok().flatten()
}

impl Temporal {
    fn workflow_id(&self, thread: &str) -> String {
        format!("{}/{thread}", self.task_queue)
    }

    fn workflow(&self, thread: &str) -> WorkflowHandle<Client, GraphRun> {
        self.client.get_workflow_handle(self.workflow_id(thread))
    }
}

impl Engine for Temporal {
    fn start<'a>(
        &'a self,
        thread: &'a str,
        execution: &'a Execution,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let at = Cursor { thread: thread.into(), ..Cursor::default() };
        let state = WorkflowState {
            request: Request { graph: execution.graph.clone(), at },
            heartbeat_timeout: execution.heartbeat_timeout.unwrap_or(self.heartbeat_timeout),
            stage: Stage::Begin,
        };
        let options = WorkflowStartOptions::new(self.task_queue.clone(), self.workflow_id(thread));
        Box::pin(async {
            match self.client.start_workflow(GraphRun::run, state, options.build()).await {
                Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
                Err(error) => Err(unreachable(error)),
            }
        })
    }

    fn wait<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async {
            match self.workflow(thread).get_result(Default::default()).await {
                Ok(_) | Err(WorkflowGetResultError::Cancelled { .. }) => Ok(()),
                Err(WorkflowGetResultError::Terminated { .. }) => Err(Error::Invalid(
                    "its workflow was terminated; resume the thread with `take_over`".into(),
                )),
                Err(error) => Err(run_error(&error).unwrap_or_else(|| unreachable(error))),
            }
        })
    }

    fn is_running<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(async {
            match self.workflow(thread).describe(Default::default()).await {
                Ok(found) => Ok(found.status() == WorkflowExecutionStatus::Running),
                Err(WorkflowInteractionError::NotFound(_)) => Ok(false),
                Err(error) => Err(unreachable(error)),
            }
        })
    }

    fn cancel<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async {
            match self.workflow(thread).cancel(Default::default()).await {
                Ok(()) | Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
                Err(error) => Err(unreachable(error)),
            }
        })
    }
}
