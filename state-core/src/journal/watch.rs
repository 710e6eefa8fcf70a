//! Waiting for a thread's runs or events to change.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, select};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;
use crate::run::RunInfo;

/// How long a waiter that hears no bell goes without looking, at first and by default at most.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// The same where the store hears of every change. A ring can still be lost, with its process or its connection.
const LONGEST_QUIET: Duration = Duration::from_secs(30);

/// Says when to look at a thread's runs again. See [`Journal::watch`].
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let threads = Threads::in_memory();
/// # tokio::spawn(refunds().thread(&threads, "order-7").run(refund::Cents(240)).into_future());
/// let journal = threads.journal("order-7");
/// let mut watch = journal.watch();
/// while journal.run_queue().await?.current.is_none() {
///     watch.changed().await;
/// }
/// # Ok(()) }
/// ```
pub struct Watch {
    journal: Journal,
    /// The mutex is never locked. It only lets a reference to the watch cross threads.
    ring: std::sync::Mutex<BoxFuture<'static, ()>>,
    topic: String,
    hearing: watch::Receiver<bool>,
    pause: Duration,
    longest: Duration,
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watch").field(&self.journal.id).finish()
    }
}

impl Watch {
    /// How long it goes at most without a look, where the store does not announce what other
    /// processes change: 250 ms by default.
    #[must_use]
    pub fn poll_every(self, longest: Duration) -> Self {
        Self { longest, ..self }
    }

    /// Resolves once something may have changed since it last did, or since the watch was made.
    pub async fn changed(&mut self) {
        self.wait(false).await
    }

    /// As [`changed`](Self::changed), for one who waits only for a change to the thread's runs or
    /// events, and not for a time. It does not poll a store that [hears](crate::store::Bell::set_hears_all) of those.
    pub async fn announced(&mut self) {
        self.wait(true).await
    }

    /// The one of those two that suits a reader of this run.
    pub async fn news_of(&mut self, run: &RunInfo) {
        // A direct run's steps ring nothing, and a reader may give up on a run that workers refuse.
        self.wait(!run.is_direct() && run.error.is_none()).await
    }

    async fn wait(&mut self, trusts_bell: bool) {
        let ring = self.ring.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (hearing, not_before) = (&mut self.hearing, Instant::now() + self.pause);
        let poll = async {
            // The clone leaves the news unread, in case this future is dropped before it ends.
            if trusts_bell && *hearing.borrow() {
                let _ = timeout(LONGEST_QUIET, hearing.clone().changed()).await;
            }
            sleep_until(not_before).await
        };
        self.pause = match select(&mut *ring, pin!(poll)).await {
            Either::Left(_) => FIRST_LOOK,
            Either::Right(_) => self.longest.min(self.pause * 2),
        };
        self.hearing.mark_unchanged();
        *ring = self.journal.threads.store.bell().next_ring(&self.topic).boxed();
    }
}

impl Journal {
    /// Watches its runs and their events. Make the watch first and look then, so that no change is missed.
    pub fn watch(&self) -> Watch {
        let (bell, topic) = (self.threads.store.bell(), keys::thread_topic(&self.id));
        let (ring, hearing) = (bell.next_ring(&topic).boxed().into(), bell.hearing.subscribe());
        Watch {
            journal: self.clone(),
            ring,
            topic,
            hearing,
            pause: FIRST_LOOK,
            longest: LONGEST_LOOK,
        }
    }

    /// Looks again whenever the thread's runs may have changed, until there is something to see.
    pub(crate) async fn until<T, F>(&self, mut look: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Option<T>, Error>>,
    {
        let mut watch = self.watch();
        loop {
            if let Some(seen) = look().await? {
                return Ok(seen);
            }
            watch.changed().await;
        }
    }
}
