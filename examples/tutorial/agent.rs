//! The agent that answers customers, with a tool that sends their orders again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Tool};
use state_core::Role;
use state_core::prelude::*;

use crate::triage::desk;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Order {
    /// As on the receipt, such as A-17.
    id: String,
}

async fn resend(order: Order, seen: Reads<desk::Urgent>, _: NodeContext) -> NodeResult<String> {
    let by = if *seen.urgent() { "courier" } else { "post" };
    Ok(format!("order {} comes by {by}", order.id))
}

pub fn agent() -> Agent<desk::Messages> {
    let resend = Tool::reading("resend", "Sends a lost order again.", resend);
    Agent::new(model()).instructions("You answer the customers of a lamp shop.").tool(resend)
}

/// Stands in for a real model, so that the tutorial needs no key.
fn model() -> Scripted {
    Scripted::new(|request| {
        let order = json!({ "id": "A-17" });
        Ok(match request.messages.last() {
            Some(last) if last.role == Role::Tool => {
                Message::assistant(format!("Done: {}.", last.text))
            }
            Some(last) if last.text.contains("refund") => call("transfer_to_billing", order),
            _ => call("resend", order),
        })
    })
}
