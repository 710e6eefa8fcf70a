//! Workers in this process: the checks of `runner.rs`, and what only a local worker does.

use std::sync::Arc;
use std::time::Duration;

use state_core::{Queue, RunStatus, Worker};
use state_store::Sqlite;
use tokio::sync::Semaphore;

use crate::kit::*;
use crate::runner::{DAY, Desk, Engine, logged, status, until};
use crate::support::storm;

pub struct InMemory;

impl Engine for InMemory {
    async fn threads(&self) -> Threads {
        Threads::in_memory()
    }
}

pub struct InFile(pub tempfile::TempDir);

impl Engine for InFile {
    async fn threads(&self) -> Threads {
        Threads::new(Sqlite::open(self.0.path().join("db")).unwrap())
    }
}

mod in_memory {
    runner_tests!(super::InMemory);
}

mod on_sqlite {
    runner_tests!(super::InFile(tempfile::tempdir().unwrap()));
}

#[tokio::test]
async fn the_storm_on_sqlite() {
    let dir = tempfile::tempdir().unwrap();
    let db = dir.path().join("db");
    storm::weather("workers::child_serves", db.to_str().unwrap(), 200, || ()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process of other tests"]
async fn child_serves() {
    storm::worker().await.1.run(std::future::pending()).await.unwrap();
}

#[tokio::test]
async fn a_run_that_kills_its_workers_is_set_aside_and_takes_no_other_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let db = dir.path().join("db");
    let site = storm::Site::new("workers::child_serves", db.to_str().unwrap()).await;
    let bystander = site.submit("bystander", storm::SLOW).await;
    let [killer, behind] = [site.submit("t", storm::DEADLY).await, site.submit("t", 1).await];
    let mut worker = site.spawn();
    let restart = async {
        loop {
            if worker.0.try_wait().unwrap().is_some() {
                worker = site.spawn();
            }
            sleep(20).await;
        }
    };
    let checks = async {
        refused!(killer.result::<storm::Orders>().await, SetAside; "\"t\"", "5 times");
        bystander.result::<storm::Orders>().await.unwrap();
        assert_eq!(site.threads.runs(RunStatus::SetAside, None, 9).await.unwrap().len(), 1);
        assert_eq!(status(&behind).await, RunStatus::Queued);
        killer.resume().await.unwrap();
        assert_eq!(behind.result::<storm::Orders>().await.unwrap().served, [storm::DEADLY, 1]);
    };
    tokio::select! {
        () = restart => {}
        checked = tokio::time::timeout(Duration::from_secs(100), checks) => checked.unwrap(),
    }
}

#[tokio::test]
async fn a_node_that_blocks_the_runtime_keeps_its_lease() {
    let dir = tempfile::tempdir().unwrap();
    storm::block_the_runtime(Threads::in_memory()).await;
    storm::block_the_runtime(InFile(dir).threads().await).await;
}

#[tokio::test]
async fn an_export_takes_its_queue_keys_signals_and_metadata_along() {
    let (old, new) = (Desk::new(&InMemory).await, Desk::new(&InMemory).await);
    let napping = old.submit("t", "nap").key("k").await.unwrap();
    let queued = old.send("t", "hook").await;
    napping.thread().signal("hook", "1", 7).await.unwrap();
    napping.thread().set_metadata(json!({ "user": "ana" })).await.unwrap();
    old.served(until(&napping, |run| run.status == RunStatus::Paused)).await;
    let copy = new.threads.import(napping.thread().export().await.unwrap()).await.unwrap();
    assert_eq!(new.submit("t", "nap").key("k").await.unwrap().id(), napping.id());
    assert_eq!(new.threads.search(json!({ "user": "ana" }), None, 9).await.unwrap(), ["t"]);
    new.skip(90 * DAY);
    assert_eq!(new.served(logged(&copy.run_handle(queued.id()))).await, "nap () hook 7");
}

#[tokio::test]
async fn a_thread_holds_a_thousand_requests() {
    let desk = Desk::new(&InMemory).await;
    for _ in 0..1_000 {
        desk.send("t", "").await;
    }
    refused!(desk.submit("t", "").await, QueueFull; "thread \"t\" has 1000");
}

#[tokio::test]
async fn a_worker_does_not_pass_a_breakpoint_unasked() {
    let desk = Desk::new(&InMemory).await;
    desk.with(desk.worker_of(crate::runner::graph().pause_before("act")), async {
        let run = desk.send("t", "a").await;
        assert_eq!(paused(run.outcome::<Doc>().await).next[0].node, "act");
        run.thread().signal("any", "1", ()).await.unwrap();
        sleep(100).await;
        assert_eq!(desk.tally.count("act a"), 0);
        run.resume().await.unwrap();
        assert_eq!(logged(&run).await, "a");
    })
    .await;
}

#[tokio::test]
async fn a_second_caller_goes_on_with_a_keyed_run_that_was_dropped() {
    let desk = Desk::new(&InMemory).await;
    let run =
        || desk.direct("t").run(doc::Title("tools".into())).key("k").caller("ana").into_future();
    tokio::select! { _ = run() => unreachable!(), () = desk.until_noted("in tools", 1) => {} }
    desk.tally.note("go");
    assert_eq!(done(run().await).log, ["tools", "()"]);
}

#[tokio::test]
async fn timers_and_signals_pause_a_direct_run_from_inside_a_subgraph() {
    let desk = Desk::new(&InMemory).await;
    let inner = single(async |_, cx: NodeContext| {
        note(&cx, "woke");
        cx.sleep("nap", DAY).await?;
        Ok(log(cx.signal::<u8>("k", "hook").await?))
    });
    let thread =
        around(inner).build().unwrap().provide(desk.tally.clone()).thread(&desk.threads, "t");
    let wakes_at = paused(thread.run(()).await).wakes_at;
    desk.skip(DAY / 2);
    assert_eq!((paused(thread.resume().await).wakes_at, desk.tally.count("woke")), (wakes_at, 1));
    desk.skip(DAY / 2);
    assert_eq!(paused(thread.resume().await).signals, ["hook"]);
    thread.signal("hook", "1", 7).await.unwrap();
    assert_eq!(done(thread.resume().await).log, ["7"]);
}

#[tokio::test(start_paused = true)]
async fn with_no_thread_a_sleep_waits_and_a_retry_honours_the_delay_that_was_asked() {
    let flaky = async |_, cx: NodeContext| match cx.attempt() {
        1 => Err("retry after 70".into()),
        _ => Ok(cx.sleep("nap", Duration::from_secs(30)).await?),
    };
    let asked = |error: &state_core::NodeError| {
        error.to_string().strip_prefix("retry after ")?.parse().ok().map(Duration::from_secs)
    };
    let graph = single::<Doc, _, _>(flaky).retry("n", Retry::attempts(2).at_least(asked));
    let started = tokio::time::Instant::now();
    graph.build().unwrap().invoke(()).await.unwrap();
    assert_eq!(started.elapsed().as_secs_f64().round(), 100.0);
}

/// Its runs note their callers, and those of `greedy` go on only as the test lets them.
fn held_by(desk: &Desk<'_, InMemory>, permits: &Arc<Semaphore>) -> Worker {
    let permits = permits.clone();
    desk.worker_of(single::<Doc, _, _>(move |_, cx| {
        let permits = permits.clone();
        async move {
            let caller: String = cx.caller()?;
            note(&cx, &caller);
            if caller == "greedy" {
                permits.acquire().await?.forget();
            }
            Ok(())
        }
    }))
}

#[tokio::test]
async fn a_backlog_leaves_room_for_another_tenant_and_another_caller() {
    let desk = Desk::new(&InMemory).await;
    for number in 0..1_500 {
        desk.submit(&format!("tenant:a/{number}"), "").caller("greedy").await.unwrap();
    }
    desk.with(held_by(&desk, &Arc::new(Semaphore::new(0))), async {
        desk.until_noted("greedy", 56).await;
        for thread in ["tenant:b/1", "tenant:a/mine", "no tenant"] {
            logged(&desk.submit(thread, "").caller("modest").await.unwrap()).await;
        }
        assert_eq!(desk.tally.count("greedy"), 56);
    })
    .await;
}

#[tokio::test]
async fn a_worker_with_one_place_takes_tenants_and_callers_in_turn() {
    for newcomer in ["tenant:b/1", "tenant:a/mine"] {
        let (desk, permits) = (Desk::new(&InMemory).await, Arc::new(Semaphore::new(0)));
        for number in 0..20 {
            desk.submit(&format!("tenant:a/{number}"), "").caller("greedy").await.unwrap();
        }
        let run = desk.submit(newcomer, "").caller("modest").await.unwrap();
        desk.skip(DAY);
        permits.add_permits(2);
        desk.with(held_by(&desk, &permits).max_runs(1), logged(&run)).await;
        assert!(desk.tally.count("greedy") <= 3, "{:?}", desk.tally.all());
    }
}

fn slow_graph() -> Graph<Doc> {
    let node = async |_, _| {
        sleep(1_000).await;
        Ok(log("ran"))
    };
    single::<Doc, _, _>(node).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_last_step_of_a_lone_request_leaves_its_thread_idle() {
    let lists = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = lists.clone();
    let threads = Threads::new(Hooked::new(move |batch| {
        let due = batch.rows.put.iter().filter(|row| row.key == "now/due");
        seen.lock().unwrap().extend(due.map(|row| row.list.clone().unwrap().0));
        async { Ok(()) }
    }));
    tokio::spawn(Worker::new(&threads).graph("g", slow_graph()).run(std::future::pending()));
    let run = Queue::<Doc>::new(&threads, "g").submit("t", ()).await.unwrap();
    run.result::<Doc>().await.unwrap();
    let lists = lists.lock().unwrap();
    assert!(matches!(&lists[..], [list] if list.starts_with("idle/")), "{lists:?}");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_comes_during_a_lone_run_follows_it_whoever_hears_of_it() {
    for workers in [1, 2] {
        let threads = Threads::in_memory();
        for _ in 0..workers {
            let worker = Worker::new(&threads).graph("g", slow_graph());
            tokio::spawn(worker.run(std::future::pending()));
        }
        let queue = Queue::<Doc>::new(&threads, "g");
        queue.submit("t", ()).await.unwrap();
        sleep(500).await;
        let second = queue.submit("t", ()).await.unwrap();
        let ended = tokio::time::timeout(Duration::from_secs(2), second.result::<Doc>()).await;
        assert_eq!(ended.expect("it was never begun").unwrap().log, ["ran", "ran"]);
    }
}
