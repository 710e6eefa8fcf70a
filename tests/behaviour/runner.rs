//! What must hold of submitted runs, whichever store keeps them and whichever engine does their steps.
//! The tests of Postgres and of Temporal run these too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join};
use state_core::{Event, EventKind, Position, Queue, RunHandle, RunInfo, RunStatus, StepKind};
use state_core::{Submission, Uncommitted, WhenBusy, Worker};

use crate::kit::*;

pub trait Engine {
    /// A store that no other check uses.
    async fn threads(&self) -> Threads;

    /// Whether a step's commit and the pause after it are two pieces of work.
    fn pauses_apart(&self) -> bool {
        false
    }

    async fn work(&self, _: &Threads, worker: Worker, shutdown: impl Future<Output = ()>) {
        worker.run(shutdown).await.unwrap();
    }
}

macro_rules! checks {
    ($($check:ident)*) => {
        #[allow(dead_code, reason = "on memory and SQLite each check is a test of its own")]
        pub async fn check_all(engine: &impl Engine) {
            $(Box::pin($check(&Desk::new(engine).await)).await;)*
        }

        #[allow(unused_macros, reason = "the tests of servers use `check_all`")]
        macro_rules! runner_tests {
            ($engine:expr) => {$(
                #[tokio::test]
                async fn $check() {
                    crate::runner::$check(&crate::runner::Desk::new(&$engine).await).await;
                }
            )*};
        }
    };
}

checks! {
    requests_wait_for_a_worker_and_keep_their_order
    a_key_makes_one_run
    a_second_request_follows_its_policy
    an_answer_resumes_its_thread
    timers_fire_when_the_clock_comes_to_them
    a_schedule_makes_up_missed_times_once
    a_signal_is_kept_and_delivered_once
    a_cancelled_turn_is_seen_by_the_next
    a_failed_run_can_be_resumed_until_the_next_input
    a_runs_own_breakpoints_hold_for_it_alone
    events_can_be_rejoined_from_every_position
    caps_hold_across_workers_and_no_thread_starves
    a_shutdown_hands_runs_over_between_steps
    a_worker_leaves_alone_what_it_cannot_fit
    retention_takes_only_threads_that_wait_for_nothing
    a_direct_run_is_adopted
}

pub const DAY: Duration = Duration::from_secs(86_400);

/// `hear` logs the input's title, and `act` does what that says.
pub fn graph() -> GraphBuilder<Doc> {
    let hear = async |state: Snapshot<Doc>, cx: NodeContext| {
        if state.title.starts_with("hold") {
            held(&cx, &state.title).await;
        }
        Ok(log(&state.title))
    };
    let graph = Graph::builder().node("hear", hear).node("act", act);
    graph.paths("START hear act END").retry("act", at_once(2))
}

/// Waits until the test lets it go.
async fn held(cx: &NodeContext, name: &str) {
    note(cx, format!("in {name}"));
    while cx.dependency::<Tally>().unwrap().count("go") == 0 {
        sleep(5).await;
    }
}

async fn act(state: Snapshot<Doc>, cx: NodeContext) -> NodeResult<Option<doc::Log>> {
    let bank = async |cents: u64, _| Ok((note(&cx, format!("paid {cents}")), cents).1);
    note(&cx, format!("act {}", state.title));
    Ok(Some(log(match &*state.title {
        "pay" => format!("{:?}", cx.redeem(cx.approve("pay", 240).await??, bank).await?),
        "nap" => format!("{:?}", cx.sleep("nap", 90 * DAY).await?),
        "ask" => format!("{:?}", cx.ask_within::<u8>("k", "?", DAY).await?),
        "hook" => format!("{:?}", cx.signal::<u8>("k", "hook").await?),
        "hook?" => format!("{:?}", cx.signal_within::<u8>("k", "hook", DAY).await?),
        "tools" => {
            cx.once("mail", async { Ok("sent".to_owned()) }).await?;
            format!("{:?}", held(&cx, "tools").await)
        }
        "recall" => json!(cx.abandoned().await?).to_string(),
        "fail" if cx.dependency::<Tally>()?.count("mended") == 0 => return Err("down".into()),
        "talk" => {
            for word in ["a", "b", "c"] {
                cx.emit(word).await?;
                sleep(12).await;
            }
            if cx.attempt() == 1 {
                return Err("cut off".into());
            }
            format!("{:?}", cx.ask::<u8>("k", "?").await?)
        }
        _ => return Ok(None),
    })))
}

/// A store with its queue, and a clock that a test can move.
pub struct Desk<'a, E> {
    engine: &'a E,
    pub threads: Threads,
    pub queue: Queue<Doc>,
    pub tally: Tally,
    skipped: Arc<AtomicU64>,
}

impl<'a, E: Engine> Desk<'a, E> {
    pub async fn new(engine: &'a E) -> Self {
        let skipped = Arc::new(AtomicU64::new(0));
        let seconds = skipped.clone();
        let clock = move || SystemTime::now() + Duration::from_secs(seconds.load(SeqCst));
        let threads = engine.threads().await.clock(clock);
        let queue = Queue::new(&threads, "desk");
        Self { engine, threads, queue, tally: Tally::default(), skipped }
    }

    pub fn skip(&self, span: Duration) {
        self.skipped.fetch_add(span.as_secs(), SeqCst);
    }

    pub fn submit(&self, thread: &str, title: &str) -> Submission {
        self.queue.submit(thread, doc::Title(title.into()))
    }

    pub async fn send(&self, thread: &str, title: &str) -> RunHandle {
        self.submit(thread, title).await.unwrap()
    }

    pub fn worker_of<S: state_core::Stored>(&self, graph: GraphBuilder<S>) -> Worker {
        let graph = graph.build().unwrap().provide(self.tally.clone());
        Worker::new(&self.threads).graph("desk", graph).poll_every(Duration::from_millis(20))
    }

    pub fn worker(&self) -> Worker {
        self.worker_of(graph())
    }

    pub fn direct(&self, thread: &str) -> Thread<Doc> {
        graph().build().unwrap().provide(self.tally.clone()).thread(&self.threads, thread)
    }

    pub async fn with<T>(&self, worker: Worker, body: impl Future<Output = T>) -> T {
        tokio::select! {
            () = Box::pin(self.engine.work(&self.threads, worker, std::future::pending())) => unreachable!(),
            ended = Box::pin(tokio::time::timeout(Duration::from_secs(100), body)) => ended.expect("it hung"),
        }
    }

    pub async fn served<T>(&self, body: impl Future<Output = T>) -> T {
        self.with(self.worker(), body).await
    }

    pub async fn until_noted(&self, event: &str, count: usize) {
        while self.tally.count(event) < count {
            sleep(5).await;
        }
    }
}

pub async fn logged(run: &RunHandle) -> String {
    run.result::<Doc>().await.unwrap().log.join(" ")
}

pub async fn status(run: &RunHandle) -> RunStatus {
    run.info().await.unwrap().status
}

pub async fn until(run: &RunHandle, holds: impl Fn(&RunInfo) -> bool) -> RunInfo {
    loop {
        match run.info().await.unwrap() {
            info if holds(&info) => return info,
            _ => sleep(5).await,
        }
    }
}

async fn pause_of(run: &RunHandle) -> state_core::Pause {
    paused(run.outcome::<Doc>().await)
}

pub async fn requests_wait_for_a_worker_and_keep_their_order(desk: &Desk<'_, impl Engine>) {
    let [a, b, gone, c] = [
        desk.send("t", "a").await,
        desk.send("t", "b").await,
        desk.send("t", "x").await,
        desk.send("t", "c").await,
    ];
    gone.cancel().await.unwrap();
    refused!(gone.result::<Doc>().await, Cancelled;);
    assert_eq!(desk.threads.runs(RunStatus::Queued, None, 9).await.unwrap().len(), 3);
    refused!(desk.queue.clone().capacity(3).submit("u", ()).await, QueueFull; "\"desk\" has 3");
    assert_eq!(desk.served(logged(&c)).await, "a b c");
    assert_eq!(logged(&desk.threads.journal("t").run_handle(b.id())).await, "a b");
    let later = a.thread().runs(Some(a.id()), 2).await.unwrap();
    let later = Vec::from_iter(later.iter().map(|run| (run.status, run.steps.clone())));
    assert_eq!(later, [(RunStatus::Done, 3..6), (RunStatus::Cancelled, 0..0)]);
    refused!(a.thread().run_handle(1).info().await, NotFound; "run 1");
    refused!(desk.submit("", "a").await, Invalid; "1 to 512 bytes");
}

pub async fn a_key_makes_one_run(desk: &Desk<'_, impl Engine>) {
    let click = || desk.submit("t", "a").key("click").when_busy(WhenBusy::Reject).into_future();
    let runs =
        Vec::from_iter(join_all((0..6).map(|_| click())).await.into_iter().map(Result::unwrap));
    assert!(runs.iter().all(|run| run.id() == runs[0].id()));
    refused!(desk.submit("t", "b").key("click").await, KeyReused; "\"click\"");
    refused!(desk.submit("t", "a").key("click").caller("bo").await, KeyReused;);
    desk.served(async {
        assert_eq!(logged(&runs[0]).await, "a");
        assert_eq!(logged(&desk.send("t", "b").await).await, "a b");
        assert_eq!(logged(&click().await.unwrap()).await, "a");
    })
    .await;

    let direct = |title: &str, key: &str| {
        desk.direct("u").run(doc::Title(title.into())).key(key).into_future()
    };
    let twins = try_join(direct("a", "k"), direct("a", "k")).await.unwrap();
    assert_eq!(
        (twins.0.done().unwrap().log, twins.1.done().unwrap().log),
        (vec!["a".to_owned()], vec!["a".to_owned()])
    );
    refused!(direct("b", "k").await, KeyReused;);
    assert_eq!(paused(direct("pay", "l").await), paused(direct("pay", "l").await));
    reply(&desk.direct("u"), Answer::approve("ana")).await;
    assert_eq!(done(desk.direct("u").resume().await), done(direct("pay", "l").await));
    assert_eq!([desk.tally.count("act a"), desk.tally.count("paid 240")], [2, 1]);
    refused!(desk.direct("u").resume().key("m").await, Invalid; "new run");
}

pub async fn a_second_request_follows_its_policy(desk: &Desk<'_, impl Engine>) {
    desk.served(async {
        for (lap, (policy, expected)) in
            [(WhenBusy::Interrupt, "a tools c"), (WhenBusy::RollBack, "a c")]
                .into_iter()
                .enumerate()
        {
            let thread = &lap.to_string();
            desk.send(thread, "a").await;
            let first = desk.send(thread, "tools").await;
            desk.until_noted("in tools", lap + 1).await;
            refused!(desk.submit(thread, "b").when_busy(WhenBusy::Reject).await, RunInProgress;);
            let waiting = desk.queue.submit(thread, doc::Total(5)).await.unwrap();
            let state: Doc =
                desk.submit(thread, "c").when_busy(policy).await.unwrap().result().await.unwrap();
            assert_eq!((&*state.log.join(" "), state.total), (expected, [5, 0][lap]));
            assert_eq!([status(&first).await, status(&waiting).await], [RunStatus::Cancelled; 2]);
        }
        let first = desk.send("new", "pay").await;
        pause_of(&first).await;
        let second = desk.submit("new", "b").when_busy(WhenBusy::RollBack).await.unwrap();
        assert_eq!((logged(&second).await, pending(first.thread()).await), ("b".into(), vec![]));
    })
    .await;
}

pub async fn an_answer_resumes_its_thread(desk: &Desk<'_, impl Engine>) {
    let (run, next) = (desk.send("t", "pay").await, desk.send("t", "b").await);
    assert_eq!(desk.served(pause_of(&run)).await.questions[0].payload, json!(240));
    assert_eq!(status(&next).await, RunStatus::Queued);
    reply(run.thread(), Answer::approve("ana")).await;
    desk.served(async {
        assert_eq!(done(run.outcome::<Doc>().await).log, ["pay", "240"]);
        assert_eq!(logged(&next).await, "pay 240 b");
    })
    .await;
    assert_eq!(desk.tally.count("paid 240"), 1);
}

pub async fn timers_fire_when_the_clock_comes_to_them(desk: &Desk<'_, impl Engine>) {
    desk.served(async {
        let later =
            desk.submit("t", "later").not_before(SystemTime::now() + 2 * DAY).await.unwrap();
        assert_eq!(logged(&desk.send("t", "now").await).await, "now");
        let runs = [
            desk.send("a", "nap").await,
            desk.send("b", "ask").await,
            desk.send("c", "hook?").await,
        ];
        for run in &runs {
            assert!(pause_of(run).await.wakes_at.is_some());
        }
        assert_eq!(desk.threads.pending(None, 9).await.unwrap().len(), 1);
        desk.skip(DAY);
        assert_eq!([logged(&runs[1]).await, logged(&runs[2]).await], ["ask None", "hook? None"]);
        assert_eq!(status(&later).await, RunStatus::Queued);
        desk.skip(88 * DAY);
        assert_eq!(logged(&later).await, "now later");
        assert_eq!((status(&runs[0]).await, desk.tally.count("act nap")), (RunStatus::Paused, 1));
        desk.skip(DAY);
        assert_eq!(logged(&runs[0]).await, "nap ()");
    })
    .await;
}

pub async fn a_schedule_makes_up_missed_times_once(desk: &Desk<'_, impl Engine>) {
    let every = |pattern, zone| desk.submit("t", "tick").every("yearly", pattern, zone);
    refused!(every("61 * * * *", "UTC").await, Invalid; "not a cron pattern");
    refused!(every("0 9 * * *", "Berlin").await, Invalid; "`Europe/Berlin`");
    refused!(every("0 9 30 2 *", "UTC").await, Invalid; "no time to come");
    // Nine o'clock in Berlin is eight in UTC in winter, and seven in summer.
    for (pattern, hour) in [("0 9 1 1 *", 8), ("0 9 1 7 *", 7)] {
        let next_at = every(pattern, "Europe/Berlin").await.unwrap().next_at.unwrap();
        assert_eq!(next_at % 86_400_000, hour * 3_600_000);
    }
    let journal = desk.threads.journal("t");
    desk.skip(1_200 * DAY);
    every("0 9 1 7 *", "Europe/Berlin").await.unwrap();
    desk.served(async {
        desk.until_noted("act tick", 1).await;
        assert_eq!(logged(&desk.send("t", "b").await).await, "tick b");
        let next_at = desk.threads.schedules(None, 9).await.unwrap()[0].next_at.unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + 1_200 * DAY;
        desk.skip(Duration::from_millis(next_at + 2_000) - now);
        desk.until_noted("act tick", 2).await;
        assert_eq!(
            [
                journal.unschedule("yearly").await.unwrap(),
                journal.unschedule("yearly").await.unwrap()
            ],
            [true, false]
        );
        desk.skip(400 * DAY);
        assert_eq!(logged(&desk.send("t", "c").await).await, "tick b tick c");
    })
    .await;
}

pub async fn a_signal_is_kept_and_delivered_once(desk: &Desk<'_, impl Engine>) {
    let journal = desk.threads.journal("t");
    let signal = async |id: &str, value: Value| journal.signal("hook", id, value).await;
    assert_eq!(
        [signal("1", json!(7)).await.unwrap(), signal("1", json!(7)).await.unwrap()],
        [true, false]
    );
    refused!(signal("1", json!(8)).await, Invalid; "another value");
    signal("2", json!(8)).await.unwrap();
    desk.served(async {
        desk.send("t", "hook").await;
        assert_eq!(logged(&desk.send("t", "hook?").await).await, "hook 7 hook? Some(8)");
        let run = desk.send("t", "hook").await;
        assert_eq!(pause_of(&run).await.signals, ["hook"]);
        assert!(!signal("1", json!(7)).await.unwrap());
        signal("3", json!("nine")).await.unwrap();
        signal("4", json!(9)).await.unwrap();
        assert!(logged(&run).await.ends_with("hook 9"));
        assert!(json!(journal.history(0, 99).await.unwrap()).to_string().contains("nine"));
    })
    .await;
}

pub async fn a_cancelled_turn_is_seen_by_the_next(desk: &Desk<'_, impl Engine>) {
    let asking = desk.served(async {
        let run = desk.send("t", "tools").await;
        desk.until_noted("in tools", 1).await;
        run.cancel().await.unwrap();
        refused!(run.result::<Doc>().await, Cancelled;);
        let entry = run.thread().history(2, 1).await.unwrap().remove(0);
        assert_eq!(entry.kind, StepKind::Abandon);
        assert!(matches!(&entry.uncommitted[..], [Uncommitted::Once { key, .. }] if key == "mail"));
        let seen = format!("tools recall {}", json!(entry.uncommitted));
        assert_eq!(logged(&desk.send("t", "recall").await).await, seen);
        assert_eq!(logged(&desk.send("t", "recall").await).await, seen + " recall []");
        let asking = desk.send("u", "pay").await;
        (pause_of(&asking).await.questions.remove(0), asking)
    });
    let (question, run) = asking.await;
    run.cancel().await.unwrap();
    assert_eq!(status(&run).await, RunStatus::Cancelled);
    let late = run.thread().answer(&question.id, &question.digest, Answer::approve("ana")).await;
    refused!(late, AnswerRefused; "closed");
    assert_eq!(done(desk.direct("u").run(doc::Title("b".into())).await).log, ["pay", "b"]);
}

pub async fn a_failed_run_can_be_resumed_until_the_next_input(desk: &Desk<'_, impl Engine>) {
    desk.served(async {
        let [kept, left] = [desk.send("t", "fail").await, desk.send("u", "fail").await];
        assert_eq!(logged(&desk.send("u", "b").await).await, "fail b");
        refused!(left.result::<Doc>().await, NodeFailed; "down");
        refused!(left.resume().await, Invalid; "it is over");
        refused!(kept.result::<Doc>().await, NodeFailed; "down");
        desk.tally.note("mended");
        kept.resume().await.unwrap();
        assert_eq!(logged(&kept).await, "fail");

        let twice = desk.queue.submit("t", [doc::Count(1), doc::Count(2)]).await.unwrap();
        let limited = desk.submit("t", "c").step_limit(1).await.unwrap();
        refused!(twice.result::<Doc>().await, Conflict; "`count`");
        refused!(limited.result::<Doc>().await, StepLimit;);
    })
    .await;
}

pub async fn a_runs_own_breakpoints_hold_for_it_alone(desk: &Desk<'_, impl Engine>) {
    desk.served(async {
        let before = desk.submit("t", "a").pause_before("act").await.unwrap();
        let after = desk.submit("u", "b").pause_after("hear").await.unwrap();
        for (run, title) in [(before, "a"), (after, "b")] {
            until(&run, |info| info.pause.is_some()).await;
            assert_eq!(desk.tally.count(&format!("act {title}")), 0);
            run.resume().await.unwrap();
            assert_eq!(logged(&run).await, title);
        }
        // An engine stores the pause after the commit, and these resumes come between the two.
        for lag in [0, 10, 20, 40].into_iter().filter(|_| desk.engine.pauses_apart()) {
            let run = desk.submit(&format!("lag {lag}"), "e").pause_before("act").await.unwrap();
            until(&run, |info| info.status == RunStatus::Paused).await;
            sleep(lag).await;
            run.resume().await.unwrap();
            assert_eq!(logged(&run).await, "e");
        }
        assert_eq!(logged(&desk.send("t", "c").await).await, "a c");
        let misspelt = desk.submit("t", "d").pause_before("akt").await.unwrap();
        refused!(misspelt.result::<Doc>().await, Invalid; "`akt`");
        assert_eq!(desk.tally.count("act d"), 0);
    })
    .await;
}

async fn read_events(run: &RunHandle, after: Option<Position>) -> Vec<(Position, Event)> {
    run.events(after).try_collect().await.unwrap()
}

fn types(events: &[(Position, Event)]) -> Vec<String> {
    events.iter().map(|(_, event)| json!(event)["type"].as_str().unwrap().into()).collect()
}

pub async fn events_can_be_rejoined_from_every_position(desk: &Desk<'_, impl Engine>) {
    let [_, run, _] =
        [desk.send("t", "a").await, desk.send("t", "talk").await, desk.send("t", "b").await];
    let mut vanished = run.events(None);
    let answer = async {
        vanished.next().await.unwrap().unwrap();
        pause_of(&run).await;
        reply(run.thread(), Answer::value("ana", 1_u8)).await;
    };
    let (live, ()) = desk.served(async { tokio::join!(read_events(&run, None), answer) }).await;
    let as_json = |events: &[(Position, Event)]| {
        Vec::from_iter(events.iter().map(|(at, event)| (*at, json!(event))))
    };
    assert_eq!(as_json(&read_events(&run, None).await), as_json(&live));
    for (at, (position, _)) in live.iter().enumerate() {
        let rest = read_events(&run, Some(position.to_string().parse().unwrap())).await;
        assert_eq!(as_json(&rest), as_json(&live[at + 1..]));
    }
    refused!("4.2".parse::<Position>(), Invalid; "`4.2.17`");

    let mut attempts = std::collections::BTreeMap::<&str, String>::new();
    for (_, event) in &live {
        if let EventKind::Custom { attempt_id, value, .. } = &event.kind {
            *attempts.entry(attempt_id).or_default() += value.as_str().unwrap();
        }
    }
    assert_eq!(Vec::from_iter(attempts.into_values()), ["abc"; 4]);
    let lasting = |mut types: Vec<String>| {
        types.retain(|kind| {
            ["write", "step_committed", "missed", "paused", "done"].contains(&&**kind)
        });
        types.join(" ").replace("write step_committed", "commit")
    };
    assert_eq!(lasting(types(&live)), "commit commit paused commit done");

    desk.skip(DAY);
    let expired = desk.served(async {
        loop {
            match types(&read_events(&run, None).await) {
                types if types.contains(&"custom".into()) => sleep(50).await,
                types => return lasting(types),
            }
        }
    });
    assert_eq!(expired.await, "commit missed commit missed commit done");
}

pub async fn caps_hold_across_workers_and_no_thread_starves(desk: &Desk<'_, impl Engine>) {
    let mut runs = Vec::new();
    for thread in 0..5 {
        runs.push(desk.send(&thread.to_string(), "hold").await);
    }
    let capped = || desk.worker().max_runs_of("desk", 2);
    let both = desk.with(capped(), async {
        desk.until_noted("in hold", 2).await;
        sleep(300).await;
        assert_eq!(desk.tally.count("in hold"), 2);
        desk.tally.note("go");
        join_all(runs.iter().map(logged)).await
    });
    assert_eq!(desk.with(capped(), both).await, ["hold"; 5]);

    for _ in 0..6 {
        desk.send("busy", "chatter").await;
    }
    let quiet = desk.send("quiet", "word").await;
    desk.with(desk.worker().max_runs(1), logged(&quiet)).await;
    assert!(
        desk.tally
            .all()
            .iter()
            .take_while(|event| *event != "act word")
            .filter(|event| *event == "act chatter")
            .count()
            <= 1
    );
    refused!(desk.worker().max_runs_of("dsk", 1).run(async {}).await, Invalid; "did you mean `desk`");
}

pub async fn a_shutdown_hands_runs_over_between_steps(desk: &Desk<'_, impl Engine>) {
    let run = desk.send("t", "hold").await;
    let tally = desk.tally.clone();
    let shutdown = async {
        desk.until_noted("in hold", 1).await;
        tokio::spawn(async move { (sleep(200).await, tally.note("go")) });
    };
    desk.engine.work(&desk.threads, desk.worker(), shutdown).await;
    assert_eq!((status(&run).await, desk.tally.count("act hold")), (RunStatus::Running, 0));
    assert_eq!(desk.served(logged(&run)).await, "hold");
    assert_eq!(desk.tally.count("in hold"), 1);
}

pub async fn a_worker_leaves_alone_what_it_cannot_fit(desk: &Desk<'_, impl Engine>) {
    mod old {
        #[derive(state_core::State, Clone, Default)]
        pub struct Doc {
            #[state(overwrite)]
            pub total: u64,
        }
    }
    let asked = desk.send("t", "pay").await;
    desk.served(pause_of(&asked)).await;
    reply(asked.thread(), Answer::approve("ana")).await;
    let [titled, summed] =
        [desk.send("u", "a").await, desk.queue.submit("v", doc::Total(1)).await.unwrap()];
    let old = desk.worker_of(single::<old::Doc, _, _>(async |_, _| Ok(())));
    desk.with(old, async {
        for (run, stays, why) in [
            (&asked, RunStatus::Paused, "is gone"),
            (&titled, RunStatus::Queued, "no field `title`"),
            (&summed, RunStatus::Queued, "under `sum`"),
        ] {
            let info = until(run, |info| info.error.is_some()).await;
            assert_eq!(info.status, stays);
            refused!(Err::<(), _>(info.error.unwrap()), Misfit; why);
        }
    })
    .await;
    let all = desk.served(join_all([&asked, &titled, &summed].map(logged))).await;
    assert_eq!(all, ["pay 240", "a", ""]);
}

pub async fn retention_takes_only_threads_that_wait_for_nothing(desk: &Desk<'_, impl Engine>) {
    let ids = async |pairs: Value| desk.threads.search(pairs, None, 99).await.unwrap().join(" ");
    let worker = desk.worker().keep_threads(30 * DAY);
    desk.with(worker, async {
        for title in ["done", "fail", "nap", "pay"] {
            let run = desk.send(title, title).await;
            run.thread().set_metadata(json!({ "team": "red", "title": title })).await.unwrap();
            let _ = run.outcome::<Doc>().await;
        }
        desk.submit("later", "a").not_before(SystemTime::now() + 99 * DAY).await.unwrap();
        done(desk.direct("direct").run(()).await);
        assert_eq!(ids(json!({ "team": "red", "title": "nap" })).await, "nap");
        assert_eq!(
            desk.threads.search(json!({ "team": "red" }), Some("done"), 2).await.unwrap(),
            ["fail", "nap"]
        );
        desk.threads.journal("pay").set_metadata(json!({ "title": null })).await.unwrap();
        assert_eq!(
            json!(desk.threads.journal("pay").metadata().await.unwrap()),
            json!({ "team": "red" })
        );
        sleep(500).await;
        assert_eq!(ids(json!({ "team": "red" })).await, "done fail nap pay");
        desk.skip(31 * DAY);
        while ids(json!({ "title": "done" })).await == "done" {
            sleep(20).await;
        }
        sleep(500).await;
    })
    .await;
    let left = desk.threads.list(None, None, 9).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|info| &info.id)), ["direct", "fail", "nap", "pay"]);
    assert_eq!(desk.threads.runs(RunStatus::Queued, None, 9).await.unwrap().len(), 1);
}

pub async fn a_direct_run_is_adopted(desk: &Desk<'_, impl Engine>) {
    for (thread, title) in [("t", "pay"), ("u", "nap")] {
        paused(desk.direct(thread).run(doc::Title(title.into())).await);
    }
    let (behind, adopted) =
        (desk.send("t", "b").await, desk.queue.adopt("u").await.unwrap().unwrap());
    desk.served(async {
        reply(behind.thread(), Answer::approve("ana")).await;
        assert_eq!(logged(&behind).await, "pay 240 b");
        desk.skip(90 * DAY);
        assert_eq!(logged(&adopted).await, "nap ()");
    })
    .await;
    assert!(desk.queue.adopt("u").await.unwrap().is_none());

    // A direct call on a worker's run keeps that run's status true.
    let [resumed, dropped] = [desk.send("v", "pay").await, desk.send("w", "pay").await];
    desk.served(join_all([&resumed, &dropped].map(pause_of))).await;
    reply(resumed.thread(), Answer::approve("ana")).await;
    done(desk.direct("v").resume().await);
    done(desk.direct("w").run(doc::Title("b".into())).discard().await);
    assert_eq!(
        [status(&resumed).await, status(&dropped).await],
        [RunStatus::Done, RunStatus::Cancelled]
    );
}
