//! The routes of the console. They are for its own page, and may change with it.
//!
//! The page starts runs and edits states through LangGraph's routes, so those have one set of rules.

mod actions;
mod graphs;
mod inbox;
mod live;
pub mod page;
mod questions;
mod threads;
#[doc(hidden)]
pub mod wording;

use std::sync::Arc;

use axum::http::header;
use axum::response::{Html, Redirect};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::app::{App, Caller};
use crate::console::wording::text;

/// How many questions, and how many threads, one page has.
const PAGE: usize = 50;

/// How many threads or questions are read to count them. Past that, a count says "or more".
const COUNT_TO: usize = 1_000;

pub fn router() -> Router<Arc<App>> {
    // No other site may lay its own page over the button that approves.
    let page = (
        [(header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")],
        Html(axum::body::Bytes::from(page::console())),
    );
    let api = Router::new()
        .route("/me", get(me))
        .route("/inbox", get(inbox::waiting))
        .route("/decided", get(inbox::decided))
        .route("/counts", get(threads::counts))
        .route("/threads", get(threads::list))
        .route("/threads/{thread}", get(threads::one))
        .route("/threads/{thread}/live", get(live::follow))
        .route("/threads/{thread}/questions/{question}", get(questions::evidence))
        .route("/threads/{thread}/questions/{question}/outcome", get(questions::outcome))
        .route("/threads/{thread}/answers", post(questions::answer))
        .route("/threads/{thread}/runs/{run}/resume", post(actions::resume))
        .route("/threads/{thread}/runs/{run}/cancel", post(actions::cancel))
        .route("/threads/{thread}/runs/{run}/signal", post(actions::signal))
        .route("/graphs", get(graphs::list))
        .route("/graphs/{graph}", get(graphs::one))
        .route("/graphs/{graph}/writes", get(graphs::writes));
    Router::new()
        .route("/console", get(move || async { page }))
        .route("/console/", get(Redirect::temporary("../console")))
        .nest("/console/api", api)
}

async fn me(Caller { identity, app, .. }: Caller) -> Json<Value> {
    let graphs = Vec::from_iter(app.graphs.keys());
    Json(
        json!({ "name": text(&identity.name), "tenant": identity.tenant.as_ref().map(text), "graphs": graphs }),
    )
}
