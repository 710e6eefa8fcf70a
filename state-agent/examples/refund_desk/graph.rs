//! A support desk in two versions. A triage agent reads the customer's text, and billing can pay.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_agent::{Agent, Handoff, Model, Ticket, Tool};
use state_core::BuildError;
use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
pub struct Desk {
    #[reducer(messages)]
    #[state(untrusted)]
    pub messages: Vec<Message>,
}

#[derive(State, Clone, Default)]
struct Billing {
    #[reducer(messages)]
    messages: Vec<Message>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Case {
    order: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Refund {
    pub order: u32,
    pub cents: u64,
}

/// Pays a refund under an idempotency key.
pub struct Bank(pub Box<Pay>);

type Pay = dyn Fn(&Refund, &str) + Send + Sync;

const BILLING: &str = "Refunds orders.";
const REFUND: &str = "Pays a customer back.";

fn pay(refund: &Refund, key: &str, cx: &NodeContext) -> NodeResult<String> {
    cx.dependency::<Bank>()?.0(refund, key);
    Ok(format!("Paid {} cents.", refund.cents))
}

/// Billing takes over the conversation, and pays what its model says. This does not build.
pub fn first_version(model: impl Model + Clone) -> Result<Graph<Desk>, BuildError> {
    let refund =
        async |refund: Refund, cx: NodeContext| pay(&refund, &cx.idempotency_key("refund"), &cx);
    let billing = Agent::new(model.clone()).tool(Tool::new("refund", REFUND, refund).privileged());
    Agent::<desk::Messages>::new(model).hands_off_to("billing", BILLING, billing).build()
}

/// Billing is handed a case, reads the customer's words as data, and pays what a person has approved.
pub fn second_version(model: impl Model + Clone) -> Result<Graph<Desk>, BuildError> {
    let refund =
        async |refund: Ticket<Refund>, cx: NodeContext| pay(&refund, refund.idempotency_key(), &cx);
    let billing = Agent::<billing::Messages>::new(model.clone())
        .tool(Tool::gated("refund", REFUND, refund).privileged());
    let handoff = Handoff::<Case, _>::to("billing", BILLING, billing).with_user_words();
    Agent::<desk::Messages>::new(model).hands_off(handoff).build()
}
