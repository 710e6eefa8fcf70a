//! The agent that pays refunds, once someone in finance has approved them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Handoff, Ticket, Tool};
use state_core::prelude::*;
use state_core::{Approvers, Role};

use crate::agent::Order;

#[derive(State, Clone, Default)]
pub struct Ledger {
    #[reducer(messages)]
    pub messages: Vec<Message>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refund {
    order: String,
    cents: u64,
}

async fn refund(refund: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
    // Call your bank here, and give it `refund.idempotency_key()`.
    Ok(format!("paid {} cents for {}", refund.cents, refund.order))
}

pub fn handoff() -> Handoff<Order, ledger::Messages> {
    let refund = Tool::gated("refund", "Pays a customer back.", refund)
        .privileged()
        .approvers(Approvers::any().with_role("finance"));
    Handoff::to("billing", "Refunds an order.", Agent::new(model()).tool(refund))
}

fn model() -> Scripted {
    Scripted::new(|request| {
        Ok(match request.messages.last() {
            Some(last) if last.role == Role::Tool => Message::assistant(&last.text),
            _ => call("refund", json!({ "cents": 2400, "order": "A-17" })),
        })
    })
}
