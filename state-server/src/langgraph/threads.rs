//! Making, finding and deleting threads.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::identity::Action;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::files::{Files, Shape};
use crate::ids;
use crate::json_list::JsonList;
use crate::listing::{Listing, Wanted};
use crate::request::{
    Body, MAX_PAGE, NothingElse, Object, Page, contains, idempotency_key, quoted,
};
use crate::routes::table::{Route, Table};
use crate::segment::Interrupt;
use crate::thread::{Thread, ThreadStatus};

pub fn add(table: &mut Table) {
    let (post, one) =
        (|path, summary| Route::new(Method::POST, path, summary), "/threads/{thread_id}");
    table.add(post("/threads", "Makes a thread").header("Idempotency-Key"), create);
    table.add(post("/threads/search", "Lists threads, by default the newest first"), search);
    table.add(post("/threads/count", "Counts threads"), count);
    table.add(Route::new(Method::GET, one, "Reads a thread"), read);
    table.add(Route::new(Method::PATCH, one, "Merges keys into a thread's metadata"), patch);
    table
        .add(post("/threads/{thread_id}/copy", "Copies a thread that has no unfinished run"), copy);
    table.add(Route::new(Method::DELETE, one, "Deletes a thread"), delete);
}

#[derive(Serialize, JsonSchema)]
struct ShownThread {
    thread_id: String,
    created_at: String,
    updated_at: String,
    metadata: Object,
    config: Object,
    status: ThreadStatus,
    /// What its unfinished run, or else its next one, waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<String>,
    values: Option<Object>,
    /// By the id of the task.
    interrupts: BTreeMap<String, Vec<Interrupt>>,
}

/// All that is known of it without its state.
fn outline(thread: &Thread, status: ThreadStatus) -> ShownThread {
    let (created_at, updated_at) = (
        thread.origin().map(|origin| origin.created_at),
        thread.info.as_ref().map(|info| info.updated_at),
    );
    ShownThread {
        thread_id: thread.id.clone(),
        created_at: ids::time(created_at.or(updated_at).unwrap_or(0)),
        updated_at: ids::time(updated_at.max(created_at).unwrap_or(0)),
        metadata: Object::new(),
        config: Object::new(),
        status,
        waiting: None,
        values: None,
        interrupts: BTreeMap::new(),
    }
}

async fn show(thread: &Thread) -> Result<ShownThread> {
    thread.must_be_readable().await?;
    let (snapshot, metadata) = (thread.snapshot(None).await?, thread.journal.metadata().await?);
    let asking = snapshot.tasks.into_iter().filter(|task| !task.interrupts.is_empty());
    Ok(ShownThread {
        metadata,
        waiting: match thread.first_unfinished_run() {
            Some(run) => thread.waiting(run).await,
            None => None,
        },
        values: thread.info.as_ref().map(|_| snapshot.values),
        interrupts: asking.map(|task| (task.id, task.interrupts)).collect(),
        ..outline(thread, thread.status())
    })
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfExists {
    Raise,
    DoNothing,
}

#[derive(Deserialize, JsonSchema)]
struct NewThread {
    /// A UUID.
    thread_id: Option<String>,
    metadata: Option<Object>,
    if_exists: Option<IfExists>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl Caller {
    /// The id for something that a request makes. With a key, a repeat comes to the same one.
    pub async fn new_id(&self, what: &str, key: Option<&str>) -> Result<String> {
        let Some(key) = key else { return Ok(ids::random()) };
        let id_for = |key: &str| ids::derived(&json!([what, self.identity.name, key]));
        let older = id_for(&quoted(key));
        Ok(if self.journal(&older)?.has_rows().await? { older } else { id_for(key) })
    }
}

async fn create(
    caller: Caller,
    headers: HeaderMap,
    Body(new): Body<NewThread>,
) -> Result<Json<ShownThread>> {
    let (key, mut metadata) = (idempotency_key(&headers)?, new.metadata.unwrap_or_default());
    metadata.retain(|_, value| !value.is_null());
    let id = match new.thread_id {
        Some(id) => id,
        None => caller.new_id("thread", key.as_deref()).await?,
    };
    ids::parse("a thread", &id)?;
    let mut thread = caller.look_up(&id).await?;
    if !thread.create(&metadata, false).await? {
        let is_repeat = key.is_some()
            && thread.is_own()
            && contains(&thread.journal.metadata().await?, &metadata);
        if !is_repeat && new.if_exists != Some(IfExists::DoNothing) {
            return Err(ApiError::conflict(format!("the thread {id} exists already")));
        }
        thread.permit(Action::Read).await?;
    }
    show(&thread).await.map(Json)
}

async fn read(caller: Caller, Path(id): Path<String>) -> Result<Json<ShownThread>> {
    let thread = caller.open(&id, Action::Read).await?;
    let mut shown = show(&thread).await?;
    let values = Vec::from_iter(shown.values.iter_mut().flat_map(Object::values_mut));
    Files::new(&caller.app, &thread.journal).inline(Shape::LangChain, values).await?;
    Ok(Json(shown))
}

#[derive(Deserialize, JsonSchema)]
struct ThreadPatch {
    /// A key that is `null` is removed.
    metadata: Option<Object>,
    #[serde(flatten)]
    _rest: NothingElse,
}

async fn patch(
    caller: Caller,
    Path(id): Path<String>,
    Body(patch): Body<ThreadPatch>,
) -> Result<Json<ShownThread>> {
    let thread = caller.open(&id, Action::Edit).await?;
    thread.permit(Action::Read).await?;
    thread.journal.set_metadata(patch.metadata.unwrap_or_default()).await?;
    show(&thread).await.map(Json)
}

/// Whoever has the copy can run on it, so it is only for one who can run on the original.
async fn copy(caller: Caller, Path(id): Path<String>) -> Result<Json<ShownThread>> {
    let original = caller.open(&id, Action::Read).await?;
    original.permit(Action::Run).await?;
    let mut copy = caller.look_up(&ids::random()).await?;
    let mut metadata = original.journal.metadata().await?;
    // The graph that a thread has run decides what it shows, whatever clients have set.
    metadata.extend(
        original.graph().await?.map(|graph| ("graph_id".into(), graph.name.clone().into())),
    );
    copy.create(&metadata, false).await?;
    if original.info.is_some()
        && let Err(error) = original.journal.copy_to(copy.journal.id()).await
    {
        copy.journal.delete().await?;
        return Err(error.into());
    }
    show(&caller.look_up(&copy.id).await?).await.map(Json)
}

async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.open(&id, Action::Delete).await?.journal.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SortBy {
    CreatedAt,
    UpdatedAt,
    StateUpdatedAt,
    ThreadId,
    Status,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SortOrder {
    Asc,
    Desc,
}

#[derive(Deserialize, JsonSchema)]
struct ThreadSearch {
    /// Keys that a thread's metadata must have, with equal values.
    metadata: Option<Object>,
    ids: Option<Vec<String>>,
    status: Option<ThreadStatus>,
    offset: Option<u32>,
    limit: Option<u32>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl ThreadSearch {
    async fn listing<'a>(&mut self, caller: &'a Caller) -> Result<Listing<'a>> {
        if self.ids.as_ref().is_some_and(|ids| ids.len() > MAX_PAGE) {
            return Err(ApiError::invalid(format!("a search may have {MAX_PAGE} `ids`")));
        }
        let ids = self.ids.take().filter(|ids| !ids.is_empty());
        let metadata = vec![self.metadata.take().unwrap_or_default()];
        Listing::new(caller, Wanted { metadata, ids, statuses: Vec::from_iter(self.status) }).await
    }

    /// The store lists the newest first. Any other order needs all the threads that match.
    async fn page(&mut self, caller: &Caller, page: Page) -> Result<Vec<Thread>> {
        let (mut listing, mut sorted) = (self.listing(caller).await?, Vec::new());
        let (by, order) =
            (self.sort_by.unwrap_or(SortBy::CreatedAt), self.sort_order.unwrap_or(SortOrder::Desc));
        if (by, order) == (SortBy::CreatedAt, SortOrder::Desc) {
            return listing.page(page).await;
        }
        while let Some(thread) = listing.next().await? {
            let shown = outline(&thread, thread.status());
            let key = match by {
                SortBy::CreatedAt => shown.created_at,
                SortBy::UpdatedAt | SortBy::StateUpdatedAt => shown.updated_at,
                SortBy::ThreadId => String::new(),
                SortBy::Status => json!(shown.status).to_string(),
            };
            sorted.push((key, thread.id));
        }
        sorted.sort_by(
            |one, other| if order == SortOrder::Asc { one.cmp(other) } else { other.cmp(one) },
        );
        let mut threads = Vec::new();
        for (_, id) in page.of(sorted) {
            threads.push(caller.look_up(&id).await?);
        }
        Ok(threads)
    }
}

async fn search(
    caller: Caller,
    Body(mut search): Body<ThreadSearch>,
) -> Result<JsonList<ShownThread>> {
    let (page, mut shown) = (Page::new(search.offset, search.limit)?, JsonList::default());
    for thread in search.page(&caller, page).await? {
        match show(&thread).await {
            // It has been deleted since it was listed.
            Err(api_error) if api_error.status == StatusCode::NOT_FOUND => {}
            // Reading it by its id says what is wrong with it.
            Err(api_error) if api_error.status != StatusCode::SERVICE_UNAVAILABLE => {
                let metadata = thread.metadata_if_readable().await?;
                shown.push(&ShownThread { metadata, ..outline(&thread, ThreadStatus::Error) })?;
            }
            thread => shown.push(&thread?)?,
        }
    }
    Ok(shown)
}

async fn count(caller: Caller, Body(mut search): Body<ThreadSearch>) -> Result<Json<usize>> {
    let (mut listing, mut count) = (search.listing(&caller).await?, 0);
    while listing.next().await?.is_some() {
        count += 1;
    }
    Ok(Json(count))
}
