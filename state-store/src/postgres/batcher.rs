//! Lets requests that come at once share one statement.
//!
//! A statement costs the server more than a small request does. So only a few are under way at a
//! time, and the requests that come meanwhile go together in the next.
//!
//! Whatever goes wrong in a shared statement is tried again alone. So every change must be safe to
//! repeat, which its receipt sees to.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

/// While one statement waits for its sync, the server works on the other.
const LANES: usize = 2;

const MAX_REQUESTS: usize = 64;

/// If every lane is stuck, as on a silent connection, a request goes by itself after this long.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// By their numbers, which rise.
type Waiting<R, A> = BTreeMap<u64, (R, oneshot::Sender<A>)>;

pub struct Batcher<R, A> {
    lanes: Semaphore,
    next_number: AtomicU64,
    waiting: Mutex<Waiting<R, A>>,
}

impl<R, A> Default for Batcher<R, A> {
    fn default() -> Self {
        Self { lanes: Semaphore::new(LANES), next_number: 0.into(), waiting: Mutex::default() }
    }
}

impl<R, A> Batcher<R, A> {
    /// `send` answers requests in their order. After `None` the request must be made again by
    /// itself, which shows whose fault the failure was. It may have taken effect all the same.
    pub async fn join<F>(&self, request: R, send: impl FnOnce(Vec<R>) -> F) -> Option<A>
    where
        F: Future<Output = Option<Vec<A>>>,
    {
        let ((caller, mut answer), number) =
            (oneshot::channel(), self.next_number.fetch_add(1, Relaxed));
        self.waiting().insert(number, (request, caller));
        match timeout(LONGEST_WAIT, select(&mut answer, pin!(self.lanes.acquire()))).await {
            Ok(Either::Left((answer, _))) => return answer.ok(),
            Ok(Either::Right((_lane, _))) => {
                if let Some((requests, callers)) = self.take_with(number) {
                    let answers = send(requests).await?;
                    callers.into_iter().zip(answers).for_each(|(caller, it)| drop(caller.send(it)));
                }
            }
            Err(_) => drop(self.waiting().remove(&number)),
        }
        answer.await.ok()
    }

    /// This request and the oldest others, unless another statement has taken it along.
    fn take_with(&self, number: u64) -> Option<(Vec<R>, Vec<oneshot::Sender<A>>)> {
        let mut waiting = self.waiting();
        let own = waiting.remove(&number)?;
        let others = std::iter::from_fn(|| Some(waiting.pop_first()?.1));
        Some(std::iter::once(own).chain(others).take(MAX_REQUESTS).unzip())
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting<R, A>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn requests_that_wait_go_together_and_each_gets_its_own_answer() {
        let (batcher, sizes) = (Batcher::default(), Mutex::new(Vec::new()));
        let double = async |requests: Vec<usize>| {
            sizes.lock().unwrap().push(requests.len());
            tokio::task::yield_now().await;
            Some(Vec::from_iter(requests.iter().map(|request| 2 * request)))
        };
        let answers = join_all((0..20).map(|request| batcher.join(request, double))).await;
        assert_eq!(answers, Vec::from_iter((0..20).map(|request| Some(2 * request))));
        assert_eq!(*sizes.lock().unwrap(), [1, 1, 18]);
    }

    #[tokio::test]
    async fn a_request_does_not_wait_for_lanes_that_are_stuck() {
        let batcher = Batcher::<(), ()>::default();
        let stuck = join_all((0..LANES).map(|_| batcher.join((), |_| pending())));
        let late = pin!(batcher.join((), |requests| ready(Some(requests))));
        assert!(matches!(select(stuck, late).await, Either::Right((None, _))));
    }
}
