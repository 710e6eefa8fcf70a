//! Between steps a run is a set of tokens, each in a *place*.

use std::collections::{BTreeMap, HashMap};

use crate::wiring::{NodeId, Wiring};

/// Past this many arrivals in all, the joins of a node share one place, to bound the memory.
const MAX_ARRIVALS: usize = 6_000;

pub(super) type Place = usize;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A pending task. A node's place has the node's id.
    Task,
    /// A source has come to a join.
    Arrival,
    Held(NodeId),
    /// The node has run.
    Ran(NodeId),
}

/// The joins that have the same sources, and so fill at the same time.
pub(super) struct Meeting {
    /// Each with the place of its arrival.
    pub sources: Vec<(NodeId, Place)>,
    pub targets: Vec<NodeId>,
}

pub(super) struct Places {
    pub kinds: Vec<Kind>,
    pub meetings: Vec<Meeting>,
    /// By place, the meetings that a task is a source of, or that an arrival is at.
    pub meetings_of: Vec<Vec<usize>>,
    /// If so, no join can take an arrival away, since another may still need it.
    pub shares_arrivals: bool,
    held: Vec<Option<Place>>,
    /// The places that say that a node has run come last, from here on.
    pub first_ran: Place,
    pub ran: Vec<Option<Place>>,
}

impl Places {
    pub fn of(wiring: &Wiring) -> Self {
        let mut targets: BTreeMap<&[NodeId], Vec<NodeId>> = BTreeMap::new();
        for join in wiring.joins.iter().filter(|join| join.target.is_some()) {
            targets.entry(&join.sources).or_default().extend(join.target);
        }
        let shares_arrivals = targets.keys().map(|from| from.len()).sum::<usize>() > MAX_ARRIVALS;
        let mut kinds = vec![Kind::Task; wiring.nodes.len()];
        let mut add = |kind: Kind| {
            kinds.push(kind);
            kinds.len() - 1
        };
        let (mut meetings, mut arrivals) = (Vec::new(), HashMap::new());
        for (at, (sources, targets)) in targets.into_iter().enumerate() {
            let sources = sources.iter().map(|&source| {
                let key = (source, (!shares_arrivals).then_some(at));
                (source, *arrivals.entry(key).or_insert_with(|| add(Kind::Arrival)))
            });
            meetings.push(Meeting { sources: sources.collect(), targets });
        }
        let nodes = || 0..wiring.nodes.len();
        let held = nodes().map(|id| wiring.nodes[id].hold.is_some().then(|| add(Kind::Held(id))));
        let held = held.collect();
        let ran = nodes().map(|id| wiring.is_watched(id).then(|| add(Kind::Ran(id)))).collect();
        let first_ran = kinds.iter().take_while(|kind| !matches!(kind, Kind::Ran(_))).count();
        let mut meetings_of = vec![Vec::new(); kinds.len()];
        for (at, meeting) in meetings.iter().enumerate() {
            for &(source, arrival) in &meeting.sources {
                meetings_of[source].push(at);
                meetings_of[arrival].push(at);
            }
        }
        Self { kinds, meetings, meetings_of, shares_arrivals, held, first_ran, ran }
    }

    /// Where a trigger of `node` lands.
    pub fn entry(&self, node: NodeId) -> Place {
        self.held[node].unwrap_or(node)
    }
}
