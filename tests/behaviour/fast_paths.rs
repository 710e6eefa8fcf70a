//! The short cuts keep the rules: tasks that start in place, streams, and the cache of threads.

use std::time::Duration;

use futures_util::FutureExt;
use state_core::{EVERY_NODE, EventKind};
use tokio::time::Instant;

use crate::kit::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_timeout_holds_for_the_first_attempt_and_the_next_alone_and_in_a_crowd() {
    for (tasks, node) in [(1_u32, "w"), (3, EVERY_NODE), (100, "w")] {
        let graph = Graph::<Doc>::builder()
            .worker("w", async |_: u32, cx| {
                sleep(if cx.attempt() < 3 { 60_000 } else { 999 }).await;
                Ok(doc::Total(1))
            })
            .map(START, move |_| 0..tasks, "w", END);
        let graph = graph.timeout(node, SECOND).retry("w", at_once(3)).build().unwrap();
        let began = Instant::now();
        assert_eq!(graph.invoke(()).await.unwrap().total, u64::from(tasks));
        assert_eq!(began.elapsed().as_millis(), 2_999);
    }
}

#[tokio::test]
async fn a_node_that_is_always_ready_for_more_still_times_out() {
    let graph = single::<Doc, (), _>(async |_, _| {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    });
    let graph = graph.timeout("n", Duration::from_millis(20)).build().unwrap();
    refused!(graph.invoke(()).await, NodeFailed; "`n`", "20ms");
}

#[tokio::test]
async fn the_longest_timeout_is_no_timeout() {
    let graph = single(async |_, _| {
        sleep(1).await;
        Ok(log("woke"))
    });
    let graph = graph.timeout("n", Duration::MAX).build().unwrap();
    assert_eq!(graph.invoke(()).await.unwrap().log, ["woke"]);
}

#[tokio::test]
async fn a_budget_of_nothing_starts_no_task() {
    let graph = loggers("a").paths("START a END").build().unwrap();
    refused!(graph.invoke(()).budget("tokens", 0).await, OutOfBudget; "`a`", "tokens");
}

#[tokio::test]
async fn tasks_draw_on_a_budget_in_their_order() {
    let spend = async |_, cx: NodeContext| Ok(cx.charge("tokens", 1).await?);
    let graph = Graph::<Doc>::builder().nodes("a b", spend).paths("START a END, START b END");
    let graph = graph.max_concurrency("a", 1).build().unwrap();
    refused!(graph.invoke(()).budget("tokens", 1).await, OutOfBudget; "`b`");
}

#[tokio::test]
async fn a_timeout_does_not_hide_a_panic_in_what_a_pausing_node_holds() {
    struct Fragile;
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("it broke");
        }
    }
    let graph = single::<Doc, _, _>(async |_, cx: NodeContext| {
        let _held = Fragile;
        Ok(cx.ask::<()>("go", "Go on?").await?)
    });
    let (thread, _) = on_thread(graph.timeout("n", 60 * SECOND));
    refused!(thread.run(()).await, Panicked; "it broke");
}

#[tokio::test]
async fn a_run_that_lost_its_thread_while_it_waited_for_its_reader_starts_no_node() {
    let graph = Graph::<Doc>::builder()
        .node("a", async |_, _| Ok(Vec::from_iter((0..200).map(log))))
        .node("b", async |_, cx| Ok(doc::Count(note(&cx, "b") as u64)))
        .paths("START a b END");
    let (tally, threads) = (Tally::default(), Threads::in_memory().lease_duration(SECOND / 10));
    let thread = graph.build().unwrap().provide(tally.clone()).thread(&threads, "t");
    let mut slow = thread.run(()).stream();
    while !matches!(slow.next().await.unwrap().kind, EventKind::Write(_)) {}
    done(thread.resume().take_over().await);
    sleep(300).await;
    refused!(slow.finish().await, LeaseLost;);
    assert_eq!(tally.count("b"), 1);
}

#[tokio::test]
async fn an_emit_that_is_given_up_sends_nothing() {
    let graph = single::<Doc, _, _>(async |_, cx: NodeContext| {
        let sent = (0..1_000).filter_map(|word| cx.emit(word).now_or_never()).count();
        Ok(doc::Count(sent as u64))
    });
    let (mut events, mut count) = (graph.build().unwrap().invoke(()).stream_emitted(), 0);
    while let Some(event) = events.next().await {
        count += u64::from(matches!(event.kind, EventKind::Custom { .. }));
    }
    assert_eq!((count, events.finish().await.unwrap().count), (64, 64));
}

#[tokio::test]
async fn a_reader_of_what_is_emitted_gets_that_from_subgraphs_too_and_then_the_end() {
    let talk = async |_, cx: NodeContext| {
        for word in 0..100 {
            cx.emit(word).await?;
        }
        cx.charge("tokens", 1).await?;
        cx.ask::<bool>("more", "More?").await?;
        Ok(log("said"))
    };
    let (thread, _) = on_thread(around(single(talk)));
    let (mut events, mut told) = (thread.run(()).stream_emitted(), Vec::new());
    while let Some(event) = events.next().await {
        told.push(match event.kind {
            EventKind::Custom { value, .. } => json!([event.calls, value]),
            other => json!(other)["type"].clone(),
        });
    }
    let words = (0..100).map(|word| json!([["inner"], word]));
    assert_eq!(told, Vec::from_iter(words.chain([json!("paused")])));
    reply(&thread, Answer::value("ana", false)).await;
    assert_eq!(done(thread.resume().stream_emitted().finish().await).log, ["said"]);
}

#[tokio::test]
async fn a_stream_that_always_has_events_lets_other_tasks_run() {
    let graph = single::<Doc, (), _>(async |_, cx: NodeContext| {
        loop {
            cx.emit("more").await?;
        }
    });
    let (mut events, other) = (graph.build().unwrap().invoke(()).stream(), tokio::spawn(async {}));
    for _ in 0..20_000 {
        events.next().await.unwrap();
    }
    assert!(other.is_finished());
}

#[tokio::test]
async fn a_spawned_task_that_waits_for_the_reader_is_freed_when_the_stream_is_dropped() {
    let (sender, mut spawned) = tokio::sync::mpsc::unbounded_channel();
    let graph = single::<Doc, (), _>(move |_, cx: NodeContext| {
        sender.send(tokio::spawn(async move { while cx.emit("more").await.is_ok() {} })).unwrap();
        std::future::pending()
    });
    let mut events = graph.build().unwrap().invoke(()).stream_emitted();
    events.next().await.unwrap();
    sleep(1).await;
    drop(events);
    tokio::time::timeout(60 * SECOND, spawned.recv().await.unwrap()).await.unwrap().unwrap();
}

#[derive(State, Clone, Debug, Default)]
struct Talk {
    #[reducer(messages)]
    messages: Vec<Message>,
}

fn silent() -> Graph<Talk> {
    single(async |_, _| Ok(())).build().unwrap()
}

async fn say(graph: &Graph<Talk>, threads: &Threads, id: &str, text: &str) -> Vec<String> {
    let run = graph.thread(threads, "t").run(talk::Messages(Message::user(text).with_id(id)));
    done(run.await).messages.into_iter().map(|message| message.text).collect()
}

#[tokio::test]
async fn a_new_handle_reads_only_the_last_record() {
    let store = Hooked::new(|_| async { Ok(()) });
    let (read, graph) = (store.bytes_read.clone(), silent());
    let threads = Threads::new(store);
    say(&graph, &threads, "a", &"x".repeat(10_000)).await;
    say(&graph, &threads, "b", "two").await;
    assert_eq!(say(&graph, &threads, "a", "one").await, ["one", "two"]);
    assert!(*read.lock().unwrap() < 2_000);
}

#[tokio::test]
async fn a_snapshot_of_the_final_state_is_no_copy_and_never_changes() {
    let thread =
        loggers("a").paths("START a END").build().unwrap().thread(&Threads::in_memory(), "t");
    let first = done(thread.run(()).snapshot().await).log[0].as_ptr();
    let second = done(thread.run(()).key("k").snapshot().await);
    assert_eq!(second.log[0].as_ptr(), first);
    assert_eq!(done(thread.run(()).await).log.len(), 3);
    assert_eq!(second.log.len(), 2);
}

#[tokio::test]
async fn what_another_process_did_is_never_hidden_by_the_cache() {
    let store: std::sync::Arc<dyn state_core::store::Store> =
        std::sync::Arc::new(state_core::store::MemoryStore::default());
    let (here, there, graph) = (Threads::from(store.clone()), Threads::from(store), silent());
    say(&graph, &here, "a", "one").await;
    say(&graph, &there, "b", "two").await;
    assert_eq!(say(&graph, &here, "c", "three").await, ["one", "two", "three"]);

    // The same id comes to the same step with other messages.
    there.journal("t").delete().await.unwrap();
    for id in ["x", "y", "a"] {
        say(&graph, &there, id, id).await;
    }
    assert_eq!(say(&graph, &here, "a", "again").await, ["x", "y", "again"]);
}

#[tokio::test]
async fn on_sqlite_the_record_that_comes_with_the_lease_tells_a_stale_cache() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Threads::new(state_store::Sqlite::open(dir.path().join("t.db")).unwrap());
    let (here, there, graph) = (open(), open(), silent());
    say(&graph, &here, "a", "one").await;
    there.journal("t").delete().await.unwrap();
    say(&graph, &there, "x", "other").await;
    assert_eq!(say(&graph, &here, "b", "two").await, ["other", "two"]);
}

#[tokio::test]
async fn another_version_of_the_graph_does_not_take_the_cached_state() {
    let threads = Threads::in_memory();
    let old = loggers("a").paths("START a END").build().unwrap();
    let new = loggers("b a").paths("START b a END").build().unwrap();
    done(old.thread(&threads, "t").run(()).await);
    let thread = new.thread(&threads, "t");
    assert_eq!(done(thread.run(()).await).log, ["a", "b", "a"]);
    assert_eq!(json!(thread.description().await.unwrap()), json!(new.description()));
}

#[tokio::test(start_paused = true)]
async fn on_a_slow_store_the_events_of_quick_steps_still_go_with_their_commits() {
    let writes = Tally::default();
    let noted = writes.clone();
    let slow = Hooked::new(move |batch| {
        noted.note(format_args!(
            "{} records, events: {}",
            batch.records.len(),
            batch.rows.put.iter().any(|row| row.key.starts_with("event/"))
        ));
        async { Ok(sleep(40).await) }
    });
    let threads = Threads::new(slow);
    let graph = Graph::<Doc>::builder().node("n", async |_, _| Ok((sleep(1).await, doc::Total(1))));
    let graph =
        graph.edge(START, "n").route("n", ["n", END], |doc| if doc.total < 5 { "n" } else { END });
    let worker = state_core::Worker::new(&threads).graph("g", graph.build().unwrap());
    tokio::spawn(worker.run(std::future::pending()));
    let run = state_core::Queue::<Doc>::new(&threads, "g").submit("t", ()).await.unwrap();
    assert_eq!(run.result::<Doc>().await.unwrap().total, 5);
    assert_eq!(writes.count("1 records, events: true"), 5);
    assert_eq!(writes.count("0 records, events: true"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_that_emits_faster_than_the_reader_reads_does_not_hold_up_the_run() {
    let graph = single::<Doc, _, _>(async |_, cx: NodeContext| {
        let ticker = tokio::spawn(async move {
            while cx.emit("tick").await.is_ok() {
                sleep(5).await;
            }
        });
        sleep(100).await;
        ticker.abort();
        Ok(log("done"))
    });
    let mut events = graph.build().unwrap().invoke(()).stream_emitted();
    let read_slowly = async {
        while events.next().await.is_some() {
            sleep(10).await;
        }
    };
    tokio::time::timeout(5 * SECOND, read_slowly).await.unwrap();
    assert_eq!(events.finish().await.unwrap().log, ["done"]);
}
