//! The steps of subgraphs: in the audit and the history, and read, edited and forked by path.

use state_core::testing::order_test;
use state_core::{CallStatus, Migration, StepKind, Uncommitted};

use crate::kit::*;

fn drafting() -> GraphBuilder<Doc> {
    let send = async |state: Snapshot<Doc>, cx: NodeContext| {
        note(&cx, format!("key {}", cx.idempotency_key("send")));
        Ok(log(format!("sent {}", state.count)))
    };
    let draft = async |_, cx: NodeContext| Ok(doc::Count(note(&cx, "draft") as u64));
    Graph::builder().node("draft", draft).node("send", send).paths("START draft send END")
}

fn paying() -> GraphBuilder<Doc> {
    let pay = async |state: Snapshot<Doc>, cx: NodeContext| {
        cx.once("quote", async { Ok(note(&cx, "quote")) }).await?;
        let ticket = cx.approve("pay", state.count).await??;
        Ok(log(cx
            .redeem(ticket, async |cents, _| Ok((note(&cx, format!("paid {cents}")), cents).1))
            .await?))
    };
    Graph::builder()
        .node("draft", async |_, _| Ok(doc::Count(720)))
        .node("pay", pay)
        .paths("START draft pay END")
}

#[tokio::test]
async fn inner_steps_are_in_the_history_with_their_authors() {
    let (thread, _) = on_thread(around(around(drafting())));
    done(thread.run(()).await);
    let copy = Threads::in_memory().import(thread.export().await.unwrap()).await.unwrap();
    let calls = copy.history(1, 1).await.unwrap().remove(0).calls;
    let path = "1/n/inner/1/n/inner";
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.path)), ["1/n/inner", path]);
    let (call, write) = (&calls[1], &calls[1].steps[1].effects[0]);
    assert_eq!(
        (call.status, call.callers.len(), &*write.by.node, &*write.field),
        (CallStatus::Committed, 2, "draft", "count")
    );
    assert_eq!(&copy.call(path).await.unwrap(), call);
    let view = copy.view_inside(path, Some(1)).await.unwrap();
    assert_eq!((&view.state["log"], &*view.next[0].node), (&json!([]), "send"));
    assert_eq!(
        thread.state_inside(path, &drafting().build().unwrap()).await.unwrap().log,
        ["sent 1"]
    );
    refused!(copy.call("1/n/iner").await, NotFound; "did you mean `1/n/inner`");
    refused!(copy.call("9/n/inner").await, NotFound;);
    refused!(copy.call("inner").await, Invalid; "`3/node/key`");
    refused!(copy.view_inside(path, Some(u64::MAX)).await, NotFound; "has 3 steps");
}

#[tokio::test]
async fn no_two_calls_share_a_path() {
    let inner = loggers("a").paths("START a END").build().unwrap();
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| {
        let calls =
            ["k", "k~2", "k/1/a/k", "k%2F1%2Fa%2Fk"].map(|key| cx.call(key, &inner, log(key)));
        async { Ok(drop(futures_util::future::try_join_all(calls).await?)) }
    }));
    done(thread.run(()).await);
    for call in thread.history(1, 1).await.unwrap().remove(0).calls {
        assert_eq!(
            thread.view_inside(&call.path, Some(0)).await.unwrap().state["log"],
            json!(call.calls)
        );
    }
}

#[tokio::test]
async fn an_edit_of_a_paused_subgraph_outlasts_a_retry_of_its_caller() {
    let inner = drafting().pause_before("send").build().unwrap();
    let middle = inner.clone();
    let middle = single::<Doc, _, _>(move |_, cx| {
        let call = cx.call("inner", &middle, ());
        async move {
            let logged = call.await?.log.remove(0);
            if note(&cx, "after") < 3 { Err("down".into()) } else { Ok(log(logged)) }
        }
    });
    let (thread, tally) = on_thread(around(middle.retry("n", at_once(2))).retry("n", at_once(2)));
    paused(thread.run(()).await);
    let call = thread.open_calls().await.unwrap().remove(1);
    assert_eq!(
        (call.status, thread.state_inside(&call.path, &inner).await.unwrap().count),
        (CallStatus::Open, 1)
    );
    refused!(thread.edit_inside(&call.path, &inner, "ana", "drat", ()).await; "did you mean `draft`");
    assert_eq!(
        thread.edit_inside(&call.path, &inner, "ana", "draft", doc::Count(40)).await.unwrap(),
        2
    );
    assert_eq!(done(thread.resume().await).log, ["sent 40"]);
    let keys = Vec::from_iter(tally.all().into_iter().filter(|event| event.starts_with("key")));
    assert_eq!((tally.count("draft"), tally.count(&keys[0])), (1, 3));

    let calls = thread.history(1, 1).await.unwrap().remove(0).calls;
    let edited = calls.last().unwrap();
    assert_eq!(
        (edited.status, edited.steps[2].kind, edited.steps[2].by.as_deref()),
        (CallStatus::Committed, StepKind::Edit, Some("ana"))
    );
    refused!(thread.edit_inside(&edited.path, &inner, "ana", "draft", ()).await, Invalid; "is over");
}

#[tokio::test]
async fn h26_an_edit_of_a_subgraph_voids_the_approval_of_the_call_before_it() {
    let (thread, tally) = on_thread(around(paying()));
    let inner = paying().build().unwrap();
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    let edit = || thread.edit_inside("1/n/inner", &inner, "bo", "draft", doc::Count(240));
    let before = thread.export().await.unwrap();
    refused!(edit().await, PendingWork; "1 open question", "1 recorded effect");
    refused!(edit().at(0).await, Invalid; "`fork_inside`");
    assert_eq!(thread.export().await.unwrap(), before);
    edit().discard().await.unwrap();
    assert_eq!(paused(thread.resume().await).questions[0].payload, json!(240));
    reply(&thread, Answer::approve("bo")).await;
    done(thread.resume().await);
    assert_eq!(tally.all(), ["quote", "quote", "paid 240"]);
    let dropped = thread.history(1, 1).await.unwrap().remove(0).uncommitted;
    assert!(matches!(&dropped[..], [Uncommitted::Once { key, .. }] if key == "quote"));
}

#[tokio::test]
async fn a_fork_from_an_inner_step_keeps_the_steps_before_it_and_has_new_keys() {
    let (thread, tally) = on_thread(around(around(drafting())));
    done(thread.run(()).await);
    let path = "1/n/inner/1/n/inner";
    assert_eq!(done(thread.fork_inside(path, 1).await).log, ["sent 1"]);
    assert_eq!(done(thread.fork_inside(path, 0).await).log, ["sent 2"]);
    assert_eq!(done(thread.fork_inside("3/n/inner/1/n/inner", 0).await).log, ["sent 1"]);
    assert_eq!(done(thread.fork_inside(path, 2).await).log, ["sent 1"]);
    let keys = Vec::from_iter(tally.all().into_iter().filter(|event| event.starts_with("key")));
    assert!(keys.len() == 4 && keys.iter().all(|key| tally.count(key) == 1));
    refused!(thread.fork_inside(path, 3).await, NotFound; "step 3");
}

#[tokio::test]
async fn a_fork_into_a_paused_subgraph_asks_again() {
    let (thread, tally) = on_thread(around(paying()));
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    refused!(thread.fork_inside("1/n/inner", 1).await, PendingWork;);
    assert_eq!(paused(thread.fork_inside("1/n/inner", 1).discard().await).questions.len(), 1);
    assert_eq!(tally.all(), ["quote", "quote"]);
    assert_eq!(thread.history(1, 1).await.unwrap()[0].calls[0].status, CallStatus::Dropped);
}

#[tokio::test]
async fn a_fork_inside_keeps_what_the_earlier_steps_did_to_a_memory() {
    let diary = loggers("entry").paths("START entry END").build().unwrap().with_memory("m");
    let middle = Graph::builder().nodes("a b", move |_, cx| {
        let call = cx.call("k", &diary, ());
        async { Ok(log(call.await?.log.len())) }
    });
    let (thread, _) = on_thread(around(middle.paths("START a b END")));
    done(thread.run(()).await);
    assert_eq!(done(thread.fork_inside("1/n/inner", 1).await).log, ["1", "2"]);
    assert_eq!(done(thread.fork_inside("1/n/inner/2/b/k", 0).await).log, ["1", "2"]);
    assert_eq!(done(thread.run(()).await).log, ["1", "2", "3", "4"]);
}

fn declaring(inner: impl Fn() -> GraphBuilder<Doc>) -> GraphBuilder<Doc> {
    around(inner()).subgraph("n", &inner().build().unwrap())
}

#[test]
fn a_declared_subgraph_is_audited_and_drawn() {
    let untyped = || single(async |_, _| Ok(Update::<Doc>::new()));
    let graph = declaring(|| declaring(untyped)).build().unwrap();
    let finding = graph.audit().warnings.remove(0);
    assert_eq!(
        (finding.rule, &finding.within[..]),
        (Rule::UntypedNode, &["n".to_owned(), "n".into()][..])
    );
    assert!(finding.message.starts_with("in the subgraph `Doc` of `n`: in the subgraph"));
    let (mermaid, dot) = (graph.description().mermaid(), graph.description().dot());
    assert_eq!(
        [
            mermaid.matches("|calls|").count(),
            mermaid.matches("  end\n").count(),
            dot.matches("cluster_").count()
        ],
        [2; 3]
    );
    refused!(around(untyped()).subgraph("m", &graph).build(); "the subgraph `Doc` is declared for `m`");
    let nested = (0..32).fold(drafting(), |inner, _| {
        loggers("n").paths("START n END").subgraph("n", &inner.build().unwrap())
    });
    serde_json::from_str::<state_core::Description>(&json!(nested.description()).to_string())
        .unwrap();
    refused!(loggers("n").paths("START n END").subgraph("n", &nested.build().unwrap()).build(); "more than 32 deep");
}

#[tokio::test]
async fn stranded_sees_into_a_paused_subgraph() {
    let threads = Threads::in_memory();
    let old =
        around(around(drafting().pause_before("send"))).build().unwrap().provide(Tally::default());
    paused(old.thread(&threads, "t").run(()).await);
    let renamed = || loggers("draft mail").paths("START draft mail END");
    let new = declaring(|| declaring(renamed)).build().unwrap();
    for stranded in [new.stranded(&threads).await, threads.stranded(new.description()).await] {
        assert!(
            stranded.unwrap()[0].changes[0]
                .starts_with("in the subgraph `Doc`, it waits to run the node `send`")
        );
    }
    let new = declaring(|| declaring(|| renamed().migrate(Migration::rename_node("send", "mail"))));
    let new = new.build().unwrap();
    assert_eq!(new.stranded(&threads).await.unwrap(), []);
    assert_eq!(done(new.thread(&threads, "t").resume().await).log, ["mail"]);
}

#[tokio::test]
async fn the_order_test_lets_a_caller_copy_a_gather_but_not_pick_its_last() {
    #[derive(State, Clone, Default)]
    struct Outer {
        copy: Vec<String>,
    }
    let calling = |keep: usize| {
        let inner = loggers("a b").paths("START a END, START b END").build().unwrap();
        let graph = single(move |_, cx: NodeContext| {
            let call = cx.call("k", &inner, ());
            async move { Ok(outer::Copy(call.await?.log.split_off(2 - keep))) }
        });
        graph.build().unwrap()
    };
    order_test(|| calling(2).invoke(())).await.unwrap();
    refused!(order_test(|| calling(1).invoke(())).await; "`copy` depends on the order");
}

#[tokio::test]
async fn an_edit_drops_what_an_earlier_attempt_did_after_it() {
    let pay = async |state: Snapshot<Doc>, cx: NodeContext| {
        note(&cx, cx.idempotency_key("call"));
        let cents: u64 = cx.once("call", async { Ok(state.count) }).await?;
        let ticket = cx.approve("pay", cents).await??;
        match note(&cx, "tried") {
            1 => return Err("down".into()),
            2 => cx.ask::<()>("try again?", ()).await?,
            _ => {}
        }
        Ok(log(cx.redeem(ticket, async |cents, _| Ok(cents)).await?))
    };
    let inner = || {
        let graph = Graph::builder().node("draft", async |_, _| Ok(doc::Count(720))).idle("check");
        graph.node("pay", pay).paths("START draft check pay END").pause_before("check")
    };
    let (thread, tally) = on_thread(around(inner()).retry("n", at_once(2)));
    paused(thread.run(()).await);
    paused(thread.resume().await);
    reply(&thread, Answer::approve("ana")).await;
    paused(thread.resume().await);
    let inner = inner().build().unwrap();
    let edit = || thread.edit_inside("1/n/inner", &inner, "bo", "draft", doc::Count(240));
    refused!(edit().await, PendingWork; "2 open questions", "1 recorded effect");
    edit().discard().await.unwrap();
    assert_eq!(paused(thread.resume().await).breakpoints.len(), 1);
    assert_eq!(paused(thread.resume().await).questions[0].payload, json!(240));
    assert_ne!(tally.all().first(), tally.all().last());
    reply(&thread, Answer::approve("bo")).await;
    assert_eq!(done(thread.resume().await).log, ["240"]);
}
