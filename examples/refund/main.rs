//! What was approved is what runs, in another process and however many approvals race.
//!
//! ```text
//! refund --db FILE start THREAD
//! refund --db FILE approve THREAD
//! ```
//!
//! With no arguments it plays both.

mod graph;
mod world;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use state_core::prelude::*;
use state_core::{EventKind, Thread};
use state_store::Sqlite;

use graph::{Refund, refund};

#[derive(Parser)]
struct Options {
    #[arg(long, global = true)]
    db: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Drafts a refund, shows the call, and exits.
    Start { thread: String },
    /// Approves the call that was shown, and pays it.
    Approve { thread: String },
}

/// Each call makes everything anew, as a new process would.
fn open(db: &Path, thread: &str) -> Result<Thread<Refund>> {
    let threads = Threads::new(Sqlite::open(db)?).lease_duration(Duration::from_secs(2));
    Ok(graph::graph(world::World::new(db.with_added_extension("world"))?)?.thread(&threads, thread))
}

async fn start(thread: Thread<Refund>) -> Result<()> {
    let pause =
        thread.run(refund::Order("A-1042".into())).await?.paused().context("it did not ask")?;
    for question in pause.questions {
        println!("approve {}? digest {}", question.payload, question.digest);
    }
    Ok(())
}

async fn approve(thread: Thread<Refund>) -> Result<()> {
    // An earlier process may have stored its answer and died, and then there is only the resume to do.
    if let Some(question) = thread.questions().await?.iter().find(|question| question.is_pending())
    {
        thread.answer(&question.id, &question.digest, Answer::approve("reviewer")).await?;
    }
    let (mut events, mut paid_here) = (thread.resume().stream(), false);
    while let Some(event) = events.next().await {
        paid_here |= matches!(event.kind, EventKind::Write(write) if write.field == "paid");
    }
    match events.finish().await? {
        Outcome::Done(Refund { paid: Some(cents), .. }) if paid_here => println!("paid {cents}"),
        Outcome::Done(Refund { rejected: Some(why), .. }) => println!("{}", why.escape_debug()),
        Outcome::Done(_) => bail!("this refund is settled already"),
        Outcome::Paused(_) => bail!("the call has changed, so it needs a new approval"),
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    match Options::parse() {
        Options { db: Some(db), command: Some(Command::Start { thread }) } => {
            start(open(&db, &thread)?).await
        }
        Options { db: Some(db), command: Some(Command::Approve { thread }) } => {
            approve(open(&db, &thread)?).await
        }
        Options { db: None, command: None } => {
            let dir = tempfile::tempdir()?;
            let db = dir.path().join("refunds.db");
            start(open(&db, "demo")?).await?;
            println!("(restart: the model would now draft 72000)");
            approve(open(&db, "demo")?).await
        }
        _ => bail!("give both --db FILE and a command, or neither"),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_crash_at_any_moment_pays_once() {
        let (dir, trial) = (tempfile::tempdir().unwrap(), Cell::new(0));
        let folder = |trial: u32| dir.path().join(trial.to_string());
        // A crash before the draft is recorded asks the model again, before anyone has seen it.
        // For every trial to end alike, this model does not change its mind.
        let graph = || {
            graph::graph(world::World {
                second_draft: 24_000,
                ..world::World::new(folder(trial.replace(trial.get() + 1))).unwrap()
            })
            .unwrap()
        };
        let start = |thread: &Thread<Refund>| thread.run(refund::Order("A-1".into()));
        state_core::testing::crash_test(graph, start, |_| Answer::approve("ana")).await.unwrap();
        for trial in 0..trial.get() {
            let marks = std::fs::read_dir(folder(trial))
                .unwrap()
                .map(|mark| mark.unwrap().file_name().into_string().unwrap());
            assert_eq!(
                marks.filter(|mark| mark.starts_with("paid 24000")).count(),
                1,
                "trial {trial}"
            );
        }
        graph().audit().assert_clean();
    }
}
