//! The page in headless Chromium, and the diagrams through Mermaid and Graphviz.

use std::process::Command;

use state_core::prelude::*;

use crate::process::{service, stdout};
use crate::{PROGRAM, sample};

/// An id that a shell, or the command line, would take for something else.
const AWKWARD: &str = "-it's $(touch owned) é";

#[derive(State, Clone, Default)]
struct Busy {
    #[reducer(messages)]
    messages: Vec<Message>,
    #[reducer(merge_map)]
    notes: std::collections::BTreeMap<String, serde_json::Value>,
    a: u8,
    b: u8,
    c: u8,
    d: u8,
    e: u8,
}

async fn fill_for_reviewers(threads: &Threads) {
    for id in [AWKWARD, "answered", "pruned"] {
        let thread = sample::desk().thread(threads, id);
        let asked = thread
            .run(sample::desk::Log("pay".into()))
            .await
            .unwrap()
            .paused()
            .unwrap()
            .questions
            .remove(0);
        if id != AWKWARD {
            thread.answer(&asked.id, &asked.digest, Answer::approve("ana")).await.unwrap();
        }
        if id == "pruned" {
            assert!(thread.resume().await.unwrap().done().is_some());
            thread.edit("bo", "a", sample::desk::Log("noted".into())).await.unwrap();
            thread.prune(1).await.unwrap();
        }
    }
    let decide = async |_, _| {
        let note = busy::Notes("tests".into(), serde_json::json!({ "verdict": "ship" }));
        Ok((note, (busy::A(1), busy::B(2), busy::C(3)), (busy::D(4), busy::E(5))))
    };
    let reply = async |_, _| {
        Ok(busy::Messages(Message::assistant(format!("Two\nlines {}", sample::HOSTILE))))
    };
    let graph = Graph::<Busy>::builder().node("decide", decide).node("reply", reply);
    let graph = graph.route(START, ["decide", "reply"], |state| {
        if state.messages.is_empty() { "decide" } else { "reply" }
    });
    let graph = graph.edge("decide", END).edge("reply", END).build().unwrap();
    for (id, count) in [("decided", 0), ("chat", 4_000)] {
        let said = Vec::from_iter(
            (0..count).map(|number| busy::Messages(Message::user(format!("message {number}")))),
        );
        assert!(graph.thread(threads, id).run(said).await.unwrap().done().is_some());
    }
}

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
    fill_for_reviewers(&threads).await;
    for state_core::ThreadInfo { id, .. } in threads.list(None, None, 99).await.unwrap() {
        let name = if id == AWKWARD { "awkward" } else { &id };
        stdout(
            Command::new(PROGRAM)
                .arg("--store")
                .arg(&db)
                .args(["report", "--out"])
                .arg(dir.join(name).with_extension("html"))
                .args(["--", &id]),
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
            Command::new("node")
                .arg("tests/cli/browser.cjs")
                .arg(service("TEST_CHROMIUM"))
                .arg(&dir)
                .arg(PROGRAM)
        )
    );
    // The script has run the commands that the pages show.
    for id in [AWKWARD, "ask"] {
        assert!(sample::desk().thread(&threads, id).resume().await.unwrap().done().is_some());
    }
}
