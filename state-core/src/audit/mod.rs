//! What can be proved of a graph before it runs, and pictures of it.

mod certain;
mod diagram;
mod diff;
mod flow_diff;
mod flows;
mod hazards;
mod pairs;
mod paths;
#[allow(missing_docs, reason = "public only for state-cli")]
pub mod picture;
mod places;
mod reads;
mod report;
mod shape;
mod table;
mod together;
mod unread;
mod warnings;
mod worklist;

pub use diff::RightChange;
pub use flows::{Clearance, Spread};
pub use report::{Audit, BuildError, FieldAudit, Finding};

use crate::schema::label::Label;
use crate::schema::manifest::Manifest;
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, Rule};
use crate::wiring::{MAX_DEPTH, MAX_NODES, NodeId, Wiring};
use together::Together;

impl Manifest {
    /// Audits the channel table alone: its fields, its lossy and custom reducers, and states that are not parts.
    pub fn audit(&self) -> Audit {
        let description = Description::of(self);
        Audit::new(&description, Vec::new(), warnings::fields(&description))
    }
}

impl Description {
    /// Each field with its writers, what `build()` would refuse, and what deserves a second look.
    pub fn audit(&self) -> Audit {
        let (wiring, mut errors) = resolve(self);
        let mut warnings = warnings::fields(self);
        warnings.extend(
            self.warnings.iter().cloned().map(|(rule, node, message)| Finding {
                rule,
                ..Finding::wiring(vec![node], message)
            }),
        );
        if let Some(wiring) = &wiring {
            let [hazards, doubts] = Facts::new(self, wiring)
                .confirmed(|facts| [hazards::find(facts), warnings::find(facts)]);
            errors.extend(hazards);
            warnings.extend(doubts);
        }
        let mut audit = Audit::new(self, errors, warnings);
        if let Some(flows) = wiring.as_ref().and_then(|wiring| wiring.flows.as_ref()) {
            for (at, field) in audit.fields.iter_mut().enumerate() {
                field.labels = Label::ALL
                    .into_iter()
                    .filter(|&label| flows.own(label).fields.has(at))
                    .collect();
            }
        }
        for subgraph in self.subgraphs.iter().filter(|_| wiring.is_some()) {
            audit.include(subgraph, subgraph.graph.audit());
        }
        audit
    }

    /// The wiring, if the graph has no error that is not waived.
    pub(crate) fn check(&self) -> Result<Wiring, BuildError> {
        let (wiring, mut errors) = resolve(self);
        if let Some(wiring) = &wiring {
            let [hazards] = Facts::new(self, wiring).confirmed(|facts| [hazards::find(facts)]);
            errors.extend(hazards);
        }
        errors.retain(|finding| finding.waiver(self).is_none());
        wiring.filter(|_| errors.is_empty()).ok_or(BuildError { findings: errors })
    }

    /// How many nodes it has, with those of its subgraphs, and how deep those nest.
    fn extent(&self) -> (usize, usize) {
        let inner = self.subgraphs.iter().map(|subgraph| subgraph.graph.extent());
        inner.fold((self.nodes.len(), 0), |own, inner| (own.0 + inner.0, own.1.max(inner.1 + 1)))
    }
}

fn resolve(description: &Description) -> (Option<Wiring>, Vec<Finding>) {
    let ((nodes, depth), links) = (description.extent(), description.links.len());
    if depth > MAX_DEPTH {
        let message = format!("subgraphs nest more than {MAX_DEPTH} deep; use a loop instead");
        return (None, vec![Finding::wiring(Vec::new(), message)]);
    }
    let joined: usize =
        description.links.iter().map(|link| link.sources().len().saturating_sub(1)).sum();
    if nodes > MAX_NODES || links + joined > 10 * MAX_NODES {
        let message = format!(
            "the graph has {nodes} nodes and {links} links, and the limits are {MAX_NODES} and {}; \
             use `map` for many like tasks, or move parts into subgraphs that it does not declare",
            10 * MAX_NODES
        );
        return (None, vec![Finding::wiring(Vec::new(), message)]);
    }
    let wiring = Wiring::resolve(description);
    let mut faults = shape::faults(description, &wiring);
    faults.extend(flows::find(description, &wiring));
    (Some(wiring), faults)
}

/// What the checks share.
struct Facts<'a> {
    description: &'a Description,
    wiring: &'a Wiring,
    successors: Vec<Bits>,
    /// The costly part, so it is worked out only if a check asks.
    together: std::cell::OnceCell<Together>,
}

impl<'a> Facts<'a> {
    fn new(description: &'a Description, wiring: &'a Wiring) -> Self {
        Self { description, wiring, successors: wiring.successors(), together: Default::default() }
    }

    fn together(&self) -> &Together {
        self.together.get_or_init(|| {
            pairs::estimate(self.wiring).unwrap_or_else(|| Together::guess(self.wiring))
        })
    }

    /// Runs checks. If the estimate of what can run together led to findings, it runs them again on
    /// the exact facts, where those can be had.
    fn confirmed<const N: usize>(
        mut self,
        find: impl Fn(&Self) -> [Vec<Finding>; N],
    ) -> [Vec<Finding>; N] {
        let found = find(&self);
        let is_in_doubt =
            self.together.get().is_some() && found.iter().any(|list| !list.is_empty());
        let Some(exact) = is_in_doubt.then(|| Together::exactly(self.wiring)).flatten() else {
            return found;
        };
        self.together = exact.into();
        find(&self)
    }

    /// Whether `node` is the collector of `worker`, and so is beside it only by waiting for it.
    fn only_collects(&self, node: NodeId, worker: NodeId) -> bool {
        let mut maps = self.wiring.choices.iter().filter(|map| map.collector == Some(node));
        maps.any(|map| map.targets.contains(&worker)) && !self.together().share_a_step(worker, node)
    }

    fn writers(&self, field: usize) -> Vec<NodeId> {
        (0..self.wiring.nodes.len()).filter(|&id| self.wiring.nodes[id].writes.has(field)).collect()
    }

    fn finding(
        &self,
        rule: Rule,
        field: Option<usize>,
        nodes: &[NodeId],
        mut message: String,
    ) -> Finding {
        let is_guess = self.together.get().is_some_and(|together| together.is_guess);
        if is_guess && matches!(rule, Rule::ParallelWriters | Rule::SecondWriter) {
            message += ". The graph is too tangled to tell whether a run can really do that; \
                if none can, `waive` this, or move parts of the graph into subgraphs";
        }
        let field = field.map(|field| self.wiring.fields[field].name.clone());
        Finding {
            rule,
            field,
            ..Finding::wiring(self.wiring.names(nodes.iter().copied()), message)
        }
    }
}

/// The nodes that are in some pair that `related` holds of, with the first such pair in front.
fn involved(nodes: &[NodeId], related: impl Fn(NodeId, NodeId) -> bool) -> Vec<NodeId> {
    let partner =
        |a: NodeId| nodes.iter().copied().find(|&b| a != b && (related(a, b) || related(b, a)));
    let mut found: Vec<NodeId> = nodes.iter().copied().filter(|&a| partner(a).is_some()).collect();
    if let Some(second) = found.first().and_then(|&first| partner(first)) {
        found.retain(|&node| node != second);
        found.insert(1, second);
    }
    found
}
