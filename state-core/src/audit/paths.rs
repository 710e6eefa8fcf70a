//! The ways through a graph that findings quote.

use std::collections::VecDeque;

use super::Facts;
use crate::wiring::{INPUT, NodeId};

/// A shortest way from `START` to each of the first few nodes.
pub(super) fn paths(facts: &Facts, nodes: &[NodeId]) -> String {
    let path =
        |&node: &NodeId| spell(facts, way(facts, INPUT, node, |_| true).unwrap_or(vec![node]));
    nodes.iter().take(3).map(path).collect::<Vec<_>>().join("; ")
}

/// A shortest way of at least one link, which passes only nodes that are `open`.
pub(super) fn way(
    facts: &Facts,
    from: NodeId,
    to: NodeId,
    open: impl Fn(NodeId) -> bool,
) -> Option<Vec<NodeId>> {
    let mut came_from = vec![None; facts.wiring.nodes.len()];
    let mut todo = VecDeque::from([from]);
    while came_from[to].is_none() {
        let at = todo.pop_front()?;
        for next in facts.successors[at].iter() {
            if came_from[next].is_none() {
                came_from[next] = Some(at);
                todo.extend(open(next).then_some(next));
            }
        }
    }
    let back = std::iter::successors(came_from[to], |&at| came_from[at].filter(|_| at != from));
    let mut way = Vec::from_iter([to].into_iter().chain(back));
    way.reverse();
    Some(way)
}

pub(super) fn spell(facts: &Facts, way: Vec<NodeId>) -> String {
    let mut names = Vec::from_iter(way.into_iter().map(|node| facts.wiring.name(node)));
    if names.len() > 10 {
        names.splice(4..names.len() - 4, ["..."]);
    }
    names.join(" -> ")
}

/// A shortest way from `START` through `first` to `second`.
pub(super) fn path_through(facts: &Facts, first: NodeId, second: NodeId) -> String {
    let mut whole = way(facts, INPUT, first, |_| true).unwrap_or(vec![first]);
    whole.extend(way(facts, first, second, |_| true).into_iter().flatten().skip(1));
    spell(facts, whole)
}
