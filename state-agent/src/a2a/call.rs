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

/// A unit of the budget that each call lowers by one, so that a loop ends even with no other.
const HOPS: &str = "a2a_hops";
const MAX_HOPS: u64 = 16;

const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_secs(2);

/// The task that a message has begun, or will have.
type Begun = Shared<BoxFuture<'static, Result<Task, A2aError>>>;

/// `key` becomes the id of the message.
pub(super) async fn call(
    client: &Client,
    cx: &NodeContext,
    key: &str,
    request: Value,
) -> NodeResult<A2aReply> {
    let cx = &cx.with_key_prefix("a2a ");
    let mut guard = CancelIfGivenUp { client, cx, begun: None };
    let send = async { Ok(guard.begun.insert(begin(client, cx, key, request)).clone().await?) };
    let first: Task = cx.once("message", send).await?;
    guard.begun = Some(ready(Ok(first.clone())).boxed().shared());

    let (mut task, mut charged, mut answered) = (first, BTreeMap::new(), None);
    for round in 0.. {
        task = next_stop(client, cx, round, task, answered, &charged).await?;
        if task.phase() != Phase::Asking {
            break;
        }
        charged.clone_from(&task.spent);
        answered = questions::answer(client, cx, &format!("{key}-{round}"), round, &task).await?;
        task.status = json!({ "state": "TASK_STATE_WORKING" });
    }
    // A task that wants credentials is not over until it is cancelled.
    guard.begun.take_if(|_| task.state() != "TASK_STATE_AUTH_REQUIRED");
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

/// Waits until the task has stopped, in another status than the one that was `answered`. That is recorded
/// together with the charge for what it has spent beyond `charged`.
async fn next_stop(
    client: &Client,
    cx: &NodeContext,
    round: u32,
    mut task: Task,
    answered: Option<Value>,
    charged: &BTreeMap<String, u64>,
) -> NodeResult<Task> {
    let spent = Mutex::new(BTreeMap::new());
    let wait = async {
        let mut pause = FIRST_LOOK;
        while task.phase() == Phase::Working || answered.as_ref() == Some(&task.status) {
            tokio::time::sleep(pause).await;
            (task, pause) = (client.task(&task.id).await?, LONGEST_LOOK.min(pause * 3 / 2));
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
    cx.once_then(&format!("stop {round}"), wait, charge).await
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
