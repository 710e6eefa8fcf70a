//! What holds a run between two steps: its breakpoints, and its limit.

use crate::error::Error;
use crate::exec::scope::Scope;
use crate::step::Position;
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;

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
    has_breakpoints: bool,
}

/// Whether the run has a breakpoint of its own at this node. It has none inside a subgraph.
fn is_among(breakpoints: &[String], scope: &Scope, node: NodeId) -> bool {
    breakpoints.iter().any(|name| name == scope.wiring.name(node)) && scope.nest().is_none()
}

/// A run must not pass a breakpoint because its node was misspelt, or has since been renamed.
fn check_breakpoints(scope: &Scope) -> Result<(), Error> {
    let run_options = scope.shared().run_options();
    let mut named = run_options.pause_before.iter().chain(&run_options.pause_after);
    match named.find(|name| scope.nest().is_none() && scope.wiring.id(name).is_none()) {
        Some(name) => Err(Error::Invalid(format!(
            "the run is to pause at `{name}`, which is no node of its graph; submit it again with the name of one"
        ))),
        None => Ok(()),
    }
}

impl Brakes {
    #[inline]
    pub fn new(scope: &Scope) -> Self {
        let run_options = scope.shared().run_options();
        let has_breakpoints = scope.wiring.has_breakpoints
            || !run_options.pause_before.is_empty()
            || !run_options.pause_after.is_empty();
        let watch_from = if has_breakpoints { 0 } else { last_steps(scope) };
        Self {
            announced: Vec::new(),
            committed: 0,
            recent: Bits::default(),
            watch_from,
            has_breakpoints,
        }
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
        let own = &scope.shared().run_options().pause_after;
        ran.iter().any(|node| scope.wiring.nodes[node].pause_after || is_among(own, scope, node))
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
        if self.has_breakpoints {
            check_breakpoints(scope)?;
            if self.announce(scope, position, pause_after) {
                return Ok(Next::Paused);
            }
        }
        scope.shared().check(step).map(|()| Next::Step)
    }

    /// Whether to pause here. A pause shows the breakpoints of all the pending nodes.
    pub fn announce(&mut self, scope: &Scope, position: &Position, pause_after: bool) -> bool {
        let own = &scope.shared().run_options().pause_before;
        let marked =
            Vec::from_iter(pending(position).iter().filter(|&node| {
                scope.wiring.nodes[node].pause_before || is_among(own, scope, node)
            }));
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
