//! Responses that stay open, in any protocol.

use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::Value;
use state_core::{Error, Journal, RunHandle, Segment};

use crate::access::place::{self, Place};
use crate::routes::signature::{Events, Later};

const HEARTBEAT: Duration = Duration::from_secs(5);

/// The frames of one response.
pub trait Feed: Send + 'static {
    /// How long it may be silent, before a comment tells proxies that it lives.
    const HEARTBEAT: Duration = HEARTBEAT;
    /// Some more, or none for now, or `None` at the end.
    fn more(&mut self) -> impl Future<Output = Result<Option<Vec<Event>>, Error>> + Send;

    /// The last frame for a reader that has lost access, if the protocol has one for errors.
    fn shut_out(message: &str) -> Option<Event>;
}

/// An error breaks the connection, so that the client rejoins and does not take it for the end.
pub fn respond<F: Feed>(feed: F, place: Place, thread: &str) -> Events {
    let batches = stream::try_unfold(feed, |mut feed| async move {
        let frames =
            feed.more().await.inspect_err(|error| tracing::warn!(%error, "a stream broke off"))?;
        Ok::<_, Error>(frames.map(|frames| (stream::iter(frames.into_iter().map(Ok)), feed)))
    });
    let shut_out = place.until_shut_out(Some(thread.into()));
    let frames = batches.try_flatten().boxed().take_until(Box::pin(shut_out));
    let frames = stream::unfold(frames, async |mut frames| {
        let frame: Result<Event, Error> = match frames.next().await {
            Some(frame) => frame,
            None => Ok(frames.take_result().and_then(|()| F::shut_out(place::LOST_ACCESS))?),
        };
        Some((frame, frames))
    });
    let events =
        Sse::new(frames).keep_alive(KeepAlive::new().interval(F::HEARTBEAT).text("heartbeat"));
    // The header keeps nginx from holding frames back.
    Events(([("x-accel-buffering", "no")], events).into_response())
}

/// A stream that has only these events.
pub fn respond_with(events: Vec<Value>) -> Events {
    let frames =
        events.into_iter().map(|event| Ok::<_, Error>(Event::default().data(event.to_string())));
    Events(Sse::new(stream::iter(frames)).into_response())
}

/// Sends newlines until the JSON is there, so that no proxy takes the connection for dead.
pub fn respond_later(json: impl Future<Output = Result<Value, Error>> + Send + 'static) -> Later {
    let body = stream::unfold(Some(json.boxed()), |waiting| async move {
        let mut waiting = waiting?;
        Some(match tokio::time::timeout(HEARTBEAT, &mut waiting).await {
            Ok(json) => (json.map(|json| json.to_string()), None),
            Err(_) => (Ok("\n".into()), Some(waiting)),
        })
    });
    Later(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
}

/// Gives frames their numbers. See [`follow`](crate::follow).
#[derive(Default)]
pub struct Counter(u64);

impl Counter {
    pub fn reach(&mut self, mark: u64) {
        self.0 = self.0.max(mark);
    }

    pub fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

/// Cancels a segment if it is dropped before that has ended, as when a client disconnects.
#[derive(Default)]
pub struct CancelOnDrop(Option<(RunHandle, u32)>);

impl CancelOnDrop {
    pub fn new(journal: &Journal, segment: &Segment, cancels: bool) -> Self {
        Self(cancels.then(|| (journal.run_handle(segment.run.id), segment.number)))
    }

    pub fn release(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some(((run, segment), runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        runtime.spawn(async move {
            let cancelled = run.cancel_segment(segment).await;
            cancelled.inspect_err(|error| tracing::warn!(%error, "a run outlasts its client"))
        });
    }
}
