//! The pieces that `state-temporal` drives, repeated and overlapping as activities can be.

use state_core::__private::remote::{Cursor, Progress, hand_over, host};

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
    let mut at =
        Cursor { thread: "t".into(), token: "w".into(), step_limit: 9, ..Cursor::default() };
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
    let at = Cursor { thread: "t".into(), token: "w".into(), step_limit: 9, ..Cursor::default() };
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
        let at =
            Cursor { thread: id.into(), token: "w".into(), step_limit: 9, ..Cursor::default() };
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
