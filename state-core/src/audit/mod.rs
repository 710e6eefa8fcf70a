//! What can be proved of a graph before it runs, and pictures of it.

mod diagram;
mod hazards;
#[allow(missing_docs, reason = "public only for state-cli")]
pub(crate) mod picture;
mod report;
mod shape;
mod together;
mod warnings;

pub use report::{Audit, BuildError, FieldAudit, Finding};

use crate::schema::manifest::Manifest;
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, Rule};
use crate::wiring::{MAX_NODES, NodeId, Wiring};
use together::Together;

impl Manifest {
    /// Audits the channel table alone: its fields, and its lossy and custom reducers.
    pub fn audit(&self) -> Audit {
        let description = Description::of(self);
        Audit::new(&description, Vec::new(), warnings::reducers(&description))
    }
}

impl Description {
    /// Each field with its writers, what `build()` would refuse, and what deserves a second look.
    pub fn audit(&self) -> Audit {
        let (wiring, mut errors) = resolve(self);
        let mut warnings = warnings::reducers(self);
        if let Some(wiring) = &wiring {
            let facts = Facts::new(self, wiring);
            errors.extend(hazards::find(&facts));
            warnings.extend(warnings::find(&facts));
        }
        Audit::new(self, errors, warnings)
    }

    /// The wiring, if the graph has no error that is not waived.
    pub(crate) fn check(&self) -> Result<Wiring, BuildError> {
        let (wiring, mut errors) = resolve(self);
        if let Some(wiring) = &wiring {
            errors.extend(hazards::find(&Facts::new(self, wiring)));
        }
        errors.retain(|finding| finding.waiver(self).is_none());
        wiring.filter(|_| errors.is_empty()).ok_or(BuildError { findings: errors })
    }
}

fn resolve(description: &Description) -> (Option<Wiring>, Vec<Finding>) {
    let (nodes, links) = (description.nodes.len(), description.links.len());
    let joined: usize =
        description.links.iter().map(|link| link.sources().len().saturating_sub(1)).sum();
    if nodes > MAX_NODES || links + joined > 10 * MAX_NODES {
        let message = format!(
            "the graph has {nodes} nodes and {links} links, and the limits are {MAX_NODES} and {}; \
             use `map` for many like tasks, or split it into subgraphs",
            10 * MAX_NODES
        );
        return (None, vec![Finding::wiring(Vec::new(), message)]);
    }
    let wiring = Wiring::resolve(description);
    let faults = shape::faults(description, &wiring);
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
        self.together.get_or_init(|| Together::new(self.wiring))
    }

    fn writers(&self, field: usize) -> Vec<NodeId> {
        (0..self.wiring.nodes.len()).filter(|&id| self.wiring.nodes[id].writes.has(field)).collect()
    }

    fn finding(
        &self,
        rule: Rule,
        field: Option<usize>,
        nodes: &[NodeId],
        message: String,
    ) -> Finding {
        let field = field.map(|field| self.wiring.fields[field].name.clone());
        Finding {
            rule,
            field,
            nodes: self.wiring.names(nodes.iter().copied()),
            message,
            waived: None,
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
