//! Calls within calls, where they meet edits, retries, deploys and memories.

use state_core::{CallStatus, Migration};

use crate::kit::*;

/// A node that calls `inner` under the key `k`, and logs what that logged.
fn calling(graph: GraphBuilder<Doc>, names: &'static str, inner: &Graph<Doc>) -> GraphBuilder<Doc> {
    let inner = inner.clone();
    graph.nodes(names, move |_, cx| {
        let call = cx.call("k", &inner, ());
        async { Ok(Vec::from_iter(call.await?.log.into_iter().map(doc::Log))) }
    })
}

async fn quote_and_pay(_: Snapshot<Doc>, cx: NodeContext) -> NodeResult<doc::Log> {
    cx.once("quote", async { Ok(note(&cx, "quote")) }).await?;
    pay(&cx, cx.approve("pay", 240).await??).await.map(log)
}

#[tokio::test]
async fn an_edit_drops_the_work_of_its_pending_tasks_and_no_other() {
    let leaf = single(quote_and_pay).build().unwrap();
    let middle = calling(Graph::builder().node("first", quote_and_pay), "before after", &leaf);
    let middle = middle.paths("START first before after END").build().unwrap();
    let graph = calling(Graph::builder(), "edited beside", &middle);
    let (thread, tally) = on_thread(graph.paths("START edited END, START beside END"));
    paused(thread.run(()).await);
    for _ in 0..2 {
        reply_to_all(&thread, yes()).await;
        paused(thread.resume().await);
    }
    reply_to_all(&thread, yes()).await;

    let edit = || thread.edit_inside("1/edited/k", &middle, "bo", "before", ());
    let Err(Error::PendingWork { work, .. }) = edit().await else { panic!("it was not refused") };
    assert_eq!(work, ["1 open question", "1 recorded effect", "1 subgraph call"]);
    edit().discard().await.unwrap();
    let asked = paused(thread.resume().await).questions;
    assert_eq!((asked.len(), &*asked[0].callers[0].node), (1, "edited"));
    reply_to_all(&thread, yes()).await;
    done(thread.resume().await);
    assert_eq!((tally.count("quote"), tally.count("paid 240")), (7, 6));
}

#[tokio::test]
async fn an_edit_leaves_a_question_of_another_call_of_the_same_task() {
    let inner = with_gate(loggers("a"), "START a gate END").build().unwrap();
    let called = inner.clone();
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| {
        let calls = ["x", "y"].map(|key| cx.call(key, &called, ()));
        async { Ok(drop(futures_util::future::try_join_all(calls).await?)) }
    }));
    paused(thread.run(()).await);
    thread.edit_inside("1/n/x", &inner, "bo", "gate", ()).discard().await.unwrap();
    assert_eq!(
        json!(Vec::from_iter(pending(&thread).await.iter().map(|asked| &asked.calls))),
        json!([["y"]])
    );
}

#[tokio::test]
async fn a_retry_after_an_edit_keeps_the_calls_before_the_edit_and_drops_those_after() {
    let leaf = loggers("a").paths("START a END").build().unwrap();
    let middle = calling(Graph::builder(), "before after", &leaf)
        .node("end", async |_, cx| fail_at_first(&cx, "end"));
    let middle = middle.paths("START before after end END").pause_before("after").build().unwrap();
    let graph = calling(Graph::builder(), "n", &middle).retry("n", at_once(2));
    let longer = calling(loggers("a b c"), "d", &leaf).paths("START a b c d END").build().unwrap();
    let (thread, _) =
        on_thread(calling(graph, "beside", &longer).paths("START n END, START beside END"));
    paused(thread.run(()).await);
    thread.edit_inside("1/n/k", &middle, "ana", "before", ()).await.unwrap();
    done(thread.resume().await);
    let calls = thread.history(1, 1).await.unwrap().remove(0).calls;
    let dropped = calls.iter().filter(|call| call.status == CallStatus::Dropped);
    assert_eq!(Vec::from_iter(dropped.map(|call| &call.path)), ["1/n/k/3/after/k"]);
}

#[tokio::test]
async fn a_call_that_no_resume_would_go_on_with_cannot_be_edited() {
    let failing =
        single::<Doc, _, _>(async |_, _| NodeResult::<()>::Err("no".into())).build().unwrap();
    let called = failing.clone();
    let middle = Graph::<Doc>::builder().node("try", move |_, cx| {
        let call = cx.call("k", &called, ());
        async { Ok(drop(call.await)) }
    });
    let (thread, _) = on_thread(around(with_gate(middle, "START try gate END")));
    paused(thread.run(()).await);
    refused!(thread.edit_inside("1/n/inner/1/try/k", &failing, "ana", "n", ()).discard().await, Invalid; "is over");
}

#[tokio::test]
async fn a_call_whose_memory_a_later_call_has_used_cannot_be_edited() {
    let diary = loggers("a").paths("START a END").build().unwrap().with_memory("m");
    let called = diary.clone();
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| {
        let diary = called.clone();
        async move {
            if note(&cx, "ran") == 1 {
                cx.call("x", &diary, ()).await?;
                cx.call("y", &diary, ()).await?;
            }
            Ok(drop(cx.approve("go", note(&cx, "draft")).await?))
        }
    }));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    paused(thread.resume().await);
    refused!(thread.edit_inside("1/n/x", &diary, "ana", "a", ()).discard().await, Invalid;);
    thread.edit_inside("1/n/y", &diary, "ana", "a", ()).discard().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_given_up_is_no_rival_for_its_memory() {
    let diary = loggers("a").paths("START a END").build().unwrap().with_memory("m");
    let graph = Graph::<Doc>::builder().idle("instead").nodes("x y", move |_, cx| {
        let diary = diary.clone();
        async move {
            sleep(if cx.task().node == "y" { 10 } else { 0 }).await;
            let entries = cx.call("k", &diary, ()).await?.log.len();
            fail_at_first(&cx, "end").map(|()| log(entries))
        }
    });
    let (thread, _) =
        on_thread(graph.paths("START x END, START y END, instead END").fallback("x", "instead"));
    assert_eq!(done(thread.run(()).await).log, ["1"]);
}

#[tokio::test]
async fn a_resume_that_discards_keeps_the_committed_steps_of_a_subgraph() {
    let inner = Graph::builder().node("a", async |_, cx| Ok(log(note(&cx, "a"))));
    let (thread, _) = on_thread(around(with_gate(inner, "START a gate END")));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    assert_eq!(done(thread.resume().discard().await).log, ["1"]);
}

#[tokio::test]
async fn a_renamed_caller_has_its_new_name_in_its_own_calls_and_questions_only() {
    let leaf = single(quote_and_pay).build().unwrap();
    let old = calling(Graph::builder(), "old", &leaf).paths("START old END").build().unwrap();
    let new = calling(Graph::builder(), "new", &leaf).paths("START new END");
    let new = new.migrate(Migration::rename_node("old", "new")).build().unwrap();
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    let deploy = |first: &Graph<Doc>| {
        let (first, second) = (first.clone(), old.clone());
        let graph = single::<Doc, _, _>(move |_, cx| {
            let calls = (cx.call("x", &first, ()), cx.call("y", &second, ()));
            async { Ok(drop(tokio::try_join!(calls.0, calls.1)?)) }
        });
        graph.build().unwrap().provide(tally.clone()).thread(&threads, "t")
    };
    paused(deploy(&old).run(()).await);
    let thread = deploy(&new);
    reply_to_all(&thread, yes()).await;
    done(thread.resume().await);
    let calls = thread.history(1, 1).await.unwrap().remove(0).calls;
    assert_eq!(
        Vec::from_iter(calls.iter().map(|call| &call.path)),
        ["1/n/x", "1/n/x/2/new/k", "1/n/y", "1/n/y/1/old/k"]
    );
    let asked = thread.questions().await.unwrap();
    assert_eq!(
        Vec::from_iter(asked.iter().map(|asked| json!([asked.calls[0], asked.callers[1]]))),
        [json!(["x", "new"]), json!(["y", "old"])]
    );
}

#[tokio::test]
async fn a_retry_finds_its_records_after_an_old_migration_is_taken_out() {
    let inner = || {
        let graph = Graph::builder().node("pay", quote_and_pay);
        graph.node("end", async |_, cx| fail_at_first(&cx, "end")).paths("START pay end END")
    };
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    let deploy = |inner| {
        around(inner)
            .retry("n", at_once(2))
            .build()
            .unwrap()
            .provide(tally.clone())
            .thread(&threads, "t")
    };
    paused(deploy(inner().migrate(Migration::rename_node("refund", "pay"))).run(()).await);
    let thread = deploy(inner());
    reply_to_all(&thread, yes()).await;
    done(thread.resume().await);
    assert_eq!((tally.count("quote"), tally.count("paid 240")), (1, 1));
}

/// It records a quote, and logs that once it is approved.
fn quoting<Quote>() -> GraphBuilder<Doc>
where
    Quote: Default + std::fmt::Debug + Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    single(async |_, cx| {
        let quote = cx.once("quote", async { Ok(Quote::default()) }).await?;
        let _ = cx.approve("go", ()).await?;
        Ok(log(format!("{quote:?}")))
    })
}

fn in_words() -> Migration {
    Migration::to_version(2, |old| {
        Ok(old.recorded("n", "quote").for_each(|quote| *quote = json!(format!("{quote} cents"))))
    })
}

#[tokio::test]
async fn the_records_of_a_failed_attempt_are_migrated_for_the_next() {
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    let deploy = |inner: GraphBuilder<Doc>| {
        let inner = inner.build().unwrap();
        let graph = single::<Doc, _, _>(move |_, cx| {
            let inner = inner.clone();
            async move {
                if cx.dependency::<Tally>()?.count("end") > 0 {
                    let _ = cx.approve("again", ()).await?;
                }
                let quote = cx.call("k", &inner, ()).await?.log.remove(0);
                fail_at_first(&cx, "end").map(|()| log(quote))
            }
        });
        graph.retry("n", at_once(2)).build().unwrap().provide(tally.clone()).thread(&threads, "t")
    };
    let old = deploy(quoting::<u8>());
    paused(old.run(()).await);
    reply(&old, yes()).await;
    paused(old.resume().await);
    reply(&old, yes()).await;
    assert_eq!(
        done(deploy(quoting::<String>().migrate(in_words())).resume().await).log,
        ["\"0 cents\""]
    );
}

#[tokio::test]
async fn stranded_tries_a_call_and_its_records_on_the_subgraph_of_its_own_caller() {
    let threads = Threads::in_memory();
    paused(around(quoting::<u8>()).build().unwrap().thread(&threads, "t").run(()).await);
    let picky = quoting::<u8>().migrate(Migration::to_version(2, |old| {
        if old.recorded("n", "quote").count() > 0 { Err("it has a quote".into()) } else { Ok(()) }
    }));
    let graph = around(quoting::<u8>()).idle("other").paths("START other END");
    let graph = graph
        .subgraph("n", &picky.build().unwrap())
        .subgraph("other", &quoting::<u8>().build().unwrap());
    let stranded = graph.build().unwrap().stranded(&threads).await.unwrap();
    assert!(stranded[0].changes[0].contains("it has a quote"), "{stranded:?}");
}

#[tokio::test]
async fn a_copy_of_a_paused_subgraph_can_be_migrated() {
    let inner = quoting::<u8>().idle("unlike_its_caller").paths("START unlike_its_caller END");
    let thread = around(inner).build().unwrap().thread(&Threads::in_memory(), "t");
    paused(thread.run(()).await);
    let threads = Threads::in_memory();
    reply(&threads.import(thread.export().await.unwrap()).await.unwrap(), yes()).await;
    let inner = quoting::<String>().idle("unlike_its_caller").paths("START unlike_its_caller END");
    let new = around(inner.migrate(in_words())).build().unwrap();
    assert_eq!(done(new.thread(&threads, "t").resume().await).log, ["\"0 cents\""]);
}

#[tokio::test]
async fn an_edit_counts_the_payment_of_a_pending_task() {
    let pay_and_wait = async |state, cx: NodeContext| {
        let paid = quote_and_pay(state, cx.clone()).await?;
        Ok((paid, drop(cx.approve("receipt", ()).await?)))
    };
    let inner = || loggers("a b").node("n", pay_and_wait).paths("START a b n END");
    let (thread, _) = on_thread(around(inner()));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    paused(thread.resume().await);
    let edit = thread.edit_inside("1/n/inner", &inner().build().unwrap(), "bo", "b", ());
    refused!(edit.await, PendingWork; "2 recorded effects");
}

#[tokio::test]
async fn an_edit_after_a_fork_keeps_the_memory_that_the_fork_kept() {
    let diary = loggers("entry").paths("START entry END").build().unwrap().with_memory("m");
    let middle = calling(Graph::builder().idle("rest"), "a b", &diary).paths("START a rest b END");
    let middle = middle.pause_before("b").build().unwrap();
    let (thread, _) = on_thread(calling(Graph::builder(), "n", &middle).paths("START n END"));
    paused(thread.run(()).await);
    done(thread.resume().await);
    paused(thread.fork_inside("1/n/k", 1).await);
    thread.edit_inside("3/n/k", &middle, "ana", "rest", ()).await.unwrap();
    assert_eq!(done(thread.resume().await).log, ["entry"; 3]);
}

#[tokio::test]
async fn a_retry_of_an_edited_call_does_not_store_half_of_its_migration() {
    let inner = || with_gate(loggers("a"), "START a gate END");
    let threads = Threads::in_memory();
    let deploy = |inner: GraphBuilder<Doc>| {
        let inner = inner.build().unwrap();
        let graph = single::<Doc, _, _>(move |_, cx| {
            let call = cx.call("k", &inner, ());
            async { NodeResult::<()>::Err(call.await.map(|_| "down")?.into()) }
        });
        graph.retry("n", at_once(2)).build().unwrap().thread(&threads, "t")
    };
    let old = deploy(inner());
    paused(old.run(()).await);
    old.edit_inside("1/n/k", &inner().build().unwrap(), "ana", "gate", ()).discard().await.unwrap();
    let new = deploy(inner().migrate(Migration::to_version(2, |_| Ok(()))));
    refused!(new.resume().await, NodeFailed; "down");
    new.export().await.unwrap();
}
