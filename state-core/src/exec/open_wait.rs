//! What becomes of a wait that its node drops, as `select!` does with the branches that lose.
//!
//! A sleep or a wait for a signal closes. A question closes only if another durable wait has ended
//! meanwhile, since no timeout or slip in the node may stand in for a person's answer.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::Poll;

use futures_util::future::BoxFuture;

use super::scope::NodeContext;
use crate::open_step::Awaited;

/// Lives as long as the future of one wait does.
pub(crate) struct OpenWait {
    cx: NodeContext,
    what: What,
    /// How many of the task's waits had ended when this one began.
    ended_before: u32,
}

enum What {
    Own(Vec<Awaited>),
    /// All that the subgraph call with this id waits for.
    Call(String),
}

impl OpenWait {
    pub fn through(cx: &NodeContext, call: String) -> Self {
        Self::new(cx, What::Call(call))
    }

    fn new(cx: &NodeContext, what: What) -> Self {
        let ended_before = cx.with_work(|work| work.waits_ended).unwrap_or_default();
        Self { cx: cx.clone(), what, ended_before }
    }
}

impl Drop for OpenWait {
    fn drop(&mut self) {
        let standing = self.cx.with_work(|work| (work.is_parked, work.waits_ended));
        let Ok((false, ended)) = standing else { return };
        let has_lost = ended > self.ended_before;
        match &self.what {
            What::Call(call) if has_lost => self.cx.stop_waiting_through(call),
            What::Own(all) if has_lost || !matches!(all[..], [Awaited::Question(_)]) => {
                self.cx.stop_waiting_for(all);
            }
            _ => {}
        }
    }
}

impl NodeContext {
    /// Has the task wait for any of these, and never resolves.
    pub(super) fn blocked_by<T>(&self, awaited: Vec<Awaited>) -> BoxFuture<'static, T> {
        awaited.iter().for_each(|one| self.wait_for("", one));
        let wait = OpenWait::new(self, What::Own(awaited));
        Box::pin(poll_fn(move |_| {
            // A `once` that awaits this learns that it cannot finish before the pause.
            let _ = wait.cx.with_work(|work| work.blocked_polls += 1);
            Poll::Pending
        }))
    }

    /// The node is handed the result of a durable wait.
    pub(crate) fn end_wait(&self) {
        self.lineage().for_each(|(cx, _)| _ = cx.with_work(|work| work.waits_ended += 1));
    }

    /// Closes all that the subgraph call with this id waits for.
    pub(crate) fn stop_waiting_through(&self, call: &str) {
        let awaited = self.with_work(|work| {
            let through_call = work.waiting.iter().filter(|(via, _)| via == call);
            Vec::from_iter(through_call.map(|(_, awaited)| awaited.clone()))
        });
        self.stop_waiting_for(&awaited.unwrap_or_default());
    }

    fn stop_waiting_for(&self, awaited: &[Awaited]) {
        self.scope.shared().writer().open().withdraw(awaited);
        for (cx, _) in self.lineage() {
            // Two timers can be equal, so each takes only one entry with it.
            let mut left = HashMap::<&Awaited, usize>::new();
            awaited.iter().for_each(|one| *left.entry(one).or_default() += 1);
            let _ = cx.with_work(|work| {
                work.waiting.retain(|(_, one)| match left.get_mut(one) {
                    Some(count @ 1..) => {
                        *count -= 1;
                        false
                    }
                    _ => true,
                });
            });
        }
    }
}
