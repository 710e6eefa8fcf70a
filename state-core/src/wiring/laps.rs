//! Tells the links that lead on within a lap of a loop from those that begin the next lap.

use super::bits::Bits;
use super::{INPUT, NodeId};

/// The links without those that close a loop, by a depth-first walk from `START`.
///
/// A loop can have several entries, as when it leads back to parallel nodes. The walk must not
/// take the link back to one of them for the way in, so each is kept for the first node that
/// links to it.
pub(crate) fn forward_links(successors: &[Bits]) -> Vec<Bits> {
    let mut forward = vec![Bits::default(); successors.len()];
    let mut first_source: Vec<Option<NodeId>> = vec![None; successors.len()];
    // For each node, what it leads to without passing its first source.
    let mut onward: Vec<Option<Bits>> = vec![None; successors.len()];
    let reach = Bits::reach_by(successors);
    let (mut seen, mut left) = (Bits::from_iter([INPUT]), Bits::default());
    let enter = |node: NodeId, first_source: &mut [Option<NodeId>]| {
        successors[node].iter().for_each(|to| _ = first_source[to].get_or_insert(node));
        (node, successors[node].iter())
    };
    let mut path = vec![enter(INPUT, &mut first_source)];
    while let Some((from, rest)) = path.last_mut() {
        let (from, Some(to)) = (*from, rest.next()) else {
            left.insert(*from);
            path.pop();
            continue;
        };
        let closes_loop = match first_source[to] {
            _ if seen.has(to) => !left.has(to),
            Some(source) if source != from => {
                onward[to].get_or_insert_with(|| reach(to, Some(source))).has(from)
            }
            _ => false,
        };
        if !closes_loop {
            forward[from].insert(to);
            if seen.insert(to) {
                path.push(enter(to, &mut first_source));
            }
        }
    }
    forward
}
