//! What it costs to look at every thread, and to keep a large value:
//! `cargo bench --bench survey -- STORE`, where `STORE` is a new file or the URL of a new schema.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use peak_alloc::PeakAlloc;
use state_core::prelude::*;
use state_store::Access;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const THREADS: usize = 100_000;

#[derive(State, Clone, Default)]
struct Ticket {
    asks: bool,
    bytes: Vec<u8>,
}

async fn node(state: Snapshot<Ticket>, cx: NodeContext) -> NodeResult {
    match state.asks {
        true => Ok(cx.ask("go on", ()).await?),
        false => Ok(()),
    }
}

async fn measure<T>(job: &str, work: impl IntoFuture<Output = T>) -> T {
    // The store frees what the last job gave it just after it replies.
    tokio::time::sleep(Duration::from_millis(200)).await;
    HEAP.reset_peak_usage();
    let (before, began) = (HEAP.current_usage_as_mb(), Instant::now());
    let done = work.await;
    println!("| {job} | {:.1?} | {:.0} MB |", began.elapsed(), HEAP.peak_usage_as_mb() - before);
    done
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let store = store.context("give the store, as in `cargo bench --bench survey -- new.db`")?;
    let threads = state_store::open(&store, Access::Create).await?;
    let graph = Graph::builder().node("n", node).edge(START, "n").edge("n", END).build()?;
    let run = async |at: usize| {
        graph.thread(&threads, format!("t{at}")).run(ticket::Asks(at.is_multiple_of(100))).await
    };
    let runs = stream::iter(0..THREADS).map(run).buffer_unordered(128);
    runs.map_ok(drop).try_collect::<()>().await?;

    println!("| Job | Time | More heap at the peak |\n|---|--:|--:|");
    ensure!(measure("`stranded`", graph.stranded(&threads)).await?.is_empty());
    ensure!(measure("`check`", threads.stranded(graph.description())).await?.is_empty());
    ensure!(measure("`verify`", threads.verify()).await?.is_empty());

    let thread = graph.thread(&threads, "large");
    let write = |mebibytes: usize| thread.run(ticket::Bytes(vec![0; mebibytes << 20]));
    ensure!(measure("refusing a `Vec<u8>` of 64 MiB", write(64)).await.is_err());
    ensure!(measure("storing one of 9 MiB", write(9)).await?.done().is_some());
    let bytes = vec![0; 64 << 20];
    let scan = measure("attaching 64 MiB", thread.attach("image/tiff", &bytes)).await?;
    ensure!(measure("loading that", thread.load(&scan)).await? == bytes);
    Ok(())
}
