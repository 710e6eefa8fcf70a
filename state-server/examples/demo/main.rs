//! A server with seven small graphs, for any client to try. It needs no token and no model.
//!
//! `cargo run -p state-server --example demo -- --db demo.db --port 8123`, and then open
//! <http://127.0.0.1:8123/console>.

mod graphs;

use std::time::Duration;

use clap::Parser;
use state_server::Server;
use state_store::Access;

#[derive(Parser)]
struct Args {
    /// A SQLite file, or a postgres:// URL
    #[arg(long, value_name = "PATH_OR_URL")]
    db: String,
    #[arg(long, default_value_t = 8123)]
    port: u16,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Args { db, port } = Args::parse();
    // A short lease lets a demo that was killed take up its runs at once.
    let threads =
        state_store::open(&db, Access::Create).await?.lease_duration(Duration::from_secs(2));
    println!("http://127.0.0.1:{port}/console");
    Ok(graphs::host(Server::new(&threads))?.serve(("127.0.0.1", port)).await?)
}
