//! What all systems share: the workloads, the result checks and the timing.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const CHAIN_NODES: usize = 10;
pub const LOOP_STEPS: u64 = 1_000;
pub const STEP_LIMIT: usize = 10_000;
pub const REVIEWERS: [&str; 3] = ["legal", "security", "style"];
pub const THREAD: &str = "bench";

const CROWD_RUNS: usize = 10_000;
const REVIEW_DELAY: Duration = Duration::from_millis(50);
const MESSAGE_BYTES: usize = 1_024;
const MIN_SAMPLES: usize = 5;
const MIN_SAMPLING_TIME: Duration = Duration::from_secs(1);
const TIME_CAP: Duration = Duration::from_secs(120);
const DISK_CAP: u64 = 5_000_000_000;

/// The shape of a graph. `durable_*` is `History` with a database; `crowd` is a slow `Gate`.
#[derive(Clone, Copy)]
pub enum Shape {
    Chain,
    Loop,
    Gate { slow: bool },
    Fanout(u64),
    History(u64),
}

/// Two or three nodes that write to the same place.
#[derive(Clone, Copy)]
pub enum Hazard {
    /// The three reviewers each write `decision` in one step.
    ParallelPlain,
    /// `owner` writes `decision`; `intruder` writes it in the next step.
    SecondWriter,
    /// Two reviewers write the same key of the merged map `notes` in one step.
    SameKey,
}

impl Hazard {
    /// The nodes that write, and whether they run in the same step.
    pub fn writers(self) -> (&'static [&'static str], bool) {
        match self {
            Self::ParallelPlain => (&REVIEWERS, true),
            Self::SecondWriter => (&["owner", "intruder"], false),
            Self::SameKey => (&REVIEWERS[..2], true),
        }
    }

    /// The field and value that `writer` writes, for the peers whose state is JSON.
    pub fn json_write(self, writer: &str) -> (&'static str, Value) {
        match self {
            Self::SameKey => ("notes", json!({ "key": writer })),
            _ => ("decision", json!(writer)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub reviewer: String,
    pub verdict: String,
}

/// A final state, in a form that does not depend on the system.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub counter: u64,
    pub findings: Vec<Finding>,
    pub decision: String,
    pub items: Vec<u64>,
    pub messages: Vec<String>,
}

pub trait System: Sized + Send + Sync + 'static {
    type Output: Send + 'static;

    /// Whether each of its nodes yields once.
    const YIELDS: bool = false;

    /// Builds the graph; `None` if the system cannot express it. Not timed.
    fn build(
        name: &str,
        shape: Shape,
        db: Option<&Path>,
    ) -> impl Future<Output = Result<Option<Self>>> + Send;

    /// One run from an empty state: the only part that is timed.
    fn run(&self) -> impl Future<Output = Result<Self::Output>> + Send;

    fn outcome(output: Self::Output) -> Result<Outcome>;

    /// The latest messages, read back from the database.
    fn stored(&self) -> impl Future<Output = Result<Vec<String>>> + Send {
        async { bail!("no database") }
    }

    /// The final state of a hazard graph, or the error that stopped it.
    fn hazard(_: Hazard) -> impl Future<Output = Result<Value>> + Send {
        async { bail!("not applicable") }
    }
}

pub async fn review(reviewer: &str, slow: bool) -> Finding {
    if slow {
        tokio::time::sleep(REVIEW_DELAY).await;
    }
    approval(reviewer)
}

fn approval(reviewer: &str) -> Finding {
    Finding { reviewer: reviewer.into(), verdict: "approve".into() }
}

pub fn decide(findings: &[Finding]) -> String {
    decision(findings.iter().filter(|finding| finding.verdict == "approve").count())
}

/// `decide` for the peers whose state is JSON.
pub fn decide_json(findings: &Value) -> String {
    let findings = findings.as_array().into_iter().flatten();
    decision(findings.filter(|finding| finding["verdict"] == "approve").count())
}

fn decision(approvals: usize) -> String {
    if approvals == REVIEWERS.len() { "approve" } else { "reject" }.into()
}

pub fn message(step: u64) -> String {
    let mut bytes = vec![b'x'; MESSAGE_BYTES];
    bytes[..8].copy_from_slice(format!("{step:08}").as_bytes());
    String::from_utf8(bytes).expect("the message is ASCII")
}

/// A map reducer for the peers that have none.
pub fn merge_json(old: &Value, new: &Value) -> Value {
    let entries = [old, new].into_iter().filter_map(Value::as_object).flatten();
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub fn sqlite_url(db: &Path) -> String {
    format!("sqlite://{}", db.display())
}

/// Measures one workload and prints its JSON line.
pub async fn report<S: System>(system: &str, workload: &str) -> Result<()> {
    let figures = match workload.strip_suffix("_yield").filter(|_| S::YIELDS).unwrap_or(workload) {
        "chain" => in_memory::<S>(system, Shape::Chain).await,
        "loop" => in_memory::<S>(system, Shape::Loop).await,
        "gate" => in_memory::<S>(system, Shape::Gate { slow: false }).await,
        "fanout_1k" => in_memory::<S>(system, Shape::Fanout(1_000)).await,
        "fanout_10k" => in_memory::<S>(system, Shape::Fanout(10_000)).await,
        "history_200" => in_memory::<S>(system, Shape::History(200)).await,
        "history_2k" => in_memory::<S>(system, Shape::History(2_000)).await,
        "durable_200" => durable::<S>(system, Shape::History(200)).await,
        "durable_2k" => durable::<S>(system, Shape::History(2_000)).await,
        "crowd" => crowd::<S>(system).await,
        "hazards" => Ok(hazards::<S>().await),
        _ => bail!("unknown workload `{workload}`"),
    };
    print_line(system, workload, figures);
    Ok(())
}

pub fn print_line(system: &str, workload: &str, figures: Result<Value>) {
    let mut line = figures.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    line["system"] = system.into();
    line["workload"] = workload.into();
    println!("{line}");
}

async fn in_memory<S: System>(name: &str, shape: Shape) -> Result<Value> {
    let system = S::build(name, shape, None).await?.context("unsupported")?;
    let expected = expected(shape);
    let mut samples = Samples::new();
    while samples.wanted() {
        let output = samples.time(system.run()).await?;
        check(S::outcome(output)?, &expected)?;
    }
    Ok(samples.figures())
}

async fn durable<S: System>(name: &str, shape: Shape) -> Result<Value> {
    let expected = expected(shape);
    let journal_mode = std::env::var("JOURNAL_MODE").unwrap_or_else(|_| "wal".into());
    let mut samples = Samples::new();
    let mut bytes = 0;
    while samples.wanted() {
        let dir = tempfile::tempdir()?;
        let db = dir.path().join("bench.db");
        // WAL is a property of the file, so it reaches peers that offer no setting for it.
        rusqlite::Connection::open(&db)?.pragma_update(None, "journal_mode", &journal_mode)?;

        let system = S::build(name, shape, Some(&db)).await?.context("unsupported")?;
        let output = samples.time(system.run()).await?;
        check(S::outcome(output)?, &expected)?;
        ensure!(system.stored().await? == expected.messages, "wrong state in the database");
        drop(system);

        bytes = bytes_after_close(dir.path()).await?;
        ensure!(bytes <= DISK_CAP, "over the cap of {DISK_CAP} bytes");
    }
    let mut figures = samples.figures();
    figures["bytes_on_disk"] = bytes.into();
    Ok(figures)
}

async fn crowd<S: System>(name: &str) -> Result<Value> {
    let shape = Shape::Gate { slow: true };
    let system = Arc::new(S::build(name, shape, None).await?.context("unsupported")?);
    let expected = expected(shape);
    let mut samples = Samples::new();
    let mut first_peak = None;
    while samples.wanted() {
        let all_runs = async {
            let spawn = |system: Arc<S>| tokio::spawn(async move { system.run().await });
            let runs: Vec<_> = (0..CROWD_RUNS).map(|_| spawn(system.clone())).collect();
            let mut outputs = Vec::with_capacity(CROWD_RUNS);
            for run in runs {
                outputs.push(run.await??);
            }
            Ok(outputs)
        };
        let outputs = samples.time(all_runs).await?;
        first_peak = first_peak.or_else(peak_rss_bytes);
        for output in outputs {
            check(S::outcome(output)?, &expected)?;
        }
    }
    let mut figures = samples.figures();
    figures["peak_rss_bytes"] = first_peak.into();
    Ok(figures)
}

async fn hazards<S: System>() -> Value {
    let show = |result: Result<Value>| match result {
        Ok(state) => json!({ "state": state }),
        Err(error) => json!({ "error": format!("{error:#}") }),
    };
    json!({
        "parallel_plain": show(S::hazard(Hazard::ParallelPlain).await),
        "second_writer": show(S::hazard(Hazard::SecondWriter).await),
        "same_key": show(S::hazard(Hazard::SameKey).await),
    })
}

fn expected(shape: Shape) -> Outcome {
    let empty = Outcome::default();
    match shape {
        Shape::Chain => Outcome { counter: CHAIN_NODES as u64, ..empty },
        Shape::Loop => Outcome { counter: LOOP_STEPS, ..empty },
        Shape::Gate { .. } => Outcome {
            findings: REVIEWERS.map(approval).into(),
            decision: "approve".into(),
            ..empty
        },
        Shape::Fanout(n) => Outcome { counter: (0..n).sum(), items: (0..n).collect(), ..empty },
        Shape::History(n) => {
            Outcome { counter: n, messages: (0..n).map(message).collect(), ..empty }
        }
    }
}

/// The order of parallel appends is left to the system.
fn check(mut outcome: Outcome, expected: &Outcome) -> Result<()> {
    outcome.findings.sort_by(|a, b| a.reviewer.cmp(&b.reviewer));
    outcome.items.sort_unstable();
    ensure!(outcome == *expected, "wrong result");
    Ok(())
}

/// Dropped pools close in the background; the last close removes the `-wal` and `-shm` files.
async fn bytes_after_close(dir: &Path) -> Result<u64> {
    let deadline = Instant::now() + Duration::from_secs(2);
    while dir.read_dir()?.count() > 1 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // Connections that close at the same moment can each leave that job to the other.
    rusqlite::Connection::open(dir.join("bench.db"))?.query_row(
        "PRAGMA wal_checkpoint(TRUNCATE)",
        [],
        |_| Ok(()),
    )?;
    dir.read_dir()?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

/// Linux only.
fn peak_rss_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM:"))?;
    Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? * 1_024)
}

pub struct Samples {
    since: Instant,
    at_least: usize,
    times: Vec<Duration>,
    cpu_times: Vec<Duration>,
}

impl Samples {
    pub fn new() -> Self {
        let asked = std::env::var("SAMPLES").ok().and_then(|count| count.parse().ok());
        let at_least = asked.unwrap_or(MIN_SAMPLES);
        Self { since: Instant::now(), at_least, times: Vec::new(), cpu_times: Vec::new() }
    }

    pub fn wanted(&self) -> bool {
        self.times.len() < self.at_least || self.since.elapsed() < MIN_SAMPLING_TIME
    }

    pub async fn time<T>(&mut self, run: impl Future<Output = Result<T>>) -> Result<T> {
        let timed = async {
            let cpu_start = ProcessTime::now();
            let start = Instant::now();
            let output = run.await;
            let elapsed = start.elapsed();
            self.cpu_times.push(cpu_start.elapsed());
            self.times.push(elapsed);
            output
        };
        tokio::time::timeout(TIME_CAP, timed).await.context("over the cap of 120 s")?
    }

    pub fn figures(mut self) -> Value {
        self.times.sort_unstable();
        self.cpu_times.sort_unstable();
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let count = self.times.len();
        json!({
            "median_us": micros(self.times[count / 2]),
            "min_us": micros(self.times[0]),
            "median_cpu_us": micros(self.cpu_times[count / 2]),
            "samples": count,
        })
    }
}
