//! Which nodes can share a step, and which can run after which in one run.
//!
//! Between steps a run is a set of tokens, each in a *place*: a pending task, an arrival at a
//! join, a held trigger, or the fact that a node has run. This finds every pair of places that
//! can hold tokens at once, by applying each rule of the step machine to pairs until no new pair
//! appears. Looking at pairs alone can find one that no run has, but never misses one.

use std::collections::VecDeque;

use crate::schema::manifest::Merge;
use crate::wiring::bits::Bits;
use crate::wiring::{INPUT, NodeId, Wiring};

type Place = usize;

#[derive(Clone, Copy)]
enum Kind {
    /// A node's place has the node's id.
    Task,
    Arrival {
        join: usize,
    },
    Held(NodeId),
    Ran,
}

pub(super) struct Together {
    kinds: Vec<Kind>,
    pairs: Vec<Bits>,
    held: Vec<Option<Place>>,
    ran: Vec<Option<Place>>,
}

impl Together {
    pub fn new(wiring: &Wiring) -> Self {
        let mut kinds = vec![Kind::Task; wiring.nodes.len()];
        for (join, spec) in wiring.joins.iter().enumerate() {
            kinds.extend(spec.sources.iter().map(|_| Kind::Arrival { join }));
        }
        let mut place = |kind: Kind, wanted: bool| {
            kinds.extend(wanted.then_some(kind));
            wanted.then(|| kinds.len() - 1)
        };
        let nodes = wiring.nodes.iter().enumerate();
        let held = nodes.map(|(id, node)| place(Kind::Held(id), node.hold.is_some())).collect();
        let is_plain = |field: usize| wiring.fields[field].merge == Merge::Plain;
        let ran = wiring
            .nodes
            .iter()
            .map(|node| place(Kind::Ran, node.writes.iter().any(is_plain)))
            .collect();
        let pairs = vec![Bits::default(); kinds.len()];
        Search::run(wiring, Self { kinds, pairs, held, ran })
    }

    /// With `a == b`: whether a worker can have several tasks in one step.
    pub fn share_a_step(&self, a: NodeId, b: NodeId) -> bool {
        self.pairs[a].has(b)
    }

    /// Whether `later` can run after `earlier` has written a plain field.
    pub fn follows(&self, earlier: NodeId, later: NodeId) -> bool {
        self.ran[earlier].is_some_and(|ran| self.pairs[ran].has(later))
    }

    /// The nodes that can be running, or be held, or be waited for by a join, while `node` runs.
    pub fn beside(&self, node: NodeId, wiring: &Wiring) -> Bits {
        let nodes = self.pairs[node].iter().filter_map(|place| match self.kinds[place] {
            Kind::Task => Some(place),
            Kind::Held(node) => Some(node),
            Kind::Arrival { join } => wiring.joins[join].target,
            Kind::Ran => None,
        });
        nodes.collect()
    }

    /// Where a trigger of `node` lands.
    fn entry(&self, node: NodeId) -> Place {
        self.held[node].unwrap_or(node)
    }
}

struct Search<'a> {
    wiring: &'a Wiring,
    found: Together,
    /// Where each place's token can be after a step.
    next: Vec<Bits>,
    /// For each place, its new partners whose step is yet to be taken.
    fresh: Vec<Bits>,
    queue: VecDeque<Place>,
    queued: Vec<bool>,
    /// For each join and place, how many of the join's arrivals the place pairs with.
    arrivals_met: Vec<Vec<u16>>,
    /// Pairs that follow from others at once, with no step between.
    implied: Vec<(Place, Place)>,
}

impl<'a> Search<'a> {
    fn run(wiring: &'a Wiring, found: Together) -> Together {
        let places = found.kinds.len();
        let mut search = Self {
            wiring,
            found,
            next: (0..places).map(|place| Bits::from_iter([place])).collect(),
            fresh: vec![Bits::default(); places],
            queue: VecDeque::new(),
            queued: vec![false; places],
            arrivals_met: vec![Vec::new(); wiring.joins.len()],
            implied: Vec::new(),
        };
        let reached = Bits::reach(INPUT, &wiring.successors(), None);
        std::iter::once(INPUT).chain(reached.iter()).for_each(|node| search.fork(node));
        while let Some(place) = search.queue.pop_front() {
            search.step(place);
        }
        search.found
    }

    /// Pairs the tokens that one task can leave.
    fn fork(&mut self, id: NodeId) {
        let (wiring, found) = (self.wiring, &self.found);
        let node = &wiring.nodes[id];
        let collectors = wiring.choices_of(id).filter_map(|choice| choice.collector);
        let certain = node.edges.iter().copied().chain(collectors).map(|to| found.entry(to));
        let arrivals = node.arrivals.iter().map(|&(_, slot)| wiring.nodes.len() + slot);
        let mut groups =
            vec![(certain.chain(arrivals).chain(found.ran[id]).collect::<Bits>(), true)];
        for choice in wiring.choices_of(id) {
            groups.push((choice.targets.iter().map(|&to| found.entry(to)).collect(), choice.many));
        }
        let mut earlier = Bits::default();
        for (group, many) in groups {
            for place in group.iter() {
                self.pair_all(place, &earlier);
                if many {
                    self.pair_all(place, &group);
                }
            }
            earlier.add_all(&group);
        }
        // A task that takes its fallback follows none of its other links.
        if let Some(fallback) = node.fallback {
            earlier.insert(self.found.entry(fallback));
        }
        self.next[id] = earlier;
    }

    /// Moves `place` and its new partners on by one step.
    fn step(&mut self, place: Place) {
        self.queued[place] = false;
        let mut image = Bits::default();
        std::mem::take(&mut self.fresh[place]).iter().for_each(|p| image.add_all(&self.next[p]));
        for next in self.next[place].clone().iter() {
            self.pair_all(next, &image);
        }
    }

    fn pair_all(&mut self, place: Place, others: &Bits) {
        for other in others.without(&self.found.pairs[place]).iter() {
            self.implied.push((place, other));
            while let Some((a, b)) = self.implied.pop() {
                self.pair(a, b);
            }
        }
    }

    fn pair(&mut self, a: Place, b: Place) {
        // A node that is triggered twice runs once, but a worker runs once for each Send.
        let merges = a == b && !self.wiring.nodes.get(a).is_some_and(|node| node.worker);
        if merges || !self.found.pairs[a].insert(b) {
            return;
        }
        self.found.pairs[b].insert(a);
        self.fresh[a].insert(b);
        if !std::mem::replace(&mut self.queued[a], true) {
            self.queue.push_back(a);
        }
        self.fire(a, b);
        self.fire(b, a);
    }

    /// Lets the token waiting in `place` go on while `other` holds one, if it can.
    fn fire(&mut self, place: Place, other: Place) {
        match self.found.kinds[place] {
            Kind::Arrival { join } => {
                let (spec, met) = (&self.wiring.joins[join], &mut self.arrivals_met[join]);
                met.resize(self.found.kinds.len(), 0);
                met[other] += 1;
                if let Some(target) =
                    spec.target.filter(|_| usize::from(met[other]) == spec.sources.len())
                {
                    self.implied.push((self.found.entry(target), other));
                }
            }
            Kind::Held(node) => self.release(node, other),
            Kind::Task | Kind::Ran => {}
        }
    }

    fn release(&mut self, node: NodeId, other: Place) {
        let hold_of = |node: NodeId| self.wiring.nodes[node].hold.as_ref();
        let Some(hold) = hold_of(node) else { return };
        match self.found.kinds[other] {
            Kind::Task if hold.deferred || hold.region.has(other) => {}
            Kind::Held(first) if hold.after.has(first) => {}
            Kind::Held(peer) => {
                self.implied.push((node, other));
                if hold_of(peer).is_some_and(|p| p.deferred == hold.deferred && !p.after.has(node))
                {
                    self.implied.push((node, peer));
                }
            }
            _ => self.implied.push((node, other)),
        }
    }
}
