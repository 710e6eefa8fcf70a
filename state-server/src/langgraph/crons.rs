//! Crons. Each is a schedule on its thread, which has what the client said of it as its note. So one
//! transaction changes both. An entry under the cron's id says which thread that is.

use std::ops::Range;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::extra_row::{self, ExtraRow, Filed};
use state_core::index::newest_first;
use state_core::{START, ScheduleOptions, Start};

use super::run_body::{Config, Durability, Modes, Strategy, modes};
use crate::access::identity::{Action, Identity};
use crate::api_error::{ApiError, Result, if_readable};
use crate::app::{Caller, assistant_id};
use crate::files::Upload;
use crate::ids;
use crate::json_list::JsonList;
use crate::request::{Body, Fields, NothingElse, Object, Page, contains, idempotency_key};
use crate::routes::table::{Route, Table};
use crate::run_request::tags_of;
use crate::segment::Label;
use crate::thread::Thread;

const CRON: &str = "cron";

/// How many are read at once. Each has an input, which can be as large as a body.
const PAGE: usize = 16;

pub fn add(table: &mut Table) {
    let (post, one) =
        (|path, summary| Route::new(Method::POST, path, summary), "/runs/crons/{cron_id}");
    let make = |path, summary| post(path, summary).header("Idempotency-Key");
    table.add(
        make("/runs/crons", "Makes a cron whose runs each begin from the default state"),
        create,
    );
    table.add(make("/threads/{thread_id}/runs/crons", "Makes a cron on a thread"), create);
    table.add(post("/runs/crons/search", "Lists crons, the newest first"), search);
    table.add(post("/runs/crons/count", "Counts crons"), count);
    table.add(Route::new(Method::PATCH, one, "Changes a cron"), patch);
    table.add(Route::new(Method::DELETE, one, "Deletes a cron"), delete);
}

/// With no `thread`, its runs are on a thread with the cron's own id.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Cron {
    id: String,
    thread: Option<String>,
    graph: String,
    pattern: String,
    zone: String,
    input: Vec<(String, Value)>,
    label: Label,
    #[serde(default)]
    settings: Object,
    /// Whoever last chose its graph or its input.
    caller: Option<Identity>,
    enabled: bool,
    created_at: u64,
    updated_at: u64,
}

#[derive(Deserialize, JsonSchema)]
struct CronBody {
    /// A new cron needs it.
    assistant_id: Option<String>,
    /// Cron's five fields. A new cron needs it.
    schedule: Option<String>,
    /// An IANA name; UTC by default.
    timezone: Option<String>,
    input: Option<Fields>,
    metadata: Option<Object>,
    config: Option<Config>,
    context: Option<Object>,
    enabled: Option<bool>,
    /// Only `enqueue`.
    multitask_strategy: Option<Strategy>,
    #[serde(default)]
    #[schemars(with = "Option<Modes>")]
    stream_mode: Value,
    stream_subgraphs: Option<bool>,
    #[serde(rename = "stream_resumable")]
    _stream_resumable: Option<bool>,
    #[serde(rename = "durability")]
    _durability: Option<Durability>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl CronBody {
    async fn apply_to(self, cron: &mut Cron, caller: &Caller) -> Result<()> {
        let config = self.config.unwrap_or_default();
        if !matches!(self.multitask_strategy, None | Some(Strategy::Enqueue)) {
            return Err(ApiError::unsupported(
                "a `multitask_strategy` other than `enqueue` for a cron",
            ));
        } else if config.checkpoint()?.checkpoint_id.is_some() {
            return Err(ApiError::unsupported("a `checkpoint_id` for a cron"));
        }
        if self.assistant_id.is_some()
            || self.input.is_some()
            || !config.settings(self.context.as_ref()).is_empty()
        {
            cron.caller = Some(caller.identity.clone());
        }
        if let Some(name) = self.assistant_id {
            let (assistant, graph) = caller.assistant(&name).await?;
            (cron.graph, cron.settings) = (graph.name.clone(), assistant.settings());
            cron.label.assistant = assistant.saved_id().map(String::from);
        }
        cron.settings.extend(config.settings(self.context.as_ref()));
        let (label, modes) = (config.label(&self.metadata), modes(&self.stream_mode)?);
        cron.label.metadata.extend(label.metadata);
        cron.label.tags = config.tags.unwrap_or(std::mem::take(&mut cron.label.tags));
        cron.label.modes =
            if modes.is_empty() { std::mem::take(&mut cron.label.modes) } else { modes };
        cron.label.subgraphs = self.stream_subgraphs.unwrap_or(cron.label.subgraphs);
        cron.pattern = self.schedule.unwrap_or(std::mem::take(&mut cron.pattern));
        cron.zone = self.timezone.unwrap_or(std::mem::take(&mut cron.zone));
        cron.input = self.input.map_or(std::mem::take(&mut cron.input), |input| input.0);
        cron.label.step_limit = config.recursion_limit.or(cron.label.step_limit);
        (cron.enabled, cron.updated_at) = (self.enabled.unwrap_or(cron.enabled), caller.app.now());
        Ok(())
    }
}

#[derive(Serialize, JsonSchema)]
struct ShownCron {
    cron_id: String,
    assistant_id: String,
    thread_id: Option<String>,
    schedule: String,
    timezone: String,
    payload: Value,
    next_run_date: Option<String>,
    end_time: (),
    enabled: bool,
    metadata: Object,
    created_at: String,
    updated_at: String,
}

struct Current {
    cron: Cron,
    /// That of its schedule, if it has one.
    note: Option<Value>,
    next_at: Option<u64>,
}

impl Cron {
    async fn thread(&self, caller: &Caller) -> Result<Thread> {
        caller.look_up(self.thread.as_ref().unwrap_or(&self.id)).await
    }

    async fn save(&self, caller: &Caller, extra_row: &ExtraRow<Self>) -> Result<bool> {
        Ok(extra_row
            .replace(self, Filed::On(&caller.list("crons"), newest_first(self.created_at)))
            .await?)
    }

    /// The cron as it is now, from its entry. Format 2 changed the entry, and gave a schedule no note.
    async fn current(self, thread: &Thread) -> Result<Current> {
        let schedules = if_readable(thread.journal.schedules().await)?;
        let Some(schedule) =
            schedules.into_iter().flatten().find(|schedule| schedule.name == self.id)
        else {
            return Ok(Current {
                cron: Self { enabled: false, ..self },
                note: None,
                next_at: None,
            });
        };
        let note = &schedule.note;
        let cron = Self::deserialize(note).unwrap_or(Self { enabled: true, ..self });
        Ok(Current { cron, note: Some(note.clone()), next_at: schedule.next_at })
    }

    /// Stores it, in place of the schedule with this note.
    async fn schedule(self, thread: &Thread, replaces: Option<Value>) -> Result<Current> {
        let graph = thread.caller.app.graph(&self.graph)?;
        let mut label = self.label.clone();
        label.metadata.insert("cron_id".into(), json!(self.id));
        let start = if self.thread.is_some() { Start::Latest } else { Start::Afresh };
        let writes = graph.writes(&Fields(self.input.clone()), START)?;
        thread.check_results(&writes.results, start).await?;
        Upload::store_all(&writes.uploads, &thread.journal).await?;
        let submission = graph.typed.submit(thread.journal.id(), &writes)?;
        let mut submission = submission.start(start).label(&label).caller(&self.caller);
        if let Some(settings) = graph.settings(&self.settings)? {
            submission = submission.settings(settings);
        }
        if let Some(limit) = self.label.step_limit {
            submission = submission.step_limit(limit);
        }
        let (note, replaces) = (json!(self), Some(replaces.unwrap_or_default()));
        let options = ScheduleOptions { note, is_disabled: !self.enabled, replaces };
        let next_at =
            submission.every_with(&self.id, &self.pattern, &self.zone, options).await?.next_at;
        Ok(Current { cron: self, note: None, next_at })
    }

    fn show(self, next_at: Option<u64>, caller: &Caller) -> ShownCron {
        let graph = caller.app.graphs.get(&self.graph);
        let input = Object::from_iter(
            self.input
                .into_iter()
                .filter(|(field, _)| graph.is_some_and(|graph| graph.filter.shows(field))),
        );
        let assistant = self.label.assistant.unwrap_or_else(|| assistant_id(&self.graph));
        ShownCron {
            cron_id: self.id,
            assistant_id: assistant.clone(),
            thread_id: self.thread,
            payload: json!({ "assistant_id": assistant, "input": input, "schedule": self.pattern }),
            schedule: self.pattern,
            timezone: self.zone,
            next_run_date: next_at.map(ids::time),
            end_time: (),
            enabled: self.enabled,
            metadata: self.label.metadata,
            created_at: ids::time(self.created_at),
            updated_at: ids::time(self.updated_at),
        }
    }
}

async fn create(
    caller: Caller,
    thread: Option<Path<String>>,
    headers: HeaderMap,
    Body(body): Body<CronBody>,
) -> Result<Json<ShownCron>> {
    if body.assistant_id.is_none() || body.schedule.is_none() {
        return Err(ApiError::invalid("a new cron needs an `assistant_id` and a `schedule`"));
    }
    let id = caller.new_id(CRON, idempotency_key(&headers)?.as_deref()).await?;
    let thread = thread.map(|Path(id)| id);
    let mut cron = Cron {
        id,
        thread,
        zone: "UTC".into(),
        enabled: true,
        created_at: caller.app.now(),
        ..Cron::default()
    };
    body.apply_to(&mut cron, &caller).await?;
    let (graph, mut thread) = (caller.app.graph(&cron.graph)?, cron.thread(&caller).await?);
    graph.writes(&Fields(cron.input.clone()), START)?;
    if cron.thread.is_none() {
        let mut metadata = tags_of(graph);
        metadata.insert("cron_id".into(), json!(cron.id));
        thread.create(&metadata, false).await?;
    }
    thread.must_exist()?;
    let (scheduled, extra_row) = (
        thread.permit_with(Action::Schedule, graph).await,
        ExtraRow::<Cron>::read(&caller.journal(&cron.id)?, CRON).await?,
    );
    let request = |cron: &Cron| {
        json!([
            cron.thread,
            cron.graph,
            cron.pattern,
            cron.zone,
            Fields(cron.input.clone()).sorted()
        ])
    };
    if extra_row.value.as_ref().is_some_and(|earlier| request(earlier) != request(&cron)) {
        return Err(ApiError::invalid(
            "the Idempotency-Key was used for another cron; give each a key of its own",
        ));
    }
    // The entry comes first, so that a crash leaves no schedule that no client can find.
    let (cron, is_new) = match extra_row.value.clone() {
        Some(earlier) => (earlier, false),
        None => (cron.clone(), scheduled.is_ok() && cron.save(&caller, &extra_row).await?),
    };
    let id = cron.id.clone();
    let made = async {
        scheduled?;
        let stored = cron.clone().schedule(&thread, None).await;
        match stored {
            // A request with the same key has made it, and it may have been changed since.
            Err(api_error) if api_error.status == StatusCode::CONFLICT => {
                cron.current(&thread).await
            }
            stored => stored,
        }
    };
    match made.await {
        Ok(Current { cron, next_at, .. }) => Ok(Json(cron.show(next_at, &caller))),
        Err(api_error) if (is_new || thread.is_new) && api_error.status.is_client_error() => {
            caller.journal(&id)?.delete().await?;
            Err(api_error)
        }
        Err(api_error) => Err(api_error),
    }
}

async fn find(caller: &Caller, id: &str) -> Result<(Cron, ExtraRow<Cron>, Thread)> {
    let missing = ApiError::missing(format_args!("cron {}", ids::parse("a cron", id)?));
    let extra_row = ExtraRow::<Cron>::read(&caller.journal(id)?, CRON).await?;
    let Some(cron) = extra_row.value.clone() else { return Err(missing) };
    let thread = cron.thread(caller).await?;
    thread.exists().then_some((cron, extra_row, thread)).ok_or(missing)
}

async fn patch(
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<CronBody>,
) -> Result<Json<ShownCron>> {
    let (entry, _, thread) = find(&caller, &id).await?;
    let Current { mut cron, note, .. } = entry.current(&thread).await?;
    body.apply_to(&mut cron, &caller).await?;
    thread.permit_with(Action::Schedule, caller.app.graph(&cron.graph)?).await?;
    let Current { cron, next_at, .. } = cron.schedule(&thread, note).await?;
    Ok(Json(cron.show(next_at, &caller)))
}

async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let (_, extra_row, thread) = find(&caller, &id).await?;
    thread.permit(Action::Schedule).await?;
    thread.journal.unschedule(&id).await?;
    extra_row.remove().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
struct CronSearch {
    assistant_id: Option<String>,
    thread_id: Option<String>,
    enabled: Option<bool>,
    metadata: Option<Object>,
    offset: Option<u32>,
    limit: Option<u32>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl CronSearch {
    fn matches(&self, cron: &Cron) -> bool {
        self.assistant_id.as_ref().is_none_or(|id| {
            *id == cron.graph
                || *id == assistant_id(&cron.graph)
                || cron.label.assistant.as_ref() == Some(id)
        }) && (self.thread_id.is_none() || self.thread_id == cron.thread)
            && self.enabled.is_none_or(|enabled| enabled == cron.enabled)
            && self
                .metadata
                .as_ref()
                .is_none_or(|metadata| contains(&cron.label.metadata, metadata))
    }

    /// Counts the crons up to the end of `shown`, and lists those within it.
    async fn run(
        &self,
        caller: &Caller,
        shown: Range<usize>,
    ) -> Result<(usize, JsonList<ShownCron>)> {
        let (mut count, mut list, mut after) = (0, JsonList::default(), (0, String::new()));
        loop {
            let (threads, name) = (&caller.app.threads, caller.list("crons"));
            let page =
                extra_row::listed::<Cron>(threads, &name, Some((after.0, &after.1)), PAGE).await?;
            let is_last = page.len() < PAGE;
            for (rank, stored, cron) in page {
                after = (rank, stored);
                let Some(entry) = cron else { continue };
                let thread = entry.thread(caller).await?;
                let Current { cron, next_at, .. } = entry.current(&thread).await?;
                if !thread.exists() {
                    // Its schedule was deleted with its thread.
                    ExtraRow::<Cron>::read(&threads.journal(&after.1), CRON)
                        .await?
                        .remove()
                        .await?;
                } else if self.matches(&cron) && thread.may(Action::Read).await? {
                    if shown.contains(&count) {
                        list.push(&cron.show(next_at, caller))?;
                    }
                    count += 1;
                }
                if count == shown.end {
                    return Ok((count, list));
                }
            }
            if is_last {
                return Ok((count, list));
            }
        }
    }
}

async fn search(caller: Caller, Body(search): Body<CronSearch>) -> Result<JsonList<ShownCron>> {
    let page = Page::new(search.offset, search.limit)?;
    Ok(search.run(&caller, page.offset..page.end()).await?.1)
}

async fn count(caller: Caller, Body(search): Body<CronSearch>) -> Result<Json<usize>> {
    Ok(Json(search.run(&caller, usize::MAX..usize::MAX).await?.0))
}
