//! Lets requests that come at once share one statement.
//!
//! A statement costs the server more than a small request does. So only a few are under way at a
//! time, and the requests that come meanwhile go together in the next.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::{Either, select};
use tokio::sync::{Semaphore, oneshot};

/// While one statement waits for its sync, the server works on the others.
const LANES: usize = 2;

const MAX_REQUESTS: usize = 64;

type Waiting<R, A> = Vec<(R, oneshot::Sender<A>)>;

pub struct Convoy<R, A> {
    lanes: Semaphore,
    waiting: Mutex<Waiting<R, A>>,
}

impl<R, A> Default for Convoy<R, A> {
    fn default() -> Self {
        Self { lanes: Semaphore::new(LANES), waiting: Mutex::default() }
    }
}

impl<R, A> Convoy<R, A> {
    /// `send` answers requests in their order. After `None` the request must be made again by
    /// itself, which shows whose fault the failure was. It may have taken effect all the same.
    pub async fn join<F>(&self, request: R, send: impl Fn(Vec<R>) -> F) -> Option<A>
    where
        F: Future<Output = Option<Vec<A>>>,
    {
        let (caller, mut answer) = oneshot::channel();
        self.waiting().push((request, caller));
        loop {
            let lane = match select(&mut answer, pin!(self.lanes.acquire())).await {
                Either::Left((answer, _)) => return answer.ok(),
                Either::Right((lane, _)) => lane,
            };
            let (requests, callers) = self.take_oldest();
            if requests.is_empty() {
                drop(lane);
                return answer.await.ok();
            }
            match send(requests).await {
                Some(answers) => {
                    callers.into_iter().zip(answers).for_each(|(to, it)| drop(to.send(it)))
                }
                // If the server is away, none should wait for a lane to learn that.
                None => self.waiting().clear(),
            }
        }
    }

    fn take_oldest(&self) -> (Vec<R>, Vec<oneshot::Sender<A>>) {
        let mut waiting = self.waiting();
        let count = waiting.len().min(MAX_REQUESTS);
        waiting.drain(..count).unzip()
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting<R, A>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
