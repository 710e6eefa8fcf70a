//! Approving a call with an edit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use state_core::{Export, GatePolicy, Reply};

use crate::gates::{Till, pay, till};
use crate::kit::*;

#[derive(Serialize, Deserialize)]
struct Refund {
    dollars: f64,
    #[serde(default)]
    memo: String,
}

fn refunding() -> GraphBuilder<Doc> {
    single(async |_, cx: NodeContext| {
        let policy = GatePolicy::new().check_edit(|edit: &Refund| {
            if edit.dollars <= 240.0 { Ok(()) } else { Err("that is more than the order".into()) }
        });
        let ticket = cx
            .approve_with("refund", Refund { dollars: 240.0, memo: "A".into() }, policy)
            .await??;
        let seen = (ticket.call().dollars, ticket.is_edited());
        let paid = cx.redeem(ticket, async |refund, _| Ok(refund.dollars)).await?;
        Ok(log(format!("{seen:?} {paid}")))
    })
}

#[tokio::test]
async fn an_edit_that_does_not_fit_reopens_the_question_and_one_that_does_is_run() {
    let (thread, _) = on_thread(refunding());
    paused(thread.run(()).await);
    let bad = [
        (json!({ "dollars": "all" }), "at `dollars`"),
        (json!({ "dollars": 1, "meno": "B" }), "no place for `meno`"),
        (json!({ "dollars": 720 }), "more than the order"),
    ];
    for (edit, why) in bad {
        reply(&thread, Answer::edit("ana", edit)).await;
        let reopened = paused(thread.resume().await).questions.remove(0).reopened.unwrap();
        assert!(reopened.contains(why), "{reopened}");
    }
    reply(&thread, Answer::edit("ana", json!({ "dollars": 120 }))).await;
    assert_eq!(done(thread.resume().await).log, ["(120.0, true) 120"]);
    let question = thread.questions().await.unwrap().remove(0);
    assert_eq!(question.payload["dollars"], 240.0);
    assert_eq!(question.answer.unwrap().reply, Reply::Edited(json!({ "dollars": 120 })));

    thread.erase().await.unwrap();
    assert_eq!(
        thread.questions().await.unwrap()[0].answer.clone().unwrap().reply,
        Reply::Edited(Value::Null)
    );
}

#[tokio::test]
async fn an_edit_that_changes_nothing_is_an_approval_and_an_ask_takes_none() {
    let (thread, _) = on_thread(refunding());
    let shown = paused(thread.run(()).await).questions.remove(0);
    refused!(thread.answer(&shown.id, &shown.digest, Answer::edit("ana", f64::NAN)).await; "cannot be stored");
    reply(&thread, Answer::edit("ana", &shown.payload)).await;
    assert_eq!(done(thread.resume().await).log, ["(240.0, false) 240"]);

    let (thread, _) =
        on_thread(single(async |_, cx: NodeContext| Ok(doc::Count(cx.ask("k", "?").await?))));
    let shown = paused(thread.run(()).await).questions.remove(0);
    refused!(thread.answer(&shown.id, &shown.digest, Answer::edit("ana", 1)).await; "not for an approval");
}

#[tokio::test]
async fn a_ticket_covers_the_edit_and_not_what_was_asked_for() {
    let (thread, _) = on_thread(till().pause_before("pay"));
    paused(thread.run(till::Cents(240)).await);
    reply(&thread, Answer::edit("ana", 120)).await;
    paused(thread.resume().await);
    let mut forged = json!(thread.state().await.unwrap().ticket);
    forged["call"] = json!(240);
    let before = thread.info().await.unwrap().steps.end - 1;
    thread.edit("eve", "ask", till::Ticket(serde_json::from_value(forged).unwrap())).await.unwrap();
    refused!(thread.resume().await; "not the one that was approved");
    assert_eq!(done(thread.fork(before).discard().await).paid, [120]);
}

#[tokio::test]
async fn two_edits_of_one_restored_question_do_not_share_a_key() {
    let (graph, tally, threads) = (till().build().unwrap(), Tally::default(), Threads::in_memory());
    let thread = graph.provide(tally.clone()).thread(&threads, "t");
    paused(thread.run(till::Cents(240)).await);
    let export: Export = thread.export().await.unwrap();
    for answer in [Answer::approve("ana"), Answer::edit("ana", 1), Answer::edit("ana", 2)] {
        thread.delete().await.unwrap();
        threads.import(export.clone()).await.unwrap();
        reply(&thread, answer).await;
        done(thread.resume().await);
    }
    assert!(tally.all().len() == 3 && tally.all().iter().all(|paid| tally.count(paid) == 1));
}

#[tokio::test]
async fn an_edit_expires_and_its_renewal_shows_it_and_cannot_be_edited() {
    let now = Arc::new(AtomicU64::new(0));
    let clock = now.clone();
    let threads =
        Threads::in_memory().clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(SeqCst)));
    let node = async |_: Snapshot<Till>, cx: NodeContext| {
        let ticket =
            cx.approve_with("refund", 240, any_edit().within(Duration::from_secs(60))).await??;
        if note(&cx, "attempt") == 1 {
            cx.redeem(ticket, async |_, _| -> NodeResult<u64> { Err("lost".into()) }).await?;
            unreachable!();
        }
        pay(&cx, ticket).await
    };
    let graph = single(node).build().unwrap().provide(Tally::default());
    let (thread, late) = (graph.thread(&threads, "t"), graph.thread(&threads, "late"));
    for thread in [&thread, &late] {
        paused(thread.run(()).await);
        reply(thread, Answer::edit("ana", 120)).await;
    }
    refused!(thread.resume().await; "lost");
    now.store(61, SeqCst);
    refused!(late.resume().await; "expired");
    let renewal = paused(thread.resume().await).questions.remove(0);
    assert_eq!(renewal.payload, 120);
    refused!(thread.answer(&renewal.id, &renewal.digest, Answer::edit("bo", 5)).await; "cannot be edited");
    reply(&thread, Answer::approve("bo")).await;
    assert_eq!(done(thread.resume().await).paid, [120]);
}

/// Pays 240, at a gate that takes any edit or none.
fn paying(takes_edits: bool, threads: &Threads, tally: &Tally) -> Thread<Doc> {
    let graph = single(move |_, cx: NodeContext| async move {
        let policy = if takes_edits { any_edit() } else { GatePolicy::new() };
        let ticket = cx.approve_with("pay", 240, policy).await??;
        Ok(doc::Count(crate::kit::pay(&cx, ticket).await?))
    });
    graph.build().unwrap().provide(tally.clone()).thread(threads, "t")
}

#[tokio::test]
async fn a_gate_with_no_check_takes_no_edit() {
    let thread = paying(false, &Threads::in_memory(), &Tally::default());
    let shown = paused(thread.run(()).await).questions.remove(0);
    assert!(!shown.takes_edits());
    let edit = Answer::edit("intern", 240_000);
    refused!(thread.answer(&shown.id, &shown.digest, edit).await, AnswerRefused; "`check_edit`");
    reply(&thread, Answer::edit("ana", 240)).await;
    assert_eq!(done(thread.resume().await).count, 240);
}

#[tokio::test]
async fn an_edit_that_was_stored_before_its_gate_lost_the_check_is_not_run() {
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    assert!(paused(paying(true, &threads, &tally).run(()).await).questions[0].takes_edits());
    reply(&threads.journal("t"), Answer::edit("intern", 240_000)).await;
    let again = paused(paying(false, &threads, &tally).resume().await).questions.remove(0);
    assert!(!again.takes_edits() && again.reopened.unwrap().contains("`check_edit`"));
    assert_eq!(tally.all(), [""; 0]);
}
