//! Which nodes can share a step, and which can run after which in one run.

use crate::step::explore;
use crate::wiring::bits::Bits;
use crate::wiring::{Node, NodeId, Wiring};

/// By node. It never misses what a run can do.
pub(super) struct Together {
    pub same_step: Vec<Bits>,
    /// The nodes that can be held, or be waited for by a join, while it runs.
    pub waiting: Vec<Bits>,
    /// The nodes that can have run before it. It is sure to list only [watched](Wiring::is_watched) ones.
    pub earlier: Vec<Bits>,
    /// The graph was too tangled to rule anything out.
    pub is_guess: bool,
}

impl Together {
    pub fn empty(wiring: &Wiring) -> Self {
        let [same_step, waiting, earlier] =
            [(); 3].map(|()| vec![Bits::default(); wiring.nodes.len()]);
        Self { same_step, waiting, earlier, is_guess: false }
    }

    /// Assumes the worst.
    pub fn guess(wiring: &Wiring) -> Self {
        let nodes = Bits::from_iter(1..wiring.nodes.len());
        let partners = |(id, node): (NodeId, &Node)| {
            nodes.without(&Bits::from_iter((!node.worker).then_some(id)))
        };
        let same_step = wiring.nodes.iter().enumerate().map(partners).collect();
        let [waiting, earlier] = [(); 2].map(|()| vec![nodes.clone(); wiring.nodes.len()]);
        Self { same_step, waiting, earlier, is_guess: true }
    }

    /// With nothing in it that no run can do, unless the graph has too many positions to try.
    pub fn exactly(wiring: &Wiring) -> Option<Self> {
        let reached = explore(wiring)?;
        let mut ran = vec![Bits::default(); reached.len()];
        let mut todo = std::collections::BTreeSet::from_iter(0..reached.len());
        while let Some(from) = todo.pop_first() {
            for (to, succeeded) in &reached[from].next {
                let mut after = ran[from].clone();
                after.add_all(succeeded);
                if !after.without(&ran[*to]).is_empty() {
                    ran[*to].add_all(&after);
                    todo.insert(*to);
                }
            }
        }
        let mut found = Self::empty(wiring);
        for (position, ran) in reached.iter().map(|reached| &reached.position).zip(&ran) {
            let tasks: Bits = position.tasks.iter().map(|task| task.node).collect();
            let joins = position.arrivals.waiting(wiring);
            let joins = joins.filter(|(join, arrived)| arrived.len() < join.sources.len());
            let waiting = joins.filter_map(|(join, _)| join.target).chain(position.held.clone());
            let waiting: Bits = waiting.collect();
            for node in tasks.iter() {
                let itself = Bits::from_iter((!wiring.nodes[node].worker).then_some(node));
                found.same_step[node].add_all(&tasks.without(&itself));
                found.waiting[node].add_all(&waiting);
                found.earlier[node].add_all(ran);
            }
        }
        Some(found)
    }

    /// With `a == b`: whether a worker can have several tasks in one step.
    pub fn share_a_step(&self, a: NodeId, b: NodeId) -> bool {
        self.same_step[a].has(b)
    }

    pub fn follows(&self, earlier: NodeId, later: NodeId) -> bool {
        self.earlier[later].has(earlier)
    }

    /// The nodes that can be running, or be held, or be waited for by a join, while `node` runs.
    pub fn beside(&self, node: NodeId) -> Bits {
        let mut nodes = self.same_step[node].clone();
        nodes.add_all(&self.waiting[node]);
        nodes
    }
}
