//! The routes of the API.

pub mod signature;
pub mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri, header};
use axum::routing::{any, get};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::api_error::ApiError;
use crate::app::{App, Caller};
use table::{Route, Table};

/// The paths that LangGraph's clients have methods for, and this server has not.
const UNSUPPORTED: [&str; 10] = [
    "/assistants/{assistant_id}/latest",
    "/assistants/{assistant_id}/subgraphs",
    "/assistants/{assistant_id}/subgraphs/{namespace}",
    "/assistants/{assistant_id}/versions",
    "/mcp",
    "/runs/batch",
    "/runs/cancel",
    "/runs/{run_id}/stream",
    "/threads/prune",
    "/threads/{thread_id}/stream",
];

async fn is_up(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    match app.is_draining.load(SeqCst) {
        true => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down")),
        false => Ok(Json(json!({ "ok": true }))),
    }
}

async fn info(_: Caller) -> Json<Value> {
    Json(json!({ "version": env!("CARGO_PKG_VERSION") }))
}

pub fn router(app: &App) -> Router<Arc<App>> {
    let mut table = Table::new();
    table.add(
        Route::new(Method::GET, "/ok", "Says that the server is up, and not shutting down"),
        is_up,
    );
    table.add(Route::new(Method::GET, "/info", "Gives the server's version"), info);
    crate::langgraph::add(&mut table);
    crate::ag_ui::add(&mut table);
    crate::ai_sdk::add(&mut table);
    crate::a2a::add(&mut table);
    let (router, document) = table.finish(app.authenticate.is_some());
    let document = (
        [(header::CONTENT_TYPE, "application/json")],
        axum::body::Bytes::from(document.to_string()),
    );
    let refuse = async |method: Method, uri: Uri| {
        ApiError::unsupported(format_args!("{method} {}", uri.path()))
    };
    let router = router.route("/openapi.json", get(move || async { document }));
    UNSUPPORTED.into_iter().fold(router, |router, path| router.route(path, any(refuse)))
}
