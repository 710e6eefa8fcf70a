//! The part of a store that the runner needs: small rows, and ordered lists of them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

use super::store::{QuestionRow, StoreFuture};

/// Keeps what lies around a thread's journal: requests, signals, events and metadata. See
/// [`Store::row_store`](super::store::Store::row_store).
///
/// Rows belong to a thread's id, and can be there before the thread is. [`Store::delete`] removes
/// them, and then says that the thread was there. Each method is one transaction.
///
/// [`Store::delete`]: super::store::Store::delete
pub trait RowStore: Send + Sync {
    /// Applies the changes whole, or not at all if a condition fails. It needs no lease.
    fn change(&self, thread: String, changes: RowChanges) -> StoreFuture<'_, bool>;

    /// Up to `limit` of a thread's rows with keys in the range, in the order of those.
    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>>;

    /// Part of a list, in the order of rank and then of the bytes of the thread's id.
    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>>;

    /// How many rows a list has, counting no further than `limit`.
    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize>;

    /// Up to `limit` ids that have rows and sort after `after`, in the order of their bytes.
    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>>;

    /// Up to `limit` of a thread's rows that were put with an embedding: first any whose embedding
    /// has another length than `target`, and then the nearest by cosine.
    ///
    /// A store that cannot work that out yields `None`, and all the rows are read instead.
    fn nearest(
        &self,
        thread: String,
        target: Vec<f32>,
        limit: usize,
    ) -> StoreFuture<'_, Option<Vec<Row>>> {
        let _ = (thread, target, limit);
        Box::pin(async { Ok(None) })
    }

    /// What the store rings after a change. It may miss those of other processes, since whoever
    /// waits also polls.
    fn bell(&self) -> &Bell;
}

/// One row. A store fills in a default one.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The thread's id. It is empty in [`RowChanges`].
    pub thread: String,
    /// ASCII, and unique within the thread.
    pub key: String,
    /// The list that it is on, and its rank there, which is below 2^63.
    pub list: Option<(String, u64)>,
    /// What it holds.
    pub body: Vec<u8>,
    /// For [`RowStore::nearest`], or empty. A store need neither keep it nor return it.
    pub embedding: Vec<f32>,
}

/// Changes to one thread's rows. The conditions come first, then the rest in the order of the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RowChanges {
    /// Each row must have this body, or be absent.
    pub expect: Vec<(String, Option<Vec<u8>>)>,
    /// An answer to store, on the conditions of [`Store::answer`](super::store::Store::answer).
    /// A [`Batch`](super::store::Batch) has none.
    pub answer: Option<QuestionRow>,

    /// Deletes the rows with keys in these ranges.
    pub remove: Vec<Range<String>>,
    /// Rows to add or replace. No key is given twice.
    pub put: Vec<Row>,
    /// A row to add under its key and ten digits: one more than the highest that follow that key
    /// in the thread, or else 0.
    pub append: Option<Row>,
    /// Does what [`Store::delete`](super::store::Store::delete) does. A batch that does this has
    /// nothing else but conditions.
    pub deletes_thread: bool,
    /// The topics to [ring](Bell::ring) once all that is durable.
    pub topics: Vec<String>,
}

impl RowChanges {
    /// Whether there is nothing to check and nothing to change.
    pub fn is_empty(&self) -> bool {
        let Self { expect, answer, remove, put, append, deletes_thread, .. } = self;
        (expect.is_empty() && answer.is_none() && !deletes_thread)
            && (remove.is_empty() && put.is_empty() && append.is_none())
    }
}

/// Which rows of a list to read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListQuery {
    /// The list's name, which is ASCII.
    pub list: String,
    /// Only rows after this rank and thread.
    pub after: (u64, String),
    /// Only rows with at most this rank.
    pub until: u64,
    /// At most this many.
    pub limit: usize,
}

/// Wakes those in this process who wait for rows to change.
#[derive(Debug, Default)]
pub struct Bell(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bell {
    /// Wakes all who wait for this topic.
    pub fn ring(&self, topic: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(topic);
    }

    /// Resolves at the first ring after this call, even one that comes before it is polled.
    pub(crate) fn next_ring(&self, topic: &str) -> impl Future<Output = ()> + use<> {
        let mut topics = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if topics.len() == topics.capacity() {
            topics.retain(|_, waiters| waiters.receiver_count() > 0);
            let still_wanted = topics.len();
            topics.reserve(still_wanted);
        }
        let mut waiter = topics.entry(topic.into()).or_default().subscribe();
        async move { _ = waiter.changed().await }
    }
}
