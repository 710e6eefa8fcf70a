//! Which nodes an untrusted choice decides on, beside parallel branches, fallbacks and loops.

use crate::flows::{Builder, Claim, Nothing, assert_refused, blind, claim};
use crate::kit::*;

const DECIDED: &str = "the router of `a` -> the node `pay`";

/// After `a`, the letter picks `c` or `d`, which both lead to `then`. `pay` is privileged.
fn forked(others: &'static str, then: &'static str) -> Builder {
    let pick = |seen: Reads<claim::Letter>| ["c", "d"][seen.letter().len() % 2];
    let graph = blind(blind(Graph::builder(), "a c d pay"), others).privileged("pay");
    graph.route_reading("a", ["c", "d"], pick).edge("c", then).edge("d", then)
}

/// A map that reads nothing.
fn mapping(graph: Builder, from: &'static str, collector: &'static str) -> Builder {
    let graph = graph.worker("each", async |_: u8, _| Ok(()));
    graph.map_reading(from, |_: Nothing| [1_u8, 2], "each", collector)
}

#[test]
fn beside_another_branch_a_choice_decides_on_all_until_the_two_are_joined() {
    assert_refused(forked("b", "pay").paths("START a, START b END, pay END"), DECIDED);
    let joined = || forked("b e", "e").paths("START a, START b, pay END").join(["b", "e"], "pay");
    joined().build().unwrap();
    assert_refused(joined().edge("b", "pay"), DECIDED);
}

#[test]
fn a_map_is_another_branch_and_its_collector_joins_only_its_workers() {
    let beside = mapping(forked("m", "pay"), "m", "pay");
    assert_refused(beside.paths("START a, START m, pay END"), DECIDED);

    let both = |_: Nothing| Goto::to("a").and("fan");
    let chosen = mapping(forked("done", "pay"), "fan", "done").paths("pay END, done END");
    assert_refused(chosen.route_many_reading(START, ["a", "fan"], both), DECIDED);

    let within = mapping(forked("done sorry", "pay"), START, "done").fallback("each", "sorry");
    assert_refused(within.paths("each a, pay done END, sorry done"), DECIDED);
}

#[test]
fn a_collector_runs_whatever_its_workers_send_each_other() {
    let graph = blind(Graph::builder(), "pay")
        .worker("each", async |_: String, _| Ok(Goto::none()))
        .map_reading(START, |seen: Reads<claim::Letter>| [seen.letter().clone()], "each", "pay");
    graph.goto_many("each", ["each"]).edge("pay", END).privileged("pay").build().unwrap();
}

#[test]
fn a_deferred_node_joins_the_branches_unless_a_loop_can_let_it_go_with_another() {
    let graph = || {
        let both = |_: Reads<claim::Letter>| Goto::to("b").and("pay");
        let graph = blind(Graph::builder(), "a b pay z").paths("START a, b pay z");
        graph.route_many_reading("a", ["b", "pay"], both).defer("pay").defer("z").privileged("pay")
    };
    graph().edge("z", END).build().unwrap();
    assert_refused(graph().route_reading("z", ["a", END], |_: Nothing| END), DECIDED);
}

#[test]
fn a_failure_is_a_choice_only_if_the_run_goes_on_after_it() {
    let graph = |paths| {
        let graph = Graph::<Claim>::builder().idle("assess").fallback("assess", "sorry");
        blind(graph, "pay sorry z").privileged("pay").paths("START assess pay z END").paths(paths)
    };
    assert_refused(graph("sorry z"), "the failure of `assess` -> the node `pay`");
    graph("sorry END").build().unwrap();

    let after = forked("x sorry", "pay").fallback("x", "sorry");
    after.paths("START x a, sorry a, pay END").build().unwrap();
}

#[test]
fn in_a_loop_with_two_ways_out_a_choice_decides_on_each() {
    for (tainted, way_out) in [("p", "x"), ("q", "y")] {
        let mut graph = blind(Graph::builder(), "p q x y z").paths("START p, x z END, y z");
        for (node, targets) in [("p", ["q", "x"]), ("q", ["p", "y"])] {
            graph = match node == tainted {
                true => {
                    graph.route_reading(node, targets, move |_: Reads<claim::Letter>| targets[1])
                }
                false => graph.route_reading(node, targets, move |_: Nothing| targets[1]),
            };
        }
        assert_refused(graph.privileged(way_out), &format!("-> the node `{way_out}`"));
    }
}
