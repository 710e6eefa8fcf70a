//! What an operator does to a run: resume it, cancel it, or send it a signal.

use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::Value;
use state_core::RunInfo;

use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::request::{Body, Object};
use crate::thread::Thread;

/// When the run's status was last set, as the page shows it.
#[derive(Deserialize)]
pub struct Seen {
    updated: u64,
}

impl Thread {
    /// A signal stands for an event outside, such as a payment, so whoever has the thread has no right to send one.
    pub fn attempt_to_signal(&self) -> Attempt {
        Attempt {
            graph: self.run_queue.graph.clone(),
            ..Attempt::new(&self.caller.identity, Action::Signal)
        }
    }

    /// A second click, or one on an old page, must not pass a breakpoint or end a wait that nobody has seen.
    async fn run_as_seen(&self, id: u64, seen: &Seen) -> Result<RunInfo> {
        let run = self.journal.run_handle(id).info().await?;
        match run.updated_at == seen.updated {
            true => Ok(run),
            false => Err(ApiError::conflict(
                "the run has moved on since the page showed it; look at it again",
            )),
        }
    }
}

pub async fn resume(
    caller: Caller,
    Path((id, run)): Path<(String, u64)>,
    Body(seen): Body<Seen>,
) -> Result<Json<Object>> {
    let thread = caller.open(&id, Action::Run).await?;
    let mut run = thread.run_as_seen(run, &seen).await?;
    if run.steps.is_empty() || run.is_over() {
        thread.journal.run_handle(run.id).resume().await?;
        return Ok(Json::default());
    }
    if run.graph.is_none() {
        let unhosted = || {
            ApiError::conflict(
                "a program runs this thread directly, so that program has to resume it",
            )
        };
        let graph = thread.graph().await?.ok_or_else(unhosted)?;
        thread.permit_with(Action::Run, graph).await?;
        run = thread
            .unfinished_run(graph)
            .await?
            .ok_or_else(|| ApiError::missing("unfinished run"))?;
    }
    thread.journal.resume_run().only_from(&run).await?;
    Ok(Json::default())
}

pub async fn cancel(caller: Caller, Path((id, run)): Path<(String, u64)>) -> Result<Json<Object>> {
    let run = caller.open(&id, Action::Cancel).await?.journal.run_handle(run);
    if run.info().await?.is_over() {
        return Err(ApiError::conflict("that run is over already; look at the thread again"));
    }
    run.cancel().await?;
    Ok(Json::default())
}

#[derive(Deserialize)]
pub struct Signal {
    name: String,
    #[serde(flatten)]
    seen: Seen,
    value: Value,
}

pub async fn signal(
    caller: Caller,
    Path((id, run)): Path<(String, u64)>,
    Body(signal): Body<Signal>,
) -> Result<Json<Object>> {
    let thread = caller.open(&id, Action::Read).await?;
    caller.permit(thread.attempt_to_signal()).await?;
    let run = thread.run_as_seen(run, &signal.seen).await?;
    // One wait gets one signal, whoever else has its page open. A second would be kept for a later wait.
    let wait = format!("from the console, for run {} as of {}", run.id, run.updated_at);
    thread.journal.signal(&signal.name, &wait, signal.value).await?;
    Ok(Json::default())
}
