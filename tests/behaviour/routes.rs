//! Which tasks a step leads to, and what the history says of that.

use crate::kit::*;

fn with_worker(graph: GraphBuilder<Doc>, name: &'static str) -> GraphBuilder<Doc> {
    graph.worker(name, async |_: u8, cx| Ok(log(cx.task())))
}

#[tokio::test]
async fn each_step_numbers_its_sends_from_zero() {
    let graph = with_worker(Graph::builder().idle("a b"), "w").paths("START a b");
    let send = |_: &Doc| Goto::none().send("w", [1_u8, 2]);
    let graph = graph.route_many("a", ["w"], send).route_many("b", ["w"], send);
    assert_eq!(
        graph.build().unwrap().invoke(()).await.unwrap().log,
        ["w[0]", "w[1]", "w[0]", "w[1]"]
    );
}

#[tokio::test]
async fn a_map_that_is_chosen_twice_runs_once_beside_another() {
    let graph = with_worker(with_worker(Graph::builder().idle("c d"), "v"), "w")
        .route_many(START, ["first", "second"], |_| {
            Goto::none().and("first").and("second").and("first")
        })
        .map("first", |_| [1_u8], "v", "c")
        .map("second", |_| [1_u8], "w", "d");
    let state = graph.paths("c END, d END").build().unwrap().invoke(()).await.unwrap();
    assert_eq!(state.log, ["v[0]", "w[0]"]);
}

#[tokio::test]
async fn a_deferred_node_waits_for_a_collector_that_does_not_lead_to_it() {
    let graph = Graph::<Doc>::builder()
        .nodes("c d", async |_, cx| Ok(log(format!("{}{}", cx.task(), cx.step()))));
    let graph = with_worker(graph, "w").map(START, |_| [1_u8], "w", "c").defer("d");
    let state = graph.paths("START d END, c END").build().unwrap().invoke(()).await.unwrap();
    assert_eq!(state.log, ["w[0]", "c2", "d3"]);
}

#[tokio::test]
async fn the_history_lists_no_route_for_fixed_edges() {
    let graph = loggers("fixed").node("chooser", async |_, _| Ok(Goto::none().and(END)));
    let (thread, _) =
        on_thread(graph.goto("chooser", [END]).paths("START fixed END, START chooser"));
    done(thread.run(()).await);
    let routes = thread.history(1, 1).await.unwrap().remove(0).routes;
    assert_eq!(Vec::from_iter(routes.iter().map(|route| &route.from.node)), ["chooser"]);
}
