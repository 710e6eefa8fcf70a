//! The contract between threads and a database.

use std::ops::Range;
use std::pin::Pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rows::{Bell, ListQuery, Row, RowChanges};
use crate::error::BoxError;

/// What a [`Store`]'s methods return.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + 'a>>;

/// Each with its step.
pub(crate) type Records = Vec<(u64, Vec<u8>)>;

/// Keeps threads. It stores bytes and enforces leases; it never reads what it stores.
///
/// A thread has *records*, numbered without gaps; *notes*, a small map that belongs to its open
/// step; and *questions*. Graph descriptions are shared by all threads. Each method is one
/// transaction. `state_core::testing::check_store` tests an implementation.
///
/// Around that lie *rows*: requests, signals, events and metadata. They belong to a thread's id, and
/// can be there before the thread is.
pub trait Store: Send + Sync + 'static {
    /// Takes a thread's lease.
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired>;

    /// Makes a [`change`](Self::change) to the thread's rows, and then asks for its lease. If a
    /// condition fails, the reply is `Busy`.
    ///
    /// A worker takes each request so. It is quicker if a store makes both in one transaction.
    fn change_and_acquire(
        &self,
        changes: RowChanges,
        request: Acquire,
    ) -> StoreFuture<'_, Acquired> {
        Box::pin(async move {
            match self.change(request.thread.clone(), changes).await? {
                true => self.acquire(request).await,
                false => Ok(Acquired::Busy),
            }
        })
    }

    /// Applies a batch whole, or not at all.
    fn write(&self, batch: Batch) -> StoreFuture<'_, Written>;

    /// One thread's summary.
    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>>;

    /// Up to `limit` threads whose ids sort after `after`, in the order of their bytes.
    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>>;

    /// The records whose steps are in the range, in order.
    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>>;

    /// The notes whose keys begin with `prefix`, in any order. Keys are ASCII.
    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>>;

    /// Questions, in the order of their threads' ids and then their own.
    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>>;

    /// The graph description with this digest.
    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>>;

    /// What [`put_cached`](Self::put_cached) last stored under this key, if that is still there.
    ///
    /// A store needs these two only for graphs that [`cache`](crate::GraphBuilder::cache) a node.
    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        let _ = key;
        Box::pin(async { Err(NoCache.into()) })
    }

    /// Keeps a node's result for all threads. It may be dropped once `keep_for` has passed.
    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        let _ = (key, result, keep_for);
        Box::pin(async { Err(NoCache.into()) })
    }

    /// For each of these threads in turn, those of its records that have at most `max_bytes`.
    ///
    /// This only makes a survey of all threads quicker. What it leaves out is read thread by thread.
    fn small_records(
        &self,
        wanted: Vec<(String, Range<u64>)>,
        max_bytes: usize,
    ) -> StoreFuture<'_, Vec<Records>> {
        let _ = (wanted, max_bytes);
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Empties the cache and, as far as the database allows, destroys the remains of all that was
    /// deleted or replaced.
    fn scrub(&self) -> StoreFuture<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Applies the changes whole, or not at all if a condition fails. It needs no lease.
    fn change(&self, thread: String, changes: RowChanges) -> StoreFuture<'_, bool>;

    /// Up to `limit` of a thread's rows with keys in the range, in the order of those.
    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>>;

    /// The last `limit` of those rows, the last first.
    fn last_rows(
        &self,
        thread: String,
        keys: Range<String>,
        limit: usize,
    ) -> StoreFuture<'_, Vec<Row>> {
        let all = self.rows(thread, keys, usize::MAX);
        Box::pin(async move { Ok(all.await?.into_iter().rev().take(limit).collect()) })
    }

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

#[derive(Debug, thiserror::Error)]
#[error(
    "it has no cache; implement `Store::cached` and `put_cached`, or take `cache` off the node"
)]
pub(crate) struct NoCache;

/// How a thread was left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// A run is under way or, if nobody holds the thread, its process died. It can be resumed.
    #[default]
    Running,
    /// It waits for an answer, or at a breakpoint, or was edited.
    Paused,
    /// Its run failed, or met a limit, or was cancelled. It can be resumed.
    Stopped,
    /// Its last run ended.
    Done,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Status {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// A thread's summary. A store fills in a default one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadInfo {
    /// The id that the user chose.
    pub id: String,
    /// Random, and new if the thread is deleted and made again.
    pub uid: String,
    /// How it was left.
    pub status: Status,
    /// The steps that it has records of. Empty only while its first input is being committed.
    pub steps: Range<u64>,
    /// The latest step whose record holds the whole state.
    pub base: u64,
    /// Whether a lease that has not expired is held.
    pub held: bool,
    /// When the status was last set, in milliseconds since the Unix epoch, by the store's clock.
    pub updated_at: u64,
    /// Its last record, if an [`Acquire`] has asked for that. A store may always leave it out.
    #[serde(skip)]
    pub last_record: Option<Vec<u8>>,
}

/// A request for a thread's lease.
///
/// It is granted if there is no lease, or it has expired, or its token is `token` or `replaces`,
/// or `take_over` is set.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Acquire {
    /// The thread's id.
    pub thread: String,
    /// Names this lease in later writes.
    pub token: String,
    /// How long it lasts unless renewed, by the store's clock. `None` is for ever.
    pub duration: Option<Duration>,
    /// A lease that its holder has given up but could not release.
    pub replaces: Option<String>,
    /// Whether to take it from a live holder.
    pub take_over: bool,
    /// If the thread does not exist, make it, with this uid.
    pub create: Option<String>,
    /// Whether the holder will need the last record. Giving it with the lease saves a read.
    pub wants_last_record: bool,
}

/// The reply to an [`Acquire`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Acquired {
    /// The lease is the caller's.
    Granted(ThreadInfo),
    /// Another holds it.
    Busy,
    /// There is no such thread.
    NoThread,
}

/// Changes to one thread. The conditions come first, then the changes in the order of the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// The thread's id.
    pub thread: String,
    /// Must be the token of the thread's lease. Expiry alone does not void it.
    pub token: String,
    /// If set, must be the end of the thread's steps.
    pub expect_end: Option<u64>,
    /// Each note must have this value, or be absent.
    pub expect_notes: Vec<(String, Option<Vec<u8>>)>,

    /// Descriptions to add, by digest, unless they are there.
    pub graphs: Vec<(String, Vec<u8>)>,
    /// Records to add or replace, by step.
    pub records: Vec<(u64, Vec<u8>)>,
    /// Deletes the records before this step.
    pub prune_before: Option<u64>,
    /// The thread's new base.
    pub base: Option<u64>,
    /// Questions to add or replace, answers included unless a row `keeps_answer`.
    pub questions: Vec<QuestionRow>,
    /// Deletes every note, and closes every question.
    pub close_step: bool,
    /// Notes to set, or with `None` to delete. No key is given twice.
    pub notes: Vec<(String, Option<Vec<u8>>)>,
    /// The thread's new status.
    pub status: Option<Status>,
    /// Makes the lease last this long from now.
    pub renew: Option<Duration>,
    /// Gives up the lease. A thread that then has no records is deleted, but for its rows.
    pub release: bool,
    /// Changes to the thread's rows. Their conditions are among the batch's.
    pub rows: RowChanges,
    /// It has only events, which a loss of power may take. A store need not wait for a sync.
    pub needs_no_sync: bool,
}

impl Batch {
    pub(crate) fn adds_nothing(&self) -> bool {
        self.graphs.is_empty()
            && self.records.is_empty()
            && self.questions.is_empty()
            && self.notes.is_empty()
            && self.status.is_none()
            && self.rows.is_empty()
    }
}

/// The reply to a [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// It is durable.
    Done,
    /// The token does not hold the lease, or the thread is gone.
    LeaseLost,
    /// An expectation did not hold.
    Stale,
}

/// A question as a store keeps it. A store fills in a default one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuestionRow {
    /// The thread's id.
    pub thread: String,
    /// Unique within the thread.
    pub id: String,
    /// What an answer must quote.
    pub digest: String,
    /// Whether its step is still open.
    pub open: bool,
    /// The question.
    pub body: Vec<u8>,
    /// The answer.
    pub answer: Option<Vec<u8>>,
    /// In a batch: an answer that is stored already stays. A store that ignores this can drop an
    /// answer that arrives during a deploy, and the question is then pending again.
    pub keeps_answer: bool,
}

/// Which questions to read.
#[derive(Clone, Copy, Debug)]
pub enum QuestionQuery<'a> {
    /// All of this thread's.
    All(&'a str),
    /// This thread's open ones, answered or not.
    Open(&'a str),
    /// This thread's question with this id.
    One(&'a str, &'a str),
    /// Open ones of any thread, after this thread and id, and at most this many.
    OpenAfter(&'a str, &'a str, usize),
}
