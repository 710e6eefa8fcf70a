//! Budgets, deadlines, and the envelope that carries them to another service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::EventKind;
use super::scope::NodeContext;
use crate::error::Error;
use crate::open_step::{Charge, RunOptions, Spending};
use crate::session::traces::{trace_id_in, traceparent_of};

/// What a run has left, to send to another service. Give it to
/// [`Run::envelope`](crate::Run::envelope) there.
///
/// What is spent there is not seen here: have the service report it, and `charge` that. Over A2A,
/// `state-agent` and `state-server` do all this.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// async fn delegate(_: Snapshot<Refund>, cx: NodeContext) -> NodeResult {
///     let sent = serde_json::to_string(&cx.envelope())?;
///
///     // In the other service:
///     let envelope: state_core::Envelope = serde_json::from_str(&sent)?;
///     assert_eq!(envelope.budget["tokens"], 100);
///     refunds().invoke(refund::Cents(5)).envelope(envelope).await?;
///     Ok(())
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::builder().node("delegate", delegate).edge(START, "delegate").edge("delegate", END);
/// graph.build()?.invoke(()).budget("tokens", 100).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Envelope {
    /// The `trace_id` field of the run's span.
    pub trace_id: String,
    /// The W3C `traceparent` of the span that sends it. See [`propagate_traces`](crate::propagate_traces).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What is left, by unit.
    pub budget: BTreeMap<String, u64>,
    /// In milliseconds since the Unix epoch.
    pub deadline: Option<u64>,
}

impl Envelope {
    /// The key under which A2A's metadata has an envelope on the way out, and `{"spent": {UNIT: AMOUNT}}` on the way back.
    pub const A2A_EXTENSION: &str = "urn:state-core:envelope:1";

    pub(crate) fn add_to(self, run_options: &mut RunOptions) {
        run_options.traceparent = self.traceparent.filter(|text| trace_id_in(text).is_some());
        let of_parent = run_options.traceparent.as_deref().and_then(trace_id_in).map(String::from);
        run_options.trace = Some(self.trace_id).filter(|id| !id.is_empty()).or(of_parent);
        run_options.budget.extend(self.budget);
        run_options.deadline = self.deadline.or(run_options.deadline);
    }
}

impl NodeContext {
    /// Records what was spent, such as the tokens of a reply, even if that overdraws the budget.
    ///
    /// Once a unit is used up no task or retry starts, and the run stops with [`Error::OutOfBudget`].
    pub async fn charge(&self, unit: &str, amount: u64) -> Result<(), Error> {
        self.spend(unit, amount, false).await
    }

    /// Charges before the work, and only if the budget covers it, so that parallel branches
    /// cannot overdraw it together. If the unit has a budget, the charge is stored before this
    /// returns.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBudget`], which stops the run whatever the node returns.
    pub async fn reserve(&self, unit: &str, amount: u64) -> Result<(), Error> {
        self.spend(unit, amount, true).await
    }

    /// What is left of this unit, or `None` if the run has no budget for it.
    pub fn remaining(&self, unit: &str) -> Option<u64> {
        let shared = self.scope.shared();
        Some(
            shared
                .run_options()
                .budget
                .get(unit)?
                .saturating_sub(shared.writer().open().spent_of(unit)),
        )
    }

    /// What the run has spent so far, by node.
    pub fn spending(&self) -> Spending {
        self.scope.shared().writer().open().spending()
    }

    /// The run's trace id, remaining budget and deadline.
    pub fn envelope(&self) -> Envelope {
        let shared = self.scope.shared();
        let budget = shared
            .run_options()
            .budget
            .keys()
            .filter_map(|unit| Some((unit.clone(), self.remaining(unit)?)));
        Envelope {
            trace_id: shared.trace_id(),
            traceparent: traceparent_of(&tracing::Span::current())
                .or_else(|| shared.run_options().traceparent.clone()),
            budget: budget.collect(),
            deadline: shared.run_options().deadline,
        }
    }

    async fn spend(&self, unit: &str, amount: u64, ahead: bool) -> Result<(), Error> {
        let (_busy, shared) = (self.busy()?, self.scope.shared());
        let (task, limit) = (self.task(), shared.run_options().budget.get(unit).copied());
        let path =
            Vec::from_iter(self.scope.callers().iter().chain([&task]).map(|task| &*task.node))
                .join("/");
        let within = limit.filter(|_| ahead);
        let charge = Charge { step: self.step(), task, path, unit: unit.into(), amount, within };
        // A charge that a crash could forget would let a crash loop spend without end.
        let must_last = limit.is_some();
        shared.writer().spend(charge, must_last).await.map_err(|error| self.halt(error))?;
        let charged = || EventKind::Charged { task: self.task(), unit: unit.into(), amount };
        self.scope.emit(self.step(), charged).await;
        Ok(())
    }
}
