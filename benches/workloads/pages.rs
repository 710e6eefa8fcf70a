//! One page of each list, on a server with tokens whose SQLite store has so many threads.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use state_core::prelude::*;
use state_server::{Action, Identity, Server};

use crate::http::{Served, request};
use crate::samples::Samples;
use crate::stores::{Scratch, new_id};

#[derive(State, Clone, Default)]
struct Order {
    cents: u64,
}

/// It waits for an approval of anything but 0.
fn graph() -> Result<Graph<Order>> {
    let gate = async |state: Snapshot<Order>, cx: NodeContext| {
        if state.cents > 0 {
            let _answer = cx.approve("pay", state.cents).await?;
        }
        Ok(())
    };
    Ok(Graph::builder().node("gate", gate).edge(START, "gate").edge("gate", END).build()?)
}

/// One thread in ten waits for an approval. One in fifty is of the graph `rare`, one in fifty is Bo's, and
/// one in ten has an item of memory. The first thread has a run for every hundred threads, and ten more.
pub async fn pages(count: usize) -> Result<Value> {
    let store = Scratch::open("sqlite").await?;
    let people =
        [("ana", Identity::new("ana").with_roles(["support"])), ("bo", Identity::new("bo"))];
    let server = Server::new(&store.threads).graph("usual", graph()?).graph("rare", graph()?);
    let server = server.bearer_tokens(people).reviewers("support");
    let served = Served::start(server)?;
    let (address, first) = (served.address, new_id());
    let run = async |thread: String, at: usize| {
        let (graph, by) =
            (if at % 50 == 1 { "rare" } else { "usual" }, if at % 50 == 2 { "bo" } else { "ana" });
        let run = json!({ "assistant_id": graph, "input": { "cents": u8::from(at % 10 == 3) }, "if_not_exists": "create" });
        if at % 10 == 4 {
            store.threads.memory(["users", &thread]).update("likes", |_| at).await?;
        }
        request(address, by, &format!("/threads/{thread}/runs/wait"), &run).await.map(drop)
    };
    for _ in 0..10 + count / 100 {
        run(first.clone(), 0).await?;
    }
    stream::iter(Vec::from_iter((1..count).map(|at| run(new_id(), at))))
        .buffer_unordered(64)
        .try_collect::<()>()
        .await?;

    // A rule of one's own makes the server ask about each thread, so memory gets a server of its own.
    let with_memory = Server::new(&store.threads)
        .graph("unused", graph()?)
        .bearer_tokens([("ana", Identity::new("ana"))]);
    let with_memory =
        Served::start(with_memory.allow(async |attempt| attempt.action == Action::ReadMemory))?;
    let (search, runs) = ("/threads/search", format!("/threads/{first}/runs"));
    let mut figures = json!({});
    for (name, address, by, path, body, list) in [
        ("by_graph", address, "ana", search, json!({ "metadata": { "graph_id": "rare" } }), ""),
        ("by_status", address, "ana", search, json!({ "status": "interrupted" }), ""),
        ("by_creator", address, "bo", search, json!({}), ""),
        ("inbox", address, "ana", "/console/api/inbox", Value::Null, "/questions"),
        ("runs", address, "ana", &runs, Value::Null, ""),
        (
            "memory",
            with_memory.address,
            "ana",
            "/store/items/search",
            json!({ "namespace_prefix": ["users"] }),
            "/items",
        ),
    ] {
        let mut samples = Samples::new()?;
        while samples.wants_more() {
            let page = samples.take(request(address, by, path, &body)).await?;
            let items = page.pointer(list).and_then(Value::as_array).context("no list")?;
            ensure!(
                items.len() == if name == "inbox" { 50 } else { 10 },
                "{name} has {}",
                items.len()
            );
        }
        figures[format!("{name}_us")] = samples.figures()["median_us"].take();
    }
    Ok(figures)
}
