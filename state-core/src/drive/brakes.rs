//! What holds a run between two steps: its breakpoints, and its limit.

use crate::error::Error;
use crate::exec::scope::Scope;
use crate::step::Position;
use crate::wiring::bits::Bits;
use crate::wiring::{NodeId, Wiring};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Step,
    Done,
    Paused,
}

pub(crate) struct Brakes {
    /// The pending nodes whose breakpoints a pause has shown.
    pub announced: Vec<NodeId>,
    /// How many steps this call has committed.
    pub committed: u32,
    /// The nodes of the last steps before the limit, for its error to name.
    recent: Bits,
    /// From how many committed steps on it matters which nodes ran.
    watch_from: u32,
}

impl Brakes {
    #[inline]
    pub fn new(scope: &Scope) -> Self {
        let watch_from = if scope.wiring.has_breakpoints { 0 } else { last_steps(scope) };
        Self { announced: Vec::new(), committed: 0, recent: Bits::default(), watch_from }
    }

    /// Counts the pending tasks as committed, and says whether one has a breakpoint after it.
    #[inline]
    pub fn count_step(&mut self, scope: &Scope, position: &Position) -> bool {
        let pause = self.committed >= self.watch_from && self.watch(scope, position);
        self.committed += 1;
        pause
    }

    fn watch(&mut self, scope: &Scope, position: &Position) -> bool {
        let ran = pending(position);
        if self.committed >= last_steps(scope) {
            self.recent.add_all(&ran);
        }
        ran.iter().any(|node| scope.wiring.nodes[node].pause_after)
    }

    /// What follows a commit or a load, where `step` is the next to be committed.
    #[inline(always)]
    pub fn decide(
        &mut self,
        scope: &Scope,
        position: &Position,
        step: u64,
        pause_after: bool,
    ) -> Result<Next, Error> {
        if position.tasks.is_empty() {
            return position.check_finished(&scope.wiring, step - 1).map(|()| Next::Done);
        }
        if !pause_after && self.committed >= scope.shared().step_limit() {
            return Err(self.step_limit(scope, position, step));
        }
        if scope.wiring.has_breakpoints && self.announce(&scope.wiring, position, pause_after) {
            return Ok(Next::Paused);
        }
        scope.shared().check(step).map(|()| Next::Step)
    }

    /// Whether to pause here. A pause shows the breakpoints of all the pending nodes.
    pub fn announce(&mut self, wiring: &Wiring, position: &Position, pause_after: bool) -> bool {
        let marked = Vec::from_iter(
            pending(position).iter().filter(|&node| wiring.nodes[node].pause_before),
        );
        let pause = pause_after || marked.iter().any(|node| !self.announced.contains(node));
        if pause {
            self.announced = marked;
        }
        pause
    }

    fn step_limit(&self, scope: &Scope, position: &Position, step: u64) -> Error {
        let (wiring, successors) = (&scope.wiring, scope.wiring.successors());
        let mut seen = self.recent.clone();
        seen.add_all(&pending(position));
        let looping = seen.iter().filter(|&node| Bits::reach(node, &successors, None).has(node));
        let mut nodes = wiring.names(looping);
        if nodes.is_empty() {
            nodes = wiring.names(pending(position).iter());
        }
        Error::StepLimit { step, limit: scope.shared().step_limit(), nodes }
    }
}

fn pending(position: &Position) -> Bits {
    position.tasks.iter().map(|task| task.node).collect()
}

/// Where the steps begin whose nodes the error at the limit names.
fn last_steps(scope: &Scope) -> u32 {
    let limit = scope.shared().step_limit();
    (limit / 2).max(limit.saturating_sub(32))
}
