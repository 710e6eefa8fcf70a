//! The refund gate as a service on loopback: `server [--db FILE] [--port N]`.
//!
//! | Request | Does |
//! |---|---|
//! | `POST /threads/ID` with `{"order"}` | submits a run, once for each order, and replies with its id |
//! | `GET /threads/ID/runs/RUN/events` | follows it as server-sent events, from `Last-Event-ID` on |
//! | `GET /pending` | lists the calls that wait for approval |
//! | `POST /threads/ID/answers` with `{"question", "digest", "by", "reject"?}` | answers one |
//!
//! Everything is in the store before it is acknowledged, so a restart loses nothing. It has no
//! authentication: a real one takes `by` from the session.

#[path = "refund/graph.rs"]
mod graph;
#[path = "refund/world.rs"]
mod world;

use std::path::PathBuf;
use std::time::Duration;

use axum::extract::{Path, State as With};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use futures_util::StreamExt;
use serde::Deserialize;
use state_core::prelude::*;
use state_core::{Error, Question, Queue, WhenBusy, Worker};

use graph::{Refund, refund};

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "refunds.db")]
    db: PathBuf,
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

#[derive(Clone)]
struct App {
    threads: Threads,
    queue: Queue<Refund>,
}

struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0 {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::RunInProgress { .. } | Error::AnswerRefused { .. } => StatusCode::CONFLICT,
            Error::Invalid(_) | Error::Unstorable { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.to_string()).into_response()
    }
}

#[derive(Deserialize)]
struct Start {
    order: String,
}

async fn start(
    With(app): With<App>,
    Path(id): Path<String>,
    Json(Start { order }): Json<Start>,
) -> Result<impl IntoResponse, Refusal> {
    let request = app.queue.submit(id, refund::Order(order.clone())).key(order);
    Ok((StatusCode::ACCEPTED, Json(request.when_busy(WhenBusy::Reject).await?.id())))
}

async fn follow(
    With(app): With<App>,
    Path((id, run)): Path<(String, u64)>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let run = app.threads.journal(id).run_handle(run);
    run.info().await?;
    let seen = headers.get("last-event-id").and_then(|id| id.to_str().ok());
    let seen = seen.filter(|id| !id.is_empty()).map(str::parse).transpose()?;
    let events = run.events(seen).map(|next| {
        let (position, event) = next?;
        anyhow::Ok(Event::default().id(position.to_string()).json_data(event)?)
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

async fn pending(With(app): With<App>) -> Result<Json<Vec<Question>>, Refusal> {
    let open = app.threads.pending(None, usize::MAX).await?;
    Ok(Json(open.into_iter().filter(Question::is_pending).collect()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    question: String,
    digest: String,
    by: String,
    reject: Option<String>,
}

async fn answer(
    With(app): With<App>,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> Result<StatusCode, Refusal> {
    let answer = match reply.reject {
        Some(reason) => Answer::reject(reply.by, reason),
        None => Answer::approve(reply.by),
    };
    app.threads.journal(&id).answer(&reply.question, &reply.digest, answer).await?;
    Ok(StatusCode::ACCEPTED)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let threads = Threads::new(state_store::Sqlite::open(&options.db)?)
        .lease_duration(Duration::from_secs(2));
    let graph = graph::graph(world::World::new(options.db.with_added_extension("world"))?)?;
    let worker = Worker::new(&threads).graph("refund", graph);
    let routes = Router::new()
        .route("/threads/{id}", post(start))
        .route("/threads/{id}/runs/{run}/events", get(follow))
        .route("/threads/{id}/answers", post(answer))
        .route("/pending", get(pending))
        .with_state(App { queue: Queue::new(&threads, "refund"), threads });
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", options.port)).await?;
    println!("http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        drained = worker.run(async { drop(tokio::signal::ctrl_c().await) }) => drained?,
    }
    Ok(())
}
