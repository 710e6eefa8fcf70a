//! Subgraphs that keep their state from call to call.

use state_core::{CallStatus, Migration};

use crate::kit::*;

/// Logs its input's title, and so remembers every call.
fn diary() -> Graph<Doc> {
    single(async |state: Snapshot<Doc>, _| Ok(log(&state.title)))
        .build()
        .unwrap()
        .with_memory("diary")
}

async fn tell(cx: &NodeContext, key: &str) -> NodeResult<doc::Log> {
    Ok(log(cx.call(key, &diary(), doc::Title(key.into())).await?.log.join("+")))
}

async fn tell_own_name(_: Snapshot<Doc>, cx: NodeContext) -> NodeResult<doc::Log> {
    tell(&cx, &cx.task().node).await
}

#[tokio::test]
async fn calls_one_after_the_other_see_each_other_at_any_depth() {
    let twice = async |_, cx: NodeContext| Ok((tell(&cx, "x").await?, tell(&cx, "y").await?));
    let graph =
        || Graph::builder().node("a", twice).node("b", tell_own_name).paths("START a b END");
    for graph in [graph(), around(graph())] {
        let graph = graph.build().unwrap();
        assert_eq!(graph.invoke(()).await.unwrap().log, ["x", "x+y", "x+y+b"]);
        let threads = Threads::in_memory();
        done(graph.thread(&threads, "t").run(()).await);
        assert_eq!(done(graph.thread(&threads, "t").run(()).await).log[5], "x+y+b+x+y+b");
        assert_eq!(done(graph.thread(&threads, "other").run(()).await).log[0], "x");
    }
}

#[tokio::test]
async fn h25_two_parallel_calls_on_one_memory() {
    let graph = || Graph::builder().nodes("a b", tell_own_name).paths("START a END, START b END");
    for graph in [graph(), around(graph())] {
        refused!(graph.build().unwrap().invoke(()).await, MemoryConflict; "`a` and `b`", "\"diary\"");
    }
    let both = async |_, cx: NodeContext| match note(&cx, "tried") {
        1 => futures_util::future::try_join(tell(&cx, "x"), tell(&cx, "y")).await,
        _ => Ok((tell(&cx, "x").await?, tell(&cx, "y").await?)),
    };
    let (thread, _) = on_thread(single(both));
    refused!(thread.run(()).await, MemoryConflict; "one after the other");
    refused!(thread.resume().await, MemoryConflict;);
    assert_eq!(done(thread.resume().discard().await).log, ["x", "x+y"]);
}

#[tokio::test]
async fn only_the_calls_of_the_attempt_that_commits_are_remembered() {
    let flaky = async |_, cx: NodeContext| match note(&cx, "tried") {
        1 => tell(&cx, "lost").await.and(Err("down".into())),
        2 => tell(&cx, "x").await.and(Err("down".into())),
        _ => tell(&cx, "x").await,
    };
    let doomed =
        async |_, cx: NodeContext| tell(&cx, "doomed").await.and(Err::<(), _>("down".into()));
    let graph = Graph::builder().node("a", flaky).node("b", doomed).node("c", tell_own_name);
    let (thread, _) =
        on_thread(graph.paths("START a b c END").retry("a", at_once(3)).fallback("b", "c"));
    assert_eq!(done(thread.run(()).await).log, ["x", "x+c"]);
    let calls = thread.history(1, 1).await.unwrap().remove(0).calls;
    let calls = Vec::from_iter(calls.iter().map(|call| (&*call.path, call.status)));
    let dropped = CallStatus::Dropped;
    assert_eq!(
        calls,
        [("1/a/lost", dropped), ("1/a/x", dropped), ("1/a/x~2", CallStatus::Committed)]
    );
}

#[tokio::test]
async fn a_memory_follows_its_thread_through_forks_discards_prunes_and_exports() {
    let asks = async |state: Snapshot<Doc>, cx: NodeContext| {
        let told = tell(&cx, &state.title).await?;
        if state.count > 0 {
            cx.ask::<u8>("k", "?").await?;
        }
        Ok(told)
    };
    let (thread, _) = on_thread(single(asks));
    let say = |title: &str, count| thread.run((doc::Title(title.into()), doc::Count(count)));
    let last = |outcome| done::<Doc>(outcome).log.pop().unwrap();
    done(say("a", 0).await);
    done(say("b", 0).await);
    assert_eq!(last(thread.fork(2).await), "a+b");
    paused(say("dropped", 1).await);
    assert_eq!(last(say("c", 0).discard().await), "a+b+c");
    paused(say("d", 1).await);
    thread.prune(1).await.unwrap();
    let elsewhere = Threads::in_memory();
    let copy = elsewhere.import(thread.export().await.unwrap()).await.unwrap();
    reply(&copy, Answer::value("ana", 1_u8)).await;
    assert_eq!(
        last(single(asks).build().unwrap().thread(&elsewhere, "t").resume().await),
        "a+b+c+d"
    );
    copy.prune(1).await.unwrap();
    let path = &copy.history(0, 1).await.unwrap()[0].calls[0].path;
    assert_eq!(copy.view_inside(path, Some(0)).await.unwrap().state["log"], json!(["a", "b", "c"]));
}

#[tokio::test]
async fn a_memory_is_migrated_or_refused_and_stranded_knows() {
    mod v2 {
        #[derive(state_core::State, Clone, Default)]
        pub struct Doc {
            #[reducer(append)]
            pub entries: Vec<String>,
        }
    }
    let deploy = |inner: GraphBuilder<v2::Doc>| {
        let inner = inner.build().unwrap().with_memory("diary");
        let outer = Graph::<Doc>::builder().subgraph("n", &inner).node("n", move |_, cx| {
            let call = cx.call("k", &inner, ());
            async { Ok(log(call.await?.entries.join("+"))) }
        });
        outer.paths("START n END").build().unwrap()
    };
    let inner = || single(async |_, _| Ok(v2::doc::Entries("new".into())));
    let threads = Threads::in_memory();
    done(single(tell_own_name).build().unwrap().thread(&threads, "t").run(()).await);
    for stranded in [
        deploy(inner()).stranded(&threads).await,
        threads.stranded(deploy(inner()).description()).await,
    ] {
        assert!(stranded.unwrap()[0].changes.iter().any(|change| {
            change.starts_with("in the memory \"diary\" of `Doc`, the stored field `log`")
        }));
    }
    refused!(deploy(inner()).thread(&threads, "t").run(()).await, Misfit; "\"diary\"");
    let dropped = ["title", "count", "notes", "total"].map(Migration::drop_field);
    let graph = deploy(
        dropped
            .into_iter()
            .fold(inner(), GraphBuilder::migrate)
            .migrate(Migration::rename_field("log", "entries")),
    );
    assert_eq!(graph.stranded(&threads).await.unwrap(), []);
    done(graph.thread(&threads, "t").resume().await);
    assert_eq!(done(graph.thread(&threads, "t").run(()).await).log, ["n", "n+new", "n+new+new"]);
}

#[tokio::test]
async fn what_is_stored_grows_with_what_is_written() {
    let bytes_after = async |runs: usize| {
        let (thread, _) = on_thread(single::<Doc, _, _>(async |_, cx| {
            Ok(drop(cx.call("k", &diary(), doc::Title("x".repeat(2_000))).await?))
        }));
        for _ in 0..runs {
            done(thread.run(()).await);
        }
        json!(thread.export().await.unwrap()).to_string().len()
    };
    assert!(bytes_after(200).await < 15 * bytes_after(20).await);
}

#[tokio::test]
async fn a_call_that_the_resumed_node_does_not_make_again_leaves_no_mark() {
    let (thread, _) = on_thread(single(async |_, cx| match note(&cx, "tried") {
        1 => tell(&cx, "lost").await.and(Err("down".into())),
        _ => tell(&cx, "x").await,
    }));
    refused!(thread.run(()).await, NodeFailed;);
    assert_eq!(done(thread.resume().await).log, ["x"]);
}

#[tokio::test]
async fn a_fork_inside_neither_loses_nor_repeats_a_write_to_a_memory() {
    let middle = || Graph::builder().nodes("a b", tell_own_name).paths("START a b END");
    let call_middle = move |cx: &NodeContext| cx.call("mid", &middle().build().unwrap(), ());
    let (thread, _) = on_thread(single::<Doc, _, _>(move |_, cx| async move {
        Ok((tell(&cx, "x").await?, tell(&cx, "y").await?, drop(call_middle(&cx).await?)))
    }));
    done(thread.run(()).await);
    refused!(thread.fork_inside("1/n/y", 0).await, Invalid; "the call \"x\"", "\"diary\"");
    refused!(thread.fork_inside("1/n/mid", 1).await, Invalid; "the call \"y\"");
    assert_eq!(done(thread.fork_inside("1/n/x", 0).await).log, ["x", "x+y"]);

    let (thread, _) = on_thread(around(middle()));
    done(thread.run(()).await);
    for fork in
        [thread.fork_inside("1/n/inner", 1), thread.fork(2), thread.fork_inside("3/n/inner", 0)]
    {
        assert_eq!(done(fork.await).log, ["a", "a+b"]);
    }

    let doomed = move |_, cx| async move {
        NodeResult::<()>::Err(call_middle(&cx).await.map(|_| "down")?.into())
    };
    let graph = Graph::builder().node("n", doomed).node("c", tell_own_name);
    let (thread, _) = on_thread(graph.paths("START n c END").fallback("n", "c"));
    done(thread.run(()).await);
    assert_eq!(done(thread.fork_inside("1/n/mid", 1).await).log, ["c"]);
}

/// Calls `inner` twice on one memory, logs both counts, and fails once if `is_flaky`.
fn twice(inner: GraphBuilder<Doc>, is_flaky: bool) -> (Graph<Doc>, GraphBuilder<Doc>) {
    let inner = inner.build().unwrap().with_memory("m");
    let called = inner.clone();
    let outer = single(move |_, cx: NodeContext| {
        let inner = called.clone();
        async move {
            let totals =
                [cx.call("x", &inner, ()).await?.total, cx.call("y", &inner, ()).await?.total];
            if is_flaky && note(&cx, "tried") == 1 {
                Err("down".into())
            } else {
                Ok(totals.map(log))
            }
        }
    });
    (inner, outer.retry("n", at_once(2)))
}

fn adding() -> GraphBuilder<Doc> {
    let graph = Graph::builder().nodes("a b", async |_, _| Ok(doc::Total(1)));
    graph.paths("START a b END").pause_before("b")
}

#[tokio::test]
async fn a_deploy_between_two_calls_on_a_memory_migrates_it_once() {
    let in_cents = Migration::to_version(2, |old| {
        old.values("total").for_each(|total| *total = json!(total.as_u64().unwrap() * 100));
        Ok(())
    });
    let threads = Threads::in_memory();
    let [old, new] = [adding(), adding().migrate(in_cents)]
        .map(|inner| twice(inner, false).1.build().unwrap().thread(&threads, "t"));
    paused(old.run(()).await);
    paused(old.resume().await);
    assert_eq!(done(new.resume().await).log, ["200", "301"]);
    paused(new.run(()).await);
    paused(new.resume().await);
    assert_eq!(done(new.resume().await).log[2..], ["303", "305"]);
}

#[tokio::test]
async fn an_edit_of_a_second_call_on_a_memory_outlasts_a_retry() {
    let (inner, outer) = twice(adding(), true);
    let (thread, _) = on_thread(outer);
    paused(thread.run(()).await);
    paused(thread.resume().await);
    refused!(thread.edit_inside("1/n/x", &inner, "ana", "a", ()).await, Invalid; "is over");
    thread.edit_inside("1/n/y", &inner, "ana", "a", doc::Total(10)).await.unwrap();
    assert_eq!(done(thread.resume().await).log, ["2", "14"]);
}
