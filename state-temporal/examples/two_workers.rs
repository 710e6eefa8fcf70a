//! The release gate, unchanged, on two worker processes: `two_workers http://127.0.0.1:7233`.
//!
//! They share a SQLite file, since they are on one machine. Across machines, use Postgres.

#[path = "../../examples/release_gate/src/graph.rs"]
mod graph;
#[path = "../../examples/release_gate/src/review.rs"]
mod review;

use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use state_core::prelude::*;
use state_store::Access;
use state_temporal::Temporal;

const BUNDLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/release_gate/release");

async fn review(text: String, cx: NodeContext) -> NodeResult<graph::Finding> {
    println!("{} runs in process {}", cx.task(), std::process::id());
    review::review(text, cx).await
}

async fn work(address: &str, queue: &str, store: &str) -> Result<()> {
    let threads = state_store::open(store, Access::Write).await?;
    let worker = Temporal::connect(address, "default", queue).await?.worker(&threads).graph(
        "gate",
        1,
        graph::graph(review)?,
    );
    // Standard input closes when the parent is done, or dies.
    let parent_is_gone = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    Ok(worker.run(async { drop(parent_is_gone.await) }).await?)
}

async fn release(address: &str) -> Result<()> {
    let (dir, queue) = (tempfile::tempdir()?, format!("release-{}", std::process::id()));
    let store = dir.path().join("threads.db");
    let thread =
        graph::graph(review)?.thread(&Threads::new(state_store::Sqlite::open(&store)?), "2.4.0");
    let temporal = Temporal::connect(address, "default", &queue).await?;
    let spawn = || {
        Command::new(std::env::current_exe()?)
            .args([address, &queue])
            .arg(&store)
            .stdin(Stdio::piped())
            .spawn()
    };
    let workers = [spawn()?, spawn()?];

    let state = temporal
        .start("gate", 1, thread.run(graph::gate::Folder(BUNDLED.into())))
        .await?
        .result()
        .await?;
    for mut worker in workers {
        worker.wait()?;
    }
    println!("{state}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [address] => release(address).await,
        [address, queue, store] => work(address, queue, store).await,
        _ => bail!("give the address of a Temporal server, such as http://127.0.0.1:7233"),
    }
}
