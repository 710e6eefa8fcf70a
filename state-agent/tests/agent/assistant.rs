//! The example, as a program, on a real file.

use std::path::{Path, PathBuf};

use state_store::Sqlite;
use tokio::process::Command;

use crate::kit::*;
use crate::servers::{Api, openai, openai_call, openai_text};

/// `cargo test` builds the examples beside the tests.
fn program() -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    let path = tests.ancestors().nth(2).unwrap().join("examples/assistant");
    assert!(path.exists(), "run `cargo test` without `--test`, so that it builds the example");
    path
}

/// Whether it succeeded, and what it printed.
async fn assistant(db: &Path, api: &Api, rest: &[&str]) -> (bool, String) {
    let mut command = Command::new(program());
    command.arg("--db").arg(db).args(["--thread", "t", "--base-url", &api.url, "--model", "m"]);
    let output = command.args(rest).output().await.unwrap();
    let is_success = output.status.success();
    (is_success, String::from_utf8(if is_success { output.stdout } else { output.stderr }).unwrap())
}

async fn approve_pending(db: &Path) {
    let threads = Threads::new(Sqlite::open(db).unwrap());
    let question = threads.pending(None, 1).await.unwrap().remove(0);
    threads
        .journal("t")
        .answer(&question.id, &question.digest, Answer::approve("ana"))
        .await
        .unwrap();
}

#[tokio::test]
async fn with_no_arguments_it_plays_its_script() {
    let printed =
        String::from_utf8(Command::new(program()).output().await.unwrap().stdout).unwrap();
    assert!(printed.ends_with("Done: I paid 2400 cents for order A-17.\n"), "{printed}");
}

#[tokio::test]
async fn it_remembers_and_waits_for_approval_and_goes_on_after_a_failed_turn() {
    let dir = tempfile::tempdir().unwrap();
    let (db, refund) =
        (dir.path().join("db"), openai_call("refund", json!({ "order": "A", "cents": 5 })));
    let cut = openai([json!({ "content": "half" })], "length");
    let api =
        Api::start([cut, openai_text("hello\u{1b}[2J"), refund, openai_text("refunded")]).await;
    let (is_success, printed) = assistant(&db, &api, &["one"]).await;
    assert!(!is_success && printed.contains("cut off"), "{printed}");
    assert_eq!(assistant(&db, &api, &["two"]).await, (true, "hello\\u{1b}[2J\n".into()));
    let (is_success, printed) = assistant(&db, &api, &["three"]).await;
    assert!(
        is_success && printed.contains("\"cents\":5") && printed.contains("--digest"),
        "{printed}"
    );
    assert_eq!(assistant(&db, &api, &[]).await, (true, printed));
    assert!(!assistant(&db, &api, &["four"]).await.0);
    approve_pending(&db).await;
    for _ in 0..2 {
        assert_eq!(assistant(&db, &api, &[]).await, (true, "refunded\n".into()));
    }
    assert_has(&api.body(3)["messages"].to_string(), &["one", "two", "hello", "three", "paid 5"]);
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn it_uses_a_servers_tools_across_processes() {
    let dir = tempfile::Builder::new().prefix("two words").tempdir().unwrap();
    let (db, note) = (dir.path().join("db"), dir.path().join("note"));
    let api = Api::start([
        openai_call("write_file", json!({ "path": note, "content": "hi" })),
        openai_text("saved"),
    ])
    .await;
    let server =
        format!("{}/mcp-server-filesystem '{}'", service("TEST_MCP"), dir.path().display());
    assert_has(&assistant(&db, &api, &["--mcp", &server, "save it"]).await.1, &["write_file"]);
    assert!(!note.exists());
    approve_pending(&db).await;
    assert_eq!(assistant(&db, &api, &["--mcp", &server]).await, (true, "saved\n".into()));
    assert_eq!(std::fs::read_to_string(note).unwrap(), "hi");
}
