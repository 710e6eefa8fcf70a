//! The commands that add, thin out, remove and check whole threads.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use state_core::__private::erase_unscrubbed;
use state_core::{Error, Export, Journal, RunInfo, RunStatus, Status, ThreadInfo, Threads};
use state_store::Access;

use crate::args::Selection;
use crate::output::{Output, row};
use crate::progress::watched;
use crate::{Findings, Store};

pub async fn import(out: Output, export: Export, store: &Store) -> Result<()> {
    let info = store.open(Access::Create).await?.import(export).await?.info().await?;
    out.print(&info, [row!["imported", info.id, info.status]])
}

pub async fn prune(out: Output, store: &Store, which: &Selection, keep: u64) -> Result<()> {
    each_thread(out, store, which, async |journal, info| {
        Ok(Ok(match which.dry_run {
            true => format!(
                "would prune {} steps",
                (info.steps.end - info.steps.start).saturating_sub(keep)
            ),
            false => format!("pruned {} steps", journal.prune(keep).await?),
        }))
    })
    .await
}

pub async fn erase(out: Output, store: &Store, which: &Selection) -> Result<()> {
    let erased = each_thread(out, store, which, async |journal, _| match which.dry_run {
        true => Ok(Ok("would erase".into())),
        false => erase_unscrubbed(journal).await.map(|()| Ok("erased".into())),
    });
    let erased = erased.await;
    if !which.dry_run {
        store.open(Access::Write).await?.scrub().await?;
    }
    erased
}

pub async fn verify(out: Output, store: &Store) -> Result<()> {
    let faults = watched(store.open(Access::Read).await?).await?.verify().await?;
    report_faults(out, &faults, "every thread is sound")
}

pub async fn encrypt(out: Output, store: &Store, from_plain: bool) -> Result<()> {
    let keys = store.keys()?.context("give the keys with --key-file, or in STATE_KEY")?;
    let keys = if from_plain { keys.accept_plain() } else { keys };
    let threads = store.open_as_it_is(Access::Write).await?.encrypted(keys);
    let left = watched(threads).await?.reencrypt().await?;
    report_faults(out, &left, "every thread is under the first key")
}

fn report_faults(out: Output, faults: &[(String, Error)], if_none: &str) -> Result<()> {
    let describe = |(id, error): &(String, Error)| json!({ "thread": id, "kind": error.kind(), "error": error.to_string() });
    let rows = faults.iter().map(|(id, error)| row![id, error]);
    let rows = rows.chain(faults.is_empty().then(|| row![if_none]));
    let printed = out.print(&Vec::from_iter(faults.iter().map(describe)), rows);
    if faults.is_empty() { printed } else { Err(anyhow!(Findings)) }
}

pub async fn delete(out: Output, store: &Store, which: &Selection, force: bool) -> Result<()> {
    each_thread(out, store, which, async |journal, _| {
        // It may have been run again since it was listed.
        let info = info_of(journal).await?;
        Ok(match () {
            () if !force && info.steps.is_empty() => {
                Err("kept: it has not run; add --force".into())
            }
            () if !force && (info.held || info.status != Status::Done) => {
                Err(format!("kept: it is {}; add --force", info.status))
            }
            () if !force && has_work_waiting(journal).await? => {
                Err("kept: it has a request or a schedule waiting; add --force".into())
            }
            () if which.dry_run => Ok("would delete".into()),
            () => Ok(journal.delete().await.map(|()| "deleted".into())?),
        })
    })
    .await
}

async fn has_work_waiting(journal: &Journal) -> Result<bool, Error> {
    let is_waiting = |run: &RunInfo| matches!(run.status, RunStatus::Queued | RunStatus::SetAside);
    match journal.runs(None, usize::MAX).await {
        // A dry run reads a store of format 1 as it is, and that has no runs.
        Err(Error::Invalid(_)) => Ok(false),
        runs => Ok(runs?.iter().any(is_waiting) || !journal.schedules().await?.is_empty()),
    }
}

/// `act` says what it did, or why it left the thread. One that is left does not stop the rest.
async fn each_thread(
    out: Output,
    store: &Store,
    which: &Selection,
    act: impl AsyncFn(&Journal, &ThreadInfo) -> Result<Result<String, String>, Error>,
) -> Result<()> {
    let threads = store.open(if which.dry_run { Access::Read } else { Access::Write }).await?;
    let chosen = select(&threads, which).await?;
    let (mut results, mut shown) = (Vec::new(), Instant::now());
    for (done, info) in chosen.iter().enumerate() {
        if shown.elapsed() > Duration::from_secs(1) {
            eprintln!("{done} of {} threads", chosen.len());
            shown = Instant::now();
        }
        let result = act(&threads.journal(&info.id), info).await;
        results.push((&info.id, result.unwrap_or_else(|error| Err(format!("kept: {error}")))));
    }
    let said = |result: &Result<String, String>| result.clone().unwrap_or_else(|why| why);
    let report: Vec<_> = results
        .iter()
        .map(|(id, result)| json!({ "thread": id, "ok": result.is_ok(), "result": said(result) }))
        .collect();
    let rows = results.iter().map(|(id, result)| row![id, said(result)]);
    let printed =
        out.print(&report, rows.chain(results.is_empty().then(|| row!["no thread matches"])));
    match results.iter().filter(|(_, result)| result.is_err()).count() {
        0 => printed,
        kept => {
            Err(anyhow!("{kept} of {} threads were left as they are", results.len())
                .context(Findings))
        }
    }
}

/// A thread that has only been sent requests, signals or attachments has no steps.
async fn info_of(journal: &Journal) -> Result<ThreadInfo, Error> {
    match journal.info().await {
        Err(Error::NotFound { .. }) if journal.has_rows().await? => {
            let mut info = ThreadInfo::default();
            info.id = journal.id().into();
            Ok(info)
        }
        info => info,
    }
}

async fn select(threads: &Threads, which: &Selection) -> Result<Vec<ThreadInfo>> {
    let mut chosen: Vec<ThreadInfo> = Vec::new();
    for id in &which.threads {
        chosen.push(info_of(&threads.journal(id)).await?);
    }
    while which.threads.is_empty() {
        let page = threads.list(which.status, chosen.last().map(|last| &*last.id), 512).await?;
        if page.is_empty() {
            break;
        }
        chosen.extend(page);
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    chosen.retain(|info| {
        which
            .older_than
            .is_none_or(|age| now.saturating_sub(Duration::from_millis(info.updated_at)) >= age)
    });
    Ok(chosen)
}
