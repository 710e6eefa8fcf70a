//! The Postgres store, on a real server.
#![allow(clippy::unit_arg, reason = "`Ok(effect())` keeps a test's node on one line")]

#[macro_use]
#[path = "behaviour/kit.rs"]
mod kit;
#[path = "behaviour/attachments.rs"]
mod attachments;
#[path = "postgres/deployed.rs"]
mod deployed;
#[path = "behaviour/erasure.rs"]
mod erasure;
#[path = "behaviour/open_step.rs"]
mod open_step;
#[path = "behaviour/runner.rs"]
mod runner;
#[path = "behaviour/shared_memory.rs"]
mod shared_memory;
mod stores;
mod support;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use state_core::Error;
use state_core::prelude::*;
use state_core::testing::check_store;
use state_store::{Access, Postgres};
use support::process::{child, child_task, service, stdout};
use support::storm;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The URL of a schema that no other test uses.
fn fresh(server: &str) -> String {
    format!("{}&schema=t{}", service(server), fastrand::u64(..))
}

async fn open(url: &str) -> Threads {
    state_store::open(url, Access::Create).await.unwrap()
}

#[derive(State, Clone, Debug, Default)]
struct Till {
    #[reducer(append)]
    turns: Vec<u64>,
    #[reducer(sum)]
    paid: u64,
}

/// Appends 0, 1, 2 and so on, and calls `each` before every step.
fn counting(steps: usize, each: impl Fn(usize) + Send + Sync + 'static) -> Graph<Till> {
    let turn = move |state: Snapshot<Till>, _| {
        each(state.turns.len());
        async move { Ok(till::Turns(state.turns.len() as u64)) }
    };
    let graph = Graph::builder().node("n", turn).edge(START, "n");
    graph
        .route(
            "n",
            ["n", END],
            move |state: &Till| if state.turns.len() < steps { "n" } else { END },
        )
        .build()
        .unwrap()
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_suite_and_the_cases_pass_directly_and_through_a_transaction_pooler() {
    for server in ["TEST_POSTGRES", "TEST_PGBOUNCER"] {
        let store = Postgres::connect(&fresh(server)).await.unwrap();
        check_store(&store).await.unwrap();
        open_step::check_all(&open_step::with_test_clock(open(&fresh(server)).await)).await;
        let secret = async || open(&fresh(server)).await.encrypted(state_store::Keys::new([7; 32]));
        attachments::check_all(&secret().await).await;
        erasure::check_all(&secret().await).await;
        support::values::check_values(&Threads::new(store.clone())).await;
        support::conformance::check_all(async || Ok(Threads::new(store.clone()))).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn it_takes_the_users_pool_and_any_schema_name_and_refuses_a_newer_format() {
    use state_store::deadpool_postgres::{Config, tokio_postgres::NoTls};
    let pool = Config { url: Some(service("TEST_POSTGRES")), ..Config::new() }
        .create_pool(None, NoTls)
        .unwrap();
    let number = fastrand::u32(..);
    let schema = format!("My \"@{number}\"; --");
    check_store(&Postgres::with_pool(pool.clone(), &schema).await.unwrap()).await.unwrap();
    let (client, format) =
        (pool.get().await.unwrap(), format!("\"My \"\"@{number}\"\"; --\".state_format"));
    let added = ["state_cache", "state_rows"].map(|table| format.replace("state_format", table));
    client
        .batch_execute(&format!("UPDATE {format} SET version = 1; DROP TABLE {}", added.join(", ")))
        .await
        .unwrap();
    Postgres::with_pool(pool.clone(), &schema).await.unwrap();
    assert_eq!(
        client
            .execute(&format!("UPDATE {format} SET version = 4 WHERE version = 3"), &[])
            .await
            .unwrap(),
        1
    );
    assert!(Postgres::with_pool(pool, &schema).await.unwrap_err().to_string().contains("format 4"));
    assert!(
        Postgres::connect_with(&fresh("TEST_POSTGRES"), Access::Read)
            .await
            .unwrap_err()
            .to_string()
            .contains("holds no threads")
    );
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn tls_verifies_the_server_and_no_error_shows_a_password() {
    let tls = fresh("TEST_POSTGRES").replace("disable", "verify-full");
    let store =
        Postgres::connect(&format!("{tls}&sslrootcert={}/ca.crt", service("TEST_POSTGRES_DIR")))
            .await
            .unwrap();
    check_store(&store).await.unwrap();
    let wrong = |password: &str| service("TEST_POSTGRES").replace("test-secret", password);
    let refusals = [
        (tls.replace("verify-full", "require"), "sslmode=no-verify"),
        (tls, "sslrootcert"),
        ("host=127.0.0.1 password=a secret".into(), "malformed"),
        ("host=127.0.0.1 password=a port=secret".into(), "`port`"),
        (wrong("secret") + "&requirepeer=secret", "not supported"),
        (wrong("bad-secret"), "password authentication failed"),
        (wrong("a@secret"), "authentication"),
        (wrong("a/secret"), "percent-encode"),
        (wrong("secret") + "&secret=1", "unknown option"),
    ];
    for (url, reason) in refusals {
        let error = Postgres::connect(&url).await.unwrap_err();
        let shown = format!("{error} {error:?} {store:?}");
        assert!(shown.contains(reason) && !shown.contains("secret"), "{shown}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_run_outlives_a_crash_and_restart_of_the_server() {
    let runs = Arc::new(AtomicUsize::new(0));
    let seen = runs.clone();
    let graph = counting(20, move |turn| {
        seen.fetch_add(1, SeqCst);
        if turn == 10 {
            stdout(Command::new(service("TEST_PG_CTL")).args(["-m", "immediate", "stop"]));
            std::thread::spawn(|| stdout(Command::new(service("TEST_PG_CTL")).arg("start")));
        }
    });
    let thread = graph.thread(&open(&fresh("TEST_POSTGRES")).await, "t");
    assert!(thread.run(()).await.unwrap().done().is_some());
    assert_eq!(
        (thread.state().await.unwrap().turns, runs.load(SeqCst)),
        (Vec::from_iter(0..20), 20)
    );
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_commit_whose_reply_is_lost_takes_effect_once() {
    let url = fresh("TEST_POSTGRES");
    open(&url).await;
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    let commits = Arc::new(AtomicUsize::new(0));
    let counted = commits.clone();
    // A proxy that hangs up instead of passing on every other reply to a commit.
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_server, mut to_server) =
                tokio::net::TcpStream::connect(&server).await.unwrap().into_split();
            let ((mut from_client, mut to_client), commits) =
                (client.into_split(), counted.clone());
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(read @ 1..) = from_server.read(&mut buffer).await {
                    let has = |text: &[u8]| buffer[..read].windows(text.len()).any(|at| at == text);
                    // A call that leaves the connection idle has committed by itself.
                    let lost = (has(b"COMMIT\0") || has(b"state_change") && has(b"Z\0\0\0\x05I"))
                        && commits.fetch_add(1, SeqCst) % 2 == 0;
                    if lost || to_client.write_all(&buffer[..read]).await.is_err() {
                        break;
                    }
                }
            });
        }
    });
    let thread = counting(5, |_| ()).thread(&open(&url).await, "t");
    assert!(thread.run(()).await.unwrap().done().is_some());
    assert_eq!(thread.state().await.unwrap().turns, [0, 1, 2, 3, 4]);
    let refund = refund().thread(&open(&url).await, "refund");
    let question = refund.run(()).await.unwrap().paused().unwrap().questions.remove(0);
    refund.answer(&question.id, &question.digest, Answer::approve("ana")).await.unwrap();
    assert_eq!(refund.resume().await.unwrap().done().unwrap().paid, 240);
    assert!(commits.load(SeqCst) >= 24);
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_change_too_large_for_one_call_is_made_whole_or_not_at_all() {
    use state_core::store::{Acquire, Batch, Store, Written};
    let store = Postgres::connect(&fresh("TEST_POSTGRES")).await.unwrap();
    let (mut request, mut batch) = (Acquire::default(), Batch::default());
    (request.thread, request.token, request.create) = ("t".into(), "a".into(), Some("u".into()));
    store.acquire(request).await.unwrap();
    let records = Vec::from_iter((3..6).map(|step| (step, vec![step as u8; 17 << 20])));
    (batch.thread, batch.token, batch.release) = ("t".into(), "a".into(), true);
    batch.records = records.clone();

    let (mut stale, mut broken) = (batch.clone(), batch.clone());
    stale.expect_end = Some(1);
    broken.notes = vec![("no text can hold \0".into(), Some(vec![]))];
    assert_eq!(store.write(stale).await.unwrap(), Written::Stale);
    refused!(store.write(broken).await; "0x00");
    assert!(store.records("t", 0..9).await.unwrap().is_empty());

    assert_eq!(store.write(batch).await.unwrap(), Written::Done);
    let info = store.thread("t").await.unwrap().unwrap();
    assert_eq!((info.steps, info.held), (3..6, false));
    assert!(store.records("t", 0..9).await.unwrap() == records);
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_renamed_schema_keeps_its_threads_to_itself() {
    let (old, new) = (fresh("TEST_POSTGRES"), fresh("TEST_POSTGRES"));
    let run = async |url| kit::done(counting(2, drop).thread(&open(url).await, "t").run(()).await);
    open(&old).await;
    let [from, to] = [&old, &new].map(|url| url.rsplit('=').next().unwrap());
    let rename = format!("ALTER SCHEMA {from} RENAME TO {to}");
    deployed::admin().await.batch_execute(&rename).await.unwrap();
    assert_eq!((run(&old).await.turns, run(&new).await.turns), (vec![0, 1], vec![0, 1]));
}

/// Pays once for each thread, and then only takes turns.
fn refund() -> Graph<Till> {
    let pay = async |state: Snapshot<Till>, cx: NodeContext| {
        if state.paid > 0 {
            return Ok(None);
        }
        let bank = async |cents, key| Ok((println!("payment {key}"), cents).1);
        Ok(Some(till::Paid(cx.redeem(cx.approve("refund", 240).await??, bank).await?)))
    };
    Graph::builder().node("pay", pay).edge(START, "pay").edge("pay", END).build().unwrap()
}

/// Takes one turn on each thread, and on the way approves and resumes whatever it finds paused.
#[tokio::test]
#[ignore = "a child process of another test"]
async fn child_races() {
    let task = child_task();
    let (racer, url) = task.split_once(' ').unwrap();
    let threads = open(url).await;
    let back_off = || tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(1..20)));
    let turn = async |id: u32| {
        let thread = refund().thread(&threads, id.to_string());
        loop {
            match thread.run(till::Turns(racer.parse().unwrap())).await {
                Ok(_) => return,
                Err(Error::Busy { .. }) => back_off().await,
                Err(Error::PendingWork { .. }) => {
                    for question in thread.questions().await.unwrap() {
                        let _ = thread
                            .answer(&question.id, &question.digest, Answer::approve(racer))
                            .await;
                    }
                    // A refused run holds the lease too. If the racers went back to trying
                    // those, a resume would almost never get its turn.
                    while let Err(error) = thread.resume().await {
                        assert!(matches!(error, Error::Busy { .. }), "{error}");
                        back_off().await;
                    }
                }
                Err(error) => panic!("{error}"),
            }
        }
    };
    for ids in Vec::from_iter(0..100).chunks(4) {
        futures_util::future::join_all(ids.iter().copied().map(turn)).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn eight_processes_start_at_once_and_race_over_100_threads() {
    let url = fresh("TEST_POSTGRES");
    let racers = Vec::from_iter((0..8).map(|racer| {
        child("child_races", &format!("{racer} {url}"))
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap()
    }));
    let mut payments = 0;
    for output in racers.into_iter().map(|racer| racer.wait_with_output().unwrap()) {
        assert!(output.status.success());
        payments += String::from_utf8(output.stdout).unwrap().matches("payment ").count();
    }
    let threads = open(&url).await;
    for id in 0..100 {
        let mut state = refund().thread(&threads, id.to_string()).state().await.unwrap();
        state.turns.sort_unstable();
        assert_eq!((state.turns, state.paid), (Vec::from_iter(0..8), 240));
    }
    assert_eq!(payments, 100);
}

/// The name of a server's variable, and options for its URL.
struct Server(&'static str, &'static str);

impl runner::Engine for Server {
    async fn threads(&self) -> Threads {
        open(&(fresh(self.0) + self.1)).await
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_runner_works_directly_and_through_a_transaction_pooler() {
    runner::check_all(&Server("TEST_POSTGRES", "")).await;
    runner::check_all(&Server("TEST_PGBOUNCER", "&listen=off")).await;
    storm::block_the_runtime(open(&fresh("TEST_POSTGRES")).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_worker_hears_of_a_request_from_another_connection_without_polling() {
    let url = fresh("TEST_POSTGRES");
    let worker = state_core::Worker::new(&open(&url).await).graph("g", counting(1, drop));
    tokio::spawn(worker.poll_every(Duration::from_secs(3_600)).run(std::future::pending()));
    let queue = state_core::Queue::<Till>::new(&open(&url).await, "g");
    // The first may come before the worker listens.
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let run = queue.submit("t", ()).await.unwrap();
        if tokio::time::timeout(Duration::from_secs(2), run.result::<Till>()).await.is_ok() {
            return;
        }
    }
    panic!("the worker never heard");
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn every_one_of_many_changes_at_once_is_announced() {
    let (url, hour) = (fresh("TEST_POSTGRES"), Duration::from_secs(3_600));
    let (client, served) = (open(&url).await, open(&url).await);
    // A worker for each graph, so that no announcement can stand in for another.
    let graphs = Vec::from_iter((0..20).map(|graph| format!("g{graph}")));
    for graph in &graphs {
        let worker = state_core::Worker::new(&served).graph(graph, counting(1, drop));
        tokio::spawn(worker.poll_every(hour).run(std::future::pending()));
    }
    // Time for them to listen, and to take the one look that each takes when it starts.
    kit::sleep(1_500).await;
    let runs = futures_util::future::try_join_all(graphs.iter().map(async |graph| {
        let queue = state_core::Queue::<Till>::new(&client, graph);
        queue.submit(graph, ()).await?.result::<Till>().await
    }));
    let ended = tokio::time::timeout(Duration::from_secs(30), runs).await.unwrap().unwrap();
    assert!(ended.iter().all(|till| till.turns == [0]));
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_suite_passes_where_transactions_are_serializable_by_default() {
    let url = fresh("TEST_POSTGRES") + "&options=-cdefault_transaction_isolation%3Dserializable";
    let store = Postgres::connect(&url).await.unwrap();
    check_store(&store).await.unwrap();
    let empty = state_core::store::Store::write(&store, Default::default()).await;
    assert_eq!(empty.unwrap(), state_core::store::Written::LeaseLost);
    let schema = url.split(['=', '&']).find(|part| part.starts_with('t')).unwrap();
    let refusals = format!("SELECT FROM {schema}.state_receipts WHERE refusal IS NOT NULL");
    assert!(!deployed::admin().await.query(&refusals, &[]).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_lock_of_a_lone_step_ends_if_its_process_stalls_before_the_commit() {
    let (url, admin) = (fresh("TEST_POSTGRES"), deployed::admin().await);
    open(&url).await;
    let schema = url.rsplit('=').next().unwrap();
    let step = format!(
        "INSERT INTO {schema}.state_threads (id, uid, end_step, token) VALUES ('t', 'u', 1, 'a');
        BEGIN; SELECT {schema}.state_change('{schema}', 'r', 't', false, 'a',
            '{{expect_end,put_record}}', '{{k,k}}', '{{l,l}}', '{{1,1}}', '{{b,b}}')"
    );
    admin.batch_execute(&step).await.unwrap();
    let limit = admin.query_one("SHOW idle_in_transaction_session_timeout", &[]).await.unwrap();
    assert_eq!(limit.get::<_, &str>(0), "20s");
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_lone_step_needs_the_lease_and_the_right_end() {
    use state_core::store::{Acquire, Batch, Store, Written};
    let (store, mut request) =
        (Postgres::connect(&fresh("TEST_POSTGRES")).await.unwrap(), Acquire::default());
    (request.thread, request.token, request.create) = ("t".into(), "a".into(), Some("u".into()));
    store.acquire(request).await.unwrap();
    for (token, step, written) in [
        ("a", 0, Written::Done),
        ("a", 1, Written::Done),
        ("a", 1, Written::Stale),
        ("a", 3, Written::Stale),
        ("b", 2, Written::LeaseLost),
        ("a", 2, Written::Done),
    ] {
        let mut batch = Batch::default();
        (batch.thread, batch.token) = ("t".into(), token.into());
        (batch.expect_end, batch.records) = (Some(step), vec![(step, token.into())]);
        assert_eq!(store.write(batch).await.unwrap(), written, "step {step} by {token}");
    }
    assert_eq!(store.thread("t").await.unwrap().unwrap().steps, 0..3);
    assert_eq!(store.records("t", 0..9).await.unwrap(), [0, 1, 2].map(|step| (step, "a".into())));
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn changes_that_share_a_statement_do_not_share_a_refusal_a_failure_or_a_lock() {
    use futures_util::future::join_all;
    use state_core::store::{Acquire, Batch, Store, Written};
    let url = fresh("TEST_POSTGRES");
    let store = Postgres::connect(&url).await.unwrap();
    // Against the order of their ids, which is the order that the server takes them in.
    let threads = Vec::from_iter((10..50).rev().map(|number| format!("t{number}")));
    for thread in &threads {
        let mut request = Acquire::default();
        (request.thread, request.token, request.create) =
            (thread.clone(), "a".into(), Some("u".into()));
        store.acquire(request).await.unwrap();
    }
    let write = |thread: &str, step: u64, token: &str, note: &str| {
        let mut batch = Batch::default();
        (batch.thread, batch.token, batch.expect_end) = (thread.into(), token.into(), Some(step));
        (batch.records, batch.notes) =
            (vec![(step, thread.into())], vec![(note.into(), Some(vec![]))]);
        store.write(batch)
    };

    let cases = [(0, "a", Written::Done), (7, "a", Written::Stale), (0, "b", Written::LeaseLost)];
    let cases = threads.iter().zip(cases.iter().cycle());
    join_all(cases.map(async |(thread, (step, token, written))| {
        assert_eq!(write(thread, *step, token, "n").await.unwrap(), *written);
    }))
    .await;
    let ends =
        join_all(threads.iter().map(async |id| store.thread(id).await.unwrap().unwrap().steps.end))
            .await;
    assert_eq!(ends, Vec::from_iter((0..40).map(|at| u64::from(at % 3 == 0))));

    let note = |at| if at == 20 { "no text can hold \0" } else { "n" };
    let written = join_all((0..40).map(|at| write(&threads[at], ends[at], "a", note(at)))).await;
    assert_eq!(Vec::from_iter((0..40).filter(|&at| written[at].is_err())), [20]);

    let (admin, schema) = (deployed::admin().await, url.rsplit('=').next().unwrap());
    let lock = format!(
        "BEGIN; SELECT FROM {schema}.state_threads WHERE id = '{}' FOR UPDATE",
        threads[20]
    );
    admin.batch_execute(&lock).await.unwrap();
    let mut writes = Vec::from_iter(
        (0..40).map(|at| write(&threads[at], ends[at] + u64::from(at != 20), "a", "n")),
    );
    let (locked, after) = (writes.remove(20), writes.split_off(20));
    let others = async {
        let written = tokio::time::timeout(Duration::from_secs(5), join_all(after)).await.unwrap();
        admin.batch_execute("COMMIT").await.map(|()| written).unwrap()
    };
    let (before, locked, after) = tokio::join!(join_all(writes), locked, others);
    for written in before.into_iter().chain([locked]).chain(after) {
        assert_eq!(written.unwrap(), Written::Done);
    }
    for thread in &threads {
        let records = store.records(thread, 0..9).await.unwrap();
        assert!(records.iter().all(|(_, body)| body == thread.as_bytes()));
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_storm_with_a_restart_of_the_server() {
    let restart = || {
        stdout(Command::new(service("TEST_PG_CTL")).args(["-m", "immediate", "stop"]));
        stdout(Command::new(service("TEST_PG_CTL")).arg("start"));
    };
    storm::weather("child_serves", &fresh("TEST_POSTGRES"), 400, restart).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a child process of other tests"]
async fn child_serves() {
    storm::worker().await.1.run(std::future::pending()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn memory_is_searched_by_pgvector_where_that_is_installed() {
    use state_core::store::Store;
    for (server, has_pgvector) in
        [("TEST_POSTGRES", false), ("TEST_PGBOUNCER", false), ("TEST_PGVECTOR", true)]
    {
        let store = Postgres::connect(&fresh(server)).await.unwrap();
        shared_memory::check(Threads::new(store.clone())).await;
        let indexed = async || {
            let mut rows = None;
            for owner in store.owners("$memory".into(), 99).await.unwrap() {
                rows = rows.max(
                    store.nearest(owner, vec![1.0, 0.0], 99).await.unwrap().map(|rows| rows.len()),
                );
            }
            rows
        };
        assert_eq!(indexed().await.map(|rows| rows >= 36), has_pgvector.then_some(true));

        let encrypted =
            Threads::new(store.clone()).encrypted(state_store::Keys::new([1; 32]).accept_plain());
        assert!(encrypted.reencrypt().await.unwrap().is_empty());
        assert_eq!(indexed().await, has_pgvector.then_some(0), "no embedding stays readable");
        assert_eq!(
            shared_memory::compass(&encrypted, 0).search("11", 1).await.unwrap()[0].1.value,
            10
        );
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_paused_threads_of_each_format_finish_as_they_did_in_its_release() {
    for format in stores::FORMATS {
        let dump = std::fs::read_to_string(stores::fixture(format, "sql")).unwrap();
        let restore = format!("DROP SCHEMA IF EXISTS {format} CASCADE; {dump}");
        deployed::admin().await.batch_execute(&restore).await.unwrap();
        let threads = open(&format!("{}&schema={format}", service("TEST_POSTGRES"))).await;
        stores::finish_as_released(format, "postgres", &threads).await;
    }
}
