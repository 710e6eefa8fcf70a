//! Does the steps of a runner's threads: one workflow from each start or resume to the next pause.

use futures::future::BoxFuture;
use state_core::__private::Engine;
use state_core::__private::remote::Cursor;
use state_core::Error;
use temporalio_client::WorkflowExecutionStatus;
use temporalio_client::errors::{WorkflowGetResultError, WorkflowInteractionError};

use crate::Temporal;
use crate::client::run_error;
use crate::workflow::WorkflowState;

/// A runner tries again after this kind of error, and counts the try.
fn unreachable(error: impl std::fmt::Display) -> Error {
    Error::Store(format!("Temporal: {error}").into())
}

impl Engine for Temporal {
    fn start<'a>(
        &'a self,
        (name, version): (&'a str, u32),
        thread: &'a str,
        step_limit: u32,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let at = Cursor { thread: thread.into(), step_limit, ..Cursor::default() };
        let call = WorkflowState { leaves_at_pause: true, ..self.call((name.into(), version), at) };
        Box::pin(async { self.start_workflow(call).await.map(drop).map_err(unreachable) })
    }

    fn wait<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async {
            match self.workflow(thread).get_result(Default::default()).await {
                Ok(_) | Err(WorkflowGetResultError::Cancelled { .. }) => Ok(()),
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
