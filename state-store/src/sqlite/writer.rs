//! The one thread that writes. Whatever is waiting when it is free goes into one transaction.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use state_core::BoxError;
use state_core::store::Bell;
use tokio::sync::oneshot;

use super::connection::explain;

/// Keeps one transaction short enough for other processes to get their turn.
const MAX_GROUP: usize = 256;

const LINGER: Duration = Duration::from_micros(100);

/// How often it looks whether another process has written.
const LOOK_FOR_OTHERS: Duration = Duration::from_millis(50);

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Box<dyn Job>>>,
    thread: Option<JoinHandle<()>>,
    db: Arc<Mutex<Connection>>,
}

/// Whether a change must outlast a loss of power.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    Now,
    /// It becomes durable with the next change that must.
    Later,
}

trait Job: Send {
    fn durability(&self) -> Durability;

    fn run(&mut self, db: &Connection) -> rusqlite::Result<()>;

    /// Called once the transaction is durable, or has failed.
    fn reply(self: Box<Self>, failure: Option<String>);
}

struct Change<F, T> {
    change: F,
    durability: Durability,
    result: Option<T>,
    caller: oneshot::Sender<Result<T, String>>,
}

impl<T: Send, F: Fn(&Connection) -> rusqlite::Result<T> + Send> Job for Change<F, T> {
    fn durability(&self) -> Durability {
        self.durability
    }

    fn run(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.result = Some((self.change)(db)?);
        Ok(())
    }

    fn reply(self: Box<Self>, failure: Option<String>) {
        let result = self.result.filter(|_| failure.is_none());
        let _ = self.caller.send(result.ok_or_else(|| failure.unwrap_or_default()));
    }
}

impl Writer {
    pub fn start(db: Connection, bell: Arc<Bell>) -> std::io::Result<Self> {
        bell.set_hears_all(true);
        let ((jobs, queue), db) = (mpsc::channel(), Arc::new(Mutex::new(db)));
        let (thread, shared) = (std::thread::Builder::new().name("state-store".into()), db.clone());
        let thread = thread.spawn(move || serve(&shared, &queue, &bell))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), db })
    }

    /// For what cannot be done within a transaction. This process's writes wait for it.
    pub async fn apart<T: Send + 'static>(
        &self,
        work: fn(&Connection) -> T,
    ) -> Result<T, BoxError> {
        let db = self.db.clone();
        let work = move || work(&db.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(tokio::runtime::Handle::try_current()?.spawn_blocking(work).await?)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (caller, reply) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Box::new(Change { change, durability, result: None, caller }));
        }
        reply.await.unwrap_or_else(|_| Err("its writing thread has stopped".into()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// A run of quick steps sends its next commit sooner than a sleeping thread would wake for it.
fn next_job(
    queue: &mpsc::Receiver<Box<dyn Job>>,
    linger: Duration,
) -> Result<Box<dyn Job>, RecvTimeoutError> {
    let idle_since = Instant::now();
    while idle_since.elapsed() < linger {
        match queue.try_recv() {
            Ok(job) => return Ok(job),
            Err(_) => std::thread::yield_now(),
        }
    }
    queue.recv_timeout(LOOK_FOR_OTHERS)
}

/// It differs after each commit of another connection.
fn version(db: &Connection) -> Option<i64> {
    db.pragma_query_value(None, "data_version", |row| row.get(0)).ok()
}

fn serve(db: &Mutex<Connection>, queue: &mpsc::Receiver<Box<dyn Job>>, bell: &Bell) {
    let (mut seen, mut looked_at, mut linger) = (None, Instant::now(), Duration::ZERO);
    loop {
        let first = next_job(queue, std::mem::take(&mut linger));
        let db = &db.lock().unwrap_or_else(PoisonError::into_inner);
        if looked_at.elapsed() >= LOOK_FOR_OTHERS {
            let now = version(db);
            if now.is_none() || now != seen {
                bell.ring_unknown();
            }
            (seen, looked_at) = (now, Instant::now());
        }
        let first = match first {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        linger = LINGER;
        let mut group: Vec<_> =
            std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP).collect();
        let failure = transact(db, &mut group).err();
        let locked_out = failure.as_ref().and_then(rusqlite::Error::sqlite_error_code)
            == Some(rusqlite::ErrorCode::DatabaseBusy);
        let (failure, alone) = (failure.map(explain), group.len() == 1);
        for mut job in group {
            // One bad write must not fail the runs that happened to share its transaction.
            let failure = match failure {
                Some(_) if !alone && !locked_out => {
                    transact(db, std::slice::from_mut(&mut job)).err().map(explain)
                }
                _ => failure.clone(),
            };
            job.reply(failure);
        }
    }
}

fn transact(db: &Connection, jobs: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
    let execute = |sql: &str| db.prepare_cached(sql)?.execute([]).map(drop);
    // It is set for each transaction, so that no failure can leave the next one unsynced.
    let must_last = jobs.iter().any(|job| job.durability() == Durability::Now);
    db.execute_batch(if must_last {
        "PRAGMA synchronous = FULL"
    } else {
        "PRAGMA synchronous = NORMAL"
    })?;
    // A deferred transaction can fail as busy at once, whatever the timeout.
    execute("BEGIN IMMEDIATE")?;
    let committed =
        jobs.iter_mut().try_for_each(|job| job.run(db)).and_then(|()| execute("COMMIT"));
    if !db.is_autocommit() {
        let _ = execute("ROLLBACK");
    }
    committed
}
