//! A graph as plain data: declared by name, then resolved to indexes.

pub(crate) mod bits;
pub(crate) mod description;
pub(crate) mod flow;
pub(crate) mod laps;
mod resolve;

use std::sync::Arc;

use crate::schema::manifest::Merge;
use crate::schema::name::START;
use bits::Bits;
use flow::Flows;

/// A node's index. Nodes are sorted by name, so ascending ids are task order.
pub(crate) type NodeId = usize;

/// `START`, which writes the input and has links as a node does.
pub(crate) const INPUT: NodeId = 0;

/// The most nodes that a graph may have. The audit's cost grows with the square of this.
pub(crate) const MAX_NODES: usize = 5_000;

/// How deep subgraphs may nest. Each level adds frames to the stack of every poll.
pub(crate) const MAX_DEPTH: usize = 32;

/// A [`Description`](description::Description) with every name resolved.
#[derive(Default)]
pub(crate) struct Wiring {
    pub nodes: Vec<Node>,
    pub fields: Vec<Field>,
    pub choices: Vec<Choice>,
    pub joins: Vec<Join>,
    /// How many sources the joins have in all.
    pub join_slots: usize,
    pub has_breakpoints: bool,
    /// Whether any node or router has a read set.
    pub declares_reads: bool,
    /// `None` if the graph has no label and no mark.
    pub flows: Option<Box<Flows>>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub name: String,
    pub worker: bool,
    pub untyped: bool,
    /// The names of the tools that it runs, and whether any reads the state.
    pub tools: Vec<String>,
    pub tools_read: bool,
    /// See `NodeSpec::recovers`.
    pub recovers: bool,
    /// The fields that its return type can write, and can reset.
    pub writes: Bits,
    pub resets: Bits,
    /// Those of them that a result need not touch. See `NodeSpec::may_skip`.
    pub may_skip: Bits,
    /// See `NodeSpec::versioned`.
    pub versioned: Bits,
    /// What it can read. `None` is everything.
    pub reads: Option<Bits>,
    /// Whether a router or a map can look at the state after it, and what they can read there.
    pub has_routers: bool,
    pub router_reads: Option<Bits>,
    /// The fields whose round of reports it opens.
    pub opens: Vec<usize>,
    pub edges: Vec<NodeId>,
    /// Its routers and maps, and its `goto`, in `Wiring::choices`.
    pub routers: Vec<usize>,
    pub goto: Option<usize>,
    /// The joins that it is a source of, each with its slot.
    pub arrivals: Vec<(usize, usize)>,
    /// The joins that it is the target of.
    pub joins: Vec<usize>,
    pub fallback: Option<NodeId>,
    /// Whether one of its links can lead to `END`.
    pub ends: bool,
    pub optional: bool,
    /// Whether it has a retry of its own. Only the builder knows that.
    pub retries: bool,
    /// The graphs that it is declared to call, and whether with a memory. Only the builder knows those too.
    pub subgraphs: Vec<(Arc<Wiring>, bool)>,
    /// Whether it acts only through `redeem`.
    pub is_gated: bool,
    /// Whether it is one of an agent's nodes.
    pub is_speaker: bool,
    pub pause_before: bool,
    pub pause_after: bool,
    pub hold: Option<Hold>,
}

/// What a deferred node or a collector waits for once it is triggered.
#[derive(Default)]
pub(crate) struct Hold {
    /// It waits for every task, not only for those in `region`.
    pub deferred: bool,
    /// A collector's workers and all that follows them.
    pub region: Bits,
    /// Held nodes that go first. This order has no cycle, so one held node can always go.
    pub after: Bits,
}

pub(crate) struct Choice {
    /// Its index among the description's links, and so among the routers' functions.
    pub link: usize,
    /// In ascending order, which is the order of their names.
    pub targets: Vec<NodeId>,
    pub may_end: bool,
    pub many: bool,
    pub is_map: bool,
    pub collector: Option<NodeId>,
    /// What it can read. `None` is everything.
    pub reads: Option<Bits>,
    /// The maps that it can choose, each by its name and its place in `Wiring::choices`.
    pub maps: Vec<(String, usize)>,
}

pub(crate) struct Join {
    pub sources: Vec<NodeId>,
    /// `None` for `END`.
    pub target: Option<NodeId>,
    /// The slot of its first source; the others follow.
    pub first_slot: usize,
}

pub(crate) struct Field {
    pub name: String,
    pub merge: Merge,
    /// Its owner, or its listed writers or reporters, in the order declared. Empty if anyone may write.
    pub allowed: Vec<NodeId>,
    pub reset_by: Option<NodeId>,
    pub opened_by: Option<NodeId>,
    /// The nodes that the opener leads to before its loop's next lap.
    pub in_round: Bits,
    pub per_run: bool,
    /// `None` if anyone may read it.
    pub readers: Option<Bits>,
}

impl Wiring {
    pub fn id(&self, name: &str) -> Option<NodeId> {
        if name == START {
            return Some(INPUT);
        }
        self.nodes[1..].binary_search_by(|node| node.name.as_str().cmp(name)).ok().map(|at| at + 1)
    }

    /// The nodes that get a right which the manifest gives to this name: the node that has it, or
    /// else those that run the tool that has it.
    pub fn holders(&self, name: &str) -> Vec<NodeId> {
        let runs_it = |&node: &NodeId| self.nodes[node].tools.iter().any(|tool| tool == name);
        match self.id(name) {
            Some(node) => vec![node],
            None => (0..self.nodes.len()).filter(runs_it).collect(),
        }
    }

    pub fn name(&self, node: NodeId) -> &str {
        &self.nodes[node].name
    }

    pub fn names(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<String> {
        nodes.into_iter().map(|node| self.name(node).to_owned()).collect()
    }

    /// [`own_choices`](Self::own_choices), and the maps that those can choose.
    pub fn choices_of(&self, node: NodeId) -> impl Iterator<Item = &Choice> {
        self.own_choices(node).flat_map(|choice| {
            std::iter::once(choice).chain(choice.maps.iter().map(|&(_, map)| &self.choices[map]))
        })
    }

    /// What one pick of a choice can trigger. A choice of `many` makes any number of picks.
    pub fn picks(&self, choice: &Choice) -> Vec<Vec<NodeId>> {
        if choice.is_map {
            let collector = Vec::from_iter(choice.collector);
            return vec![[&choice.targets[..], &collector].concat(), collector];
        }
        let sends = choice.targets.iter().any(|&target| self.nodes[target].worker);
        let mut picks = Vec::from_iter(choice.targets.iter().map(|&target| vec![target]));
        picks.extend((choice.may_end || sends).then(Vec::new));
        picks.extend(choice.maps.iter().flat_map(|&(_, map)| self.picks(&self.choices[map])));
        picks
    }

    /// A node's `goto`, routers and maps.
    pub fn own_choices(&self, node: NodeId) -> impl Iterator<Item = &Choice> {
        let node = &self.nodes[node];
        node.goto.iter().chain(&node.routers).map(|&choice| &self.choices[choice])
    }

    /// For each node, the nodes that can run because it did. A worker leads to its collector.
    pub fn successors(&self) -> Vec<Bits> {
        let mut successors = self.successors_on_success();
        for (node, successors) in self.nodes.iter().zip(&mut successors) {
            node.fallback.into_iter().for_each(|fallback| _ = successors.insert(fallback));
        }
        successors
    }

    /// [`successors`](Self::successors), without the way that a failure takes.
    pub fn successors_on_success(&self) -> Vec<Bits> {
        let mut successors: Vec<Bits> = (0..self.nodes.len())
            .map(|id| {
                let node = &self.nodes[id];
                let chosen = self.choices_of(id).flat_map(|c| c.targets.iter().chain(&c.collector));
                let joined =
                    node.arrivals.iter().filter_map(|&(join, _)| self.joins[join].target.as_ref());
                node.edges.iter().chain(chosen).chain(joined).copied().collect()
            })
            .collect();
        for (worker, collector) in self.maps() {
            successors[worker].insert(collector);
        }
        successors
    }

    /// Each map's worker and collector.
    pub fn maps(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.choices.iter().filter_map(|choice| Some((*choice.targets.first()?, choice.collector?)))
    }

    /// Whether the audit needs to know what can run after this node.
    pub fn is_watched(&self, node: NodeId) -> bool {
        self.declares_reads
            || self.nodes[node].writes.iter().any(|field| self.fields[field].merge == Merge::Plain)
    }

    /// Whether a task of `node` is expected to file a report in `field`.
    pub fn reports_to(&self, node: NodeId, field: usize) -> bool {
        let (spec, rule) = (&self.nodes[node], &self.fields[field]);
        rule.merge == Merge::Reports
            && match rule.allowed.is_empty() {
                true => spec.untyped || spec.writes.has(field),
                false => rule.allowed.contains(&node),
            }
    }
}
