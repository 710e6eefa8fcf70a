//! A process that can die, lose its connection or freeze, at any write to the store.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use state_core::store::*;
use state_core::{BoxError, Status, ThreadInfo};
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Crash,
    /// The write fails, and the process goes on.
    Outage,
    /// The write hangs until `thaw`.
    Freeze,
    /// This call and all later ones fail, reads too, until `reconnect`.
    CutOff,
    /// As a freeze, but reads count too.
    Stall,
}

#[derive(Clone, Copy, Debug)]
pub struct Fuse {
    pub mishap: Mishap,
    pub calls_left: usize,
    /// Whether the write that meets the mishap is stored.
    pub lands: bool,
}

#[derive(Clone, Default)]
pub struct Pulse(Arc<Vitals>);

#[derive(Default)]
struct Vitals {
    fuse: Mutex<Option<Fuse>>,
    is_dead: AtomicBool,
    halted: Notify,
    thawed: Notify,
}

impl Pulse {
    /// Returns the fuse before, unless that has blown.
    pub fn set_fuse(&self, fuse: Option<Fuse>) -> Option<Fuse> {
        std::mem::replace(&mut self.0.fuse.lock().unwrap(), fuse)
    }

    pub fn has_fuse(&self) -> bool {
        self.0.fuse.lock().unwrap().is_some()
    }

    /// Resolves at a crash or a freeze.
    pub async fn halted(&self) {
        self.0.halted.notified().await;
    }

    pub fn reconnect(&self) {
        self.set_fuse(None);
        self.0.is_dead.store(false, Relaxed);
    }

    pub fn thaw(&self) {
        self.0.thawed.notify_one();
    }

    pub async fn while_alive(&self) {
        if self.0.is_dead.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    }

    fn counts_reads(&self) -> bool {
        self.0
            .fuse
            .lock()
            .unwrap()
            .is_some_and(|fuse| matches!(fuse.mishap, Mishap::Stall | Mishap::CutOff))
    }

    fn burn(&self) -> Option<Fuse> {
        let mut fuse = self.0.fuse.lock().unwrap();
        fuse.take_if(|fuse| {
            fuse.calls_left.checked_sub(1).map(|left| fuse.calls_left = left).is_none()
        })
    }
}

trait Call<T>: Future<Output = Result<T, BoxError>> + Send {}
impl<T, F: Future<Output = Result<T, BoxError>> + Send> Call<T> for F {}

/// One process's connection to the store.
pub struct Connection {
    pub store: Arc<dyn Store>,
    pub pulse: Pulse,
}

impl Connection {
    fn store(&self) -> Result<&dyn Store, &'static str> {
        if self.pulse.0.is_dead.load(Relaxed) { Err("dead") } else { Ok(&*self.store) }
    }
}

macro_rules! forward {
    ($($name:ident($($arg:ident: $ty:ty),*) -> $out:ty;)*) => {$(
        fn $name<'a>(&'a self, $($arg: $ty),*) -> StoreFuture<'a, $out> {
            self.read(async move { self.store()?.$name($($arg),*).await })
        }
    )*};
}

impl Connection {
    fn read<'a, T: Send + 'a>(&'a self, read: impl Call<T> + 'a) -> StoreFuture<'a, T> {
        if self.pulse.counts_reads() { self.risk(read) } else { Box::pin(read) }
    }

    /// Makes a call, which may meet the process's mishap.
    fn risk<'a, T: Send + 'a>(&'a self, call: impl Call<T> + 'a) -> StoreFuture<'a, T> {
        Box::pin(async move {
            let mut call = Box::pin(call);
            let vitals = self.store().map(|_| &self.pulse.0)?;
            let Some(Fuse { mishap, lands, .. }) = self.pulse.burn() else {
                return call.as_mut().await;
            };
            vitals.is_dead.store(matches!(mishap, Mishap::Crash | Mishap::CutOff), Relaxed);
            let landed = if lands { Some(call.as_mut().await?) } else { None };
            if !matches!(mishap, Mishap::Outage | Mishap::CutOff) {
                vitals.halted.notify_one();
            }
            if !matches!(mishap, Mishap::Freeze | Mishap::Stall) {
                return Err("the connection was lost".into());
            }
            vitals.thawed.notified().await;
            match landed {
                Some(written) => Ok(written),
                None => call.as_mut().await,
            }
        })
    }
}

impl Store for Connection {
    fn write(&self, batch: Batch) -> StoreFuture<'_, Written> {
        self.risk(async { self.store.write(batch).await })
    }

    forward! {
        acquire(request: Acquire) -> Acquired;
        thread(thread: &'a str) -> Option<ThreadInfo>;
        threads(after: &'a str, status: Option<Status>, limit: usize) -> Vec<ThreadInfo>;
        records(thread: &'a str, steps: Range<u64>) -> Vec<(u64, Vec<u8>)>;
        notes(thread: &'a str, prefix: &'a str) -> Vec<(String, Vec<u8>)>;
        questions(query: QuestionQuery<'a>) -> Vec<QuestionRow>;
        graph(digest: &'a str) -> Option<Vec<u8>>;
        cached(key: &'a str) -> Option<Vec<u8>>;
        put_cached(key: &'a str, result: Vec<u8>, keep_for: Duration) -> ();
    }

    fn change(&self, thread: String, changes: RowChanges) -> StoreFuture<'_, bool> {
        self.risk(async { self.store.change(thread, changes).await })
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        self.read(async move { self.store()?.rows(thread, keys, limit).await })
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        self.read(async { self.store()?.listed(query).await })
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        self.read(async move { self.store()?.count(list, limit).await })
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        self.read(async move { self.store()?.owners(after, limit).await })
    }

    fn bell(&self) -> &Bell {
        self.store.bell()
    }
}
