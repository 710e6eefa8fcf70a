//! The pieces that `state-temporal` drives, repeated and overlapping as activities can be.

use state_core::__private::remote::{Cursor, Progress, Remote, hand_over, host};
use state_core::__private::remote::{cancelled, ends_every_task, merge_errors, stop};
use state_core::{Run, ThreadCall};

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn a_late_attempt_is_fenced_and_a_repeated_call_changes_nothing() {
    let node = async |_, cx: NodeContext| {
        let attempt = note(&cx, cx.task());
        sleep(if attempt == 1 { 50 } else { 0 }).await;
        Ok((doc::Count(cx.step()), log(format!("{}{attempt}", cx.task()))))
    };
    let (threads, tally) = (Threads::in_memory().clock(|| std::time::UNIX_EPOCH), Tally::default());
    let graph = Graph::<Doc>::builder().nodes("a b", node).paths("START a b END");
    let graph = graph.build().unwrap().provide(tally.clone());
    let (thread, worker) = (graph.thread(&threads, "t"), host(graph.clone(), threads.clone()));
    hand_over(thread.run(()).budget("calls", 0)).await.unwrap();
    hand_over(thread.resume().budget("calls", 5)).await.unwrap();
    let mut at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    let mut progress = worker.begin(&at).await.unwrap();
    while let Progress::Step { step, .. } = progress {
        at.step = step;
        let second = async { (sleep(1).await, worker.run_task(&at, 0).await).1 };
        let (late, second) = tokio::join!(worker.run_task(&at, 0), second);
        refused!(late, LeaseLost;);
        assert!(second.unwrap() && worker.run_task(&at, 0).await.unwrap());
        progress = worker.commit(&at).await.unwrap();
        assert_eq!(json!(worker.commit(&at).await.unwrap()), json!(progress));
    }
    assert_eq!(thread.state().await.unwrap().log, ["a2", "b2"]);
    done(thread.fork(1).await);
    assert_eq!((tally.all().len(), thread.info().await.unwrap().held), (5, false));
}

#[tokio::test]
async fn a_lease_lasts_for_good_only_once_a_task_has_begun() {
    let lease = std::time::Duration::from_millis(50);
    let threads = Threads::in_memory().lease_duration(lease);
    let graph = loggers("a").paths("START a END").build().unwrap();
    let (thread, worker) = (graph.thread(&threads, "t"), host(graph.clone(), threads.clone()));
    hand_over(thread.run(())).await.unwrap();
    let at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    let is_held_later = async || (sleep(100).await, thread.info().await.unwrap().held).1;
    worker.begin(&at).await.unwrap();
    assert!(!is_held_later().await);
    worker.run_task(&Cursor { step: 1, ..at }, 0).await.unwrap();
    assert!(is_held_later().await);
}

#[tokio::test]
async fn a_repeated_step_finds_its_own_commit_and_does_not_take_an_edit_for_it() {
    let (graph, threads) =
        (loggers("a").paths("START a END").build().unwrap(), Threads::in_memory());
    let worker = host(graph.clone(), threads.clone());
    let begin = async |id: &str| {
        hand_over(graph.thread(&threads, id).run(())).await.unwrap();
        let at = Cursor { thread: id.into(), token: "w".into(), ..Cursor::default() };
        worker.begin(&at).await.unwrap();
        Cursor { step: 1, ..at }
    };
    let at = begin("repeated").await;
    for is_repeat in [false, true] {
        let progress = worker.run_and_commit(&at, 0, is_repeat).await.unwrap();
        assert!(matches!(progress, Some(Progress::Done(1))));
    }
    assert_eq!(graph.thread(&threads, "repeated").state().await.unwrap().log, ["a"]);

    let at = begin("edited").await;
    let edit = graph.thread(&threads, "edited").edit("ana", "a", log("by hand"));
    edit.discard().take_over().await.unwrap();
    refused!(worker.run_and_commit(&at, 0, true).await, LeaseLost;);
}

/// Hands the call over, and begins it as a coordinator would.
async fn begin(worker: &dyn Remote, call: Run<Doc, ThreadCall<Doc>>) -> Cursor {
    hand_over(call).await.unwrap();
    let at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    let Progress::Step { step, .. } = worker.begin(&at).await.unwrap() else { panic!("no step") };
    Cursor { step, ..at }
}

/// On a store whose writes take a moment, so that two tasks both read before either writes.
fn hosted(graph: GraphBuilder<Doc>) -> (Thread<Doc>, Box<dyn Remote>, Tally) {
    let (threads, tally) =
        (Threads::new(Hooked::new(|_| async { Ok(sleep(1).await) })), Tally::default());
    let graph = graph.build().unwrap().provide(tally.clone());
    (graph.thread(&threads, "t"), host(graph, threads), tally)
}

#[tokio::test(start_paused = true)]
async fn of_two_tasks_in_two_processes_one_redeems_the_ticket() {
    let graph = Graph::<Doc>::builder()
        .node("ask", async |_, cx| {
            Ok(doc::Title(json!(cx.approve("pay", 240).await??).to_string()))
        })
        .nodes("x y", async |state, cx| {
            Ok(log(pay(&cx, serde_json::from_str(&state.title)?).await?))
        });
    let (thread, worker, tally) =
        hosted(graph.paths("START ask x END, ask y END").pause_after("ask"));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    paused(thread.resume().await);
    let at = begin(&*worker, thread.resume()).await;
    let (x, y) = tokio::join!(worker.run_task(&at, 0), worker.run_task(&at, 1));
    let winner = thread.questions().await.unwrap().remove(0).redeemed_by.unwrap().node;
    let (won, lost) = if winner == "x" { (x, y) } else { (y, x) };
    refused!(lost; &format!("`{winner}` has redeemed it already"));
    assert_eq!((won.unwrap(), tally.all()), (true, vec!["paid 240".into()]));
}

#[tokio::test(start_paused = true)]
async fn tasks_in_two_processes_cannot_overdraw_a_budget_together() {
    let graph =
        Graph::<Doc>::builder().nodes("x y", async |_, cx| Ok(cx.reserve("cents", 2).await?));
    let (thread, worker, _) = hosted(graph.paths("START x END, START y END"));
    let at = begin(&*worker, thread.run(()).budget("cents", 3)).await;
    let (x, y) = tokio::join!(worker.run_task(&at, 0), worker.run_task(&at, 1));
    assert_ne!(x.is_ok(), y.is_ok());
    assert!(ends_every_task(&x.and(y).unwrap_err()));
    assert_eq!(thread.view(None).await.unwrap().spent.total("cents"), 2);
}

#[tokio::test(start_paused = true)]
async fn the_failures_of_a_step_are_merged_in_whatever_order_they_come() {
    let graph =
        Graph::<Doc>::builder().nodes("x y", async |_, _| NodeResult::<()>::Err("no".into()));
    let (thread, worker, _) = hosted(graph.paths("START x END, START y END"));
    let (at, mut first) = (begin(&*worker, thread.run(())).await, None);
    for task in [1, 0] {
        let error = worker.run_task(&at, task).await.unwrap_err();
        assert!(!ends_every_task(&error));
        merge_errors(&mut first, task, error);
    }
    let Some((0, Error::NodeFailed { task, others, .. })) = first else { panic!("{first:?}") };
    assert_eq!(json!([task, others]), json!(["x", ["y"]]));
}

#[tokio::test(start_paused = true)]
async fn a_signal_reaches_a_subgraph_in_another_process() {
    let inner = single(async |_, cx| Ok(log(cx.signal::<u8>("k", "hook").await?)));
    let (threads, graph) = (Threads::in_memory(), around(inner).build().unwrap());
    let (thread, worker) = (graph.thread(&threads, "t"), host(graph, threads));
    paused(thread.run(()).await);
    thread.signal("hook", "1", 7).await.unwrap();
    let at = begin(&*worker, thread.resume()).await;
    worker.run_and_commit(&at, 0, false).await.unwrap();
    assert_eq!(thread.state().await.unwrap().log, ["7"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_keeps_killing_its_process_fails() {
    let hang = single(async |_, cx| Ok((note(&cx, "ran"), sleep(1_000).await).1));
    let (thread, worker, tally) = hosted(hang.retry("n", at_once(2)));
    let at = begin(&*worker, thread.run(())).await;
    for _ in 0..2 {
        assert!(cut_short(worker.run_task(&at, 0)).await);
    }
    refused!(worker.run_task(&at, 0).await, NodeFailed;);
    assert_eq!(tally.count("ran"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_a_dead_task_handed_out_is_not_changed_by_a_later_answer() {
    let node = async |_, cx: NodeContext| {
        if note(&cx, "ran") > 1 {
            let _ = cx.approve("go", ()).await??;
        }
        note(&cx, cx.idempotency_key("mail"));
        Ok(sleep(1_000).await)
    };
    let tally = Tally::default();
    let seen = tally.clone();
    let threads = Threads::new(Hooked::new(move |batch| {
        // Nothing that the first attempt does is stored.
        batch.notes.retain(|_| seen.count("ran") != 1 || seen.count("died") == 1);
        async { Ok(()) }
    }));
    let graph = single::<Doc, _, _>(node).build().unwrap().provide(tally.clone());
    let (thread, worker) = (graph.thread(&threads, "t"), host(graph, threads.clone()));
    let at = begin(&*worker, thread.run(())).await;
    assert!(cut_short(worker.run_task(&at, 0)).await);
    tally.note("died");
    stop(&threads, &at, &cancelled(at.step)).await.unwrap();
    paused(thread.resume().await);
    reply(&thread, yes()).await;
    done(thread.resume().await);
    assert_eq!(tally.count(&tally.all()[1]), 2);
}

#[tokio::test]
async fn a_coordinator_that_comes_late_does_not_pass_a_breakpoint() {
    let (threads, graph) =
        (Threads::in_memory(), loggers("a").paths("START a END").pause_before("a"));
    let graph = graph.build().unwrap();
    paused(graph.thread(&threads, "t").run(()).await);
    state_core::Queue::<Doc>::new(&threads, "g").adopt("t").await.unwrap();
    let at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    refused!(host(graph, threads.clone()).begin(&at).await, Busy;);
    assert!(!threads.journal("t").info().await.unwrap().held);
}

#[tokio::test(start_paused = true)]
async fn a_task_on_a_new_worker_stores_where_secrets_get_to_with_its_question() {
    #[derive(State, Clone, Default)]
    struct Vault {
        #[state(secret)]
        pin: String,
    }
    let ask = async |seen: Reads<vault::Pin>, cx: NodeContext| {
        Ok(cx.ask::<bool>("sure", seen.pin()).await.map(drop)?)
    };
    let idle =
        || Graph::<Vault>::builder().node_reading("a", async |_: Reads<(), Vault>, _| Ok(()));
    let versions = [idle(), idle().pause_after("a"), Graph::builder().node_reading("a", ask)];
    let [first, second, third] = versions.map(|graph| graph.paths("START a END").build().unwrap());
    let threads = Threads::in_memory();
    let thread = first.thread(&threads, "t");
    hand_over(thread.run(())).await.unwrap();
    // Whichever version runs the task stores the migration that the second has left to it.
    let at = Cursor { thread: "t".into(), token: "w".into(), ..Cursor::default() };
    let begun = host(second, threads.clone()).begin(&at).await.unwrap();
    assert!(matches!(begun, Progress::Step { step: 2, .. }));
    assert!(!host(third, threads).run_task(&Cursor { step: 2, ..at }, 0).await.unwrap());
    assert_eq!(thread.pending_questions().await.unwrap().len(), 1);
    let spreads = thread.secret_spreads().await.unwrap();
    assert!(spreads.iter().any(|spread| spread.readers.contains("a")));
}
