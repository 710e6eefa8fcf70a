//! Assistants. Each graph has exactly one.

use axum::Json;
use axum::extract::Path;
use axum::http::Method;
use axum::response::AppendHeaders;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{END, START};

use crate::api_error::Result;
use crate::app::{Caller, assistant_id};
use crate::hosted::Hosted;
use crate::ids;
use crate::request::{Body, NothingElse, Object, Page, contains};
use crate::routes::table::{Route, Table};

pub fn add(table: &mut Table) {
    let get = |path, summary| Route::new(Method::GET, path, summary);
    table.add(Route::new(Method::POST, "/assistants/search", "Lists assistants"), search);
    table.add(Route::new(Method::POST, "/assistants/count", "Counts assistants"), count);
    table.add(
        get("/assistants/{assistant_id}", "Reads an assistant, by its id or its graph's name"),
        read,
    );
    table.add(
        get("/assistants/{assistant_id}/schemas", "Gives the JSON Schemas of a graph"),
        schemas,
    );
    table.add(
        get("/assistants/{assistant_id}/graph", "Lists the nodes and edges of a graph"),
        graph,
    );
}

#[derive(Serialize, JsonSchema)]
struct Assistant {
    assistant_id: String,
    graph_id: String,
    name: String,
    description: (),
    config: Object,
    context: Object,
    metadata: Object,
    version: u32,
    created_at: String,
    updated_at: String,
}

impl Assistant {
    fn of(graph: &Hosted) -> Self {
        Self {
            assistant_id: assistant_id(&graph.name),
            graph_id: graph.name.clone(),
            name: graph.name.clone(),
            description: (),
            config: Object::new(),
            context: Object::new(),
            metadata: Object::from_iter([("created_by".into(), "system".into())]),
            version: 1,
            created_at: ids::time(0),
            updated_at: ids::time(0),
        }
    }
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
    fn matches(&self, caller: &Caller) -> Vec<Assistant> {
        let mut found = Vec::from_iter(caller.app.graphs.values().map(Assistant::of));
        found.retain(|assistant| {
            self.graph_id.as_ref().is_none_or(|graph| *graph == assistant.graph_id)
                && self
                    .name
                    .as_ref()
                    .is_none_or(|name| assistant.name.to_lowercase().contains(&name.to_lowercase()))
                && self
                    .metadata
                    .as_ref()
                    .is_none_or(|metadata| contains(&assistant.metadata, metadata))
        });
        found
    }
}

async fn search(
    caller: Caller,
    Body(search): Body<AssistantSearch>,
) -> Result<(AppendHeaders<Vec<(&'static str, usize)>>, Json<Vec<Assistant>>)> {
    let (found, page) = (search.matches(&caller), Page::new(search.offset, search.limit)?);
    let next = (found.len() > page.end()).then(|| ("x-pagination-next", page.end()));
    let headers = [("x-pagination-total", found.len())].into_iter().chain(next).collect();
    Ok((AppendHeaders(headers), Json(page.of(found))))
}

async fn count(caller: Caller, Body(search): Body<AssistantSearch>) -> Json<usize> {
    Json(search.matches(&caller).len())
}

async fn read(caller: Caller, Path(id): Path<String>) -> Result<Json<Assistant>> {
    Ok(Json(Assistant::of(caller.app.graph(&id)?)))
}

async fn schemas(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    let graph = caller.app.graph(&id)?;
    let (input, state) = (graph.input_schema(), graph.state_schema());
    Ok(Json(
        json!({ "graph_id": graph.name, "input_schema": input, "output_schema": state, "state_schema": state, "config_schema": null, "context_schema": null }),
    ))
}

async fn graph(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    fn name(node: &str) -> &str {
        match node {
            START => "__start__",
            END => "__end__",
            node => node,
        }
    }
    let outline = &caller.app.graph(&id)?.outline;
    let edges = outline.edges();
    // A map that routers choose by a name of its own is no node, and edges lead through it.
    let maps = std::collections::BTreeSet::from_iter(
        edges
            .iter()
            .map(|edge| edge.0)
            .filter(|from| *from != START && outline.node(from).is_none()),
    );
    let nodes = [START]
        .into_iter()
        .chain(outline.nodes.iter().map(|node| node.name.as_str()))
        .chain(maps)
        .chain([END]);
    let nodes = nodes.map(
        |node| json!({ "id": name(node), "type": "runnable", "data": { "name": name(node) } }),
    );
    let edges = edges.iter().map(|&(from, to, is_conditional)| {
        let mut edge = json!({ "source": name(from), "target": name(to) });
        if is_conditional {
            edge["conditional"] = true.into();
        }
        edge
    });
    Ok(Json(json!({ "nodes": Vec::from_iter(nodes), "edges": Vec::from_iter(edges) })))
}
