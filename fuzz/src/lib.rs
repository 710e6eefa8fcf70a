//! What the fuzz targets share: a thread with every kind of record, and all that can be done to it.

mod edit;
mod served;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use state_core::prelude::*;
use state_core::{Approvers, Attachment, GatePolicy, Queue, ToolCall, WhenBusy, Worker};

pub use edit::{edits, mutate, reseal, sha256};
pub use served::{THREAD, send_edited};

#[derive(State, Clone, Default)]
pub struct All {
    plain: Option<u8>,
    #[reducer(append)]
    #[state(reset_by = "ask")]
    list: Vec<String>,
    #[reducer(merge_map)]
    map: BTreeMap<i8, Value>,
    #[reducer(messages)]
    chat: Vec<Message>,
    #[reducer(reports)]
    #[state(opened_by = START)]
    votes: Reports<f32>,
    #[reducer(sum)]
    sum: u8,
    #[reducer(union)]
    set: BTreeSet<u8>,
    scan: Option<Attachment>,
}

async fn pay(cx: NodeContext, approvers: u32) -> NodeResult<all::Sum> {
    let amount = cx.once("draft", async { Ok(7) }).await?;
    let policy =
        GatePolicy::new().approvers(Approvers::any().at_least(approvers)).check_edit(|_| Ok(()));
    let ticket = cx.approve_with("pay", amount, policy).await??;
    Ok(all::Sum(cx.redeem(ticket, async |amount, _| Ok(amount)).await?))
}

/// It pauses in a call whose `plain` is set.
static INNER: LazyLock<Graph<All>> = LazyLock::new(|| {
    let graph = Graph::<All>::builder()
        .node("side", async |_, _| Ok(all::List("inner".into())))
        .node("ask", async |_, cx| pay(cx, 1).await)
        .edge(START, "side")
        .route("side", ["ask", END], |all| if all.plain.is_some() { "ask" } else { END })
        .edge("ask", END);
    graph.build().expect("the graph is sound").with_memory("inner")
});

pub static GRAPH: LazyLock<Graph<All>> = LazyLock::new(|| {
    let vote = async |n: u8, _| {
        let call = Message::assistant("").with_tool_call(ToolCall::new("c", "tool", json!({})));
        Ok((all::Votes(0.5), all::Set(n), all::Map(n as i8, json!([n])), all::Chat(call)))
    };
    let idle = async |_, cx: NodeContext| {
        cx.emit("a token").await?;
        cx.charge("tokens", 1).await?;
        cx.call("first", &INNER, ()).await?;
        Ok((all::Plain(Some(1)), all::Scan(Some(cx.attach("text/plain", b"a scan").await?))))
    };
    let refer = async |_, cx: NodeContext| {
        Ok(all::Sum(cx.call("again", &INNER, all::Plain(Some(1))).await?.sum))
    };
    let wait = async |_, cx: NodeContext| {
        cx.memory::<u8>(["users"]).update("visits", |seen| seen.unwrap_or(0) | 1).await?;
        cx.signal::<u8>("early", "early").await?;
        cx.signal_within::<u8>("late", "late", Duration::from_secs(3600)).await?;
        Ok(())
    };
    let graph = Graph::<All>::builder()
        .worker("vote", vote)
        .node("ask", async |_, cx| pay(cx, 2).await)
        .node("idle", idle)
        .node("side", async |_, _| Ok(all::List("side".into())))
        .node("refer", refer)
        .node("wait", wait)
        .subgraph("refer", &INNER)
        .edge(START, "idle")
        .map(START, |_| [1_u8, 2], "vote", "ask")
        .join(["idle", "ask"], END)
        .edge("ask", END);
    let beside = ["side", "refer", "wait"].into_iter();
    let graph = beside.fold(graph, |graph, node| graph.edge("idle", node).edge(node, END));
    graph.build().expect("the graph is sound")
});

/// A thread that is paused with a saved result, a half-filled join, an open subgraph call and one of
/// two approvals. A request, a signal and a schedule wait behind that.
pub static EXPORT: LazyLock<Value> = LazyLock::new(|| {
    let threads = Threads::in_memory();
    let (thread, queue) = (threads.journal("t"), Queue::<All>::new(&threads, "g"));
    let export = block_on(async {
        queue.submit("t", ()).key("first").caller("ana").budget("tokens", 99).await?;
        thread.signal("early", "1", 1).await?;
        thread.signal("early", "2", 2).await?;
        work(&threads).await;
        let questions = thread.questions().await?;
        let asked = questions.iter().find(|asked| asked.approvers.count == 2).expect("it asks");
        thread.answer(&asked.id, &asked.digest, Answer::edit("bo", 5)).await?;
        thread.set_metadata(json!({ "user": "ana" })).await?;
        queue.submit("t", all::Sum(1)).await?;
        queue.submit("t", ()).every("yearly", "0 0 1 1 *", "UTC").await?;
        thread.export().await
    });
    json!(export.expect("the run pauses"))
});

/// Time passes whenever nothing else can happen.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().expect("a runtime").block_on(future)
}

/// Gives up on work that waits for something that will not come.
pub async fn briefly(work: impl Future) {
    let _ = tokio::time::timeout(Duration::from_millis(300), work).await;
}

async fn work(threads: &Threads) {
    let worker = Worker::new(threads).graph("g", GRAPH.clone());
    let _ = worker.run(briefly(std::future::pending::<()>())).await;
}

/// Does all that an application might. Any of it may fail; none of it may panic or hang.
pub async fn exercise(threads: &Threads) {
    let thread = GRAPH.thread(threads, "t");
    let _ =
        (thread.history(0, 99).await, thread.view(Some(1)).await, GRAPH.stranded(threads).await);
    let _ = (threads.verify().await, thread.metadata().await, thread.schedules().await);
    let _ = threads.memory::<u8>(["users"]).list(None, 9).await;
    if let Ok(state) = thread.state().await {
        let _ = state.votes.complete();
        if let Some(scan) = &state.scan {
            let _ = thread.load(scan).await;
        }
    }
    for call in thread.open_calls().await.unwrap_or_default() {
        let _ = thread.state_inside(&call.path, &INNER).await;
    }
    for run in thread.runs(None, 9).await.unwrap_or_default() {
        let mut events = thread.run_handle(run.id).events(None);
        briefly(async { while let Some(Ok(_)) = events.next().await {} }).await;
    }
    for asked in thread.questions().await.unwrap_or_default() {
        let _ = thread.answer(&asked.id, &asked.digest, Answer::edit("fuzz", 5)).await;
    }
    let _ = thread.signal("late", "3", 3).await;
    work(threads).await;
    let _ = Queue::<All>::new(threads, "g").submit("t", ()).when_busy(WhenBusy::RollBack).await;
    work(threads).await;
    let _ = (thread.resume().await, thread.fork_inside("1/idle/first", 0).discard().await);
    let _ = (thread.fork(0).discard().await, thread.prune(1).await, thread.export().await);
    let _ = (thread.edit("fuzz", "idle", ()).await, thread.run(()).discard().await);
    let _ = thread.erase().await;
}
