//! Questions, approvals and recorded effects.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
pub struct Till {
    pub cents: u64,
    pub ticket: Option<Approved<u64>>,
    #[reducer(append)]
    pub paid: Vec<u64>,
}

pub async fn pay(cx: &NodeContext, ticket: Approved<u64>) -> NodeResult<till::Paid> {
    cx.redeem(ticket, async |cents, key| Ok((note(cx, format!("paid {key}")), cents).1))
        .await
        .map(till::Paid)
}

async fn pay_ticket(state: Snapshot<Till>, cx: NodeContext) -> NodeResult<till::Paid> {
    pay(&cx, state.ticket.clone().ok_or("no ticket")?).await
}

/// `ask` gets `cents` approved, unless the state has a ticket, and `pay` redeems that.
pub fn till() -> GraphBuilder<Till> {
    let ask = async |state: Snapshot<Till>, cx: NodeContext| {
        Ok(till::Ticket(Some(cx.approve_with("refund", state.cents, any_edit()).await??)))
    };
    let entry = |state: &Till| if state.ticket.is_some() { "pay" } else { "ask" };
    Graph::builder()
        .node("ask", ask)
        .node("pay", pay_ticket)
        .route(START, ["ask", "pay"], entry)
        .paths("ask pay END")
}

async fn approved(thread: &Thread<Till>) -> Result<Outcome<Till>, Error> {
    paused(thread.run(till::Cents(240)).await);
    reply(thread, Answer::approve("ana")).await;
    thread.resume().await
}

#[tokio::test]
async fn an_approval_is_redeemed_once_whoever_tries_again() {
    let (thread, tally) = on_thread(till());
    let ticket = done(approved(&thread).await).ticket.unwrap();
    let question = thread.questions().await.unwrap().remove(0);
    assert_eq!(
        (ticket.by(), *ticket.call(), question.redeemed_by.unwrap().node),
        ("ana", 240, "pay".into())
    );
    assert!(question.answer.unwrap().at >= question.asked_at);

    refused!(thread.run(()).await; "`pay` has redeemed it already");
    refused!(thread.fork(1).discard().await; "`pay` has redeemed it already");
    let (other, other_tally) = on_thread(till());
    refused!(other.run(till::Ticket(Some(ticket.clone()))).await; "this thread never gave it");
    refused!(till().build().unwrap().invoke(till::Ticket(Some(ticket))).await; "never gave it");
    assert_eq!((tally.all().len(), other_tally.all().len()), (1, 0));
}

#[tokio::test]
async fn a_loop_or_a_sibling_cannot_redeem_it_again() {
    let (looping, tally) = on_thread(till().route("pay", ["pay"], |_| "pay"));
    refused!(approved(&looping).await; "step 3", "redeemed it already");
    let (racing, racing_tally) = on_thread(till().node("rival", pay_ticket).paths("ask rival END"));
    refused!(approved(&racing).await; "redeemed it already");
    let twice = async |_, cx: NodeContext| {
        let ticket = cx.approve("refund", 240).await??;
        Ok((pay(&cx, ticket.clone()).await?, pay(&cx, ticket).await?))
    };
    let (greedy, greedy_tally) = on_thread(single(twice));
    refused!(approved(&greedy).await; "this task has redeemed it already");
    assert_eq!([tally, racing_tally, greedy_tally].map(|tally| tally.all().len()), [1, 1, 1]);
}

#[tokio::test]
async fn a_ticket_written_by_hand_is_refused() {
    let forge = |question: &str, by: &str| {
        till::Ticket(
            serde_json::from_value(json!({ "call": 240, "question": question, "by": by })).unwrap(),
        )
    };
    for (answer, by) in [
        (None, "ana"),
        (Some(Answer::reject("ana", "no")), "ana"),
        (Some(Answer::approve("ana")), "bo"),
    ] {
        let (thread, tally) = on_thread(till());
        let question = paused(thread.run(till::Cents(240)).await).questions.remove(0);
        if let Some(answer) = answer {
            reply(&thread, answer).await;
        }
        refused!(thread.run(forge(&question.id, by)).discard().await; "was not approved");
        refused!(thread.run(forge("invented", by)).discard().await; "never gave it");
        assert!(tally.all().is_empty());
    }
}

#[tokio::test]
async fn a_voided_approval_stays_void_when_the_payload_returns() {
    let (thread, _) =
        on_thread(single::<Till, _, _>(async |state, cx| match state.ticket.clone() {
            Some(ticket) => pay(&cx, ticket).await,
            None => {
                pay(&cx, cx.approve("refund", [240, 720, 240][note(&cx, "draft") - 1]).await??)
                    .await
            }
        }));
    let first = paused(approved(&thread).await);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!(
        (&first.questions[0].payload, &paused(thread.resume().await).questions[0].payload),
        (&json!(720), &json!(240))
    );
    let void =
        thread.questions().await.unwrap().into_iter().find(|q| q.void && q.payload == 240).unwrap();
    assert!(!void.open);
    let ticket =
        serde_json::from_value(json!({ "call": 240, "question": void.id, "by": "ana" })).unwrap();
    refused!(thread.run(till::Ticket(ticket)).discard().await; "voided");
}

#[tokio::test]
async fn a_failed_payment_is_retried_under_one_key_and_a_recorded_one_is_not() {
    let node = async |_, cx: NodeContext| {
        let call =
            async |cents, key| if note(&cx, key) == 1 { Err("timeout".into()) } else { Ok(cents) };
        let paid = cx.redeem(cx.approve("refund", 240).await??, call).await?;
        if cx.attempt() == 2 { Err("after paying".into()) } else { Ok(till::Paid(paid)) }
    };
    let (thread, tally) = on_thread(single(node).retry("n", at_once(3)));
    assert_eq!(done(approved(&thread).await).paid, [240]);
    assert_eq!((tally.all().len(), tally.count(&tally.all()[0])), (2, 2));
}

#[tokio::test]
async fn rejection_and_expiry_reach_the_node() {
    let gate = |ms| {
        let ask = move |_, cx: NodeContext| async move {
            Ok(till::Ticket(Some(
                cx.approve_within("refund", 240, Duration::from_millis(ms)).await??,
            )))
        };
        on_thread(
            Graph::<Till>::builder()
                .node("ask", ask)
                .node("pay", pay_ticket)
                .paths("START ask pay END")
                .pause_before("pay"),
        )
        .0
    };
    let thread = gate(3_600_000);
    paused(thread.run(()).await);
    reply(&thread, Answer::reject("ana", "too much")).await;
    refused!(thread.resume().await; "rejected by ana: too much");

    let thread = gate(0);
    let question = paused(thread.run(()).await).questions.remove(0);
    refused!(thread.answer(&question.id, &question.digest, Answer::approve("ana")).await; "expired");
    refused!(thread.resume().await; "the request for approval expired");
    refused!(thread.answer(&question.id, &question.digest, Answer::approve("ana")).await; "it has expired");

    let thread = gate(3_000);
    paused(approved(&thread).await);
    let late = gate(3_000);
    paused(late.run(()).await);
    reply(&late, Answer::approve("ana")).await;
    sleep(3_000).await;
    refused!(thread.resume().await; "it has expired");
    refused!(late.resume().await; "the request for approval expired");
}

#[tokio::test]
async fn joined_questions_both_show_and_get_their_own_answers() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx| {
        let late = async { (tokio::task::yield_now().await, cx.ask::<String>("a", "A?").await).1 };
        let (b, a) = tokio::try_join!(cx.ask::<String>("b", "B?"), late)?;
        Ok(log(a + &b))
    }));
    assert_eq!(
        Vec::from_iter(paused(thread.run(()).await).questions.iter().map(|q| q.key.clone())),
        ["a", "b"]
    );
    reply(&thread, Answer::value("ana", "1".to_owned())).await;
    assert_eq!(paused(thread.resume().await).questions[0].key, "b");
    reply(&thread, Answer::value("ana", "2".to_owned())).await;
    assert_eq!(done(thread.resume().await).log, ["12"]);
}

#[tokio::test]
async fn a_bad_answer_stores_nothing_and_the_next_gate_stays_shut() {
    let (thread, _) = on_thread(
        Graph::<Doc>::builder()
            .nodes("a b", async |_, cx| Ok(doc::Count(cx.ask("n", "?").await?)))
            .paths("START a b END"),
    );
    let Question { id, digest, .. } = paused(thread.run(()).await).questions.remove(0);
    let five = || Answer::value("ana", 5_u64);
    refused!(thread.answer("other", &digest, five()).await, AnswerRefused; "no such question");
    refused!(thread.answer(&id, "other", five()).await, AnswerRefused; "digest");
    refused!(thread.answer(&id, &digest, Answer::value("ana", true)).await; "asks for a `u64`, not a `bool`");
    refused!(thread.answer(&id, &digest, Answer::value("ana", f64::NAN)).await; "NaN");
    refused!(thread.answer(&id, &digest, Answer::approve("ana")).await; "not for an approval");
    refused!(thread.answer(&id, &digest, Answer::value(" ", 5_u64)).await; "say who");
    thread.answer(&id, &digest, five()).await.unwrap();
    refused!(thread.answer(&id, &digest, five()).await; "\"ana\" has answered it already");
    paused(thread.resume().await);
    refused!(thread.answer(&id, &digest, five()).await; "answered it already");
    assert_eq!(paused(thread.resume().await).questions[0].task.node, "b");

    let (till, _) = on_thread(till());
    let question = paused(till.run(()).await).questions.remove(0);
    refused!(till.answer(&question.id, &question.digest, Answer::json("ana", json!(true))).await; "approve or reject");
}

#[tokio::test]
async fn an_outside_answer_that_does_not_fit_reopens_the_question() {
    let (thread, _) =
        on_thread(single::<Doc, _, _>(async |_, cx| Ok(doc::Count(cx.ask("n", "?").await?))));
    paused(thread.run(()).await);
    reply(&thread, Answer::json("ana", json!("five"))).await;
    assert!(
        paused(thread.resume().await).questions[0]
            .reopened
            .as_ref()
            .unwrap()
            .contains("expected u64")
    );
    reply(&thread, Answer::json("ana", json!(5))).await;
    assert_eq!(done(thread.resume().await).count, 5);
}

#[tokio::test]
async fn a_fork_can_answer_differently_and_unit_and_false_are_answers() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx| {
        Ok((cx.ask::<()>("go", "?").await?, log(cx.ask::<bool>("ok", "?").await?)))
    }));
    paused(thread.run(()).await);
    for answer in [false, true] {
        reply(&thread, Answer::value("ana", ())).await;
        paused(thread.resume().await);
        reply(&thread, Answer::value("ana", answer)).await;
        assert_eq!(done(thread.resume().await).log, [answer.to_string()]);
        paused(thread.fork(0).await);
    }
}

#[tokio::test]
async fn work_in_once_runs_once_for_each_lap_of_a_loop_that_asks() {
    let (thread, tally) = on_thread(single::<Doc, _, _>(async |_, cx| {
        for lap in 0..4 {
            cx.once(&format!("work {lap}"), async { Ok(note(&cx, "work")) }).await?;
            cx.ask::<()>(&format!("ask {lap}"), lap).await?;
        }
        Ok(())
    }));
    let mut outcome = thread.run(()).await;
    while let Ok(Outcome::Paused(_)) = outcome {
        reply(&thread, Answer::value("ana", ())).await;
        outcome = thread.resume().await;
    }
    assert_eq!((done(outcome), tally.count("work")), (Doc::default(), 4));
}

#[tokio::test(start_paused = true)]
async fn a_pause_cannot_be_swallowed() {
    for fail in [false, true] {
        let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| async move {
            let timed = tokio::time::timeout(Duration::ZERO, cx.ask::<bool>("ok", "?")).await;
            if fail { timed.map(|_| log("")).map_err(Into::into) } else { Ok(log("assumed yes")) }
        }));
        assert_eq!(paused(thread.run(()).await).questions.len(), 1);
        assert!(thread.state().await.unwrap().log.is_empty());
    }
    let spawned = single::<Doc, _, _>(async |_, cx| {
        Ok(tokio::spawn(async move { cx.ask::<()>("ok", "?").await }).await??)
    });
    paused(on_thread(spawned).0.run(()).await);
    let unthreaded = single::<Doc, _, _>(async |_, cx| Ok(cx.ask::<()>("ok", "?").await?));
    refused!(unthreaded.build().unwrap().invoke(()).await, PausedWithoutThread; "`n`", "graph.thread");
}

#[tokio::test(start_paused = true)]
async fn a_slow_once_is_recorded_before_the_pause() {
    let (thread, tally) = on_thread(single::<Doc, _, _>(async |_, cx| {
        let slow = cx.once("slow", async { Ok((note(&cx, "started"), sleep(500).await).0) });
        let (answer, work) = tokio::join!(cx.ask::<()>("ok", "?"), slow);
        Ok((answer?, log(work?)))
    }));
    paused(thread.run(()).await);
    reply(&thread, Answer::value("ana", ())).await;
    assert_eq!((done(thread.resume().await).log, tally.count("started")), (vec!["1".into()], 1));
}

#[tokio::test]
async fn only_answered_tasks_run_again() {
    let ask =
        async |_, cx: NodeContext| Ok((note(&cx, cx.task()), cx.ask::<()>("ok", "?").await?).1);
    let (thread, tally) =
        on_thread(Graph::<Doc>::builder().nodes("a b", ask).paths("START a END, START b END"));
    paused(thread.run(()).await);
    assert_eq!(paused(thread.resume().await).next.len(), 2);
    reply(&thread, Answer::value("ana", ())).await;
    assert_eq!(paused(thread.resume().await).next[0].node, "b");
    assert_eq!(tally.all(), ["a", "b", "a"]);
}

#[tokio::test]
async fn a_key_used_twice_or_a_context_used_late_is_an_error() {
    let twice = single::<Doc, _, _>(async |_, cx| {
        Ok((cx.once("k", async { Ok(()) }).await?, cx.ask::<()>("k", "?").await?))
    });
    refused!(twice.retry("n", at_once(3)).build().unwrap().invoke(()).await; "`n` failed: `n` used the key \"k\" twice");

    type Kept = Arc<Mutex<Option<NodeContext>>>;
    let graph = Graph::<Doc>::builder()
        .node("keeper", async |_, cx| {
            Ok(*cx.dependency::<Kept>()?.lock().unwrap() = Some(cx.clone()))
        })
        .node("user", async |_, cx| {
            let kept = cx.dependency::<Kept>()?.lock().unwrap().take().unwrap();
            kept.once("late", async { Ok(()) }).await
        });
    let same_step =
        graph.paths("START keeper END, START user END").build().unwrap().provide(Kept::default());
    refused!(same_step.invoke(()).await; "the context of `keeper` was used after its task ended");
}

#[tokio::test]
async fn keys_are_new_for_each_run_and_for_a_thread_made_again() {
    let graph = || {
        single::<Doc, _, _>(async |_, cx| {
            Ok([log(cx.idempotency_key("a")), log(cx.idempotency_key("b"))])
        })
    };
    let (thread, _) = on_thread(graph());
    done(thread.run(()).await);
    let mut keys = done(thread.run(()).await).log;
    thread.delete().await.unwrap();
    keys.extend(done(thread.run(()).await).log);
    for _ in 0..2 {
        keys.extend(graph().build().unwrap().invoke(()).await.unwrap().log);
    }
    assert_eq!(std::collections::BTreeSet::from_iter(keys).len(), 10);
}

#[tokio::test]
async fn a_digest_sees_every_digit_and_no_map_order() {
    async fn digest(payload: impl Serialize + Clone + Send + Sync + 'static) -> String {
        let ask = single::<Doc, _, _>(move |_, cx| {
            futures_util::TryFutureExt::err_into(cx.ask::<()>("k", payload.clone()))
        });
        paused(on_thread(ask).0.run(()).await).questions.remove(0).digest
    }
    assert_ne!(digest(1_u64 << 53).await, digest((1_u64 << 53) + 1).await);
    let map = || {
        std::collections::HashMap::<_, _>::from_iter(
            (0..50).map(|n| (n, std::collections::HashSet::<_>::from_iter(0..n))),
        )
    };
    assert_eq!(digest(map()).await, digest(map()).await);
    assert_eq!(
        digest(json!({ "b": 1, "a": 2 })).await,
        "d3626ac30a87e6f7a6428233b3c68299976865fa5508e4267c5415c76af7a772"
    );
}

#[tokio::test(start_paused = true)]
async fn a_question_inside_recorded_work_still_pauses() {
    let (thread, _) = on_thread(single::<Till, _, _>(async |_, cx| {
        let cents = cx.once("outer", async { Ok(cx.ask::<u64>("cents", "?").await?) }).await?;
        let confirm = async |cents, _| Ok((cx.ask::<()>("sure", "?").await?, cents).1);
        Ok(till::Paid(cx.redeem(cx.approve("refund", cents).await??, confirm).await?))
    }));
    paused(thread.run(()).await);
    for answer in [Answer::value("ana", 7_u64), Answer::approve("ana")] {
        reply(&thread, answer).await;
        paused(thread.resume().await);
    }
    reply(&thread, Answer::value("ana", ())).await;
    assert_eq!(done(thread.resume().await).paid, [7]);
}

#[tokio::test]
async fn questions_show_in_the_order_of_their_keys_with_the_type_that_they_want() {
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| async move {
        let asked = keys.map(|key| cx.ask::<Vec<Value>>(key, "?"));
        Ok(futures_util::future::try_join_all(asked).await.map(drop)?)
    }));
    let questions = paused(thread.run(()).await).questions;
    assert_eq!(Vec::from_iter(questions.iter().map(|question| &question.key)), keys);
    assert_eq!(questions[0].expects.as_deref(), Some("Vec<Value>"));
}

#[tokio::test(start_paused = true)]
async fn a_stop_inside_recorded_work_stops_the_run() {
    let endless = loggers("n").paths("START n").route("n", ["n", END], |_| "n").build().unwrap();
    let graph = single::<Doc, _, _>(async |_, cx| {
        cx.once("outer", async {
            Ok(cx.call("inner", cx.dependency::<Graph<Doc>>()?, ()).await?.count)
        })
        .await
        .map(doc::Count)
    });
    let run = graph.build().unwrap().provide(endless).invoke(()).step_limit(3);
    refused!(tokio::time::timeout(Duration::from_secs(1), run).await.unwrap(), StepLimit;);
}
