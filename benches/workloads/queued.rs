//! Many short runs at once through a worker, with and without the server before it.

use std::future::pending;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use state_core::prelude::*;
use state_core::{Queue, Worker};
use state_server::Server;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};

use crate::graphs::{Work, counting_to};
use crate::samples::{Samples, scaled};
use crate::stores::{Scratch, new_id};

const RUNS: u64 = 1_000;
const STEPS: u64 = 5;
const CLIENTS: usize = 64;

/// Has the clients share out so many jobs.
async fn by_clients<T, F>(jobs: impl IntoIterator<Item = F>) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    stream::iter(Vec::from_iter(jobs)).buffer_unordered(CLIENTS).try_collect().await
}

async fn time(all_runs: impl AsyncFn() -> Result<Vec<u64>>) -> Result<Value> {
    let mut samples = Samples::new()?;
    while samples.wants_more() {
        ensure!(
            samples.take(all_runs()).await? == vec![STEPS; scaled(RUNS) as usize],
            "wrong result"
        );
    }
    Ok(samples.figures())
}

/// The worker stops when the set is dropped.
fn with_worker(threads: &Threads) -> Result<(Queue<Work>, JoinSet<impl Sized + use<>>)> {
    let worker = Worker::new(threads).graph("count", counting_to(STEPS)?);
    Ok((Queue::new(threads, "count"), JoinSet::from_iter([worker.run(pending())])))
}

/// The clients submit every run, and then read every result.
pub async fn queued(store: Scratch) -> Result<Value> {
    let (queue, _worker) = with_worker(&store.threads)?;
    time(async move || {
        let submit = |_| async { Ok(queue.submit(new_id(), ()).await?) };
        let runs = by_clients((0..scaled(RUNS)).map(submit)).await?;
        let mut counts = Vec::new();
        for run in runs {
            counts.push(run.result::<Work>().await?.counter);
        }
        Ok(counts)
    })
    .await
}

/// Each client waits for its run before it submits another.
pub async fn waited(store: Scratch) -> Result<Value> {
    let (queue, _worker) = with_worker(&store.threads)?;
    time(async move || {
        let run =
            |_| async { Ok(queue.submit(new_id(), ()).await?.result::<Work>().await?.counter) };
        by_clients((0..scaled(RUNS)).map(run)).await
    })
    .await
}

/// The same over HTTP, with the clients in this process.
pub async fn http(store: Scratch) -> Result<Value> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server = Server::new(&store.threads).graph("count", counting_to(STEPS)?);
    let _server = JoinSet::from_iter([server.serve_on(listener, pending())]);
    let config = ureq::config::Config::builder().proxy(None).max_idle_connections(CLIENTS);
    let client = config.max_idle_connections_per_host(CLIENTS).build().new_agent();
    let wait = move || {
        let request = client.post(format!("http://{address}/threads/{}/runs/wait", new_id()));
        let body = json!({ "assistant_id": "count", "input": {}, "if_not_exists": "create" });
        let values: Value = request.send_json(body)?.body_mut().read_json()?;
        Ok(values["counter"].as_u64().unwrap_or_default())
    };
    time(async move || {
        by_clients((0..scaled(RUNS)).map(|_| async { spawn_blocking(wait.clone()).await? })).await
    })
    .await
}
