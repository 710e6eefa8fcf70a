//! Threads in Postgres.

mod batcher;
mod change;
mod connect;
mod listen;
mod notifier;
mod options;
mod patience;
mod rows;
mod setup;
mod sql;
mod statement;
mod tls;

use std::ops::Range;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use deadpool_postgres::Pool;
use state_core::store::{
    Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Store, StoreFuture, Written,
};
use state_core::store::{Bell, ListQuery, Row, RowChanges};
use state_core::{BoxError, Status, ThreadInfo};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::Client;

use crate::{Access, OpenError, Setup};
use batcher::Batcher;
use change::{Change, PreparedChange};
use connect::Servers;
use listen::Listener;
use notifier::Notifier;
use options::Options;
pub(crate) use options::has_keywords;
use patience::{Connections, DEFAULT_PATIENCE};
use sql::StoredThread;
use statement::{Db, begin};

/// Runs every statement and connection, so that a node that blocks the program's own runtime can
/// neither stall a transaction nor keep a lease from being renewed.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("state-store").enable_all().build()
});

async fn apart<T: Send + 'static>(
    work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> Result<T, BoxError> {
    RUNTIME.as_ref().map_err(ToString::to_string)?.spawn(work).await?
}

/// Makes a request in a [`Batcher`], by a statement that takes many.
macro_rules! together {
    ($this:ident.$batcher:ident.$query:ident($request:expr)) => {{
        let send = |requests| async {
            let given = (&$this, requests);
            let answers =
                $this.connections.try_once(&given, |client, (store, requests): &(_, Vec<_>)| {
                    Box::pin(async move { store.on(&*client).$query(requests).await })
                });
            answers.await
        };
        $this.batchers.$batcher.join($request, send).await
    }};
}

/// A [`Store`] in Postgres. Leases use the database's clock.
///
/// It works through a transaction pooler. A call that loses its connection is tried again for 30
/// seconds, and takes effect once even if a commit's reply was lost.
///
/// ```ignore,standalone_crate
/// use state_core::Threads;
/// use state_store::{Access, Postgres};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let url = std::env::var("TEST_POSTGRES")? + "&schema=agents";
/// // Such as `postgres://app@db.example/app?sslmode=require&schema=agents`.
/// let threads = Threads::new(Postgres::connect(&url).await?);
/// let for_reports = Threads::new(Postgres::connect_with(&url, Access::Read).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres {
    connections: Connections,
    /// Quoted.
    schema: String,
    access: Access,
    /// Tables of format 1 that are only read have none.
    has_rows: bool,
    bell: Arc<Bell>,
    notifier: Arc<Notifier>,
    batchers: Arc<Batchers>,
    /// It starts when someone first waits for the bell.
    listener: Option<(Arc<Listener>, Arc<Once>)>,
}

/// For the three requests that a busy worker makes most.
#[derive(Default)]
struct Batchers {
    changes: Batcher<Arc<PreparedChange>, Option<Written>>,
    threads: Batcher<String, Option<StoredThread>>,
    rows: Batcher<(String, Range<String>, usize), Vec<Row>>,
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
    /// It takes a URL or `key=value` pairs, with the `PG*` variables as defaults, as `psql` does.
    /// Unlike there, `sslmode=require` verifies the server, and `no-verify` does not. Its own
    /// options are `schema` (by default `public`), `patience` in seconds, and `listen=off`, for a pooler.
    ///
    /// These differ from libpq:
    ///
    /// | Setting | Here |
    /// |---|---|
    /// | `sslmode=require` | verifies the certificate and the name; `sslmode=no-verify` only encrypts |
    /// | `sslmode=prefer`, `allow` | never verify, even if there is a root certificate |
    /// | no `sslrootcert` | the system's roots are trusted, and under them `verify-ca` checks the name too |
    /// | `target_session_attrs=primary`, `standby` | mean `read-write` and `read-only` |
    /// | `connect_timeout` | is 5 seconds for each host but the last, unless you set it |
    /// | `require_auth`, `requirepeer`, `sslcrldir`, `gssencmode=require`, an `sslkey` with a passphrase | are refused |
    ///
    ///
    /// Small changes that come at once share a statement and a commit. That needs the default
    /// isolation level, read committed. Under another, each change has a transaction of its own,
    /// which is slower.
    ///
    /// Leases use the database's clock; an approval's expiry and a deadline use the application's.
    /// Keepalives notice a dead peer in 30 seconds.
    pub async fn connect(url: &str) -> Result<Self, OpenError> {
        Self::connect_with(url, Access::Create).await
    }

    /// Connects with no more than this access.
    pub async fn connect_with(url: &str, access: Access) -> Result<Self, OpenError> {
        let options = Options::read(url).map_err(refusal)?;
        let servers = Servers::new(&options).map_err(refusal)?;
        let listens = options.choice("listen", &["on", "off"]).map_err(refusal)? == "on";
        let patience = options.number("patience").map_err(refusal)?.filter(|&seconds| seconds > 0);
        let patience =
            patience.map_or(DEFAULT_PATIENCE, |seconds| Duration::from_secs(seconds.into()));
        let connections = Connections::new(servers.pool().map_err(refusal)?, patience);
        let store =
            Self::open(connections, options.get("schema").unwrap_or("public"), access).await?;
        let listener = listens.then(|| (Arc::new(Listener(servers)), Arc::new(Once::new())));
        Ok(Self { listener, ..store })
    }

    /// Uses your own pool, and makes the schema and its tables if they are not there.
    ///
    /// ```ignore,standalone_crate
    /// use state_store::deadpool_postgres::{Config, tokio_postgres::NoTls};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut config = Config::new();
    /// config.url = Some(std::env::var("TEST_POSTGRES")?);
    /// let pool = config.create_pool(None, NoTls)?;
    /// let store = state_store::Postgres::with_pool(pool, "agents").await?;
    /// # Ok(()) }
    /// ```
    pub async fn with_pool(pool: Pool, schema: &str) -> Result<Self, OpenError> {
        Self::open(Connections::new(pool, DEFAULT_PATIENCE), schema, Access::Create).await
    }

    async fn open(
        connections: Connections,
        schema: &str,
        access: Access,
    ) -> Result<Self, OpenError> {
        if !(1..64).contains(&schema.len()) || schema.contains('\0') {
            return Err(refusal("a schema's name must have 1 to 63 bytes, and no NUL".into()));
        }
        let (name, schema) = (schema.to_owned(), format!("\"{}\"", schema.replace('"', "\"\"")));
        let (bell, notifier, batchers, listener) = Default::default();
        let store = Self {
            connections,
            schema,
            access,
            has_rows: true,
            bell,
            notifier,
            batchers,
            listener,
        };
        let migrated = apart(async move {
            let mut connection = store.connections.first().await?;
            let has_rows = store.connections.bound(store.migrate(&mut connection, &name)).await?;
            Ok(Self { has_rows, ..store })
        });
        migrated.await.map_err(|error| refusal(error.to_string()))
    }

    /// Says whether there is a table of rows, which format 1 lacks.
    async fn migrate(&self, client: &mut Client, name: &str) -> Result<bool, BoxError> {
        let version = self.on(&*client).version(name).await?;
        if Setup::needed(version, self.access)? == Setup::Nothing {
            return Ok(version != Some(1));
        }
        let transaction = begin(client).await?;
        let db = self.on(&transaction);
        db.lock_migrations().await?;
        match Setup::needed(db.version(name).await?, self.access)? {
            Setup::Create => db.create(name).await?,
            Setup::Upgrade { from } => db.upgrade(name, from).await?,
            Setup::Nothing => {}
        }
        transaction.commit().await?;
        Ok(true)
    }

    fn on<'a, C>(&'a self, client: &'a C) -> Db<'a, C> {
        Db { client, schema: &self.schema }
    }

    fn writable(&self) -> Result<(), BoxError> {
        if self.access == Access::Read {
            Err("Postgres: the store was opened for reading only".into())
        } else {
            Ok(())
        }
    }

    /// Makes a change exactly once.
    fn transact(&self, change: Change) -> StoreFuture<'_, Written> {
        let store = self.clone();
        Box::pin(apart(async move {
            store.writable()?;
            let mut receipt = [0; 16];
            getrandom::fill(&mut receipt).map_err(|error| error.to_string())?;
            let turn = change.topics().first().and_then(|_| store.notifier.try_turn());
            let patience = store.connections.longest_wait();
            let prepared =
                Arc::new(PreparedChange { change, receipt, announces: turn.is_some(), patience });
            let written = store.make(&prepared).await?;
            drop(turn);
            let topics = prepared.change.topics();
            topics.iter().for_each(|topic| store.bell.ring(topic));
            if !prepared.announces {
                store.notifier.announce_soon(topics, &store.connections);
            }
            Ok(written)
        }))
    }

    fn if_has_rows<'a, T: Default + 'a>(&self, read: StoreFuture<'a, T>) -> StoreFuture<'a, T> {
        if self.has_rows { read } else { Box::pin(async { Ok(T::default()) }) }
    }

    async fn make(&self, prepared: &Arc<PreparedChange>) -> Result<Written, BoxError> {
        if prepared.is_light()
            && let Some(Some(written)) = together!(self.changes.make_together(prepared.clone()))
        {
            return Ok(written);
        }
        let given = (self, prepared);
        let written = self.connections.persist(&given, |client, (store, prepared)| {
            Box::pin(prepared.make(client, &store.schema))
        });
        written.await.map_err(failure)
    }
}

fn failure(reason: String) -> BoxError {
    format!("Postgres: {reason}").into()
}

/// Runs statements outside a transaction, again if the connection is lost.
macro_rules! retried {
    ($this:ident.$query:ident($($arg:ident),*)) => {{
        let given = ($this.clone(), $($arg.to_owned()),*);
        Box::pin(apart(async move {
            let done = given.0.connections.persist(&given, |client, (store, $($arg),*)| {
                Box::pin(async move { store.on(&*client).$query($($arg),*).await })
            });
            done.await.map_err(failure)
        }))
    }};
}

impl Postgres {
    async fn stored_thread(&self, thread: &str) -> Result<Option<StoredThread>, BoxError> {
        let (store, thread) = (self.clone(), thread.to_owned());
        let read = async move {
            match together!(store.threads.each_thread(thread.clone())) {
                Some(found) => Ok(found),
                None => retried!(store.thread(thread)).await,
            }
        };
        apart(read).await
    }
}

impl Store for Postgres {
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        // Asking again under the same token is harmless, so this needs no receipt.
        Box::pin(async move {
            self.writable()?;
            retried!(self.acquire(request)).await
        })
    }

    fn change_and_acquire(
        &self,
        changes: RowChanges,
        request: Acquire,
    ) -> StoreFuture<'_, Acquired> {
        Box::pin(async move {
            if self.transact(Change::RowsAndLease(request.clone(), changes)).await? != Written::Done
            {
                return Ok(Acquired::Busy);
            }
            Ok(match self.stored_thread(&request.thread).await? {
                Some(stored) if stored.token == Some(request.token) => {
                    Acquired::Granted(stored.info)
                }
                Some(_) => Acquired::Busy,
                None => Acquired::NoThread,
            })
        })
    }

    fn write(&self, batch: Batch) -> StoreFuture<'_, Written> {
        self.transact(Change::Write(batch))
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        Box::pin(async { Ok(self.stored_thread(thread).await?.map(|stored| stored.info)) })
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
        retried!(self.records(thread, steps))
    }

    fn small_records(
        &self,
        wanted: Vec<(String, Range<u64>)>,
        max_bytes: usize,
    ) -> StoreFuture<'_, Vec<Vec<(u64, Vec<u8>)>>> {
        retried!(self.small_records(wanted, max_bytes))
    }

    fn scrub(&self) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            self.writable()?;
            retried!(self.clear_cache()).await
        })
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        retried!(self.notes(thread, prefix))
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        let (filter, thread, id, limit) = match query {
            QuestionQuery::All(thread) => ("thread = $1", thread, "", usize::MAX),
            QuestionQuery::Open(thread) => ("open AND thread = $1", thread, "", usize::MAX),
            QuestionQuery::One(thread, id) => ("thread = $1 AND id = $2", thread, id, 1),
            QuestionQuery::OpenAfter(thread, id, limit) => {
                ("open AND (thread, id) > ($1, $2)", thread, id, limit)
            }
        };
        retried!(self.questions(filter, thread, id, limit))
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
            retried!(self.put_cached(key, result, keep_for)).await
        })
    }

    fn change(&self, thread: String, changes: RowChanges) -> StoreFuture<'_, bool> {
        Box::pin(async { Ok(self.transact(Change::Rows(thread, changes)).await? == Written::Done) })
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        let store = self.clone();
        self.if_has_rows(Box::pin(async move {
            let read = async move {
                match together!(store.rows.rows_of_each((thread.clone(), keys.clone(), limit))) {
                    Some(found) => Ok(found),
                    None => retried!(store.rows(thread, keys, limit)).await,
                }
            };
            apart(read).await
        }))
    }

    fn last_rows(
        &self,
        thread: String,
        keys: Range<String>,
        limit: usize,
    ) -> StoreFuture<'_, Vec<Row>> {
        self.if_has_rows(retried!(self.last_rows(thread, keys, limit)))
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        self.if_has_rows(retried!(self.listed(query)))
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        self.if_has_rows(retried!(self.count(list, limit)))
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        self.if_has_rows(retried!(self.owners(after, limit)))
    }

    fn nearest(
        &self,
        thread: String,
        target: Vec<f32>,
        limit: usize,
    ) -> StoreFuture<'_, Option<Vec<Row>>> {
        self.if_has_rows(retried!(self.nearest(thread, target, limit)))
    }

    fn bell(&self) -> &Bell {
        if let (Some((listener, start)), Ok(runtime)) = (&self.listener, &*RUNTIME) {
            let bell = Arc::downgrade(&self.bell);
            start.call_once(|| drop(runtime.spawn(listener.clone().ring(bell))));
        }
        &self.bell
    }
}
