//! The first 18 hazards of `docs/hazards.md`. Those that the compiler catches are in `state-derive/tests`.

use state_core::testing::order_test;

use crate::gates::{Till, pay, till};
use crate::kit::*;

const THREE: &str = "START a END, START b END, START c END";

fn untyped(names: &'static str) -> GraphBuilder<Doc> {
    Graph::builder().nodes(names, async |_, cx| Ok(Update::new().with(doc::Title(cx.task().node))))
}

fn typed(names: &'static str) -> GraphBuilder<Doc> {
    Graph::builder().nodes(names, async |_, cx| Ok(doc::Title(cx.task().node)))
}

#[tokio::test]
async fn h01_parallel_writers_of_a_plain_field() {
    refused!(typed("a b c").paths(THREE).build(); "`a`, `b` and `c` can write `title` in the same step", "START -> a; START -> b");
    let sent = loggers("").worker("w", async |_: u8, _| Ok(doc::Title(String::new()))).map(
        START,
        |_| [1_u8],
        "w",
        END,
    );
    refused!(sent.build(); "the worker `w`", "`title`");
    let (thread, _) = on_thread(untyped("a b c").paths(THREE));
    let error = thread.run(()).await.unwrap_err().to_string();
    assert!(
        error.starts_with("step 1: `a`, `b` and `c` all wrote `title`")
            && !error.contains("last_write"),
        "{error}"
    );
    assert_eq!(thread.state().await.unwrap().title, "");
}

#[tokio::test]
async fn h02_silencing_the_conflict_is_reported() {
    fn newest(old: &mut String, new: String) {
        *old = new;
    }
    #[derive(State, Clone, Default)]
    struct Lossy {
        #[reducer(last_write_wins = "any will do")]
        last: String,
        #[reducer(with = newest)]
        custom: String,
    }
    assert_eq!(
        Vec::from_iter(Lossy::MANIFEST.audit().warnings.iter().map(|w| w.rule)),
        [Rule::LossyReducer, Rule::CustomReducer]
    );
    let graph = Graph::<Lossy>::builder()
        .nodes("a b c", async |_, cx| Ok(lossy::Custom(cx.task().node)))
        .paths(THREE)
        .build()
        .unwrap();
    refused!(order_test(|| graph.invoke(())).await; "step 1: the field `custom` depends on the order");

    let graph = Graph::<Lossy>::builder()
        .nodes("a b c", async |_, cx| Ok(lossy::Last(cx.task().node)))
        .paths(THREE)
        .build()
        .unwrap();
    let logged = crate::control::logged(graph.invoke(())).await;
    assert!(
        logged.contains("field=\"last\" dropped=a by=b") && logged.contains("dropped=b by=c"),
        "{logged}"
    );
}

#[tokio::test]
async fn h03_a_second_node_overwrites_a_step_later() {
    refused!(typed("a b").paths("START a b END").build(); "`a` and `b` can each write the plain field `title`", "START -> a -> b");
    refused!(untyped("a b").paths("START a b END").build().unwrap().invoke(()).await, SecondWriter; "`title`");
    let (thread, _) = on_thread(untyped("a b").paths("START a b END").pause_before("b"));
    paused(thread.run(doc::Title("input".into())).await);
    refused!(thread.resume().await, SecondWriter; "step 2", "`b` would erase what `a` wrote to `title`");
    // A fork stores the state afresh, and must keep who wrote it.
    let (thread, _) =
        on_thread(untyped("a b").idle("x").paths("START a x b END").pause_before("b"));
    paused(thread.run(()).await);
    paused(thread.fork(1).discard().await);
    refused!(thread.resume().await, SecondWriter; "what `a` wrote");

    #[derive(State, Clone, Default)]
    struct Laps {
        #[owner("n")]
        owned: u8,
        plain: u8,
    }
    let graph = Graph::<Laps>::builder().node(laps::owner::N, async |s, _| {
        Ok((laps::Owned(s.owned + 1), laps::Plain(s.plain + 1)))
    });
    let graph = graph
        .paths("START n")
        .route("n", ["n", END], |state| if state.owned < 3 { "n" } else { END });
    assert_eq!(graph.build().unwrap().invoke(()).await.unwrap().plain, 3);
}

#[derive(State, Clone, Debug, Default)]
struct Vote {
    #[reducer(reports("a", "b", "c"))]
    votes: Reports<bool>,
}

async fn gaps(c: fn() -> NodeResult<Vec<vote::Votes>>) -> String {
    let graph = Graph::<Vote>::builder()
        .nodes("a b", async |_, _| Ok(vote::Votes(true)))
        .node("c", move |_, _| async move { c() });
    graph
        .paths(THREE)
        .optional("c")
        .build()
        .unwrap()
        .invoke(())
        .await
        .unwrap()
        .votes
        .complete()
        .unwrap_err()
        .to_string()
}

#[tokio::test]
async fn h04_a_reviewer_is_silent_or_fails_or_is_never_routed_to() {
    assert_eq!(gaps(|| Ok(vec![])).await, "no report from `c`");
    assert_eq!(gaps(|| Err("no reply".into())).await, "`c` failed: no reply");
    let two = || {
        Graph::<Vote>::builder().nodes("a b c", async |_, _| Ok(vote::Votes(true))).route_many(
            START,
            ["a", "b", "c"],
            |_| Goto::to("a").and("b"),
        )
    };
    let state = two().paths("a END, b END, c END").build().unwrap().invoke(()).await.unwrap();
    refused!(state.votes.complete(); "no report from `c`");
    refused!(two().join(["a", "b", "c"], END).build().unwrap().invoke(()).await, JoinIncomplete; "`c`");
}

#[tokio::test]
async fn h05_a_reviewer_reports_twice() {
    assert_eq!(
        gaps(|| Ok(vec![vote::Votes(true), vote::Votes(true)])).await,
        "more than one report from `c`"
    );
}

#[tokio::test]
async fn h06_two_nodes_put_one_key() {
    let put = Graph::<Doc>::builder()
        .nodes("a b", async |_, cx| Ok(doc::Notes("k".into(), cx.task().node)));
    refused!(put.paths("START a END, START b END").build().unwrap().invoke(()).await, KeyConflict; "`a` and `b`", "\"k\"", "`notes`");
}

#[test]
fn h08_messages_with_no_reducer() {
    #[derive(State, Clone, Default)]
    struct Chat {
        messages: Vec<Message>,
    }
    let graph = Graph::<Chat>::builder()
        .nodes("classify reply", async |_, _| Ok(chat::Messages(vec![Message::assistant("hi")])));
    refused!(graph.paths("START classify reply END").build(); "`messages`", "would erase");
}

#[tokio::test]
async fn h09_sending_all_messages_again_leaves_three() {
    #[derive(State, Clone, Default)]
    struct Chat {
        #[reducer(messages)]
        messages: Vec<Message>,
    }
    let all = async |state: Snapshot<Chat>, _| {
        Ok(Vec::from_iter(
            state.messages.iter().cloned().chain([Message::assistant("hi")]).map(chat::Messages),
        ))
    };
    let graph = Graph::builder().nodes("a b", all).paths("START a b END").build().unwrap();
    assert_eq!(
        graph.invoke(chat::Messages(Message::user("hello"))).await.unwrap().messages.len(),
        3
    );
}

#[tokio::test]
async fn h11_a_route_to_no_node() {
    refused!(loggers("").route(START, ["ghost", END], |_| END).build(); "`ghost`");
    refused!(loggers("").route(START, [END], |_| "ghost").build().unwrap().invoke(()).await, Route; "`ghost`");
    let goto =
        loggers("").node("n", async |_, _| Ok(Goto::to("ghost"))).goto("n", [END]).paths("START n");
    refused!(goto.build().unwrap().invoke(()).await, Route; "step 1", "from `n`", "`ghost`");
}

#[test]
fn h12_a_misspelt_field_in_json() {
    refused!(serde_json::from_str::<Update<Doc>>(r#"{"titel": "x"}"#); "`Doc` has no field `titel`; did you mean `title`?");
}

#[tokio::test]
async fn h13_a_new_draft_is_never_paid_on_an_old_approval() {
    let draft = |cx: &NodeContext| if note(cx, "draft") == 1 { 24_000 } else { 72_000 };
    let (thread, tally) = on_thread(single::<Till, _, _>(move |_, cx| async move {
        pay(&cx, cx.approve("refund", draft(&cx)).await??).await
    }));
    let first = paused(thread.run(()).await).questions.remove(0);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!(paused(thread.resume().await).questions[0].payload, 72_000);
    assert_eq!(tally.all(), ["draft", "draft"]);
    refused!(thread.answer(&first.id, &first.digest, Answer::approve("ana")).await; "another payload");

    let (thread, _) = on_thread(single::<Till, _, _>(move |_, cx| async move {
        let cents = cx.once("draft", async { Ok(draft(&cx)) }).await?;
        pay(&cx, cx.approve("refund", cents).await??).await
    }));
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!(done(thread.resume().await).paid, [24_000]);
}

#[tokio::test]
async fn h14_an_edited_call_is_not_covered() {
    let (thread, tally) = on_thread(till().pause_before("pay"));
    let shown = paused(thread.run(till::Cents(240)).await).questions.remove(0);
    thread.edit("eve", START, till::Cents(720)).discard().await.unwrap();
    refused!(thread.answer(&shown.id, &shown.digest, Answer::approve("ana")).await, AnswerRefused; "closed");

    paused(thread.resume().await);
    reply(&thread, Answer::approve("ana")).await;
    paused(thread.resume().await);
    let mut ticket = json!(thread.state().await.unwrap().ticket);
    ticket["call"] = json!(9_000);
    thread.edit("eve", "ask", till::Ticket(serde_json::from_value(ticket).unwrap())).await.unwrap();
    refused!(thread.resume().await; "not the one that was approved");
    assert!(tally.all().is_empty());
}

// Hazard 15, a rename under paused threads, has a file of its own: `deploys.rs`.

#[tokio::test]
async fn h16_a_retried_fan_out_reruns_only_the_failed_branch() {
    let graph = loggers("").map(START, |_| 0..3, "w", END).worker("w", async |item: i32, cx| {
        let times = note(&cx, format!("{item} {}", cx.idempotency_key("charge")));
        if item == 1 && times == 1 { Err("declined".into()) } else { Ok(log(item)) }
    });
    let (thread, tally) = on_thread(graph);
    refused!(thread.run(()).await, NodeFailed; "`w[1]`");
    assert_eq!(done(thread.resume().await).log, ["0", "1", "2"]);
    let calls = tally.all();
    assert_eq!((calls.len(), &calls[3]), (4, &calls[1]));
    assert_ne!(calls[0][2..], calls[1][2..]);
}

#[tokio::test]
async fn h17_a_loop_that_never_exits() {
    let (thread, _) =
        on_thread(loggers("setup draft critic").paths("START setup draft critic").route(
            "critic",
            ["draft", END],
            |_| "draft",
        ));
    refused!(thread.run(()).step_limit(9).await, StepLimit; "while running `critic` and `draft`;");
    refused!(thread.resume().step_limit(2).await, StepLimit;);
    assert_eq!(thread.state().await.unwrap().log.len(), 11);
}

#[tokio::test(start_paused = true)]
async fn h18_two_calls_hit_one_thread_at_once() {
    let (thread, tally) = on_thread(single::<Till, _, _>(async |_, cx| {
        note(&cx, "entered");
        sleep(10).await;
        pay(&cx, cx.approve("refund", 240).await??).await
    }));
    let race = async |call: &dyn Fn() -> state_core::Run<Till, state_core::ThreadCall<Till>>| {
        let (first, second) =
            tokio::join!(call().into_future(), async { (sleep(1).await, call().await).1 });
        refused!(second, Busy; "held by another run");
        first
    };
    paused(race(&|| thread.run(())).await);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!(done(race(&|| thread.resume()).await).paid, [240]);
    assert_eq!(tally.count("entered"), 2);
}
