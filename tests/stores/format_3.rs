//! All that format 3 added, beside the threads of `format_2.rs`. The same rules hold for this file.

use std::collections::BTreeMap;

use state_core::prelude::*;
use state_core::{Approvers, GatePolicy, Version};

use super::format_1::Bank;
use super::format_2;

#[derive(State, Clone, Debug, Default)]
struct Drawer {
    #[reducer(merge_map)]
    files: BTreeMap<String, String>,
}

#[derive(State, Clone, Debug, Default)]
struct Case {
    #[state(secret)]
    pin: u32,
    #[state(part)]
    drawer: Drawer,
    outcome: String,
}

fn file(name: &str, text: &str) -> drawer::Files {
    drawer::Files(name.into(), text.into())
}

/// While `pay` waits, the open step holds a removal and a write that rests on a version.
fn graph(bank: &Bank) -> Graph<Case> {
    let pay = async |_, cx: NodeContext| {
        let (bank, cents) = (cx.dependency::<Bank>()?.clone(), cx.settings::<u64>()?);
        let note = cx.ask::<String>("note", "Any note?").await.map_err(|error| error.kind());
        let policy = GatePolicy::new().approvers(Approvers::any().with_role("finance"));
        let ticket = cx.approve_with("pay", cents, policy).await??;
        cx.redeem(ticket, async |cents, key| bank.call(format!("pay {cents} {key}"))).await?;
        Ok(case::Outcome(format!("{note:?}")))
    };
    let tidy = async |case: Snapshot<Case>, _| {
        let seen = Version::of(case.drawer.files.get("plan"));
        Ok((file("plan", "final").if_unchanged(seen), drawer::remove::Files("draft".into())))
    };
    let graph = Graph::<Case>::builder().node("pay", pay).node("tidy", tidy);
    let graph = graph.edge(START, "pay").edge(START, "tidy").join(["pay", "tidy"], END);
    graph.build().unwrap().provide(bank.clone())
}

/// Declines the thread's question, or approves its call.
async fn answer(threads: &Threads, id: &str) {
    let asked = threads.journal(id).pending_questions().await.unwrap().remove(0);
    let answer = match asked.expects {
        Some(_) => Answer::reject("ana", "none"),
        None => Answer::approve("ana").with_roles(["finance"]),
    };
    threads.journal(id).answer(&asked.id, &asked.digest, answer).await.unwrap();
}

/// Runs up to the approval.
async fn begin(threads: &Threads, id: &str) {
    let thread = graph(&Bank::default()).thread(threads, id);
    let input = (case::Pin(4711), file("plan", "first"), file("draft", "rough"));
    assert!(thread.run(input).settings(33).discard().await.unwrap().paused().is_some());
    answer(threads, id).await;
    assert!(thread.resume().await.unwrap().paused().is_some());
}

pub async fn pause(threads: &Threads) {
    begin(threads, "declined").await;
    begin(threads, "given up").await;
    answer(threads, "given up").await;
    let down = graph(&Bank { is_down: true, ..Bank::default() }).thread(threads, "given up");
    assert!(down.resume().await.is_err());
    down.abandon().await.unwrap();
    format_2::pause(threads).await;
}

pub async fn finish(threads: &Threads) -> Vec<String> {
    let (bank, mut ends) = (Bank::default(), Vec::new());
    // The call that was given up passes its key on to this equal one.
    begin(threads, "given up").await;
    for id in ["declined", "given up"] {
        let thread = graph(&bank).thread(threads, id);
        let secret = thread.secret_spreads().await.unwrap().remove(0).fields;
        answer(threads, id).await;
        let case = thread.resume().await.unwrap().done().unwrap();
        let runs = thread.runs(None, 9).await.unwrap().len();
        ends.push(format!("{id}, {runs} runs, secret in {secret:?}: {case:?}"));
    }
    ends.append(&mut bank.calls.lock().unwrap());
    ends.append(&mut format_2::finish(threads).await);
    ends
}
