//! Work that an earlier round of reports began, and that is still under way.
//!
//! An opener in a loop can run again while a slow branch of its last round has yet to report. That
//! branch is then *late*, and so is all that it leads to, until the new round catches up with it.

use std::collections::BTreeSet;

use super::position::{Position, Task};
use super::route::Routed;
use crate::wiring::bits::Bits;
use crate::wiring::{NodeId, Wiring};

/// What is late for one field.
#[derive(Clone, Default)]
pub(crate) struct Late {
    /// Nodes that late work triggered last. It only matters for those that are pending or held.
    nodes: Bits,
    /// Pending Sends, by worker and item.
    sends: BTreeSet<(NodeId, usize)>,
    /// Sources of joins whose last arrival was late.
    pub arrivals: Bits,
}

impl Late {
    pub fn has(&self, node: NodeId, item: Option<usize>) -> bool {
        item.map_or(self.nodes.has(node), |item| self.sends.contains(&(node, item)))
    }

    pub fn insert(&mut self, node: NodeId, item: Option<usize>) {
        match item {
            Some(item) => self.sends.insert((node, item)),
            None => self.nodes.insert(node),
        };
    }

    /// Passes lateness on from the tasks that commit to what they start. Returns the nodes that
    /// the current round triggers.
    fn pass_on(&mut self, position: &Position, routed: &Routed, in_round: &Bits) -> Bits {
        let (mut next, mut current) = (Self::default(), Bits::default());
        let mut late_arrivals = Bits::default();
        let (mut arrived, mut from) = (Bits::default(), (0, 0));
        for (at, (task, &to)) in position.tasks.iter().zip(&routed.ends).enumerate() {
            let is_late = self.has(task.node, task.item());
            let triggers = routed.triggers[from.0..to.0].iter().map(|&node| Task::of(node));
            for started in triggers.chain(routed.sends[from.1..to.1].iter().copied()) {
                if is_late && in_round.has(started.node) {
                    next.insert(started.node, started.item());
                } else if started.send.is_none() {
                    current.insert(started.node);
                }
            }
            if routed.diverted.binary_search(&at).is_err() {
                arrived.insert(task.node);
                if is_late {
                    late_arrivals.insert(task.node);
                }
            }
            from = to;
        }
        for &held in &position.held {
            if self.nodes.has(held) {
                next.nodes.insert(held)
            } else {
                current.insert(held)
            };
        }
        next.nodes = next.nodes.without(&current);
        next.arrivals = self.arrivals.without(&arrived);
        next.arrivals.add_all(&late_arrivals);
        *self = next;
        current
    }
}

impl Position {
    pub fn is_late(&self, field: usize, task: &Task) -> bool {
        self.late.get(field).is_some_and(|late| late.has(task.node, task.item()))
    }

    pub fn late_mut(&mut self, wiring: &Wiring, field: usize) -> &mut Late {
        self.late.resize_with(wiring.fields.len(), Late::default);
        &mut self.late[field]
    }

    /// Which of the `kept` nodes are late, and for which fields, once someone has written as
    /// `edited`. The edit itself belongs to the current round.
    pub(super) fn late_after_edit(
        &mut self,
        wiring: &Wiring,
        edited: NodeId,
        kept: &[NodeId],
    ) -> Vec<(usize, NodeId)> {
        let mut still_late = Vec::new();
        for (field, rule) in wiring.fields.iter().enumerate().filter(|(_, f)| f.opened_by.is_some())
        {
            let late = self.late_mut(wiring, field);
            let overtaken =
                |node: NodeId| rule.opened_by == Some(edited) && rule.in_round.has(node);
            let kept = kept.iter().filter(|&&node| late.nodes.has(node) || overtaken(node));
            still_late.extend(kept.map(|&node| (field, node)));
            late.nodes = late.nodes.without(&Bits::from_iter([edited]));
        }
        still_late
    }

    /// [`advance`](Self::advance), for a state that has reports.
    pub(super) fn advance_rounds(&mut self, wiring: &Wiring, routed: &mut Routed) {
        let mut rounds = Vec::new();
        for (field, rule) in wiring.fields.iter().enumerate() {
            let Some(opener) = rule.opened_by else { continue };
            let mut late = std::mem::take(self.late_mut(wiring, field));
            if self.tasks.iter().any(|task| task.node == opener) {
                let overtaken = self.tasks.iter().filter(|task| rule.in_round.has(task.node));
                overtaken.for_each(|task| late.insert(task.node, task.item()));
                late.nodes.add_all(&rule.in_round);
                late.arrivals.add_all(&rule.in_round);
            }
            let current = late.pass_on(self, routed, &rule.in_round);
            rounds.push((field, late, current));
        }
        self.advance(wiring, routed);
        for (field, mut late, current) in rounds {
            for (index, join) in wiring.joins.iter().enumerate() {
                let waits = |&target: &NodeId| {
                    wiring.fields[field].in_round.has(target) && !current.has(target)
                };
                if let Some(target) = join.target.filter(waits)
                    && self.arrivals.is_full(wiring, index)
                    && join.sources.iter().any(|&source| late.arrivals.has(source))
                {
                    late.nodes.insert(target);
                }
            }
            self.late[field] = late;
        }
    }
}
