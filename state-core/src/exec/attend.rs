//! Polls one attempt of a task, and sees when it has nothing left to do but wait for a person.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;

use super::body::Attempt;
use super::scope::{Scope, Slot};
use crate::error::{Error, NodeResult};
use crate::schema::state::State;
use crate::schema::writes::Output;

/// How long a woken call may go unpolled before a pause stops waiting for it. One that runs in a
/// task of its own needs a moment.
const PATIENCE: Duration = Duration::from_secs(1);

/// An attempt's own result, or `None` if it was dropped before it had one.
pub(super) type Returned<S> = Option<NodeResult<Output<S>>>;

/// Polls an attempt until it returns, or is idle with a question open and nothing in flight.
pub(super) async fn attend<S: State>(
    scope: &Scope,
    (step, index, number): (u64, usize, u32),
    mut attempt: Attempt<S>,
    offload: bool,
) -> Returned<S> {
    let flag = Arc::new(WakeFlag::default());
    let can_park = || {
        scope.with_slot(step, index, number, |slot| {
            slot.waker.get_or_insert_with(|| flag.clone().into());
            slot.can_park()
        })
    };
    loop {
        let waker = Waker::from(flag.clone());
        let polled;
        (attempt, polled) = match offload {
            true => Box::pin(poll_elsewhere(attempt, waker.clone(), index)).await,
            false => poll_here(attempt, &waker, index),
        };
        if polled.is_some() {
            return polled;
        }
        if can_park() == Some(true) {
            // A future that only yielded wakes itself by the time that this comes back.
            tokio::task::yield_now().await;
            if !flag.woken.load(SeqCst) && can_park() == Some(true) {
                break;
            }
        }
        let neglects_calls = || {
            scope.with_slot(step, index, number, |slot| slot.neglects_its_calls(&waker))
                == Some(true)
        };
        if !neglects_calls() {
            flag.wait().await;
        } else if Box::pin(tokio::time::timeout(PATIENCE, flag.wait())).await.is_err()
            && neglects_calls()
        {
            break;
        }
    }
    scope.with_slot(step, index, number, |slot| slot.work().is_parked = true);
    if let Err(message) = attempt.dispose() {
        let halt =
            |slot: &mut Slot| _ = slot.work().halt.get_or_insert(Error::Panicked { message });
        scope.with_slot(step, index, number, halt);
    }
    None
}

fn poll_here<S: State>(
    mut attempt: Attempt<S>,
    waker: &Waker,
    index: usize,
) -> (Attempt<S>, Returned<S>) {
    let mut output = Output::new(index);
    match attempt.poll(waker, &mut output) {
        Poll::Ready(result) => (attempt, Some(result.map(|()| output))),
        Poll::Pending => (attempt, None),
    }
}

/// Each poll moves to the blocking pool and back, so that pausing works as it does in place.
async fn poll_elsewhere<S: State>(
    attempt: Attempt<S>,
    waker: Waker,
    index: usize,
) -> (Attempt<S>, Returned<S>) {
    let span = tracing::Span::current();
    let polled =
        tokio::task::spawn_blocking(move || span.in_scope(|| poll_here(attempt, &waker, index)))
            .await;
    polled.unwrap_or_else(|error| (Attempt::failed(String::new()), Some(Err(error.into()))))
}

/// A waker that can be asked whether it was woken.
#[derive(Default)]
struct WakeFlag {
    woken: AtomicBool,
    driver: AtomicWaker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.driver.wake();
    }
}

impl WakeFlag {
    /// Always yields first, so that a node that wakes itself cannot starve its siblings.
    async fn wait(&self) {
        let mut yielded = false;
        poll_fn(|cx| {
            self.driver.register(cx.waker());
            if !std::mem::replace(&mut yielded, true) {
                if self.woken.load(SeqCst) {
                    cx.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
            if self.woken.swap(false, SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
