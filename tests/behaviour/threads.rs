//! Runs, edits, forks, leases and upkeep.

use std::time::Duration;

use state_core::StepKind;
use state_core::store::Store;

use crate::gates::{Till, till};
use crate::kit::*;

#[tokio::test]
async fn history_pages_with_each_writes_author() {
    let (thread, _) = on_thread(loggers("a b").paths("START a b END").pause_after("a"));
    paused(thread.run(log("input")).await);
    assert_eq!(thread.edit("ana", "a", log("fixed")).await.unwrap(), 2);
    done(thread.resume().await);
    done(thread.fork(1).await);
    let history =
        [thread.history(0, 2).await.unwrap(), thread.history(2, 99).await.unwrap()].concat();
    let authors =
        history.iter().flat_map(|entry| entry.effects.iter().map(|effect| entry.author(effect)));
    assert_eq!(Vec::from_iter(authors), ["START", "a", "edit by ana as a", "b", "b"]);
    assert_eq!(
        (history[4].kind, history[4].from, &*history[2].stops[0].kind),
        (StepKind::Fork, Some(1), "paused")
    );
    assert_eq!(thread.state_at(3).await.unwrap().log, ["input", "a", "fixed", "b"]);
    assert_eq!(thread.state().await.unwrap().log, ["input", "a", "b"]);
    refused!(thread.state_at(9).await, NotFound; "has steps 0 to 5");
}

#[tokio::test]
async fn pending_work_is_dropped_only_on_request() {
    let (thread, _) = on_thread(till().idle("sibling").paths("START sibling END"));
    paused(thread.run(()).await);
    let before = thread.export().await.unwrap();
    refused!(thread.run(()).await, PendingWork; "`ask` and `sibling` still to run", "1 open question", "1 saved result", "discard()");
    refused!(thread.fork(0).await, PendingWork;);
    refused!(thread.edit("ana", "ask", ()).await, PendingWork; "1 open question");
    assert_eq!(thread.export().await.unwrap(), before);
    paused(thread.run(()).discard().await);
    assert_eq!(
        Vec::from_iter(thread.questions().await.unwrap().iter().map(|q| q.open)),
        [false, true]
    );

    let (thread, _) =
        on_thread(loggers("a b c").paths("START a b END, START c END").pause_before("a"));
    paused(thread.run(()).await);
    refused!(thread.edit("ana", "a", ()).await, PendingWork; "`c` still to run");
    let sends =
        loggers("").worker("w", async |_: u8, _| Ok(())).map(START, |_| [1_u8, 2], "w", END);
    let (thread, _) = on_thread(sends.pause_before("w"));
    paused(thread.run(()).await);
    refused!(thread.edit("ana", "w", ()).await, PendingWork; "`w[0]` and `w[1]`");
    let failing = single::<Doc, _, _>(async |_, cx| {
        cx.once("k", async { Ok(()) }).await.and(NodeResult::<()>::Err("no".into()))
    });
    let (thread, _) = on_thread(failing);
    refused!(thread.run(()).await, NodeFailed;);
    refused!(thread.edit("ana", START, ()).await, PendingWork; "1 recorded effect");
}

#[tokio::test]
async fn an_edit_passes_the_manifest_and_skips_no_breakpoint_or_goto() {
    let graph = loggers("a guarded")
        .node("chooser", async |_, _| Ok((doc::Title("mine".into()), Goto::to("a"))));
    let (thread, _) = on_thread(
        graph
            .goto("chooser", ["a", "guarded"])
            .paths("START chooser, a END, guarded END")
            .pause_before("a")
            .pause_before("guarded"),
    );
    paused(thread.run(()).await);
    refused!(thread.edit("ana", "a", doc::Title("other".into())).await, SecondWriter; "`title`");
    refused!(thread.edit("ana", "choser", ()).await; "did you mean `chooser`?");
    refused!(thread.edit("ana", "chooser", ()).discard().await; "add a `Goto`");
    thread.edit("ana", "chooser", Goto::to("guarded")).discard().await.unwrap();
    assert_eq!(paused(thread.resume().await).next[0].node, "guarded");
    assert_eq!(done(thread.resume().await).log, ["guarded"]);
}

#[tokio::test]
async fn a_resume_can_discard_results_that_the_commit_refused() {
    let write = async |_, cx: NodeContext| {
        Ok(Update::new().with((note(&cx, "run") < 3).then_some(doc::Count(1))))
    };
    let (thread, tally) =
        on_thread(Graph::<Doc>::builder().nodes("a b", write).paths("START a END, START b END"));
    refused!(thread.run(()).await, Conflict;);
    refused!(thread.resume().await, Conflict;);
    assert_eq!((tally.count("run"), thread.view(None).await.unwrap().stops.len()), (2, 1));
    done(thread.resume().discard().await);
}

#[tokio::test]
async fn the_caller_is_unchanged_by_whoever_resumes() {
    let (thread, _) = on_thread(
        single::<Doc, _, _>(async |_, cx| Ok(log(cx.caller::<String>()?))).pause_before("n"),
    );
    paused(thread.run(()).caller("ada").await);
    refused!(thread.resume().caller("eve").await, Invalid; "keeps the caller");
    assert_eq!(done(thread.resume().await).log, ["ada"]);
    paused(thread.run(()).await);
    refused!(thread.resume().await; "the run has none");
}

fn stalling() -> GraphBuilder<Doc> {
    single(async |_, cx: NodeContext| {
        let turn = note(&cx, "entered");
        sleep(if turn == 1 { 50 } else { 0 }).await;
        Ok(log(turn))
    })
}

#[tokio::test(start_paused = true)]
async fn a_stalled_workers_write_is_refused_after_a_takeover_or_a_delete() {
    let (thread, _) = on_thread(stalling());
    let (stalled, fresh) = tokio::join!(thread.run(()).into_future(), async {
        (sleep(1).await, thread.resume().take_over().await).1
    });
    refused!(stalled, LeaseLost; "taken over");
    assert_eq!(
        (done(fresh).log, thread.state().await.unwrap().log),
        (vec!["2".into()], vec!["2".into()])
    );

    let (thread, _) = on_thread(stalling());
    let (stalled, _) = tokio::join!(thread.run(()).into_future(), async {
        (sleep(1).await, thread.delete().await.unwrap())
    });
    refused!(stalled, LeaseLost;);
    refused!(thread.state().await, NotFound;);
}

#[tokio::test]
async fn a_live_holder_renews_its_lease() {
    let renewals = Tally::default();
    let seen = renewals.clone();
    let store =
        Hooked::new(move |batch| std::future::ready((seen.note(batch.renew.is_some()), Ok(())).1));
    let wait = single::<Doc, _, _>(async |_, cx| {
        while cx.dependency::<Tally>()?.count("true") < 3 {
            sleep(5).await;
        }
        Ok(())
    });
    let threads = Threads::new(store).lease_duration(Duration::from_millis(30));
    done(wait.build().unwrap().provide(renewals).thread(&threads, "t").run(()).await);
    assert!(!threads.journal("t").info().await.unwrap().held);
}

#[tokio::test]
async fn a_failed_save_stops_the_run_even_if_the_node_ignores_it() {
    for in_once in [false, true] {
        let store = Hooked::new(move |batch| {
            let hit = if in_once {
                !batch.notes.is_empty()
            } else {
                batch.records.iter().any(|(step, _)| *step == 1)
            };
            async move { if hit { Err("the disk is gone") } else { Ok(()) } }
        });
        let graph = Graph::<Doc>::builder().nodes("a b", async |_, cx| {
            Ok(log((note(&cx, cx.task()), cx.once("k", async { Ok(()) }).await).0))
        });
        let tally = Tally::default();
        let thread = graph
            .paths("START a b END")
            .build()
            .unwrap()
            .provide(tally.clone())
            .thread(&Threads::new(store), "t");
        refused!(thread.run(()).await, Store; "the disk is gone");
        assert_eq!((tally.all(), thread.info().await.unwrap().held), (vec!["a".into()], false));
    }
}

#[tokio::test]
async fn pruning_keeps_the_pause_and_all_that_the_state_needs() {
    let (thread, _) = on_thread(till().pause_before("pay"));
    paused(thread.run(till::Cents(1)).await);
    paused(thread.run(till::Cents(240)).discard().caller("ada").await);
    assert_eq!((thread.prune(1).await.unwrap(), thread.prune(0).await.unwrap()), (1, 0));
    reply(&thread, Answer::approve("ana")).await;
    paused(thread.resume().await);
    assert_eq!(thread.prune(1).await.unwrap(), 1);
    assert_eq!(
        (done(thread.resume().await).paid, thread.view(None).await.unwrap().caller),
        (vec![240], Some(json!("ada")))
    );
    assert_eq!(thread.history(0, 9).await.unwrap()[0].step, 2);
    refused!(thread.fork(1).await, NotFound;);
}

#[tokio::test]
async fn a_thread_moves_whole_between_stores() {
    let inner = till().build().unwrap();
    let outer = single::<Doc, _, _>(move |_, cx| {
        futures_util::FutureExt::map(
            cx.call("k", &inner, till::Cents(7)),
            |till: Result<Till, _>| Ok(doc::Count(till?.paid[0])),
        )
    });
    let (graph, dir) =
        (outer.build().unwrap().provide(Tally::default()), tempfile::tempdir().unwrap());
    let (here, there) = (
        Threads::in_memory(),
        Threads::new(state_store::Sqlite::open(dir.path().join("db")).unwrap()),
    );
    paused(graph.thread(&here, "t").run(()).await);
    let export = here.journal("t").export().await.unwrap();
    let mut altered = json!(export);
    altered["thread"]["questions"] = json!([]);
    refused!(there.import(serde_json::from_value(altered).unwrap()).await, Damaged;);
    assert_eq!(there.import(export.clone()).await.unwrap().export().await.unwrap(), export);
    refused!(there.import(export).await; "in the store already");
    reply(&there.journal("t"), Answer::approve("ana")).await;
    assert_eq!(done(graph.thread(&there, "t").resume().await).count, 7);
}

#[tokio::test]
async fn threads_are_listed_by_status_and_any_id_is_plain_data() {
    let dir = tempfile::tempdir().unwrap();
    let store = std::sync::Arc::new(state_store::Sqlite::open(dir.path().join("db")).unwrap())
        as std::sync::Arc<dyn Store>;
    let (threads, graph) = (Threads::from(store), till().build().unwrap());
    let ids = ["%", "'; DROP TABLE state_threads; --", "<b>\"", "_", "a/b"];
    for id in ids {
        paused(graph.thread(&threads, id).run(()).await);
    }
    threads.journal("%").delete().await.unwrap();
    let page = threads.list(Some(Status::Paused), Some(ids[1]), 2).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|info| &*info.id)), ids[2..4]);
    let first = threads.pending(None, 1).await.unwrap();
    assert_eq!(
        (&*first[0].thread, threads.pending(first.last(), 9).await.unwrap().len()),
        (ids[1], 3)
    );
    for id in ["", "a\0", &"x".repeat(513)] {
        refused!(graph.thread(&threads, id).run(()).await, Invalid; "1 to 512 bytes");
    }
}

#[tokio::test]
async fn each_run_may_have_another_writer_of_a_plain_field() {
    let graph = Graph::<Doc>::builder().nodes("a b", async |_, cx| Ok(doc::Title(cx.task().node)));
    let graph = graph.route(START, ["a", "b"], |state| if state.title == "a" { "b" } else { "a" });
    let (thread, _) = on_thread(graph.paths("a END, b END"));
    for writer in ["a", "b", "a"] {
        assert_eq!(done(thread.run(()).await).title, writer);
    }
}

#[tokio::test]
async fn an_edit_replaces_its_own_nodes_held_trigger_and_no_other() {
    for (as_node, expected) in [("x", &["edit", "d"][..]), ("d", &["edit"])] {
        let graph = loggers("x d").paths("START x END, START d END").defer("d");
        let (thread, _) = on_thread(graph.pause_before("x"));
        paused(thread.run(()).await);
        refused!(thread.edit("ana", as_node, Goto::to("d")).discard().await, Route; "no `goto` targets");
        thread.edit("ana", as_node, log("edit")).discard().await.unwrap();
        assert_eq!(done(thread.resume().await).log, expected);
    }
}

#[tokio::test]
async fn history_lists_what_a_router_chose_and_no_fixed_edge() {
    let graph = loggers("n fixed chosen").paths("START n fixed END, chosen END");
    let (thread, _) = on_thread(graph.route("n", ["chosen"], |_| "chosen"));
    done(thread.run(()).await);
    let routes = Vec::from_iter(thread.history(0, 9).await.unwrap().into_iter().map(|e| e.routes));
    assert_eq!(json!(routes), json!([[], [{ "from": "n", "to": ["chosen"] }], []]));
}
