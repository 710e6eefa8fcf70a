//! A thread's state: reading it, its history, and edits.

use axum::Json;
use axum::extract::Path;
use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{Approvers, END, Entry, START, Start};

use super::snapshot::{Checkpoint, Snapshot};
use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::files::Upload;
use crate::front_end::Offer;
use crate::hosted::Edit;
use crate::ids::Point;
use crate::json_list::JsonList;
use crate::request::{Body, Fields, NothingElse, Options, Page};
use crate::routes::table::{Route, Table};
use crate::thread::{Thread, ThreadStatus};

/// How far back an edit looks for the node that last ran.
const LOOK_BACK: u64 = 8;

pub fn add(table: &mut Table) {
    let (get, post) = (
        |path, summary| Route::new(Method::GET, path, summary),
        |path, summary| Route::new(Method::POST, path, summary),
    );
    table.add(
        get("/threads/{thread_id}/state", "Reads a thread's state")
            .query(&[("subgraphs", "boolean")]),
        latest,
    );
    table.add(
        get("/threads/{thread_id}/state/{checkpoint_id}", "Reads a thread's state at a checkpoint")
            .query(&[("subgraphs", "boolean")]),
        by_id,
    );
    table.add(
        post("/threads/{thread_id}/state/checkpoint", "Reads a thread's state at a checkpoint"),
        by_checkpoint,
    );
    table.add(
        post("/threads/{thread_id}/state", "Writes to a thread's state as one of its nodes"),
        edit,
    );
    table.add(
        post("/threads/{thread_id}/history", "Lists a thread's states, the newest first"),
        history,
    );
}

/// Only the latest checkpoint has tasks whose subgraphs are under way.
async fn read(thread: &Thread, point: Option<Point>, with_subgraphs: bool) -> Result<Snapshot> {
    let mut snapshot = thread.snapshot_with_files(point).await?;
    if with_subgraphs && point.is_none_or(|point| point.step() == thread.last_step()) {
        thread.add_subgraphs(&mut snapshot).await?;
    }
    Ok(snapshot)
}

async fn latest(
    caller: Caller,
    Path(id): Path<String>,
    options: Options,
) -> Result<Json<Snapshot>> {
    read(&caller.open(&id, Action::Read).await?, None, options.flag("subgraphs")?).await.map(Json)
}

async fn by_id(
    caller: Caller,
    Path((id, checkpoint)): Path<(String, String)>,
    options: Options,
) -> Result<Json<Snapshot>> {
    let thread = caller.open(&id, Action::Read).await?;
    read(&thread, Some(Point::parse(&checkpoint)?), options.flag("subgraphs")?).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
struct WhichState {
    subgraphs: Option<bool>,
    checkpoint: Option<Checkpoint>,
    #[serde(flatten)]
    _rest: NothingElse,
}

async fn by_checkpoint(
    caller: Caller,
    Path(id): Path<String>,
    Body(mut which): Body<WhichState>,
) -> Result<Json<Snapshot>> {
    let thread = caller.open(&id, Action::Read).await?;
    let namespace = which
        .checkpoint
        .as_mut()
        .and_then(|at| at.checkpoint_ns.take())
        .filter(|namespace| !namespace.is_empty());
    let point = Checkpoint::point_among(&id, &which.checkpoint, None)?;
    let snapshot =
        read(&thread, point, namespace.is_some() || which.subgraphs == Some(true)).await?;
    let Some(namespace) = namespace else { return Ok(Json(snapshot)) };
    snapshot
        .into_inner(&namespace)
        .map(Json)
        .ok_or_else(|| ApiError::missing("such subgraph under way"))
}

#[derive(Deserialize, JsonSchema)]
struct WhichHistory {
    /// 1 by default.
    limit: Option<u32>,
    /// A checkpoint, its id, or a config with it as `configurable`.
    before: Option<Value>,
    /// With an id, the history ends there.
    checkpoint: Option<Checkpoint>,
    #[serde(flatten)]
    _rest: NothingElse,
}

async fn history(
    caller: Caller,
    Path(id): Path<String>,
    Body(which): Body<WhichHistory>,
) -> Result<JsonList<Snapshot>> {
    let (thread, page) =
        (caller.open(&id, Action::Read).await?, Page::new(None, which.limit.or(Some(1)))?);
    let before = match &which.before {
        None => None,
        Some(Value::String(before)) => Some(Point::parse(before)?),
        Some(before) => {
            let before = Checkpoint::deserialize(before.get("configurable").unwrap_or(before));
            Checkpoint::point_among(
                &id,
                [&before.map_err(|why| {
                    ApiError::invalid(format!("`before` is no checkpoint: {why}"))
                })?],
                None,
            )?
        }
    };
    let (steps, last) = (
        thread.info.as_ref().map_or(0..0, |info| info.steps.clone()),
        Checkpoint::point_among(&id, &which.checkpoint, None)?,
    );
    let (before_end, last_end) = (
        before.map(|point| point.step().unwrap_or(0)),
        last.map(|point| point.step().map_or(0, |step| step + 1)),
    );
    let end = before_end.into_iter().chain(last_end).fold(steps.end, u64::min);
    let with_root = steps.contains(&0) && before != Some(Point::Root) && end < page.limit as u64;
    thread.snapshots(end.saturating_sub(page.limit as u64).max(steps.start)..end, with_root).await
}

#[derive(Deserialize, JsonSchema)]
struct StateEdit {
    values: Option<Fields>,
    /// By default the node that last ran, with no right to a field that has an owner.
    as_node: Option<String>,
    checkpoint: Option<Checkpoint>,
    checkpoint_id: Option<String>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Serialize, JsonSchema)]
struct Edited {
    checkpoint: Checkpoint,
    configurable: Checkpoint,
    checkpoint_id: String,
}

impl Edited {
    fn at(thread: &str, point: Point) -> Json<Self> {
        let checkpoint = Checkpoint::of(thread, Some(point));
        Json(Self { configurable: checkpoint.clone(), checkpoint, checkpoint_id: point.id() })
    }
}

async fn edit(
    caller: Caller,
    Path(id): Path<String>,
    Body(edit): Body<StateEdit>,
) -> Result<Json<Edited>> {
    let thread = caller.open(&id, Action::Edit).await?;
    if thread.status() == ThreadStatus::Busy {
        return Err(ApiError::conflict(
            "the thread has a run under way or waiting; wait for it, or cancel it",
        ));
    }
    let unknown = || {
        ApiError::invalid(
            "the thread has no graph of this server; run one on it, or make it with a `graph_id`",
        )
    };
    let graph = thread.graph().await?.ok_or_else(unknown)?;
    let at = Checkpoint::point_among(&id, &edit.checkpoint, edit.checkpoint_id.as_ref())?;
    let mut values = edit.values.unwrap_or_default();
    Offer::take_from(&mut values, graph)?;
    if at == Some(Point::Root) {
        return match graph.first_change(&values, &graph.typed.defaults(), &graph.filter) {
            None => Ok(Edited::at(&id, Point::Root)),
            Some(field) => Err(ApiError::invalid(format!(
                "the first checkpoint has no step to edit; send `{field}` as the input of a run from it"
            ))),
        };
    }
    let at = at.and_then(Point::step);
    if edit.as_node.as_deref() == Some("__end__") {
        if !values.0.is_empty() || at.is_some_and(|step| Some(step) != thread.last_step()) {
            return Err(ApiError::invalid(
                "an edit as `__end__` takes no values, and only the latest checkpoint",
            ));
        }
        return Ok(Edited::at(&id, Point::Step(thread.end_pause(graph, at.is_some()).await?)));
    }
    let earlier = steps_up_to(&thread, at).await?;
    let named = edit.as_node.map(|node| if node == "__start__" { START.into() } else { node });
    let attempt = Attempt::new(&caller.identity, Action::EditAsOwner);
    let as_owner = Attempt { graph: Some(graph.name.clone()), node: named.clone(), ..attempt };
    if let Some(node) = &named
        && (graph.outline.has_rights_of_owner(node, &values)
            || waits_for_others(&thread, node).await?)
    {
        caller.permit(as_owner.clone()).await?;
    }
    let writes = graph.writes(&values, named.as_deref().unwrap_or(START))?;
    // A result is its tool's, so only one who names a node and may stand for it writes one.
    if named.is_none() || !caller.may(as_owner).await {
        thread.check_results(&writes.results, at.map_or(Start::Latest, Start::After)).await?;
    }
    let node = named.map_or_else(|| last_node(&earlier), Ok)?;
    let goto = graph
        .outline
        .node(&node)
        .filter(|node| node.goto)
        .map(|_| last_choice(&earlier, &node))
        .transpose()?;
    Upload::store_all(&writes.uploads, &thread.journal).await?;
    let edit = Edit { by: caller.identity.clone(), node, writes, goto, at };
    match graph.typed.edit(thread.journal.id(), edit).await {
        Ok(step) => Ok(Edited::at(&id, Point::Step(step))),
        Err(error) => Err(thread.filter_of(graph).await?.refusal(error)),
    }
}

/// Whether the node waits at a gate that not just anybody may approve. An edit as it would pass that.
async fn waits_for_others(thread: &Thread, node: &str) -> Result<bool> {
    Ok(thread.pending().await?.iter().any(|question| {
        question.callers.first().unwrap_or(&question.task).node == node
            && question.approvers != Approvers::any()
    }))
}

/// The last few steps that led to this one or the latest, the newest first.
async fn steps_up_to(thread: &Thread, step: Option<u64>) -> Result<Vec<Entry>> {
    let (mut next, mut found) = (step.or(thread.last_step()), Vec::new());
    while let Some(step) = next.filter(|_| (found.len() as u64) < LOOK_BACK) {
        let Some(entry) =
            thread.journal.history(step, 1).await?.pop().filter(|entry| entry.step == step)
        else {
            break;
        };
        next = entry.parent();
        found.push(entry);
    }
    Ok(found)
}

fn last_node(earlier: &[Entry]) -> Result<String> {
    match earlier.iter().map(|entry| &entry.tasks[..]).find(|tasks| !tasks.is_empty()) {
        None => Ok(START.into()),
        Some([task]) => Ok(task.node.clone()),
        Some(_) => Err(ApiError::invalid(
            "several tasks ran last, so say with `as_node` which node the edit stands for",
        )),
    }
}

/// A client cannot say where a node goes that chooses for itself. So it goes where it last went.
fn last_choice(earlier: &[Entry], node: &str) -> Result<Vec<String>> {
    let route =
        earlier.iter().flat_map(|entry| &entry.routes).find(|route| route.from.node == node);
    match route.map(|route| &route.to[..]) {
        None | Some([]) => Ok(vec![END.into()]),
        Some(tasks) if tasks.iter().all(|task| task.item.is_none()) => {
            Ok(tasks.iter().map(|task| task.node.clone()).collect())
        }
        Some(_) => Err(ApiError::invalid(format!(
            "`{node}` chooses its own successor, and its last choice cannot be made again by an edit; edit as another node, or answer the interrupt with an `edit`"
        ))),
    }
}
