//! Where the steps differ from LangGraph's on purpose, and the faults reported of joins.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::kit::*;

async fn ran(graph: GraphBuilder<Doc>) -> String {
    graph.build().unwrap().invoke(()).await.unwrap().log.join(" ")
}

fn with_worker(graph: GraphBuilder<Doc>, name: &'static str) -> GraphBuilder<Doc> {
    graph.worker(name, async |item: u64, cx| Ok((log(cx.task()), doc::Total(item))))
}

#[tokio::test]
async fn a_half_filled_join_is_an_error_and_does_not_leak_into_the_next_run() {
    let graph = loggers("a b j")
        .route(START, ["a", "b"], |state| state.title.clone())
        .join(["a", "b"], "j")
        .paths("j END");
    let (thread, _) = on_thread(graph);
    refused!(thread.run(doc::Title("a".into())).await, JoinIncomplete; "into `j`", "waiting for `b`");
    refused!(thread.run(doc::Title("b".into())).await, JoinIncomplete; "waiting for `a`");
}

#[tokio::test]
async fn a_held_trigger_ends_with_its_run() {
    let graph = loggers("a b d")
        .route(START, ["a", END], |state| state.title.clone())
        .paths("a b END, a d END")
        .defer("d")
        .pause_before("b");
    let (thread, _) = on_thread(graph);
    paused(thread.run(doc::Title("a".into())).await);
    assert_eq!(done(thread.run(doc::Title(END.into())).discard().await).log, ["a"]);
}

#[tokio::test]
async fn a_deferred_node_waits_for_sends_and_for_deferred_nodes_upstream() {
    let sends = with_worker(loggers("d"), "w")
        .route_many(START, ["w", "d"], |_| Goto::to("d").send("w", [1_u64, 2]));
    assert_eq!(ran(sends.defer("d").paths("d END")).await, "w[0] w[1] d");
    assert_eq!(
        ran(loggers("a z m").paths("START z m a END, START a").defer("z").defer("a")).await,
        "z m a"
    );
}

#[tokio::test]
async fn two_uneven_diamonds_each_meet_once() {
    let graph = loggers("s l1 l2 l3 d t m1 m2 m3 e")
        .paths("START s d t e END, START l1 l2 l3 d m1 m2 m3 e");
    assert_eq!(ran(graph.defer("d").defer("e")).await, "l1 s l2 l3 d m1 t m2 m3 e");
}

#[tokio::test]
async fn a_map_runs_its_collector_once_for_any_count() {
    for (count, expected) in [(0, "c"), (1, "w[0] c"), (3, "w[0] w[1] w[2] c")] {
        assert_eq!(
            ran(with_worker(loggers("c"), "w")
                .map(START, move |_| 0..count as u64, "w", "c")
                .paths("c END"))
            .await,
            expected
        );
    }
    let beside = with_worker(loggers("c x y z"), "w")
        .map(START, |_| [1_u64], "w", "c")
        .paths("c END, START x y z END");
    assert_eq!(ran(beside).await, "x w[0] c y z");
}

#[tokio::test]
async fn a_map_nested_in_a_map_collects_once_with_everything() {
    let nested = |inner: &'static str| {
        let graph = with_worker(with_worker(loggers("all"), "outer"), "inner").map(
            START,
            |_| [2_u64, 0, 1],
            "outer",
            "all",
        );
        graph.map("outer", |state| 0..state.total, "inner", inner).paths("all END")
    };
    let workers = "outer[0] outer[1] outer[2] inner[0] inner[1] inner[2]";
    assert_eq!(ran(nested("all")).await, format!("{workers} all"));
    assert_eq!(
        ran(nested("part").nodes("part", async |_, _| Ok(log("part"))).paths("part all")).await,
        format!("{workers} part all")
    );
}

#[tokio::test]
async fn a_choice_must_be_among_the_declared_targets() {
    let choose = async |targets: &[&str], goto: fn() -> Goto| {
        let graph = with_worker(loggers("next other"), "w")
            .route_many(START, targets, move |_| goto())
            .paths("next END, other END");
        graph.build().unwrap().invoke(()).await
    };
    let all = ["next", "other", "w"];
    refused!(choose(&all, || Goto::to("nxet")).await, Route; "from `START`", "`nxet`", "did you mean `next`?");
    refused!(choose(&all, || Goto::to(END)).await, Route; "`END`, which is not among");
    refused!(choose(&all, Goto::none).await, Route; "chose nothing");
    refused!(choose(&all, || Goto::to("w")).await, Route; "no argument");
    refused!(choose(&all, || Goto::none().send("w", ["text"])).await, Route; "takes a `u64`");
    refused!(choose(&all, || Goto::none().send("next", [1])).await, Route; "takes no argument");
    refused!(choose(&all, || panic!("oops")).await, Route; "panicked: oops");
    assert!(choose(&all, || Goto::none().send("w", 0..0_u64)).await.unwrap().log.is_empty());
    assert!(choose(&["next", "other", "w", END], Goto::none).await.unwrap().log.is_empty());

    let two = loggers("a b")
        .node("n", async |_, _| Ok(Goto::to("a").and("b")))
        .goto("n", ["a", "b"])
        .paths("START n, a END, b END");
    refused!(two.build().unwrap().invoke(()).await, Route; "goto_many");
}

#[tokio::test]
async fn a_call_may_commit_exactly_its_limit() {
    let graph = loggers("a b c").paths("START a b c END").build().unwrap();
    assert_eq!(graph.invoke(()).step_limit(3).await.unwrap().log.len(), 3);
    refused!(graph.invoke(()).step_limit(2).await, StepLimit; "limit of 2", "`c`");
    let laps = |laps| {
        loggers("a")
            .paths("START a")
            .route("a", ["a", END], move |s| if s.log.len() < laps { "a" } else { END })
    };
    assert!(laps(100).build().unwrap().invoke(()).await.is_ok());
    refused!(laps(101).build().unwrap().invoke(()).await, StepLimit; "100");
}

#[tokio::test]
async fn a_join_in_a_loop_counts_each_arrival_once_across_restores() {
    let graph = loggers("top a b1 b2 j")
        .paths("START top a, top b1 b2")
        .join(["a", "b2"], "j")
        .pause_before("b2");
    let (thread, _) = on_thread(
        graph.route("j", ["top", END], |state| if state.log.len() < 10 { "top" } else { END }),
    );
    paused(thread.run(()).await);
    paused(thread.fork(2).discard().await);
    paused(thread.fork(2).discard().await);
    assert_eq!(done(thread.resume().await).log.join(" "), "top a b1 b2 j top a b1 b2 j");
}

#[tokio::test]
async fn a_panic_is_that_nodes_failure() {
    let graph = Graph::<Doc>::builder()
        .node("early", |_, _| -> std::future::Ready<NodeResult> { panic!("before its future") })
        .node("late", async |_, _| -> NodeResult { panic!("inside") })
        .paths("START early END, START late END");
    refused!(graph.build().unwrap().invoke(()).await, NodeFailed; "`early` failed: panicked: before its future", "so did `late`");
}

#[tokio::test]
async fn any_error_converts_and_can_be_got_back() {
    let graph = single::<Doc, _, _>(async |_, _| -> NodeResult {
        Err(std::io::Error::other("disk").into())
    });
    let Err(Error::NodeFailed { cause, .. }) = graph.build().unwrap().invoke(()).await else {
        panic!()
    };
    assert!(cause.downcast_ref::<std::io::Error>().is_some());
    let graph =
        single::<Doc, _, _>(async |_, _| -> NodeResult { Err(anyhow::anyhow!("no model"))? });
    refused!(graph.build().unwrap().invoke(()).await, NodeFailed; "step 1: `n` failed: no model");
}

#[tokio::test]
async fn the_state_is_cloned_only_for_a_snapshot_that_is_still_held() {
    #[derive(Default)]
    struct Counted(Arc<AtomicUsize>);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            self.0.fetch_add(1, SeqCst);
            Self(self.0.clone())
        }
    }
    #[derive(State, Clone, Default)]
    struct Big {
        blob: Counted,
        #[reducer(sum)]
        n: u32,
    }
    let kept = Arc::new(Mutex::new(None::<Snapshot<Big>>));
    let graph = Graph::<Big>::builder()
        .nodes("a b c", async |_, _| Ok(big::N(1)))
        .node("keeper", async |state, cx| {
            Ok(*cx.dependency::<Arc<Mutex<Option<Snapshot<Big>>>>>()?.lock().unwrap() = Some(state))
        })
        .paths("START a, START b END, keeper c END")
        .route("a", ["keeper"], |_| "keeper");
    let state = graph.build().unwrap().provide(kept.clone()).invoke(()).await.unwrap();
    assert_eq!(
        (state.n, state.blob.0.load(SeqCst), kept.lock().unwrap().as_ref().unwrap().n),
        (3, 1, 2)
    );
}

#[test]
fn build_reports_every_wiring_fault_at_once() {
    #[derive(State, Clone, Default)]
    struct Owned {
        #[owner("ghost")]
        field: u8,
    }
    let graph = Graph::<Owned>::builder()
        .idle("review twice twice END island trap mute")
        .node("chooser", async |_, _| Ok(Goto::to(END)))
        .worker("w", async |_: u8, _| Ok(()))
        .paths("START reveiw, START twice END, island END, START trap trap, START chooser w, START mute START, END review END")
        .goto("mute", [END])
        .map(START, |_| ["text"], "w", END)
        .map(START, |_| [1], "twice", END)
        .optional("twice")
        .retry("nobody", at_once(2))
        .waive(Rule::SecondWriter, "field", " ");
    refused!(graph.build();
        "`reveiw`, which is not a node of the graph; did you mean `review`?", "two nodes are named `twice`", "`END` is reserved",
        "`island` is unreachable", "no way from `trap` to `END`", "`field` is owned by `ghost`", "nothing follows `END`", "leads to `START`",
        "`chooser` returns a `Goto`", "`mute` has `goto` targets", "cannot give the worker `w` an argument", "items of `&str`",
        "add that with `worker`", "writes no `Reports` field", "names `nobody`", "gives no reason");
    refused!(Graph::<Doc>::builder().build(); "nothing leaves `START`");
    refused!((0..5_001).fold(loggers(""), |graph, n| graph.node(n.to_string(), async |_, _| Ok(()))).build(); "limits are 5000");
}

#[tokio::test]
async fn a_join_that_has_fired_is_not_blamed_for_one_that_has_not() {
    let graph = loggers("a b first second skipped").paths("START a, START b, second END");
    let graph = graph.route("a", ["skipped", END], |_| END);
    let graph = graph.join(["a", "b"], "first").join(["first", "skipped"], "second");
    refused!(graph.build().unwrap().invoke(()).await, JoinIncomplete; "into `second`", "for `skipped`");
}
