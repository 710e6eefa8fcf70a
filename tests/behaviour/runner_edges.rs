//! Where submitted runs meet direct calls, edits, breakpoints and other graphs.

use state_core::{Queue, RunStatus, WhenBusy};

use crate::kit::*;
use crate::runner::{DAY, Desk, graph, logged, status};
use crate::workers::InMemory;

#[tokio::test]
async fn a_rollback_keeps_a_finished_run_and_the_edit_or_fork_that_reopened_it() {
    let desk = Desk::new(&InMemory).await;
    let stops = graph().pause_before("act").build().unwrap();
    done(desk.direct("edited").run(doc::Title("a".into())).await);
    desk.direct("edited").edit("ana", "hear", log("edit")).await.unwrap();
    done(desk.direct("forked").run(doc::Title("a".into())).await);
    paused(stops.thread(&desk.threads, "forked").fork(0).await);
    for (thread, expected) in [("edited", "a edit b"), ("forked", "b")] {
        let run = desk.submit(thread, "b").when_busy(WhenBusy::RollBack).await.unwrap();
        assert_eq!(desk.served(logged(&run)).await, expected);
    }
}

#[tokio::test]
async fn an_input_that_rests_on_a_field_fails_once_another_has_changed_that() {
    let desk = Desk::new(&InMemory).await;
    let on = async |seen: &str, title| {
        desk.submit("t", title).if_unchanged("title", &json!(seen)).await.unwrap()
    };
    let (first, late, last) = (on("", "a").await, on("", "b").await, on("a", "c").await);
    assert_eq!(desk.served(logged(&last)).await, "a c");
    assert_eq!(logged(&first).await, "a");
    refused!(late.result::<Doc>().await, Changed; "`title`");
}

#[tokio::test]
async fn the_run_after_a_rollback_sees_its_payments_and_what_was_abandoned_before() {
    let desk = Desk::new(&InMemory).await;
    let rest = async |state: Snapshot<Doc>, cx: NodeContext| {
        Ok(if state.title == "pay" {
            cx.sleep("nap", DAY).await?
        })
    };
    let worker = desk.worker_of(graph().node("rest", rest).paths("act rest END"));
    desk.with(worker, async {
        desk.send("t", "tools").await;
        desk.until_noted("in tools", 1).await;
        let paying = desk.submit("t", "pay").when_busy(WhenBusy::Interrupt).await.unwrap();
        paused(paying.outcome::<Doc>().await);
        reply(paying.thread(), Answer::approve("ana")).await;
        assert!(paused(paying.outcome::<Doc>().await).wakes_at.is_some());
        let next = desk.submit("t", "recall").when_busy(WhenBusy::RollBack).await.unwrap();
        let seen: Vec<Value> =
            serde_json::from_str(next.result::<Doc>().await.unwrap().log.last().unwrap()).unwrap();
        assert_eq!(Vec::from_iter(seen.iter().map(|work| &work["key"])), ["mail", "pay"]);
    })
    .await;
}

#[tokio::test]
async fn a_direct_resume_obeys_an_order_to_stop_from_before_it_or_during_it() {
    let desk = Desk::new(&InMemory).await;
    let run = desk.send("t", "pay").await;
    paused(desk.served(run.outcome::<Doc>()).await);
    let next = desk.submit("t", "b").when_busy(WhenBusy::RollBack).await.unwrap();
    reply(run.thread(), Answer::approve("ana")).await;
    refused!(desk.direct("t").resume().await, Cancelled;);
    assert_eq!((&*desk.served(logged(&next)).await, desk.tally.count("paid 240")), ("b", 0));

    let run = desk.send("u", "tools").await;
    paused(desk.with(desk.worker_of(graph().pause_before("act")), run.outcome::<Doc>()).await);
    let cancel = async {
        desk.until_noted("in tools", 1).await;
        run.cancel().await.unwrap();
    };
    refused!(tokio::join!(desk.direct("u").resume().into_future(), cancel).0, Cancelled;);
    refused!(desk.served(run.result::<Doc>()).await, Cancelled;);
}

#[tokio::test]
async fn another_graph_gets_neither_a_run_nor_its_key() {
    let desk = Desk::new(&InMemory).await;
    let run = desk.submit("t", "pay").key("k").await.unwrap();
    paused(desk.served(run.outcome::<Doc>()).await);
    let other = Queue::<Doc>::new(&desk.threads, "refunds");
    refused!(other.adopt("t").await, Invalid; "\"desk\"", "\"refunds\"");
    refused!(other.submit("t", doc::Title("pay".into())).key("k").await, KeyReused;);
}

#[tokio::test]
async fn submitting_the_key_of_a_direct_run_leaves_that_to_workers() {
    let desk = Desk::new(&InMemory).await;
    paused(desk.direct("t").run(doc::Title("pay".into())).key("k").await);
    reply(&desk.direct("t"), Answer::approve("ana")).await;
    let run = desk.submit("t", "pay").key("k").await.unwrap();
    assert_eq!(desk.served(logged(&run)).await, "pay 240");
}

#[tokio::test]
async fn a_siblings_timer_does_not_pass_a_subgraphs_breakpoint() {
    let desk = Desk::new(&InMemory).await;
    let nap = async |_: Snapshot<Doc>, cx: NodeContext| Ok(cx.sleep("nap", DAY).await?);
    let guarded = around(loggers("a").paths("START a END").pause_before("a"));
    desk.with(desk.worker_of(guarded.node("nap", nap).paths("START nap END")), async {
        let run = desk.send("t", "").await;
        paused(run.outcome::<Doc>().await);
        desk.skip(2 * DAY);
        sleep(200).await;
        assert_eq!(status(&run).await, RunStatus::Paused);
        run.resume().await.unwrap();
        assert_eq!(logged(&run).await, "a");
    })
    .await;
}

#[tokio::test]
async fn a_schedule_that_is_stored_again_does_not_repeat_a_time_that_has_just_fired() {
    let desk = Desk::new(&InMemory).await;
    let again = desk.submit("t", "tick");
    let first = desk.submit("t", "tick").every("daily", "0 9 * * *", "UTC").await.unwrap();
    desk.skip(DAY);
    desk.served(desk.until_noted("act tick", 1)).await;
    assert!(again.every("daily", "0 9 * * *", "UTC").await.unwrap().next_at > first.next_at);
}

#[tokio::test]
async fn a_fixed_time_runs_once_on_the_days_that_the_clocks_change() {
    // Berlin's clocks went on from 2:00 and back from 3:00, each time at 01:00 UTC.
    let (spring, autumn) = (1_774_746_000, 1_792_890_000);
    for (now, next) in [(spring - 60, spring), (autumn - 60, autumn + 45_000)] {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(now);
        let queue = Queue::<Doc>::new(&Threads::in_memory().clock(move || time), "g");
        let stored = queue.submit("t", ()).every("s", "30 2,14 * * *", "Europe/Berlin").await;
        assert_eq!(stored.unwrap().next_at, Some(next * 1_000));
    }
}

#[tokio::test]
async fn a_day_field_that_begins_with_a_star_narrows_the_other() {
    // Thursday, 1 January 2026, at noon. Each case has the day of January that is next.
    let (new_year, day) = (1_767_225_600, DAY.as_secs());
    let cases = [
        ("0 0 */2 * MON", 5),
        ("0 0 0 */2 * TUE", 13),
        ("0 0 2,4,7 * */3", 4),
        ("0 0 3 * MON", 3),
        ("0 0 1-31/2 * MON", 3),
        ("0 0 * * MON", 5),
    ];
    for (pattern, next) in cases {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(new_year + day / 2);
        let queue = Queue::<Doc>::new(&Threads::in_memory().clock(move || time), "g");
        let stored = queue.submit("t", ()).every("s", pattern, "UTC").await.unwrap();
        assert_eq!(stored.next_at, Some((new_year + (next - 1) * day) * 1_000), "{pattern}");
    }
}

#[tokio::test]
async fn a_rollback_does_not_list_the_payments_of_the_runs_that_it_keeps() {
    let desk = Desk::new(&InMemory).await;
    let thread = desk.direct("t");
    paused(thread.run(doc::Title("pay".into())).await);
    reply(&thread, yes()).await;
    done(thread.resume().await);
    paused(thread.run(doc::Title("nap".into())).await);
    let next = desk.submit("t", "recall").when_busy(WhenBusy::RollBack).await.unwrap();
    assert_eq!(desk.served(logged(&next)).await, "pay 240 recall []");
}

#[tokio::test]
async fn a_run_does_not_wait_for_a_question_that_an_edit_of_its_subgraph_has_closed() {
    let desk = Desk::new(&InMemory).await;
    let inner = || with_gate(loggers("a"), "START gate a END");
    desk.with(desk.worker_of(around(inner())), async {
        let run = desk.send("t", "").await;
        assert_eq!(paused(run.outcome::<Doc>().await).questions.len(), 1);
        let thread = around(inner()).build().unwrap().thread(&desk.threads, "t");
        let edit = thread.edit_inside("1/n/inner", &inner().build().unwrap(), "ana", "gate", ());
        edit.discard().take_over().await.unwrap();
        assert_eq!(paused(run.outcome::<Doc>().await).questions, []);
        run.resume().await.unwrap();
        assert_eq!(logged(&run).await, "a");
    })
    .await;
}

#[tokio::test]
async fn a_deadline_ends_a_paused_run_whatever_it_waits_for() {
    for title in ["pay", "nap", "hook"] {
        let desk = Desk::new(&InMemory).await;
        let run =
            desk.submit("t", title).deadline(std::time::SystemTime::now() + DAY).await.unwrap();
        let next = desk.send("t", "next").await;
        desk.served(async {
            paused(run.outcome::<Doc>().await);
            desk.skip(2 * DAY);
            refused!(run.result::<Doc>().await, Deadline;);
            assert_eq!(logged(&next).await, format!("{title} next"));
        })
        .await;
        assert_eq!(desk.threads.pending(None, 9).await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_hangs_does_not_keep_another_suspect_from_being_recovered() {
    let (began, time) = (tokio::time::Instant::now(), std::time::SystemTime::now());
    let (threads, tally) =
        (Threads::in_memory().clock(move || time + began.elapsed()), Tally::default());
    let node = async |state: Snapshot<Doc>, cx: NodeContext| {
        if note(&cx, &state.title) <= 2 || state.title == "hangs" {
            std::future::pending::<()>().await;
        }
        Ok(log("recovered"))
    };
    let graph = single(node).build().unwrap().provide(tally.clone());
    let serve =
        || state_core::Worker::new(&threads).graph("g", graph.clone()).run(std::future::pending());
    let submit =
        |title: &str| Queue::<Doc>::new(&threads, "g").submit(title, doc::Title(title.into()));
    let (_hangs, other) = (submit("hangs").await.unwrap(), submit("other").await.unwrap());
    assert_eq!(
        other.info().await.unwrap().waits_for().unwrap(),
        "it waits for its time, its turn or a worker"
    );
    for deaths in 1..=2 {
        let dies = async {
            while tally.count("hangs") + tally.count("other") < 2 * deaths {
                sleep(100).await;
            }
        };
        tokio::select! { _ = serve() => unreachable!(), () = dies => {} }
    }
    tokio::spawn(serve());
    let recovered = tokio::time::timeout(std::time::Duration::from_secs(600), logged(&other));
    assert_eq!(recovered.await.unwrap(), "recovered");
}

#[tokio::test]
async fn an_input_that_a_later_migration_would_change_is_left_to_its_own_version() {
    fn times_100(amount: &mut Value) {
        *amount = json!(amount.as_u64().unwrap() * 100);
    }
    let in_state =
        state_core::Migration::to_version(2, |old| Ok(times_100(&mut old.state()["count"])));
    let in_writes = state_core::Migration::to_version(2, |old| {
        Ok(old.saved_writes("count").for_each(times_100))
    });
    for to_cents in [in_state, in_writes] {
        let desk = Desk::new(&InMemory).await;
        let old = || loggers("a").paths("START a END");
        let submit = |thread, count| desk.queue.submit(thread, doc::Count(count));
        desk.with(desk.worker_of(old()), logged(&submit("known", 1).await.unwrap())).await;
        let (known, new) = (submit("known", 12).await.unwrap(), submit("new", 12).await.unwrap());
        let untouched = desk.send("untouched", "no count").await;
        let early = desk.queue.clone().version(2).submit("early", doc::Count(1_200)).await.unwrap();
        submit("scheduled", 12).every("daily", "0 0 * * *", "UTC").await.unwrap();

        desk.with(desk.worker_of(old().migrate(to_cents)), async {
            let late = desk.queue.clone().version(1).submit("late", doc::Count(12)).await.unwrap();
            desk.skip(DAY);
            let scheduled = loop {
                let journal = desk.threads.journal("scheduled");
                match journal.latest_runs(1).await.unwrap().pop() {
                    Some(run) => break journal.run_handle(run.id),
                    None => sleep(5).await,
                }
            };
            for run in [&known, &new, &late, &scheduled] {
                let why =
                    crate::runner::until(run, |run| run.error.is_some()).await.waits_for().unwrap();
                assert!(why.contains("version 2 changes `count`"), "{why}");
            }
            logged(&untouched).await;
            for run in [early, submit("after", 1_200).await.unwrap()] {
                assert_eq!(run.result::<Doc>().await.unwrap().count, 1_200);
            }
        })
        .await;
        assert_eq!(
            desk.with(desk.worker_of(old()), known.result::<Doc>()).await.unwrap().count,
            12
        );
    }
}

#[tokio::test]
async fn a_queued_write_fits_another_rule_under_which_it_means_the_same() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Note(String);
    impl state_core::Identified for Note {
        fn id(&self) -> Option<&str> {
            Some(&self.0)
        }

        fn set_id(&mut self, id: String) {
            self.0 = id;
        }
    }
    #[derive(State, Clone, Default)]
    struct Old {
        #[state(overwrite)]
        title: String,
        #[reducer(by_id)]
        notes: Vec<Note>,
    }
    #[derive(State, Clone, Default)]
    struct New {
        title: String,
        #[reducer(messages)]
        notes: Vec<Note>,
    }
    let threads = Threads::in_memory();
    let input = (old::Title("a".into()), old::Notes(Note("b".into())));
    let run = Queue::<Old>::new(&threads, "g").submit("t", input).await.unwrap();
    let graph = single::<New, _, _>(async |_, _| Ok(())).build().unwrap();
    let worker = state_core::Worker::new(&threads).graph("g", graph);
    tokio::spawn(worker.run(std::future::pending()));
    let info = crate::runner::until(&run, |info| info.is_over() || info.error.is_some()).await;
    assert_eq!(info.status, RunStatus::Done, "{:?}", info.error);
}
