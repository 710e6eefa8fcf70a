//! Which nodes a choice decides on: those between it and the node where all its ways meet again.
//!
//! That node is the post-dominator, and runs whatever is chosen. Beside a parallel branch the choice
//! still decides when it runs, and so what either branch sees of the other, until they are joined.

use crate::wiring::bits::Bits;
use crate::wiring::{Hold, NodeId, Wiring};

/// A depth in the tree of post-dominators, whose root is the end of the run.
pub(super) type Depth = usize;

const END_OF_RUN: Depth = 0;

pub(super) struct Choices {
    successors: Vec<Vec<NodeId>>,
    depth: Vec<Depth>,
    /// By node, where the parallel branches that it is among are joined.
    joined_at: Vec<Depth>,
}

impl Choices {
    pub fn new(wiring: &Wiring) -> Self {
        let successors =
            Vec::from_iter(wiring.successors().iter().map(|next| next.iter().collect()));
        let collected = collected_workers(wiring);
        let exits =
            (0..wiring.nodes.len()).filter(|&node| !collected[node] && may_end(wiring, node));
        let (meets_at, depth) = post_dominators(&successors, exits.collect());
        let mut choices =
            Self { successors, depth, joined_at: vec![Depth::MAX; wiring.nodes.len()] };

        let triggered =
            Bits::from_iter((0..wiring.nodes.len()).flat_map(|node| triggers(wiring, node)));
        let (mut joined_at, waits_for_all) = (choices.unvisited(), holds_that_wait_for_all(wiring));
        for fork in (0..wiring.nodes.len()).filter(|&node| forks(wiring, node, collected[node])) {
            let is_joined = wiring.nodes.get(meets_at[fork]).is_some_and(|node| {
                match (&node.hold, &node.joins[..]) {
                    (Some(hold), _) => {
                        (hold.deferred || collected[fork]) && waits_for_all.has(meets_at[fork])
                    }
                    (None, joins) => joins.len() == 1 && !triggered.has(meets_at[fork]),
                }
            });
            let stop = if is_joined { choices.depth[meets_at[fork]] } else { END_OF_RUN };
            choices.walk(&[fork], stop, &mut joined_at, |_| ());
        }
        choices.joined_at = joined_at;
        choices
    }

    pub fn unvisited(&self) -> Vec<Depth> {
        vec![Depth::MAX; self.successors.len()]
    }

    /// Whether the ways from this node meet again before the end.
    pub fn meet_after(&self, node: NodeId) -> bool {
        self.depth[node] - 1 > END_OF_RUN
    }

    pub fn successors(&self, node: NodeId) -> &[NodeId] {
        &self.successors[node]
    }

    /// Visits the nodes that a choice after `node` decides on, by choosing among `targets`. It skips those
    /// that earlier calls with this `visited` have dealt with.
    pub fn decided(
        &self,
        node: NodeId,
        targets: &[NodeId],
        visited: &mut [Depth],
        visit: impl FnMut(NodeId),
    ) {
        self.walk(targets, (self.depth[node] - 1).min(self.joined_at[node]), visited, visit);
    }

    fn walk(
        &self,
        from: &[NodeId],
        stop: Depth,
        visited: &mut [Depth],
        mut visit: impl FnMut(NodeId),
    ) {
        let mut todo = Vec::from_iter(from.iter().map(|&node| (node, stop)));
        while let Some((node, stop)) = todo.pop() {
            let onward = stop.min(self.joined_at[node]);
            if self.depth[node] > stop && onward < visited[node] {
                visited[node] = onward;
                visit(node);
                todo.extend(self.successors[node].iter().map(|&next| (next, onward)));
            }
        }
    }
}

/// By node, whether it is a worker whose every task has a collector waiting.
fn collected_workers(wiring: &Wiring) -> Vec<bool> {
    let mut collected = Vec::from_iter(wiring.nodes.iter().map(|node| node.worker));
    for sender in 0..wiring.nodes.len() {
        for choice in wiring.choices_of(sender).filter(|choice| choice.collector.is_none()) {
            choice
                .targets
                .iter()
                .filter(|&&target| target != sender)
                .for_each(|&target| collected[target] = false);
        }
    }
    collected
}

/// In a loop, two held nodes can each wait for the other, and are then let go together.
fn holds_that_wait_for_all(wiring: &Wiring) -> Bits {
    let holds = Vec::from_iter(
        wiring.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.hold.as_ref()?))),
    );
    let is_ordered = |&&(id, hold): &&(NodeId, &Hold)| {
        let mut awaited = holds
            .iter()
            .filter(|(other, _)| *other != id && (hold.deferred || hold.region.has(*other)));
        awaited.all(|(other, others)| hold.after.has(*other) || others.after.has(id))
    };
    holds.iter().filter(is_ordered).map(|(id, _)| *id).collect()
}

/// The nodes that it can lead to other than by a join.
fn triggers(wiring: &Wiring, id: NodeId) -> impl Iterator<Item = NodeId> {
    let chosen =
        wiring.choices_of(id).flat_map(|choice| choice.targets.iter().chain(&choice.collector));
    wiring.nodes[id].edges.iter().chain(&wiring.nodes[id].fallback).chain(chosen).copied()
}

fn may_end(wiring: &Wiring, id: NodeId) -> bool {
    let mut sent_to =
        wiring.choices_of(id).filter(|choice| !choice.is_map).flat_map(|choice| &choice.targets);
    wiring.nodes[id].ends
        || wiring.nodes[id].worker
        || sent_to.any(|&target| wiring.nodes[target].worker)
}

/// Whether more than one branch can go on from the node.
fn forks(wiring: &Wiring, id: NodeId, is_collected: bool) -> bool {
    let node = &wiring.nodes[id];
    let widths = wiring.own_choices(id).map(|choice| match choice.many || node.worker {
        true => choice.targets.len() + choice.maps.len(),
        false => 1,
    });
    let has_fallback = node.worker && node.fallback.is_some();
    node.edges.len()
        + node.arrivals.len()
        + widths.sum::<usize>()
        + usize::from(is_collected)
        + usize::from(has_fallback)
        > 1
}

/// Each node's nearest post-dominator and its depth, by the iteration of Cooper, Harvey and Kennedy.
/// The end of the run comes after the last node.
fn post_dominators(successors: &[Vec<NodeId>], exits: Vec<NodeId>) -> (Vec<NodeId>, Vec<Depth>) {
    let end = successors.len();
    let (mut predecessors, mut is_exit) = (vec![Vec::new(); end], vec![false; end]);
    for (node, successors) in successors.iter().enumerate() {
        successors.iter().for_each(|&next| predecessors[next].push(node));
    }
    exits.iter().for_each(|&exit| is_exit[exit] = true);
    predecessors.push(exits);

    let order = reverse_postorder(&predecessors, end);
    let mut rank = vec![0; end + 1];
    order.iter().enumerate().for_each(|(at, &node)| rank[node] = at);
    let mut parent: Vec<Option<NodeId>> = vec![None; end + 1];
    parent[end] = Some(end);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &node in &order[1..] {
            let known = successors[node].iter().copied().filter(|&next| parent[next].is_some());
            let common =
                is_exit[node].then_some(end).into_iter().chain(known).reduce(|mut a, mut b| {
                    while a != b && a != end {
                        let deeper = if rank[a] > rank[b] { &mut a } else { &mut b };
                        *deeper = parent[*deeper].unwrap_or(end);
                    }
                    a
                });
            has_changed |= std::mem::replace(&mut parent[node], common) != common;
        }
    }
    // A node with no way to the end is a fault of the wiring, which the audit reports.
    let parent = Vec::from_iter(parent.into_iter().map(|parent| parent.unwrap_or(end)));
    let mut depth = vec![END_OF_RUN + 1; end + 1];
    depth[end] = END_OF_RUN;
    order[1..].iter().for_each(|&node| depth[node] = depth[parent[node]] + 1);
    (parent, depth)
}

fn reverse_postorder(moves: &[Vec<NodeId>], root: NodeId) -> Vec<NodeId> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; moves.len()]);
    let mut path = vec![(root, moves[root].iter())];
    while let Some((node, rest)) = path.last_mut() {
        match rest.find(|&&next| !std::mem::replace(&mut is_seen[next], true)) {
            Some(&next) => path.push((next, moves[next].iter())),
            None => {
                order.push(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
