//! A store with a thread of each kind, for the command line and the page.

use std::path::Path;

use serde_json::{Value, json};
use state_core::prelude::*;

#[path = "../../../examples/release_gate/src/graph.rs"]
mod graph;
#[path = "../../../examples/release_gate/src/review.rs"]
mod review;

/// Text that would run as a script, end the data, or redraw a terminal.
pub const HOSTILE: &str =
    "</script><img src=x onerror=\"document.title='owned'\">\u{1b}[2J\u{9b}\u{202e}\r";

#[derive(State, Clone, Debug, Default)]
pub struct Desk {
    #[state(overwrite)]
    pub laps: u64,
    #[reducer(append)]
    pub log: Vec<String>,
    #[reducer(last_write_wins = "a progress note")]
    pub status: String,
    #[owner("pay")]
    pub paid: Option<Value>,
}

/// Loops to lap 2,000, or pays, or asks, or clashes, as its first log line says.
pub fn desk() -> Graph<Desk> {
    let pay = async |_, cx: NodeContext| {
        cx.charge("tokens", 7).await?;
        let call = json!({ "cents": u64::MAX, "memo": HOSTILE });
        let decision = cx
            .approve_with("refund", call, state_core::GatePolicy::new().check_edit(|_| Ok(())))
            .await?;
        Ok(desk::Paid(Some(match decision {
            Ok(approved) => cx.redeem(approved, async |call, _| Ok(call)).await?,
            Err(rejected) => rejected.to_string().into(),
        })))
    };
    let rival = async |state: Snapshot<Desk>, cx: NodeContext| {
        Ok(Update::new().with((
            desk::Status(cx.task().node),
            (state.log[0] == "clash").then_some(desk::Laps(1)),
        )))
    };
    let entry = |state: &Desk| match state.log[0].as_str() {
        "clash" | "drop" => Goto::to("a").and("b"),
        node => Goto::to(node),
    };
    let graph = Graph::<Desk>::builder()
        .node("lap", async |state, _| {
            Ok((desk::Laps(state.laps + 1), desk::Log(format!("lap {}", state.laps + 1))))
        })
        .node("ask", async |_, cx| {
            Ok(desk::Log(cx.ask::<u8>("seats", "How many?").await?.to_string()))
        })
        .node(desk::owner::Pay, pay)
        .node("a", rival)
        .node("b", rival)
        .route_many(START, ["lap", "ask", "pay", "a", "b"], entry)
        .route("lap", ["lap", END], |state| if state.laps < 2_000 { "lap" } else { END });
    ["ask", "pay", "a", "b"]
        .into_iter()
        .fold(graph, |graph, node| graph.edge(node, END))
        .build()
        .unwrap()
}

/// Calls a subgraph with a memory, in which a node decides on what it reads.
pub fn nested() -> Graph<Desk> {
    let count = async |seen: Reads<desk::Log>, _| Ok(desk::Laps(seen.log().len() as u64));
    let inner =
        Graph::builder().node_reading("count", count).node(desk::owner::Pay, async |_, _| Ok(()));
    let inner =
        inner.edge(START, "count").edge("count", "pay").edge("pay", END).pause_before("pay");
    let inner = inner.build().unwrap().with_memory("diary");
    let graph = Graph::builder().subgraph("pay", &inner).node_reading(
        desk::owner::Pay,
        move |_: Reads<desk::Status>, cx| {
            let call = cx.call("diary", &inner, desk::Log(HOSTILE.into()));
            async { Ok(desk::Laps(call.await?.laps)) }
        },
    );
    graph.edge(START, "pay").edge("pay", END).build().unwrap()
}

/// Its first run is done, and its second is paused inside the subgraph.
pub async fn fill_nested(threads: &Threads) {
    let thread = nested().thread(threads, "nested");
    for run in [thread.run(desk::Status("new".into())), thread.resume(), thread.run(())] {
        drop(run.await.unwrap());
    }
}

pub async fn fill(threads: &Threads, long: bool) {
    for what in
        ["pay", "ask", "clash", "drop", "lap"].into_iter().filter(|&what| long || what != "lap")
    {
        let run =
            desk().thread(threads, what).run([what, HOSTILE].map(|line| desk::Log(line.into())));
        assert_eq!(run.step_limit(2_000).await.is_err(), what == "clash");
    }
    let bundled = Path::new("../examples/release_gate/release");
    for (id, folder) in [("release", bundled), ("unreadable", Path::new("nowhere"))] {
        let thread = graph::graph(review::review).unwrap().thread(threads, id);
        assert!(thread.run(graph::gate::Folder(folder.into())).await.unwrap().done().is_some());
    }
}
