//! The human gate: draft a call, have it approved, and run exactly that call.

use serde::{Deserialize, Serialize};
use state_core::BuildError;
use state_core::prelude::*;

use super::world::World;

#[derive(State, Clone, Debug, Default)]
pub struct Refund {
    #[owner(START)]
    pub order: String,
    #[owner("review")]
    pub approved: Option<Approved<Payment>>,
    #[owner("review")]
    pub rejected: Option<String>,
    #[owner("pay")]
    #[state(per_run)]
    pub paid: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payment {
    order: String,
    cents: u64,
}

async fn review(
    state: Snapshot<Refund>,
    cx: NodeContext,
) -> NodeResult<(refund::Approved, refund::Rejected)> {
    // This node runs again after the pause. Without `once` the model would draft another amount,
    // which the approval would not cover, and the node would ask again.
    let case = cx.idempotency_key("draft");
    let cents = cx.once("draft", async { Ok(cx.dependency::<World>()?.draft(&case)?) }).await?;
    let decision = cx.approve("refund", Payment { order: state.order.clone(), cents }).await?;
    let rejected = decision.as_ref().err().map(ToString::to_string);
    Ok((refund::Approved(decision.ok()), refund::Rejected(rejected)))
}

async fn pay(state: Snapshot<Refund>, cx: NodeContext) -> NodeResult<refund::Paid> {
    let (world, approved) =
        (cx.dependency::<World>()?, state.approved.clone().ok_or("nothing was approved")?);
    let cents =
        cx.redeem(approved, async |payment, key| Ok(world.pay(payment.cents, &key).await?)).await?;
    Ok(refund::Paid(Some(cents)))
}

pub fn graph(world: World) -> Result<Graph<Refund>, BuildError> {
    let graph = Graph::<Refund>::builder()
        .node(refund::owner::Review, review)
        .node(refund::owner::Pay, pay)
        .edge(START, "review")
        .route("review", ["pay", END], |state| if state.approved.is_some() { "pay" } else { END })
        .edge("pay", END);
    Ok(graph.build()?.provide(world))
}
