//! What must hold before a step's commit, whichever store keeps the step and whichever host runs it.
//! The tests of Postgres and of Temporal run these too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use state_core::{Migration, Run, Stored, ThreadCall, Uncommitted};

use crate::kit::*;

pub trait Host {
    fn threads(&self) -> Threads;

    /// Yields the final state, or `None` at a pause.
    async fn call<S: Stored>(
        &self,
        graph: &Graph<S>,
        run: Run<S, ThreadCall<S>>,
    ) -> Result<Option<S>, Error>;
}

impl Host for Threads {
    fn threads(&self) -> Threads {
        self.clone()
    }

    async fn call<S: Stored>(
        &self,
        _: &Graph<S>,
        run: Run<S, ThreadCall<S>>,
    ) -> Result<Option<S>, Error> {
        run.await.map(Outcome::done)
    }
}

/// Moves the clock of every store under test, which only the check of expiry minds.
pub static SKIPPED_HOURS: AtomicU64 = AtomicU64::new(0);

pub fn with_test_clock(threads: Threads) -> Threads {
    threads.clock(|| SystemTime::now() + Duration::from_secs(3_600 * SKIPPED_HOURS.load(SeqCst)))
}

pub async fn check_all(host: &impl Host) {
    a_call_that_changes_after_it_was_paid_stops_the_run(host).await;
    a_retried_subgraph_keeps_each_items_records_and_approvals(host).await;
    a_saved_write_keeps_its_meaning_across_a_deploy(host).await;
    a_restored_thread_forgets_what_came_after_its_backup(host).await;
    a_subgraphs_breakpoint_is_shown_before_it_is_passed(host).await;
    concurrent_records_replay_in_the_order_that_they_finished(host).await;
    an_approval_that_expires_after_an_attempt_is_asked_again_under_its_key(host).await;
    a_discard_voids_its_runs_tickets_and_keeps_what_was_done(host).await;
    nobody_is_asked_about_a_subgraph_that_was_given_up(host).await;
    a_migration_rewrites_records_and_is_stored_only_with_progress(host).await;
    a_send_that_cannot_be_stored_repeats_no_task(host).await;
    a_rejection_later_in_a_subgraph_outweighs_an_earlier_ticket(host).await;
    a_call_that_never_returned_is_in_the_history(host).await;
    a_subgraph_is_remembered_edited_and_forked(host).await;
    parallel_calls_on_one_memory_conflict(host).await;
    a_cached_node_runs_once(host).await;
}

/// One deploy of a graph, on one thread.
struct App<'a, H, S: State> {
    host: &'a H,
    graph: Graph<S>,
    thread: Thread<S>,
    tally: Tally,
}

impl<'a, H: Host, S: Stored> App<'a, H, S> {
    fn new(host: &'a H, id: &str, graph: GraphBuilder<S>) -> Self {
        Self::sharing(host, id, graph, Tally::default())
    }

    fn sharing(host: &'a H, id: &str, graph: GraphBuilder<S>, tally: Tally) -> Self {
        let graph = graph.build().unwrap().provide(tally.clone());
        Self { host, thread: graph.thread(&host.threads(), id), graph, tally }
    }

    fn deploy<T: Stored>(&self, graph: GraphBuilder<T>) -> App<'a, H, T> {
        App::sharing(self.host, self.thread.id(), graph, self.tally.clone())
    }

    async fn call(&self, run: Run<S, ThreadCall<S>>) -> Result<Option<S>, Error> {
        Box::pin(self.host.call(&self.graph, run)).await
    }

    async fn run_to_pause(&self) {
        assert!(self.call(self.thread.run(())).await.unwrap().is_none());
    }

    async fn resume(&self) -> Result<Option<S>, Error> {
        self.call(self.thread.resume()).await
    }

    /// Gives every pending question this answer, and resumes.
    async fn answer(&self, answer: Answer) -> Result<Option<S>, Error> {
        reply_to_all(&self.thread, answer).await;
        self.resume().await
    }

    fn events(&self, prefix: &str) -> Vec<String> {
        self.tally.all().into_iter().filter(|event| event.starts_with(prefix)).collect()
    }
}

async fn a_call_that_changes_after_it_was_paid_stops_the_run(host: &impl Host) {
    let refund = async |_, cx: NodeContext| {
        let cents = if note(&cx, "draft") == 3 { 720 } else { 240 };
        let paid = pay(&cx, cx.approve("refund", cents).await??).await?;
        fail_at_first(&cx, "receipt").map(|()| doc::Count(paid))
    };
    let app = App::new(host, "drift", single::<Doc, _, _>(refund).retry("n", at_once(5)));
    app.run_to_pause().await;
    refused!(app.answer(yes()).await, CallChanged; "`n`", "refund", "240", "720");
    assert_eq!(pending(&app.thread).await, []);
    assert_eq!(app.resume().await.unwrap().unwrap().count, 240);
    assert_eq!(app.events("paid"), ["paid 240"]);
}

async fn a_retried_subgraph_keeps_each_items_records_and_approvals(host: &impl Host) {
    let inner = Graph::<Doc>::builder()
        .node("plan", async |_, cx| {
            let items = if note(&cx, "plan") == 1 { vec![1_u64, 2] } else { vec![3, 2, 1] };
            Ok(Goto::none().send("each", items))
        })
        .worker("each", async |item: u64, cx| {
            note(&cx, format!("key {item} {}", cx.idempotency_key("fetch")));
            let fetched: u64 = cx.once("fetch", async { Ok(item * 100) }).await?;
            Ok(log(format!("{item}:{}", pay(&cx, cx.approve("pay", fetched).await??).await?)))
        })
        .node("end", async |_, cx| fail_at_first(&cx, "end"))
        .goto_many("plan", ["each"]);
    let graph = around(inner.paths("START plan, each end END")).retry("n", at_once(2));
    let app = App::new(host, "replanned", graph);
    app.run_to_pause().await;
    assert!(app.answer(yes()).await.unwrap().is_none());
    assert_eq!(app.answer(yes()).await.unwrap().unwrap().log, ["3:300", "2:200", "1:100"]);
    let keys = std::collections::BTreeSet::from_iter(app.events("key"));
    assert_eq!((keys.len(), app.events("paid").len()), (3, 3));
}

async fn a_saved_write_keeps_its_meaning_across_a_deploy(host: &impl Host) {
    #[derive(State, Clone, Default)]
    struct Summed {
        #[reducer(sum)]
        total: u64,
    }
    #[derive(State, Clone, Default)]
    struct Replaced {
        #[state(overwrite)]
        total: u64,
    }
    let paths = "START add END, START gate END";
    let old = Graph::<Summed>::builder().node("add", async |_, _| Ok(summed::Total(5)));
    let old = App::new(host, "rule", with_gate(old, paths));
    assert!(old.call(old.thread.run(summed::Total(100))).await.unwrap().is_none());
    let new = || {
        let add = async |state: Snapshot<Replaced>, _| Ok(replaced::Total(state.total + 5));
        with_gate(Graph::builder().node("add", add), paths)
    };
    refused!(old.deploy(new()).answer(yes()).await, Misfit; "`total`", "sum", "overwrite");
    let units = Migration::to_version(2, |thread| Ok(thread.values("total").for_each(drop)));
    refused!(old.deploy(new().migrate(units)).resume().await, Misfit; "`total`");
    let migration = Migration::to_version(2, |thread| {
        let before = thread.state()["total"].as_u64().unwrap();
        thread.saved_writes("total").for_each(|add| *add = json!(before + add.as_u64().unwrap()));
        Ok(())
    });
    assert_eq!(old.deploy(new().migrate(migration)).resume().await.unwrap().unwrap().total, 105);
}

async fn a_restored_thread_forgets_what_came_after_its_backup(host: &impl Host) {
    let order = async |state: Snapshot<Doc>, cx: NodeContext| {
        let size: u64 = cx.ask("size", "How many?").await?;
        note(&cx, format!("key {}", cx.idempotency_key("order")));
        Ok(log(format!("{} x{size}", state.count)))
    };
    let kept = App::new(host, "restored", single(order));
    let other = kept.deploy(single(order));
    let finish = async |app: &App<'_, _, Doc>, count: Option<u64>, size: u64| {
        if let Some(count) = count {
            app.call(app.thread.run(doc::Count(count))).await.unwrap();
        }
        app.answer(Answer::value("ana", size)).await.unwrap().unwrap().log
    };
    kept.run_to_pause().await;
    let backup = kept.thread.export().await.unwrap();
    finish(&kept, None, 1).await;
    finish(&kept, Some(1), 1).await;
    kept.thread.delete().await.unwrap();
    host.threads().import(backup).await.unwrap();
    finish(&other, None, 2).await;
    finish(&other, Some(2), 1).await;
    assert_eq!(finish(&kept, Some(3), 1).await, ["0 x2", "2 x1", "3 x1"]);
    assert_eq!(std::collections::BTreeSet::from_iter(kept.events("key")).len(), 5);
}

async fn a_subgraphs_breakpoint_is_shown_before_it_is_passed(host: &impl Host) {
    let inner = single::<Doc, _, _>(async |_, cx| Ok(log(note(&cx, "guarded")))).pause_before("n");
    let graph = around(inner).node("beside", async |_, cx| fail_at_first(&cx, "beside"));
    let app = App::new(host, "breakpoint", graph.paths("START beside END"));
    refused!(app.call(app.thread.run(())).await, NodeFailed; "`beside`");
    assert!(app.resume().await.unwrap().is_none() && app.events("guarded").is_empty());
    let stop = app.thread.view(None).await.unwrap().stops.pop().unwrap();
    assert!(stop.message.contains("n > n"), "{}", stop.message);
    assert_eq!(app.resume().await.unwrap().unwrap().log, ["1"]);
}

async fn concurrent_records_replay_in_the_order_that_they_finished(host: &impl Host) {
    let race = async |_, cx: NodeContext| {
        let (order, fast_ended) = (Tally::default(), Arc::new(tokio::sync::Notify::new()));
        let slow = async {
            cx.once("slow", async { Ok(fast_ended.notified().await) }).await?;
            NodeResult::Ok(order.note("slow"))
        };
        let fast = async {
            cx.once("fast", async { Ok(()) }).await?;
            Ok((order.note("fast"), fast_ended.notify_one()))
        };
        tokio::try_join!(slow, fast)?;
        let _ = cx.approve("go", order.all()).await??;
        Ok(Vec::from_iter(order.all().into_iter().map(doc::Log)))
    };
    let app = App::new(host, "race", single::<Doc, _, _>(race));
    app.run_to_pause().await;
    assert_eq!(app.answer(yes()).await.unwrap().unwrap().log, ["fast", "slow"]);
}

async fn an_approval_that_expires_after_an_attempt_is_asked_again_under_its_key(host: &impl Host) {
    let refund = async |_, cx: NodeContext| {
        let ticket = cx.approve_within("refund", 240_u64, Duration::from_secs(3_000)).await??;
        let bank = async |_, key| fail_at_first(&cx, &format!("bank {key}"));
        cx.redeem(ticket, bank).await
    };
    let app = App::new(host, "expiry", single::<Doc, _, _>(refund));
    let unanswered = App::new(host, "unanswered", single::<Doc, _, _>(refund));
    unanswered.run_to_pause().await;
    app.run_to_pause().await;
    refused!(app.answer(yes()).await, NodeFailed; "a first try");
    SKIPPED_HOURS.fetch_add(1, SeqCst);
    assert_eq!(pending(&unanswered.thread).await, []);
    assert!(app.resume().await.unwrap().is_none() && app.events("bank").len() == 1);
    let reason = pending(&app.thread).await.remove(0).reopened.unwrap();
    assert!(reason.contains("may have reached the outside"), "{reason}");
    assert!(app.answer(yes()).await.unwrap().is_some());
    let tries = app.events("bank");
    assert!(tries.len() == 2 && tries[0] == tries[1]);
}

async fn a_discard_voids_its_runs_tickets_and_keeps_what_was_done(host: &impl Host) {
    #[derive(State, Clone, Default)]
    struct Desk {
        #[state(overwrite)]
        ticket: Option<Approved<u64>>,
        #[reducer(append)]
        notes: Vec<u64>,
    }
    let graph = Graph::<Desk>::builder()
        .node("ask", async |_, cx| {
            Ok(cx.approve("refund", 240).await?.ok().map(|ticket| desk::Ticket(Some(ticket))))
        })
        .node("write", async |_, cx| Ok(desk::Notes(cx.once("draft", async { Ok(7) }).await?)))
        .node("pay", async |state, cx| {
            fail_at_first(&cx, "connect")?;
            pay(&cx, state.ticket.clone().unwrap()).await.map(drop)
        });
    let app = App::new(host, "discard", graph.paths("START ask pay END, ask write END"));
    app.run_to_pause().await;
    refused!(app.answer(yes()).await, NodeFailed; "`pay`");
    app.call(app.thread.run(()).discard()).await.unwrap();
    refused!(app.answer(Answer::reject("bo", "fraud")).await; "its run was discarded");
    assert!(app.events("paid").is_empty());
    let kept = app.thread.history(2, 1).await.unwrap().remove(0).uncommitted;
    let [Uncommitted::Once { result, .. }, Uncommitted::Saved { writes, .. }] = &kept[..] else {
        panic!("{kept:?}")
    };
    assert_eq!(json!([result, writes]), json!([7, [["notes", 7]]]));
}

async fn nobody_is_asked_about_a_subgraph_that_was_given_up(host: &impl Host) {
    let inner = Graph::<Doc>::builder().node("bad", async |_, cx| {
        sleep(20).await;
        fail_at_first(&cx, "bad")
    });
    let graph = around(with_gate(inner, "START bad END, START gate END")).idle("instead");
    let app = App::new(
        host,
        "given up",
        with_gate(graph, "START gate END, instead END").fallback("n", "instead"),
    );
    app.run_to_pause().await;
    let questions = app.thread.questions().await.unwrap();
    let inner = questions.iter().find(|question| !question.callers.is_empty()).unwrap();
    assert_eq!((inner.is_pending(), pending(&app.thread).await.len()), (false, 1));
    refused!(app.thread.answer(&inner.id, &inner.digest, yes()).await, AnswerRefused;);
}

async fn a_migration_rewrites_records_and_is_stored_only_with_progress(host: &impl Host) {
    let old = single::<Doc, _, _>(async |_, cx| {
        let quote: u64 = cx.once("quote", async { Ok(240) }).await?;
        let _ = cx.approve("go", ()).await??;
        Ok(log(quote))
    });
    let new = || {
        let quoting = async |_, cx: NodeContext| {
            let quote: String = cx.once("quote", async { Ok("afresh".into()) }).await?;
            let _ = cx.approve("go", ()).await??;
            Ok(log(quote))
        };
        let graph = Graph::<Doc>::builder().node("m", quoting).paths("START m END");
        graph.migrate(Migration::rename_node("n", "m"))
    };
    let rewrite = Migration::to_version(2, |thread| {
        Ok(thread.recorded("m", "quote").for_each(|quote| *quote = json!(format!("{quote} cents"))))
    });
    let old = App::new(host, "records", old);
    old.run_to_pause().await;
    let backup = old.thread.export().await.unwrap();
    let restore = async || {
        old.thread.delete().await.unwrap();
        host.threads().import(backup.clone()).await.unwrap();
    };
    refused!(old.deploy(new()).answer(yes()).await; "quote");
    assert_eq!(old.resume().await.unwrap().unwrap().log, ["240"]);

    restore().await;
    let migrated = old.deploy(new().migrate(rewrite));
    assert_eq!(migrated.answer(yes()).await.unwrap().unwrap().log, ["240 cents"]);
    assert_eq!(old.thread.questions().await.unwrap()[0].task.node, "m");

    restore().await;
    reply(&old.thread, yes()).await;
    let redone = old.deploy(new());
    assert_eq!(
        redone.call(redone.thread.resume().discard()).await.unwrap().unwrap().log,
        ["afresh"]
    );
}

async fn a_send_that_cannot_be_stored_repeats_no_task(host: &impl Host) {
    let graph = Graph::<Doc>::builder()
        .node("plan", async |_, cx| Ok(log(note(&cx, "plan"))))
        .worker("each", async |_: f64, _| Ok(()))
        .route_many("plan", ["each"], |_| Goto::none().send("each", [f64::NAN]));
    let app = App::new(host, "send", graph.paths("START plan"));
    refused!(app.call(app.thread.run(())).await, Unstorable; "`each`");
    refused!(app.resume().await, Unstorable; "`each`");
    assert_eq!(app.events("plan").len(), 1);
}

async fn a_rejection_later_in_a_subgraph_outweighs_an_earlier_ticket(host: &impl Host) {
    #[derive(State, Clone, Default)]
    struct Desk {
        ticket: Option<Approved<u64>>,
    }
    let inner = Graph::<Desk>::builder()
        .node("ask", async |_, cx| Ok(desk::Ticket(cx.approve("refund", 240).await?.ok())))
        .node("confirm", async |_, cx| Ok(drop(cx.approve("refund", 240).await?)))
        .node("pay", async |state, cx| pay(&cx, state.ticket.clone().unwrap()).await.map(drop));
    let inner = inner.paths("START ask confirm pay END").build().unwrap();
    let outer = single::<Doc, _, _>(move |_, cx: NodeContext| {
        let call = cx.call("desk", &inner, ());
        async { Ok(drop(call.await?)) }
    });
    let app = App::new(host, "overruled", outer);
    app.run_to_pause().await;
    assert!(app.answer(yes()).await.unwrap().is_none());
    refused!(app.answer(Answer::reject("bo", "fraud")).await; "\"bo\" has since rejected");
    assert!(app.events("paid").is_empty());
}

async fn a_call_that_never_returned_is_in_the_history(host: &impl Host) {
    let refund = async |_, cx: NodeContext| {
        let bank = async |_, _| NodeResult::<()>::Err("no reply".into());
        Ok(log(cx.redeem(cx.approve("refund", 240).await??, bank).await.is_ok()))
    };
    let app = App::new(host, "unknown outcome", single::<Doc, _, _>(refund));
    app.run_to_pause().await;
    assert_eq!(app.answer(yes()).await.unwrap().unwrap().log, ["false"]);
    let kept = app.thread.history(1, 1).await.unwrap().remove(0).uncommitted;
    assert!(matches!(&kept[..], [Uncommitted::Redeemed { finished: false, .. }]), "{kept:?}");
}

async fn a_subgraph_is_remembered_edited_and_forked(host: &impl Host) {
    let inner =
        loggers("a b").paths("START a b END").pause_before("b").build().unwrap().with_memory("m");
    let called = inner.clone();
    let graph = single::<Doc, _, _>(move |_, cx| {
        let call = cx.call("k", &called, ());
        async { Ok(doc::Title(call.await?.log.join(" "))) }
    });
    let app = App::new(host, "memory", graph);
    app.run_to_pause().await;
    app.resume().await.unwrap();
    app.run_to_pause().await;
    app.thread.edit_inside("3/n/k", &inner, "ana", "a", log("edit")).await.unwrap();
    assert_eq!(app.resume().await.unwrap().unwrap().title, "a b a edit b");
    let forked = app.call(app.thread.fork_inside("3/n/k", 1)).await;
    assert_eq!(forked.unwrap().unwrap().title, "a b a b");
}

async fn parallel_calls_on_one_memory_conflict(host: &impl Host) {
    let inner = loggers("a").paths("START a END").build().unwrap().with_memory("m");
    let graph = Graph::<Doc>::builder().nodes("x y", move |_, cx| {
        let call = cx.call("k", &inner, ());
        async { Ok(drop(call.await?)) }
    });
    let app = App::new(host, "rivals", graph.paths("START x END, START y END"));
    refused!(app.call(app.thread.run(())).await, MemoryConflict; "`x`", "`y`");
}

async fn a_cached_node_runs_once(host: &impl Host) {
    let slow = async |_: Reads<doc::Title>, cx: NodeContext| Ok(log(note(&cx, "ran")));
    let graph = Graph::builder().node_reading("n", slow).paths("START n END");
    let label = fastrand::u64(..).to_string();
    let app = App::new(host, "cached", graph.cache("n", &label, Duration::MAX));
    app.call(app.thread.run(())).await.unwrap();
    assert_eq!(app.call(app.thread.run(())).await.unwrap().unwrap().log, ["1", "1"]);
}
