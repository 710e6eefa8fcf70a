//! Threads in one SQLite file.

mod connection;
mod reader;
mod reading_thread;
mod rows;
mod sql;
mod statement;
mod writer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use state_core::store::{
    Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Store, StoreFuture, Written,
};
use state_core::store::{Bell, ListQuery, Row, RowChanges};
use state_core::{BoxError, Status, ThreadInfo};

use crate::{Access, OpenError, Setup};
use connection::{explain, scrub, use_wal, writable};
use reader::Reader;
use reading_thread::ReadingThread;
use writer::{Durability, Writer};

const UPGRADES: &[&str] = &[include_str!("upgrade_2.sql"), include_str!("upgrade_3.sql")];

/// A [`Store`] in a SQLite file, in WAL mode with `synchronous=FULL`.
///
/// Processes on one machine can share the file. Its tables begin with `state_`. Runs that commit
/// at the same time share one sync.
///
/// `Access::Read` creates and changes no file, whoever the user is. While another process has the
/// store open, the reader shares that process's `-shm` file, which holds only locks and an index.
///
/// Taking a lease and storing tokens need no sync. On macOS it uses `fullfsync`.
///
/// ```
/// use state_core::Threads;
/// use state_store::{Access, Sqlite};
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("threads.db");
/// let threads = Threads::new(Sqlite::open(&path)?);
/// let for_reports = Threads::new(Sqlite::open_with(&path, Access::Read)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sqlite {
    path: PathBuf,
    /// Closed first, so that the writer's close folds the log into the file.
    reader: ReadingThread,
    writer: Option<Writer>,
    /// A file of format 1 that is only read has none.
    has_rows: bool,
    bell: Arc<Bell>,
}

impl std::fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Sqlite").field(&self.path).finish()
    }
}

impl Sqlite {
    /// Opens the file, and makes it if it is not there.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        Self::open_with(path, Access::Create)
    }

    /// Opens the file with no more than this access.
    pub fn open_with(path: impl AsRef<Path>, access: Access) -> Result<Self, OpenError> {
        let (path, text) = (path.as_ref(), path.as_ref().to_string_lossy());
        // Every other error shows the path, and this one may hold a password.
        if (text.contains("://") || text.contains("password=")) && !path.exists() {
            let reason = "it was given a connection string in place of a path; \
                use `Postgres::connect` or `state_store::open`";
            return Err(OpenError { store: "the SQLite store".into(), reason: reason.into() });
        }
        Self::connect(path, access)
            .map_err(|error| OpenError { store: format!("{path:?}"), reason: error.to_string() })
    }

    fn connect(path: &Path, access: Access) -> Result<Self, BoxError> {
        // SQLite gives special meanings to some relative names, such as `:memory:`.
        let path = std::path::absolute(path)?;
        if access != Access::Create && !path.try_exists()? {
            return Err("there is no such file".into());
        }
        if access == Access::Read {
            let mut reader = Reader::open(&path.canonicalize()?).map_err(explain)?;
            let version = reader.read(sql::version).map_err(explain)?;
            Setup::needed(version, access)?;
            let has_rows = version != Some(1);
            let (reader, bell) = (ReadingThread::start(reader)?, Arc::default());
            return Ok(Self { path, reader, writer: None, has_rows, bell });
        }
        let mut first = writable(&path, access == Access::Create)?;
        let setup = Setup::needed(sql::version(&first).map_err(explain)?, access)?;
        use_wal(&first).map_err(explain)?;
        if setup != Setup::Nothing {
            let transaction = first.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another process may have got there first.
            let from = match Setup::needed(sql::version(&transaction)?, access)? {
                Setup::Nothing => Setup::VERSION,
                Setup::Upgrade { from } => from,
                Setup::Create => {
                    transaction.execute_batch(include_str!("schema.sql")).map_err(explain)?;
                    1
                }
            };
            for script in Setup::upgrades(from, UPGRADES) {
                transaction.execute_batch(script).map_err(explain)?;
            }
            transaction.commit().map_err(explain)?;
        }
        let (reader, bell) =
            (ReadingThread::start(writable(&path, false)?.into())?, Arc::<Bell>::default());
        Ok(Self {
            path,
            reader,
            writer: Some(Writer::start(first, bell.clone())?),
            has_rows: true,
            bell,
        })
    }

    fn failure(&self, error: impl std::fmt::Display) -> BoxError {
        format!("{:?}: {error}", self.path).into()
    }

    fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        Box::pin(async move { self.reader.run(query).await.map_err(|error| self.failure(error)) })
    }

    fn read_rows<T: Default + Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        if self.has_rows { self.read(query) } else { Box::pin(async { Ok(T::default()) }) }
    }

    fn ring_after<'a, T: 'a>(
        &'a self,
        topics: Vec<String>,
        change: StoreFuture<'a, T>,
    ) -> StoreFuture<'a, T> {
        Box::pin(async move {
            change.await.inspect(|_| topics.iter().for_each(|topic| self.bell.ring(topic)))
        })
    }

    fn transact<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        Box::pin(async move {
            self.writer()?.run(durability, change).await.map_err(|error| self.failure(error))
        })
    }

    fn writer(&self) -> Result<&Writer, BoxError> {
        self.writer.as_ref().ok_or_else(|| self.failure("it was opened for reading only"))
    }
}

impl Store for Sqlite {
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        // A loss of power ends every process that could hold the lease, so it need not outlast one.
        self.transact(Durability::Later, move |db| sql::acquire(db, &request))
    }

    fn change_and_acquire(
        &self,
        mut changes: RowChanges,
        request: Acquire,
    ) -> StoreFuture<'_, Acquired> {
        let topics = std::mem::take(&mut changes.topics);
        let both = move |db: &Connection| match sql::change_rows(db, &request.thread, &changes)? {
            true => sql::acquire(db, &request),
            false => Ok(Acquired::Busy),
        };
        self.ring_after(topics, self.transact(Durability::Now, both))
    }

    fn write(&self, mut batch: Batch) -> StoreFuture<'_, Written> {
        let topics = std::mem::take(&mut batch.rows.topics);
        let durability = if batch.needs_no_sync { Durability::Later } else { Durability::Now };
        self.ring_after(topics, self.transact(durability, move |db| sql::write(db, &batch)))
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        let thread = thread.to_owned();
        self.read(move |db| sql::thread(db, &thread))
    }

    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>> {
        let after = after.to_owned();
        self.read(move |db| sql::threads(db, &after, status, limit))
    }

    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>> {
        let thread = thread.to_owned();
        self.read(move |db| sql::records(db, &thread, &steps, usize::MAX))
    }

    fn small_records(
        &self,
        wanted: Vec<(String, Range<u64>)>,
        max_bytes: usize,
    ) -> StoreFuture<'_, Vec<Vec<(u64, Vec<u8>)>>> {
        self.read(move |db| sql::small_records(db, &wanted, max_bytes))
    }

    fn scrub(&self) -> StoreFuture<'_, ()> {
        Box::pin(async {
            let scrubbed = self.writer()?.apart(scrub).await?;
            scrubbed.map_err(|error| self.failure(error))
        })
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        let [thread, prefix] = [thread, prefix].map(String::from);
        self.read(move |db| sql::notes(db, &thread, &prefix))
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        let (filter, thread, id, limit) = match query {
            QuestionQuery::All(thread) => ("thread = ?1", thread, "", usize::MAX),
            QuestionQuery::Open(thread) => ("open AND thread = ?1", thread, "", usize::MAX),
            QuestionQuery::One(thread, id) => ("thread = ?1 AND id = ?2", thread, id, 1),
            QuestionQuery::OpenAfter(thread, id, limit) => {
                ("open AND (thread, id) > (?1, ?2)", thread, id, limit)
            }
        };
        let [thread, id] = [thread, id].map(String::from);
        self.read(move |db| sql::questions(db, filter, &thread, &id, limit))
    }

    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        let digest = digest.to_owned();
        self.read(move |db| sql::graph(db, &digest))
    }

    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        let key = key.to_owned();
        self.read(move |db| sql::cached(db, &key))
    }

    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        let key = key.to_owned();
        self.transact(Durability::Now, move |db| sql::put_cached(db, &key, &result, keep_for))
    }

    fn change(&self, thread: String, mut changes: RowChanges) -> StoreFuture<'_, bool> {
        let topics = std::mem::take(&mut changes.topics);
        self.ring_after(
            topics,
            self.transact(Durability::Now, move |db| sql::change_rows(db, &thread, &changes)),
        )
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        self.read_rows(move |db| rows::range(db, &thread, &keys, "ASC", limit))
    }

    fn last_rows(
        &self,
        thread: String,
        keys: Range<String>,
        limit: usize,
    ) -> StoreFuture<'_, Vec<Row>> {
        self.read_rows(move |db| rows::range(db, &thread, &keys, "DESC", limit))
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        self.read_rows(move |db| rows::listed(db, &query))
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        self.read_rows(move |db| rows::count(db, &list, limit))
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        self.read_rows(move |db| rows::owners(db, &after, limit))
    }

    fn bell(&self) -> &Bell {
        &self.bell
    }
}
