//! Read sets, private fields, and fields that last for one run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use state_core::{Change, Description};

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
struct Gate {
    release: String,
    #[reducer(append)]
    vetoes: Vec<String>,
    #[state(overwrite)]
    draft: u8,
    verdict: String,
}

fn vetoing(names: &'static str) -> GraphBuilder<Gate> {
    let decide = async |seen: Reads<(gate::Release, gate::Vetoes)>, _| {
        Ok(gate::Verdict(format!("{} has {} vetoes", seen.release(), seen.vetoes().len())))
    };
    Graph::builder()
        .nodes(names, async |_, cx| Ok(gate::Vetoes(cx.task().node)))
        .node_reading("decide", decide)
}

fn acting(graph: GraphBuilder<Gate>) -> GraphBuilder<Gate> {
    graph.node_reading("act", async |_: Reads<gate::Verdict>, _| Ok(()))
}

/// The warnings, each as its rule and its message.
fn warnings<S: State>(graph: GraphBuilder<S>) -> String {
    let audit = graph.build().unwrap().audit();
    String::from_iter(audit.warnings.iter().map(|finding| format!("{}: {finding}\n", finding.rule)))
}

#[track_caller]
fn assert_warns<S: State>(graph: GraphBuilder<S>, rule: Rule, part: &str) {
    let found = warnings(graph);
    let prefix = format!("{rule}:");
    assert!(found.lines().any(|line| line.starts_with(&prefix) && line.contains(part)), "{found}");
}

#[test]
fn h19_a_decision_before_its_evidence() {
    assert_warns(
        vetoing("a").paths("START a END, START decide END"),
        Rule::EarlyRead,
        "in the same step",
    );
    let slow = || vetoing("a b").idle("slow").paths("START a, START slow, decide END");
    let overtaken = slow().idle("slower").paths("a decide, slow slower b END");
    assert_warns(overtaken, Rule::EarlyRead, "START -> a -> decide; START -> slow -> slower -> b");
    assert_warns(vetoing("a").paths("START decide a END"), Rule::EarlyRead, "START -> decide -> a");
    let routed = vetoing("a b").paths("START a, START b decide END");
    assert_warns(
        routed.route_reading("a", [END], |_: Reads<gate::Vetoes>| END),
        Rule::EarlyRead,
        "the router after `a`",
    );

    assert_eq!(warnings(slow().paths("slow b").join(["a", "b"], "decide")), "");
    assert_eq!(warnings(slow().paths("a decide, slow b END").defer("decide")), "");
    let looping = vetoing("a").paths("START decide, a decide");
    assert_eq!(warnings(looping.route("decide", ["a", END], |_| END)), "");
}

#[test]
fn h20_a_read_of_what_nothing_has_written() {
    assert_warns(
        acting(vetoing("")).paths("START act decide END"),
        Rule::UnwrittenRead,
        "(START -> act)",
    );
    let either = acting(vetoing("")).paths("act END, decide END");
    assert_warns(
        either.route(START, ["act", "decide"], |_| "act"),
        Rule::UnwrittenRead,
        "`verdict`",
    );
    assert_eq!(warnings(acting(vetoing("")).paths("START decide act END")), "");
    let beside = acting(vetoing("").idle("wait")).paths("START decide END, START wait act END");
    assert_eq!(warnings(beside), "");
}

#[test]
fn h21_a_write_that_nothing_can_read() {
    let drafts = || {
        let draft = async |_: Reads<(), Gate>, _| Ok(gate::Draft(1));
        Graph::builder().node_reading("a", draft).node_reading("b", draft).paths("START a, b END")
    };
    assert_warns(
        drafts().paths("a b"),
        Rule::UnreadWrite,
        "`b` erases what `a` wrote to `draft` before anything can read it (START -> a -> b)",
    );
    assert_eq!(warnings(drafts().idle("look").paths("a look b")), "");
    assert_eq!(warnings(drafts().route_reading("a", ["b", END], |_: Reads<(), Gate>| END)), "");
    let maybe = drafts().node_reading("c", async |_: Reads<(), Gate>, _| Ok(None::<gate::Draft>));
    assert!(
        !warnings(maybe.paths("START b, a c END").waive(
            Rule::ParallelWriters,
            "draft",
            "no matter"
        ))
        .contains("unread_write")
    );
}

macro_rules! turns {
    ($state:ident $module:ident $(#[$option:meta])?) => {{
        #[derive(State, Clone, Debug, Default)]
        struct $state {
            #[owner(START)]
            is_checked: bool,
            #[owner("judge")]
            $(#[$option])?
            may_pay: bool,
            #[reducer(sum)]
            paid: u64,
        }
        let pay = async |seen: Reads<$module::MayPay>, _| Ok($module::Paid(u64::from(*seen.may_pay())));
        let graph = || {
            Graph::<$state>::builder()
                .node($module::owner::Judge, async |_, _| Ok($module::MayPay(true)))
                .node_reading("pay", pay)
                .route(START, ["judge", "pay"], |state| if state.is_checked { "judge" } else { "pay" })
                .paths("judge pay END")
        };
        let (thread, _) = on_thread(graph());
        done(thread.run($module::IsChecked(true)).await);
        (warnings(graph()), done(thread.run($module::IsChecked(false)).await).paid)
    }};
}

#[tokio::test]
async fn h22_last_turns_verdict() {
    let (found, paid) = turns!(Kept kept);
    assert!(
        found.starts_with("stale_read") && found.contains("(START -> pay)") && paid == 2,
        "{found}"
    );
    assert_eq!(turns!(Fresh fresh #[state(per_run)]), (String::new(), 1));
}

#[test]
fn a_writer_that_may_fail_or_write_nothing_leaves_a_stale_value() {
    let failing = acting(vetoing("")).paths("START decide act END").fallback("decide", "act");
    assert_warns(failing, Rule::StaleRead, "`act` can read `verdict`");
    let silent = Graph::builder().node("decide", async |_, _| Ok(None::<gate::Verdict>));
    assert_warns(
        acting(silent).paths("START decide act END"),
        Rule::StaleRead,
        "START -> decide -> act",
    );
}

#[tokio::test]
async fn every_kind_of_field_can_last_for_one_run() {
    fn double(field: &mut u32, _: u32) {
        *field *= 2;
    }
    #[derive(State, Clone, Debug, PartialEq)]
    struct Turn {
        #[state(per_run)]
        plain: u32,
        #[owner(START)]
        #[state(per_run)]
        given: u32,
        #[reducer(with = double)]
        #[state(per_run)]
        folded: u32,
        #[reducer(messages)]
        #[state(per_run)]
        chat: Vec<Message>,
        #[reducer(reports("n"))]
        #[state(per_run)]
        votes: Reports<u8>,
        #[reducer(append)]
        kept: Vec<u32>,
    }
    impl Default for Turn {
        fn default() -> Self {
            Self {
                plain: 7,
                given: 7,
                folded: 1,
                chat: vec![],
                votes: Reports::default(),
                kept: vec![],
            }
        }
    }
    let (thread, _) = on_thread(single(async |state: Snapshot<Turn>, _| {
        let say = turn::Chat(Message::user("hi").with_id("m"));
        Ok((
            turn::Plain(state.plain + 1),
            turn::Folded(0),
            say,
            turn::Votes(1),
            turn::Kept(state.given),
        ))
    }));
    done(thread.run((turn::Given(3), turn::Chat(Message::user("old")))).await);
    let state = done(thread.run(()).await);
    assert_eq!(
        (state.plain, state.folded, state.chat.len(), &state.kept[..]),
        (8, 2, 1, &[3, 7][..])
    );
    assert!(state.votes.complete().is_ok() && state == thread.state().await.unwrap());
    let reset = &thread.history(2, 1).await.unwrap()[0].effects[0];
    assert_eq!(
        (&*reset.field, &*reset.by.node, &reset.change),
        ("plain", START, &Change::Reset(json!(7)))
    );
    thread.edit("ana", START, ()).await.unwrap();
    assert_eq!(thread.state().await.unwrap().plain, 8);
}

#[tokio::test]
async fn h23_another_node_reads_a_specialists_notes() {
    #[derive(State, Clone, Default)]
    struct Clinic {
        #[state(readers("doctor"))]
        notes: String,
        bill: usize,
    }
    let doctor = async |seen: Reads<clinic::Notes>, _| Ok(clinic::Bill(seen.notes().len()));
    let clinic =
        || Graph::builder().node_reading(clinic::owner::Doctor, doctor).paths("START doctor clerk");
    let clerk = || clinic().node_reading("clerk", async |_: Reads<clinic::Bill>, _| Ok(()));
    refused!(clinic().idle("clerk").paths("clerk END").build(); "only `doctor` may read `notes`", "open to `clerk`", "`Reads<..>`");
    refused!(clerk().route("clerk", [END], |_| END).build(); "a router or map after `clerk`");
    refused!(Graph::<Clinic>::builder().idle("nurse").paths("START nurse END").build(); "`notes` may be read by `doctor`");
    let graph = clerk().paths("clerk END").route("doctor", [END], |_| END).build().unwrap();
    assert_eq!(graph.invoke(clinic::Notes("flu".into())).await.unwrap().bill, 3);
}

#[tokio::test]
async fn a_decisions_evidence_is_what_it_read() {
    let graph = vetoing("a").paths("START a decide END");
    let description: Description = serde_json::from_value(json!(graph.description())).unwrap();
    assert_eq!(description.audit().fields[1].readers, ["decide"]);
    assert_eq!(description.mermaid().matches("stroke:#9333ea").count(), 2);
    let (thread, _) = on_thread(graph);
    done(thread.run((gate::Release("2.4".into()), gate::Draft(1))).await);
    thread.prune(2).await.unwrap();
    assert_eq!(thread.evidence(1, "a").await.unwrap(), None);
    for keep in [2, 1] {
        thread.prune(keep).await.unwrap();
        let evidence = thread.evidence(2, "decide").await.unwrap();
        assert_eq!(json!(evidence), json!({ "release": "2.4", "vetoes": ["a"] }));
    }
    refused!(thread.evidence(1, "decide").await, NotFound; "step 1");
}

#[tokio::test]
async fn reading_copies_nothing_and_a_router_copies_only_a_fold_that_it_reads() {
    static COPIES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Default)]
    struct Counted(Vec<u32>);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            COPIES.fetch_add(1, SeqCst);
            Self(self.0.clone())
        }
    }
    fn push(field: &mut Counted, item: u32) {
        field.0.push(item);
    }
    #[derive(State, Clone, Default)]
    struct Heap {
        #[reducer(with = push, write = u32)]
        items: Counted,
        #[reducer(sum)]
        own: u32,
    }
    let graph = Graph::builder()
        .worker("w", async |item: u32, _| Ok((heap::Items(item), heap::Own(1))))
        .node_reading("count", async |seen: Reads<heap::Items>, _| {
            Ok(heap::Own(seen.items().0.len() as u32))
        })
        .map(START, |_| 0..100_u32, "w", "count")
        .route_reading(
            "w",
            [END],
            |seen: Reads<heap::Own>| if *seen.own() == 1 { END } else { "wrong" },
        )
        .paths("count END");
    assert_eq!(
        (graph.build().unwrap().invoke(()).await.unwrap().own, COPIES.load(SeqCst)),
        (200, 1)
    );
}

#[tokio::test]
async fn a_router_or_a_goto_chooses_between_a_map_and_a_node() {
    let choice = |graph: GraphBuilder<Doc>| {
        graph
            .nodes("short sum", async |_, cx| Ok(doc::Title(cx.task().node)))
            .worker("w", async |item: u64, _| Ok(doc::Total(item)))
            .map_reading("each", |seen: Reads<doc::Count>| 1..*seen.count(), "w", "sum")
            .paths("short END, sum END")
    };
    let routed = || {
        choice(Graph::builder())
            .route(START, ["each", "short"], |state| if state.count > 0 { "each" } else { "short" })
    };
    for (count, title, total, steps) in [(0, "short", 0, 2), (1, "sum", 0, 2), (4, "sum", 6, 3)] {
        let (thread, _) = on_thread(routed());
        let state = done(thread.run(doc::Count(count)).await);
        assert_eq!(
            (&*state.title, state.total, thread.info().await.unwrap().steps.end),
            (title, total, steps)
        );
    }
    // The map sees the writes of the task that chose it, even when that result was saved.
    let going = Graph::builder().node("n", async |_, _| Ok((doc::Count(3), Goto::to("each"))));
    let going = going.node("ask", async |_, cx| Ok(log(cx.ask::<u8>("k", "?").await?)));
    let (thread, _) =
        on_thread(choice(going).goto("n", ["each", "short"]).paths("START n, START ask END"));
    paused(thread.run(()).await);
    reply(&thread, Answer::value("ana", 1_u8)).await;
    assert_eq!(done(thread.resume().await).total, 3);

    refused!(choice(Graph::builder()).route_many(START, ["each", "short"], |_| Goto::none()).build(); "`title`");
    refused!(routed().paths("short each").build(); "`each` names a map and not a node");
    refused!(routed().map("each", |_| [1_u64], "w", "sum").build(); "`each` has a map declared twice");
    refused!(choice(Graph::builder()).paths("START short").build(); "the map starts at `each`");
}

#[tokio::test]
async fn a_result_from_before_a_deploy_has_no_evidence() {
    let threads = Threads::in_memory();
    let deploy = |graph: GraphBuilder<Doc>| {
        let graph = graph.node("ask", async |_, cx| Ok(doc::Total(cx.ask("k", "?").await?)));
        graph.paths("START n END, START ask END").build().unwrap().thread(&threads, "t")
    };
    let old = deploy(Graph::builder().node_reading("n", async |_: Reads<doc::Count>, _| Ok(())));
    paused(old.run(()).await);
    reply(&old, Answer::value("ana", 1_u64)).await;
    let new = deploy(Graph::builder().node_reading("n", async |_: Reads<doc::Title>, _| Ok(())));
    done(new.resume().await);
    assert_eq!(new.evidence(2, "n").await.unwrap(), None);
}
