//! What an approval or an answer still covers after other answers, a deploy or its expiry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use state_core::{Approvers, Migration, Uncommitted};

use crate::kit::*;

/// Its time is the number of minutes.
fn with_clock() -> (Threads, Arc<AtomicU64>) {
    let minutes = Arc::new(AtomicU64::new(0));
    let clock = minutes.clone();
    (
        Threads::in_memory().clock(move || UNIX_EPOCH + Duration::from_mins(clock.load(SeqCst))),
        minutes,
    )
}

/// `ask` keeps a ticket for `pay`.
fn desk() -> GraphBuilder<Doc> {
    Graph::<Doc>::builder()
        .node("ask", async |_, cx| {
            Ok(doc::Title(json!(cx.approve("refund", 240).await??).to_string()))
        })
        .node("confirm", async |_, cx| Ok(drop(cx.approve("refund", 240).await?)))
        .node("pay", async |state, cx| pay(&cx, serde_json::from_str(&state.title)?).await.map(log))
}

#[tokio::test]
async fn a_rejection_in_a_later_step_outweighs_a_ticket() {
    let (thread, tally) = on_thread(desk().paths("START ask confirm pay END"));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    paused(thread.resume().await);
    reply(&thread, Answer::reject("bo", "fraud")).await;
    refused!(thread.resume().await; "\"bo\" has since rejected the same call, in step 2");
    assert_eq!(tally.count("paid 240"), 0);
}

#[tokio::test]
async fn a_rejection_of_a_siblings_equal_call_does_not() {
    let (thread, _) =
        on_thread(desk().idle("wait").paths("START ask wait pay END, START confirm END"));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    reply(&thread, Answer::reject("bo", "one is enough")).await;
    assert_eq!(done(thread.resume().await).log, ["240"]);
}

#[tokio::test]
async fn an_equal_call_that_was_only_approved_brings_no_warning() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx| {
        let _ = cx.approve("first", 240).await??;
        Ok(drop(cx.approve("second", 240).await?))
    }));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    assert_eq!(paused(thread.resume().await).questions[0].reopened, None);
}

#[tokio::test]
async fn an_ordered_map_in_another_order_is_another_call() {
    let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx| {
        let order = if note(&cx, "ran") == 1 { ["debit", "credit"] } else { ["credit", "debit"] };
        let call = indexmap::IndexMap::from(order.map(|step| (step.to_owned(), 1)));
        Ok(drop(cx.approve("book", call).await?))
    }));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    assert_eq!(paused(thread.resume().await).questions.len(), 1);
}

#[tokio::test]
async fn a_second_approval_of_an_expired_call_can_wait_expire_and_be_refused() {
    let refund = async |_, cx: NodeContext| {
        let ticket = cx.approve_within("refund", 240, Duration::from_secs(60)).await??;
        cx.redeem(ticket, async |_, _| {
            NodeResult::<()>::Err(format!("try {}", note(&cx, "bank")).into())
        })
        .await
    };
    let (threads, minutes) = with_clock();
    let graph = single::<Doc, _, _>(refund).build().unwrap().provide(Tally::default());
    let thread = graph.thread(&threads, "t");
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    refused!(thread.resume().await; "try 1");

    minutes.fetch_add(1, SeqCst);
    let second = paused(thread.resume().await).questions;
    assert_eq!(paused(thread.resume().await).questions, second);
    reply(&thread, yes()).await;
    refused!(thread.resume().await; "try 2");

    minutes.fetch_add(1, SeqCst);
    assert_ne!(paused(thread.resume().await).questions[0].id, second[0].id);
    reply(&thread, Answer::reject("bo", "enough")).await;
    refused!(thread.resume().await; "bo", "enough");
}

#[tokio::test]
async fn a_kept_ticket_waits_for_one_second_approval_and_fails_if_that_is_refused() {
    let graph = Graph::<Doc>::builder()
        .node("ask", async |_, cx| {
            let ticket = cx.approve_within("refund", 240, Duration::from_secs(60)).await??;
            Ok(doc::Title(json!(ticket).to_string()))
        })
        .node("pay", async |state, cx| {
            let _beside = (note(&cx, "ran") > 1).then(|| cx.ask::<u8>("size", ()));
            let ticket: Approved<u64> = serde_json::from_str(&state.title)?;
            cx.redeem(ticket, async |_, _| fail_at_first(&cx, "bank")).await
        });
    let (threads, minutes) = with_clock();
    let graph = graph.paths("START ask pay END").build().unwrap().provide(Tally::default());
    let thread = graph.thread(&threads, "t");
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    refused!(thread.resume().await; "a first try");

    minutes.fetch_add(1, SeqCst);
    let asked = paused(thread.resume().await).questions;
    thread.answer(&asked[1].id, &asked[1].digest, Answer::value("ana", 1_u8)).await.unwrap();
    assert_eq!(paused(thread.resume().await).questions, asked[..1]);
    reply(&thread, Answer::reject("bo", "enough")).await;
    refused!(thread.resume().await; "\"bo\" rejected another attempt (enough)");
}

#[tokio::test]
async fn a_result_that_no_longer_decodes_is_made_again_unless_it_was_paid_for() {
    fn graph<Quote, Receipt>() -> GraphBuilder<Doc>
    where
        Quote: Default + Serialize + serde::de::DeserializeOwned + Send + 'static,
        Receipt: Default + Serialize + serde::de::DeserializeOwned + Send + 'static,
    {
        single(async |_, cx| {
            cx.once("quote", async { Ok(Quote::default()) }).await?;
            let bank = async |_, _| Ok((note(&cx, "paid"), Receipt::default()).1);
            cx.redeem(cx.approve("pay", 240).await??, bank).await?;
            fail_at_first(&cx, "end")
        })
    }
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    let on = |graph: GraphBuilder<Doc>| {
        graph.build().unwrap().provide(tally.clone()).thread(&threads, "t")
    };
    let old = on(graph::<u8, u8>());
    paused(old.run(()).await);
    reply(&old, yes()).await;
    refused!(old.resume().await, NodeFailed;);
    refused!(on(graph::<u8, String>()).resume().discard().await, Misfit;);
    done(on(graph::<String, u8>()).resume().discard().await);
    let kept = old.history(1, 1).await.unwrap().remove(0).uncommitted;
    assert!(matches!(&kept[..], [Uncommitted::Once { result, .. }] if *result == 0), "{kept:?}");
    assert_eq!(tally.count("paid"), 1);
}

#[tokio::test]
async fn another_program_may_answer_with_its_own_copy_of_the_type() {
    #[derive(Serialize, Deserialize)]
    struct Duration {
        secs: u64,
        nanos: u32,
    }
    let (thread, _) = on_thread(single(async |_, cx| {
        Ok(log(cx.ask::<std::time::Duration>("k", ()).await?.as_secs()))
    }));
    paused(thread.run(()).await);
    reply(&thread, Answer::value("ana", Duration { secs: 7, nanos: 0 })).await;
    assert_eq!(done(thread.resume().await).log, ["7"]);
}

#[tokio::test]
async fn after_a_deploy_an_answer_of_the_old_type_with_the_same_name_is_not_taken() {
    mod dollars {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct Amount(pub u64);
    }
    #[derive(Serialize, Deserialize)]
    struct Amount(u64);
    let threads = Threads::in_memory();
    let old = single(async |_, cx| Ok(log(cx.ask::<dollars::Amount>("k", ()).await?.0)));
    let new = single(async |_, cx| Ok(log(cx.ask::<Amount>("k", ()).await?.0)));
    let new =
        new.migrate(Migration::to_version(2, |_| Ok(()))).build().unwrap().thread(&threads, "t");
    paused(old.build().unwrap().thread(&threads, "t").run(()).await);
    paused(new.resume().await);
    reply(&new, Answer::value("ana", dollars::Amount(2))).await;
    assert!(paused(new.resume().await).questions[0].reopened.is_some());
}

#[tokio::test]
async fn whoever_edited_the_run_cannot_be_among_those_who_agree_on_a_call() {
    let gate = async |_, cx: NodeContext| {
        assert!(!cx.has_asked("other"));
        let policy = any_edit().approvers(Approvers::any().at_least(2).not_the_caller());
        let asked = cx.approve_with("pay", 240_u64, policy);
        assert!(cx.has_asked("pay"));
        pay(&cx, asked.await??).await.map(log)
    };
    let (thread, _) = on_thread(loggers("draft").node("gate", gate).paths("START draft gate END"));
    paused(thread.run(()).caller("cy").await);
    for editor in ["di", "ed", "di", "cy"] {
        thread.edit(editor, "draft", ()).discard().await.unwrap();
    }
    let asked = paused(thread.resume().await).questions.remove(0);
    assert_eq!(json!(asked.approvers)["barred"], json!(["cy", "di", "ed"]));
    refused!(thread.answer(&asked.id, &asked.digest, Answer::approve("ed")).await; "someone else");
    for by in ["ana", "bo"] {
        reply(&thread, Answer::edit(by, 120)).await;
    }
    assert_eq!(done(thread.resume().await).log, ["draft", "120"]);
    let answer = thread.questions().await.unwrap().pop().unwrap().answer.unwrap();
    assert_eq!(answer.earlier[0].reply, state_core::Reply::Approved);
}
