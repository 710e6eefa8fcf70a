//! Every position that a graph's runs can come to, whatever its routers choose and its nodes do.

use std::collections::{BTreeSet, HashMap};

use super::position::{Position, Task};
use super::route::Routed;
use crate::wiring::bits::Bits;
use crate::wiring::{INPUT, NodeId, Wiring};

/// How much work a search may take. Positions can be exponentially many.
const EFFORT: usize = 200_000;

/// A position, with those that one step can lead to and the nodes that succeed on the way.
pub(crate) struct Reached {
    pub position: Position,
    pub next: Vec<(usize, Bits)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    /// A task of this node does not take its fallback.
    Succeeds(NodeId),
    Triggers(NodeId),
}

/// The ways in which some tasks can end.
type Endings = BTreeSet<BTreeSet<Happening>>;

/// The first position is that of the input. `None` if there are too many.
pub(crate) fn explore(wiring: &Wiring) -> Option<Vec<Reached>> {
    let mut search = Search { wiring, effort_left: EFFORT };
    let mut position = Position::default();
    position.tasks.push(Task::of(INPUT));
    let (mut reached, mut known) = (vec![Reached { position, next: Vec::new() }], HashMap::new());
    let mut at = 0;
    while let Some(Reached { position, .. }) = reached.get(at) {
        for (position, succeeded) in search.steps(&position.clone())? {
            let tasks = Vec::from_iter(position.tasks.iter().map(|task| task.node));
            let arrivals =
                position.arrivals.waiting(wiring).map(|(join, from)| (join.first_slot, from));
            let key = (tasks, position.held.clone(), Vec::from_iter(arrivals));
            let next = *known.entry(key).or_insert_with(|| {
                reached.push(Reached { position, next: Vec::new() });
                reached.len() - 1
            });
            reached[at].next.push((next, succeeded));
        }
        at += 1;
    }
    Some(reached)
}

struct Search<'a> {
    wiring: &'a Wiring,
    effort_left: usize,
}

impl Search<'_> {
    fn spend(&mut self, effort: usize) -> Option<()> {
        self.effort_left = self.effort_left.checked_sub(effort)?;
        Some(())
    }

    fn steps(&mut self, from: &Position) -> Option<Vec<(Position, Bits)>> {
        let mut endings = Endings::from([BTreeSet::new()]);
        for task in &from.tasks {
            let own = self.endings(task.node)?;
            endings = self.both(&endings, &own)?;
        }
        let size = 1 + from.held.len() + (self.wiring.join_slots + self.wiring.nodes.len()) / 16;
        self.spend(endings.len() * size)?;
        let step = |ending: BTreeSet<Happening>| {
            let (mut routed, mut succeeded) = (Routed::default(), Bits::default());
            for happening in ending {
                match happening {
                    Happening::Succeeds(node) => _ = succeeded.insert(node),
                    // One task stands for all the Sends to a worker.
                    Happening::Triggers(node) => routed.triggers.push(node),
                }
            }
            let tasks = 0..from.tasks.len();
            routed.diverted.extend(tasks.filter(|&task| !succeeded.has(from.tasks[task].node)));
            let mut position = from.clone();
            position.advance(self.wiring, &mut routed);
            (position, succeeded)
        };
        Some(endings.into_iter().map(step).collect())
    }

    fn endings(&mut self, id: NodeId) -> Option<Endings> {
        let (wiring, node) = (self.wiring, &self.wiring.nodes[id]);
        let triggers =
            |nodes: &[NodeId]| BTreeSet::from_iter(nodes.iter().copied().map(Happening::Triggers));
        let mut certain = triggers(&node.edges);
        certain.insert(Happening::Succeeds(id));
        let mut endings = Endings::from([certain]);
        for choice in wiring.own_choices(id) {
            let picks = wiring.picks(choice).iter().map(|pick| triggers(pick)).collect();
            let picks = if choice.many { self.several(picks)? } else { picks };
            endings = self.both(&endings, &picks)?;
        }
        endings.extend(node.fallback.map(|fallback| triggers(&[fallback])));
        if node.worker { self.several(endings) } else { Some(endings) }
    }

    /// One of the first, with one of the second.
    fn both(&mut self, first: &Endings, second: &Endings) -> Option<Endings> {
        let mut endings = Endings::new();
        for (a, b) in first.iter().flat_map(|a| second.iter().map(move |b| (a, b))) {
            self.spend(1 + a.len() + b.len())?;
            endings.insert(a | b);
        }
        Some(endings)
    }

    /// Any one or more of them together.
    fn several(&mut self, single: Endings) -> Option<Endings> {
        let mut endings = Endings::new();
        for ending in single {
            let mut alone = Endings::from([ending]);
            let mut with_others = self.both(&endings, &alone)?;
            endings.append(&mut with_others);
            endings.append(&mut alone);
        }
        Some(endings)
    }
}
