//! Waiting for a thread's runs or events to change.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;

/// How long a waiter that hears no bell goes without looking, at first and by default at most.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// Says when to look at a thread's runs again. See [`Journal::watch`].
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/refund.rs"));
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
        let ring = self.ring.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        self.pause = match timeout(self.pause, &mut *ring).await {
            Ok(()) => FIRST_LOOK,
            Err(_) => self.longest.min(self.pause * 2),
        };
        *ring = self.journal.next_ring();
    }
}

impl Journal {
    /// Watches its runs and their events. Make the watch first and look then, so that no change is missed.
    pub fn watch(&self) -> Watch {
        let (journal, ring) = (self.clone(), self.next_ring().into());
        Watch { journal, ring, pause: FIRST_LOOK, longest: LONGEST_LOOK }
    }

    fn next_ring(&self) -> BoxFuture<'static, ()> {
        self.threads.store.bell().next_ring(&keys::thread_topic(&self.id)).boxed()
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
