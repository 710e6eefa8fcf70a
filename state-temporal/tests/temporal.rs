//! Graphs on a real Temporal server, with their state in Postgres.
#![allow(clippy::unit_arg, reason = "`Ok(effect())` keeps a test's node on one line")]

#[macro_use]
#[path = "../../tests/behaviour/kit.rs"]
mod kit;
#[path = "temporal/deployed.rs"]
mod deployed;
#[path = "temporal/observed.rs"]
mod observed;
#[path = "../../tests/behaviour/open_step.rs"]
mod open_step;
#[path = "../../tests/behaviour/runner.rs"]
mod runner;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use serde_json::json;
use state_conformance::{Action, Probe};
use state_core::prelude::*;
use state_core::{Error, Retry, Status, Thread};
use state_store::Access;
use state_temporal::{Handle, Phase, Temporal, Worker};
use support::process::{Running, child, child_task, service};

#[derive(State, Clone, Debug, Default, PartialEq)]
struct Job {
    what: String,
    #[state(overwrite)]
    count: u64,
    #[reducer(append)]
    items: Vec<u64>,
    #[owner("pay")]
    paid: Option<u64>,
}

/// A file that every process appends to: what has happened outside the state.
#[derive(Clone)]
struct World(PathBuf);

impl World {
    fn note(&self, event: &str) -> usize {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(&self.0)
            .unwrap()
            .write_all(format!("{event}\n").as_bytes())
            .unwrap();
        self.count(event)
    }

    fn lines(&self) -> Vec<String> {
        std::fs::read_to_string(&self.0).unwrap_or_default().lines().map(String::from).collect()
    }

    fn count(&self, event: &str) -> usize {
        self.lines().iter().filter(|line| *line == event).count()
    }
}

/// One graph for most tests. The first word of `what` picks its branch.
fn graph(world: &World) -> Graph<Job> {
    let note = |cx: &NodeContext, event: &str| cx.dependency::<World>().unwrap().note(event);
    let work = move |item: u64, cx: NodeContext| async move {
        if note(&cx, &format!("work {item}")) == 1 && item == 3 {
            note(&cx, &format!("stuck {}", std::process::id()));
            std::future::pending::<()>().await;
        }
        Ok(job::Items(item))
    };
    let inner = Graph::<Job>::builder().node(job::owner::Pay, move |_, cx| async move {
        let cents = cx
            .once("draft", async { Ok(if note(&cx, "draft") == 1 { 24_000 } else { 72_000 }) })
            .await?;
        let bank = async |cents, _| Ok((note(&cx, &format!("paid {cents}")), cents).1);
        Ok(job::Paid(Some(cx.redeem(cx.approve("refund", cents).await??, bank).await?)))
    });
    let flaky = move |_, cx: NodeContext| async move {
        note(&cx, "flaky");
        std::future::pending::<NodeResult>().await
    };
    let entry = |state: &Job| match state.what.split(' ').next().unwrap() {
        "fan" => Goto::none().send("work", 0..6_u64),
        "wide" => Goto::none().send("spend", 0..state.count),
        "clash" => Goto::to("a").and("b"),
        node => Goto::to(node),
    };
    let rival = move |_, cx: NodeContext| async move {
        Ok(Update::new().with(job::Count(note(&cx, "rival") as u64)))
    };
    let graph = Graph::<Job>::builder()
        .worker("work", work)
        .worker("spend", async |item: u64, cx| {
            if cx.remaining("calls").is_some() {
                cx.reserve("calls", 1).await?;
            }
            Ok(job::Items(item))
        })
        .node("lap", async |state, _| Ok(Update::new().with(job::Count(state.count + 1))))
        .node(job::owner::Pay, async |_, cx| {
            Ok(job::Paid(cx.call("refund", cx.dependency::<Graph<Job>>()?, ()).await?.paid))
        })
        .node("thief", async |_, _| Ok(Update::new().with(job::Paid(Some(1)))))
        .node("flaky", flaky)
        .node("a", rival)
        .node("b", rival)
        .route_many(START, ["work", "spend", "lap", "pay", "thief", "flaky", "a", "b"], entry)
        .route("lap", ["lap", END], |state| if state.count < 700 { "lap" } else { END })
        .timeout("flaky", Duration::from_millis(20))
        .retry("flaky", Retry::attempts(3))
        .pause_before("thief");
    let graph = ["pay", "thief", "flaky", "a", "b"]
        .into_iter()
        .fold(graph, |graph, node| graph.edge(node, END));
    graph
        .build()
        .unwrap()
        .provide(world.clone())
        .provide(inner.edge(START, "pay").edge("pay", END).build().unwrap())
}

/// A task queue, a schema and a world of one test's own.
struct Site {
    name: String,
    world: World,
    threads: Threads,
    temporal: Temporal,
}

impl Site {
    async fn new() -> Self {
        Self::named(format!(
            "t{}",
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos()
        ))
        .await
    }

    async fn named(name: String) -> Self {
        let threads = state_store::open(
            &format!("{}&schema={name}", service("TEST_POSTGRES")),
            Access::Create,
        )
        .await
        .unwrap();
        let temporal = Temporal::connect(&service("TEST_TEMPORAL"), "default", &name)
            .await
            .unwrap()
            .heartbeat_timeout(Duration::from_secs(3));
        Self {
            world: World(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&name)),
            name,
            threads,
            temporal,
        }
    }

    fn spawn_worker(&self) -> Running {
        Running(child("child_works", &self.name).spawn().unwrap())
    }

    fn thread(&self, id: &str) -> Thread<Job> {
        graph(&self.world).thread(&self.threads, id)
    }

    async fn start(&self, run: state_core::Run<Job, state_core::ThreadCall<Job>>) -> Handle<Job> {
        self.temporal.start("job", 1, run).await.unwrap()
    }

    async fn error_of(&self, run: state_core::Run<Job, state_core::ThreadCall<Job>>) -> Error {
        match self.start(run).await.result().await {
            Err(state_temporal::Error::Run(error)) => error,
            other => panic!("{other:?}"),
        }
    }
}

fn what(text: &str) -> job::What {
    job::What(text.into())
}

async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("it never happened");
}

async fn until_paused<S: state_core::Stored>(handle: &Handle<S>) {
    until(async || handle.phase().await.is_ok_and(|phase| phase == Phase::Paused)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process of other tests"]
async fn child_works() {
    let site = Site::named(child_task()).await;
    site.temporal
        .worker(&site.threads)
        .graph("job", 1, graph(&site.world))
        .run(std::future::pending())
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn the_basic_conformance_cases_pass() {
    let mut site = Site::new().await;
    site.temporal = site.temporal.heartbeat_timeout(Duration::from_secs(60));
    let mut worker = site.temporal.worker(&site.threads);
    let mut cases = Vec::new();
    for (case, expected, _) in support::conformance::cases()
        .into_iter()
        .filter(|(.., tags)| tags.contains(&"basic".into()))
    {
        let probe = Probe::default();
        let graph = state_conformance::build(&case, &probe).unwrap();
        worker = worker.graph(&case.name, 1, graph.clone());
        cases.push((case, expected, probe, graph));
    }
    assert_eq!(cases.len(), 192);
    let site = &site;
    let check = futures::stream::iter(&cases).for_each_concurrent(
        12,
        async |(case, expected, probe, graph)| {
            let [Action::Invoke { input, limit }] = &case.actions[..] else { panic!() };
            let run =
                graph.thread(&site.threads, &case.name).run(input.update()).step_limit(*limit);
            let ended =
                async { site.temporal.start(&case.name, 1, run).await?.result().await }.await;
            let ended = ended.map_err(|error| {
                if let state_temporal::Error::Run(error) = error {
                    error
                } else {
                    panic!("{error}")
                }
            });
            assert_eq!(
                &json!([state_conformance::summarize(ended, probe).unwrap()]),
                expected,
                "{}",
                case.name
            );
        },
    );
    worker.run(check).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_worker_killed_in_mid_step_repeats_no_finished_task() {
    let site = Site::new().await;
    let (mut workers, thread) = (vec![site.spawn_worker(), site.spawn_worker()], site.thread("t"));
    let handle = site.start(thread.run(what("fan"))).await;
    let is_stuck = |worker: &Running| site.world.count(&format!("stuck {}", worker.0.id())) == 1;
    until(async || {
        thread.view(None).await.unwrap().next.len() == 1 && workers.iter().any(is_stuck)
    })
    .await;
    assert!(matches!(thread.resume().await, Err(Error::Busy { .. })));
    workers.retain(|worker| !is_stuck(worker));
    assert_eq!((workers.len(), handle.result().await.unwrap().items), (1, Vec::from_iter(0..6)));
    assert_eq!(
        Vec::from_iter((0..6).map(|item| site.world.count(&format!("work {item}")))),
        [1, 1, 1, 2, 1, 1]
    );
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_refund_approved_after_every_worker_is_replaced_is_paid_once() {
    let site = Site::new().await;
    let (first, thread) = (site.spawn_worker(), site.thread("t"));
    let handle = site.start(thread.run(what("pay"))).await;
    until_paused(&handle).await;
    assert!(!thread.info().await.unwrap().held);
    drop(first);

    let (_second, handle) = (site.spawn_worker(), site.temporal.handle(&thread));
    let question = thread.questions().await.unwrap().remove(0);
    let refusal = handle.answer(&question.id, "stale", Answer::approve("ana")).await.unwrap_err();
    assert!(
        matches!(refusal, state_temporal::Error::Run(Error::AnswerRefused { .. })),
        "{refusal}"
    );
    handle.answer(&question.id, &question.digest, Answer::approve("ana")).await.unwrap();
    assert_eq!(
        (handle.result().await.unwrap().paid, site.world.lines()),
        (Some(24_000), vec!["draft".into(), "paid 24000".into()])
    );
    assert_eq!(handle.phase().await.unwrap(), Phase::Done);

    let history = deployed::history(&site, "t").await;
    Worker::replay(&history).await.unwrap();
    if let Some(path) = std::env::var_os("RECORD_HISTORY") {
        std::fs::write(path, history).unwrap();
    }
}

#[tokio::test]
async fn a_recorded_history_replays() {
    let history = include_str!("history_3.json");
    Worker::replay(history.as_bytes()).await.unwrap();
    assert!(
        Worker::replay(history.replace("state.begin", "state.other").as_bytes()).await.is_err()
    );
    // Those of earlier releases are taken over, and need only their input to be readable.
    for history in [include_str!("history.json"), include_str!("history_2.json")] {
        Worker::replay(history.as_bytes()).await.unwrap();
        assert!(
            Worker::replay(history.replace(r#""data":"eyJy"#, r#""data":"AAAA"#).as_bytes())
                .await
                .is_err()
        );
    }
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_thread_moves_between_a_local_run_and_temporal() {
    let site = Site::new().await;
    let _worker = site.spawn_worker();
    let approve = async |thread: &Thread<Job>| {
        let question = thread.questions().await.unwrap().remove(0);
        thread.answer(&question.id, &question.digest, Answer::approve("ana")).await.unwrap();
    };
    let local_first = site.thread("local first");
    assert!(local_first.run(what("pay")).await.unwrap().paused().is_some());
    let handle = site.start(local_first.resume()).await;
    until_paused(&handle).await;
    approve(&local_first).await;
    assert_eq!(handle.result().await.unwrap().paid, Some(24_000));

    let local_last = site.thread("local last");
    let handle = site.start(local_last.run(what("pay"))).await;
    until_paused(&handle).await;
    approve(&local_last).await;
    until(async || local_last.resume().await.is_ok()).await;
    assert_eq!(
        (handle.result().await.unwrap().paid, site.world.count("paid 72000")),
        (Some(72_000), 1)
    );
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn errors_and_limits_mean_what_they_mean_locally() {
    let site = Site::new().await;
    let _worker = site.spawn_worker();
    for (branch, event, times) in [("clash", "rival", 2), ("flaky", "flaky", 3)] {
        let remote = site.error_of(site.thread(branch).run(what(branch))).await;
        assert_eq!(
            (site.world.count(event), site.thread(branch).info().await.unwrap().status),
            (times, Status::Stopped)
        );
        assert_eq!(
            remote.to_string(),
            graph(&site.world).invoke(what(branch)).await.unwrap_err().to_string()
        );
    }
    let thief = site.thread("thief");
    until_paused(&site.start(thief.run(what("thief"))).await).await;
    assert!(matches!(site.error_of(thief.resume()).await, Error::NotOwner { .. }));
    assert!(matches!(
        site.error_of(site.thread("lap").run(what("lap")).step_limit(3)).await,
        Error::StepLimit { step: 4, limit: 3, .. }
    ));

    let spender = site.thread("budget");
    let stopped =
        site.error_of(spender.run((what("wide"), job::Count(12))).budget("calls", 5)).await;
    assert!(matches!(stopped, Error::OutOfBudget { spent: 5, .. }), "{stopped}");
    assert_eq!(
        site.start(spender.resume().budget("calls", 12)).await.result().await.unwrap().items,
        Vec::from_iter(0..12)
    );
    assert_eq!(spender.view(None).await.unwrap().spent.total("calls"), 12);

    let late =
        site.thread("late").run(what("fan")).deadline(SystemTime::now() + Duration::from_secs(4));
    assert!(matches!(site.error_of(late).await, Error::Deadline { .. }));
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_workers_cap_holds_back_its_own_tasks_only() {
    let site = Site::new().await;
    let task = async |_: u64, cx: NodeContext| {
        let (world, node) = (cx.dependency::<World>()?, cx.task().node);
        world.note(&format!("+{node}"));
        // Nothing ends until all that the cap allows is running.
        while world.count("+capped") < 2 || world.count("+free") < 3 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let running = world.count("+capped") - world.count("-capped");
        world.note(&format!("-{node}"));
        Ok(job::Items(running as u64))
    };
    let graph = Graph::<Job>::builder()
        .worker("capped", task)
        .worker("free", task)
        .node(job::owner::Pay, async |_, _| Ok(()))
        .map(START, |_| 0..6_u64, "capped", "pay")
        .map(START, |_| 0..3_u64, "free", "pay")
        .edge("pay", END)
        .timeout(state_core::EVERY_NODE, Duration::from_secs(60))
        .max_concurrency("capped", 2);
    let graph = graph.build().unwrap().provide(site.world.clone());
    let check = async {
        let handle = site.start(graph.thread(&site.threads, "t").run(())).await;
        let running = handle.result().await.unwrap().items;
        assert_eq!((running.len(), running.iter().max()), (9, Some(&2)));
    };
    site.temporal.worker(&site.threads).graph("job", 1, graph.clone()).run(check).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_cancelled_run_frees_its_thread() {
    let site = Site::new().await;
    let (_worker, thread) = (site.spawn_worker(), site.thread("t"));
    let handle = site.start(thread.run(what("fan"))).await;
    until(async || {
        thread.view(None).await.unwrap().next.len() == 1 && site.world.count("work 3") == 1
    })
    .await;
    handle.cancel().await.unwrap();
    assert!(matches!(
        handle.result().await,
        Err(state_temporal::Error::Run(Error::Cancelled { .. }))
    ));
    assert_eq!(
        (thread.resume().await.unwrap().done().unwrap().items.len(), site.world.count("work 0")),
        (6, 1)
    );
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_large_state_fans_out_wide_and_a_long_loop_continues_as_new() {
    let mut site = Site::new().await;
    site.temporal = site.temporal.heartbeat_timeout(Duration::from_secs(60));
    let _workers = [site.spawn_worker(), site.spawn_worker()];
    let wide = site
        .start(
            site.thread("wide")
                .run((what(&format!("wide {}", "x".repeat(5 << 20))), job::Count(2_500))),
        )
        .await;
    let long = site.start(site.thread("long").run(what("lap")).step_limit(700)).await;
    assert_eq!(wide.result().await.unwrap().items, Vec::from_iter(0..2_500));
    assert_eq!(long.result().await.unwrap().count, 700);
    let last_history = String::from_utf8(deployed::history(&site, "long").await).unwrap();
    assert!((1..700).contains(&last_history.matches("state.step").count()));
}

/// Each call has a task queue and a worker of its own, as after a deploy.
impl open_step::Host for Site {
    fn threads(&self) -> Threads {
        open_step::with_test_clock(self.threads.clone())
    }

    async fn call<S: state_core::Stored>(
        &self,
        graph: &Graph<S>,
        run: state_core::Run<S, state_core::ThreadCall<S>>,
    ) -> Result<Option<S>, Error> {
        let queue = format!("{}-{}", self.name, self.world.note("call"));
        let temporal =
            Temporal::connect(&service("TEST_TEMPORAL"), "default", &queue).await.unwrap();
        let mut ended = None;
        let call = async {
            let handle = temporal.start("job", 1, run).await?;
            tokio::select! {
                state = handle.result() => state.map(Some),
                () = until_paused(&handle) => Ok(None),
            }
        };
        let worker = temporal.worker(&self.threads()).graph("job", 1, graph.clone());
        worker.run(async { ended = Some(call.await) }).await.unwrap();
        ended.unwrap().map_err(|error| match error {
            state_temporal::Error::Run(error) => error,
            other => panic!("{other}"),
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn the_promise_holds_before_the_commit() {
    open_step::check_all(&Site::new().await).await;
}

/// Each store gets a task queue of its own, and each worker a connection, as a process would.
#[derive(Default)]
struct OnTemporal(std::cell::RefCell<String>);

impl runner::Engine for OnTemporal {
    fn pauses_apart(&self) -> bool {
        true
    }

    async fn threads(&self) -> Threads {
        let site = Site::new().await;
        self.0.replace(site.name);
        site.threads
    }

    async fn work(
        &self,
        threads: &Threads,
        worker: state_core::Worker,
        shutdown: impl Future<Output = ()>,
    ) {
        let queue = self.0.borrow().clone();
        let temporal =
            Temporal::connect(&service("TEST_TEMPORAL"), "default", &queue).await.unwrap();
        temporal.worker(threads).runner(worker).run(shutdown).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn the_runner_works_on_temporal() {
    runner::check_all(&OnTemporal::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn the_storm_on_temporal() {
    let store = format!("{}&schema={}", service("TEST_POSTGRES"), Site::new().await.name);
    support::storm::weather("child_serves", &store, 50, || ()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process of other tests"]
async fn child_serves() {
    let ((threads, queue), worker) = support::storm::worker().await;
    let temporal = Temporal::connect(&service("TEST_TEMPORAL"), "default", &queue).await.unwrap();
    let temporal = temporal.heartbeat_timeout(Duration::from_secs(2));
    temporal.worker(&threads).runner(worker).run(std::future::pending()).await.unwrap();
}
