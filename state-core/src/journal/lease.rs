//! The right to write a thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::random_id;
use super::store::{Acquire, Acquired, Batch, Store, ThreadInfo, Written};
use crate::error::Error;

/// By thread id, leases of this process whose runs were dropped and whose release has not
/// landed. A drop cannot wait, so this is what lets the thread resume at once.
static ABANDONED: Mutex<BTreeMap<(String, usize), String>> = Mutex::new(BTreeMap::new());

fn abandoned() -> MutexGuard<'static, BTreeMap<(String, usize), String>> {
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
    /// The first failure. It sticks: after a write that may have been lost, no other is made.
    failure: watch::Sender<Option<Error>>,
}

impl Lease {
    /// A lease that is already held under `token`, and that something else keeps alive.
    pub fn adopt(store: Arc<dyn Store>, thread: &str, token: &str, end: u64) -> Self {
        let (thread, token, failure) = (thread.into(), token.into(), watch::Sender::new(None));
        Self { store, thread, token, end: end.into(), fence: None, released: false.into(), failure }
    }

    pub async fn acquire(&self, request: Acquire) -> Result<ThreadInfo, Error> {
        let request = Acquire { thread: self.thread.clone(), token: self.token.clone(), ..request };
        let refusal = match self.store.acquire(request).await.map_err(Error::store)? {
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

    /// Writes the batch, unless one of its own expectations fails.
    pub async fn try_write(&self, mut batch: Batch) -> Result<bool, Error> {
        self.check()?;
        let conditional = !batch.expect_notes.is_empty();
        let end = self.end.load(SeqCst);
        let new_end = batch.records.iter().map(|(step, _)| step + 1).fold(end, u64::max);
        let release = batch.release;
        batch.expect_notes.extend(self.fence.clone().map(|(key, value)| (key, Some(value))));
        match self.store.write(Batch { expect_end: Some(end), ..self.address(batch) }).await {
            Ok(Written::Done) => {
                self.end.fetch_max(new_end, SeqCst);
                self.released.fetch_or(release, SeqCst);
                Ok(true)
            }
            Ok(Written::Stale) if conditional => Ok(false),
            Ok(_) => Err(self.lost()),
            Err(error) => Err(self.fail(Error::store(error))),
        }
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Error> {
        self.try_write(batch).await.map(drop)
    }

    /// Gives the lease up if it is still held. If that fails, it expires.
    pub async fn release(&self) {
        if !self.is_released() {
            let batch = self.address(Batch { release: true, ..Batch::default() });
            let done = self.store.write(batch).await.is_ok();
            self.released.fetch_or(done, SeqCst);
        }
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

    /// Holds the lease weakly, so that the store closes with its last user and not when this is next polled.
    async fn keep_alive(lease: Weak<Self>, duration: Duration) {
        loop {
            tokio::time::sleep(duration / 3).await;
            let Some(lease) = lease.upgrade() else { return };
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
    heartbeat: Option<JoinHandle<()>>,
}

impl Holding {
    pub async fn take(
        store: &Arc<dyn Store>,
        thread: &str,
        mut request: Acquire,
    ) -> Result<(Self, ThreadInfo), Error> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::Invalid("threads need a tokio runtime; call this inside one".into())
        })?;
        let lease = Arc::new(Lease::adopt(store.clone(), thread, &random_id(), 0));
        request.replaces = abandoned().get(&lease.key()).cloned();
        let duration = request.duration;
        // Made first, so that a drop while the store is answering still releases.
        let mut holding = Self { lease, runtime, heartbeat: None };
        let info = holding.lease.acquire(request).await?;
        let heartbeat =
            duration.map(|duration| Lease::keep_alive(Arc::downgrade(&holding.lease), duration));
        holding.heartbeat = heartbeat.map(|heartbeat| holding.runtime.spawn(heartbeat));
        Ok((holding, info))
    }

    /// Passes on a result, having given the lease up.
    pub async fn end<T>(self, result: T) -> T {
        self.lease.release().await;
        result
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.abort();
        }
        if self.lease.is_released() {
            return;
        }
        let lease = self.lease.clone();
        lease.fail(Error::Cancelled { step: lease.end.load(SeqCst) });
        // A request that never got the lease must not hide the one that did.
        if self.heartbeat.is_some() {
            abandoned().insert(lease.key(), lease.token.clone());
        } else {
            abandoned().entry(lease.key()).or_insert_with(|| lease.token.clone());
        }
        self.runtime.spawn(async move {
            lease.release().await;
            let mut abandoned = abandoned();
            if lease.is_released() && abandoned.get(&lease.key()) == Some(&lease.token) {
                abandoned.remove(&lease.key());
            }
        });
    }
}
