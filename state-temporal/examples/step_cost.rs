//! What one step costs on each engine: `step_cost POSTGRES_URL TEMPORAL_ADDRESS`.
//!
//! A step appends 1 KiB. Each figure is the median of three alternating rounds.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use state_core::prelude::*;
use state_store::Access;
use state_temporal::Temporal;

const STEPS: usize = 100;

#[derive(State, Clone, Default)]
struct Log {
    #[reducer(append)]
    lines: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let [postgres, address] = [1, 2].map(|at| {
        std::env::args().nth(at).context("give a postgres:// URL and Temporal's address")
    });
    let graph = Graph::<Log>::builder()
        .node("n", async |_, _| Ok(log::Lines("x".repeat(1_024))))
        .edge(START, "n");
    let graph = graph
        .route("n", ["n", END], |state| if state.lines.len() < STEPS { "n" } else { END })
        .build()?;
    let (dir, id) = (tempfile::tempdir()?, format!("step-cost-{}", std::process::id()));
    let (sqlite, postgres) = (
        Threads::new(state_store::Sqlite::open(dir.path().join("db"))?),
        state_store::open(&postgres?, Access::Create).await?,
    );
    let engines = [
        ("memory", Threads::in_memory()),
        ("SQLite", sqlite),
        ("Postgres", postgres.clone()),
        ("Temporal", postgres.clone()),
    ];
    let temporal = Temporal::connect(&address?, "default", &id).await?;
    let measure = async {
        let mut micros = vec![Vec::new(); engines.len()];
        for ((name, threads), times) in (0..3).flat_map(|_| engines.iter().zip(0..)) {
            let (thread, started) = (graph.thread(threads, &id), Instant::now());
            let state = match *name {
                "Temporal" => temporal.start("log", 1, thread.run(())).await?.result().await?,
                _ => thread.run(()).await?.done().context("it paused")?,
            };
            micros[times].push(started.elapsed().as_micros() / STEPS as u128);
            ensure!(state.lines.len() == STEPS, "wrong result");
            thread.delete().await?;
        }
        for ((name, _), mut micros) in engines.iter().zip(micros) {
            micros.sort_unstable();
            println!("{name}: {} us a step", micros[1]);
        }
        Ok(())
    };
    tokio::select! {
        ended = temporal.worker(&postgres).graph("log", 1, graph.clone()).run(std::future::pending()) => Ok(ended?),
        measured = measure => measured,
    }
}
