//! One more turn of a chat on SQLite that has had so many.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use state_core::Thread;
use state_core::prelude::*;
use state_store::Sqlite;

use crate::samples::Samples;
use crate::stores::Scratch;

/// Each sample lengthens the chat, so there are few.
const TIMED_TURNS: usize = 15;

#[derive(State, Clone, Default)]
struct Chat {
    #[reducer(messages)]
    messages: Vec<Message>,
}

#[derive(Clone, Copy)]
pub enum Handle {
    Kept,
    New,
    /// It has nothing in memory, as in a new process.
    OnNewStore,
}

fn graph() -> Result<Graph<Chat>> {
    let reply = async |_, _| Ok(chat::Messages(Message::assistant("reply ".repeat(100))));
    Ok(Graph::builder().node("reply", reply).edge(START, "reply").edge("reply", END).build()?)
}

/// Takes a turn, and counts the messages.
async fn say(thread: &Thread<Chat>, copies: bool) -> Result<usize> {
    let run = thread.run(chat::Messages(Message::user("question ".repeat(20))));
    let count = match copies {
        true => run.await?.done().map(|chat| chat.messages.len()),
        false => run.snapshot().await?.done().map(|chat| chat.messages.len()),
    };
    count.context("it paused")
}

async fn talk(thread: &Thread<Chat>, turns: usize) -> Result<()> {
    for _ in 0..turns {
        say(thread, false).await?;
    }
    Ok(())
}

/// The time includes dropping the state that the turn returns.
pub async fn turn(turns: usize, handle: Handle, copies: bool) -> Result<Value> {
    let (graph, dir) = (graph()?, tempfile::tempdir()?);
    let open = || anyhow::Ok(Threads::new(Sqlite::open(dir.path().join("bench.db"))?));
    let threads = open()?;
    let kept = graph.thread(&threads, "chat");
    talk(&kept, turns).await?;
    let mut samples = Samples::new()?;
    for turn in turns..turns + TIMED_TURNS {
        let thread = match handle {
            Handle::Kept => kept.clone(),
            Handle::New => graph.thread(&threads, "chat"),
            Handle::OnNewStore => graph.thread(&open()?, "chat"),
        };
        ensure!(samples.take(say(&thread, copies)).await? == 2 * (turn + 1), "wrong result");
    }
    Ok(samples.figures())
}

/// A turn that pauses for an approval, its answer, and its resume, each on a new handle as in a service.
pub async fn approve(turns: usize) -> Result<Value> {
    let reply = async |state: Snapshot<Chat>, cx: NodeContext| {
        if state.messages.last().is_some_and(|last| last.text == "pay") {
            cx.redeem(cx.approve("pay", 240).await??, async |_, _| Ok(())).await?;
        }
        Ok(chat::Messages(Message::assistant("reply ".repeat(100))))
    };
    let graph = Graph::<Chat>::builder()
        .node("reply", reply)
        .edge(START, "reply")
        .edge("reply", END)
        .build()?;
    let store = Scratch::open("sqlite").await?;
    let (thread, mut samples) = (|| graph.thread(&store.threads, "chat"), Samples::new()?);
    talk(&thread(), turns).await?;
    for turn in turns..turns + TIMED_TURNS {
        let paid = samples.take(async {
            let pause =
                thread().run(chat::Messages(Message::user("pay"))).snapshot().await?.paused();
            let asked = &pause.context("it did not pause")?.questions[0];
            thread().answer(&asked.id, &asked.digest, Answer::approve("ana")).await?;
            thread()
                .resume()
                .snapshot()
                .await?
                .done()
                .map(|chat| chat.messages.len())
                .context("it paused")
        });
        ensure!(paid.await? == 2 * (turn + 1), "wrong result");
    }
    Ok(samples.figures())
}

/// What a load cannot beat: serde's parse of the same messages.
pub async fn parse(turns: usize) -> Result<Value> {
    let thread = graph()?.thread(&Threads::in_memory(), "chat");
    talk(&thread, turns).await?;
    let (json, mut samples) =
        (serde_json::to_vec(&thread.state().await?.messages)?, Samples::new()?);
    while samples.wants_more() {
        let parse = async { serde_json::from_slice::<Vec<Message>>(&json).map(|list| list.len()) };
        ensure!(samples.take(parse).await? == 2 * turns, "wrong result");
    }
    Ok(samples.figures())
}
