//! An approved call that was never committed stays known to later runs.

use state_core::{GatePolicy, NodeError};

use crate::kit::*;

/// Pays 240 unless the title is "chat". The title also says how the bank replies, and a "pause" keeps
/// the step from its commit. Each payment notes its key.
fn till() -> GraphBuilder<Doc> {
    single(async |state: Snapshot<Doc>, cx| {
        if state.title == "chat" {
            return Ok(());
        }
        let call = json!({ "cents": 240, "note": state.title });
        let ticket = cx.approve_with("pay", call, GatePolicy::new().remark("note")).await??;
        let pay = async |_, key: String| {
            note(&cx, key);
            match &*state.title {
                "lost" => Err("the reply was lost".into()),
                "declined" => Err(NodeError::certain("the card was declined")),
                _ => Ok(()),
            }
        };
        cx.redeem(ticket, pay).await?;
        if state.title == "pause" {
            cx.ask::<()>("more", ()).await?;
        }
        Ok(())
    })
}

/// Runs with this title, approves, and yields what the reviewer was told.
async fn approved(thread: &Thread<Doc>, title: &str) -> String {
    let asked = paused(thread.run(doc::Title(title.into())).discard().await).questions.remove(0);
    assert_eq!(thread.questions().await.unwrap().last(), Some(&asked));
    reply(thread, yes()).await;
    let _ = thread.resume().await;
    asked.reopened.unwrap_or_default()
}

/// For each payment, the number of the first that had its key.
fn keys(tally: &Tally) -> Vec<usize> {
    let all = tally.all();
    all.iter().map(|key| all.iter().position(|first| first == key).unwrap()).collect()
}

#[tokio::test]
async fn a_call_of_unknown_outcome_gives_its_key_to_an_equal_call_until_one_is_committed() {
    for graph in [till, || {
        single(async |state: Snapshot<Doc>, cx| {
            Ok(drop(cx.call("till", &till().build()?, doc::Title(state.title.clone())).await?))
        })
    }] {
        let (thread, tally) = on_thread(graph());
        assert_eq!(approved(&thread, "lost").await, "");
        assert!(approved(&thread, "lost").await.contains("the same idempotency key"));
        done(thread.run(doc::Title("chat".into())).discard().await);
        thread.erase().await.unwrap();
        assert!(approved(&thread, "fine").await.contains("the same idempotency key"));
        assert_eq!(approved(&thread, "fine").await, "");
        assert_eq!(keys(&tally), [0, 0, 0, 3]);
    }
}

#[tokio::test]
async fn a_certain_failure_ends_that_until_the_call_is_tried_again() {
    let (thread, tally) = on_thread(till());
    approved(&thread, "lost").await;
    approved(&thread, "declined").await;
    refused!(thread.resume().await, NodeFailed; "the card was declined");
    assert_eq!(approved(&thread, "fine").await, "");
    assert_eq!(keys(&tally), [0, 0, 0, 3]);
}

#[tokio::test]
async fn the_reviewer_is_told_of_an_equal_call_that_ran_and_was_discarded_or_forked_away() {
    let (thread, tally) = on_thread(till());
    approved(&thread, "pause").await;
    assert!(approved(&thread, "fine").await.contains("has run already"));
    let input = thread.info().await.unwrap().steps.end - 2;
    let again = paused(thread.fork(input).await).questions.remove(0);
    assert!(again.reopened.unwrap().contains("has run already"));
    assert_eq!(keys(&tally), [0, 1]);
}
