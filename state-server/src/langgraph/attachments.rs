//! The route that gives a thread's files.

use axum::extract::Path;
use axum::http::{HeaderValue, Method, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::Value;
use state_core::Attachment;

use crate::access::identity::Action;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::routes::signature::File;
use crate::routes::table::{Route, Table};

pub fn add(table: &mut Table) {
    let path = "/threads/{thread_id}/attachments/{sha256}";
    table.add(
        Route::new(
            Method::GET,
            path,
            "Gives a file that the thread's state or an open question names",
        ),
        fetch,
    );
}

fn find(value: &Value, hash: &str) -> Option<Attachment> {
    match value {
        Value::Object(_) if value["$attachment"] == hash => Attachment::deserialize(value).ok(),
        Value::Object(entries) => entries.values().find_map(|value| find(value, hash)),
        Value::Array(items) => items.iter().find_map(|item| find(item, hash)),
        _ => None,
    }
}

/// A file is for whoever may see something that names it.
async fn fetch(caller: Caller, Path((id, hash)): Path<(String, String)>) -> Result<File> {
    let thread = caller.look_up(&id).await?;
    thread.must_exist()?;
    let (may_read, pending, filter) =
        (thread.may(Action::Read).await?, thread.pending().await?, thread.filter().await?);
    let mut found = (pending.iter())
        .filter(|question| {
            caller.is_asked(question) || may_read && filter.shows_question(question, &caller)
        })
        .find_map(|question| find(&question.payload, &hash));
    if found.is_none() {
        thread.permit(Action::Read).await?;
        let (state, filter) = (thread.view(None).await?.0.state, thread.filter().await?);
        found = state
            .iter()
            .filter(|(field, _)| filter.shows(field))
            .find_map(|(_, value)| find(value, &hash));
    }
    let attachment = found.ok_or_else(|| ApiError::missing("such attachment"))?;
    let media_type = HeaderValue::from_str(attachment.media_type())
        .unwrap_or(HeaderValue::from_static("application/octet-stream"));
    // A page that somebody has uploaded must not run with this server's origin.
    let guards = [
        (header::CONTENT_SECURITY_POLICY, "sandbox"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok(File(
        ([(header::CONTENT_TYPE, media_type)], guards, thread.journal.load(&attachment).await?)
            .into_response(),
    ))
}
