//! Stage 7 of `docs/tutorial.md`: the same graph behind HTTP, with an inbox for its reviewers.

mod agent;
mod billing;
mod triage;

use state_core::prelude::*;
use state_server::{Identity, Server};
use state_store::Sqlite;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let agent = agent::agent().hands_off(billing::handoff());
    let graph = agent.add_to(triage::then("agent"), "agent", END).build()?;
    let threads = Threads::new(Sqlite::open("support.db")?);
    let port = std::env::args().nth(1).map_or(Ok(8123), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}/console", listener.local_addr()?);
    let server = Server::new(&threads)
        .graph("support", graph)
        .bearer_tokens([
            ("anas-token", Identity::new("ana")),
            ("bos-token", Identity::new("bo").with_roles(["finance"])),
        ])
        .allow_origin("http://localhost:5173");
    Ok(server.serve_on(listener, std::future::pending()).await?)
}
