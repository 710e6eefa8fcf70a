//! The README's agent with a store and a server. `build-cost` times its build.

use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Ticket, Tool};
use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Chat {
    #[reducer(messages)]
    messages: Vec<Message>,
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    cents: u64,
}

async fn refund(refund: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
    Ok(format!("paid {}", refund.cents))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Scripted::replies([call("refund", serde_json::json!({ "cents": 240 }))]);
    let agent = Agent::<chat::Messages>::new(model).tool(Tool::gated("refund", "Pays.", refund));
    let threads = Threads::new(state_store::Sqlite::open("threads.db")?);
    let server = state_server::Server::new(&threads).graph("agent", agent.build()?);
    Ok(server.serve("127.0.0.1:8123").await?)
}
