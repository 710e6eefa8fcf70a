//! Stage 6 of `docs/tutorial.md`: a refund waits for a person.

mod agent;
mod refund;
mod terminal;
mod triage;

use state_core::prelude::*;
use state_store::Sqlite;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let agent = agent::agent().tool(refund::tool());
    let graph = agent.add_to(triage::then("agent"), "agent", END).build()?;
    let threads = Threads::new(Sqlite::open("support.db")?);
    terminal::take_turn(&graph.thread(&threads, "ana")).await
}
