//! Responses that stay open: the three protocols of events, and waits.

pub mod ag_ui;
mod channels;
pub mod run;
pub mod thread;
pub mod wait;

use std::time::Duration;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{TryStreamExt, stream};
use state_core::{Error, Journal};
use tokio::sync::OwnedSemaphorePermit;

use crate::leg::Leg;

const HEARTBEAT: Duration = Duration::from_secs(5);

/// The frames of one response.
pub trait Feed: Send + 'static {
    /// Some more, or none for now, or `None` at the end.
    fn more(&mut self) -> impl Future<Output = Result<Option<Vec<Event>>, Error>> + Send;
}

/// An error breaks the connection, so that the client rejoins and does not take it for the end.
pub fn respond(feed: impl Feed, place: OwnedSemaphorePermit) -> Response {
    let batches = stream::try_unfold((feed, place), |(mut feed, place)| async move {
        let frames =
            feed.more().await.inspect_err(|error| tracing::warn!(%error, "a stream broke off"))?;
        Ok::<_, Error>(
            frames.map(|frames| {
                (stream::iter(frames.into_iter().map(Ok::<_, Error>)), (feed, place))
            }),
        )
    });
    let events = Sse::new(batches.try_flatten())
        .keep_alive(KeepAlive::new().interval(HEARTBEAT).text("heartbeat"));
    // The header keeps nginx from holding frames back.
    ([("x-accel-buffering", "no")], events).into_response()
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

/// Cancels a leg if it is dropped before that has ended, as when a client disconnects.
#[derive(Default)]
pub struct Tether(Option<(Journal, Leg)>);

impl Tether {
    pub fn new(journal: &Journal, leg: &Leg, cancels: bool) -> Self {
        Self(cancels.then(|| (journal.clone(), leg.clone())))
    }

    pub fn release(&mut self) {
        self.0 = None;
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        let Some(((journal, mut leg), runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        runtime.spawn(async move {
            let cancel = async {
                leg.refresh(&journal).await?;
                if leg.has_ended() { Ok(()) } else { journal.run_handle(leg.run.id).cancel().await }
            };
            cancel.await.inspect_err(|error| tracing::warn!(%error, "a run outlasts its client"))
        });
    }
}
