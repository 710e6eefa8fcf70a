//! Writes that are replaced before anything can read them.

use super::certain::always_writes;
use super::paths::{path_through, way};
use super::{Facts, Finding};
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;
use crate::wiring::description::Rule;

pub(super) fn find(facts: &Facts) -> Vec<Finding> {
    let mut predecessors = vec![Vec::new(); facts.wiring.nodes.len()];
    for (node, successors) in facts.successors.iter().enumerate() {
        successors.iter().for_each(|next| predecessors[next].push(node));
    }
    (0..facts.wiring.fields.len()).filter_map(|field| unread(facts, &predecessors, field)).collect()
}

fn unread(facts: &Facts, predecessors: &[Vec<NodeId>], field: usize) -> Option<Finding> {
    let (wiring, spec) = (facts.wiring, &facts.wiring.fields[field]);
    let nodes = || 0..wiring.nodes.len();
    let erasers = Bits::from_iter(nodes().filter(|&id| {
        let node = &wiring.nodes[id];
        let resets = node.resets.has(field) && !node.may_skip.has(field) && !node.optional;
        node.fallback.is_none()
            && (resets || spec.merge.replaces() && always_writes(wiring, id).has(field))
    }));
    // The nodes after which a way leads to one of `goals`, with no eraser in between.
    let leading_to = |goals: Vec<NodeId>, reached: Bits| {
        let (mut found, mut todo) = (reached, goals);
        todo.extend(found.iter().filter(|&node| !erasers.has(node)));
        while let Some(goal) = todo.pop() {
            let new =
                predecessors[goal].iter().filter(|&&node| found.insert(node) && !erasers.has(node));
            todo.extend(new);
        }
        found
    };
    let sees = |reads: &Option<Bits>| reads.as_ref().is_none_or(|reads| reads.has(field));
    let readers = Vec::from_iter(nodes().filter(|&node| sees(&wiring.nodes[node].reads)));
    let read_after = leading_to(
        readers,
        nodes().filter(|&node| sees(&wiring.nodes[node].router_reads)).collect(),
    );
    let ends = |node: &NodeId| wiring.nodes[*node].ends || facts.successors[*node].is_empty();
    let kept_after = leading_to(Vec::new(), nodes().filter(ends).collect());

    let is_read_beside = |writer: NodeId| {
        facts.together().beside(writer).iter().any(|other| {
            let waits = facts.together().waiting[writer].has(other);
            (waits && sees(&wiring.nodes[other].reads))
                || (read_after.has(other) && !erasers.has(other))
        })
    };
    let is_lost = |&writer: &NodeId| {
        !(read_after.has(writer) || kept_after.has(writer) || is_read_beside(writer))
    };
    let (writer, eraser) = facts.writers(field).into_iter().filter(is_lost).find_map(|writer| {
        let is_next =
            |&eraser: &NodeId| way(facts, writer, eraser, |node| !erasers.has(node)).is_some();
        Some((writer, erasers.iter().find(is_next)?))
    })?;
    let message = format!(
        "`{}` erases what `{}` wrote to `{}` before anything can read it ({}); read it first, \
         gather both with a reducer, or drop the write",
        wiring.name(eraser),
        wiring.name(writer),
        spec.name,
        path_through(facts, writer, eraser),
    );
    Some(facts.finding(Rule::UnreadWrite, Some(field), &[writer, eraser], message))
}
