//! Nodes that race signals against each other, and against time.

use std::time::Duration;

use crate::kit::*;

/// Logs which of `a` and `b` it got, with the value.
fn race(is_biased: bool) -> GraphBuilder<Doc> {
    single(move |_, cx: NodeContext| async move {
        let (a, b) = (cx.signal::<u8>("a", "a"), cx.signal::<u8>("b", "b"));
        Ok(log(match is_biased {
            true => {
                tokio::select! { biased; a = a => format!("a{}", a?), b = b => format!("b{}", b?) }
            }
            false => tokio::select! { a = a => format!("a{}", a?), b = b => format!("b{}", b?) },
        }))
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_select_among_signals_delivers_each_once_and_in_order() {
    for lap in 0..40 {
        let graph = race(lap % 2 == 0);
        let (thread, _) = on_thread(if lap % 4 < 2 { graph } else { around(graph) });
        assert_eq!(paused(thread.run(()).await).signals, ["a", "b"]);
        for (name, value) in [("b", 1), ("a", 1), ("b", 2), ("a", 2), ("b", 3)] {
            thread.signal(name, &value.to_string(), value).await.unwrap();
        }
        let mut log = done(thread.resume().await).log;
        for _ in 1..5 {
            log = done(thread.run(()).await).log;
        }
        log.sort_by_key(|got| got.starts_with('b'));
        assert_eq!(log, ["a1", "a2", "b1", "b2", "b3"]);
        assert_eq!(paused(thread.run(()).await).signals, ["a", "b"]);
    }
}

#[tokio::test]
async fn a_signal_that_loses_to_a_sleep_is_kept() {
    let (thread, tally) = on_thread(single(async |state: Snapshot<Doc>, cx: NodeContext| {
        note(&cx, "ran");
        if state.log.is_empty() {
            let (signal, sleep) = (cx.signal::<u8>("k", "s"), cx.sleep("nap", Duration::ZERO));
            tokio::select! { biased; _ = signal => {}, _ = sleep => return Ok(log("slept")) }
        }
        Ok(log(cx.signal::<u8>("again", "s").await?))
    }));
    thread.signal("s", "1", 7).await.unwrap();
    assert_eq!((done(thread.run(()).await).log.len(), tally.count("ran")), (1, 1));
    assert_eq!(done(thread.run(()).await).log, ["slept", "7"]);
}

#[tokio::test]
async fn a_recorded_signal_is_not_replayed_under_another_name() {
    let threads = Threads::in_memory();
    let waiting_for = |name: &'static str| {
        let graph = single(move |_: Snapshot<Doc>, cx: NodeContext| async move {
            let got: u8 = cx.signal("k", name).await?;
            Ok(log(got + cx.ask::<u8>("more", "?").await?))
        });
        graph.build().unwrap().thread(&threads, "t")
    };
    threads.journal("t").signal("quote", "1", 7).await.unwrap();
    paused(waiting_for("quote").run(()).await);
    reply(&threads.journal("t"), Answer::value("ana", 1u8)).await;
    refused!(waiting_for("paid").resume().await, Misfit; "\"quote\"", "\"paid\"");
    assert_eq!(done(waiting_for("quote").resume().await).log, ["8"]);
}

const DAY: Duration = Duration::from_secs(86_400);

/// Races the signal `paid` against this wait, and then asks for an approval if `asks_after`.
fn against(rival: &'static str, asks_after: bool) -> GraphBuilder<Doc> {
    single(move |_, cx: NodeContext| async move {
        let asking = with_gate(Graph::<Doc>::builder(), "START gate END").build()?;
        let rival = async {
            match rival {
                "sleep" => cx.sleep("rival", DAY).await,
                "ask" => cx.ask::<u8>("rival", "?").await.map(drop),
                "approve" => cx.approve("rival", 1).await.map(drop),
                _ => cx.call("rival", &asking, ()).await.map(drop),
            }
        };
        let won = tokio::select! {
            paid = cx.signal::<u8>("wait", "paid") => format!("paid {}", paid?),
            _ = rival => "rival".into(),
        };
        if asks_after {
            drop(cx.approve("after", ()).await?);
        }
        Ok(log(won))
    })
}

#[tokio::test]
async fn a_wait_that_loses_to_a_signal_closes() {
    for rival in ["sleep", "ask", "approve", "call"] {
        for (is_nested, asks_after) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let graph = against(rival, asks_after);
            let (thread, _) = on_thread(if is_nested { around(graph) } else { graph });
            paused(thread.run(()).await);
            thread.signal("paid", "1", 12).await.unwrap();
            if asks_after {
                let pause = paused(thread.resume().await);
                assert_eq!((pause.questions.len(), pause.wakes_at), (1, None), "{rival}");
                reply(&thread, yes()).await;
            }
            assert_eq!(done(thread.resume().await).log, ["paid 12"], "{rival}");
            assert_eq!(pending(&thread).await, []);
        }
    }
}

#[tokio::test]
async fn a_question_that_loses_to_a_sleep_or_to_another_question_closes() {
    let (thread, _) = on_thread(single(async |_, cx: NodeContext| {
        tokio::select! { _ = cx.approve("late", 1) => {}, _ = cx.sleep("nap", Duration::ZERO) => {} }
        let (one, other) = (cx.ask::<u64>("one", "?"), cx.ask::<u64>("other", "?"));
        Ok(doc::Count(tokio::select! { n = one => n?, n = other => n? }))
    }));
    let asked = paused(thread.run(()).await).questions;
    assert_eq!(Vec::from_iter(asked.iter().map(|question| &question.key)), ["one", "other"]);
    thread.answer(&asked[1].id, &asked[1].digest, Answer::value("ana", 2_u64)).await.unwrap();
    assert_eq!(done(thread.resume().await).count, 2);
    assert!(thread.questions().await.unwrap().iter().all(|q| q.void == (q.key != "other")));
}

#[tokio::test]
async fn a_question_that_is_dropped_for_no_durable_wait_still_holds_its_task() {
    let (thread, _) = on_thread(single(async |_, cx: NodeContext| {
        cx.sleep("earlier", Duration::ZERO).await?;
        tokio::select! { biased; _ = cx.approve("pay", 1) => {}, () = async {} => {} }
        Ok(log("went on"))
    }));
    assert_eq!(paused(thread.run(()).await).questions.len(), 1);
}

#[tokio::test]
async fn a_signal_of_the_wrong_type_goes_into_the_history_and_blocks_nothing() {
    let waiting =
        || single(async |_, cx: NodeContext| Ok(log(cx.signal::<u8>("k", "paid").await?)));
    for graph in [waiting(), around(waiting())] {
        let (thread, _) = on_thread(graph);
        thread.signal("paid", "1", "twelve").await.unwrap();
        assert_eq!(paused(thread.run(()).await).signals, ["paid"]);
        let said = thread.view(None).await.unwrap().stops.remove(0).message;
        assert!(said.contains("\"1\" was skipped, since it is not a `u8`"), "{said}");
        thread.signal("paid", "2", 1_200).await.unwrap();
        thread.signal("paid", "3", 12).await.unwrap();
        assert_eq!(done(thread.resume().await).log, ["12"]);
        let skipped = json!(thread.history(1, 1).await.unwrap()[0].uncommitted);
        let mut values = [0, 1].map(|at| skipped[at]["value"].to_string());
        values.sort();
        assert_eq!(values, ["\"twelve\"", "1200"]);
    }
}

#[tokio::test]
async fn a_recorded_signal_that_a_deploy_no_longer_takes_can_be_discarded() {
    let threads = Threads::in_memory();
    let old = single(async |_, cx: NodeContext| {
        Ok(log(cx.signal::<String>("k", "paid").await? + &cx.signal::<String>("l", "more").await?))
    });
    let new = single(async |_, cx: NodeContext| Ok(log(cx.signal::<u8>("k", "paid").await?)));
    let [old, new]: [Thread<Doc>; 2] = [old, new].map(|g| g.build().unwrap().thread(&threads, "t"));
    old.signal("paid", "1", "twelve").await.unwrap();
    paused(old.run(()).await);
    for (name, id) in [("more", "1"), ("paid", "2")] {
        new.signal(name, id, 12).await.unwrap();
    }
    refused!(new.resume().await; "not a `u8`", "discard");
    assert_eq!(done(new.resume().discard().await).log, ["12"]);
}

/// Threads whose clock moves only when it is told to, by so many minutes.
fn with_clock() -> (Threads, impl Fn(u64)) {
    let minutes = std::sync::Arc::new(std::sync::atomic::AtomicU64::new(1));
    let (order, read) = (std::sync::atomic::Ordering::SeqCst, minutes.clone());
    let threads = Threads::in_memory()
        .clock(move || std::time::UNIX_EPOCH + Duration::from_mins(read.load(order)));
    (threads, move |more| _ = minutes.fetch_add(more, order))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_that_loses_leaves_its_signal_to_the_next_wait() {
    let collect = async |_, cx: NodeContext| {
        let mut items = Vec::<String>::new();
        loop {
            let keys = [format!("item {}", items.len()), format!("done {}", items.len())];
            tokio::select! {
                item = cx.signal(&keys[0], "item") => items.push(item?),
                done = cx.signal::<()>(&keys[1], "done") => return Ok(done.map(|()| log(items.join(" ")))?),
            }
        }
    };
    for resumes_after in 0..24 {
        let (threads, pass) = with_clock();
        let thread = single(collect).build().unwrap().thread(&threads, "t");
        paused(thread.run(()).await);
        for (at, item) in ["x", "y", "z"].into_iter().enumerate() {
            thread.signal("item", item, item).await.unwrap();
            pass(1);
            if resumes_after >> at & 1 == 1 {
                paused(thread.resume().await);
            }
        }
        thread.signal("done", "1", ()).await.unwrap();
        pass(1);
        thread.signal("item", "late", "late").await.unwrap();
        assert_eq!(done(thread.resume().await).log, ["x y z"], "{resumes_after}");
    }
}

#[tokio::test]
async fn the_wait_that_ended_first_wins_however_late_the_resume_is() {
    let race = async |_, cx: NodeContext| {
        Ok(log(tokio::select! {
            ticket = cx.approve("pay", 240) => ticket?.map(|_| "approved")?,
            cancel = cx.signal::<()>("stop", "cancel") => cancel.map(|()| "cancelled")?,
            slept = cx.sleep("limit", Duration::from_mins(60)) => slept.map(|()| "timed out")?,
        }))
    };
    let events = ["approved", "cancelled", "timed out"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].repeat(4) {
        let (threads, pass) = with_clock();
        let thread = single(race).build().unwrap().thread(&threads, "t");
        paused(thread.run(()).await);
        for event in order {
            match event {
                0 => _ = reply(&thread, Answer::approve("ana")).await,
                1 => _ = thread.signal("cancel", "1", ()).await.unwrap(),
                _ => pass(60),
            }
            pass(1);
        }
        assert_eq!(done(thread.resume().await).log, [events[order[0]]], "{order:?}");
    }
}

#[tokio::test]
async fn a_signal_counts_only_if_it_was_sent_in_time() {
    let auction = async |_, cx: NodeContext| {
        let bid: Option<u8> = cx.signal_within("first", "bid", Duration::from_mins(60)).await?;
        let late: Option<u8> = cx.signal_within("second", "bid", Duration::ZERO).await?;
        Ok(log(format!("{bid:?} {late:?}")))
    };
    for (sent_after, logged) in [(59, "Some(50) None"), (61, "None Some(50)")] {
        let (threads, pass) = with_clock();
        let thread = single(auction).build().unwrap().thread(&threads, "t");
        paused(thread.run(()).await);
        pass(sent_after);
        thread.signal("bid", "1", 50).await.unwrap();
        pass(600);
        assert_eq!(done(thread.resume().await).log, [logged]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_goes_to_the_wait_whose_type_it_fits() {
    #[derive(Serialize, Deserialize)]
    struct Paid {
        cents: u64,
    }
    let either = async |_, cx: NodeContext| {
        Ok(log(tokio::select! {
            paid = cx.signal::<Paid>("paid", "hook") => paid?.cents.to_string(),
            why = cx.signal::<String>("failed", "hook") => why?,
        }))
    };
    for (sent, logged) in
        [(json!("declined"), "declined"), (json!({ "cents": 3, "currency": "eur" }), "3")]
            .into_iter()
            .cycle()
            .take(20)
    {
        let (thread, _) = on_thread(single(either));
        paused(thread.run(()).await);
        thread.signal("hook", "noise", true).await.unwrap();
        thread.signal("hook", "1", sent).await.unwrap();
        assert_eq!(done(thread.resume().await).log, [logged]);
    }
}
