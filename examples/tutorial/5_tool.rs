//! Stage 5 of `docs/tutorial.md`: a model answers, and calls a tool.

mod agent;
mod triage;

use anyhow::Context;
use state_core::prelude::*;
use state_store::Sqlite;
use triage::desk;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let text = std::env::args().nth(1).context("give a message")?;
    let graph = agent::agent().add_to(triage::then("agent"), "agent", END).build()?;
    let thread = graph.thread(&Threads::new(Sqlite::open("support.db")?), "ana");
    let desk = thread.run(desk::Messages(Message::user(text))).await?.done().context("paused")?;
    println!("{}", desk.messages.last().context("no reply")?.text);
    Ok(())
}
