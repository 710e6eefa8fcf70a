//! What a run checks of labels: the calls that `build()` was not told of, and that a gated node keeps to its gate.
//!
//! Agents and MCP tools have marks by default, which are a sink for secrets and a source of untrusted text.
//! Those are held against what the graph has declared. The other two kinds must always be declared, so
//! that of any source and sink the graph knows at least one.

use std::sync::Arc;

use super::scope::NodeContext;
use crate::error::Error;
use crate::schema::label::{FlowMark, Label};
use crate::wiring::Wiring;
use crate::wiring::bits::Bits;
use crate::wiring::flow::Reach;

impl NodeContext {
    /// For a library: holds something that this task is about to use, and that has these marks, against
    /// the labels that can reach the task. `what` names it in the error, as in "the tool `pay`".
    ///
    /// # Errors
    ///
    /// A label must not reach it and can, or it brings in one that the graph was not checked for.
    pub fn check_flow(
        &self,
        what: impl std::fmt::Display,
        marks: &[FlowMark],
    ) -> Result<(), Error> {
        match self.flow_problem(marks, |reach| &reach.readers) {
            Some((problem, fix)) => Err(Error::Invalid(format!(
                "`{}` uses {what}, which {problem}; {fix}",
                self.task()
            ))),
            None => Ok(()),
        }
    }

    /// `build()` has checked a subgraph that is declared.
    pub(crate) fn check_call(
        &self,
        state: &str,
        called: &Arc<Wiring>,
        remembers: bool,
    ) -> Result<(), Error> {
        self.check_gate("calls a subgraph")?;
        if self.node().subgraphs.iter().any(|(declared, with_memory)| {
            Arc::ptr_eq(declared, called) && (*with_memory || !remembers)
        }) {
            return Ok(());
        }
        let of_marks = called
            .flows
            .as_ref()
            .and_then(|flows| self.flow_problem(&flows.marks(), |reach| &reach.callers));
        let of_memory = || {
            (remembers && self.has_labels_at_stake())
                .then_some("has a memory that could carry a label")
        };
        let Some(problem) = of_marks.map(|(problem, _)| problem).or_else(of_memory) else {
            return Ok(());
        };
        Err(Error::Invalid(format!(
            "`{}` calls a graph of `{state}`, which {problem}; declare the call with `subgraph`, so that `build()` can check it",
            self.task()
        )))
    }

    /// What is wrong, and the fix. `nodes` are those that would hand a label to whatever has the marks.
    fn flow_problem(
        &self,
        marks: &[FlowMark],
        nodes: fn(&Reach) -> &Bits,
    ) -> Option<(&'static str, &'static str)> {
        let is_barred = |label: Label| label.is_barred_by(marks) && !self.is_in_its_gate();
        let is_new = |label: Label| {
            marks.contains(&FlowMark::Source(label))
                && !label.is_cleared_by(marks)
                && self.was_not_checked_for(label)
        };
        let is_privileged = || {
            self.scope
                .wiring
                .flows
                .as_ref()
                .is_some_and(|flows| flows.is_sink(self.attempt.node, Label::Untrusted))
        };
        Some(if is_barred(Label::Untrusted) && !is_privileged() {
            ("is privileged", "mark the node `privileged`, or have a person approve each call")
        } else if is_barred(Label::Secret) && self.can_get(Label::Secret, nodes) {
            (
                "sends outside what may be a secret",
                "give the node a read set that has no secret, or have an earlier node that `redacts`",
            )
        } else if is_new(Label::Untrusted) {
            ("brings in untrusted text", "mark the node `untrusted`")
        } else if is_new(Label::Secret) {
            ("brings in a secret", "mark the node `secret`")
        } else {
            return None;
        })
    }

    /// Stops the run if this is a gated node, and it does `act` outside an approved call.
    #[inline]
    pub(crate) fn check_gate(&self, act: &str) -> Result<(), Error> {
        if !self.node().is_gated || self.is_in_its_gate() {
            return Ok(());
        }
        Err(self.halt(Error::Invalid(format!(
            "`{}` is declared `gated`, and {act} with no approval; do that inside the function that it gives \
             to `redeem`, or in an earlier node",
            self.task()
        ))))
    }

    /// The untrusted fields that can reach this task, or one that has called its subgraph.
    pub(super) fn untrusted_fields(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (cx, _) in self.lineage() {
            let wiring = &cx.scope.wiring;
            for field in
                wiring.flows.iter().flat_map(|flows| flows.untrusted_fields(cx.attempt.node))
            {
                let name = &wiring.fields[field].name;
                names.extend((!names.contains(name)).then(|| name.clone()));
            }
        }
        names
    }

    /// The error of a node that can get a label is for its own fallback, since the check follows it only there.
    pub(super) fn may_see_failure_of(&self, node: &str) -> bool {
        let wiring = &self.scope.wiring;
        let Some((flows, failed)) = wiring.flows.as_ref().zip(wiring.id(node)) else { return true };
        wiring.nodes[failed].fallback == Some(self.attempt.node)
            || Label::ALL.iter().all(|&label| !flows.own(label).readers.has(failed))
    }

    fn has_labels_at_stake(&self) -> bool {
        self.lineage().filter_map(|(cx, _)| cx.scope.wiring.flows.as_ref()).any(|flows| {
            let is_read = |label| !flows.own(label).readers.is_empty();
            is_read(Label::Secret) || is_read(Label::Untrusted) && flows.has_sink(Label::Untrusted)
        })
    }

    fn is_in_its_gate(&self) -> bool {
        self.node().is_gated && self.with_work(|work| work.approved_calls > 0).unwrap_or(false)
    }

    /// Whether this task's node is among those `nodes` for the label, from its own graph or from its caller.
    fn can_get(&self, label: Label, nodes: fn(&Reach) -> &Bits) -> bool {
        let is_called_with_it = || {
            self.scope.nest().is_some_and(|nest| nest.caller.can_get(label, |reach| &reach.callers))
        };
        let is_in = |reach| nodes(reach).has(self.attempt.node);
        match &self.scope.wiring.flows {
            Some(flows) => {
                is_in(flows.own(label)) || is_in(flows.called(label)) && is_called_with_it()
            }
            None => is_called_with_it(),
        }
    }

    /// Whether the label would get from this task into a graph whose check has not counted on that.
    fn was_not_checked_for(&self, label: Label) -> bool {
        let has_sink =
            |cx: &Self| cx.scope.wiring.flows.as_ref().is_some_and(|flows| flows.has_sink(label));
        let is_known = |cx: &Self| {
            cx.scope
                .wiring
                .flows
                .as_ref()
                .is_some_and(|flows| flows.own(label).readers.has(cx.attempt.node))
        };
        let mut unaware = self.lineage().map(|(cx, _)| cx).take_while(|cx| !is_known(cx));
        unaware.any(|cx| label == Label::Secret || has_sink(cx))
    }
}

/// Lives for as long as an approved call runs.
pub(super) struct ApprovedCall<'a>(&'a NodeContext);

impl<'a> ApprovedCall<'a> {
    pub fn begin(cx: &'a NodeContext) -> Result<Self, Error> {
        cx.with_work(|work| work.approved_calls += 1).map(|()| Self(cx))
    }
}

impl Drop for ApprovedCall<'_> {
    fn drop(&mut self) {
        let _ = self.0.with_work(|work| work.approved_calls -= 1);
    }
}
