//! Streams, policies, budgets, deadlines, cancelling and tracing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use state_core::testing::trace;
use state_core::{Control, EVERY_NODE, Event, EventKind};
use tracing::instrument::WithSubscriber;

use crate::kit::*;

/// All that a subscriber prints while this runs.
pub async fn logged(run: impl IntoFuture) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(Arc::new(file.reopen().unwrap()))
        .finish();
    // With one subscriber alone, tracing would cache what threads that have none say of a span.
    let _second =
        tracing::Dispatch::new(tracing_subscriber::fmt().with_writer(std::io::sink).finish());
    async { drop(run.await) }.with_subscriber(subscriber).await;
    std::fs::read_to_string(file).unwrap()
}

#[tokio::test]
async fn a_stream_tells_the_whole_story_and_serializes() {
    let talk = async |_, cx: NodeContext| {
        cx.emit("token").await?;
        cx.charge("tokens", 3).await?;
        if cx.attempt() == 1 { Err("busy".into()) } else { Ok(log("hi")) }
    };
    let graph = Graph::<Doc>::builder()
        .node("a", talk)
        .idle("b")
        .retry("a", at_once(2))
        .paths("START a, b END")
        .route("a", ["b"], |_| "b");
    let (thread, _) = on_thread(graph.pause_before("b"));
    let events = json!(trace(thread.run(()).stream()).await.events);
    let types = Vec::from_iter(
        events.as_array().unwrap().iter().map(|event| event["type"].as_str().unwrap()),
    )
    .join(" ");
    let attempt = "task_started custom charged";
    assert_eq!(
        types,
        format!(
            "step_committed step_started {attempt} retrying {attempt} task_finished write routed step_committed paused"
        )
    );
    assert_eq!(
        events[10],
        json!({ "step": 1, "type": "write", "field": "log", "by": "a", "change": { "append": "hi" } })
    );
    assert_eq!(json!(serde_json::from_value::<Vec<Event>>(events.clone()).unwrap()), events);

    let nested = trace(around(single(talk)).build().unwrap().invoke(()).stream()).await.events;
    assert!(nested.iter().any(|event| event.callers.len() == 1 && matches!(event.kind, EventKind::Custom { .. })));
    assert!(
        matches!(&nested.last().unwrap().kind, EventKind::Stopped { message, .. } if message.contains("busy"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_slows_the_run_and_no_reader_costs_nothing() {
    let tally = Tally::default();
    let chatty = single::<Doc, _, _>(async |_, cx| {
        for token in 0..1_000 {
            cx.emit((token, note(&cx, "sent"))).await?;
        }
        Ok(())
    });
    let mut events = chatty.build().unwrap().provide(tally.clone()).invoke(()).stream();
    for _ in 0..10 {
        events.next().await.unwrap();
        sleep(1_000).await;
    }
    assert!((1..80).contains(&tally.count("sent")));
    events.finish().await.unwrap();
    assert_eq!(tally.count("sent"), 1_000);
    single::<Doc, _, _>(async |_, cx| Ok(cx.emit(f64::NAN).await?))
        .build()
        .unwrap()
        .invoke(())
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_store_holds_the_run_back() {
    let tally = Tally::default();
    let seen = tally.clone();
    let store = Hooked::new(move |batch| {
        let (seen, commits) = (seen.clone(), !batch.records.is_empty());
        async move { Ok((sleep(1_000).await, commits.then(|| seen.note("stored"))).0) }
    });
    let graph = Graph::<Doc>::builder()
        .nodes("a b", async |_, cx| Ok(log(note(&cx, "ran"))))
        .paths("START a b END");
    done(
        graph
            .build()
            .unwrap()
            .provide(tally.clone())
            .thread(&Threads::new(store), "t")
            .run(())
            .await,
    );
    assert_eq!(tally.all(), ["stored", "ran", "stored", "ran", "stored"]);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_with_jitter_and_obey_their_predicate() {
    let delays = async |retry: Retry| {
        let failing = single::<Doc, _, _>(async |_, cx| -> NodeResult {
            Err(if cx.attempt() < 5 { "busy" } else { "fatal" }.into())
        });
        let events =
            trace(failing.retry("n", retry).build().unwrap().invoke(()).stream()).await.events;
        Vec::from_iter(events.iter().filter_map(|e| {
            if let EventKind::Retrying { delay_ms, .. } = e.kind { Some(delay_ms) } else { None }
        }))
    };
    let retry = Retry::attempts(9)
        .backoff(Duration::from_secs(1), Duration::from_secs(5))
        .when(|error| error.to_string() == "busy");
    let (started, plain) = (tokio::time::Instant::now(), [1_000, 2_000, 4_000, 5_000]);
    assert_eq!(
        (delays(retry.clone().jitter(false)).await, started.elapsed().as_secs()),
        (plain.into(), 12)
    );
    let jittered = delays(retry).await;
    assert!(
        jittered != plain
            && jittered.iter().zip(plain).all(|(&delay, full)| (full / 2..=full).contains(&delay))
    );
}

#[tokio::test(start_paused = true)]
async fn graph_wide_policies_reach_subgraphs_and_do_not_multiply() {
    let stuck = single(async |_, cx: NodeContext| Ok((note(&cx, "try"), sleep(60_000).await).1));
    let graph = around(stuck)
        .retry(EVERY_NODE, at_once(3))
        .timeout(EVERY_NODE, Duration::from_secs(1))
        .timeout("n", Duration::from_secs(9));
    let (thread, tally) = on_thread(graph);
    refused!(thread.run(()).await, NodeFailed; "after 3 attempts: timed out after 1s");
    assert_eq!(tally.count("try"), 3);
}

#[tokio::test]
async fn a_fallback_takes_over_and_is_told_why() {
    for scope in ["a", EVERY_NODE] {
        let graph = loggers("next").node("a", async |_, _| -> NodeResult { Err("down".into()) });
        let graph = graph
            .node("sorry", async |_, cx| Ok(log(format!("{:?}", cx.failures()[0].1))))
            .paths("START a next END, sorry END");
        let (thread, _) = on_thread(graph.fallback(scope, "sorry").pause_before("sorry"));
        paused(thread.run(()).await);
        assert_eq!(done(thread.resume().await).log, ["\"down\""]);
        assert_eq!(
            thread.history(1, 1).await.unwrap()[0].routes[0].failure.as_deref(),
            Some("down")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_counts_the_tasks_of_subgraphs_too() {
    let work = async |_: u8, cx: NodeContext| {
        let running = note(&cx, "start") - cx.dependency::<Tally>()?.count("end");
        sleep(10).await;
        Ok((note(&cx, "end"), log(running)).1)
    };
    let inner = Graph::<Doc>::builder()
        .worker("w", work)
        .map(START, |_| 0..4_u8, "w", END)
        .build()
        .unwrap();
    let call = async |_: u8, cx: NodeContext| {
        Ok(Vec::from_iter(
            cx.call("k", cx.dependency::<Graph<Doc>>()?, ()).await?.log.into_iter().map(doc::Log),
        ))
    };
    for cap in [1, 3] {
        let graph = Graph::<Doc>::builder()
            .worker("w", call)
            .map(START, |_| 0..5_u8, "w", END)
            .max_concurrency(state_core::EVERY_NODE, cap)
            .build()
            .unwrap();
        let seen =
            graph.provide(inner.clone()).provide(Tally::default()).invoke(()).await.unwrap().log;
        assert_eq!((seen.len(), seen.iter().max().unwrap()), (20, &cap.to_string()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_workers_cap_holds_back_its_own_tasks_only() {
    let started = tokio::time::Instant::now();
    let work = move |_: u8, cx: NodeContext| async move {
        sleep(10).await;
        Ok(log(format!("{} {}", cx.task().node, started.elapsed().as_millis())))
    };
    let graph = |cap| {
        let graph = Graph::<Doc>::builder().worker("a", work).worker("b", work);
        let graph = graph.map(START, |_| 0..3_u8, "a", END).map(START, |_| 0..3_u8, "b", END);
        graph.max_concurrency("a", cap).build()
    };
    let ends = graph(2).unwrap().invoke(()).await.unwrap().log;
    assert_eq!(ends, ["a 10", "a 10", "a 20", "b 10", "b 10", "b 10"]);
    refused!(graph(0); "never lets `a` run");
}

#[tokio::test]
async fn an_offloaded_node_blocks_no_sibling_and_can_pause() {
    let (tell, wait) = std::sync::mpsc::channel::<()>();
    let heavy = async |_, cx: NodeContext| {
        cx.dependency::<Mutex<std::sync::mpsc::Receiver<()>>>()?
            .lock()
            .unwrap()
            .recv_timeout(Duration::from_secs(60))?;
        Ok(cx.ask::<()>("ok", "?").await?)
    };
    let graph = Graph::<Doc>::builder().node("heavy", heavy).node("light", move |_, _| {
        let tell = tell.clone();
        async move { Ok((sleep(5).await, tell.send(())?).0) }
    });
    let graph = graph
        .offload("heavy")
        .paths("START heavy END, START light END")
        .build()
        .unwrap()
        .provide(Mutex::new(wait));
    assert_eq!(
        paused(graph.thread(&Threads::in_memory(), "t").run(()).await).next[0].node,
        "heavy"
    );
}

#[tokio::test]
async fn parallel_branches_share_a_budget_that_survives_a_stop() {
    let spend = async |_: u8, cx: NodeContext| Ok(log(cx.reserve("calls", 2).await.is_ok()));
    let inner = Graph::<Doc>::builder().worker("w", spend).map(START, |_| 0..4_u8, "w", END);
    let (thread, _) =
        on_thread(around(inner).fallback("n", "sorry").idle("sorry").paths("sorry END"));
    refused!(thread.run(()).budget("calls", 5).await, OutOfBudget; "5 calls", "4 spent", "`w[2]`");
    refused!(thread.resume().await, OutOfBudget;);
    assert_eq!(done(thread.resume().budget("calls", 8).await).log, ["true"; 4]);
    let spent = thread.view(None).await.unwrap().spent;
    assert_eq!(
        (
            spent.total("calls"),
            spent.of("n", "calls"),
            spent.of("n/w", "calls"),
            spent.of("w", "calls")
        ),
        (8, 8, 8, 0)
    );
    done(thread.run(()).budget("calls", 8).await);
}

#[tokio::test]
async fn a_node_sees_what_is_left_and_an_overdraft_stops_the_next() {
    let spend = async |_, cx: NodeContext| {
        Ok((
            log(format!("{:?} {}", cx.remaining("tokens"), cx.remaining_steps())),
            cx.charge("tokens", 60).await?,
        ))
    };
    let (thread, _) = on_thread(
        Graph::<Doc>::builder().nodes("a b c", spend).paths("START a b c END").pause_before("b"),
    );
    paused(thread.run(()).budget("tokens", 100).step_limit(7).await);
    refused!(thread.resume().await, OutOfBudget; "`c`", "120 spent");
    assert_eq!(thread.state().await.unwrap().log, ["Some(100) 6", "Some(40) 6"]);
}

/// `quick` finishes. `slow`, in a subgraph, hangs the first time and notes when it is dropped.
fn hanging() -> (Thread<Doc>, Tally) {
    struct Dropped(Tally);
    impl Drop for Dropped {
        fn drop(&mut self) {
            self.0.note("dropped");
        }
    }
    let slow = single(async |_, cx: NodeContext| {
        if note(&cx, "slow") == 1 {
            let _guard = Dropped(cx.dependency::<Tally>()?.clone());
            std::future::pending::<()>().await;
        }
        Ok(log("slow"))
    });
    on_thread(
        around(slow)
            .node("quick", async |_, cx| Ok(log(note(&cx, "quick"))))
            .paths("START quick END"),
    )
}

#[tokio::test(start_paused = true)]
async fn a_cancel_or_a_drop_or_a_deadline_stops_every_node_and_the_thread_resumes() {
    for how in ["cancel", "drop", "deadline"] {
        let ((thread, tally), control) = (hanging(), Control::new());
        let run =
            thread.run(()).control(&control).deadline(SystemTime::now() + Duration::from_secs(600));
        match how {
            "cancel" => {
                refused!(tokio::join!(run.into_future(), async { (sleep(5).await, control.cancel()) }).0, Cancelled; "step 1")
            }
            "drop" => assert!(tokio::time::timeout(Duration::from_secs(1), run).await.is_err()),
            _ => refused!(run.await, Deadline;),
        }
        assert_eq!(tally.count("dropped"), 1);
        assert_eq!(done(thread.resume().await).log, ["slow", "1"], "{how}");
    }
    let (thread, tally) = hanging();
    refused!(thread.run(()).deadline(SystemTime::now()).await, Deadline;);
    refused!(thread.resume().await, Deadline;);
    assert!(tally.all().is_empty());
}

#[tokio::test]
async fn a_drain_stops_at_the_next_step_boundary_in_a_subgraph_too() {
    let drain = async |_, cx: NodeContext| {
        Ok((cx.dependency::<Control>()?.drain(), sleep(2).await, log(note(&cx, "first"))))
    };
    let (control, tally) = (Control::new(), Tally::default());
    let graph = around(loggers("second").node("first", drain).paths("START first second END"))
        .build()
        .unwrap();
    let thread = graph.provide(control.clone()).provide(tally).thread(&Threads::in_memory(), "t");
    refused!(thread.run(()).control(&control).await, Drained;);
    assert_eq!(done(thread.resume().await).log, ["1", "second"]);
}

#[tokio::test]
async fn a_loop_that_never_waits_lets_other_tasks_run() {
    let control = Control::new();
    let graph = Graph::<Doc>::builder()
        .idle("a")
        .paths("START a")
        .route("a", ["a", END], |_| "a")
        .build()
        .unwrap();
    let run = graph.invoke(()).step_limit(u32::MAX).control(&control);
    tokio::spawn(async move { control.cancel() });
    refused!(run.await, Cancelled;);
}

#[tokio::test]
async fn an_envelope_carries_trace_budget_and_deadline_to_another_run_and_spans_hold_no_state() {
    let export = || {
        single::<Doc, _, _>(async |_, cx| {
            cx.charge("tokens", 30).await?;
            tracing::info!("inside");
            Ok(doc::Title(json!(cx.envelope()).to_string()))
        })
    };
    let graph = export().build().unwrap();
    let first = graph
        .invoke(())
        .budget("tokens", 100)
        .deadline(SystemTime::now() + Duration::from_secs(600))
        .await
        .unwrap()
        .title;
    let sent: state_core::Envelope = serde_json::from_str(&first).unwrap();
    let next: state_core::Envelope =
        serde_json::from_str(&graph.invoke(()).envelope(sent.clone()).await.unwrap().title)
            .unwrap();
    assert_eq!(
        (&next.trace_id, next.budget["tokens"], next.deadline),
        (&sent.trace_id, 40, sent.deadline)
    );

    let logged = logged(graph.invoke(log("secret")).envelope(sent.clone())).await;
    let spans = format!(
        "run{{state=\"Doc\" trace_id=\"{}\"}}:step{{step=1}}:task{{task=n attempt=1}}",
        sent.trace_id
    );
    assert!(logged.contains(&spans) && !logged.contains("secret"), "{logged}");
}

#[tokio::test]
async fn settings_reach_subgraphs_outlast_a_pause_and_end_with_their_run() {
    let inner = single(async |_, cx: NodeContext| {
        drop(cx.approve("go", ()).await?);
        Ok(log(cx.settings::<u8>()?))
    });
    let (thread, _) = on_thread(around(inner));
    paused(thread.run(()).settings(7).key("k").await);
    reply(&thread, yes()).await;
    refused!(thread.run(()).settings(8).key("k").await, KeyReused;);
    refused!(thread.resume().settings(8).await, Invalid; "give `settings` to `run` or `fork` only");
    assert_eq!(done(thread.resume().await).log, ["7"]);
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    assert_eq!(done(thread.resume().await).log, ["7", "0"]);
}
