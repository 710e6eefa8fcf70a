//! Starting, joining and cancelling runs.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Segment, WhenBusy};

use super::run_body::{IfNotExists, OnCompletion, OnDisconnect, RunBody, modes};
use super::run_stream::{Entrance, RunStream};
use super::wait;
use crate::access::identity::Action;
use crate::access::place::Place;
use crate::api_error::{ApiError, Result};
use crate::app::{App, Caller, assistant_id};
use crate::follow::{Follower, Watcher};
use crate::ids;
use crate::request::{Body, Object, Options, Page, idempotency_key};
use crate::routes::signature::{Content, Events, Later, Takes};
use crate::routes::table::{Route, Table};
use crate::run_request::tags_of;
use crate::segment::{self, Label, Mode, RunStatus};
use crate::stream::{self, CancelOnDrop};
use crate::thread::Thread;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn add(table: &mut Table) {
    let start = |path, summary| Route::new(Method::POST, path, summary).header("Idempotency-Key");
    table.add(start("/threads/{thread_id}/runs", "Starts a run"), create);
    table.add(
        start("/threads/{thread_id}/runs/wait", "Starts a run, and waits for its values"),
        create_and_wait,
    );
    table.add(
        start("/threads/{thread_id}/runs/stream", "Starts a run, and streams it"),
        create_and_stream,
    );
    table.add(start("/runs", "Starts a run on a temporary thread"), create);
    table.add(
        start("/runs/wait", "Starts a run on a temporary thread, and waits for its values"),
        create_and_wait,
    );
    table.add(
        start("/runs/stream", "Starts a run on a temporary thread, and streams it"),
        create_and_stream,
    );

    let get = |path, summary| Route::new(Method::GET, path, summary);
    let paged = &[("limit", "integer"), ("offset", "integer"), ("status", "string")];
    table.add(
        get("/threads/{thread_id}/runs", "Lists a thread's runs, the newest first").query(paged),
        list,
    );
    table.add(get("/threads/{thread_id}/runs/{run_id}", "Reads a run"), read);
    let route = get("/threads/{thread_id}/runs/{run_id}/join", "Waits for a run's values");
    table.add(route.query(&[("cancel_on_disconnect", "boolean")]), join);
    let route = get("/threads/{thread_id}/runs/{run_id}/stream", "Joins a run's stream")
        .header("Last-Event-ID");
    table.add(
        route.query(&[("cancel_on_disconnect", "boolean"), ("stream_mode", "string")]),
        join_stream,
    );
    let route =
        Route::new(Method::POST, "/threads/{thread_id}/runs/{run_id}/cancel", "Cancels a run");
    table.add(route.query(&[("wait", "boolean"), ("action", "string")]), cancel);
}

#[derive(Serialize, JsonSchema)]
pub struct Run {
    run_id: String,
    thread_id: String,
    assistant_id: String,
    status: RunStatus,
    /// What the run waits for, if it is `pending` or `running` and no task is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<String>,
    metadata: Object,
    multitask_strategy: &'static str,
    /// The input is not repeated here, since it may have fields that clients are not shown.
    kwargs: Value,
    created_at: String,
    updated_at: String,
}

impl Run {
    pub async fn of(thread: &Thread, segment: &Segment) -> Self {
        let Label { assistant, metadata, tags, modes, subgraphs, .. } = Label::of(segment.label());
        Self {
            run_id: ids::of_segment(segment),
            thread_id: thread.id.clone(),
            assistant_id: assistant
                .unwrap_or_else(|| assistant_id(segment.run.graph.as_deref().unwrap_or_default())),
            status: RunStatus::of(segment),
            waiting: if segment.has_ended() { None } else { thread.waiting(&segment.run).await },
            metadata,
            multitask_strategy: match segment.run.when_busy {
                WhenBusy::Reject => "reject",
                WhenBusy::Interrupt => "interrupt",
                WhenBusy::RollBack => "rollback",
                _ => "enqueue",
            },
            kwargs: json!({ "stream_mode": or_values(modes), "subgraphs": subgraphs, "config": { "tags": tags } }),
            created_at: ids::time(segment.created_at()),
            updated_at: ids::time(segment.updated_at()),
        }
    }
}

fn or_values(modes: Vec<Mode>) -> Vec<Mode> {
    if modes.is_empty() { vec![Mode::Values] } else { modes }
}

/// A request to start a run, on a thread or on none.
struct NewRun {
    caller: Caller,
    thread: Option<String>,
    key: Option<String>,
    body: RunBody,
}

impl Takes for NewRun {
    const BODY: Option<Content> = Body::<RunBody>::BODY;
}

impl FromRequest<Arc<App>> for NewRun {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let (caller, key) =
            (Caller::from_request_parts(&mut parts, app).await?, idempotency_key(&parts.headers)?);
        let thread = Option::<Path<String>>::from_request_parts(&mut parts, app).await;
        let thread = thread.map_err(|why| ApiError::invalid(why.body_text()))?.map(|Path(id)| id);
        let Body(body) = Body::from_request(Request::from_parts(parts, body), app).await?;
        Ok(Self { caller, thread, key, body })
    }
}

impl NewRun {
    async fn start(&self, streams: bool) -> Result<Joined> {
        let Self { caller, key, body, .. } = self;
        let (is_stateless, keeps) =
            (self.thread.is_none(), body.on_completion == Some(OnCompletion::Keep));
        if !is_stateless && body.on_completion == Some(OnCompletion::Delete) {
            return Err(ApiError::unsupported("`on_completion` for a run on a thread"));
        }
        let id = match &self.thread {
            Some(id) => id.clone(),
            None => caller.new_id("run", key.as_deref()).await?,
        };
        let (run_request, mut thread) =
            (body.run_request(caller, &id, key.clone()).await?, caller.look_up(&id).await?);
        if !thread.exists() && (is_stateless || body.if_not_exists == Some(IfNotExists::Create)) {
            ids::parse("a thread", &id)?;
            thread.create(&tags_of(run_request.graph), is_stateless && !keeps).await?;
        }
        thread.must_exist()?;
        let cancels = body.on_disconnect == Some(OnDisconnect::Cancel);
        if cancels {
            thread.permit(Action::Cancel).await?;
        }
        let may_read = thread.may(Action::Read).await?;
        if !may_read
            && (streams
                || body.webhook().is_some()
                || !thread.is_answered_by_role(&run_request).await?)
        {
            return Err(caller.forbidden(Action::Read));
        }
        #[cfg(feature = "webhooks")]
        if let Some((url, key)) = body.webhook().zip(run_request.key.clone())
            && thread.repeated(&run_request).await?.is_none()
        {
            thread.expect_delivery(url, key).await?;
        }
        Ok(Joined { segment: thread.start(&run_request).await?, thread, cancels, may_read })
    }
}

/// A reply, after headers that say where its run is.
type Located<T, const N: usize = 2> = ([(&'static str, String); N], T);

/// A segment that a client is about to follow.
struct Joined {
    thread: Thread,
    segment: Segment,
    /// Whether it is cancelled if the client disconnects.
    cancels: bool,
    /// Whether the caller may read the thread. One who may not can still answer a question that
    /// names their role.
    may_read: bool,
}

impl Joined {
    async fn find(
        caller: &Caller,
        (thread, run): &(String, String),
        options: &Options,
    ) -> Result<Self> {
        let (thread, cancels) =
            (caller.open(thread, Action::Read).await?, options.flag("cancel_on_disconnect")?);
        if cancels {
            thread.permit(Action::Cancel).await?;
        }
        Ok(Self {
            segment: segment::find(&thread.journal, run).await?,
            thread,
            cancels,
            may_read: true,
        })
    }

    /// Where clients learn the run's id, and where they rejoin.
    fn locations(&self, rejoin: &str) -> [(&'static str, String); 2] {
        let run = format!(
            "/threads/{}/runs/{}",
            utf8_percent_encode(&self.thread.id, IN_A_PATH),
            ids::of_segment(&self.segment)
        );
        [("location", format!("{run}/{rejoin}")), ("content-location", run)]
    }

    async fn wait(self, place: Place) -> Result<Located<Later>> {
        let (locations, Self { thread, segment, cancels, may_read }) =
            (self.locations("join"), self);
        let watcher = Watcher::new(&thread, segment).await?;
        let cancel_on_drop = CancelOnDrop::new(&thread.journal, &watcher.segment, cancels);
        Ok((locations, wait::respond(watcher, may_read, cancel_on_drop, place, &thread.id)))
    }

    /// If `modes` is empty, streams in the segment's own modes.
    async fn stream(
        self,
        modes: Vec<Mode>,
        entrance: Entrance,
        place: Place,
    ) -> Result<Located<Events>> {
        let (locations, Self { thread, segment, cancels, .. }) = (self.locations("stream"), self);
        let (label, watcher) = (Label::of(segment.label()), Watcher::new(&thread, segment).await?);
        let cancel_on_drop = CancelOnDrop::new(&thread.journal, &watcher.segment, cancels);
        let modes = if modes.is_empty() { or_values(label.modes) } else { modes };
        let follower = Follower::new(watcher, modes.contains(&Mode::Values), label.subgraphs);
        Ok((
            locations,
            stream::respond(
                RunStream::new(follower, cancel_on_drop, modes, entrance),
                place,
                &thread.id,
            ),
        ))
    }
}

async fn create(new: NewRun) -> Result<Located<Json<Run>, 1>> {
    let joined = new.start(false).await?;
    let [_, location] = joined.locations("");
    let mut run = Run::of(&joined.thread, &joined.segment).await;
    if !joined.may_read {
        // Someone else's answer may have begun the segment, and labelled it.
        (run.metadata, run.kwargs, run.waiting) = (Object::default(), json!({}), None);
    }
    Ok(([location], Json(run)))
}

async fn create_and_wait(new: NewRun) -> Result<Located<Later>> {
    let place = new.caller.admit_stream()?;
    new.start(false).await?.wait(place).await
}

async fn create_and_stream(new: NewRun) -> Result<Located<Events>> {
    let place = new.caller.admit_stream()?;
    new.start(true).await?.stream(new.body.modes()?, Entrance::Start, place).await
}

async fn read(caller: Caller, Path((id, run)): Path<(String, String)>) -> Result<Json<Run>> {
    let thread = caller.open(&id, Action::Read).await?;
    Ok(Json(Run::of(&thread, &segment::find(&thread.journal, &run).await?).await))
}

async fn list(caller: Caller, Path(id): Path<String>, options: Options) -> Result<Json<Vec<Run>>> {
    let (thread, page) = (
        caller.open(&id, Action::Read).await?,
        Page::new(options.get("offset")?, options.get("limit")?)?,
    );
    let status =
        options.get::<String>("status")?.map(|status| RunStatus::deserialize(Value::from(status)));
    let status = status
        .transpose()
        .map_err(|why| ApiError::invalid(format!("`status` was refused: {why}")))?;
    let mut segments = Vec::new();
    for wanted in [page.end(), usize::MAX] {
        let runs = thread.journal.latest_runs(wanted).await?;
        let all = runs.iter().flat_map(|run| run.segments().rev());
        segments = Vec::from_iter(
            all.filter(|segment| {
                !segment.is_gone() && status.is_none_or(|status| status == RunStatus::of(segment))
            })
            .take(page.end()),
        );
        if segments.len() == page.end() || runs.len() < wanted {
            break;
        }
    }
    let mut runs = Vec::new();
    for segment in page.of(segments.iter()) {
        runs.push(Run::of(&thread, segment).await);
    }
    Ok(Json(runs))
}

async fn join(
    caller: Caller,
    Path(ids): Path<(String, String)>,
    options: Options,
) -> Result<Located<Later>> {
    let place = caller.admit_stream()?;
    Joined::find(&caller, &ids, &options).await?.wait(place).await
}

async fn join_stream(
    caller: Caller,
    Path(ids): Path<(String, String)>,
    options: Options,
    headers: HeaderMap,
) -> Result<Located<Events>> {
    let entrance = match headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?").trim()) {
        None | Some("") => Entrance::Now,
        Some("-1" | "-") => Entrance::Start,
        Some(id) => Entrance::After(id.parse().map_err(|_| {
            ApiError::invalid("Last-Event-ID must be the id of an event, or -1 for all")
        })?),
    };
    let mut wanted = Vec::new();
    for given in options.all("stream_mode").filter(|given| !given.is_empty()) {
        wanted.extend(modes(&serde_json::from_str(given).unwrap_or_else(|_| given.into()))?);
    }
    let place = caller.admit_stream()?;
    Joined::find(&caller, &ids, &options).await?.stream(wanted, entrance, place).await
}

async fn cancel(
    caller: Caller,
    Path((id, run)): Path<(String, String)>,
    options: Options,
) -> Result<(StatusCode, Json<Object>)> {
    let (thread, waits) = (caller.open(&id, Action::Cancel).await?, options.flag("wait")?);
    let segment = segment::find(&thread.journal, &run).await?;
    let (handle, place) = (
        thread.journal.run_handle(segment.run.id),
        waits.then(|| caller.admit_stream()).transpose()?,
    );
    let was_unfinished = match options.get::<String>("action")?.as_deref() {
        None | Some("interrupt") => handle.cancel_segment(segment.number).await?,
        Some("rollback") => handle.roll_back_segment(segment.number).await?,
        Some(_) => return Err(ApiError::invalid("`action` must be `interrupt` or `rollback`")),
    };
    if !was_unfinished {
        return Err(ApiError::missing(format_args!("unfinished run {run}")));
    }
    let Some(_place) = place else { return Ok((StatusCode::ACCEPTED, Json::default())) };
    Watcher::new(&thread, segment).await?.until_ended().await?;
    Ok((StatusCode::OK, Json::default()))
}
