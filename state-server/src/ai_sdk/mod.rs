//! The one route of the AI SDK's `useChat`.

mod input;
mod stream;

use axum::extract::Path;
use axum::http::{HeaderMap, Method};
use serde_json::json;

use self::input::ChatInput;
use self::stream::ChatStream;
use crate::access::identity::Action;
use crate::api_error::Result;
use crate::app::Caller;
use crate::follow::{Follower, Watcher};
use crate::request::{Body, idempotency_key};
use crate::routes::signature::Events;
use crate::routes::table::{Route, Table};
use crate::run_request::{RunRequest, tags_of};
use crate::stream::{CancelOnDrop, respond};

const PROTOCOL: [(&str, &str); 1] = [("x-vercel-ai-ui-message-stream", "v1")];

pub fn add(table: &mut Table) {
    let route =
        Route::new(Method::POST, "/ai-sdk/{graph}", "Runs a graph for the AI SDK's useChat");
    table.add(route.header("Idempotency-Key"), run);
}

async fn run(
    caller: Caller,
    Path(graph): Path<String>,
    headers: HeaderMap,
    Body(sent): Body<ChatInput>,
) -> Result<([(&'static str, &'static str); 1], Events)> {
    let (place, (assistant, graph)) = (caller.admit_stream()?, caller.assistant(&graph).await?);
    let (mut thread, mut run_request) =
        (caller.look_up(&sent.id).await?, RunRequest::new(graph, None, None)?);
    thread.create(&tags_of(graph), false).await?;
    thread.permit_with(Action::Read, graph).await?;
    run_request.keyed(idempotency_key(&headers)?, || {
        json!([caller.identity.name, sent.messages, sent.settings])
    });
    let segment = match thread.repeated(&run_request).await? {
        Some(segment) => segment,
        None => {
            (run_request.work, run_request.settings) =
                (sent.work(&thread, graph).await?, sent.settings.clone());
            assistant.apply_to(&mut run_request);
            thread.start(&run_request).await?
        }
    };
    // `stop()` only closes the connection.
    let cancel_on_drop =
        CancelOnDrop::new(&thread.journal, &segment, thread.may(Action::Cancel).await?);
    let follower = Follower::new(Watcher::new(&thread, segment).await?, true, false);
    Ok((
        PROTOCOL,
        respond(ChatStream::new(follower, cancel_on_drop, sent.open_reply()), place, &thread.id),
    ))
}
