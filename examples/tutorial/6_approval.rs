//! Stage 6 of `docs/tutorial.md`: a refund waits for a person.

mod agent;
mod billing;
mod terminal;
mod triage;

use state_core::prelude::*;
use state_store::Sqlite;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let agent = agent::agent().hands_off(billing::handoff());
    let graph = agent.add_to(triage::then("agent"), "agent", END).build()?;
    let threads = Threads::new(Sqlite::open("support.db")?);
    terminal::take_turn(&graph.thread(&threads, "ana")).await
}
