//! A tool that runs only after a person has approved the call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_agent::{Ticket, Tool};
use state_core::prelude::*;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refund {
    order: String,
    cents: u64,
}

async fn refund(refund: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
    // Call your bank here, and give it `refund.idempotency_key()`.
    Ok(format!("paid {} cents for {}", refund.cents, refund.order))
}

pub fn tool() -> Tool {
    Tool::gated("refund", "Pays a customer back.", refund)
}
