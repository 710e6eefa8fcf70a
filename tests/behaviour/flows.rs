//! Labels: where `build()` lets them go, and what a run checks beside.

use std::collections::BTreeSet;

use state_core::{Label, Reports};

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
pub struct Claim {
    #[state(untrusted)]
    pub letter: String,
    #[state(secret)]
    pub card: String,
    #[state(overwrite)]
    pub cents: u64,
    #[reducer(append)]
    pub log: Vec<String>,
}

pub type Builder = GraphBuilder<Claim>;
pub type Nothing = Reads<(), Claim>;

/// Nodes that read and write nothing.
pub fn blind(graph: Builder, names: &'static str) -> Builder {
    names
        .split_whitespace()
        .fold(graph, |graph, name| graph.node_reading(name, async |_: Nothing, _| Ok(())))
}

/// `assess` makes `cents` of the letter, and the privileged `pay` reads that.
fn claims() -> Builder {
    Graph::builder()
        .node_reading("assess", async |seen: Reads<claim::Letter>, _| {
            Ok(claim::Cents(seen.letter().parse()?))
        })
        .node_reading("pay", async |seen: Reads<claim::Cents>, _| {
            Ok(claim::Log(format!("paid {}", seen.cents())))
        })
        .privileged("pay")
}

/// The privileged `pay` reads nothing, and the letter picks between two targets after `START`.
fn routed(names: &'static str, targets: [&'static str; 2]) -> Builder {
    let pick = move |seen: Reads<claim::Letter>| targets[seen.letter().len() % 2];
    blind(Graph::builder(), names).privileged("pay").route_reading(START, targets, pick)
}

#[track_caller]
pub fn assert_refused<S: State>(graph: GraphBuilder<S>, path: &str) {
    let error = graph.build().unwrap_err().to_string();
    assert!(error.contains(path), "{error}");
}

#[test]
fn the_error_has_the_whole_path_and_the_ways_to_cut_it() {
    let error = claims().paths("START assess pay END").build().unwrap_err();
    assert_eq!((error.findings.len(), error.findings[0].rule), (1, Rule::UntrustedFlow));
    assert_eq!(
        error.findings[0].message,
        "untrusted text can reach the node `pay`, which is privileged: the field `letter` -> the node `assess` -> \
         the field `cents` -> the node `pay`. To cut the path, take a field on it out of its reader's read set; or \
         mark a node or a tool on it that checks what it passes on with `vouches`; or, so that a person approves \
         each call, have the node act only through `redeem`, and mark it `gated`"
    );
}

#[test]
fn a_clearance_cuts_only_its_own_label_and_is_listed() {
    let graph = || claims().paths("START assess pay END");
    let audit = graph().vouches("assess", "it is a number").build().unwrap().audit();
    assert!(
        audit
            .to_string()
            .contains("untrusted: `letter`\n\nsecret: `card`\n\n`assess` vouches: it is a number"),
        "{audit}"
    );
    assert_refused(graph().redacts("assess", "no"), "`cents` -> the node `pay`");
    assert_refused(graph().vouches("pay", "it is the sink"), "`cents` -> the node `pay`");
    assert_refused(graph().vouches("assess", " "), "`assess` vouches and gives no reason");
    assert_refused(
        graph().waive(Rule::UntrustedFlow, "pay", "fine"),
        "cannot be granted; say which node `vouches`",
    );
    assert_refused(graph().discloses("asess"), "not a node of the graph; did you mean `assess`?");
}

#[test]
fn a_label_gets_to_the_next_run_and_through_the_whole_state() {
    assert_refused(claims().paths("START pay assess END"), "`cents` -> the node `pay`");
    let whole = || Graph::<Claim>::builder().idle("mail").paths("START mail END");
    assert_refused(
        whole().discloses("mail"),
        "the field `card` -> the whole state -> the node `mail`",
    );
    let untyped = Graph::builder()
        .node_reading("copy", async |_: Reads<claim::Card>, _| Ok(Update::<Claim>::new()));
    let graph =
        untyped.node_reading("mail", async |_: Reads<claim::Log>, _| Ok(())).discloses("mail");
    assert_refused(
        graph.paths("START copy mail END"),
        "the node `copy` -> the field `log` -> the node `mail`",
    );
}

#[test]
fn a_choice_reaches_as_far_as_its_ways_differ() {
    assert_refused(
        routed("pay", ["pay", END]).edge("pay", END),
        "the router of `START` -> the node `pay`",
    );
    assert_refused(
        routed("a pay", ["a", END]).paths("a pay END"),
        "the router of `START` -> the node `pay`",
    );
    assert_refused(
        routed("a pay", ["a", END]).paths("a pay END").vouches("a", "it writes nothing"),
        "the node `pay`",
    );
    routed("a b pay", ["a", "b"]).paths("a pay END, b pay").build().unwrap();
    // It runs twice if both are chosen.
    let both = |_: Reads<claim::Letter>| Goto::to("a").and("pay");
    let graph = || {
        blind(Graph::builder(), "a pay")
            .privileged("pay")
            .route_many_reading(START, ["a", "pay"], both)
            .paths("a pay END")
    };
    assert_refused(graph(), "the node `pay`");
    graph().defer("pay").build().unwrap();

    let goto = Graph::builder()
        .node_reading("pick", async |_: Reads<claim::Letter>, _| Ok(Goto::to("pay")));
    let goto = blind(goto, "pay")
        .privileged("pay")
        .goto("pick", ["pay", END])
        .paths("START pick, pay END");
    assert_refused(goto, "the node `pick` -> the goto of `pick` -> the node `pay`");
}

#[test]
fn a_label_travels_in_sends_errors_and_reports() {
    let lines = |seen: Reads<claim::Letter>| [seen.letter().clone()];
    let mapped = || {
        blind(Graph::builder(), "done")
            .worker("each", async |_: String, _| Ok(()))
            .map_reading(START, lines, "each", "done")
            .edge("done", END)
    };
    assert_refused(mapped().privileged("each"), "the map of `START` -> the node `each`");
    mapped().privileged("done").build().unwrap();

    let failing = || {
        blind(claims(), "sorry")
            .paths("START assess pay END, sorry END")
            .vouches("assess", "it is a number")
            .fallback("assess", "sorry")
    };
    failing().build().unwrap();
    assert_refused(
        failing().privileged("sorry"),
        "the node `assess` -> its error, which no mark clears -> the node `sorry`",
    );

    #[derive(State, Clone, Default)]
    struct Poll {
        #[reducer(reports("fetch"))]
        pages: Reports<u8>,
    }
    let graph = Graph::<Poll>::builder()
        .node("fetch", async |_, _| Ok(poll::Pages(1)))
        .idle("pay")
        .paths("START fetch pay END");
    let graph = graph.untrusted("fetch").vouches("fetch", "it is a number").privileged("pay");
    assert_refused(graph.optional("fetch"), "which no mark clears -> the field `pages`");
}

#[test]
fn a_part_and_a_state_that_is_held_keep_their_labels() {
    #[derive(State, Clone, Default, Serialize, Deserialize)]
    struct Card {
        #[state(secret)]
        number: String,
    }
    #[derive(State, Clone, Default)]
    struct Wallet {
        #[state(part)]
        first: Card,
        others: Vec<Card>,
        name: String,
    }
    let secrets = Vec::from_iter(
        Wallet::MANIFEST.fields.iter().filter(|field| field.secret).map(|field| field.name),
    );
    assert_eq!(secrets, ["others", "first.number"]);
}

#[derive(State, Clone, Debug, Default)]
pub struct Bank {
    pub asked: u64,
    #[owner("check")]
    pub granted: u64,
}

pub fn bank() -> GraphBuilder<Bank> {
    Graph::builder()
        .node_reading(bank::owner::Check, async |seen: Reads<bank::Asked>, _| {
            Ok(bank::Granted(*seen.asked().min(&500)))
        })
        .node_reading("send", async |_: Reads<bank::Granted>, _| Ok(()))
        .paths("START check send END")
}

/// `refer` reads the letter and calls `inner`.
pub fn referring(inner: &Graph<Bank>) -> Builder {
    let inner = inner.clone();
    let refer = move |seen: Reads<claim::Letter>, cx: NodeContext| {
        let call = cx.call("bank", &inner, bank::Asked(seen.letter().len() as u64));
        async { Ok(claim::Cents(call.await?.granted)) }
    };
    Graph::builder().node_reading("refer", refer).edge(START, "refer")
}

#[tokio::test]
async fn a_label_goes_into_a_subgraph_and_comes_out_of_one() {
    let open = bank().privileged("send").build().unwrap();
    assert_refused(
        referring(&open).subgraph("refer", &open).edge("refer", END),
        "the node `refer` -> the node `send` in `Bank`",
    );
    let careful = bank().privileged("send").vouches("check", "500 at most").build().unwrap();
    let graph = referring(&careful).subgraph("refer", &careful).edge("refer", END).build().unwrap();
    assert_eq!(graph.invoke(claim::Letter("abc".into())).await.unwrap().cents, 3);
    assert_eq!(graph.audit().clearances[0].within, ["refer"]);

    let vault = bank().secret("check").build().unwrap();
    let mailing = |graph: Builder| {
        graph
            .node_reading("mail", async |_: Reads<claim::Cents>, _| Ok(()))
            .discloses("mail")
            .paths("refer mail END")
    };
    assert_refused(
        mailing(referring(&vault).subgraph("refer", &vault)),
        "the field `granted` in `Bank` -> the node `refer` -> the field `cents` -> the node `mail`",
    );
    for (inner, why) in [(&open, "which is privileged"), (&vault, "which brings in a secret")] {
        refused!(mailing(referring(inner)).build().unwrap().invoke(()).await; why, "declare the call with `subgraph`");
    }
}

#[tokio::test]
async fn a_gated_node_acts_only_in_its_approved_call_and_its_reviewer_is_told() {
    let graph = |slip: u8| {
        let pay = move |seen: Reads<claim::Cents>, cx: NodeContext| async move {
            // Its own errors are no way around.
            match slip {
                1 => drop(cx.dependency::<Tally>()),
                2 => drop(cx.once("early", async { Ok(()) }).await),
                3 => drop(cx.idempotency_key("early")),
                4 => drop(cx.memory::<u8>(["paid"]).create("early", 1).await),
                5 => drop(cx.call("early", &bank().build()?, ()).await),
                _ => {}
            }
            let approved = cx.approve("pay", *seen.cents()).await??;
            cx.redeem(approved, async |cents, _| Ok(cx.dependency::<Tally>()?.note(cents))).await?;
            if slip == 6 {
                drop(cx.once("late", async { Ok(()) }).await);
            }
            Ok(())
        };
        let assess = async |seen: Reads<claim::Letter>, _| Ok(claim::Cents(seen.letter().parse()?));
        let graph = Graph::builder()
            .node_reading("assess", assess)
            .node_reading("pay", pay)
            .paths("START assess pay END");
        graph.privileged("pay").gated("pay").build().unwrap()
    };
    let (tally, letter) = (Tally::default(), || claim::Letter("240".into()));
    for slip in 1..=5 {
        let thread = graph(slip).provide(tally.clone()).thread(&Threads::in_memory(), "t");
        refused!(thread.run(letter()).await; "`pay` is declared `gated`", "inside the function that it gives to `redeem`");
    }
    let thread = graph(0).provide(tally.clone()).thread(&Threads::in_memory(), "t");
    assert_eq!(paused(thread.run(letter()).await).questions[0].untrusted, ["letter", "cents"]);
    reply(&thread, yes()).await;
    thread.resume().await.unwrap().done().unwrap();
    assert_eq!(tally.count("240"), 1);

    let thread = graph(6).provide(tally).thread(&Threads::in_memory(), "t");
    paused(thread.run(letter()).await);
    reply(&thread, yes()).await;
    refused!(thread.resume().await; "`pay` is declared `gated`");
}

#[test]
fn the_diff_and_the_diagrams_show_a_flow() {
    let graph = || claims().paths("START assess pay END");
    let (old, new) = (
        graph().vouches("assess", "a number").description().clone(),
        graph().gated("pay").description().clone(),
    );
    let widened = |old: &state_core::Description, new| {
        Vec::from_iter(old.diff(new).iter().filter(|change| change.widens).map(ToString::to_string))
    };
    assert_eq!(
        widened(&old, &new),
        [
            "untrusted text can now reach `pay`",
            "untrusted text can now reach the field `cents`",
            "untrusted text can now reach the field `log`"
        ]
    );
    assert_eq!(
        widened(&new, &old),
        [
            "it is now declared that `assess` vouches: a number",
            "it is no longer declared that `pay` acts only on approval"
        ]
    );
    assert_eq!([&old, &new].map(|graph| graph.mermaid().matches("#d97706").count()), [1, 4]);
    assert!(new.dot().contains("pay\\n(privileged)\\n(gated)"));
    assert_eq!(
        new.spread(Label::Untrusted, &BTreeSet::from(["cents".into()])).fields,
        BTreeSet::from(["letter".into()])
    );
}

#[tokio::test]
async fn a_label_waits_in_a_subgraphs_memory() {
    let inner = bank().build().unwrap().with_memory("m");
    let graph = || {
        let again = inner.clone();
        let later = move |_: Nothing, cx: NodeContext| {
            let call = cx.call("bank", &again, ());
            async { Ok(claim::Log(call.await?.asked.to_string())) }
        };
        let graph = referring(&inner)
            .node_reading("later", later)
            .node_reading("pay", async |_: Reads<claim::Log>, _| Ok(()));
        graph.privileged("pay").paths("refer later pay END").subgraph("refer", &inner)
    };
    assert_refused(
        graph().subgraph("later", &inner),
        "the node `refer` -> the memory of its subgraph -> the node `later`",
    );
    refused!(graph().build().unwrap().invoke(()).await; "`later` calls", "has a memory that could carry a label");
}

#[tokio::test]
async fn the_error_of_a_node_that_has_a_label_is_told_only_to_its_own_fallback() {
    let tell = async |_: Nothing, cx: NodeContext| {
        let told = cx.failures().into_iter().map(|(_, why)| format!("{}: {why}", cx.task()));
        Ok(Vec::from_iter(told.map(claim::Log)))
    };
    let graph = Graph::<Claim>::builder()
        .node_reading("a", async |seen: Reads<claim::Card>, _| {
            NodeResult::<()>::Err(seen.card().clone().into())
        })
        .node_reading("b", async |_: Nothing, _| NodeResult::<()>::Err("plain".into()))
        .node_reading("hush", tell)
        .node_reading("tell", tell)
        .paths("START a END, START b END, hush END, tell END")
        .fallback("a", "hush")
        .fallback("b", "tell");
    let claim = graph.discloses("tell").build().unwrap().invoke(claim::Card("4711".into())).await;
    assert_eq!(claim.unwrap().log, ["hush: 4711", "hush: plain", "tell: plain"]);
}

#[test]
fn a_refusal_names_the_fix_that_suits_its_sink() {
    let both = blind(Graph::builder(), "pay").paths("START pay END").untrusted("pay");
    assert_refused(both.privileged("pay"), "brings that in itself; split it in two");

    let speaks_of_models = |graph: Builder| {
        graph.paths("START say END").build().unwrap_err().to_string().contains("`PrivateModel`")
    };
    let (say, speaker) =
        (|| Graph::builder().idle("say"), |say: Builder| say.speakers("log", &["say"]));
    assert!(speaks_of_models(speaker(say()).discloses("say")));
    assert!(!speaks_of_models(speaker(say()).privileged("say")));
    assert!(!speaks_of_models(say().discloses("say")));
}

#[test]
fn a_label_spreads_to_no_field_that_its_node_may_not_write() {
    let spread = |graph: GraphBuilder<Bank>| graph.description().spread(Label::Secret, &[].into());
    let untyped =
        bank().node_reading("any", async |_: Reads<(), Bank>, _| Ok(Update::<Bank>::new()));
    let graph = untyped.paths("START any END").secret("any").redacts("check", "it is capped");
    assert_eq!(spread(graph).fields, ["asked".into()].into());
    assert!(spread(bank()).is_empty() && !spread(bank().secret("send")).is_empty());
}
