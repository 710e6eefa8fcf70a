//! The open step in one process: its stores, and what happens when a call is dropped or panics.

use std::sync::Arc;

use futures_util::StreamExt;
use state_core::store::{Acquire, Batch, MemoryStore, QuestionQuery, Store};
use state_core::{EVERY_NODE, EventKind};
use tokio::sync::Notify;

use crate::kit::*;
use crate::open_step::{check_all, with_test_clock};

#[tokio::test]
async fn the_promise_holds_in_memory_and_on_sqlite() {
    let dir = tempfile::tempdir().unwrap();
    check_all(&with_test_clock(Threads::in_memory())).await;
    let sqlite = state_store::Sqlite::open(dir.path().join("db")).unwrap();
    check_all(&with_test_clock(Threads::new(sqlite))).await;
}

/// Drops the call once a node has said so.
async fn until_told(told: &Notify, call: impl IntoFuture) {
    tokio::select! {
        biased;
        () = told.notified() => {}
        _ = call.into_future() => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_run_stores_what_it_had_done_and_is_stopped() {
    let told = Arc::new(Notify::new());
    let node = async |_, cx: NodeContext| {
        let told = cx.dependency::<Arc<Notify>>()?;
        let mail = async { Ok((told.notify_one(), note(&cx, "mail")).1) };
        let mails = cx.once("mail", mail).await?;
        sleep(10).await;
        Ok(log(mails))
    };
    let graph = single::<Doc, _, _>(node).build().unwrap().provide(Tally::default());
    let thread = graph.provide(told.clone()).thread(&Threads::in_memory(), "t");
    until_told(&told, thread.run(())).await;
    sleep(1).await;
    let info = thread.info().await.unwrap();
    assert_eq!((info.status, info.held), (Status::Stopped, false));
    assert_eq!(done(thread.resume().await).log, ["1"]);
}

#[tokio::test]
async fn a_reservation_is_stored_before_the_call_that_it_pays_for() {
    let store = MemoryStore::default();
    let node = async |_, cx: NodeContext| {
        cx.reserve("calls", 1).await?;
        let stored = cx.dependency::<Threads>()?.journal("t").view(None).await?.spent;
        Ok(doc::Count(stored.total("calls")))
    };
    let slow = Hooked { store: store.clone(), ..Hooked::new(|_| async { Ok(sleep(5).await) }) };
    let graph = single::<Doc, _, _>(node).build().unwrap().provide(Threads::new(store));
    assert_eq!(
        done(graph.thread(&Threads::new(slow), "t").run(()).budget("calls", 2).await).count,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_takes_its_process_down_uses_up_its_attempts() {
    let told = Arc::new(Notify::new());
    let node = async |_, cx: NodeContext| {
        cx.dependency::<Arc<Notify>>()?.notify_one();
        note(&cx, "try");
        std::future::pending::<NodeResult>().await
    };
    let (graph, tally) = (single::<Doc, _, _>(node).retry("n", at_once(3)), Tally::default());
    let graph = graph.build().unwrap().provide(told.clone()).provide(tally.clone());
    let thread = graph.thread(&Threads::in_memory(), "t");
    until_told(&told, thread.run(())).await;
    until_told(&told, thread.resume()).await;
    until_told(&told, thread.resume()).await;
    refused!(thread.resume().await, NodeFailed; "`n`", "3 times in a row");
    assert_eq!(tally.count("try"), 3);
}

#[tokio::test]
async fn a_key_that_a_crash_forgot_is_not_changed_by_a_later_answer() {
    let node = async |_, cx: NodeContext| {
        let _ = cx.approve("go", note(&cx, "draft") > 2).await??;
        note(&cx, format!("key {}", cx.idempotency_key("mail")));
        Ok(())
    };
    let (store, tally) = (MemoryStore::default(), Tally::default());
    let graph = single::<Doc, _, _>(node).build().unwrap().provide(tally.clone());
    let mailed = tally.clone();
    let dying = Hooked::new(move |_| {
        std::future::ready(if mailed.all().len() > 2 { Err("it is gone") } else { Ok(()) })
    });
    let thread = graph.thread(&Threads::new(Hooked { store: store.clone(), ..dying }), "t");
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    refused!(thread.resume().await, Store;);
    let thread = graph.thread(&Threads::new(store), "t");
    paused(thread.resume().take_over().await);
    reply(&thread, Answer::approve("bo")).await;
    done(thread.resume().await);
    assert_eq!(tally.count(&tally.all()[2]), 2);
}

#[tokio::test]
async fn a_graph_wide_retry_does_not_multiply_through_subgraphs() {
    let failing = single::<Doc, _, _>(async |_, cx| {
        NodeResult::<()>::Err(note(&cx, "try").to_string().into())
    });
    let retried = |graph: GraphBuilder<Doc>| graph.retry(EVERY_NODE, at_once(3));
    let (thread, tally) = on_thread(retried(around(retried(around(retried(failing))))));
    refused!(thread.run(()).await, NodeFailed;);
    assert_eq!(tally.count("try"), 3);
}

#[tokio::test]
async fn events_and_questions_say_which_of_a_tasks_calls_they_are_from() {
    let inner = single::<Doc, _, _>(async |_, cx| Ok(log(cx.ask::<u8>("size", "?").await?)));
    let inner = inner.build().unwrap();
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx: NodeContext| {
        let calls = (cx.call("left", &inner, ()), cx.call("right", &inner, ()));
        async { Ok(drop(tokio::try_join!(calls.0, calls.1)?)) }
    }));
    let events = thread.run(()).stream().collect::<Vec<_>>().await;
    let started = events.iter().filter(|event| matches!(event.kind, EventKind::StepStarted { .. }));
    let mut calls = Vec::from_iter(started.map(|event| event.calls.concat()));
    calls.sort();
    assert_eq!(calls, ["", "left", "right"]);
    let mut calls = Vec::from_iter(pending(&thread).await.iter().map(|q| q.calls.concat()));
    calls.sort();
    assert_eq!(calls, ["left", "right"]);
}

#[tokio::test]
async fn an_answer_is_matched_to_the_type_that_the_deployed_code_asks_for() {
    mod metric {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct Length(pub u64);
    }
    mod imperial {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct Length(pub u64);
    }
    let threads = Threads::in_memory();
    let old = single::<Doc, _, _>(async |_, cx| {
        Ok(doc::Count(cx.ask::<metric::Length>("k", "?").await?.0))
    });
    let old = old.build().unwrap().thread(&threads, "t");
    paused(old.run(()).await);
    let question = pending(&old).await.remove(0);
    let feet = Answer::value("ana", imperial::Length(3));
    if old.answer(&question.id, &question.digest, feet).await.is_ok() {
        assert!(paused(old.resume().await).questions[0].reopened.is_some());
    }
    let new = single::<Doc, _, _>(async |_, cx| Ok(log(cx.ask::<String>("k", "?").await?)));
    let new = new.build().unwrap().thread(&threads, "t");
    paused(new.resume().await);
    reply(&new, Answer::value("ana", "a yard".to_owned())).await;
    assert_eq!(done(new.resume().await).log, ["a yard"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_while_a_sibling_runs_is_acted_on() {
    let graph = single::<Doc, _, _>(async |_, cx| Ok(doc::Count(cx.ask("k", "?").await?)));
    let (thread, _) =
        on_thread(graph.node("slow", async |_, _| Ok(sleep(50).await)).paths("START slow END"));
    let answering = async { (sleep(10).await, reply(&thread, Answer::value("ana", 4_u64)).await) };
    assert_eq!(done(tokio::join!(thread.run(()).into_future(), answering).0).count, 4);
}

#[tokio::test]
async fn a_damaged_question_hides_no_other_and_can_be_exported_and_discarded() {
    let store = MemoryStore::default();
    let threads = Threads::new(store.clone());
    let graph = single::<Doc, _, _>(async |_, cx| Ok(doc::Count(cx.ask("k", "?").await?)));
    let graph = graph.build().unwrap();
    let (hurt, whole) = (graph.thread(&threads, "a"), graph.thread(&threads, "b"));
    paused(hurt.run(()).await);
    paused(whole.run(()).await);
    let (mut lease, mut batch) = (Acquire::default(), Batch::default());
    (lease.thread, lease.token) = ("a".into(), "x".into());
    (batch.thread, batch.token, batch.release) = ("a".into(), "x".into(), true);
    batch.questions = store.questions(QuestionQuery::All("a")).await.unwrap();
    batch.questions[0].body.pop();
    store.acquire(lease).await.unwrap();
    store.write(batch).await.unwrap();

    assert_eq!(threads.pending(None, 1).await.unwrap()[0].thread, "b");
    refused!(hurt.resume().await, Damaged;);
    Threads::in_memory().import(hurt.export().await.unwrap()).await.unwrap();
    paused(hurt.fork(0).discard().await);
    assert_eq!(threads.pending(None, 9).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_panic_outside_a_nodes_body_is_an_error_of_the_run() {
    #[derive(Clone, Default, Deserialize)]
    struct Bomb(bool);
    impl Serialize for Bomb {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            assert!(!self.0, "in serialize");
            self.0.serialize(to)
        }
    }
    #[derive(State, Clone, Default)]
    struct Armed {
        bomb: Bomb,
    }
    let (thread, _) = on_thread(single::<Armed, _, _>(async |_, _| Ok(armed::Bomb(Bomb(true)))));
    refused!(thread.run(()).await; "in serialize");

    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Fragile(bool);
    impl Drop for Fragile {
        fn drop(&mut self) {
            assert!(!self.0 || std::thread::panicking(), "in drop");
        }
    }
    let graph =
        Graph::<Doc>::builder().worker("w", async |arg: Fragile, _| Ok(std::mem::forget(arg)));
    let graph = graph.route_many(START, ["w"], |_| Goto::none().send("w", [Fragile(true)]));
    refused!(graph.build().unwrap().invoke(()).await; "in drop");

    let failing = single::<Doc, _, _>(async |_, _| NodeResult::<()>::Err("no".into()));
    let (thread, _) = on_thread(failing.retry("n", at_once(2).when(|_| panic!("in a predicate"))));
    refused!(thread.run(()).await; "in a predicate");
    assert!(!thread.info().await.unwrap().held);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_lost_before_a_prune_is_not_called_damage() {
    use state_core::__private::remote::{Cursor, Progress, hand_over, host};
    let (threads, graph) =
        (Threads::in_memory(), loggers("a b").paths("START a b END").build().unwrap());
    let (thread, worker) = (graph.thread(&threads, "t"), host(graph.clone(), threads.clone()));
    hand_over(thread.run(())).await.unwrap();
    let at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    let Progress::Step { step, .. } = worker.begin(&at).await.unwrap() else { panic!() };
    done(thread.resume().take_over().await);
    thread.prune(1).await.unwrap();
    let at = Cursor { step, ..at };
    refused!(worker.run_task(&at, 0).await, LeaseLost;);
    refused!(worker.commit(&at).await, LeaseLost;);
}

#[tokio::test(start_paused = true)]
async fn a_pause_does_not_wait_for_calls_that_the_node_no_longer_polls() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx: NodeContext| {
        let draft = async |ms: u64| {
            cx.once(&format!("draft {ms}"), async { Ok((sleep(ms).await, ms).1) }).await
        };
        let (mut drafts, mut sent) = (
            futures_util::stream::FuturesUnordered::from_iter([30, 10, 20].map(draft)),
            Vec::new(),
        );
        while let Some(draft) = drafts.next().await.transpose()? {
            sent.push(log(cx.approve(&format!("send {draft}"), draft).await??.call()));
        }
        Ok(sent)
    }));
    let mut outcome = thread.run(()).await;
    for _ in 0..3 {
        paused(outcome);
        reply(&thread, Answer::approve("ana")).await;
        outcome = thread.resume().await;
    }
    assert_eq!(done(outcome).log, ["10", "20", "30"]);

    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx: NodeContext| {
        let size = cx.ask::<u64>("size", "?");
        Ok(doc::Count(cx.once("order", async { Ok(size.await?) }).await?))
    }));
    paused(thread.run(()).await);
}

#[tokio::test(start_paused = true)]
async fn a_callers_timeout_does_not_swallow_a_stop_in_its_subgraph() {
    let inner = single::<Doc, _, _>(async |_, cx| Ok(cx.reserve("calls", 2).await?));
    let inner = inner.node("slow", async |_, _| Ok(sleep(900).await)).paths("START slow END");
    let graph = around(inner).timeout("n", std::time::Duration::from_millis(50));
    let (thread, _) =
        on_thread(graph.idle("instead").fallback("n", "instead").paths("instead END"));
    refused!(thread.run(()).budget("calls", 1).await, OutOfBudget;);
}

#[tokio::test]
async fn an_approver_is_told_when_the_node_has_redeemed_an_equal_call() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx: NodeContext| {
        let key = if note(&cx, "try") < 3 { "refund" } else { "repay" };
        cx.redeem(cx.approve(key, 240).await??, async |_, _| Ok(())).await?;
        NodeResult::<()>::Err("no receipt".into())
    }));
    assert_eq!(paused(thread.run(()).await).questions[0].reopened, None);
    reply(&thread, Answer::approve("ana")).await;
    refused!(thread.resume().await, NodeFailed;);
    let warning = paused(thread.resume().await).questions.remove(0).reopened.unwrap();
    assert!(warning.contains("`n` has redeemed an equal call"), "{warning}");
}

#[tokio::test]
async fn a_crash_at_any_write_leaves_no_discarded_result_under_a_new_merge_rule() {
    #[derive(State, Clone, Default)]
    struct Summed {
        #[reducer(sum)]
        total: u64,
    }
    #[derive(State, Clone, Default)]
    struct Replaced {
        #[state(overwrite)]
        total: u64,
    }
    let paths = "START n END, START bad END";
    let old = Graph::<Summed>::builder().node("n", async |_, _| Ok(summed::Total(5)));
    let old = old
        .node("bad", async |_, _| NodeResult::<()>::Err("no".into()))
        .paths(paths)
        .build()
        .unwrap();
    let new = Graph::<Replaced>::builder()
        .node("n", async |state, _| Ok(replaced::Total(state.total + 5)));
    let new = new.idle("bad").paths(paths).build().unwrap();
    for last_write in 1..4 {
        let (store, writes) = (MemoryStore::default(), Tally::default());
        let threads = Threads::new(store.clone());
        refused!(old.thread(&threads, "t").run(summed::Total(100)).await, NodeFailed;);
        let dying = Hooked::new(move |_| {
            std::future::ready(if writes.note("write") > last_write { Err("gone") } else { Ok(()) })
        });
        let _ = new.thread(&Threads::new(Hooked { store, ..dying }), "t").resume().discard().await;
        assert_eq!(done(new.thread(&threads, "t").resume().take_over().await).total, 105);
    }
}
