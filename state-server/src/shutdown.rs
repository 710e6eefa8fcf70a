//! The work beside the routes, and how it ends.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::{Stream, stream};
use state_core::{Error, Worker};
use tokio::sync::Notify;

use crate::app::App;
use crate::langgraph::upkeep;

/// What a [mounted](crate::Server::mount) server does besides answering requests. Unless some process
/// runs this, requests are stored and no graph runs.
#[must_use = "no graph runs until this does"]
pub struct Background {
    pub(crate) worker: Worker,
    pub(crate) app: Arc<App>,
    pub(crate) drain_for: Duration,
}

impl std::fmt::Debug for Background {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Background").field("worker", &self.worker).finish_non_exhaustive()
    }
}

impl Background {
    /// Runs graphs until `shutdown` resolves. `/ok` then answers 503, and each run has
    /// [some time](crate::Server::drain_for) to finish its step.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let began = Notify::new();
        let drain = async {
            shutdown.await;
            self.app.is_draining.store(true, SeqCst);
            began.notify_one();
        };
        let deadline = pin!(async {
            began.notified().await;
            tokio::time::sleep(self.drain_for).await;
            tracing::warn!("some steps did not finish in time, and are left to other servers");
        });
        let upkeep = upkeep::keep_up(&self.app.threads);
        #[cfg(feature = "webhooks")]
        let upkeep =
            async { _ = tokio::join!(upkeep, crate::langgraph::webhook::deliver_all(&self.app)) };
        tokio::select! {
            biased;
            ended = self.worker.run(drain) => ended,
            () = deadline => Ok(()),
            () = upkeep => Ok(()),
        }
    }
}

/// One item each time that the process is interrupted or terminated.
#[cfg(unix)]
pub fn signals() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let of = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)));
    Ok(stream::select(of(SignalKind::interrupt())?, of(SignalKind::terminate())?))
}

#[cfg(windows)]
pub fn signals() -> io::Result<impl Stream<Item = ()>> {
    tokio::signal::windows::ctrl_c()
        .map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)))
}
