//! What lies around a thread's journal: small rows, and ordered lists of them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

use super::contract::QuestionRow;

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
    /// For [`Store::nearest`](super::contract::Store::nearest), or empty. A store need neither keep it nor return it.
    pub embedding: Vec<f32>,
}

/// Changes to one thread's rows. The conditions come first, then the rest in the order of the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RowChanges {
    /// Each row must have this body, or be absent.
    pub expect: Vec<(String, Option<Vec<u8>>)>,
    /// Answers to store. Each one's question must be open, unanswered and have its digest. A
    /// [`Batch`](super::contract::Batch) has none.
    pub answers: Vec<QuestionRow>,

    /// Deletes the rows with keys in these ranges.
    pub remove: Vec<Range<String>>,
    /// Rows to add or replace. No key is given twice.
    pub put: Vec<Row>,
    /// A row to add under its key and ten digits: one more than the highest that follow that key
    /// in the thread, or else 0.
    pub append: Option<Row>,
    /// Removes all of the thread, with its rows and its lease, on the condition that there is
    /// anything to remove. Such a change has nothing else but conditions.
    pub deletes_thread: bool,
    /// The topics to [ring](Bell::ring) once all that is durable.
    pub topics: Vec<String>,
}

impl RowChanges {
    pub(crate) fn deletion() -> Self {
        Self { deletes_thread: true, ..Self::default() }
    }

    /// Whether there is nothing to check and nothing to change.
    pub fn is_empty(&self) -> bool {
        let Self { expect, answers, remove, put, append, deletes_thread, .. } = self;
        (expect.is_empty() && answers.is_empty() && !deletes_thread)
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
pub struct Bell {
    topics: Mutex<HashMap<String, watch::Sender<()>>>,
    /// Its value is whether the store hears of all changes. Each send tells of one that had no ring.
    pub(crate) hearing: watch::Sender<bool>,
}

impl Bell {
    /// Says whether the store hears of every other process's change, and rings or
    /// [`rings_unknown`](Self::ring_unknown) for it. Open streams then stop polling.
    pub fn set_hears_all(&self, hears_all: bool) {
        self.hearing.send_if_modified(|before| std::mem::replace(before, hears_all) != hears_all);
    }

    /// Tells of a change whose topics are not known.
    pub fn ring_unknown(&self) {
        self.hearing.send_modify(|_| ());
    }
    /// Wakes all who wait for this topic.
    pub fn ring(&self, topic: &str) {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner).remove(topic);
    }

    /// Resolves at the first ring after this call, even one that comes before it is polled.
    pub(crate) fn next_ring(&self, topic: &str) -> impl Future<Output = ()> + use<> {
        let mut topics = self.topics.lock().unwrap_or_else(PoisonError::into_inner);
        if topics.len() == topics.capacity() {
            topics.retain(|_, waiters| waiters.receiver_count() > 0);
            let still_wanted = topics.len();
            topics.reserve(still_wanted);
        }
        let mut waiter = topics.entry(topic.into()).or_default().subscribe();
        async move { _ = waiter.changed().await }
    }
}
