//! Stage 4 of `docs/tutorial.md`: a conversation that outlives its process.

mod triage;

use anyhow::Context;
use state_core::prelude::*;
use state_store::Sqlite;
use triage::desk;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let text = std::env::args().nth(1).context("give a message")?;
    let threads = Threads::new(Sqlite::open("support.db")?);
    let thread = triage::then(END).build()?.thread(&threads, "ana");
    let desk = thread.run(desk::Messages(Message::user(text))).await?.done().context("paused")?;
    println!("messages: {}, urgent: {}", desk.messages.len(), desk.urgent);
    Ok(())
}
