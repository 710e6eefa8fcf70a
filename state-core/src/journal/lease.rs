//! The right to write a thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::error::Error;
use crate::schema::json::{derive_id, sha256};
use crate::store::clock_and_rng::random_id;
use crate::store::contract::{Acquire, Acquired, Batch, Store, ThreadInfo, Written};
use crate::store::rows::RowChanges;

/// How long a call waits for a dropped one on the same thread to store what it had done.
const WIND_UP: Duration = Duration::from_secs(5);

/// The token of a lease whose call was dropped, and the work of giving it up.
type Abandoned = (String, Option<WeakShared<BoxFuture<'static, ()>>>);

/// By thread and store, this process's leases that are still being given up. A drop cannot wait
/// for that, so the next call on the thread does.
static ABANDONED: Mutex<BTreeMap<(String, usize), Abandoned>> = Mutex::new(BTreeMap::new());

/// A runtime on a thread of its own, which renews leases while a node blocks the program's.
static BACKUP_HEARTBEAT: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().ok()?;
    let (handle, thread) = (runtime.handle().clone(), std::thread::Builder::new());
    let serve = move || runtime.block_on(std::future::pending::<()>());
    thread.name("state-leases".into()).spawn(serve).ok().map(|_| handle)
});

fn abandoned() -> MutexGuard<'static, BTreeMap<(String, usize), Abandoned>> {
    ABANDONED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Lease {
    pub store: Arc<dyn Store>,
    pub thread: String,
    token: String,
    /// The end of the thread's steps, as this holder knows it.
    end: AtomicU64,
    /// A note that must keep this value: how one attempt of a remote task shuts out another.
    pub fence: Option<(String, Vec<u8>)>,
    released: AtomicBool,
    /// Since the backup heartbeat last looked.
    was_renewed: AtomicBool,
    /// The first failure. It sticks: after a write that may have been lost, no other is made.
    failure: watch::Sender<Option<Error>>,
}

impl Lease {
    /// A lease that is already held under `token`, and that something else keeps alive.
    pub fn adopt(store: Arc<dyn Store>, thread: &str, token: &str, end: u64) -> Self {
        let (thread, token, failure) = (thread.into(), token.into(), watch::Sender::new(None));
        let (released, was_renewed) = (false.into(), true.into());
        Self { store, thread, token, end: end.into(), fence: None, released, was_renewed, failure }
    }

    /// See [`Store::change_and_acquire`].
    pub async fn acquire(
        &self,
        changes: RowChanges,
        request: Acquire,
    ) -> Result<ThreadInfo, Error> {
        let request = Acquire { thread: self.thread.clone(), token: self.token.clone(), ..request };
        let acquired = match changes.is_empty() {
            true => self.store.acquire(request),
            false => self.store.change_and_acquire(changes, request),
        };
        let refusal = match acquired.await.map_err(Error::store)? {
            Acquired::Granted(info) => {
                self.end.store(info.steps.end, SeqCst);
                return Ok(info);
            }
            Acquired::Busy => Error::Busy { thread: self.thread.clone() },
            Acquired::NoThread => Error::no_thread(&self.thread),
        };
        self.released.store(true, SeqCst);
        Err(refusal)
    }

    /// Writes the batch, unless the thread is not as the batch or this holder expects.
    pub async fn try_write(&self, mut batch: Batch) -> Result<bool, Error> {
        self.check()?;
        let end = self.end.load(SeqCst);
        let new_end = batch.records.iter().map(|(step, _)| step + 1).fold(end, u64::max);
        let release = batch.release;
        batch.expect_notes.extend(self.fence.clone().map(|(key, value)| (key, Some(value))));
        // A remote task expects its fence note instead of the thread's end. A commit deletes
        // the note; a sibling's migration moves the end, but must not shut this task out.
        let expect_end = (self.fence.is_none() || !batch.records.is_empty()).then_some(end);
        match self.store.write(Batch { expect_end, ..self.address(batch) }).await {
            Ok(Written::Done) => {
                self.end.fetch_max(new_end, SeqCst);
                self.released.fetch_or(release, SeqCst);
                Ok(true)
            }
            Ok(Written::Stale) => Ok(false),
            Ok(Written::LeaseLost) => Err(self.lost()),
            Err(error) => Err(self.fail(Error::store(error))),
        }
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Error> {
        if self.try_write(batch).await? { Ok(()) } else { Err(self.lost()) }
    }

    /// For changes that rest on what this holder has read of the thread. Says whether their own
    /// conditions held.
    pub async fn change(&self, rows: RowChanges) -> Result<bool, Error> {
        self.try_write(Batch { rows, ..Batch::default() }).await
    }

    /// What a holder reads after losing the thread may look damaged, since the next holder can
    /// prune it or delete it meanwhile. This names the real cause.
    pub async fn explain(&self, error: Error) -> Error {
        let is_about_reads = error.is_refusal()
            || matches!(error, Error::NotFound { .. } | Error::PendingWork { .. });
        if !is_about_reads || self.is_released() {
            return error;
        }
        match self.store.write(self.address(Batch::default())).await {
            Ok(Written::LeaseLost) => self.lost(),
            _ => error,
        }
    }

    /// Gives the lease up if it is still held. If that fails, it expires.
    pub async fn release(&self) {
        if !self.is_released() {
            let batch = self.address(Batch { release: true, ..Batch::default() });
            let done = self.store.write(batch).await.is_ok();
            self.released.fetch_or(done, SeqCst);
        }
    }

    /// Differs from call to call, and from one attempt of a remote task to the next.
    pub fn name(&self) -> String {
        let fence = self.fence.as_ref().map(|(_, attempt)| sha256(attempt)).unwrap_or_default();
        derive_id(&[&self.token, &fence])[..8].into()
    }

    pub fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    pub fn is_released(&self) -> bool {
        self.released.load(SeqCst)
    }

    fn address(&self, batch: Batch) -> Batch {
        Batch { thread: self.thread.clone(), token: self.token.clone(), ..batch }
    }

    pub fn lost(&self) -> Error {
        self.fail(Error::LeaseLost { thread: self.thread.clone() })
    }

    pub fn fail(&self, error: Error) -> Error {
        self.failure.send_modify(|first| _ = first.get_or_insert(error.clone()));
        error
    }

    pub fn check(&self) -> Result<(), Error> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits until a write or a renewal has failed.
    pub async fn failed(&self) -> Error {
        let failure =
            self.failure.subscribe().wait_for(Option::is_some).await.map(|first| first.clone());
        failure.ok().flatten().unwrap_or_else(|| self.lost())
    }

    /// Renews the lease until it is lost. One that `stands_in` does so only while no other does.
    ///
    /// It holds the lease weakly, so that the store closes with its last user and not when this is
    /// next polled.
    async fn keep_alive(lease: Weak<Self>, duration: Duration, stands_in: bool) {
        loop {
            tokio::time::sleep(duration / if stands_in { 4 } else { 3 }).await;
            let Some(lease) = lease.upgrade() else { return };
            if lease.was_renewed.swap(!stands_in, SeqCst) && stands_in {
                continue;
            }
            let renewal = lease.address(Batch { renew: Some(duration), ..Batch::default() });
            // A renewal that errs is tried again; only a refusal says that the lease is gone.
            if matches!(lease.store.write(renewal).await, Ok(Written::LeaseLost)) {
                lease.lost();
                return;
            }
        }
    }

    fn key(&self) -> (String, usize) {
        (self.thread.clone(), Arc::as_ptr(&self.store).addr())
    }
}

/// A lease that is renewed while this lives, and given up when it is dropped.
pub(crate) struct Holding {
    pub lease: Arc<Lease>,
    runtime: Handle,
    heartbeats: Vec<JoinHandle<()>>,
    /// What to store first, if this is dropped with the lease still held.
    pub flush_on_drop: Option<BoxFuture<'static, ()>>,
}

impl Holding {
    pub async fn take(
        store: &Arc<dyn Store>,
        thread: &str,
        changes: RowChanges,
        mut request: Acquire,
    ) -> Result<(Self, ThreadInfo), Error> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::Invalid("threads need a tokio runtime; call this inside one".into())
        })?;
        let lease = Arc::new(Lease::adopt(store.clone(), thread, &random_id(), 0));
        let (token, winding_up) = abandoned().get(&lease.key()).cloned().unzip();
        if let Some(winding_up) = winding_up.flatten().and_then(|work| work.upgrade()) {
            let _ = tokio::time::timeout(WIND_UP, winding_up).await;
        }
        request.replaces = token;
        let duration = request.duration;
        // The guard is made before the store is asked, so that the lease is released even if
        // this future is dropped while it waits.
        let mut holding = Self { lease, runtime, heartbeats: Vec::new(), flush_on_drop: None };
        let info = holding.lease.acquire(changes, request).await?;
        if let Some(duration) = duration {
            let renew =
                |stands_in| Lease::keep_alive(Arc::downgrade(&holding.lease), duration, stands_in);
            holding.heartbeats.push(holding.runtime.spawn(renew(false)));
            holding
                .heartbeats
                .extend(BACKUP_HEARTBEAT.as_ref().map(|runtime| runtime.spawn(renew(true))));
        }
        Ok((holding, info))
    }

    /// Runs this for as long as the lease is held.
    pub fn keep_running(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.heartbeats.push(self.runtime.spawn(work));
    }

    /// Passes on a result, having given the lease up.
    pub async fn end<T>(mut self, mut result: Result<T, Error>) -> Result<T, Error> {
        self.flush_on_drop = None;
        if let Err(error) = result {
            result = Err(self.lease.explain(error).await);
        }
        self.lease.release().await;
        result
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.heartbeats.iter().for_each(JoinHandle::abort);
        if self.lease.is_released() {
            return;
        }
        let (lease, flush_on_drop) = (self.lease.clone(), self.flush_on_drop.take());
        let wind_up = async move {
            if let Some(flush_on_drop) = flush_on_drop {
                flush_on_drop.await;
            }
            lease.fail(Error::Cancelled { step: lease.end.load(SeqCst) });
            lease.release().await;
            let mut abandoned = abandoned();
            let is_listed =
                abandoned.get(&lease.key()).is_some_and(|(token, _)| *token == lease.token);
            if is_listed && lease.is_released() {
                abandoned.remove(&lease.key());
            }
        };
        let wind_up = wind_up.boxed().shared();
        let listed = (self.lease.token.clone(), wind_up.downgrade());
        // A request that never got the lease must not hide the one that did.
        if !self.heartbeats.is_empty() {
            abandoned().insert(self.lease.key(), listed);
        } else {
            abandoned().entry(self.lease.key()).or_insert(listed);
        }
        self.runtime.spawn(wind_up);
    }
}
