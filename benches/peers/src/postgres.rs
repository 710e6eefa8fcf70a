//! The workloads on the Postgres database in `BENCH_POSTGRES`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use dbos::{Config, DBOS, Enqueue, QueueConflict, QueueOptions, StartOptions};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::harness::{Samples, message};

const DURABLE_STEPS: u64 = 200;
const RUNS: usize = 1_000;
const STEPS: u64 = 5;
const CLIENTS: usize = 64;

fn url() -> Result<String> {
    std::env::var("BENCH_POSTGRES").context("set BENCH_POSTGRES to the URL of a scratch database")
}

/// A prepared insert for each step, on one connection.
pub async fn bare_inserts() -> Result<Value> {
    let (db, connection) = tokio_postgres::connect(&url()?, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let table = "bare (run bigint, step bigint, text text NOT NULL, PRIMARY KEY (run, step))";
    db.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {table}")).await?;
    let (insert, mut samples) =
        (db.prepare("INSERT INTO bare VALUES ($1, $2, $3)").await?, Samples::new());
    while samples.wanted() {
        let run = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros() as i64;
        let all_steps = async {
            for step in 0..DURABLE_STEPS {
                db.execute(&insert, &[&run, &(step as i64), &message(step)]).await?;
            }
            Ok(())
        };
        samples.time(all_steps).await?;
    }
    Ok(samples.figures())
}

async fn count(mut counter: u64) -> dbos::Result<u64> {
    for _ in 0..STEPS {
        counter = dbos::step("add", || async move { dbos::Result::Ok(counter + 1) }).await?;
    }
    Ok(counter)
}

/// `settings` reads `POLL_MS-CONNECTIONS`. Like ours, each of its steps is a commit that is synced.
pub async fn dbos_queue(settings: &str) -> Result<Value> {
    let (poll, connections) = settings.split_once('-').context("name it as in `dbos-10-16`")?;
    let polling_interval = Duration::from_millis(poll.parse()?);
    let dbos = DBOS::new(Config {
        app_version: Some("1".into()),
        max_connections: connections.parse()?,
        outcome_poll_interval: Some(polling_interval),
        ..Config::new("bench", url()?)
    });
    let workflow = dbos.register_workflow("count", count)?;
    dbos.launch().await?;
    let options = QueueOptions { polling_interval, ..QueueOptions::default() };
    dbos.register_queue("count", options, QueueConflict::AlwaysUpdate).await?;
    let submit = |_| {
        let queue = Some(Enqueue::new("count"));
        workflow.start_with(0, StartOptions { queue, ..StartOptions::default() })
    };
    // It looks for new queues once a second, and that wait is not to be timed.
    submit(0).await?.result().await?;

    let mut samples = Samples::new();
    while samples.wanted() {
        let all_runs = async {
            let submitted = stream::iter(0..RUNS).map(submit).buffer_unordered(CLIENTS);
            for run in submitted.try_collect::<Vec<_>>().await? {
                ensure!(run.result().await? == STEPS, "wrong result");
            }
            Ok(())
        };
        samples.time(all_runs).await?;
    }
    dbos.shutdown().await;
    Ok(samples.figures())
}
