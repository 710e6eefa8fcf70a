//! Runs the tests that stand in each example's file, and the examples themselves as programs.
#![allow(dead_code, reason = "an example's `main` is not called from here")]

mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::process::{Running, eventually, example, stdout};

#[path = "../examples/coach.rs"]
mod coach;
#[path = "../examples/debate.rs"]
mod debate;
#[path = "../examples/handoff.rs"]
mod handoff;
#[path = "../examples/map_reduce.rs"]
mod map_reduce;
#[path = "../examples/orchestrator.rs"]
mod orchestrator;
#[path = "../examples/parts.rs"]
mod parts;
#[path = "../examples/pipeline.rs"]
mod pipeline;
#[path = "../examples/plan_and_execute.rs"]
mod plan_and_execute;
#[path = "../examples/reflection.rs"]
mod reflection;
#[path = "../examples/refund/main.rs"]
mod refund;
#[path = "../examples/release_gate/src/main.rs"]
mod release_gate;
#[path = "../examples/support_desk.rs"]
mod support_desk;
#[path = "../examples/swarm.rs"]
mod swarm;
#[path = "../examples/tool_loop.rs"]
mod tool_loop;

#[test]
fn each_example_runs_with_no_arguments() {
    let last_lines = [
        ("coach", "workout: Run three times a week, one of them long."),
        ("debate", "best of 6: 12 days, in 7 calls"),
        ("handoff", "Assistant: Order 1042 is refunded: 2400 cents."),
        ("map_reduce", "Not covered: `summarize[1]` failed: the scan is unreadable"),
        ("orchestrator", "cause: release 2.4.0"),
        (
            "parts",
            "step 1: the writes of `courier` and `pricing` fail a check of the state, so nothing was committed: 130 is over the limit of 100",
        ),
        ("pipeline", "[billing] My card #### #### #### #### was charged twice"),
        ("plan_and_execute", "send itinerary: Done"),
        ("reflection", "accepted: {\"port\": 8080}"),
        ("refund", "paid 24000"),
        ("release_gate", "decision: roll back"),
        ("support_desk", "route: billing, source: refund-timing"),
        ("swarm", "1 trace"),
        ("tool_loop", "Assistant: Your lamp is on its way."),
    ];
    for (name, last_line) in last_lines {
        assert_eq!(stdout(&mut Command::new(example(name))).lines().last(), Some(last_line));
    }
    let gate = stdout(&mut Command::new(example("release_gate")));
    assert!(
        ["tests: ship", "metrics: hold", "changelog: roll back"]
            .iter()
            .all(|verdict| gate.contains(verdict)),
        "{gate}"
    );
}

fn payments(db: &Path) -> Vec<String> {
    let marks = db
        .with_added_extension("world")
        .read_dir()
        .unwrap()
        .map(|mark| mark.unwrap().file_name().into_string().unwrap());
    marks.filter(|mark| mark.starts_with("paid")).map(|mark| mark[..10].into()).collect()
}

fn refund_in(db: &Path) -> impl Fn(&str) -> Command {
    let program = example("refund");
    move |verb| {
        let mut command = Command::new(&program);
        command.arg("--db").arg(db).args([verb, "t"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

#[test]
fn however_many_approvals_race_one_pays() {
    let dir = tempfile::tempdir().unwrap();
    let db = dir.path().join("db");
    let refund = refund_in(&db);
    assert!(stdout(&mut refund("start")).contains("24000"));
    let racers = Vec::from_iter((0..8).map(|_| refund("approve").spawn().unwrap()));
    let printed = racers.into_iter().flat_map(|racer| racer.wait_with_output().unwrap().stdout);
    assert_eq!(
        (String::from_utf8(printed.collect()).unwrap(), payments(&db)),
        ("paid 24000\n".into(), vec!["paid 24000".into()])
    );
}

#[test]
fn a_kill_between_the_payment_and_its_record_pays_once() {
    let dir = tempfile::tempdir().unwrap();
    let db = dir.path().join("db");
    let refund = refund_in(&db);
    stdout(&mut refund("start"));
    let stalled = Running(refund("approve").env("BANK_DELAY_MS", "600000").spawn().unwrap());
    eventually(|| payments(&db).pop());
    drop(stalled);
    // It is refused until the dead process's lease expires.
    let output = eventually(|| {
        Some(refund("approve").output().unwrap()).filter(|output| output.status.success())
    });
    assert_eq!((output.stdout, payments(&db).len()), (b"paid 24000\n".into(), 1));
}

#[test]
fn the_server_loses_nothing_over_restarts() {
    let (dir, program) = (tempfile::tempdir().unwrap(), example("server"));
    let db = dir.path().join("db");
    let serve = |bank_delay: &str| {
        let mut command = Command::new(&program);
        command
            .args(["--port", "0", "--db"])
            .arg(&db)
            .env("BANK_DELAY_MS", bank_delay)
            .stdout(Stdio::piped());
        let mut server = Running(command.spawn().unwrap());
        let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(url.starts_with("http://127.0.0.1:"));
        (server, url)
    };
    let http: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let post =
        |url: String, body: &Value| http.post(url).send_json(body).unwrap().status().as_u16();
    let events = |url: &str, run: u64, after: &str| {
        let response = http
            .get(format!("{url}/threads/t/runs/{run}/events"))
            .header("Last-Event-ID", after)
            .call()
            .unwrap();
        BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap)
    };

    let (server, url) = serve("0");
    assert_eq!(http.get(format!("{url}/threads/t/runs/1/events")).call().unwrap().status(), 404);
    let [run, again]: [u64; 2] = [(); 2].map(|()| {
        let reply = http.post(format!("{url}/threads/t")).send_json(json!({ "order": "A-1" }));
        reply.unwrap().body_mut().read_json().unwrap()
    });
    assert_eq!(run, again);
    let before_pause =
        events(&url, run, "").take_while(|line| !line.contains(r#""type":"paused""#));
    let seen = before_pause.filter_map(|line| Some(line.strip_prefix("id: ")?.to_owned())).last();
    assert_eq!(post(format!("{url}/threads/t"), &json!({ "order": "A-2" })), 409);
    drop(server);

    let (server, url) = serve("600000");
    let pending: Value =
        http.get(format!("{url}/pending")).call().unwrap().body_mut().read_json().unwrap();
    assert_eq!(pending[0]["payload"], json!({ "order": "A-1", "cents": 24_000 }));
    let answer = |digest: &Value| {
        post(
            format!("{url}/threads/t/answers"),
            &json!({ "question": pending[0]["id"], "digest": digest, "by": "ana" }),
        )
    };
    assert_eq!(
        [answer(&json!("stale")), answer(&pending[0]["digest"]), answer(&pending[0]["digest"])],
        [409, 202, 409]
    );
    eventually(|| payments(&db).pop());
    drop(server);

    let (_server, url) = serve("0");
    let rest = Vec::from_iter(events(&url, run, &seen.unwrap())).join("\n");
    assert!(
        rest.contains(r#"{"set":24000}"#) && rest.contains(r#""done""#) && !rest.contains("paused"),
        "{rest}"
    );
    assert_eq!(payments(&db), ["paid 24000"]);
}
