//! What an idle worker costs, and how soon it starts a run:
//! `cargo bench --bench runner -- STORE`, where `STORE` is a new file or the URL of a new schema.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use futures_util::{StreamExt, TryStreamExt, stream};
use peak_alloc::PeakAlloc;
use state_core::prelude::*;
use state_core::{Queue, RunStatus, Worker};
use state_store::Access;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const SAMPLES: usize = 300;
const IDLE: Duration = Duration::from_secs(20);

#[derive(State, Clone, Default)]
struct Job {
    sleeps: bool,
}

async fn node(state: Snapshot<Job>, cx: NodeContext) -> NodeResult {
    match state.sleeps {
        true => Ok(cx.sleep("month", Duration::from_secs(30 * 86_400)).await?),
        false => Ok(cx.dependency::<UnboundedSender<Instant>>()?.send(Instant::now())?),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let store = store.context("give the store, as in `cargo bench --bench runner -- new.db`")?;
    let (started, mut starts) = unbounded_channel::<Instant>();
    let graph = Graph::builder().node("n", node).edge(START, "n").edge("n", END);
    let graph = graph.build()?.provide(started);
    // The client has connections of its own, as another process would.
    let open = || state_store::open(&store, Access::Create);
    let (client, served) = (open().await?, open().await?);
    let queue = Queue::<Job>::new(&client, "job");
    let serve = |poll: Duration| {
        let worker = Worker::new(&served).graph("job", graph.clone()).poll_every(poll);
        tokio::spawn(worker.run(std::future::pending()))
    };

    println!(
        "| Sleeping threads | Idle heap | Resident | CPU for a poll | Submit to first node: median | 99th |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    let mut sleeping = 0;
    for wanted in [1_000, 100_000] {
        let worker = serve(Duration::from_millis(250));
        let nap = async |thread: usize| {
            queue.submit(format!("s{thread}"), job::Sleeps(true)).await?.outcome::<Job>().await
        };
        stream::iter(sleeping..wanted)
            .map(nap)
            .buffer_unordered(128)
            .map_ok(drop)
            .try_collect::<()>()
            .await?;
        anyhow::ensure!(client.runs(RunStatus::Queued, None, 1).await?.is_empty());
        sleeping = wanted;

        let mut waits = Vec::new();
        for sample in 0..SAMPLES {
            tokio::time::sleep(Duration::from_millis(30)).await;
            let submitted = Instant::now();
            queue.submit(format!("{wanted}-{sample}"), ()).await?;
            waits.push(starts.recv().await.context("the worker is gone")? - submitted);
        }
        waits.sort();
        tokio::time::sleep(Duration::from_secs(1)).await;
        worker.abort();

        // It polls far more often than by default, so that there is something to measure.
        let (poll, cpu) = (Duration::from_millis(20), ProcessTime::now());
        let worker = serve(poll);
        HEAP.reset_peak_usage();
        tokio::time::sleep(IDLE).await;
        let for_a_poll = cpu.elapsed().mul_f64(poll.div_duration_f64(IDLE));
        worker.abort();
        println!(
            "| {wanted} | {:.1} MB | {} | {for_a_poll:.0?} | {:.1?} | {:.1?} |",
            HEAP.peak_usage_as_mb(),
            resident(),
            waits[SAMPLES / 2],
            waits[SAMPLES * 99 / 100],
        );
    }
    Ok(())
}

/// Where Linux says it.
fn resident() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("-").trim().into()
}
