//! The test kit finds what it says that it finds.

use state_core::EventKind;
use state_core::testing::{check_store, crash_test, order_test, run_node, run_worker, trace};

use crate::kit::*;

#[tokio::test]
#[should_panic = "`log` should have one writer, but had `a in step 1` and `b in step 2`"]
async fn a_trace_names_a_second_writer() {
    let graph = loggers("a b").paths("START a b END").build().unwrap();
    trace(graph.invoke(log("input")).stream()).await.assert_one_writer("log");
}

#[tokio::test]
async fn the_order_test_ignores_item_order_but_not_what_follows_from_it() {
    let fan = || loggers("a b j x y").paths("START a j, START b j, x END, y END");
    let sound = fan()
        .route("j", ["x", "y"], |state| if state.log.len() == 3 { "x" } else { "y" })
        .build()
        .unwrap();
    order_test(|| sound.invoke(())).await.unwrap();
    let fragile = fan()
        .route("j", ["x", "y"], |state| if state.log[0] == "a" { "x" } else { "y" })
        .build()
        .unwrap();
    refused!(order_test(|| fragile.invoke(())).await; "step 2: the route from `j` depends on the order");
    let flaky = single::<Doc, _, _>(async |_, cx| Ok(log(note(&cx, "run"))))
        .build()
        .unwrap()
        .provide(Tally::default());
    refused!(order_test(|| flaky.invoke(())).await; "two runs in the same order");
}

#[tokio::test]
async fn one_node_runs_alone_on_a_given_state() {
    let graph = loggers("a b")
        .paths("START a")
        .route("a", ["b", END], |state| if state.count > 0 { "b" } else { END });
    let graph = graph
        .worker("w", async |n: u64, _| Ok(doc::Total(n)))
        .map("b", |_| [1_u64], "w", END)
        .build()
        .unwrap();
    let run = run_node(&graph, "a", Doc { count: 1, ..Doc::default() }).await;
    assert!(
        run.events.iter().any(
            |event| matches!(&event.kind, EventKind::Routed(route) if route.to[0].node == "b")
        )
    );
    assert_eq!(run.result.unwrap().log, ["a"]);
    assert_eq!(run_worker(&graph, "w", 7_u64, Doc::default()).await.result.unwrap().total, 7);
    refused!(run_node(&graph, "c", Doc::default()).await.result; "no node `c`");
}

#[tokio::test]
async fn the_crash_test_finds_an_effect_that_repeats() {
    let careless = || {
        single::<Doc, _, _>(async |_, cx| Ok(log(note(&cx, "charge"))))
            .build()
            .unwrap()
            .provide(Tally::default())
    };
    refused!(crash_test(careless, |thread| thread.run(()), |_| unreachable!()).await; "just before write 3", "`log` is [\"2\"]");
    let careful = || loggers("a b").paths("START a b END").build().unwrap();
    assert_eq!(crash_test(careful, |thread| thread.run(()), |_| unreachable!()).await, Ok(8));
}

#[tokio::test]
async fn the_store_suite_passes_both_stores_and_fails_a_lax_one() {
    let dir = tempfile::tempdir().unwrap();
    check_store(&state_core::store::MemoryStore::default()).await.unwrap();
    check_store(&state_store::Sqlite::open(dir.path().join("db")).unwrap()).await.unwrap();
    let lax = Hooked::new(|batch| {
        batch.expect_notes.clear();
        async { Ok(()) }
    });
    refused!(check_store(&lax).await; "fails `conditions`", "a note with another value");
}
