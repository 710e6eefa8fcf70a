//! What a real deployment meets: long tasks, long pauses, large values and a guarded server.

use std::time::{Duration, SystemTime};

use state_temporal::temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, UntypedWorkflow, Url,
    WorkflowExecutionStatus, WorkflowHandle, WorkflowHistory, WorkflowStartOptions,
};
use state_temporal::{Phase, Temporal};
use temporalio_common::data_converters::RawValue;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

use crate::kit::*;
use crate::support::process::{child, service};
use crate::{Site, World, until, until_paused};

async fn client() -> Client {
    let options = ConnectionOptions::new(service("TEST_TEMPORAL").parse::<Url>().unwrap()).build();
    let connection = Connection::connect(options).await.unwrap();
    Client::new(connection, ClientOptions::new("default").build()).unwrap()
}

async fn workflow(site: &Site, thread: &str) -> WorkflowHandle<Client, UntypedWorkflow> {
    client().await.get_workflow_handle(format!("{}/{thread}", site.name))
}

async fn has_ended(site: &Site, thread: &str) -> bool {
    let described = workflow(site, thread).await.describe(Default::default()).await;
    described.is_ok_and(|found| found.status() != WorkflowExecutionStatus::Running)
}

/// That of the thread's latest workflow, once this has ended.
pub async fn history(site: &Site, thread: &str) -> Vec<u8> {
    until(async || has_ended(site, thread).await).await;
    workflow(site, thread).await.fetch_history(Default::default()).to_json().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_thread_that_waits_in_an_earlier_releases_workflow_finishes() {
    for recorded in [&include_bytes!("../history.json")[..], include_bytes!("../history_2.json")] {
        let site = Site::new().await;
        let thread = site.thread("t");
        paused(thread.run(crate::what("pay")).await);
        // Those releases gave such a run no rows.
        let store = format!("{}&schema={}", service("TEST_POSTGRES"), site.name);
        let mut changes = state_core::store::RowChanges::default();
        changes.remove = vec!["now/".into().."now0".into(), "run/".into().."run0".into()];
        let store = state_store::Postgres::connect(&store).await.unwrap();
        assert!(state_core::store::Store::change(&store, "t".into(), changes).await.unwrap());

        let events = WorkflowHistory::from_json(recorded).unwrap().into_events().await.unwrap();
        let Some(Attributes::WorkflowExecutionStartedEventAttributes(start)) =
            events[0].attributes.clone()
        else {
            panic!("a history begins with its start")
        };
        let options = WorkflowStartOptions::new(site.name.clone(), format!("{}/t", site.name));
        let (kind, input) = (UntypedWorkflow::new("state.run"), start.input.unwrap().payloads);
        client().await.start_workflow(kind, RawValue::new(input), options.build()).await.unwrap();
        let query = format!("WorkflowId = '{}/t'", site.name);
        let count = async || client().await.count_workflows(&query, Default::default()).await;
        until(async || count().await.unwrap().count() == 1).await;

        let (handle, _worker) = (site.temporal.handle(&thread), site.spawn_worker());
        reply(&thread, yes()).await;
        assert_eq!(handle.result().await.unwrap().paid, Some(24_000));
        assert_eq!(site.world.lines(), ["draft", "paid 24000"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_pause_ends_by_the_runners_rules() {
    let site = Site::new().await;
    let stops = loggers("a").paths("START a END").pause_before("a");
    let graph = around(stops).node("ask", async |_, cx| Ok(cx.ask::<()>("k", "?").await?));
    let graph = graph.paths("START ask END").build().unwrap();
    let check = async {
        let thread = graph.thread(&site.threads, "sibling");
        let handle = site.temporal.start("g", 1, thread.run(())).await.unwrap();
        until_paused(&handle).await;
        reply(&thread, Answer::value("ana", ())).await;
        sleep(2_000).await;
        assert_eq!(handle.phase().await.unwrap(), Phase::Paused, "it passed the breakpoint");
        site.temporal.start("g", 1, thread.resume()).await.unwrap();
        handle.result().await.unwrap();

        let thread = graph.thread(&site.threads, "overdue");
        let run = thread.run(()).deadline(SystemTime::now() + Duration::from_secs(5));
        refused!(site.temporal.start("g", 1, run).await.unwrap().result().await; "deadline");
        assert!(pending(&thread).await.is_empty());

        let thread = graph.thread(&site.threads, "cancelled");
        let handle = site.temporal.start("g", 1, thread.run(())).await.unwrap();
        until_paused(&handle).await;
        handle.cancel().await.unwrap();
        assert_eq!(handle.phase().await.unwrap(), Phase::Stopped);
        reply(&thread, Answer::value("ana", ())).await;
        site.temporal.start("g", 1, thread.resume()).await.unwrap().result().await.unwrap();
    };
    site.temporal.worker(&site.threads).graph("g", 1, graph.clone()).run(check).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_step_commits_while_long_tasks_fill_every_slot() {
    let mut site = Site::new().await;
    site.temporal = site.temporal.heartbeat_timeout(Duration::from_secs(60));
    let waiting_for = |event: &'static str| {
        let task = move |_: u64, cx: NodeContext| async move {
            let world = cx.dependency::<World>()?;
            world.note(&format!("waits for {event}"));
            while world.count(event) == 0 {
                sleep(200).await;
            }
            Ok(())
        };
        let graph = Graph::<Doc>::builder().worker("w", task).idle("n").edge("n", END);
        graph
            .map(START, |state: &Doc| 0..state.count, "w", "n")
            .build()
            .unwrap()
            .provide(site.world.clone())
    };
    let (short, long) = (waiting_for("go"), waiting_for("end"));
    let check = async {
        let thread = short.thread(&site.threads, "short");
        site.temporal.start("short", 1, thread.run(doc::Count(1))).await.unwrap();
        until(async || site.world.count("waits for go") == 1).await;
        let hog = long.thread(&site.threads, "long").run(doc::Count(110));
        let hog = site.temporal.start("long", 1, hog).await.unwrap();
        until(async || site.world.count("waits for end") == 99).await;
        site.world.note("go");
        until(async || thread.info().await.unwrap().steps.end == 2).await;
        site.world.note("end");
        hog.result().await.unwrap();
    };
    let worker = site.temporal.worker(&site.threads).graph("short", 1, short.clone());
    worker.graph("long", 1, long.clone()).run(check).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_pause_has_no_workflow_and_no_text_passes_through_temporal() {
    let mut site = Site::new().await;
    site.threads = site.threads.encrypted(state_store::Keys::new([7; 32]));
    let graph = single::<Doc, _, _>(async |_, cx| -> NodeResult {
        let [first, second]: [String; 2] = [cx.ask("a", ()).await?, cx.ask("b", ()).await?];
        Err((first + &second).into())
    });
    // Just over Temporal's limit for a payload. A debug build takes seconds to encrypt each copy.
    let (graph, large) = (graph.build().unwrap(), "x".repeat((2 << 20) + 1));
    let check = async {
        let mut runs = Vec::new();
        for id in ["t", "deleted", "cancelled"] {
            let thread = graph.thread(&site.threads, id);
            runs.push((site.temporal.start("g", 1, thread.run(())).await.unwrap(), thread));
        }
        let (handle, thread) = &runs[0];
        for (handle, thread) in &runs {
            until_paused(handle).await;
            until(async || has_ended(&site, thread.id()).await).await;
        }

        // As the command line does it.
        reply(thread, Answer::value("ana", large.clone())).await;
        until(async || thread.questions().await.unwrap().len() == 2).await;
        until_paused(handle).await;
        let second = pending(thread).await.remove(0);
        handle
            .answer(&second.id, &second.digest, Answer::value("ana", large.clone()))
            .await
            .unwrap();
        assert!(handle.result().await.unwrap_err().to_string().ends_with(&large.repeat(2)));
        assert!(thread.view(None).await.unwrap().stops.pop().unwrap().message.contains("xxx"));
        // Payloads are in Base64, where three `x` read `eHh4`.
        let history = String::from_utf8(history(&site, "t").await).unwrap();
        assert!(!history.contains("xxxxxx") && !history.contains("eHh4eHh4"));

        runs[1].1.delete().await.unwrap();
        refused!(runs[1].0.result().await; "is not in the store");
        runs[2].0.cancel().await.unwrap();
        refused!(runs[2].0.result().await; "cancelled");
    };
    site.temporal.worker(&site.threads).graph("g", 1, graph.clone()).run(check).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_worker_that_is_dropped_makes_way_for_the_next() {
    let site = Site::new().await;
    for _ in 0..2 {
        let work = site.temporal.worker(&site.threads).run(std::future::pending());
        tokio::time::timeout(Duration::from_millis(500), work).await.unwrap_err();
    }
}

#[tokio::test]
#[ignore = "a child process of another test"]
async fn child_connects() {
    let temporal = Temporal::from_env("guarded").await.unwrap();
    let (graph, threads) =
        (loggers("n").paths("START n END").build().unwrap(), Threads::in_memory());
    let run = graph.thread(&threads, fastrand::u64(..).to_string()).run(());
    let handle = temporal.start("g", 1, run).await.unwrap();
    let check = async { assert_eq!(handle.result().await.unwrap().log, ["n"]) };
    temporal.worker(&threads).graph("g", 1, graph).run(check).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn temporals_own_settings_give_an_api_key_and_a_client_certificate() {
    Temporal::connect(service("TEST_TEMPORAL").trim_start_matches("http://"), "default", "q")
        .await
        .unwrap();
    let (dir, home) = (service("TEST_POSTGRES_DIR"), tempfile::tempdir().unwrap());
    let connects = |key: &str, has_certificate: bool| {
        let mut process = child("deployed::child_connects", "");
        process
            .env("TEMPORAL_ADDRESS", service("TEST_TEMPORAL_GUARDED"))
            .env("TEMPORAL_API_KEY", key);
        process
            .env("HOME", home.path())
            .env("TEMPORAL_TLS_SERVER_CA_CERT_PATH", format!("{dir}/ca.crt"));
        if has_certificate {
            process.env("TEMPORAL_TLS_CLIENT_CERT_PATH", format!("{dir}/client.crt"));
            process.env("TEMPORAL_TLS_CLIENT_KEY_PATH", format!("{dir}/client.key"));
        }
        process.output().unwrap().status.success()
    };
    assert_eq!(
        [connects("test-key", true), connects("other", true), connects("test-key", false)],
        [true, false, false]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_run_that_ends_just_as_it_is_cancelled_reports_what_its_thread_says() {
    let site = Site::new().await;
    let graph = single::<Doc, _, _>(async |_, cx: NodeContext| {
        let world = cx.dependency::<World>()?;
        world.note("began");
        while world.count("go") < world.count("began") {
            sleep(2).await;
        }
        Ok(log("paid"))
    });
    let graph = graph.build().unwrap().provide(site.world.clone());
    let check = async {
        for round in 1..=4 {
            let thread = graph.thread(&site.threads, format!("t{round}"));
            let handle = site.temporal.start("job", 1, thread.run(())).await.unwrap();
            until(async || site.world.count("began") == round).await;
            handle.cancel().await.unwrap();
            site.world.note("go");
            let result = handle.result().await;
            let is_done = thread.info().await.unwrap().status == state_core::Status::Done;
            assert_eq!(result.is_ok(), is_done, "{result:?}");
        }
    };
    site.temporal.worker(&site.threads).graph("job", 1, graph.clone()).run(check).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn a_request_behind_a_run_that_ends_locally_needs_no_temporal_worker() {
    let site = Site::new().await;
    let graph = loggers("a").paths("START a END").pause_before("a").build().unwrap();
    let thread = graph.thread(&site.threads, "t");
    site.temporal.start("g", 1, thread.run(())).await.unwrap();
    let next = state_core::Queue::<Doc>::new(&site.threads, "q").submit("t", ()).await.unwrap();
    let check = async {
        sleep(1_000).await;
        done(thread.resume().await);
        until(async || next.info().await.unwrap().status == state_core::RunStatus::Paused).await;
    };
    state_core::Worker::new(&site.threads).graph("q", graph.clone()).run(check).await.unwrap();
}
