//! A response that is the values with which a segment ends.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, stream};
use serde_json::{Value, json};
use state_core::Error;
use tokio::time::timeout;

use crate::access::place::{LOST_ACCESS, Place};
use crate::field_filter::FieldFilter;
use crate::follow::Watcher;
use crate::segment::{Ending, Interrupt};
use crate::stream::{CancelOnDrop, HEARTBEAT};

pub fn failure(kind: &str, message: &str) -> Value {
    json!({ "error": kind, "message": message })
}

async fn result(watcher: &mut Watcher, filter: Option<&FieldFilter>) -> Result<Value, Error> {
    let ending = watcher.until_ended().await?;
    if let Ending::Failed { kind, message } = &ending {
        let message = if filter.is_some() { message } else { "the run failed" };
        return Ok(json!({ "__error__": failure(kind, message) }));
    }
    let Some(filter) = filter else { return Ok(json!({})) };
    let state = match watcher.state_at(watcher.segment.steps().end.checked_sub(1)).await? {
        Some(own) => Some(own),
        // The segment's steps have been pruned.
        None => watcher.state_at(None).await?,
    };
    let mut values = state.map(|(state, _)| filter.values(&state)).unwrap_or_default();
    if let Ending::Paused(questions) = ending
        && !questions.is_empty()
    {
        values.insert("__interrupt__".into(), json!(Interrupt::all(&questions)));
    }
    Ok(values.into())
}

/// Until then it sends newlines, so that no proxy takes the connection for dead. With no filter, it
/// says only whether the segment failed.
pub fn respond(
    mut watcher: Watcher,
    filter: Option<Arc<FieldFilter>>,
    mut cancel_on_drop: CancelOnDrop,
    place: Place,
    thread: &str,
) -> Response {
    let shut_out = place.until_shut_out(filter.is_some().then(|| thread.into()));
    let result = async move {
        let result = tokio::select! {
            biased;
            () = shut_out => return Ok(json!({ "__error__": failure("forbidden", LOST_ACCESS) })),
            result = result(&mut watcher, filter.as_deref()) => result,
        };
        cancel_on_drop.release();
        match result {
            // The client rejoins a response that breaks off.
            Err(error @ Error::Store(_)) => Err(error),
            Err(error) => Ok(json!({ "__error__": failure(&error.kind(), &error.to_string()) })),
            values => values,
        }
    };
    let body = stream::unfold(Some(result.boxed()), |waiting| async move {
        let mut waiting = waiting?;
        Some(match timeout(HEARTBEAT, &mut waiting).await {
            Ok(values) => (values.map(|values| values.to_string()), None),
            Err(_) => (Ok("\n".into()), Some(waiting)),
        })
    });
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response()
}
