//! Crons. Each is a schedule on its thread, and a record of what the client said of it.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::__private::served::{self, Annex, Course, Filed, Start};
use state_core::START;

use super::run_body::{Config, Durability, Modes, Strategy, modes};
use super::table::{Route, Table};
use crate::app::{Caller, assistant_id};
use crate::identity::{Action, Identity};
use crate::ids;
use crate::json_list::JsonList;
use crate::leg::Label;
use crate::order::{stored_label, tags_of};
use crate::refusal::{Refusal, Result, if_readable};
use crate::request::{Body, Fields, NothingElse, Object, Page, contains, idempotency_key};
use crate::thread::Thread;

const CRON: &str = "cron";

/// How many are read at once. Each has an input, which can be as large as a body.
const PAGE: usize = 16;

pub fn add(table: &mut Table) {
    let (post, one) =
        (|path, summary| Route::new(Method::POST, path, summary), "/runs/crons/{cron_id}");
    let make = |path, summary| {
        post(path, summary).header("Idempotency-Key").takes::<CronBody>().gives::<ShownCron>()
    };
    table.add(
        make("/runs/crons", "Makes a cron whose runs each begin from the default state"),
        create,
    );
    table.add(make("/threads/{thread_id}/runs/crons", "Makes a cron on a thread"), create);
    table.add(
        post("/runs/crons/search", "Lists crons, the newest first")
            .takes::<CronSearch>()
            .gives::<Vec<ShownCron>>(),
        search,
    );
    table.add(
        post("/runs/crons/count", "Counts crons").takes::<CronSearch>().gives::<usize>(),
        count,
    );
    table.add(
        Route::new(Method::PATCH, one, "Changes a cron").takes::<CronBody>().gives::<ShownCron>(),
        patch,
    );
    table.add(Route::new(Method::DELETE, one, "Deletes a cron"), delete);
}

/// It is kept under the cron's id. With no `thread`, its runs are on a thread with that id too.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Cron {
    id: String,
    thread: Option<String>,
    graph: String,
    pattern: String,
    zone: String,
    input: Vec<(String, Value)>,
    label: Label,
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
    fn apply_to(self, cron: &mut Cron, caller: &Caller) -> Result<()> {
        let config = self.config.unwrap_or_default();
        if !matches!(self.multitask_strategy, None | Some(Strategy::Enqueue)) {
            return Err(Refusal::unsupported(
                "a `multitask_strategy` other than `enqueue` for a cron",
            ));
        } else if config.configurable.as_ref().is_some_and(|at| at.checkpoint_id.is_some()) {
            return Err(Refusal::unsupported("a `checkpoint_id` for a cron"));
        }
        if self.assistant_id.is_some() || self.input.is_some() {
            cron.caller = Some(caller.identity.clone());
        }
        if let Some(name) = self.assistant_id {
            cron.graph.clone_from(&caller.app.graph(&name)?.name);
        }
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
        stored_label(&cron.label).map(drop)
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

impl Cron {
    async fn thread(&self, caller: &Caller) -> Result<Thread> {
        caller.look_up(self.thread.as_ref().unwrap_or(&self.id)).await
    }

    async fn save(&self, caller: &Caller, annex: &Annex<Self>) -> Result<bool> {
        Ok(annex
            .replace(self, Filed::On(&caller.list("crons"), (1 << 62) - self.created_at))
            .await?)
    }

    /// Makes the thread's schedule what the record says.
    async fn schedule(&self, thread: &Thread) -> Result<()> {
        let graph = thread.caller.app.graph(&self.graph)?;
        let mut label = self.label.clone();
        label.metadata.insert("cron_id".into(), json!(self.id));
        let course = Course { label: stored_label(&label)?, ..Course::default() };
        let start = if self.thread.is_some() { Start::Latest } else { Start::Afresh };
        let submission = graph
            .typed
            .submit(thread.journal.id(), &graph.writes(&Fields(self.input.clone()), START)?)?;
        let mut submission = served::shaped(submission, start, course).caller(&self.caller);
        if let Some(limit) = self.label.step_limit {
            submission = submission.step_limit(limit);
        }
        if !self.enabled {
            // It is stored only to have its pattern checked, and must not come due meanwhile.
            submission = submission.not_before(SystemTime::now() + Duration::from_secs(86_400));
        }
        submission.every(&self.id, &self.pattern, &self.zone).await?;
        if !self.enabled {
            thread.journal.unschedule(&self.id).await?;
        }
        Ok(())
    }

    async fn show(self, thread: &Thread) -> Result<ShownCron> {
        let schedules = if_readable(thread.journal.schedules().await)?;
        let schedule = schedules.into_iter().flatten().find(|schedule| schedule.name == self.id);
        let graph = thread.caller.app.graphs.get(&self.graph);
        let input = Object::from_iter(
            self.input
                .into_iter()
                .filter(|(field, _)| graph.is_some_and(|graph| graph.lens.shows(field))),
        );
        Ok(ShownCron {
            cron_id: self.id,
            assistant_id: assistant_id(&self.graph),
            thread_id: self.thread,
            payload: json!({ "assistant_id": assistant_id(&self.graph), "input": input, "schedule": self.pattern }),
            schedule: self.pattern,
            timezone: self.zone,
            next_run_date: schedule.and_then(|schedule| schedule.next_at).map(ids::time),
            end_time: (),
            enabled: self.enabled,
            metadata: self.label.metadata,
            created_at: ids::time(self.created_at),
            updated_at: ids::time(self.updated_at),
        })
    }
}

async fn create(
    caller: Caller,
    thread: Option<Path<String>>,
    headers: HeaderMap,
    Body(body): Body<CronBody>,
) -> Result<Json<ShownCron>> {
    if body.assistant_id.is_none() || body.schedule.is_none() {
        return Err(Refusal::invalid("a new cron needs an `assistant_id` and a `schedule`"));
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
    body.apply_to(&mut cron, &caller)?;
    let (graph, mut thread) = (caller.app.graph(&cron.graph)?, cron.thread(&caller).await?);
    graph.writes(&Fields(cron.input.clone()), START)?;
    if cron.thread.is_none() {
        let mut metadata = tags_of(graph);
        metadata.insert("cron_id".into(), json!(cron.id));
        thread.create(&metadata, false).await?;
    }
    thread.must_exist()?;
    let (scheduled, annex) = (
        thread.permit_with(Action::Schedule, graph).await,
        Annex::<Cron>::read(&caller.journal(&cron.id)?, CRON).await?,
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
    if annex.value.as_ref().is_some_and(|earlier| request(earlier) != request(&cron)) {
        return Err(Refusal::invalid(
            "the Idempotency-Key was used for another cron; give each a key of its own",
        ));
    }
    // The record comes first, so that a crash leaves no schedule that no client can find.
    let (cron, is_new) = match annex.value.clone() {
        Some(earlier) => (earlier, false),
        None => (cron.clone(), scheduled.is_ok() && cron.save(&caller, &annex).await?),
    };
    if let Err(refusal) = async { scheduled.map(|()| cron.schedule(&thread))?.await }.await {
        if (is_new || thread.is_new) && refusal.status.is_client_error() {
            caller.journal(&cron.id)?.delete().await?;
        }
        return Err(refusal);
    }
    cron.show(&thread).await.map(Json)
}

async fn find(caller: &Caller, id: &str) -> Result<(Cron, Annex<Cron>, Thread)> {
    let missing = Refusal::missing(format_args!("cron {}", ids::parse("a cron", id)?));
    let annex = Annex::<Cron>::read(&caller.journal(id)?, CRON).await?;
    let Some(cron) = annex.value.clone() else { return Err(missing) };
    let thread = cron.thread(caller).await?;
    thread.exists().then_some((cron, annex, thread)).ok_or(missing)
}

async fn patch(
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<CronBody>,
) -> Result<Json<ShownCron>> {
    let (mut cron, annex, thread) = find(&caller, &id).await?;
    body.apply_to(&mut cron, &caller)?;
    thread.permit_with(Action::Schedule, caller.app.graph(&cron.graph)?).await?;
    cron.schedule(&thread).await?;
    if cron.save(&caller, &annex).await? {
        return cron.show(&thread).await.map(Json);
    }
    match Annex::<Cron>::read(&caller.journal(&id)?, CRON).await?.value {
        Some(winner) => winner.schedule(&thread).await?,
        None => drop(thread.journal.unschedule(&id).await?),
    }
    Err(Refusal::conflict("someone else changed the cron at the same moment; read it again"))
}

async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let (_, annex, thread) = find(&caller, &id).await?;
    thread.permit(Action::Schedule).await?;
    thread.journal.unschedule(&id).await?;
    annex.remove().await?;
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
        self.assistant_id
            .as_ref()
            .is_none_or(|id| *id == cron.graph || *id == assistant_id(&cron.graph))
            && (self.thread_id.is_none() || self.thread_id == cron.thread)
            && self.enabled.is_none_or(|enabled| enabled == cron.enabled)
            && self
                .metadata
                .as_ref()
                .is_none_or(|metadata| contains(&cron.label.metadata, metadata))
    }

    /// Counts the crons up to the end of `shown`, and lists those within it.
    async fn run(&self, caller: &Caller, shown: Range<usize>) -> Result<(usize, JsonList)> {
        let (mut count, mut list, mut after) = (0, JsonList::default(), (0, String::new()));
        loop {
            let (threads, name) = (&caller.app.threads, caller.list("crons"));
            let page =
                served::listed::<Cron>(threads, &name, Some((after.0, &after.1)), PAGE).await?;
            let is_last = page.len() < PAGE;
            for (rank, stored, cron) in page {
                after = (rank, stored);
                let Some(cron) = cron.filter(|cron| self.matches(cron)) else { continue };
                let thread = cron.thread(caller).await?;
                if !thread.exists() {
                    // Its schedule was deleted with its thread.
                    Annex::<Cron>::read(&threads.journal(&after.1), CRON).await?.remove().await?;
                } else if thread.may(Action::Read).await? {
                    if shown.contains(&count) {
                        list.push(&cron.show(&thread).await?)?;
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

async fn search(caller: Caller, Body(search): Body<CronSearch>) -> Result<JsonList> {
    let page = Page::new(search.offset, search.limit)?;
    Ok(search.run(&caller, page.offset..page.end()).await?.1)
}

async fn count(caller: Caller, Body(search): Body<CronSearch>) -> Result<Json<usize>> {
    Ok(Json(search.run(&caller, usize::MAX..usize::MAX).await?.0))
}
