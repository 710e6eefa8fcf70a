//! Threads in Postgres.

mod connect;
mod sql;

use std::ops::Range;
use std::time::{Duration, Instant};

use deadpool_postgres::{Object, Pool, PoolError};
use state_core::store::{
    Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Store, StoreFuture, Written,
};
use state_core::{BoxError, Status, ThreadInfo};
use tokio_postgres::IsolationLevel;

use crate::{Access, OpenError, Setup};
use sql::{Change, Db};

/// How long to keep trying while the server is away, as it is during a restart.
const PATIENCE: Duration = Duration::from_secs(30);

/// A [`Store`] in Postgres. Leases use the database's clock.
///
/// It works through a transaction pooler. A call that loses its connection is tried again for 30
/// seconds, and takes effect once even if a commit's reply was lost.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), state_store::OpenError> {
/// let url = "postgres://app@db.example/app?sslmode=require&schema=agents";
/// let threads = state_core::Threads::new(state_store::Postgres::connect(url).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres {
    pool: Pool,
    /// Quoted.
    schema: String,
    access: Access,
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres").field("schema", &self.schema).finish_non_exhaustive()
    }
}

fn refusal(reason: String) -> OpenError {
    OpenError { store: "the Postgres store".into(), reason }
}

impl Postgres {
    /// Connects, and makes the schema and its tables if they are not there.
    ///
    /// Beside the driver's options, the URL takes `schema` (by default `public`) and `sslrootcert`
    /// (by default the system's roots). TLS always verifies the server's certificate and name.
    pub async fn connect(url: &str) -> Result<Self, OpenError> {
        Self::connect_with(url, Access::Create).await
    }

    /// Connects with no more than this access.
    pub async fn connect_with(url: &str, access: Access) -> Result<Self, OpenError> {
        let (pool, schema) = connect::pool(url).map_err(refusal)?;
        Self::open(pool, &schema, access).await
    }

    /// Uses your own pool, and makes the schema and its tables if they are not there.
    pub async fn with_pool(pool: Pool, schema: &str) -> Result<Self, OpenError> {
        Self::open(pool, schema, Access::Create).await
    }

    async fn open(pool: Pool, schema: &str, access: Access) -> Result<Self, OpenError> {
        if !(1..64).contains(&schema.len()) || schema.contains('\0') {
            return Err(refusal("a schema's name must have 1 to 63 bytes, and no NUL".into()));
        }
        let store = Self { pool, schema: format!("\"{}\"", schema.replace('"', "\"\"")), access };
        store.migrate(schema).await.map_err(|error| refusal(describe(&*error)))?;
        Ok(store)
    }

    async fn migrate(&self, name: &str) -> Result<(), BoxError> {
        let mut client = self.pool.get().await?;
        if Setup::needed(self.on(&**client).version(name).await?, self.access)? == Setup::Nothing {
            return Ok(());
        }
        let transaction = begin(&mut client).await?;
        let db = self.on(&transaction);
        db.lock_migrations().await?;
        match Setup::needed(db.version(name).await?, self.access)? {
            Setup::Create => db.create(name).await?,
            Setup::Upgrade => db.upgrade().await?,
            Setup::Nothing => {}
        }
        Ok(transaction.commit().await?)
    }

    fn on<'a, C>(&'a self, client: &'a C) -> Db<'a, C> {
        Db { client, schema: &self.schema }
    }

    async fn persist<T, F: Future<Output = Result<T, PoolError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, BoxError> {
        let (started, mut delay) = (Instant::now(), Duration::from_millis(10));
        loop {
            match attempt().await {
                Err(error) if is_transient(&error) && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(delay).await;
                    delay = (delay * 2).min(Duration::from_secs(1));
                }
                result => {
                    return result
                        .map_err(|error| format!("Postgres: {}", describe(&error)).into());
                }
            }
        }
    }

    fn writable(&self) -> Result<(), BoxError> {
        if self.access == Access::Read {
            Err("Postgres: the store was opened for reading only".into())
        } else {
            Ok(())
        }
    }

    /// Makes a change exactly once.
    async fn change(&self, change: Change<'_>) -> Result<Written, BoxError> {
        self.writable()?;
        let mut receipt = [0; 16];
        getrandom::fill(&mut receipt).map_err(|error| error.to_string())?;
        self.persist(|| async {
            let mut client = self.pool.get().await?;
            let transaction = begin(&mut client).await?;
            let written = self.on(&transaction).change(&change, &receipt).await?;
            // A refusal leaves no receipt, so that a receipt always means success.
            if written == Written::Done {
                transaction.commit().await?;
            }
            Ok(written)
        })
        .await
    }
}

/// Each statement must see what the transaction that it waited for has committed.
async fn begin(
    client: &mut tokio_postgres::Client,
) -> Result<tokio_postgres::Transaction<'_>, tokio_postgres::Error> {
    client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await
}

/// A lost connection, a server that is starting or stopping or full, or a deadlock.
fn is_transient(error: &PoolError) -> bool {
    let PoolError::Backend(error) = error else { return matches!(error, PoolError::Timeout(_)) };
    match error.code().map(|state| state.code()) {
        Some(code) => {
            ["08", "57P", "53300", "40", "25P03"].iter().any(|class| code.starts_with(class))
        }
        None => {
            error.is_closed()
                || std::error::Error::source(error)
                    .is_some_and(|cause| cause.is::<std::io::Error>())
        }
    }
}

/// The driver keeps the reason in an error's sources.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    if text.contains("certificate") {
        text += "; name the server's CA with `sslrootcert`";
    }
    text
}

/// Runs statements outside a transaction, again if the connection is lost.
macro_rules! retried {
    ($store:ident.$query:ident($($arg:expr),*)) => {
        Box::pin(async move {
            $store.persist(|| async {
                let client: Object = $store.pool.get().await?;
                Ok($store.on(&**client).$query($($arg),*).await?)
            })
            .await
        })
    };
}

impl Store for Postgres {
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        // Asking again under the same token is harmless, so this needs no receipt.
        Box::pin(async move {
            self.writable()?;
            let request = &request;
            retried!(self.acquire(request)).await
        })
    }

    fn write(&self, batch: Batch) -> StoreFuture<'_, Written> {
        Box::pin(async move { self.change(Change::Write(&batch)).await })
    }

    fn answer<'a>(
        &'a self,
        thread: &'a str,
        id: &'a str,
        digest: &'a str,
        answer: Vec<u8>,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            Ok(self.change(Change::Answer { thread, id, digest, answer: &answer }).await?
                == Written::Done)
        })
    }

    fn delete<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, bool> {
        Box::pin(async move { Ok(self.change(Change::Delete(thread)).await? == Written::Done) })
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        retried!(self.thread(thread))
    }

    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>> {
        retried!(self.threads(after, status, limit))
    }

    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>> {
        retried!(self.records(thread, &steps))
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        retried!(self.notes(thread, prefix))
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        retried!(self.questions(query))
    }

    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        retried!(self.graph(digest))
    }

    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        retried!(self.cached(key))
    }

    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.writable()?;
            let result = &result;
            retried!(self.put_cached(key, result, keep_for)).await
        })
    }
}
