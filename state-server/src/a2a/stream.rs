//! A segment's events, as those of A2A.

use axum::response::sse::Event;
use serde_json::{Value, json};
use state_core::Error;

use super::rpc::{Code, RpcError, reply};
use super::task::{ANSWER, Task, WORKING};
use crate::follow::{Follower, SegmentEvent};
use crate::stream::Feed;

pub struct TaskStream {
    request_id: Value,
    task: Task,
    follower: Follower,
    has_started: bool,
    /// The message whose text the artifact has so far.
    streamed: Option<String>,
}

impl Feed for TaskStream {
    fn shut_out(message: &str) -> Option<Event> {
        Some(
            Event::default()
                .data(reply(&Value::Null, Err(Code::Internal.error(message))).to_string()),
        )
    }

    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let results = match std::mem::replace(&mut self.has_started, true) {
            false => vec![Ok(json!({ "task": self.task.in_state(WORKING) }))],
            true => match self.follower.next().await? {
                Some((_, event)) => self.tell(event).await?,
                None => return Ok(None),
            },
        };
        let frame = |result| Event::default().data(reply(&self.request_id, result).to_string());
        Ok(Some(results.into_iter().map(frame).collect()))
    }
}

impl TaskStream {
    pub fn new(request_id: Value, task: Task, follower: Follower) -> Self {
        Self { request_id, task, follower, has_started: false, streamed: None }
    }

    async fn tell(&mut self, event: SegmentEvent) -> Result<Vec<Result<Value, RpcError>>, Error> {
        Ok(match event {
            SegmentEvent::Piece { id, text, .. } if !text.is_empty() => {
                // The pieces of a later message replace those of an earlier one.
                let append = self.streamed.replace(id.clone()) == Some(id);
                let artifact = json!({ "artifactId": ANSWER, "parts": [{ "text": text }] });
                vec![Ok(self
                    .update("artifactUpdate", json!({ "artifact": artifact, "append": append })))]
            }
            SegmentEvent::Ended { .. } => {
                self.task.refresh().await?;
                match self.task.describe().await {
                    Ok(task) => self.ending(&task).map(Ok).collect(),
                    Err(error) => vec![Err(error.into())],
                }
            }
            _ => Vec::new(),
        })
    }

    fn ending(&self, task: &Value) -> impl Iterator<Item = Value> {
        let whole = |artifact| {
            self.update(
                "artifactUpdate",
                json!({ "artifact": artifact, "append": false, "lastChunk": true }),
            )
        };
        let status = self.update(
            "statusUpdate",
            json!({ "status": task["status"], "metadata": task["metadata"] }),
        );
        task["artifacts"].get(0).map(whole).into_iter().chain([status])
    }

    fn update(&self, kind: &str, mut update: Value) -> Value {
        (update["taskId"], update["contextId"]) =
            (self.task.id().into(), self.task.thread.id.clone().into());
        json!({ kind: update })
    }
}
