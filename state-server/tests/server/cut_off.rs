//! Requests that meet a fault at each of their calls to the store.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

use futures_util::future::try_join;
use state_core::store::*;
use state_core::{Status, ThreadInfo};

use crate::kit::*;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The call lands and fails, and every later one fails.
    CutOff,
    FailsOnce,
    /// The reply takes ten seconds.
    Stalls,
}

/// Has a fault after so many calls.
struct Failing(MemoryStore, Arc<AtomicIsize>, Fault);

macro_rules! forward {
    ($($name:ident($($arg:ident: $ty:ty),*) -> $out:ty;)*) => {$(
        fn $name<'a>(&'a self, $($arg: $ty),*) -> StoreFuture<'a, $out> {
            Box::pin(async move {
                let left = self.1.fetch_sub(1, SeqCst);
                if left < 0 && self.2 == Fault::CutOff {
                    return Err("the connection was lost".into());
                }
                let result = self.0.$name($($arg),*).await;
                match (left, self.2) {
                    (0, Fault::Stalls) => sleep(10_000).await,
                    (0, _) => return Err("the connection was lost".into()),
                    _ => {}
                }
                result
            })
        }
    )*};
}

impl Store for Failing {
    fn bell(&self) -> &Bell {
        self.0.bell()
    }

    forward! {
        acquire(request: Acquire) -> Acquired;
        write(batch: Batch) -> Written;
        thread(thread: &'a str) -> Option<ThreadInfo>;
        threads(after: &'a str, status: Option<Status>, limit: usize) -> Vec<ThreadInfo>;
        records(thread: &'a str, steps: Range<u64>) -> Vec<(u64, Vec<u8>)>;
        notes(thread: &'a str, prefix: &'a str) -> Vec<(String, Vec<u8>)>;
        questions(query: QuestionQuery<'a>) -> Vec<QuestionRow>;
        graph(digest: &'a str) -> Option<Vec<u8>>;
        change(thread: String, changes: RowChanges) -> bool;
        rows(thread: String, keys: Range<String>, limit: usize) -> Vec<Row>;
        listed(query: ListQuery) -> Vec<Row>;
        count(list: String, limit: usize) -> usize;
        owners(after: String, limit: usize) -> Vec<String>;
    }
}

#[derive(State, Clone, Default)]
struct Trail {
    #[reducer(append)]
    passed: Vec<String>,
}

/// `g` has two gates. `steps` has two breakpoints, and each of its nodes takes a second.
fn graphs(server: Server) -> Server {
    let steps = ["a", "b", "c"].into_iter().fold(Graph::<Trail>::builder(), |graph, name| {
        graph.node(name, async move |_, _| {
            sleep(1_000).await;
            Ok(trail::Passed(name.into()))
        })
    });
    let steps = steps.edge(START, "a").edge("a", "b").edge("b", "c").edge("c", END);
    let server = server.graph("steps", steps.pause_before("b").pause_before("c").build().unwrap());
    let both = parallel(&["n"], async |cx| {
        let (first, second) = try_join(cx.approve("first", 1), cx.approve("second", 2)).await?;
        Ok(format!("{} {}", first.is_ok(), second.is_ok()))
    });
    server.graph("g", both)
}

/// A sound server, and one on the same store, with no worker, that has a fault after so many calls.
fn servers(calls: isize, fault: Fault) -> (Client, Client) {
    let (store, began, time) =
        (MemoryStore::default(), tokio::time::Instant::now(), std::time::SystemTime::now());
    let clock = move || time + began.elapsed();
    let sound = Client::of(Threads::new(store.clone()).clock(clock), graphs);
    let failing = Threads::new(Failing(store, Arc::new(calls.into()), fault)).clock(clock);
    let cut = sound.routed_to(graphs(crate::demo::host(Server::new(&failing)).unwrap()));
    (sound, cut)
}

fn deciding(paused: &Value, approve: bool) -> Value {
    let answer = |asked: &Value| {
        (text(&asked["id"]), json!({ "digest": asked["value"]["digest"], "approve": approve }))
    };
    let resume = Value::from_iter(paused["__interrupt__"].as_array().unwrap().iter().map(answer));
    json!({ "assistant_id": "g", "command": { "resume": resume }, "metadata": { "approve": approve } })
}

#[tokio::test(start_paused = true)]
async fn the_retry_of_a_resume_is_told_what_became_of_that_very_request() {
    let mut seen = std::collections::BTreeSet::new();
    for calls in 0.. {
        let (api, cut) = servers(calls, Fault::CutOff);
        let thread = api.thread().await;
        let (paused, runs) = (api.wait(&thread, "g", json!({})).await, format!("{thread}/runs"));
        let reject = async |api: &Client| {
            api.with("idempotency-key", "k").post(&runs, deciding(&paused, false)).await
        };
        let first = reject(&cut).await;
        sleep(5_000).await;
        let was_stored = api.post(&runs, deciding(&paused, true)).await.status == 409;
        sleep(5_000).await;

        let retry = reject(&api).await;
        assert_eq!(retry.status, if was_stored { 200 } else { 409 }, "{calls}: {}", retry.body);
        let logged = if was_stored { "false false" } else { "true true" };
        assert_eq!(api.state(&thread).await["values"]["log"], json!([logged]), "{calls}");
        assert_eq!(api.runs(&thread).await[0]["metadata"]["approve"], !was_stored);
        seen.insert((first.status, was_stored));
        if first.status == 200 {
            break;
        }
    }
    assert_eq!(Vec::from_iter(seen), [(200, true), (503, false), (503, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_cron_runs_as_it_is_listed_wherever_its_change_was_cut_off() {
    for enabled in [true, false] {
        for calls in 0.. {
            let (api, cut) = servers(calls, Fault::CutOff);
            let thread = api.thread().await;
            let cron = json!({ "assistant_id": "echo", "schedule": "* * * * *", "input": says("old"), "enabled": !enabled });
            let made = api.post(&format!("{thread}/runs/crons"), cron).await.ok();
            let path = format!("/runs/crons/{}", text(&made["cron_id"]));
            let status = cut
                .send("PATCH", &path, json!({ "input": says("new"), "enabled": enabled }))
                .await
                .status;
            let listed = api.post("/runs/crons/search", json!({})).await.ok()[0].take();
            let words = &listed["payload"]["input"]["messages"][0]["content"];
            assert_eq!(listed["enabled"] == enabled, words == "new");

            sleep(61_000).await;
            let said = &api.state(&thread).await["values"]["messages"][0]["content"];
            assert_eq!(
                said,
                if listed["enabled"] == true { words } else { &Value::Null },
                "{calls}"
            );
            if status == 200 {
                assert_eq!(words, "new");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_resumes_of_one_breakpoint_do_not_pass_the_next() {
    let mut statuses = std::collections::BTreeSet::new();
    for calls in 0..20 {
        let (api, slow) = servers(calls, Fault::Stalls);
        let thread = api.thread().await;
        api.wait(&thread, "steps", json!({})).await;
        let checkpoint = api.state(&thread).await["checkpoint"]["checkpoint_id"].take();
        let go_on = async |api: &Client, after| {
            sleep(after).await;
            let body = json!({ "assistant_id": "steps", "checkpoint_id": checkpoint });
            api.post(&format!("{thread}/runs"), body).await.status
        };
        statuses.insert(tokio::join!(go_on(&slow, 0), go_on(&api, 10)).0);
        sleep(30_000).await;
        let passed = items(api.state(&thread).await["values"]["passed"].take());
        assert!(!passed.contains(&json!("c")), "{calls}: {passed:?}");
    }
    assert!(statuses.contains(&409), "{statuses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_failure_of_the_store_is_not_taken_for_a_disconnect() {
    for calls in 0.. {
        let (api, flaky) = servers(calls, Fault::FailsOnce);
        let thread = api.thread().await;
        let run = api.start(&thread, json!({ "assistant_id": "steps", "input": {} })).await;
        sleep(500).await;
        let path = format!("{run}/stream?cancel_on_disconnect=true&stream_mode=messages");
        let reply = flaky.with("last-event-id", "-1").open("GET", &path, "").await;
        sleep(5_000).await;
        assert_eq!(api.status(&run).await, "success", "{calls}");
        if reply.status() == 200 {
            break;
        }
    }
}
