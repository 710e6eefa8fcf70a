//! Threads paused in each way that format 1 knew. `scripts/make-fixture` stores them with a release.
//!
//! This must compile against every release, and its graphs must not change: a change would test a
//! migration instead of the format.

use std::sync::{Arc, Mutex};

use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
pub struct Order {
    pub cents: u64,
    #[reducer(append)]
    pub log: Vec<String>,
}

/// Notes each call that reaches it, with its idempotency key.
#[derive(Clone, Default)]
pub struct Bank {
    pub is_down: bool,
    pub calls: Arc<Mutex<Vec<String>>>,
}

impl Bank {
    pub fn call(&self, what: String) -> NodeResult {
        self.calls.lock().unwrap().push(what);
        if self.is_down { Err("the bank is down".into()) } else { Ok(()) }
    }
}

async fn pay(cents: u64, cx: NodeContext) -> NodeResult<order::Log> {
    let bank = cx.dependency::<Bank>()?.clone();
    cx.once("draft", async { bank.call(format!("draft {cents}")) }).await?;
    bank.calls.lock().unwrap().push(format!("mail {cents} {}", cx.idempotency_key("mail")));
    let ticket = cx.approve("pay", cents).await??;
    cx.redeem(ticket, async |cents, key| bank.call(format!("pay {cents} {key}"))).await?;
    Ok(order::Log(format!("paid {cents}")))
}

/// The first line of the log names the node that the run goes to.
fn graph(bank: &Bank) -> Graph<Order> {
    let inner = Graph::<Order>::builder().worker("part", pay);
    let inner = inner.route_many(START, ["part"], |_| Goto::none().send("part", [61_u64, 62]));
    let inner = inner.edge("part", END).build().unwrap();
    let split = move |_, cx: NodeContext| {
        let inner = inner.clone();
        async move {
            let parts: Order = cx.call("parts", &inner, ()).await?;
            Ok(order::Log(parts.log.join(" and ")))
        }
    };
    let ask = async |_, cx: NodeContext| Ok(order::Log(cx.ask("name", "Whose is it?").await?));
    let nodes = ["pay", "split", "ask", "held"];
    let graph = Graph::<Order>::builder()
        .node("open", async |_, _| Ok(order::Log("opened".into())))
        .node("pay", async |order, cx| pay(order.cents, cx).await)
        .node("split", split)
        .node("ask", ask)
        .node("held", async |_, cx| Ok(order::Log(cx.idempotency_key("mail").to_string())))
        .node("beside", async |_, cx| {
            cx.dependency::<Bank>()?.calls.lock().unwrap().push("beside".into());
            Ok(order::Log("beside".into()))
        })
        .pause_before("held")
        .edge(START, "open")
        .edge("open", "beside")
        .edge("beside", END)
        .route("open", nodes, |order: &Order| order.log[0].clone());
    let graph = nodes.into_iter().fold(graph, |graph, node| graph.edge(node, END));
    graph.build().unwrap().provide(bank.clone())
}

const THREADS: [(&str, &str); 7] = [
    ("asked", "pay"),
    ("answered", "pay"),
    ("claimed", "pay"),
    ("pruned", "pay"),
    ("inside", "split"),
    ("asked for a value", "ask"),
    ("at a breakpoint", "held"),
];

async fn answer(threads: &Threads, id: &str, most: usize) {
    let pending = threads.pending(None, 99).await.unwrap();
    let unanswered = pending.iter().filter(|asked| asked.thread == id && asked.answer.is_none());
    for asked in unanswered.take(most) {
        let is_call = asked.payload.is_number();
        let answer =
            if is_call { Answer::approve("ana") } else { Answer::json("ana", "Bo's".into()) };
        threads.journal(id).answer(&asked.id, &asked.digest, answer).await.unwrap();
    }
}

pub async fn pause(threads: &Threads) {
    let up = graph(&Bank::default());
    for ((id, node), cents) in THREADS.into_iter().zip(1..) {
        let run = up.thread(threads, id).run((order::Cents(cents), order::Log(node.into())));
        assert!(run.await.unwrap().paused().is_some());
    }
    for id in ["answered", "claimed", "inside"] {
        answer(threads, id, 1).await;
    }
    let down = graph(&Bank { is_down: true, ..Bank::default() });
    assert!(down.thread(threads, "claimed").resume().await.is_err());
    assert!(up.thread(threads, "inside").resume().await.unwrap().paused().is_some());
    threads.journal("pruned").prune(1).await.unwrap();
}

/// What the bank saw and how each thread ended, a line each.
pub async fn finish(threads: &Threads) -> Vec<String> {
    let bank = Bank::default();
    let mut ends = Vec::new();
    for (id, _) in THREADS {
        answer(threads, id, usize::MAX).await;
        let order = graph(&bank).thread(threads, id).resume().await.unwrap().done().unwrap();
        let steps = threads.journal(id).info().await.unwrap().steps;
        ends.push(format!("{id}, steps {steps:?}: {order:?}"));
    }
    ends.append(&mut bank.calls.lock().unwrap());
    ends
}
