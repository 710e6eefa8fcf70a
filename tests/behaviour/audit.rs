//! What `build()` accepts and refuses, the audit's warnings, and the diagrams.

use crate::kit::*;

fn plain(names: &'static str) -> GraphBuilder<Doc> {
    Graph::builder().nodes(names, async |_, _| Ok(doc::Title(String::new())))
}

fn overwriting(names: &'static str) -> GraphBuilder<Doc> {
    Graph::builder().nodes(names, async |_, _| Ok(doc::Count(1)))
}

fn one_of(graph: GraphBuilder<Doc>, from: &str, targets: &[&'static str]) -> GraphBuilder<Doc> {
    let first = targets[0];
    graph.route(from, targets, move |_| first)
}

fn mapped(
    graph: GraphBuilder<Doc>,
    from: &str,
    worker: &'static str,
    collector: &str,
) -> GraphBuilder<Doc> {
    graph.worker(worker, async |_: u8, _| Ok(log(""))).map(from, |_| [1_u8], worker, collector)
}

fn found(graph: &GraphBuilder<Doc>) -> Vec<(Rule, String)> {
    let audit = graph.description().audit();
    audit
        .errors
        .iter()
        .chain(&audit.warnings)
        .map(|finding| (finding.rule, finding.nodes.join(" ")))
        .collect()
}

#[test]
fn ordinary_patterns_are_clean_with_no_waiver() {
    let patterns = [
        ("exclusive branches", one_of(plain("a b"), START, &["a", "b"]).paths("a END, b END")),
        (
            "a choice after an uneven join",
            one_of(plain("a b").idle("x y1 y2 j"), "j", &["a", "b"])
                .paths("START x, START y1 y2, a END, b END")
                .join(["x", "y2"], "j"),
        ),
        (
            "a choice after even edges",
            one_of(plain("a b").idle("x y j"), "j", &["a", "b"])
                .paths("START x j, START y j, a END, b END"),
        ),
        (
            "a choice after a deferral",
            one_of(plain("a b").idle("x y j"), "j", &["a", "b"])
                .paths("START x y j, START j, a END, b END")
                .defer("j"),
        ),
        (
            "a choice after a map",
            one_of(mapped(plain("a b").idle("c"), START, "w", "c"), "c", &["a", "b"])
                .paths("a END, b END"),
        ),
        (
            "two exits of a loop",
            one_of(plain("a b").idle("draft critic"), "critic", &["draft", "a", "b"])
                .paths("START draft critic, a END, b END"),
        ),
        (
            "escalation",
            one_of(
                one_of(plain("human answer").idle("bot"), START, &["human", "bot"]),
                "bot",
                &["human", "answer"],
            )
            .paths("human END, answer END"),
        ),
        ("a fallback", plain("a b").paths("START a END, b END").fallback("a", "b")),
        (
            "a join in a loop",
            one_of(overwriting("top y2 j").idle("x y1"), "j", &["top", END])
                .paths("START top x, top y1 y2")
                .join(["x", "y2"], "j"),
        ),
        (
            "a loop back to parallel nodes",
            one_of(loggers("a b m again"), "m", &["again", END])
                .paths("START a m, START b m, again a, again b"),
        ),
        (
            "a loop back to joined nodes",
            one_of(loggers("a b m again"), "m", &["again", END])
                .paths("START a, START b, again a, again b")
                .join(["a", "b"], "m"),
        ),
        (
            "nested maps",
            mapped(
                mapped(overwriting("part all"), START, "outer", "all"),
                "outer",
                "inner",
                "part",
            )
            .paths("part all END"),
        ),
        (
            "a map beside a deferral",
            mapped(overwriting("c d"), START, "w", "c").paths("START d END, c d").defer("d"),
        ),
    ];
    for (name, graph) in patterns {
        assert_eq!(found(&graph), [], "{name}");
    }
}

#[test]
fn writers_that_can_meet_are_refused() {
    let (parallel, second) = (Rule::ParallelWriters, Rule::SecondWriter);
    let cases = [
        (overwriting("a b").idle("x y").paths("START x a END, START y b END"), parallel, "a b"),
        (
            overwriting("a b")
                .route_many(START, ["a", "b"], |_| Goto::to("a"))
                .paths("a END, b END"),
            parallel,
            "a b",
        ),
        (
            overwriting("a b").paths("START a END, START b END").defer("a").defer("b"),
            parallel,
            "a b",
        ),
        (
            one_of(one_of(overwriting("a b"), START, &["a", END]), START, &["b", END])
                .paths("a END, b END"),
            parallel,
            "a b",
        ),
        (
            one_of(plain("a b").idle("boss"), "boss", &["a", "b", END])
                .paths("START boss, a boss, b boss"),
            second,
            "a b",
        ),
        (plain("a b").idle("x").paths("START a END, START x b END"), second, "a b"),
        (single(async |_, _| Ok((doc::Count(1), doc::Count(2)))), parallel, "n"),
    ];
    for (graph, rule, nodes) in cases {
        assert_eq!(found(&graph)[0], (rule, nodes.into()));
        assert!(graph.build().is_err());
    }
    let twice = one_of(plain("a b").idle("x r"), "r", &["a", "b"])
        .paths("START r, START x r, a END, b END");
    assert!(found(&twice).contains(&(second, "a b".into())));
}

#[test]
fn a_reset_beside_a_write_is_refused() {
    #[derive(State, Clone, Default)]
    struct Pile {
        #[reducer(append)]
        #[state(reset_by = "clear")]
        items: Vec<u8>,
    }
    let graph = || {
        Graph::<Pile>::builder()
            .node(pile::owner::Clear, async |_, _| Ok(pile::reset::Items))
            .node("add", async |_, _| Ok(pile::Items(1)))
    };
    refused!(graph().paths("START clear END, START add END").build(); "`clear` can clear `items` in the step in which `add` writes it");
    assert!(graph().paths("START clear add END").build().is_ok());
}

#[tokio::test]
async fn a_waiver_covers_one_rule_on_one_field_and_the_commit_still_checks() {
    let graph = || overwriting("a b").paths("START a END, START b END");
    refused!(graph().waive(Rule::SecondWriter, "count", "why").waive(Rule::ParallelWriters, "title", "why").build(); "`count`");
    refused!(graph().waive(Rule::Wiring, "count", "why").waive(Rule::RunsTwice, "cuont", "why").build(); "cannot be granted", "names no field");
    let waived =
        graph().waive(Rule::ParallelWriters, "count", "only one is ever set").build().unwrap();
    assert!(
        waived.audit().is_clean()
            && waived.audit().to_string().contains("(waived: only one is ever set)")
    );
    refused!(waived.invoke(()).await, Conflict; "`count`");
}

#[test]
fn each_warning_names_its_nodes() {
    let put = |names| {
        Graph::<Doc>::builder()
            .nodes(names, async |_, _| Ok(doc::Notes(String::new(), String::new())))
    };
    let cases = [
        (single(async |_, _| Ok(Update::new())), Rule::UntypedNode, "n"),
        (single(async |_, _| Ok(vec![doc::Count(1)])), Rule::RepeatedWrite, "n"),
        (loggers("x y m z").paths("START x m z END, START m, START y END"), Rule::RunsTwice, "m x"),
        (
            loggers("x")
                .node("n", async |_, _| Ok(Goto::to(END)))
                .goto("n", [END])
                .paths("START n x END"),
            Rule::GotoBesideEdge,
            "n",
        ),
        (
            loggers("c")
                .worker("w", async |_: u8, _| Ok(()))
                .route_many(START, ["w"], |_| Goto::none())
                .paths("w c END"),
            Rule::SendWithoutCollector,
            "w",
        ),
        (
            overwriting("a b").idle("x").paths("START a END, START x b END"),
            Rule::UnorderedWriters,
            "a b",
        ),
        (put("a b").idle("x").paths("START a END, START x b END"), Rule::UnorderedWriters, "a b"),
        (put("a b").paths("START a END, START b END").defer("b"), Rule::UnorderedWriters, "a b"),
        (
            one_of(put("a b").idle("top x j"), "j", &["top", END])
                .paths("START top a, top x b")
                .join(["a", "b"], "j"),
            Rule::UnorderedWriters,
            "a b",
        ),
        (
            one_of(loggers("top a b m z"), "z", &["top", END]).paths("START top a b m z, top m"),
            Rule::RunsTwice,
            "m a",
        ),
        (loggers("d m").paths("START d m END, START m").defer("d"), Rule::RunsTwice, "m d"),
        (
            loggers("a b m").paths("START a, START b, START m END").join(["a", "b"], "m"),
            Rule::RunsTwice,
            "m a",
        ),
        (mapped(loggers("c m"), START, "w", "c").paths("c m END, START m"), Rule::RunsTwice, "m c"),
        (
            mapped(loggers("c x y"), START, "w", "c").paths("START x y c END"),
            Rule::RunsTwice,
            "c x",
        ),
    ];
    for (graph, rule, nodes) in cases {
        assert_eq!(found(&graph), [(rule, nodes.into())]);
        assert!(graph.build().is_ok());
    }
    assert_eq!(found(&put("a b").paths("START a END, START b END")), []);
    assert_eq!(found(&put("a b").paths("START a b END")), []);
}

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(append)]
    findings: Vec<u8>,
    #[owner("writer")]
    decision: u8,
}

fn silent_gate() -> Graph<Gate> {
    Graph::builder()
        .nodes("a b", async |_, _| Ok(gate::Findings(1)))
        .idle("writer")
        .paths("START a writer END, START b writer")
        .build()
        .unwrap()
}

#[test]
fn the_audit_is_a_table_and_json() {
    let audit = silent_gate().audit();
    let table = "field     merge   owner   writers\nfindings  append  -       START, a, b\ndecision  owned   writer  -\n\nwarning [silent_owner]: `decision` counts on `writer`";
    assert!(audit.to_string().starts_with(table), "{audit}");
    assert_eq!(
        json!(audit)["fields"][0],
        json!({ "name": "findings", "merge": "append", "owner": null, "input": true, "writers": ["a", "b"] })
    );
    let description: state_core::Description =
        serde_json::from_value(json!(silent_gate().description())).unwrap();
    assert_eq!(description.audit(), audit);
    let writer =
        Graph::<Gate>::builder().node(gate::owner::Writer, async |_, _| Ok(gate::Decision(1)));
    writer.paths("START writer END").build().unwrap().audit().assert_clean();
}

#[test]
#[should_panic = "silent_owner"]
fn one_line_fails_on_a_warning() {
    silent_gate().audit().assert_clean();
}

#[test]
fn diagrams_show_writes_and_faults_and_keep_names_as_text() {
    let (safe, broken) = (silent_gate(), plain("a b").paths("START a END, START b END"));
    for (safe, broken) in [
        (safe.description().dot(), broken.description().dot()),
        (safe.description().mermaid(), broken.description().mermaid()),
    ] {
        assert!(
            safe.contains("owner") && safe.contains("gather") && !safe.contains("#dc2626"),
            "{safe}"
        );
        assert!(broken.contains("error") && broken.contains("#dc2626"), "{broken}");
    }
    let awkward = loggers("").node("\"]; <b>\\\n", async |_, _| Ok(()));
    assert!(awkward.description().dot().contains(r#"label="\"]; <b>\\\\n""#));
    assert!(awkward.description().mermaid().contains("(\"#34;#93;#59; #60;b#62;#92;#92;n\")"));
}

#[test]
fn a_long_way_to_a_writer_is_shown_by_its_ends() {
    let graph =
        plain("x y").idle("a b c d e f g h i").paths("START a b c d e f g h x y END, a i END");
    refused!(graph.build(); "START -> a -> b -> c -> d -> e -> f -> g -> h -> x; START -> a -> b -> c -> ... -> g -> h -> x -> y)");
}

#[test]
fn a_graph_past_the_limits_is_refused() {
    let is_too_large = |graph: GraphBuilder<Doc>| {
        graph
            .build()
            .is_err_and(|error| error.to_string().contains("the limits are 5000 and 50000"))
    };
    let nodes = |count| (0..count).fold(Graph::builder(), |graph, _| graph.idle("n"));
    assert_eq!([5_000, 5_001, 5_002].map(|count| is_too_large(nodes(count))), [false, true, true]);
    let links = |sources| nodes(1).paths("START n END").join(vec![START; sources], "n");
    assert_eq!(
        [49_998, 49_999, 50_000].map(|count| is_too_large(links(count))),
        [false, true, true]
    );
}

#[test]
fn a_fallback_may_lead_where_the_nodes_edge_does() {
    loggers("a b").paths("START a b END").fallback("a", "b").build().unwrap();
    refused!(loggers("a b").paths("START a, b END").fallback("a", "b").build(); "no way from `a`");
}

/// Adds so many ways to go that no search can try them all.
fn with_many_choices(graph: GraphBuilder<Doc>) -> GraphBuilder<Doc> {
    const NAMES: &str = "c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6 d7 d8 d9";
    let graph = NAMES.split(' ').fold(graph.idle(NAMES), |graph, name| graph.edge(name, END));
    graph.route_many(START, NAMES.split(' '), |_| Goto::to("c0"))
}

#[test]
fn a_join_before_a_deferred_node_builds_in_a_graph_of_any_size() {
    let graph = || {
        overwriting("merge last")
            .idle("a b")
            .join(["a", "b"], "merge")
            .paths("START a last END, START b, merge last")
    };
    graph().defer("last").build().unwrap();
    with_many_choices(graph()).defer("last").build().unwrap();
    refused!(with_many_choices(graph()).build(); "`last` and `merge`");
}

#[test]
fn layers_of_joins_that_share_their_sources_are_still_checked() {
    const WIDTH: usize = 20;
    let name = |layer: usize, at: usize| format!("n{layer}.{}", at % WIDTH);
    let layers = |writers: [(usize, usize); 2]| {
        let nodes = (0..20).flat_map(|layer| (0..WIDTH).map(move |at| (layer, at)));
        nodes.fold(Graph::<Doc>::builder(), |graph, (layer, at)| {
            let graph = match writers.contains(&(layer, at)) {
                true => graph.node(name(layer, at), async |_, _| Ok(doc::Count(1))),
                false => graph.node(name(layer, at), async |_, _| Ok(())),
            };
            match layer.checked_sub(1) {
                Some(before) => {
                    graph.join((1..WIDTH).map(|other| name(before, at + other)), name(layer, at))
                }
                None => graph.edge(START, name(layer, at)),
            }
            .edge(name(layer, at), END)
        })
    };
    with_many_choices(layers([(18, 0), (19, 0)])).build().unwrap();
    refused!(with_many_choices(layers([(19, 0), (19, 1)])).build(); "in the same step");
}

#[test]
fn a_mermaid_chart_stays_within_what_mermaid_draws() {
    let chain = |nodes: usize| {
        let graph = (0..nodes).fold(Graph::<Doc>::builder().edge(START, "0"), |graph, at| {
            let next = if at + 1 < nodes { (at + 1).to_string() } else { END.into() };
            graph.node(at.to_string(), async |_, _| Ok(log(""))).edge(at.to_string(), next)
        });
        let chart = graph.description().mermaid();
        (chart.matches("->").count(), chart.contains("at most 500 edges"))
    };
    assert_eq!(
        [249, 250, 499, 500].map(chain),
        [(499, false), (251, true), (500, true), (0, true)]
    );
}

#[test]
fn a_diff_says_whose_rights_have_widened_and_follows_renames() {
    #[derive(State, Clone, Default)]
    struct Old {
        #[reducer(append)]
        #[state(writers("a"), readers("a"))]
        notes: Vec<u8>,
        #[state(required)]
        amount: u8,
    }
    #[derive(State, Clone, Default)]
    struct New {
        #[reducer(append)]
        #[state(writers("b", START), readers("b"))]
        remarks: Vec<u8>,
        #[owner(START)]
        amount: u8,
    }
    let old = Graph::<Old>::builder()
        .node_reading(old::owner::A, async |_: Reads<old::Notes>, _| Ok(old::Notes(1)));
    let new = Graph::<New>::builder()
        .node_reading(new::owner::B, async |_: Reads<(new::Remarks, new::Amount)>, _| Ok(()))
        .migrate(state_core::Migration::rename_field("notes", "remarks"))
        .migrate(state_core::Migration::rename_node("a", "b"));
    let changes = old.description().diff(new.description());
    let expected = [
        (true, "`b` now reads `amount`"),
        (true, "`amount` is no longer required of the input"),
        (true, "the input may now write `remarks`"),
        (false, "not every node may write `amount` now"),
        (false, "`amount` goes from `plain` to `owned`"),
        (false, "`b` no longer writes `remarks`"),
    ];
    assert_eq!(
        Vec::from_iter(changes.iter().map(|change| (change.widens, &*change.message))),
        expected
    );
    assert_eq!(new.description().diff(new.description()), []);
}

#[test]
fn a_looser_rule_on_a_field_is_a_wider_right() {
    let graph = |field: Value| -> state_core::Description {
        serde_json::from_value(json!({ "state": "S", "fields": [field], "nodes": [], "links": [] }))
            .unwrap()
    };
    let pairs = [
        (json!({ "name": "x", "merge": "append" }), json!({ "name": "x", "merge": "by_id" })),
        (json!({ "name": "x", "merge": "plain" }), json!({ "name": "x", "merge": "overwrite" })),
        (
            json!({ "name": "x", "merge": "plain", "per_run": true }),
            json!({ "name": "x", "merge": "plain" }),
        ),
    ];
    for (old, new) in pairs.map(|(old, new)| (graph(old), graph(new))) {
        assert!(old.diff(&new)[0].widens && !new.diff(&old)[0].widens, "{:?}", old.diff(&new));
    }
    let reports =
        |from: &[&str]| graph(json!({ "name": "x", "merge": "reports", "reporters": from }));
    assert!(reports(&["a", "b"]).diff(&reports(&["a"]))[0].widens);
}
