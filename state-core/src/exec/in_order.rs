//! Hands a node the results of its concurrent calls in the order in which it first got them.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::scope::NodeContext;
use crate::error::Error;
use crate::open_step::{Lane, Rank, Sequence};

/// A replayed call waits for an earlier one as long as it first took, and this much more. A node
/// that has drifted may never make that call again.
const GRACE: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The key of the recorded work that is being polled.
    static WITHIN: String;
}

/// Marks the calls that `work` makes as inside the recorded work with this key.
pub(super) fn within<F: Future>(key: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
    WITHIN.scope(key.into(), work)
}

/// One call's place among its task's calls. Dropping it lets those behind it go.
pub(crate) struct InOrder<'a> {
    cx: &'a NodeContext,
    lane: Lane,
    key: &'a str,
    began: (usize, Instant),
    rank: Option<Rank>,
}

impl<'a> InOrder<'a> {
    pub fn begin(cx: &'a NodeContext, key: &'a str) -> Result<Self, Error> {
        let lane = Lane::new(&cx.task_id(), &WITHIN.try_with(String::clone).unwrap_or_default());
        let writer = cx.scope.shared().writer();
        if !cx.with_work(|work| work.lanes.contains_key(&lane.id))? {
            let sequence = writer.open().sequence(&lane)?;
            cx.with_work(|work| {
                _ = work.lanes.entry(lane.id.clone()).or_insert((sequence, Default::default()))
            })?;
        }
        let rank = writer.open().rank(&lane, key)?;
        let mut place = Self { cx, lane, key, began: (0, Instant::now()), rank };
        place.began.0 = place.sequence(|sequence| sequence.now()).unwrap_or_default();
        Ok(place)
    }

    /// The call has its result. The next flush stores its place.
    pub async fn finish(&mut self) -> Result<(), Error> {
        if let Some(rank) = self.rank {
            self.sequence(|sequence| sequence.finish_again(rank.number));
            return Ok(());
        }
        // Replays that are polled beside this call came before it, so they get to say so.
        if self.sequence(|sequence| sequence.has_withheld()) == Some(true) {
            tokio::task::yield_now().await;
        }
        let (began, took) = (self.began.0, self.began.1.elapsed().as_millis() as u64);
        self.rank = self.sequence(|sequence| sequence.finish(began, took));
        let writer = self.cx.scope.shared().writer();
        self.rank.map_or(Ok(()), |rank| writer.open().put_rank(&self.lane, self.key, rank))
    }

    /// Waits until the node has been handed the results that came before this one.
    pub async fn hand_over(self) {
        let Some(rank) = self.rank else { return };
        let mut turn = pin!(poll_fn(|task| self.poll_turn(rank, task.waker())));
        // Most calls never wait, and a run with no thread may have no runtime to make a timer.
        if poll_fn(|task| Poll::Ready(turn.as_mut().poll(task))).await.is_ready() {
            return;
        }
        match tokio::runtime::Handle::try_current() {
            Ok(_) => {
                drop(tokio::time::timeout(Duration::from_millis(rank.took) + GRACE, turn).await)
            }
            Err(_) => tokio::task::yield_now().await,
        }
    }

    fn poll_turn(&self, rank: Rank, waker: &Waker) -> Poll<()> {
        let waits = self.cx.with_work(|work| {
            let (sequence, waiters) = work.lanes.get_mut(&self.lane.id)?;
            let waiters = waiters.entry(sequence.blocker(rank)?).or_default();
            if !waiters.iter().any(|known| known.will_wake(waker)) {
                waiters.push(waker.clone());
            }
            Some(())
        });
        if matches!(waits, Ok(Some(()))) { Poll::Pending } else { Poll::Ready(()) }
    }

    /// `None` once the attempt has ended.
    fn sequence<T>(&self, act: impl FnOnce(&mut Sequence) -> T) -> Option<T> {
        self.cx.with_work(|work| Some(act(&mut work.lanes.get_mut(&self.lane.id)?.0))).ok()?
    }
}

impl Drop for InOrder<'_> {
    fn drop(&mut self) {
        let Some(Rank { number, .. }) = self.rank else { return };
        let waiters = self.cx.with_work(|work| {
            let (sequence, waiters) = work.lanes.get_mut(&self.lane.id)?;
            sequence.hand_over(number);
            waiters.remove(&number)
        });
        waiters.into_iter().flatten().flatten().for_each(Waker::wake);
    }
}
