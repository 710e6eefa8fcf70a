//! `runs`, `timers`, `signal`, `cancel` and `retry`.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use state_core::{Error, Journal, RunHandle, RunInfo, RunStatus, Threads};
use state_store::Access;

use crate::Store;
use crate::args::WhichRun;
use crate::output::{Output, list, row, time};

const PAGE: usize = 512;

const UNFINISHED: [RunStatus; 5] = [
    RunStatus::SetAside,
    RunStatus::Failed,
    RunStatus::Running,
    RunStatus::Paused,
    RunStatus::Queued,
];

pub async fn runs(
    out: Output,
    threads: &Threads,
    thread: Option<String>,
    status: Option<RunStatus>,
    limit: usize,
) -> Result<()> {
    let mut found: Vec<RunInfo> = Vec::new();
    if let Some(thread) = thread {
        let journal = threads.journal(thread);
        must_exist(&journal).await?;
        found = journal.runs(None, usize::MAX).await?;
        found.retain(|run| status.is_none_or(|status| run.status == status));
        found.reverse();
    } else {
        for &status in status.as_ref().map_or(&UNFINISHED[..], std::slice::from_ref) {
            found.extend(threads.runs(status, None, limit.saturating_add(1)).await?);
        }
    }
    let more = found.len() > limit;
    found.truncate(limit);
    let rows = found.iter().map(|run| {
        let graph = run.graph.as_deref().unwrap_or_default();
        row![run.thread, run.id, graph, run.status, time(run.updated_at), why(run)]
    });
    out.print(
        &found,
        [row!["THREAD", "RUN", "GRAPH", "STATUS", "UPDATED", "WHY"]].into_iter().chain(rows),
    )?;
    if more {
        eprintln!("there are more; raise --limit");
    }
    Ok(())
}

/// Its error, or what it waits for.
fn why(run: &RunInfo) -> String {
    let mut reasons = Vec::from_iter(run.error.iter().map(ToString::to_string));
    if let Some(pause) = &run.pause {
        reasons
            .extend(pause.questions.iter().map(|asked| format!("the answer to {:?}", asked.key)));
        reasons.extend(pause.signals.iter().map(|name| format!("the signal {name:?}")));
    }
    reasons.extend(due_at(run).map(|at| format!("until {}", time(at))));
    list(reasons)
}

fn due_at(run: &RunInfo) -> Option<u64> {
    match run.status {
        RunStatus::Queued => run.not_before,
        _ => run.pause.as_ref()?.wakes_at,
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Timer {
    at: u64,
    thread: String,
    what: String,
}

pub async fn timers(out: Output, threads: &Threads, limit: usize) -> Result<()> {
    let mut soonest: Vec<Timer> = Vec::new();
    let mut keep = |timers: &mut dyn Iterator<Item = Timer>| {
        soonest.extend(timers);
        soonest.sort();
        soonest.truncate(limit);
    };
    for (status, verb) in [(RunStatus::Paused, "wakes"), (RunStatus::Queued, "begins")] {
        let mut page = threads.runs(status, None, PAGE).await?;
        while !page.is_empty() {
            keep(&mut page.iter().filter_map(|run| {
                Some(Timer {
                    at: due_at(run)?,
                    thread: run.thread.clone(),
                    what: format!("run {} {verb}", run.id),
                })
            }));
            page = threads.runs(status, page.last(), PAGE).await?;
        }
    }
    let mut page = threads.schedules(None, PAGE).await?;
    while !page.is_empty() {
        keep(&mut page.iter().filter_map(|each| {
            let what = format!("schedule {:?}: {} in {}", each.name, each.pattern, each.zone);
            Some(Timer { at: each.next_at?, thread: each.thread.clone(), what })
        }));
        page = threads.schedules(page.last(), PAGE).await?;
    }
    let rows = soonest.iter().map(|timer| row![time(timer.at), timer.thread, timer.what]);
    out.print(&soonest, [row!["DUE", "THREAD", "WHAT"]].into_iter().chain(rows))
}

pub async fn signal(
    out: Output,
    journal: &Journal,
    name: &str,
    id: &str,
    value: Value,
) -> Result<()> {
    // A signal to a mistyped thread would be kept for ever, and help nobody.
    must_exist(journal).await?;
    let is_new = journal.signal(name, id, value).await?;
    let said = if is_new { "sent" } else { "it was sent before, and is not delivered again" };
    out.print(&json!({ "thread": journal.id(), "sent": is_new }), [row![said]])
}

pub async fn cancel(out: Output, run: &RunHandle) -> Result<()> {
    run.cancel().await?;
    let info = run.info().await?;
    let said = match info.status {
        RunStatus::Cancelled => "cancelled".into(),
        RunStatus::Done | RunStatus::Failed => {
            format!("it is {}, and its thread takes the next input", info.status)
        }
        _ => "a worker will cancel it".into(),
    };
    out.print(&info, [row![said]])
}

pub async fn retry(out: Output, run: &RunHandle) -> Result<()> {
    run.resume().await?;
    out.print(&run.info().await?, [row!["a worker will go on with it"]])
}

async fn must_exist(journal: &Journal) -> Result<(), Error> {
    if journal.runs(None, 1).await?.is_empty() { journal.info().await.map(drop) } else { Ok(()) }
}

impl WhichRun {
    pub async fn find(&self, store: &Store) -> Result<RunHandle> {
        Ok(store.open(Access::Write).await?.journal(&self.thread).run_handle(self.run))
    }
}
