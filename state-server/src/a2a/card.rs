//! What a graph says of itself to other agents.

use axum::Json;
use axum::extract::{OriginalUri, Path};
use axum::http::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use state_core::Envelope;

use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::hosted::Hosted;

const CARD: &str = "/.well-known/agent-card.json";
const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub async fn of_graph(
    caller: Caller,
    Path(graph): Path<String>,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    let graph = caller
        .app
        .graphs
        .get(&graph)
        .ok_or_else(|| ApiError::missing(format_args!("graph {graph:.80?}")))?;
    card(&caller, graph, &headers, uri.path().trim_end_matches(CARD))
}

/// A client that is given `/a2a/GRAPH` with no final slash looks for the card under `/a2a`.
pub async fn of_only_graph(
    caller: Caller,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Result<Json<Value>> {
    let [graph] = Vec::from_iter(caller.app.graphs.values())[..] else {
        return Err(ApiError::missing(
            "one card for several graphs; give your client the URL `/a2a/GRAPH/`, with its final slash",
        ));
    };
    let base = uri.path().trim_end_matches(CARD);
    let base = base.strip_suffix("/a2a").unwrap_or(base);
    card(
        &caller,
        graph,
        &headers,
        &format!("{base}/a2a/{}", utf8_percent_encode(&graph.name, NOT_IN_A_PATH)),
    )
}

fn card(caller: &Caller, graph: &Hosted, headers: &HeaderMap, path: &str) -> Result<Json<Value>> {
    let header = |name: &str| headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim);
    let host = header("x-forwarded-host").or(header("host"));
    let host = host.ok_or_else(|| {
        ApiError::invalid("the card names its own URL, so the request needs a Host")
    })?;
    let scheme = if header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let modes = if graph.outline.conversation().is_some() {
        &["text/plain", "application/json"][..]
    } else {
        &["application/json"]
    };
    let (name, purpose) = (
        &graph.name,
        graph.purpose.clone().unwrap_or_else(|| format!("Runs the graph {}.", graph.name)),
    );
    let envelope = "Takes the caller's budget, deadline and trace, and reports what was spent.";
    let mut card = json!({
        "name": name,
        "description": purpose,
        "version": graph.outline.description.version().to_string(),
        "supportedInterfaces": [{ "url": format!("{scheme}://{host}{path}"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }],
        "capabilities": { "streaming": true, "pushNotifications": false, "extensions": [{ "uri": Envelope::A2A_EXTENSION, "description": envelope }] },
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [{ "id": name, "name": name, "description": purpose, "tags": [name] }],
    });
    if caller.app.authenticate.is_some() {
        card["securitySchemes"] =
            json!({ "bearer": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } });
        card["securityRequirements"] = json!([{ "schemes": { "bearer": { "list": [] } } }]);
    }
    Ok(Json(card))
}
