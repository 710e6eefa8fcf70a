//! The agent that answers customers, with a tool that looks up their orders.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Tool};
use state_core::Role;
use state_core::prelude::*;

use crate::triage::desk;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    /// As on the receipt, such as A-17.
    id: String,
}

async fn look_up(order: Order, _: NodeContext) -> NodeResult<String> {
    Ok(format!("order {} was sent on Monday", order.id))
}

pub fn agent() -> Agent<desk::Messages> {
    Agent::new(model()).instructions("You answer the customers of a lamp shop.").tool(Tool::new(
        "look_up",
        "Says where an order is.",
        look_up,
    ))
}

/// Stands in for a real model, so that the tutorial needs no key.
fn model() -> Scripted {
    Scripted::new(|request| {
        Ok(match request.messages.last() {
            Some(last) if last.role == Role::Tool => {
                Message::assistant(format!("Done: {}.", last.text))
            }
            Some(last) if last.text.contains("refund") => {
                call("refund", json!({ "cents": 2400, "order": "A-17" }))
            }
            _ => call("look_up", json!({ "id": "A-17" })),
        })
    })
}
