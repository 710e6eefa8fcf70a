//! Questions that no task waits for any more, and those that are wanted again.

use state_core::Uncommitted;

use crate::kit::*;

/// It asks for a number, and at first fails beside that.
fn troubled() -> GraphBuilder<Doc> {
    let ask = async |_, cx: NodeContext| {
        let is_changed = cx.dependency::<Tally>()?.count("change") > 0;
        Ok(log(cx.ask::<u64>("size", is_changed).await?))
    };
    let bad = async |_, cx: NodeContext| (sleep(5).await, fail_at_first(&cx, "bad")).1;
    Graph::builder().node("ask", ask).node("bad", bad).paths("START ask END, START bad END")
}

async fn keys_pending(thread: &Thread<Doc>) -> Vec<String> {
    pending(thread).await.into_iter().map(|question| question.key).collect()
}

#[tokio::test]
async fn a_question_closes_when_its_node_asks_another_instead() {
    let node = async |_, cx: NodeContext| {
        let first = (note(&cx, "ran") == 1).then(|| cx.ask::<u8>("first", ()));
        let second = cx.ask::<u8>("second", ());
        drop((first, second.await?));
        cx.ask::<u8>("third", ()).await?;
        Ok(())
    };
    let (thread, _) = on_thread(single::<Doc, _, _>(node));
    let second = paused(thread.run(()).await).questions.remove(1);
    thread.answer(&second.id, &second.digest, Answer::value("ana", 1_u8)).await.unwrap();
    paused(thread.resume().await);
    assert_eq!(keys_pending(&thread).await, ["third"]);
}

#[tokio::test(start_paused = true)]
async fn a_retried_subgraph_opens_its_question_again() {
    let graph = around(with_gate(troubled(), "START gate END")).retry("n", at_once(2));
    let (thread, tally) = on_thread(graph);
    let asked = paused(thread.run(()).await).questions.remove(0);
    assert_eq!(keys_pending(&thread).await, ["size", "go"]);
    assert_eq!(thread.questions().await.unwrap().len(), 2);

    tally.note("change");
    thread.answer(&asked.id, &asked.digest, Answer::value("ana", 1_u64)).await.unwrap();
    paused(thread.resume().await);
    let again = thread.answer(&asked.id, &asked.digest, Answer::value("bo", 2_u64)).await;
    refused!(again, AnswerRefused; "has since asked with another payload");
}

#[tokio::test(start_paused = true)]
async fn the_question_of_a_subgraph_that_stopped_the_run_stays_open_and_its_answer_is_in_the_keys()
{
    let inner = troubled().build().unwrap();
    let graph = single::<Doc, _, _>(move |_, cx| {
        let key = (note(&cx, "ran") > 1).then(|| log(cx.idempotency_key("order")));
        let call = cx.call("k", &inner, ());
        async { Ok((drop(call.await?), key)) }
    });
    let graph = graph.build().unwrap().provide(Tally::default());
    let thread = graph.thread(&Threads::in_memory(), "t");
    refused!(thread.run(()).await, NodeFailed; "`bad`");
    let (backup, mut keys) = (thread.export().await.unwrap(), Vec::new());
    for size in [1_u64, 2, 1] {
        let threads = Threads::in_memory();
        reply(&threads.import(backup.clone()).await.unwrap(), Answer::value("ana", size)).await;
        keys.push(done(graph.thread(&threads, "t").resume().await).log.remove(0));
    }
    assert!(keys[0] != keys[1] && keys[0] == keys[2], "{keys:?}");
}

#[tokio::test]
async fn the_approval_of_a_task_that_was_given_up_is_not_used_when_it_runs_again() {
    let node = async |_, cx: NodeContext| {
        cx.once("quote", async { Ok(()) }).await?;
        let ticket = cx.approve("pay", 240).await??;
        fail_at_first(&cx, "connect")?;
        pay(&cx, ticket).await.map(log)
    };
    let graph = with_gate(single(node).idle("instead"), "START gate END, instead END");
    let (thread, tally) = on_thread(graph.fallback("n", "instead"));
    let first = paused(thread.run(()).await).questions.remove(1);
    thread.answer(&first.id, &first.digest, yes()).await.unwrap();
    paused(thread.resume().await);

    let asked = paused(thread.resume().discard().await).questions;
    assert!(asked.len() == 2 && asked[1].id != first.id && tally.count("paid 240") == 0);
    reply_to_all(&thread, yes()).await;
    assert_eq!(done(thread.resume().await).log, ["240"]);
    assert_eq!(thread.history(1, 1).await.unwrap()[0].uncommitted, []);
}

#[tokio::test]
async fn a_discard_voids_only_approvals_that_could_still_run() {
    let node = async |_, cx: NodeContext| {
        let ticket = cx.approve("paid", 240).await??;
        let _ = cx.redeem(ticket, async |_, _| NodeResult::<()>::Err("no reply".into())).await;
        let _ = cx.approve("rejected", 1).await?;
        let _ = tokio::join!(cx.approve("unanswered", 2), cx.ask::<u8>("value", ()));
        Ok(())
    };
    let (thread, _) = on_thread(single::<Doc, _, _>(node));
    paused(thread.run(()).await);
    for answer in [yes(), Answer::reject("bo", "no")] {
        reply(&thread, answer).await;
        paused(thread.resume().await);
    }
    thread.abandon().await.unwrap();
    let asked = thread.questions().await.unwrap();
    let void = Vec::from_iter(asked.iter().filter(|asked| asked.void).map(|asked| &asked.key));
    assert_eq!(void, ["unanswered"]);
    let late = thread.answer(&asked[3].id, &asked[3].digest, Answer::value("ana", 1_u8)).await;
    refused!(late, AnswerRefused; "has closed it");

    let kept = thread.history(1, 1).await.unwrap().remove(0).uncommitted;
    let [Uncommitted::Redeemed { task, question, finished: false, .. }] = &kept[..] else {
        panic!("{kept:?}")
    };
    assert_eq!((&*task.node, question), ("n", &asked[0].id));
}

#[tokio::test]
async fn a_call_that_never_returned_is_listed_with_its_task_after_a_sibling_has_paused() {
    let node = async |_, cx: NodeContext| {
        let bank = async |_, _| NodeResult::<()>::Err("no reply".into());
        Ok(drop(cx.redeem(cx.approve("pay", 240).await??, bank).await))
    };
    let (thread, _) = on_thread(with_gate(single::<Doc, _, _>(node), "START gate END"));
    let asked = paused(thread.run(()).await).questions.remove(1);
    thread.answer(&asked.id, &asked.digest, yes()).await.unwrap();
    paused(thread.resume().await);
    reply(&thread, yes()).await;
    done(thread.resume().await);
    let kept = thread.history(1, 1).await.unwrap().remove(0).uncommitted;
    assert!(
        matches!(&kept[..], [Uncommitted::Redeemed { task, .. }] if task.node == "n"),
        "{kept:?}"
    );
}
