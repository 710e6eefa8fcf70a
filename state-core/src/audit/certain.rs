//! Which fields are sure to have been written in this run by the time that a node runs.

use std::collections::BTreeSet;

use crate::wiring::bits::Bits;
use crate::wiring::{INPUT, NodeId, Wiring};

/// What holds however a step is reached.
#[derive(Clone, Default)]
struct Certain {
    written: Bits,
    /// The nodes that run in it.
    tasks: Bits,
}

struct Search<'a> {
    wiring: &'a Wiring,
    /// By node, what its success makes certain of the next step.
    own: Vec<Certain>,
    /// By node: of the step that it is in, and of the one after it succeeds. `None` until reached.
    during: Vec<Option<Certain>>,
    after: Vec<Option<Certain>>,
    todo: BTreeSet<NodeId>,
}

/// By node. It may leave out a field, but never lists one that some run has not written.
pub(super) fn written_before(wiring: &Wiring) -> Vec<Option<Bits>> {
    let unreached = vec![None; wiring.nodes.len()];
    let own = wiring.nodes.iter().enumerate().map(|(id, node)| Certain {
        written: always_writes(wiring, id),
        tasks: node.edges.iter().copied().filter(|&to| wiring.nodes[to].hold.is_none()).collect(),
    });
    let mut search = Search {
        wiring,
        own: own.collect(),
        during: unreached.clone(),
        after: unreached,
        todo: BTreeSet::new(),
    };
    search.trigger(INPUT, Certain::default());
    while let Some(node) = search.todo.pop_first() {
        search.follow_links(node);
    }
    search.during.into_iter().map(|certain| Some(certain?.written)).collect()
}

/// What every task of the node writes, unless it takes its fallback.
pub(super) fn always_writes(wiring: &Wiring, node: NodeId) -> Bits {
    let node = &wiring.nodes[node];
    if node.optional { Bits::default() } else { node.writes.without(&node.may_skip) }
}

impl Search<'_> {
    fn follow_links(&mut self, id: NodeId) {
        let (wiring, node) = (self.wiring, &self.wiring.nodes[id]);
        let during = self.during[id].clone().unwrap_or_default();
        if let Some(fallback) = node.fallback {
            self.trigger(fallback, self.step(&during, None));
        }
        let after = self.step(&during, Some(id));
        let chosen = wiring.choices_of(id).flat_map(|c| c.targets.iter().chain(&c.collector));
        node.edges.iter().chain(chosen).for_each(|&to| self.trigger(to, after.clone()));
        self.after[id] = Some(after);
        for join in node.arrivals.iter().map(|&(join, _)| &wiring.joins[join]) {
            let sources: Option<Vec<&Certain>> =
                join.sources.iter().map(|&from| self.after[from].as_ref()).collect();
            let Some((target, sources)) = join.target.zip(sources) else { continue };
            // All the sources have run, and any of them may have been the last.
            let mut joined = sources[0].clone();
            for source in sources {
                joined.written.add_all(&source.written);
                joined.tasks.keep_shared(&source.tasks);
            }
            self.trigger(target, joined);
        }
    }

    /// What holds of the next step, if this one node is known to have succeeded.
    fn step(&self, during: &Certain, succeeded: Option<NodeId>) -> Certain {
        let nodes = &self.wiring.nodes;
        let mut next = Certain { written: during.written.clone(), tasks: Bits::default() };
        for id in
            during.tasks.iter().filter(|&id| nodes[id].fallback.is_none() || succeeded == Some(id))
        {
            next.written.add_all(&self.own[id].written);
            next.tasks.add_all(&self.own[id].tasks);
        }
        next
    }

    fn trigger(&mut self, node: NodeId, mut certain: Certain) {
        if let Some(hold) = &self.wiring.nodes[node].hold {
            // A deferred node waits for all that is bound to run.
            let mut seen = Bits::default();
            while hold.deferred && !certain.tasks.is_empty() {
                seen.add_all(&certain.tasks);
                certain = self.step(&certain, None);
                certain.tasks = certain.tasks.without(&seen);
            }
            certain.tasks.clear();
        }
        certain.tasks.insert(node);
        match &mut self.during[node] {
            None => self.during[node] = Some(certain),
            Some(known) => {
                let lost = known.written.keep_shared(&certain.written);
                if !(known.tasks.keep_shared(&certain.tasks) || lost) {
                    return;
                }
            }
        }
        self.todo.insert(node);
    }
}
