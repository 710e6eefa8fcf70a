//! All that format 2 added, beside the threads of `format_1.rs`. The same rules hold for this file.

use std::time::{Duration, SystemTime};

use serde_json::json;
use state_core::prelude::*;
use state_core::{Approvers, Attachment, GatePolicy, Queue, Worker};
use state_store::Keys;

use super::format_1::{self, Bank};
use super::format_2_served;

#[derive(State, Clone, Debug, Default)]
struct Job {
    node: String,
    scan: Option<Attachment>,
    #[reducer(append)]
    log: Vec<String>,
}

async fn pay(approvers: Approvers, cx: NodeContext) -> NodeResult<job::Log> {
    let bank = cx.dependency::<Bank>()?.clone();
    let policy = GatePolicy::new().approvers(approvers).check_edit(|_| Ok(()));
    let ticket = cx.approve_with("pay", 240_u64, policy).await??;
    cx.redeem(ticket, async |cents, key| bank.call(format!("pay {cents} {key}"))).await?;
    Ok(job::Log("paid".into()))
}

fn graph(bank: &Bank) -> Graph<Job> {
    let diary = Graph::<Job>::builder().node("note", async |_, _| Ok(job::Log("seen".into())));
    let diary = diary.edge(START, "note").edge("note", END).build().unwrap().with_memory("diary");
    let remember = move |_, cx: NodeContext| {
        let diary = diary.clone();
        async move { Ok(job::Log(cx.call("diary", &diary, ()).await?.log.join(" "))) }
    };
    let sleep = async |_, cx: NodeContext| {
        cx.memory::<u8>(["users"]).update("visits", |visits| visits.unwrap_or(0) + 1).await?;
        cx.sleep("nap", Duration::from_secs(5)).await?;
        Ok(job::Log("woke".into()))
    };
    let wait = async |_, cx: NodeContext| {
        let early: String = cx.signal("early", "first").await?;
        let late: String = cx.signal("late", "second").await?;
        let kept: String = cx.signal("kept", "third").await?;
        Ok([early, late, kept].map(job::Log))
    };
    let nodes = ["one", "two", "remember", "sleep", "wait"];
    let graph = Graph::<Job>::builder()
        .node("one", async |_, cx| pay(Approvers::any(), cx).await)
        .node("two", async |_, cx| pay(Approvers::any().at_least(2), cx).await)
        .node("remember", remember)
        .node("sleep", sleep)
        .node("wait", wait)
        .route(START, nodes, |job: &Job| job.node.clone());
    let graph = nodes.into_iter().fold(graph, |graph, node| graph.edge(node, END));
    graph.build().unwrap().provide(bank.clone())
}

fn node(name: &str) -> job::Node {
    job::Node(name.into())
}

async fn answer(threads: &Threads, id: &str, answer: Answer) {
    let asked = threads.journal(id).questions().await.unwrap().remove(0);
    threads.journal(id).answer(&asked.id, &asked.digest, answer).await.unwrap();
}

async fn with_worker<T>(threads: &Threads, bank: &Bank, work: impl Future<Output = T>) -> T {
    let mut done = None;
    let worker = Worker::new(threads).graph("jobs", graph(bank));
    worker.run(async { done = Some(work.await) }).await.unwrap();
    done.unwrap()
}

fn encrypted(threads: &Threads) -> Threads {
    threads.clone().encrypted(Keys::new([7; 32]))
}

pub async fn pause(threads: &Threads) {
    format_1::pause(threads).await;
    let (bank, queue) = (Bank::default(), Queue::<Job>::new(threads, "jobs"));
    let start = async |threads: &Threads, id, name| {
        drop(graph(&bank).thread(threads, id).run(node(name)).await.unwrap());
    };
    start(threads, "edited", "one").await;
    answer(threads, "edited", Answer::edit("ana", json!(120))).await;
    start(threads, "one of two", "two").await;
    answer(threads, "one of two", Answer::approve("ana")).await;
    start(threads, "remembering", "remember").await;

    let waiting = threads.journal("waiting");
    let runs = [
        queue.submit("sleeping", node("sleep")).key("a").await.unwrap(),
        queue.submit("waiting", node("wait")).key("a").await.unwrap(),
    ];
    waiting.signal("first", "1", "taken before").await.unwrap();
    waiting.signal("third", "3", "sent early").await.unwrap();
    let pause_both = async {
        for run in &runs {
            assert!(run.outcome::<Job>().await.unwrap().paused().is_some());
        }
    };
    with_worker(threads, &bank, pause_both).await;
    waiting.set_metadata(json!({ "user": "ana" })).await.unwrap();
    let scan = Some(waiting.attach("text/plain", b"a scan").await.unwrap());
    queue.submit("waiting", (node("remember"), job::Scan(scan))).key("b").await.unwrap();
    let yearly = Queue::<Job>::new(threads, "calendar").submit("yearly", node("remember"));
    yearly.every("new year", "0 0 1 1 *", "UTC").await.unwrap();
    format_2_served::pause(threads).await;
    // From format 3 on, no plain thread can begin after this one.
    start(&encrypted(threads), "encrypted", "one").await;
    answer(&encrypted(threads), "encrypted", Answer::approve("ana")).await;
}

/// However many years have passed, one run makes up for them.
async fn a_year_later(threads: &Threads) -> String {
    let threads = threads.clone().clock(|| SystemTime::now() + Duration::from_secs(367 * 86_400));
    let (yearly, mut state) = (threads.journal("yearly"), None);
    let fired = async {
        while state.is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
            if let Some(run) = yearly.runs(None, 1).await.unwrap().pop() {
                state = Some(yearly.run_handle(run.id).result::<Job>().await.unwrap());
            }
        }
    };
    Worker::new(&threads).graph("calendar", graph(&Bank::default())).run(fired).await.unwrap();
    assert!(yearly.unschedule("new year").await.unwrap());
    format!("by its schedule: {state:?}")
}

pub async fn finish(threads: &Threads) -> Vec<String> {
    let (bank, queue) = (Bank::default(), Queue::<Job>::new(threads, "jobs"));
    let thread = |threads: &Threads, id| graph(&bank).thread(threads, id);
    answer(threads, "one of two", Answer::approve("bo")).await;
    let mut ends = Vec::new();
    for run in [
        thread(&encrypted(threads), "encrypted").resume(),
        thread(threads, "edited").resume(),
        thread(threads, "one of two").resume(),
        thread(threads, "remembering").run(node("remember")),
    ] {
        ends.push(format!("{:?}", run.await.unwrap().done().unwrap()));
    }

    let waiting = threads.journal("waiting");
    waiting.signal("first", "1", "taken before").await.unwrap();
    waiting.signal("second", "2", "sent late").await.unwrap();
    let scan = Some(waiting.attach("text/plain", b"a scan").await.unwrap());
    // The keys are known, so these are the stored runs.
    let runs = [
        queue.submit("sleeping", node("sleep")).key("a").await.unwrap(),
        queue.submit("waiting", node("wait")).key("a").await.unwrap(),
        queue.submit("waiting", (node("remember"), job::Scan(scan))).key("b").await.unwrap(),
    ];
    let finish_all = async {
        for run in &runs {
            ends.push(format!("run {}: {:?}", run.id(), run.result::<Job>().await.unwrap()));
        }
    };
    with_worker(threads, &bank, finish_all).await;
    let visits = threads.memory::<u8>(["users"]).get("visits").await.unwrap().unwrap().value;
    let found = threads.search(json!({ "user": "ana" }), None, 9).await.unwrap().len();
    ends.push(format!("{visits} visit, {found} thread of ana"));
    ends.append(&mut bank.calls.lock().unwrap());
    ends.append(&mut format_2_served::finish(threads).await);
    ends.push(a_year_later(threads).await);
    ends.append(&mut format_1::finish(threads).await);
    ends
}
