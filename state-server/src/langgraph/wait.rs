//! A response that is the values with which a segment ends.

use serde_json::{Value, json};
use state_core::Error;

use crate::access::place::{LOST_ACCESS, Place};
use crate::files::{Files, Shape};
use crate::follow::Watcher;
use crate::routes::signature::Later;
use crate::segment::{Ending, Interrupt};
use crate::stream::{CancelOnDrop, respond_later};

pub fn failure(kind: &str, message: &str) -> Value {
    json!({ "error": kind, "message": message })
}

/// Unless the caller `may_read`, it says only whether the segment failed.
pub async fn result(watcher: &mut Watcher, may_read: bool) -> Result<Value, Error> {
    let ending = watcher.until_ended().await?;
    if let Ending::Failed { kind, message } = &ending {
        let message = match may_read {
            true => watcher.filter().await?.failure(kind, message),
            false => "the run failed".into(),
        };
        return Ok(json!({ "__error__": failure(kind, &message) }));
    } else if !may_read {
        return Ok(json!({}));
    }
    let state = match watcher.state_at(watcher.segment.steps().end.checked_sub(1)).await? {
        Some(own) => Some(own),
        // The segment's steps have been pruned.
        None => watcher.state_at(None).await?,
    };
    let filter = watcher.filter().await?;
    let mut values = state.map(|(state, _)| filter.values(&state)).unwrap_or_default();
    Files::new(&watcher.caller.app, &watcher.journal)
        .inline(Shape::LangChain, values.values_mut())
        .await?;
    if let Ending::Paused(questions) = ending.screened(&filter, &watcher.caller)
        && !questions.is_empty()
    {
        values.insert("__interrupt__".into(), json!(Interrupt::all(&questions)));
    }
    Ok(values.into())
}

pub fn respond(
    mut watcher: Watcher,
    may_read: bool,
    mut cancel_on_drop: CancelOnDrop,
    place: Place,
    thread: &str,
) -> Later {
    let shut_out = place.until_shut_out(may_read.then(|| thread.into()));
    respond_later(async move {
        let result = tokio::select! {
            biased;
            () = shut_out => return Ok(json!({ "__error__": failure("forbidden", LOST_ACCESS) })),
            result = result(&mut watcher, may_read) => result,
        };
        cancel_on_drop.release();
        match result {
            // The client rejoins a response that breaks off.
            Err(error @ Error::Store(_)) => Err(error),
            Err(error) => Ok(json!({ "__error__": failure(&error.kind(), &error.to_string()) })),
            values => values,
        }
    })
}
