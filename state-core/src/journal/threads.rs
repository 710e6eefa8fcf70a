//! All the threads of a store.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::ambient::Ambient;
use super::image::Image;
use super::memory::MemoryStore;
use super::migrate::fit;
use super::questions;
use super::store::{QuestionQuery, Status, Store, ThreadInfo};
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::{Carried, Part, Question, RunId};
use crate::wiring::description::Description;

/// The threads of one store. It is cheap to clone.
///
/// ```
/// # use state_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), state_core::Error> {
/// let threads = Threads::in_memory(); // or `Threads::new(Sqlite::open("threads.db")?)`
/// for question in threads.pending(None, 100).await? {
///     println!("{}: {}", question.thread, question.payload);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Threads {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) lease: Duration,
    pub(crate) ambient: Ambient,
}

/// A thread that a version of a graph would refuse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stranded {
    /// The thread's id.
    pub thread: String,
    /// What does not fit, and what to declare.
    pub changes: Vec<String>,
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Threads").field("lease", &self.lease).finish_non_exhaustive()
    }
}

impl From<Arc<dyn Store>> for Threads {
    fn from(store: Arc<dyn Store>) -> Self {
        Self { store, lease: Duration::from_secs(30), ambient: Ambient::default() }
    }
}

impl Threads {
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
        self.ambient.clock = Some(Arc::new(now));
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
        self.store.threads(after.unwrap_or_default(), status, limit).await.map_err(Error::store)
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
        let mut after =
            after.map(|after| (after.thread.clone(), after.id.clone())).unwrap_or_default();
        let (mut found, now) = (Vec::new(), self.ambient.now());
        while found.len() < limit {
            let wanted = limit - found.len();
            let query = QuestionQuery::OpenAfter(&after.0, &after.1, wanted);
            let rows = questions::rows(&*self.store, query).await?;
            for row in &rows {
                match Question::from_row(row) {
                    Ok(question) => found.push(question.seen_at(now)),
                    Err(error) => tracing::warn!(%error, "`pending` left a question out"),
                }
            }
            let Some(last) = rows.last().filter(|_| rows.len() == wanted) else { break };
            after = (last.thread.clone(), last.id.clone());
        }
        Ok(found)
    }

    /// The threads that the described graph would refuse, judged by names alone.
    ///
    /// [`Graph::stranded`](crate::Graph::stranded) also decodes their values and runs migrations.
    pub async fn stranded(&self, new: &Description) -> Result<Vec<Stranded>, Error> {
        self.survey(new, |mut image, mut carried, old| {
            fit(&mut image, &mut carried, old, new, None)
        })
        .await
    }

    /// Tries `fits` on each thread whose state has the name of `new`'s, or shares most of its nodes.
    pub(crate) async fn survey(
        &self,
        new: &Description,
        fits: impl Fn(Image, Carried, &Description) -> Result<(), Vec<String>>,
    ) -> Result<Vec<Stranded>, Error> {
        let (mut stranded, mut after, mut graphs) = (Vec::new(), String::new(), HashMap::new());
        loop {
            let page = self.list(None, Some(&after), 256).await?;
            let Some(last) = page.last() else { return Ok(stranded) };
            after.clone_from(&last.id);
            for info in page {
                let journal = self.journal(&info.id);
                let verdict = async {
                    let image = journal.image(None).await?;
                    let old = match graphs.entry(image.graph.clone()) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(slot) => {
                            slot.insert(Description::load(&*self.store, &image.graph).await?)
                        }
                    };
                    let shared = old.nodes.iter().filter(|node| new.has_node(&node.name)).count();
                    let related = old.state == new.state || 2 * shared > old.nodes.len();
                    if !related {
                        return Ok(Ok(()));
                    }
                    let parts = if image.plan.is_finished() { &[][..] } else { &[Part::All] };
                    let open = journal.open_step("", parts).await?;
                    let carried = open.carried(RunId::TOP, image.planned(), None)?;
                    Ok(fits(image, carried, old))
                };
                let changes = match verdict.await {
                    Ok(Ok(())) | Err(Error::NotFound { .. }) => continue,
                    Ok(Err(changes)) => changes,
                    Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) => {
                        vec![error.to_string()]
                    }
                    Err(error) => return Err(error),
                };
                stranded.push(Stranded { thread: info.id, changes });
            }
        }
    }
}
