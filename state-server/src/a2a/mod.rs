//! Each graph as an agent of A2A 1.0, over JSON-RPC.

mod card;
mod message;
mod rpc;
mod stream;
mod task;

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::{RunStatus, Segment};

use self::message::Sent;
use self::rpc::{Code, RpcError, RpcRequest, reply};
use self::stream::TaskStream;
use self::task::Task;
use crate::access::identity::Action;
use crate::access::place::{LOST_ACCESS, Place};
use crate::api_error::ApiError;
use crate::app::Caller;
use crate::follow::{Follower, Watcher};
use crate::hosted::Hosted;
use crate::request::Raw;
use crate::routes::signature::JsonOrEvents;
use crate::routes::table::{Route, Table};
use crate::stream::{respond, respond_later};

/// How long a cancel waits for its run to stop. After that its reply has the task as it stands.
const STOP_WITHIN: Duration = Duration::from_secs(10);

pub fn add(table: &mut Table) {
    let card = |path| Route::new(Method::GET, path, "Gives the A2A card of a graph");
    table.add(card("/a2a/{graph}/.well-known/agent-card.json"), card::of_graph);
    table.add(card("/a2a/.well-known/agent-card.json"), card::of_only_graph);
    table.add(card("/.well-known/agent-card.json"), card::of_only_graph);
    for path in ["/a2a/{graph}", "/a2a/{graph}/"] {
        let route = Route::new(
            Method::POST,
            path,
            "Takes a request of A2A, and streams if its method does",
        );
        table.add(route, serve);
    }
}

#[derive(Deserialize)]
struct Named {
    id: String,
}

async fn serve(
    caller: Caller,
    Path(graph): Path<String>,
    headers: HeaderMap,
    body: Raw<RpcRequest>,
) -> Result<JsonOrEvents, ApiError> {
    let graph = caller.app.graph(&graph)?;
    Ok(JsonOrEvents(match RpcRequest::parse(&body.0) {
        Ok(request) => dispatch(&caller, graph, &headers, &request)
            .await
            .unwrap_or_else(|error| error.respond(&request.id)),
        Err(error) => error.respond(&Value::Null),
    }))
}

async fn dispatch(
    caller: &Caller,
    graph: &Hosted,
    headers: &HeaderMap,
    request: &RpcRequest,
) -> Result<Response, RpcError> {
    if headers
        .get("a2a-version")
        .is_some_and(|version| !version.is_empty() && !version.as_bytes().starts_with(b"1.0"))
    {
        return Err(Code::Version.error("this server speaks A2A 1.0"));
    }
    let (id, named) = (request.id.clone(), async || {
        Task::open(caller, graph, &request.params::<Named>()?.id).await
    });
    let result = match &*request.method {
        "SendMessage" => {
            let sent: Sent = request.params()?;
            let place = (!sent.configuration.return_immediately)
                .then(|| caller.admit_stream())
                .transpose()?;
            let (task, segment) = sent.deliver(caller, graph, headers).await?;
            match place {
                Some(place) => return Ok(when_stopped(id, task, segment, place)),
                None => json!({ "task": task.describe().await? }),
            }
        }
        "SendStreamingMessage" => {
            let place = caller.admit_stream()?;
            let (task, segment) = request.params::<Sent>()?.deliver(caller, graph, headers).await?;
            return follow(id, task, segment, place).await;
        }
        "SubscribeToTask" => {
            let (place, task) = (caller.admit_stream()?, named().await?);
            if task.has_ended() {
                return Err(Code::Unsupported.error("the task has ended; read it with `GetTask`"));
            }
            let segment = task.segment()?;
            return follow(id, task, segment, place).await;
        }
        "GetTask" => named().await?.describe().await?,
        "CancelTask" => cancel(named().await?).await?,
        "ListTasks" => {
            return Err(
                Code::Unsupported.error("tasks cannot be listed; search `/threads` instead")
            );
        }
        "GetExtendedAgentCard" => {
            return Err(Code::NoExtendedCard.error("there is only the one card"));
        }
        other if other.contains("PushNotification") => {
            return Err(Code::NoPushNotifications.error("this server sends no push notifications"));
        }
        other => {
            return Err(Code::NoSuchMethod.error(format!("A2A 1.0 has no method {other:.80?}")));
        }
    };
    Ok(Json(reply(&id, Ok(result))).into_response())
}

fn when_stopped(id: Value, mut task: Task, segment: Segment, place: Place) -> Response {
    let shut_out = place.until_shut_out(Some(task.thread.id.clone()));
    let stopped = async move {
        Watcher::new(&task.thread, segment).await?.until_ended().await?;
        task.refresh().await?;
        Ok(json!({ "task": task.describe().await? }))
    };
    respond_later(async move {
        let result = tokio::select! {
            biased;
            () = shut_out => Err(Code::Internal.error(LOST_ACCESS)),
            result = stopped => result,
        };
        Ok(reply(&id, result))
    })
    .0
}

async fn follow(
    id: Value,
    task: Task,
    segment: Segment,
    place: Place,
) -> Result<Response, RpcError> {
    let follower = Follower::new(Watcher::new(&task.thread, segment).await?, false, false);
    let thread = task.thread.id.clone();
    Ok(respond(TaskStream::new(id, task, follower), place, &thread).0)
}

async fn cancel(mut task: Task) -> Result<Value, RpcError> {
    task.thread.permit(Action::Cancel).await?;
    let mut watch = task.thread.journal.watch();
    if !task.has_ended() {
        task.thread.journal.run_handle(task.run.id).cancel().await?;
    }
    let stopped = async {
        while task.refresh().await.map(|()| !task.has_ended())? {
            watch.changed().await;
        }
        Ok::<_, RpcError>(())
    };
    tokio::time::timeout(STOP_WITHIN, stopped).await.unwrap_or(Ok(()))?;
    if task.has_ended() && task.run.status != RunStatus::Cancelled {
        return Err(Code::NotCancelable.error("the task has ended already"));
    }
    Ok(task.describe().await?)
}
