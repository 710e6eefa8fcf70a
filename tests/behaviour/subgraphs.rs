//! Graphs called from nodes.

use crate::gates::{Till, till};
use crate::kit::*;

fn calling<C: state_core::Stored>(inner: Graph<C>, map: fn(C) -> doc::Log) -> GraphBuilder<Doc> {
    single(move |_, cx: NodeContext| {
        let call = cx.call("inner", &inner, ());
        async move { Ok(map(call.await?)) }
    })
}

fn joined(state: Doc) -> doc::Log {
    log(state.log.join("+"))
}

#[tokio::test]
async fn a_subgraph_hands_back_only_what_its_adapter_returns() {
    let graph = calling(loggers("a b").paths("START a b END").build().unwrap(), joined);
    assert_eq!(graph.build().unwrap().invoke(log("old")).await.unwrap().log, ["old", "a+b"]);
}

#[tokio::test]
async fn no_call_sees_the_saved_results_of_another() {
    let inner = single::<Doc, _, _>(async |_, cx| {
        Ok(log(cx.once("work", async { Ok(note(&cx, "work")) }).await?))
    })
    .build()
    .unwrap();
    let twice = async |_, cx: NodeContext| {
        let inner = cx.dependency::<Graph<Doc>>()?;
        Ok((joined(cx.call("one", inner, ()).await?), joined(cx.call("two", inner, ()).await?)))
    };
    let graph = Graph::<Doc>::builder()
        .nodes("a b", twice)
        .paths("START a b END")
        .build()
        .unwrap()
        .provide(inner)
        .provide(Tally::default());
    assert_eq!(
        done(graph.thread(&Threads::in_memory(), "t").run(()).await).log,
        ["1", "2", "3", "4"]
    );
}

#[tokio::test]
async fn a_subgraph_that_pays_and_then_fails_is_retried_with_the_same_key() {
    let inner = Graph::<Doc>::builder()
        .node("think", async |_, cx| {
            Ok(Goto::to(if note(&cx, "think") == 2 { "think" } else { "pay" }))
        })
        .node("pay", async |_, cx| {
            Ok(log(cx.once("pay", async { Ok(note(&cx, "paid")) }).await?
                + note(&cx, cx.idempotency_key("pay"))))
        })
        .node(
            "mail",
            async |_, cx| if note(&cx, "mail") == 1 { Err("down".into()) } else { Ok(()) },
        )
        .goto("think", ["think", "pay"])
        .paths("START think, pay mail END");
    let (thread, tally) = on_thread(calling(inner.build().unwrap(), joined).retry("n", at_once(2)));
    assert_eq!((done(thread.run(()).await).log, tally.count("paid")), (vec!["3".into()], 1));
}

#[tokio::test]
async fn an_approval_three_levels_down_pauses_and_resumes() {
    let deepest =
        calling(till().build().unwrap(), |till: Till| log(till.paid.len())).build().unwrap();
    let middle = calling(deepest, joined)
        .nodes("before", async |_, cx| Ok(log(note(&cx, "before"))))
        .paths("START before END");
    let (thread, tally) = on_thread(calling(middle.build().unwrap(), joined));
    let question = paused(thread.run(()).await).questions.remove(0);
    assert_eq!((question.callers.len(), &*question.task.node, question.step), (3, "ask", 1));
    paused(thread.resume().await);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!((done(thread.resume().await).log, tally.all().len()), (vec!["1+1".into()], 2));
}

#[tokio::test]
async fn another_input_on_resume_is_an_error() {
    let inner = till().build().unwrap();
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| {
        let call = cx.call("refund", &inner, till::Cents(note(&cx, "draft") as u64));
        async { Ok(drop(call.await?)) }
    }));
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    refused!(thread.resume().await; "another input than before");
}

#[tokio::test(start_paused = true)]
async fn an_adapter_cannot_swallow_a_pause_or_a_limit() {
    let swallowing = |inner: GraphBuilder<Till>| {
        let inner = inner.build().unwrap();
        on_thread(single::<Doc, _, _>(move |_, cx| {
            let call = tokio::time::timeout(
                std::time::Duration::from_secs(1),
                cx.call("inner", &inner, ()),
            );
            async { Ok(log(call.await.is_ok())) }
        }))
        .0
    };
    let slow_sibling =
        till().node("slow", async |_, _| Ok(sleep(5_000).await)).paths("START slow END");
    assert_eq!(paused(swallowing(slow_sibling).run(()).await).questions.len(), 1);
    let endless = Graph::builder().idle("a").paths("START a").route("a", ["a", END], |_| "a");
    refused!(swallowing(endless).run(()).step_limit(5).await, StepLimit; "`a`");
    let stopping = swallowing(Graph::builder().idle("a").paths("START a END").pause_before("a"));
    paused(stopping.run(()).await);
    assert_eq!(done(stopping.resume().await).log, ["true"]);
}

#[tokio::test]
async fn a_handoff_gets_its_own_dependencies_and_a_call_inherits() {
    let inner = single::<Doc, _, _>(async |_, cx| {
        Ok(log(format!("{} {}", cx.dependency::<u8>()?, cx.dependency::<bool>().is_ok())))
    })
    .build()
    .unwrap();
    let both = async |_, cx: NodeContext| {
        let inner = cx.dependency::<Graph<Doc>>()?;
        Ok((
            joined(cx.call("call", inner, ()).await?),
            joined(cx.handoff("handoff", inner, ()).await?),
        ))
    };
    let graph = single::<Doc, _, _>(both)
        .build()
        .unwrap()
        .provide(inner.clone().provide(1_u8))
        .provide(2_u8)
        .provide(true);
    assert_eq!(graph.invoke(()).await.unwrap().log, ["1 true", "1 false"]);
    refused!(inner.invoke(()).await; "`n` needs a `u8`", "`provide`");
}

#[tokio::test]
async fn endless_nesting_is_refused() {
    let recurse = single::<Doc, _, _>(async |_, cx| {
        Ok(drop(cx.call("again", cx.dependency::<Graph<Doc>>()?, ()).await?))
    })
    .build()
    .unwrap();
    refused!(recurse.clone().provide(recurse).thread(&Threads::in_memory(), "t").run(()).await; "more than 32 deep");
}

#[tokio::test]
async fn a_resume_can_discard_results_that_a_subgraphs_commit_refused() {
    let put = async |_, cx: NodeContext| {
        Ok(doc::Notes(note(&cx, "run").max(2).to_string(), String::new()))
    };
    let inner = Graph::<Doc>::builder().nodes("a b", put).paths("START a END, START b END");
    let (thread, _) = on_thread(calling(inner.build().unwrap(), joined));
    refused!(thread.run(()).await; "both wrote the key");
    refused!(thread.resume().await; "both wrote the key");
    done(thread.resume().discard().await);
}

/// Plans the people in another order each time, and has `mail` act on one a step. Its first try at
/// the second person fails.
fn mailing<F>(
    mail: impl Fn(String, NodeContext) -> F + Copy + Send + Sync + 'static,
) -> GraphBuilder<Doc>
where
    F: Future<Output = NodeResult> + Send + 'static,
{
    let plan = async |_, cx: NodeContext| {
        Ok(doc::Title(if note(&cx, "plan") == 1 { "ana bo cy" } else { "cy bo ana" }.into()))
    };
    let next = move |state: Snapshot<Doc>, cx: NodeContext| async move {
        let person = state.title.split(' ').nth(state.log.len()).unwrap().to_owned();
        if state.log.len() == 1 {
            fail_at_first(&cx, "second")?;
        }
        mail(person.clone(), cx).await.map(|()| log(person))
    };
    let inner = Graph::builder().node("plan", plan).node("next", next).paths("START plan next");
    inner.route("next", ["next", END], |state: &Doc| if state.log.len() < 3 { "next" } else { END })
}

async fn mail_once(person: String, cx: NodeContext) -> NodeResult {
    cx.once("mail", async { Ok(note(&cx, person)) }).await.map(|_| ())
}

#[tokio::test]
async fn a_retry_keeps_the_steps_that_led_to_an_effect() {
    let in_a_subgraph = async |person: String, cx: NodeContext| {
        let inner =
            single(async |state: Snapshot<Doc>, cx| mail_once(state.title.clone(), cx).await);
        cx.call("mailer", &inner.build()?, doc::Title(person)).await?;
        Ok(())
    };
    let shapes = || [mailing(mail_once), around(mailing(mail_once)), mailing(in_a_subgraph)];
    for (inner, has_thread) in [true, false].into_iter().flat_map(|has| shapes().map(|s| (s, has)))
    {
        let (tally, graph) = (Tally::default(), around(inner).retry("n", at_once(2)));
        let graph = graph.build().unwrap().provide(tally.clone());
        let ended = match has_thread {
            true => done(graph.thread(&Threads::in_memory(), "t").run(()).await),
            false => graph.invoke(()).await.unwrap(),
        };
        assert_eq!(ended.log, ["ana", "bo", "cy"]);
        assert_eq!(["plan", "ana", "bo", "cy"].map(|event| tally.count(event)), [1; 4]);
    }
}

#[tokio::test]
async fn a_retry_gives_no_idempotency_key_to_another_item() {
    let keyed = async |person, cx: NodeContext| {
        note(&cx, format!("{} {person}", cx.idempotency_key("mail")));
        Ok(())
    };
    let (thread, tally) = on_thread(around(mailing(keyed)).retry("n", at_once(2)));
    done(thread.run(()).await);
    let mut sent = tally.all();
    sent.retain(|event| event.contains(' '));
    sent.dedup();
    assert_eq!(Vec::from_iter(sent.iter().map(|event| &event[33..])), ["ana", "bo", "cy"]);
}

#[tokio::test]
async fn a_retry_plans_again_if_nothing_has_had_an_effect() {
    let (thread, _) = on_thread(around(mailing(async |_, _| Ok(()))).retry("n", at_once(2)));
    assert_eq!(done(thread.run(()).await).log, ["cy", "bo", "ana"]);
}
