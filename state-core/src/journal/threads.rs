//! All the threads of a store.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::questions;
use super::recent::Recent;
use super::tail::Tails;
use super::tenant;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::Question;
use crate::store::clock_and_rng::ClockAndRng;
use crate::store::contract::{QuestionQuery, Status, Store, ThreadInfo};
use crate::store::memory::MemoryStore;

/// The threads of one store. It is cheap to clone.
///
/// Its clones share the final states of the threads that ran last, so that the next run need not
/// load one: up to 1,024 threads, and 64 MiB as stored. Each is checked against the store.
///
/// A handle that you keep holds its own state, whatever its size. Earlier records are not read
/// again, so only a load or `verify` finds damage to them.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use {refund_example::*, state_core::prelude::*};
/// use serde_json::json;
/// use state_core::{Status, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let threads = Threads::new(MemoryStore::default()) // or `Sqlite::open("threads.db")?`
///     .lease_duration(Duration::from_secs(10))
///     .clock(SystemTime::now);
/// refunds().thread(&threads, "order-7").run(refund::Cents(240)).await?;
/// threads.journal("order-7").set_metadata(json!({ "user": "ana" })).await?;
///
/// assert_eq!(threads.list(Some(Status::Paused), None, 100).await?[0].id, "order-7");
/// assert_eq!(threads.pending(None, 100).await?[0].payload, 240);
/// assert_eq!(threads.search(json!({ "user": "ana" }), None, 100).await?, ["order-7"]);
/// assert!(threads.verify().await?.is_empty());
/// threads.scrub().await?;
/// # Ok(()) }
/// ```
///
/// [`Export`](crate::Export) shows `import`, [`Memory`](crate::Memory) shows `memory`,
/// [`Migration`](crate::Migration) shows `stranded`, and [`RunHandle`](crate::RunHandle) shows `runs`.
#[derive(Clone)]
pub struct Threads {
    pub(crate) store: Arc<dyn Store>,
    /// What `store` passes its ciphertexts to, if it encrypts.
    pub(super) unencrypted: Option<Arc<dyn Store>>,
    pub(crate) lease: Duration,
    pub(crate) clock_and_rng: ClockAndRng,
    pub(crate) recent: Arc<Recent>,
    pub(super) tails: Arc<Tails>,
    pub(super) is_indexed: Arc<tokio::sync::OnceCell<()>>,
    progress: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Threads").field("lease", &self.lease).finish_non_exhaustive()
    }
}

impl From<Arc<dyn Store>> for Threads {
    fn from(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            unencrypted: None,
            lease: Duration::from_secs(30),
            clock_and_rng: ClockAndRng::default(),
            recent: Arc::default(),
            tails: Arc::default(),
            is_indexed: Arc::default(),
            progress: None,
        }
    }
}

/// Where a listing is to go on. No id has a NUL, and Postgres cannot compare a text that does.
pub(super) fn cursor(id: &str) -> Result<&str, Error> {
    match id.contains('\0') {
        true => Err(Error::Invalid(format!("cannot list after {id:.80?}, since no id has a NUL"))),
        false => Ok(id),
    }
}

/// Has `tick` called for each thread that a pass over the whole store comes to.
pub fn with_progress(threads: Threads, tick: impl Fn() + Send + Sync + 'static) -> Threads {
    Threads { progress: Some(Arc::new(tick)), ..threads }
}

impl Threads {
    pub(crate) fn note_progress(&self) {
        self.progress.iter().for_each(|tick| tick());
    }

    /// The threads in this store.
    pub fn new(store: impl Store) -> Self {
        Self::from(Arc::new(store) as Arc<dyn Store>)
    }

    /// Threads that last as long as the process.
    pub fn in_memory() -> Self {
        Self::new(MemoryStore::default())
    }

    /// How long a dead process keeps its threads from others: 30 seconds by default, and at least
    /// 30 ms. A live run renews its lease three times in that span.
    #[must_use]
    pub fn lease_duration(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(Duration::from_millis(30), Duration::from_secs(1 << 30)), ..self }
    }

    /// Takes the time from `now`, so that a test can let an approval expire without waiting.
    /// Leases keep to the store's clock, and timeouts and backoff to tokio's.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock_and_rng.clock = Some(Arc::new(now));
        self
    }

    /// One thread, to read and operate without its graph.
    pub fn journal(&self, id: impl Into<String>) -> Journal {
        Journal { threads: self.clone(), id: id.into() }
    }

    /// Up to `limit` threads in the order of their ids, from after `after`.
    pub async fn list(
        &self,
        status: Option<Status>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ThreadInfo>, Error> {
        let after = cursor(after.unwrap_or_default())?;
        self.store.threads(after, status, limit).await.map_err(Error::store)
    }

    /// The [prefix](crate::tenant) of each tenant that has anything stored, after the empty one of no tenant.
    pub async fn tenants(&self) -> Result<Vec<String>, Error> {
        let (mut prefixes, mut after) = (vec![String::new()], tenant::MARK.to_owned());
        while let Some(id) = self.store.owners(after, 1).await.map_err(Error::store)?.pop()
            && id.starts_with(tenant::MARK)
        {
            let prefix = tenant::prefix_in(&id);
            after = prefix
                .map_or(id.clone(), |prefix| format!("{prefix}{}", char::MAX))
                .max(id.clone());
            prefixes.extend(prefix.map(String::from));
        }
        prefixes.dedup();
        Ok(prefixes)
    }

    /// The time by their [clock](Self::clock), in milliseconds since the Unix epoch.
    pub fn now(&self) -> u64 {
        self.clock_and_rng.now()
    }

    /// Up to `limit` questions of all threads whose steps are open, from after `after`.
    ///
    /// One with an `answer` waits for the application to resume its thread, and so does an
    /// approval that has expired. One that is damaged is left out, with a warning.
    pub async fn pending(
        &self,
        after: Option<&Question>,
        limit: usize,
    ) -> Result<Vec<Question>, Error> {
        let (thread, id) = after.map_or(("", ""), |after| (&after.thread, &after.id));
        self.pending_after(thread, id, limit).await
    }

    /// As [`pending`](Self::pending), from after the question with this id on this thread. Neither
    /// need exist, so a page can begin at a prefix.
    pub async fn pending_after(
        &self,
        thread: &str,
        id: &str,
        limit: usize,
    ) -> Result<Vec<Question>, Error> {
        let (mut after, mut found) = ((thread.to_owned(), id.to_owned()), Vec::new());
        while found.len() < limit {
            let wanted = limit - found.len();
            let query = QuestionQuery::OpenAfter(cursor(&after.0)?, cursor(&after.1)?, wanted);
            let rows = questions::rows(&*self.store, query).await?;
            for row in &rows {
                let question =
                    async { self.journal(&row.thread).shown(Question::from_row(row)?).await };
                match question.await {
                    Err(error) if error.is_unreadable() => {
                        tracing::warn!(%error, "`pending` left a question out")
                    }
                    question => found.push(question?),
                }
            }
            let Some(last) = rows.last().filter(|_| rows.len() == wanted) else { break };
            after = (last.thread.clone(), last.id.clone());
        }
        Ok(found)
    }
}
