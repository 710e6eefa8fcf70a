//! Finding, making and changing assistants.

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::AppendHeaders;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::extra_row::{self, ExtraRow, Filed};
use state_core::index::newest_first;

use super::assistant::{Assistant, Saved};
use super::drawing::Drawing;
use super::threads::IfExists;
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::ids;
use crate::json_list::JsonList;
use crate::request::{
    Body, NothingElse, Object, Options, Page, as_flag, contains, idempotency_key,
};
use crate::routes::table::{Route, Table};

const LIST: &str = "assistants";

/// How many are read at once. Each can be as large as a body.
const PAGE: usize = 16;

pub fn add(table: &mut Table) {
    let (get, post) = (
        |path, summary| Route::new(Method::GET, path, summary),
        |path, summary| Route::new(Method::POST, path, summary),
    );
    let one = "/assistants/{assistant_id}";
    table.add(
        post("/assistants", "Saves settings of a graph as an assistant").header("Idempotency-Key"),
        create,
    );
    table.add(
        post(
            "/assistants/search",
            "Lists assistants: those of the graphs, and then the newest first",
        ),
        search,
    );
    table.add(post("/assistants/count", "Counts assistants"), count);
    table.add(get(one, "Reads an assistant, by its id or its graph's name"), read);
    table.add(Route::new(Method::PATCH, one, "Changes an assistant"), patch);
    table.add(Route::new(Method::DELETE, one, "Deletes an assistant"), delete);
    table.add(
        get("/assistants/{assistant_id}/schemas", "Gives the JSON Schemas of a graph"),
        schemas,
    );
    table.add(
        get("/assistants/{assistant_id}/graph", "Lists the nodes and edges of a graph")
            .query(&[("xray", "string")]),
        graph,
    );
}

#[derive(Deserialize, JsonSchema)]
struct AssistantBody {
    /// A UUID. Only for a new assistant, as is the next.
    assistant_id: Option<String>,
    if_exists: Option<IfExists>,
    /// A new assistant needs it.
    graph_id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    config: Option<Object>,
    context: Option<Object>,
    /// It is merged into what is there.
    metadata: Option<Object>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl AssistantBody {
    fn apply_to(self, assistant: &mut Assistant, caller: &Caller) -> Result<()> {
        let graph = caller.app.graph(self.graph_id.as_ref().unwrap_or(&assistant.graph_id))?;
        assistant.graph_id.clone_from(&graph.name);
        assistant.name = self.name.unwrap_or(std::mem::take(&mut assistant.name));
        assistant.description = self.description.or(assistant.description.take());
        assistant.config = self.config.unwrap_or(std::mem::take(&mut assistant.config));
        assistant.context = self.context.unwrap_or(std::mem::take(&mut assistant.context));
        assistant.metadata.extend(self.metadata.unwrap_or_default());
        assistant.updated_at = ids::time(caller.app.now());
        assistant.config()?;
        graph.settings(&assistant.settings()).map(drop)
    }
}

async fn store(caller: &Caller, saved: Saved, row: &ExtraRow<Saved>) -> Result<Json<Assistant>> {
    caller.permit(saved.attempt(caller, Action::WriteAssistant)).await?;
    match row.replace(&saved, Filed::On(&caller.list(LIST), saved.rank)).await? {
        true => Ok(Json(saved.assistant)),
        false => {
            Err(ApiError::conflict("another request has just changed the assistant; read it again"))
        }
    }
}

async fn create(
    caller: Caller,
    headers: HeaderMap,
    Body(body): Body<AssistantBody>,
) -> Result<Json<Assistant>> {
    let graph = body
        .graph_id
        .as_ref()
        .ok_or_else(|| ApiError::invalid("a new assistant needs a `graph_id`"))?;
    let (graph, key, now) =
        (caller.app.graph(graph)?, idempotency_key(&headers)?, caller.app.now());
    let id = match &body.assistant_id {
        Some(id) => ids::parse("an assistant", id)?.to_string(),
        None => caller.new_id("assistant", key.as_deref()).await?,
    };
    let (row, keeps_known) =
        (caller.assistant_row(&id).await?, body.if_exists == Some(IfExists::DoNothing));
    let mut assistant = Assistant {
        assistant_id: id.clone(),
        description: None,
        metadata: Object::new(),
        created_at: ids::time(now),
        ..Assistant::of(graph)
    };
    body.apply_to(&mut assistant, &caller)?;
    if row.value.is_none() && caller.app.graph(&id).is_err() {
        return store(
            &caller,
            Saved { assistant, creator: caller.identity.name.clone(), rank: newest_first(now) },
            &row,
        )
        .await;
    }
    let (known, _) = caller.assistant(&id).await?;
    let is_repeat = key.is_some()
        && (&known.graph_id, &known.name, known.settings())
            == (&assistant.graph_id, &assistant.name, assistant.settings());
    if keeps_known || is_repeat {
        Ok(Json(known))
    } else {
        Err(ApiError::conflict(format!("the assistant {id} exists already")))
    }
}

/// An assistant that the caller may change.
async fn open(caller: &Caller, id: &str) -> Result<(Saved, ExtraRow<Saved>)> {
    if caller.app.graph(id).is_ok() {
        return Err(ApiError::invalid(
            "a graph's own assistant cannot be changed; make one of your own with `POST /assistants`",
        ));
    }
    let row = caller.assistant_row(id).await?;
    let saved =
        row.value.clone().ok_or_else(|| ApiError::missing(format_args!("assistant {id}")))?;
    caller.permit(saved.attempt(caller, Action::WriteAssistant)).await?;
    Ok((saved, row))
}

async fn patch(
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<AssistantBody>,
) -> Result<Json<Assistant>> {
    let (mut saved, row) = open(&caller, &id).await?;
    caller.permit(saved.attempt(&caller, Action::ReadAssistant)).await?;
    body.apply_to(&mut saved.assistant, &caller)?;
    saved.assistant.version = saved.assistant.version.saturating_add(1);
    store(&caller, saved, &row).await
}

async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    open(&caller, &id).await?.1.remove().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
struct AssistantSearch {
    graph_id: Option<String>,
    /// Part of the name.
    name: Option<String>,
    metadata: Option<Object>,
    offset: Option<u32>,
    limit: Option<u32>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl AssistantSearch {
    fn matches(&self, assistant: &Assistant) -> bool {
        self.graph_id.as_ref().is_none_or(|graph| *graph == assistant.graph_id)
            && self
                .name
                .as_ref()
                .is_none_or(|name| assistant.name.to_lowercase().contains(&name.to_lowercase()))
            && self.metadata.as_ref().is_none_or(|metadata| contains(&assistant.metadata, metadata))
    }

    /// Counts all that match, and lists those on the page.
    async fn run(&self, caller: &Caller, page: Page) -> Result<(usize, JsonList<Assistant>)> {
        let (mut count, mut list, mut after) = (0, JsonList::default(), (0, String::new()));
        let mut next = Vec::from_iter(caller.app.graphs.values().map(Assistant::of));
        loop {
            for assistant in next.drain(..).filter(|assistant| self.matches(assistant)) {
                if (page.offset..page.end()).contains(&count) {
                    list.push(&assistant)?;
                }
                count += 1;
            }
            let rows = extra_row::listed::<Saved>(
                &caller.app.threads,
                &caller.list(LIST),
                Some((after.0, &after.1)),
                PAGE,
            )
            .await?;
            if rows.len() == 0 {
                return Ok((count, list));
            }
            for (rank, owner, saved) in rows {
                after = (rank, owner);
                if let Some(saved) = saved
                    && caller.may(saved.attempt(caller, Action::ReadAssistant)).await
                {
                    next.push(saved.assistant);
                }
            }
        }
    }
}

type Pagination = AppendHeaders<Vec<(&'static str, usize)>>;

async fn search(
    caller: Caller,
    Body(search): Body<AssistantSearch>,
) -> Result<(Pagination, JsonList<Assistant>)> {
    let page = Page::new(search.offset, search.limit)?;
    let (total, list) = search.run(&caller, page).await?;
    let next = (total > page.end()).then(|| ("x-pagination-next", page.end()));
    Ok((AppendHeaders([("x-pagination-total", total)].into_iter().chain(next).collect()), list))
}

async fn count(caller: Caller, Body(search): Body<AssistantSearch>) -> Result<Json<usize>> {
    Ok(Json(search.run(&caller, Page { offset: 0, limit: 0 }).await?.0))
}

async fn read(caller: Caller, Path(id): Path<String>) -> Result<Json<Assistant>> {
    Ok(Json(caller.assistant(&id).await?.0))
}

async fn schemas(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    let (_, graph) = caller.assistant(&id).await?;
    let (input, state, settings) = (
        graph.input_schema(),
        graph.state_schema(),
        graph.settings_type.as_ref().map(|settings| &settings.schema),
    );
    Ok(Json(
        json!({ "graph_id": graph.name, "input_schema": input, "output_schema": state, "state_schema": state, "config_schema": settings, "context_schema": settings }),
    ))
}

async fn graph(caller: Caller, Path(id): Path<String>, options: Options) -> Result<Json<Drawing>> {
    let xray = options.get::<String>("xray")?.filter(|xray| !xray.is_empty()).unwrap_or("0".into());
    let levels = xray.parse().ok().or(as_flag(&xray).map(|all| if all { u32::MAX } else { 0 }));
    let levels = levels
        .ok_or_else(|| ApiError::invalid("`xray` must be true, false or a number of levels"))?;
    Ok(Json(Drawing::of(&caller.assistant(&id).await?.1.outline, levels)))
}
