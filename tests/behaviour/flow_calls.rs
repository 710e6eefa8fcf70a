//! Labels where a node uses tools or subgraphs, which `build()` may not have been told of.

use state_core::extend::Access;
use state_core::{FlowMark, Label};

use crate::flows::{Bank, Builder, Claim, Nothing, assert_refused, bank, blind, claim, referring};
use crate::kit::*;

/// `send` uses a tool with this mark, and reads what `check` has written.
fn using(mark: FlowMark) -> GraphBuilder<Bank> {
    let send = move |_: Reads<bank::Granted>, cx: NodeContext| {
        let checked = cx.check_flow("the tool `mail`", std::slice::from_ref(&mark));
        async { Ok(checked?) }
    };
    Graph::builder()
        .node_reading(bank::owner::Check, async |_: Reads<(), Bank>, _| Ok(bank::Granted(1)))
        .node_reading("send", send)
        .paths("START check send END")
}

async fn run<S: State>(graph: GraphBuilder<S>) -> Result<S, Error> {
    graph.build().unwrap().invoke(()).await
}

#[tokio::test]
async fn a_tool_that_build_has_not_seen_is_held_to_the_marks_of_its_node() {
    let disclosing = || using(FlowMark::Sink(Label::Secret));
    run(disclosing()).await.unwrap();
    refused!(run(disclosing().secret("check")).await; "the tool `mail`, which sends outside");

    let privileged = || using(FlowMark::Sink(Label::Untrusted));
    run(privileged().privileged("send")).await.unwrap();
    refused!(run(privileged()).await; "mark the node `privileged`");

    let secret = || using(FlowMark::Source(Label::Secret));
    run(secret().secret("send")).await.unwrap();
    refused!(run(secret()).await; "mark the node `secret`");

    let untrusted = || using(FlowMark::Source(Label::Untrusted));
    run(untrusted().discloses("check")).await.unwrap();
    refused!(run(untrusted().privileged("check")).await; "mark the node `untrusted`");
}

#[tokio::test]
async fn a_subgraph_that_is_not_declared_runs_only_if_no_label_is_at_stake() {
    let calling = |inner: &Graph<Bank>| referring(inner).edge("refer", END);
    let mailing = bank().discloses("send").build().unwrap();
    run(calling(&mailing)).await.unwrap();
    run(calling(&mailing).secret("refer").redacts("refer", "it sends a length")).await.unwrap();
    let other = bank().build().unwrap();
    refused!(run(calling(&mailing).secret("refer").subgraph("refer", &other)).await; "sends outside");

    // Its error can hold the secret, though no field does.
    let knowing = bank().secret("send").build().unwrap();
    refused!(run(calling(&knowing)).await; "brings in a secret");

    let remembering = other.clone().with_memory("m");
    run(calling(&remembering)).await.unwrap();
    let declared_without = calling(&remembering).subgraph("refer", &other);
    refused!(run(declared_without.secret("refer")).await; "has a memory");
}

#[test]
fn the_path_through_a_memory_leaves_out_the_sinks_of_its_subgraph() {
    let inner = bank().privileged("send").build().unwrap().with_memory("m");
    let graph = blind(referring(&inner), "pay").privileged("pay").paths("refer pay END");
    assert_refused(
        graph.subgraph("refer", &inner).subgraph("pay", &inner),
        "the node `refer` -> the memory of its subgraph -> the node `pay`",
    );
}

/// Of the worker's two tools, `look` reads the card and `ask` writes the log.
fn with_tools() -> Builder {
    let tools = [
        ("look".into(), Access::default().reading::<claim::Card, String>(), vec![]),
        ("ask".into(), Access::default().writing::<claim::Log, String>(), vec![]),
    ];
    let body = async |_: u8, _, _| Ok((Update::<Claim>::new(), None));
    let graph =
        Graph::builder().tool_worker("tools", &Access::default(), &tools, body, |lost, _| lost);
    let graph = graph.node_reading("mail", async |_: Reads<claim::Log>, _| Ok(()));
    graph.map_reading(START, |_: Nothing| [1_u8], "tools", "mail").edge("mail", END)
}

#[test]
fn a_tools_subgraph_gets_only_what_that_tool_has_and_gives_only_what_it_returns() {
    let mailing = bank().discloses("send").build().unwrap();
    with_tools().tool_subgraph("tools", "ask", &mailing, &[]).build().unwrap();
    assert_refused(with_tools().tool_subgraph("tools", "look", &mailing, &[]), "`send` in `Bank`");

    let vault = bank().secret("check").build().unwrap();
    let asking =
        |fields| with_tools().discloses("mail").tool_subgraph("tools", "ask", &vault, fields);
    asking(&["asked"]).build().unwrap();
    assert_refused(asking(&["granted"]), "`granted` in `Bank`");

    assert_refused(with_tools().discloses("ask"), "mark a tool by its own methods");
}
