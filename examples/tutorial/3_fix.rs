//! Stage 3 of `docs/tutorial.md`: two nodes gather their flags, and one node decides.

mod triage;

use state_core::prelude::*;
use triage::desk;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let graph = triage::then(END).build()?;
    let desk = graph.invoke(desk::Messages(Message::user("I want a refund!"))).await?;
    println!("urgent: {}, since {:?}", desk.urgent, desk.flags);
    Ok(())
}
