//! One durable call: the message, each stop of its task, and a cancel if the call is given up.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use serde_json::{Value, json};
use state_core::{Envelope, NodeContext, NodeResult};

use super::client::Client;
use super::task::{Phase, Task, part};
use super::{A2aError, A2aReply, questions};
use crate::model::is_first_time;

/// A unit of the budget that each call lowers by one, so that a loop ends even with no other.
const HOPS: &str = "a2a_hops";
const MAX_HOPS: u64 = 16;

const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_secs(2);

/// The task that a message has begun, or will have.
type Begun = Shared<BoxFuture<'static, Result<Task, A2aError>>>;

/// What the keys of a call begin with, and that of its first record.
const PREFIX: &str = "a2a ";
const MESSAGE: &str = "message";

pub(super) fn has_begun(cx: &NodeContext) -> bool {
    cx.with_key_prefix(PREFIX).has_recorded(MESSAGE)
}

/// `key` becomes the id of the message.
pub(super) async fn call_once(
    client: &Client,
    cx: &NodeContext,
    key: &str,
    request: Value,
) -> NodeResult<A2aReply> {
    outcome(client, &call(client, cx, key, request).await?)
}

/// For a node. A remote task that has failed cannot go on, so a retry or a resume begins another.
pub(super) async fn call_again_if_failed(
    client: &Client,
    cx: &NodeContext,
    request: Value,
) -> NodeResult<A2aReply> {
    let mut number = 0;
    loop {
        number += 1;
        let cx = cx.with_key_prefix(&format!("try {number} "));
        let (is_earlier, key) = (has_begun(&cx), cx.idempotency_key(MESSAGE));
        let task = call(client, &cx, &key, request.clone()).await?;
        if task.phase() == Phase::Completed {
            return Ok(task.result());
        }
        // An earlier attempt's task may have been cancelled with this very run.
        let is_ours = is_earlier && task.state() == "TASK_STATE_CANCELED";
        if is_first_time(&cx, "failure").await? && !is_ours {
            return outcome(client, &task);
        }
    }
}

fn outcome(client: &Client, task: &Task) -> NodeResult<A2aReply> {
    match task.phase() {
        Phase::Completed => Ok(task.result()),
        _ => Err(client
            .error(format_args!(
                "left its task in the state {}. {}",
                task.state(),
                task.said().text
            ))
            .into()),
    }
}

/// Yields the task as it has ended.
async fn call(client: &Client, cx: &NodeContext, key: &str, request: Value) -> NodeResult<Task> {
    let cx = &cx.with_key_prefix(PREFIX);
    let mut guard = CancelIfGivenUp { client, cx, begun: None };
    let send = async { Ok(guard.begun.insert(begin(client, cx, key, request)).clone().await?) };
    let first: Task = cx.once(MESSAGE, send).await?;
    guard.begun = Some(ready(Ok(first.clone())).boxed().shared());

    let (mut task, mut charged, mut answered, mut stops) = (first, BTreeMap::new(), None, 0);
    for round in 0.. {
        task = next_change(client, cx, round, task, &answered, &charged).await?;
        charged.clone_from(&task.spent);
        match task.phase() {
            Phase::Asking if answered.as_ref() != Some(&task.status) => {
                answered =
                    questions::answer(client, cx, &format!("{key}-{stops}"), stops, &task).await?;
                (task.status, stops) = (json!({ "state": "TASK_STATE_WORKING" }), stops + 1);
            }
            Phase::Asking | Phase::Working => {}
            Phase::Completed | Phase::Failed => break,
        }
    }
    // A task that wants credentials is not over until it is cancelled.
    guard.begun.take_if(|_| task.state() != "TASK_STATE_AUTH_REQUIRED");
    Ok(task)
}

fn begin(client: &Client, cx: &NodeContext, key: &str, request: Value) -> Begun {
    let mut envelope = cx.envelope();
    let hops = envelope.budget.entry(HOPS.into()).or_insert(MAX_HOPS + 1);
    *hops = hops.saturating_sub(1);
    let params = json!({
        "message": { "messageId": key, "role": "ROLE_USER", "parts": [part(request)] },
        "configuration": { "returnImmediately": true },
        "metadata": { Envelope::A2A_EXTENSION: envelope },
    });
    let client = client.clone();
    let send = async move {
        Task::sent(&client.send(params).await?)
            .ok_or_else(|| client.error("answered with neither a task nor a message"))
    };
    send.boxed().shared()
}

/// Waits until the task has spent more than was `charged`, or has stopped in another status than the one
/// that was `answered`. That is recorded together with the charge, so a call that is dropped has paid so far.
async fn next_change(
    client: &Client,
    cx: &NodeContext,
    round: u32,
    mut task: Task,
    answered: &Option<Value>,
    charged: &BTreeMap<String, u64>,
) -> NodeResult<Task> {
    let spent = Mutex::new(BTreeMap::new());
    let wait = async {
        let mut pause = FIRST_LOOK;
        while !task.has_spent_more_than(charged)
            && (task.phase() == Phase::Working || answered.as_ref() == Some(&task.status))
        {
            tokio::time::sleep(pause).await;
            (task, pause) = (client.task(&task.id).await?, LONGEST_LOOK.min(pause * 3 / 2));
        }
        // What was reported once stays spent.
        for (unit, &amount) in charged {
            task.spent
                .entry(unit.clone())
                .and_modify(|spent| *spent = amount.max(*spent))
                .or_insert(amount);
        }
        spent.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&task.spent);
        Ok(task)
    };
    let charge = async {
        let spent = std::mem::take(&mut *spent.lock().unwrap_or_else(PoisonError::into_inner));
        for (unit, total) in spent {
            cx.charge(&unit, total.saturating_sub(charged.get(&unit).copied().unwrap_or(0)))
                .await?;
        }
        Ok(())
    };
    cx.once_then(&format!("change {round}"), wait, charge).await
}

impl Client {
    pub(super) async fn task(&self, id: &str) -> Result<Task, A2aError> {
        let task = self.insist("GetTask", json!({ "id": id, "historyLength": 0 })).await?;
        Task::of(&task).ok_or_else(|| self.error("answered `GetTask` with no task"))
    }
}

/// A call is also dropped for a pause, a timeout or a shutdown. Its task must then go on, for the next attempt.
struct CancelIfGivenUp<'a> {
    client: &'a Client,
    cx: &'a NodeContext,
    begun: Option<Begun>,
}

impl Drop for CancelIfGivenUp<'_> {
    fn drop(&mut self) {
        let Some((begun, runtime)) =
            self.begun.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        let (client, given_up) = (self.client.clone(), self.cx.given_up());
        runtime.spawn(async move {
            given_up.await;
            // A message that is on its way is seen through, since only its reply names the task.
            let id = begun.await?.id;
            client.insist("CancelTask", json!({ "id": id })).await
        });
    }
}
