//! The page in headless Chromium, and the diagrams through Mermaid and Graphviz.
#![allow(dead_code, reason = "the sample shares files with the examples")]

#[path = "support/sample.rs"]
mod sample;
mod support;

use std::process::Command;

use state_core::prelude::*;
use support::process::{built, service, stdout};

/// `PAGES=FOLDER` keeps the pages and their screenshots.
#[tokio::test]
#[ignore = "needs Chromium and Graphviz; run scripts/test-services browser"]
async fn pages_and_diagrams_render() {
    let scratch = tempfile::tempdir().unwrap();
    let (dir, db) = (
        std::env::var_os("PAGES").map_or(scratch.path().into(), std::path::PathBuf::from),
        scratch.path().join("db"),
    );
    let threads = Threads::new(state_store::Sqlite::open(&db).unwrap());
    sample::fill(&threads, true).await;
    sample::fill_nested(&threads).await;
    let question = threads.journal("pay").questions().await.unwrap().remove(0);
    threads
        .journal("pay")
        .answer(&question.id, &question.digest, Answer::approve("ana"))
        .await
        .unwrap();
    assert!(sample::desk().thread(&threads, "pay").resume().await.unwrap().done().is_some());
    let cli = built(&["--bin", "state-cli"]);
    for id in ["release", "unreadable", "pay", "ask", "clash", "drop", "lap", "nested"] {
        stdout(
            Command::new(&cli)
                .arg("--store")
                .arg(&db)
                .args(["report", id, "--out"])
                .arg(dir.join(id).with_extension("html")),
        );
    }

    let names = ["end", "say \"hi\" <b>&amp; #1; a\\N", "`*x*` [é] {y} | %% -->"];
    let graph = names.into_iter().fold(Graph::<sample::Desk>::builder(), |graph, name| {
        graph.node(name, async |_, _| Ok(sample::desk::Laps(1))).edge(START, name).edge(name, END)
    });
    std::fs::write(dir.join("broken.mmd"), graph.description().mermaid()).unwrap();
    std::fs::write(dir.join("broken.dot"), graph.description().dot()).unwrap();
    std::fs::write(dir.join("nested.mmd"), sample::nested().description().mermaid()).unwrap();
    std::fs::write(dir.join("nested.dot"), sample::nested().description().dot()).unwrap();
    let wide = (0..249).fold(Graph::<sample::Desk>::builder(), |graph, at| {
        let name = at.to_string();
        graph
            .node(name.clone(), async |_, _| Ok(sample::desk::Log(String::new())))
            .edge(START, &name)
            .edge(name, END)
    });
    std::fs::write(dir.join("wide.mmd"), wide.description().mermaid()).unwrap();
    stdout(
        Command::new("dot")
            .args(["-Tsvg", "-O"])
            .args(["broken.dot", "nested.dot"].map(|file| dir.join(file))),
    );
    print!(
        "{}",
        stdout(
            Command::new("node").arg("tests/browser.cjs").arg(service("TEST_CHROMIUM")).arg(&dir)
        )
    );
}
