//! Times the workloads of `docs/performance.md`: `cargo bench --bench workloads -- NAME...`.
//!
//! Each prints one JSON line. Graphs are built, and results checked, outside the timing.

mod graphs;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cpu_time::ProcessTime;
use serde_json::{Value, json};
use state_core::prelude::*;
use state_store::Sqlite;

use graphs::Workload;

const ALL: &str =
    "crowd chain loop gate fanout_1k fanout_10k history_200 history_2k durable_200 durable_2k";
const STEP_LIMIT: u32 = 10_000;
const CROWD: usize = 10_000;

/// Wall and CPU times. It wants at least a second of them, and five, or `SAMPLES`.
struct Samples {
    times: Vec<[Duration; 2]>,
    since: Instant,
    least: usize,
}

impl Samples {
    fn new() -> Result<Self> {
        let least = std::env::var("SAMPLES").map_or(Ok(5), |count| count.parse())?;
        Ok(Self { times: Vec::new(), since: Instant::now(), least })
    }

    fn wants_more(&self) -> bool {
        self.times.len() < self.least || self.since.elapsed() < Duration::from_secs(1)
    }

    async fn take<T>(&mut self, run: impl Future<Output = T>) -> T {
        let (cpu, wall) = (ProcessTime::now(), Instant::now());
        let output = run.await;
        self.times.push([wall.elapsed(), cpu.elapsed()]);
        output
    }

    fn figures(&self) -> Value {
        let [wall, cpu] = [0, 1].map(|clock| {
            let mut micros: Vec<f64> =
                self.times.iter().map(|time| time[clock].as_nanos() as f64 / 1e3).collect();
            micros.sort_by(f64::total_cmp);
            micros
        });
        let middle = wall.len() / 2;
        json!({ "median_us": wall[middle], "min_us": wall[0], "median_cpu_us": cpu[middle], "samples": wall.len() })
    }
}

async fn in_memory<S: State + PartialEq>(workload: Workload<S>) -> Result<Value> {
    let ((graph, expected), mut samples) = (workload?, Samples::new()?);
    while samples.wants_more() {
        let state = samples.take(async { graph.invoke(()).step_limit(STEP_LIMIT).await }).await?;
        ensure!(state == expected, "wrong result");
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

async fn crowd() -> Result<Value> {
    let ((graph, expected), mut samples, mut peak) =
        (graphs::gate(Some(Duration::from_millis(50)))?, Samples::new()?, None);
    while samples.wants_more() {
        let all = async {
            let start = |graph: Graph<_>| tokio::spawn(async move { graph.invoke(()).await });
            let mut states = Vec::with_capacity(CROWD);
            for run in Vec::from_iter((0..CROWD).map(|_| start(graph.clone()))) {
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

/// On Linux.
fn peak_rss_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

async fn measure(name: String) -> Result<()> {
    let mut line = match name.as_str() {
        "chain" => in_memory(graphs::chain()).await,
        "loop" => in_memory(graphs::counting_loop()).await,
        "gate" => in_memory(graphs::gate(None)).await,
        "fanout_1k" => in_memory(graphs::fan_out(1_000)).await,
        "fanout_10k" => in_memory(graphs::fan_out(10_000)).await,
        "history_200" => in_memory(graphs::history(200)).await,
        "history_2k" => in_memory(graphs::history(2_000)).await,
        "durable_200" => durable(200).await,
        "durable_2k" => durable(2_000).await,
        "crowd" => crowd().await,
        _ => bail!("no workload is named `{name}`; they are: {ALL}"),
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
