//! Replies that stream over HTTP on SQLite, and streams that have nothing to tell.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use serde_json::{Value, json};
use state_core::prelude::*;
use state_server::Server;
use tokio::task::JoinSet;

use crate::http::{Served, request, stream};
use crate::stores::{Scratch, new_id};

const TOKENS: usize = 300;
const PACE: Duration = Duration::from_millis(20);

/// A stream looks at the store once in this time, whatever it hears.
const IDLE_FOR: Duration = Duration::from_secs(30);

#[derive(State, Clone, Default)]
struct Chat {
    #[reducer(messages)]
    messages: Vec<Message>,
}

fn one_node<F>(
    node: impl Fn(Snapshot<Chat>, NodeContext) -> F + Send + Sync + 'static,
) -> Result<Graph<Chat>>
where
    F: Future<Output = NodeResult<chat::Messages>> + Send + 'static,
{
    Ok(Graph::builder().node("reply", node).edge(START, "reply").edge("reply", END).build()?)
}

fn new_run() -> Value {
    json!({ "assistant_id": "chat", "input": { "messages": ["hi"] }, "stream_mode": "messages-tuple", "if_not_exists": "create" })
}

/// How late each token is, in microseconds. Each says when it was emitted, between two `@`.
async fn read_reply(address: SocketAddr, epoch: Instant) -> Result<Vec<u128>> {
    let path = format!("/threads/{}/runs/stream", new_id());
    let (mut lines, mut delays) = (stream(address, &path, &new_run()).await?, Vec::new());
    while let Some(line) = lines.next_line().await? {
        if let Some(emitted) = line.split('@').nth(1) {
            delays.push(epoch.elapsed().as_micros() - emitted.parse::<u128>()?);
        }
    }
    ensure!(delays.len() == TOKENS, "{} tokens came", delays.len());
    Ok(delays)
}

/// So many replies at once. Unless they are `paced`, each comes in one burst.
pub async fn tokens(replies: usize, is_paced: bool) -> Result<Value> {
    let (store, epoch) = (Scratch::open("sqlite").await?, Instant::now());
    let graph = one_node(move |_, cx: NodeContext| async move {
        let (id, mut text, mut pace) =
            (cx.idempotency_key("reply"), String::new(), tokio::time::interval(PACE));
        for _ in 0..TOKENS {
            if is_paced {
                pace.tick().await;
            }
            let token = format!("@{}@", epoch.elapsed().as_micros());
            cx.emit(json!({ "type": "delta", "message_id": id, "text": token })).await?;
            text += &token;
        }
        Ok(chat::Messages(Message::assistant(text).with_id(id)))
    })?;
    let server = Server::new(&store.threads).graph("chat", graph);
    let served = Served::start(server.worker(|worker| worker.max_runs(2 * replies)))?;
    let (cpu, wall) = (ProcessTime::now(), Instant::now());
    let readers = JoinSet::from_iter((0..replies).map(|_| read_reply(served.address, epoch)));
    let mut delays = readers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let (cpu, wall) = (cpu.elapsed(), wall.elapsed());
    delays.sort_unstable();
    Ok(json!({
        "median_us": wall.as_micros(),
        "cpu_us_per_token": cpu.as_secs_f64() * 1e6 / delays.len() as f64,
        "median_delay_us": delays[delays.len() / 2],
        "p99_delay_us": delays[delays.len() * 99 / 100],
    }))
}

/// The share of a core that so many streams take: of one run that waits or, as `tabs`, each of a thread at rest.
pub async fn idle(streams: usize, are_tabs: bool) -> Result<Value> {
    let store = Scratch::open("sqlite").await?;
    let graph = one_node(move |_, cx: NodeContext| async move {
        if !are_tabs {
            cx.signal::<u8>("wait", "go").await?;
        }
        Ok(chat::Messages(Message::assistant("hello")))
    })?;
    let served = Served::start(Server::new(&store.threads).graph("chat", graph))?;
    let (address, thread, mut open) =
        (served.address, format!("/threads/{}", new_id()), Vec::new());
    let run = request(address, "", &format!("{thread}/runs"), &new_run()).await?;
    let run = format!("{thread}/runs/{}/stream", run["run_id"].as_str().context("no run")?);
    for _ in 0..streams {
        open.push(if are_tabs {
            let thread = format!("/threads/{}", new_id());
            request(address, "", &format!("{thread}/runs/wait"), &new_run()).await?;
            stream(address, &format!("{thread}/stream/events"), &json!({ "channels": ["values"] }))
                .await?
        } else {
            stream(address, &run, &Value::Null).await?
        });
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let cpu = ProcessTime::now();
    tokio::time::sleep(IDLE_FOR).await;
    Ok(
        json!({ "share_of_a_core": cpu.elapsed().as_secs_f64() / IDLE_FOR.as_secs_f64(), "streams": open.len() }),
    )
}
