//! The routes of the console. They are for its own page, and may change with it.

pub mod page;
#[doc(hidden)]
pub mod wording;

use std::sync::Arc;

use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, Redirect};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::Question;

use crate::access::identity::Action;
use crate::api_error::{ApiError, Result, if_readable};
use crate::app::{App, Caller};
use crate::console::wording::{brief, text, time};
use crate::field_filter::FieldFilter;
use crate::listing::{Listing, Wanted};
use crate::outline::Outline;
use crate::request::{Body, Object, Options, Page};
use crate::thread::{Thread, ThreadStatus};

/// How many questions, and how many threads, one page has.
const PAGE: usize = 50;

pub fn router() -> Router<Arc<App>> {
    // No other site may lay its own page over the button that approves.
    let page = (
        [(header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")],
        Html(axum::body::Bytes::from(page::console())),
    );
    Router::new()
        .route("/console", get(move || async { page }))
        .route("/console/", get(Redirect::temporary("../console")))
        .route("/console/api/me", get(me))
        .route("/console/api/inbox", get(inbox))
        .route("/console/api/threads", get(threads))
        .route("/console/api/threads/{thread}", get(thread))
        .route("/console/api/threads/{thread}/questions/{question}", get(evidence))
        .route("/console/api/threads/{thread}/answers", post(answer))
}

impl Thread {
    fn shown(&self, question: &Question, filter: &FieldFilter) -> Value {
        page::question(
            &filter.screen(question.clone(), &self.caller),
            &self.id,
            self.caller.app.operator.as_ref(),
        )
    }

    async fn question(&self, id: &str) -> Result<Question> {
        self.journal.question(id).await?.ok_or_else(|| ApiError::missing("such question"))
    }
}

async fn me(Caller { identity, .. }: Caller) -> Json<Value> {
    Json(json!({ "name": text(&identity.name), "tenant": identity.tenant.as_ref().map(text) }))
}

async fn inbox(caller: Caller, options: Options) -> Result<Json<Value>> {
    let (prefix, given) = (caller.identity.stored_id(""), |name| {
        options.get::<String>(name).map(Option::unwrap_or_default)
    });
    let (mut after, mut shown) =
        ((caller.identity.stored_id(&given("thread")?), given("question")?), Vec::new());
    // The last thread that was looked at, with its filter if they may read it.
    let mut last_read: Option<(String, Option<Arc<FieldFilter>>)> = None;
    while shown.len() <= PAGE {
        let mut page = caller.app.threads.pending_after(&after.0, &after.1, 2 * PAGE).await?;
        page.retain(|question| question.thread.starts_with(&prefix));
        let Some(last) = page.last() else { break };
        after = (last.thread.clone(), last.id.clone());
        for question in page.iter().filter(|question| question.is_pending()) {
            let Some(id) = caller.id_of(&question.thread) else { continue };
            if last_read.as_ref().is_none_or(|(thread, _)| thread != id)
                && !caller.may_do_anything()
                && !caller.is_asked(question)
            {
                let thread = caller.look_up(id).await?;
                let filter = if thread.may(Action::Read).await? {
                    if_readable(thread.filter().await)?
                } else {
                    None
                };
                last_read = Some((id.to_owned(), filter));
            }
            let filter = last_read.as_ref().and_then(|(_, filter)| filter.as_ref());
            let is_shown = caller.may_do_anything()
                || caller.is_asked(question)
                || filter.is_some_and(|filter| filter.shows_question(question, &caller));
            shown.extend(
                is_shown.then(|| page::question(question, id, caller.app.operator.as_ref())),
            );
        }
    }
    let has_more = shown.len() > PAGE;
    shown.truncate(PAGE);
    Ok(Json(json!({ "me": text(&caller.identity.name), "questions": shown, "hasMore": has_more })))
}

/// A search is part of an id, or `key=value` for the metadata.
async fn threads(caller: Caller, options: Options) -> Result<Json<Value>> {
    let search = options.get::<String>("search")?.unwrap_or_default();
    let pair = search.split_once('=').map(|(key, value)| {
        (key.trim().into(), serde_json::from_str(value).unwrap_or_else(|_| value.trim().into()))
    });
    let status = options
        .get::<String>("status")?
        .and_then(|status| ThreadStatus::deserialize(json!(status)).ok());
    let wanted = Wanted {
        metadata: vec![Object::from_iter(pair)],
        ids: None,
        statuses: Vec::from_iter(status),
    };
    let listing = Listing::new(&caller, wanted).await?;
    let found = listing.page(Page::new(options.get("offset")?, Some(PAGE as u32 + 1))?).await?;
    let mut rows = Vec::new();
    for thread in found.iter().take(PAGE) {
        let (info, mut metadata) = (thread.info.as_ref(), thread.metadata_if_readable().await?);
        metadata.retain(|key, _| key != "graph_id" && key != "assistant_id");
        rows.push(json!({
            "id": thread.id,
            "name": text(&thread.id),
            "graph": thread.run_queue.graph.as_ref().map(text),
            "status": thread.status(),
            "step": thread.last_step(),
            "updated": info.map(|info| time(info.updated_at)),
            "metadata": (!metadata.is_empty()).then(|| brief(&metadata.into())),
        }));
    }
    Ok(Json(json!({ "threads": rows, "hasMore": found.len() > PAGE })))
}

async fn thread(caller: Caller, Path(id): Path<String>, options: Options) -> Result<Json<Value>> {
    let thread = caller.open(&id, Action::Read).await?;
    if thread.info.is_none() {
        return Err(ApiError::missing("step in this thread yet"));
    }
    let (filter, from) = (thread.filter().await?, options.get("from")?.unwrap_or(0));
    Ok(Json(
        page::thread(
            &thread.journal,
            &id,
            &filter,
            |question| thread.shown(question, &filter),
            from,
        )
        .await?,
    ))
}

/// What the asking node has read or, if it does not declare that, the whole state.
async fn evidence(
    caller: Caller,
    Path((id, question)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let thread = caller.look_up(&id).await?;
    thread.must_exist()?;
    let may_read = thread.may(Action::Read).await?;
    if !may_read && !thread.asks_caller([&question].into_iter()).await? {
        return Err(caller.forbidden(Action::Read));
    }
    let (question, filter) = (thread.question(&question).await?, thread.filter().await?);
    if !may_read && !question.is_pending() {
        // The state is no longer what they were asked about.
        return Ok(Json(
            json!({ "question": thread.shown(&question, &filter), "caller": null, "fields": [] }),
        ));
    }
    let ((view, is_migrated), outline) =
        (thread.view(None).await?, Outline::of(&thread.journal.description().await?));
    // After a deploy, the stored read set may name fields that have since been renamed.
    let reads = outline
        .node(&question.callers.first().unwrap_or(&question.task).node)
        .and_then(|node| node.reads.as_ref().filter(|_| !is_migrated));
    let read = view.state.iter().filter(|(field, _)| {
        filter.shows(field) && reads.is_none_or(|reads| reads.contains(field))
    });
    let fields = read.map(|(field, value)| {
        json!([text(field), page::cells(value, filter.is_conversation(field))])
    });
    let caller = view.caller.as_ref().map(page::caller);
    Ok(Json(
        json!({ "question": thread.shown(&question, &filter), "caller": caller, "fields": Vec::from_iter(fields) }),
    ))
}

/// It only stores the answer. A worker acts on it, or the application when it resumes the thread.
async fn answer(
    caller: Caller,
    Path(id): Path<String>,
    Body(answers): Body<Object>,
) -> Result<Json<Value>> {
    let thread = caller.look_up(&id).await?;
    thread.must_exist()?;
    if !thread.asks_caller(answers.keys()).await? {
        thread.permit(Action::Answer).await?;
        thread.permit(Action::Read).await?;
    }
    let Ok([(id, digest, answer)]) = <[_; 1]>::try_from(thread.answers_in(&answers).await?) else {
        return Err(ApiError::invalid("send one answer at a time"));
    };
    thread.journal.answer(&id, &digest, answer).await?;
    Ok(Json(thread.shown(&thread.question(&id).await?, &*thread.filter().await?)))
}
