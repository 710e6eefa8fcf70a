//! Times the workloads of `docs/performance.md`: `cargo bench --bench workloads -- NAME...`.
//!
//! Each prints one JSON line. Graphs are built, and results checked, outside the timing.

mod chat;
mod graphs;
mod http;
mod pages;
mod queued;
mod samples;
mod stores;
mod streams;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use state_core::prelude::*;
use state_core::{Events, Run};
use state_store::Sqlite;

use chat::Handle;
use graphs::{Workload, loop_steps};
use samples::{Samples, peak_rss_bytes, scaled};
use stores::{Scratch, new_id};

const ALL: &str = "crowd large chain loop gate chain_yield loop_yield gate_yield guarded guarded_read \
    guarded_emitted emitting fanout_1k fanout_10k history_200 history_2k durable_200 durable_2k \
    turn_50 turn_500 turn_5000 served_50 served_500 served_5000 copied_50 copied_500 \
    copied_5000 cold_50 cold_500 cold_5000 \
    parse_50 parse_500 parse_5000 approve_50 approve_5000 queued_sqlite waited_sqlite http_sqlite \
    tokens_1 tokens_50 tokens_1000 burst_50 waiting_200 tabs_2000 pages_1000 pages_10000";
const ON_POSTGRES: &str = "durable_postgres queued_postgres waited_postgres http_postgres";
const STEP_LIMIT: u32 = 1_000_000;

type Stream = fn(Run<graphs::Work>) -> Events<graphs::Work>;

async fn in_memory<S: State + PartialEq>(workload: Workload<S>) -> Result<Value> {
    let ((graph, expected), mut samples) = (workload?, Samples::new()?);
    while samples.wants_more() {
        let state = samples.take(async { graph.invoke(()).step_limit(STEP_LIMIT).await }).await?;
        ensure!(state == expected, "wrong result");
    }
    Ok(samples.figures())
}

/// `read` is how to stream the run, and how many events that must give.
async fn guarded<const EMITS: bool>(read: Option<(Stream, u64)>) -> Result<Value> {
    let ((graph, expected), mut samples) = (graphs::guarded_loop::<EMITS>()?, Samples::new()?);
    while samples.wants_more() {
        let run = async {
            let run = graph.invoke(()).step_limit(STEP_LIMIT).budget("tokens", 1_000_000);
            let Some((stream, wanted)) = read else { return Ok(run.await?) };
            let (mut events, mut count) = (stream(run), 0);
            while events.next().await.is_some() {
                count += 1;
            }
            ensure!(count == wanted, "{count} events, not {wanted}");
            Ok(events.finish().await?)
        };
        ensure!(samples.take(run).await? == expected, "wrong result");
    }
    Ok(samples.figures())
}

async fn durable(steps: u64) -> Result<Value> {
    let ((graph, expected), mut samples, mut bytes) = (graphs::history(steps)?, Samples::new()?, 0);
    while samples.wants_more() {
        let dir = tempfile::tempdir()?;
        let thread =
            graph.thread(&Threads::new(Sqlite::open(dir.path().join("bench.db"))?), "bench");
        let state = samples
            .take(async { thread.run(()).step_limit(STEP_LIMIT).await })
            .await?
            .done()
            .context("it paused")?;
        ensure!(state == expected && thread.state().await? == expected, "wrong result");
        drop(thread);
        bytes =
            dir.path().read_dir()?.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
    }
    let mut figures = samples.figures();
    figures["bytes_on_disk"] = bytes.into();
    Ok(figures)
}

async fn durable_on(store: Scratch) -> Result<Value> {
    let ((graph, expected), mut samples) = (graphs::history(scaled(200))?, Samples::new()?);
    while samples.wants_more() {
        let thread = graph.thread(&store.threads, new_id());
        let ended = samples.take(async { thread.run(()).step_limit(STEP_LIMIT).await }).await?;
        ensure!(ended.done().is_some() && thread.state().await? == expected, "wrong result");
    }
    Ok(samples.figures())
}

/// Writes a thread of 100 MB, and reads it back. The peak is the process's, so run it alone.
async fn large() -> Result<Value> {
    let (graph, dir, mut samples) =
        (graphs::large(scaled(100))?, tempfile::tempdir()?, Samples::new()?);
    let open = || anyhow::Ok(Threads::new(Sqlite::open(dir.path().join("bench.db"))?));
    let written = graph.thread(&open()?, "bench").run(()).step_limit(STEP_LIMIT);
    let written = written.await?.done().map(|state| state.bytes());
    let read = samples.take(graph.thread(&open()?, "bench").state()).await?.bytes();
    ensure!(written == Some(read) && read as u64 == scaled(100_000_000), "wrong result");
    let mut figures = samples.figures();
    figures["peak_rss_bytes"] = peak_rss_bytes().into();
    Ok(figures)
}

async fn crowd() -> Result<Value> {
    let runs = scaled(10_000) as usize;
    let ((graph, expected), mut samples, mut peak) =
        (graphs::gate::<false>(Some(Duration::from_millis(50)))?, Samples::new()?, None);
    while samples.wants_more() {
        let all = async {
            let start = |graph: Graph<_>| tokio::spawn(async move { graph.invoke(()).await });
            let mut states = Vec::with_capacity(runs);
            for run in Vec::from_iter((0..runs).map(|_| start(graph.clone()))) {
                states.push(run.await??);
            }
            anyhow::Ok(states)
        };
        let states = samples.take(all).await?;
        peak = peak.or_else(peak_rss_bytes);
        ensure!(states.iter().all(|state| *state == expected), "wrong result");
    }
    let mut figures = samples.figures();
    figures["peak_rss_bytes"] = peak.into();
    Ok(figures)
}

async fn measure(name: String) -> Result<()> {
    let mut line = match name.as_str() {
        "chain" => in_memory(graphs::chain::<false>()).await,
        "loop" => in_memory(graphs::counting_loop::<false>()).await,
        "gate" => in_memory(graphs::gate::<false>(None)).await,
        "chain_yield" => in_memory(graphs::chain::<true>()).await,
        "loop_yield" => in_memory(graphs::counting_loop::<true>()).await,
        "gate_yield" => in_memory(graphs::gate::<true>(None)).await,
        "guarded" => guarded::<false>(None).await,
        "guarded_read" => guarded::<false>(Some((|run| run.stream(), 6 * loop_steps() + 2))).await,
        "guarded_emitted" => guarded::<false>(Some((|run| run.stream_emitted(), 1))).await,
        "emitting" => guarded::<true>(Some((|run| run.stream_emitted(), loop_steps() + 1))).await,
        "fanout_1k" => in_memory(graphs::fan_out(1_000)).await,
        "fanout_10k" => in_memory(graphs::fan_out(10_000)).await,
        "history_200" => in_memory(graphs::history(200)).await,
        "history_2k" => in_memory(graphs::history(2_000)).await,
        "durable_200" => durable(200).await,
        "durable_2k" => durable(2_000).await,
        "crowd" => crowd().await,
        "large" => large().await,
        _ => match name.split_once('_') {
            Some(("turn", turns)) => chat::turn(turns.parse()?, Handle::Kept, false).await,
            Some(("served", turns)) => chat::turn(turns.parse()?, Handle::New, false).await,
            Some(("copied", turns)) => chat::turn(turns.parse()?, Handle::Kept, true).await,
            Some(("cold", turns)) => chat::turn(turns.parse()?, Handle::OnNewStore, false).await,
            Some(("approve", turns)) => chat::approve(turns.parse()?).await,
            Some(("tokens", replies)) => streams::tokens(replies.parse()?, true).await,
            Some(("burst", replies)) => streams::tokens(replies.parse()?, false).await,
            Some(("waiting", count)) => streams::idle(count.parse()?, false).await,
            Some(("tabs", count)) => streams::idle(count.parse()?, true).await,
            Some(("pages", threads)) => pages::pages(threads.parse()?).await,
            Some(("parse", turns)) => chat::parse(turns.parse()?).await,
            Some(("durable", store)) => durable_on(Scratch::open(store).await?).await,
            Some(("queued", store)) => queued::queued(Scratch::open(store).await?).await,
            Some(("waited", store)) => queued::waited(Scratch::open(store).await?).await,
            Some(("http", store)) => queued::http(Scratch::open(store).await?).await,
            _ => bail!("no workload is named `{name}`; they are: {ALL} {ON_POSTGRES}"),
        },
    }?;
    (line["system"], line["workload"]) = ("state-core".into(), name.into());
    println!("{line}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut names: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if names.is_empty() {
        names.extend(ALL.split(' ').map(String::from));
    }
    for name in names {
        // On a worker thread, as the peers run.
        tokio::spawn(measure(name)).await??;
    }
    Ok(())
}
