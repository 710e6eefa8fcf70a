//! Stage 8 of `docs/tutorial.md`: new code takes over a thread that waits for an approval.

mod agent;
mod billing;
mod terminal;
mod triage;

use state_core::Migration;
use state_core::prelude::*;
use state_store::Sqlite;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let agent = agent::agent().hands_off(billing::handoff());
    let graph = agent
        .add_to(triage::then("clerk"), "clerk", END)
        .migrate(Migration::rename_node("agent", "clerk"))
        .migrate(Migration::rename_node("agent.tools", "clerk.tools"))
        .build()?;
    let threads = Threads::new(Sqlite::open("support.db")?);
    let stranded = graph.stranded(&threads).await?;
    anyhow::ensure!(stranded.is_empty(), "this version would refuse {stranded:#?}");
    terminal::take_turn(&graph.thread(&threads, "ana")).await
}
