//! Declares where labels come from, and where they must not go.

use super::builder::GraphBuilder;
use crate::schema::label::{FlowMark, Label};
use crate::schema::name::Name;
use crate::schema::state::State;

/// Labels. One spreads from what a node reads to what it writes, and from what a router reads to the
/// nodes that it chooses. What a node gets from its context has none, unless the node is marked a source.
impl<S: State> GraphBuilder<S> {
    /// The node acts with authority, so `build()` refuses a graph in which something untrusted can reach
    /// it or choose it.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// #[derive(State, Clone, Default)]
    /// struct Claim {
    ///     #[state(untrusted)]
    ///     letter: String,
    ///     cents: u64,
    /// }
    ///
    /// let builder = || {
    ///     Graph::<Claim>::builder()
    ///         .node("assess", async |claim, _| Ok(claim::Cents(claim.letter.parse::<u64>()?.min(500))))
    ///         .node_reading("pay", async |_: Reads<claim::Cents>, _| Ok(()))
    ///         .privileged("pay")
    ///         .edge(START, "assess")
    ///         .edge("assess", "pay")
    ///         .edge("pay", END)
    /// };
    /// assert!(builder().build().unwrap_err().to_string().contains("the field `cents` -> the node `pay`"));
    /// let graph = builder().vouches("assess", "it grants 500 cents at most").build().unwrap();
    /// assert_eq!(graph.audit().clearances[0].node, "assess");
    /// ```
    pub fn privileged(self, node: impl Name) -> Self {
        self.mark_flow(node, FlowMark::Sink(Label::Untrusted))
    }

    /// The node sends what it reads outside, so nothing secret may reach it or choose it.
    pub fn discloses(self, node: impl Name) -> Self {
        self.mark_flow(node, FlowMark::Sink(Label::Secret))
    }

    /// What the node writes is trusted, whatever it read. The audit lists it, with the reason.
    pub fn vouches(self, node: impl Name, why: &str) -> Self {
        self.mark_flow(node, FlowMark::Clears(Label::Untrusted, why.into()))
    }

    /// What the node writes is not secret, whatever it read. The audit lists it, with the reason.
    pub fn redacts(self, node: impl Name, why: &str) -> Self {
        self.mark_flow(node, FlowMark::Clears(Label::Secret, why.into()))
    }

    /// The node brings in what an outsider wrote, as one that fetches a page does.
    pub fn untrusted(self, node: impl Name) -> Self {
        self.mark_flow(node, FlowMark::Source(Label::Untrusted))
    }

    /// The node brings in a secret, as one that reads a vault does.
    pub fn secret(self, node: impl Name) -> Self {
        self.mark_flow(node, FlowMark::Source(Label::Secret))
    }

    /// The node acts only through [`redeem`](crate::NodeContext::redeem), so any label may reach it.
    ///
    /// Outside the function that it gives to `redeem`, the run stops if it takes a dependency or an
    /// idempotency key, uses `once`, writes to memory or calls a subgraph. So give it its clients with
    /// [`provide`](crate::Graph::provide), since the executor cannot see one that it has captured.
    pub fn gated(self, node: impl Name) -> Self {
        self.mark_flow(node, FlowMark::Gated)
    }

    /// Any of the above, for a library that has the mark as a value.
    pub fn mark_flow(mut self, node: impl Name, mark: FlowMark) -> Self {
        self.description.flow_marks.push((node.name().into(), mark));
        self
    }
}
