//! Puts what a remote task asks before a person, and sends on the answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{NodeContext, NodeResult};

use super::client::Client;
use super::task::{Task, part};
use crate::model::is_first_time;

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A question of a task on `state-server`, as its reviewer here sees it.
#[derive(Serialize, Deserialize)]
struct RemoteQuestion {
    agent: String,
    interrupt: String,
    digest: String,
    key: Value,
    payload: Value,
    /// Why it is asked again.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    reopened: Value,
}

/// Yields the status that it has answered, or `None` if it has only let time pass.
pub(super) async fn answer(
    client: &Client,
    cx: &NodeContext,
    message_id: &str,
    round: u32,
    task: &Task,
) -> NodeResult<Option<Value>> {
    let (said, key) = (task.said(), format!("question {round}"));
    let send = async |content| Ok(reply(client, message_id, task, content).await?);
    // The next attempt goes on with the task, now that someone has been told.
    let send_once = async |content| -> NodeResult {
        let is_taken: bool = cx.once(&format!("answer {round}"), send(content)).await?;
        match is_taken || !is_first_time(cx, &format!("late answer {round}")).await? {
            true => Ok(()),
            false => Err(client
                .error("had gone on before the answer from here came, and did not take that")
                .into()),
        }
    };
    let Some(interrupts) = said.data.iter().find_map(|data| data["interrupts"].as_array()) else {
        let given: Value = cx
            .ask(&key, json!({ "agent": client.name(), "message": said.text, "data": said.data }))
            .await?;
        return send_once(given).await.map(|()| Some(task.status.clone()));
    };
    // A gate that says who must approve is for the other side's own people, and so is a breakpoint.
    let Some(own) = interrupts
        .iter()
        .find(|asked| asked["value"].get("approvers").is_none() && asked["value"]["digest"] != "")
    else {
        cx.sleep(&key, LONGEST_SLEEP.min(Duration::from_secs(1 << round.min(12)))).await?;
        return Ok(None);
    };
    let (id, value) = (&own["id"], &own["value"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (interrupt, digest) = (text(id), text(&value["digest"]));
    let question = RemoteQuestion {
        agent: client.name(),
        interrupt: interrupt.clone(),
        digest: digest.clone(),
        key: value["key"].clone(),
        payload: value["payload"].clone(),
        reopened: value["reopened"].clone(),
    };
    if value["kind"] != "approval" {
        let answer = match cx.ask::<Value>(&key, question).await {
            Err(state_core::Error::Declined { reason, .. }) => {
                json!({ "digest": digest, "approve": false, "reason": reason })
            }
            given => json!({ "digest": digest, "value": given? }),
        };
        send_once(json!({ interrupt: answer })).await?;
    } else {
        match cx.approve(&key, question).await? {
            Ok(approved) => {
                let approve = |shown: RemoteQuestion, _| send(json!({ shown.interrupt: { "digest": shown.digest, "approve": true } }));
                // If it comes late, the task has done no more than was approved.
                cx.redeem(approved, approve).await?;
            }
            Err(rejected) => send_once(json!({ interrupt: { "digest": digest, "approve": false, "reason": rejected.to_string() } })).await?,
        }
    }
    Ok(Some(task.status.clone()))
}

/// Says whether it was taken. It is not if the task has moved on, as when someone over there has answered first.
async fn reply(
    client: &Client,
    message_id: &str,
    task: &Task,
    content: Value,
) -> Result<bool, super::A2aError> {
    let message = json!({ "messageId": message_id, "role": "ROLE_USER", "taskId": task.id, "contextId": task.context, "parts": [part(content)] });
    match client
        .send(json!({ "message": message, "configuration": { "returnImmediately": true } }))
        .await
    {
        Err(error) if client.task(&task.id).await?.status == task.status => Err(error),
        sent => Ok(sent.is_ok()),
    }
}
