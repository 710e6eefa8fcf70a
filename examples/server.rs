//! The refund gate as a service on loopback: `server [--db FILE] [--port N]`.
//!
//! | Request | Does |
//! |---|---|
//! | `POST /threads/ID` with `{"order"}` | starts a run |
//! | `GET /threads/ID/events` | follows it: one server-sent event for each step and each status |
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
use futures_util::stream;
use serde::Deserialize;
use state_core::prelude::*;
use state_core::{Control, Error, EventKind, Question, Status};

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
    graph: Graph<Refund>,
    threads: Threads,
    control: Control,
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
            Error::Busy { .. } | Error::PendingWork { .. } | Error::AnswerRefused { .. } => {
                StatusCode::CONFLICT
            }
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
    Json(body): Json<Start>,
) -> Result<StatusCode, Refusal> {
    let mut events = app
        .graph
        .thread(&app.threads, id)
        .run(refund::Order(body.order))
        .control(&app.control)
        .stream();
    // The first event comes once the input is stored, or refused.
    if let Some(EventKind::Stopped { error, .. }) = events.next().await.map(|event| event.kind) {
        return Err(error.into());
    }
    tokio::spawn(events.finish());
    Ok(StatusCode::ACCEPTED)
}

/// Reads the journal, not a live run, so it works from any process and from `Last-Event-ID` on.
async fn follow(
    With(app): With<App>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let journal = app.threads.journal(id);
    journal.info().await?;
    let seen = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse::<u64>().ok());
    let events = stream::try_unfold(
        (seen.map_or(0, |step| step.saturating_add(1)), None),
        move |(from, told)| {
            let journal = journal.clone();
            async move {
                while told != Some(Status::Done) {
                    let status = journal.info().await?.status;
                    if let Some(entry) = journal.history(from, 1).await?.pop() {
                        let event = Event::default()
                            .event("step")
                            .id(entry.step.to_string())
                            .json_data(&entry)?;
                        return Ok(Some((event, (entry.step + 1, told))));
                    } else if told != Some(status) {
                        return Ok(Some((
                            Event::default().event("status").data(status.to_string()),
                            (from, Some(status)),
                        )));
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                anyhow::Ok(None)
            }
        },
    );
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

async fn pending(With(app): With<App>) -> Result<Json<Vec<Question>>, Refusal> {
    Ok(Json(
        app.threads.pending(None, 1_000).await?.into_iter().filter(Question::is_pending).collect(),
    ))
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
    app.resume(id);
    Ok(StatusCode::ACCEPTED)
}

impl App {
    fn resume(&self, id: String) {
        tokio::spawn(
            self.graph.thread(&self.threads, id).resume().control(&self.control).into_future(),
        );
    }

    /// Resumes runs whose process died or was drained, and those answered from elsewhere.
    async fn sweep(&self) -> Result<(), Error> {
        for info in self
            .threads
            .list(Some(Status::Running), None, 1_000)
            .await?
            .into_iter()
            .filter(|info| !info.held)
        {
            self.resume(info.id);
        }
        for info in self.threads.list(Some(Status::Stopped), None, 1_000).await? {
            let stops = self.threads.journal(&info.id).view(None).await?.stops;
            if stops.last().is_some_and(|stop| stop.kind == "drained") {
                self.resume(info.id);
            }
        }
        for question in self
            .threads
            .pending(None, 1_000)
            .await?
            .into_iter()
            .filter(|question| !question.is_pending())
        {
            if self.threads.journal(&question.thread).info().await?.status == Status::Paused {
                self.resume(question.thread);
            }
        }
        Ok(())
    }

    async fn sweep_for_ever(&self) {
        loop {
            if let Err(error) = self.sweep().await {
                eprintln!("{error}");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let threads = Threads::new(state_store::Sqlite::open(&options.db)?)
        .lease_duration(Duration::from_secs(2));
    let graph = graph::graph(world::World::new(options.db.with_added_extension("world"))?)?;
    let app = App { graph, threads, control: Control::new() };
    let routes = Router::new()
        .route("/threads/{id}", post(start))
        .route("/threads/{id}/events", get(follow))
        .route("/threads/{id}/answers", post(answer))
        .route("/pending", get(pending))
        .with_state(app.clone());
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", options.port)).await?;
    println!("http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        () = app.sweep_for_ever() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    // Steps under way get a moment to commit. Whatever is left, the next process resumes.
    app.control.drain();
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(())
}
