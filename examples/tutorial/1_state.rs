//! Stage 1 of `docs/tutorial.md`: a state, and a node that writes to it.

use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Desk {
    #[reducer(messages)]
    messages: Vec<Message>,
}

async fn reply(desk: Snapshot<Desk>, _: NodeContext) -> NodeResult<desk::Messages> {
    let asked = desk.messages.last().ok_or("nobody has spoken")?;
    Ok(desk::Messages(Message::assistant(format!("You said: {}", asked.text))))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let graph = Graph::builder().node("reply", reply).edge(START, "reply").edge("reply", END);
    let desk = graph.build()?.invoke(desk::Messages(Message::user("Where is my lamp?"))).await?;
    println!("{}", desk.messages[1].text);
    Ok(())
}
