//! `threads`, `show` and `history`.

use anyhow::Result;
use serde_json::json;
use state_core::{
    Author, Effect, Entry, Error, Journal, Status, StepKind, Stop, SubgraphRun, ThreadInfo,
    Threads, Uncommitted,
};

use crate::output::{self, Output, brief, describe, list, row, spending, time};

const PAGE: usize = 512;

/// A thread that should be running and that nobody holds has lost its process.
pub fn status(info: &ThreadInfo) -> String {
    match info.status {
        Status::Running if !info.held => "running (no holder)".into(),
        status => status.to_string(),
    }
}

pub async fn threads(
    out: Output,
    threads: &Threads,
    status: Option<Status>,
    prefix: &str,
    after: Option<String>,
    limit: usize,
) -> Result<()> {
    // The prefix less its last character sorts before every id that begins with it.
    let before_prefix = prefix.char_indices().last().map_or("", |(at, _)| &prefix[..at]);
    let (mut after, mut found) = (after.unwrap_or_default().max(before_prefix.into()), Vec::new());
    while found.len() <= limit {
        let page = threads.list(status, Some(&after), PAGE).await?;
        let Some(last) = page.last() else { break };
        after.clone_from(&last.id);
        found.extend(page.into_iter().filter(|info| info.id.starts_with(prefix)));
        if after.as_str() > prefix && !after.starts_with(prefix) {
            break;
        }
    }
    let more = found.len() > limit;
    found.truncate(limit);
    let rows = found.iter().map(|info| {
        row![info.id, self::status(info), info.steps.end.saturating_sub(1), time(info.updated_at)]
    });
    out.print(&found, [row!["THREAD", "STATUS", "STEP", "UPDATED"]].into_iter().chain(rows))?;
    if more {
        eprintln!("there are more; give the last id to --after");
    }
    Ok(())
}

pub async fn show(
    out: Output,
    journal: &Journal,
    call: Option<&str>,
    step: Option<u64>,
) -> Result<()> {
    let (info, is_now) = (journal.info().await?, step.is_none() && call.is_none());
    let view = match call {
        Some(path) => journal.view_inside(path, step).await?,
        None => journal.view(step).await?,
    };
    let calls = if is_now { journal.open_calls().await? } else { Vec::new() };
    let calls = Vec::from_iter(calls.into_iter().map(|call| call.path));
    let facts = [
        ("status", if is_now { status(&info) } else { String::new() }),
        ("step", view.step.to_string()),
        ("next", list(&view.next)),
        ("calls", list(&calls)),
        ("caller", view.caller.as_ref().map(output::json).unwrap_or_default()),
        ("spent", spending(&view.spent)),
    ];
    let facts =
        facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| row![name, fact]);
    let stops = view.stops.last().map(|stop| row![stop.kind, stop.message]);
    let fields = view.state.iter().map(|(field, value)| row![field, output::json(value)]);
    let mut whole = json!(view);
    (whole["thread"], whole["status"]) = (json!(info.id), json!(info.status));
    if !calls.is_empty() {
        whole["calls"] = json!(calls);
    }
    out.print(&whole, facts.chain(stops).chain([row![], row!["FIELD", "VALUE"]]).chain(fields))
}

/// Hands over the steps of a subgraph call, or those of the thread a page at a time, so that only
/// what is kept of them takes memory.
pub async fn each_entry(
    journal: &Journal,
    call: Option<&str>,
    mut from: u64,
    mut limit: usize,
    mut visit: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    if let Some(path) = call {
        let steps = journal.call(path).await?.steps.into_iter();
        return steps.filter(|entry| entry.step >= from).take(limit).try_for_each(visit);
    }
    loop {
        let page = journal.history(from, limit.min(PAGE)).await?;
        let Some(last) = page.last() else { return Ok(()) };
        (from, limit) = (last.step + 1, limit - page.len());
        page.into_iter().try_for_each(&mut visit)?;
    }
}

pub fn title(entry: &Entry) -> String {
    let what = match (entry.kind, &entry.by) {
        (StepKind::Step, _) if entry.tasks.len() > 8 => {
            format!("{}, and {} more", list(&entry.tasks[..8]), entry.tasks.len() - 8)
        }
        (StepKind::Step, _) => list(&entry.tasks),
        (_, Some(who)) => format!("edit by {who} as {}", list(&entry.tasks)),
        (kind, _) => kind.to_string(),
    };
    entry.from.map_or(what.clone(), |from| format!("{what}, from step {from}"))
}

pub fn change(effect: &Effect) -> String {
    let (verb, what) = describe(&effect.change, brief);
    format!("{verb} {what}{}", if effect.dropped { " (dropped)" } else { "" })
}

pub fn call_title(call: &SubgraphRun) -> String {
    let memory = call.memory.as_ref().map(|name| format!(", on the memory {}", output::json(name)));
    format!(
        "{} ({} steps, {}{})",
        call.path,
        call.steps.len(),
        call.status,
        memory.unwrap_or_default()
    )
}

fn call_row(call: &SubgraphRun) -> Vec<String> {
    row!["", list(call.callers.last()), "called", call_title(call)]
}

fn uncommitted(work: &Uncommitted) -> Vec<Vec<String>> {
    let lost = |task: &Author, what: &str, value: String| {
        row!["", task, what, format!("not committed: {value}")]
    };
    match work {
        Uncommitted::Saved { task, writes, .. } => {
            writes.iter().map(|(field, value)| lost(task, field, output::json(value))).collect()
        }
        Uncommitted::Once { task, key, result, .. }
        | Uncommitted::Redeemed { task, key, result, finished: true, .. } => {
            vec![lost(task, key, format!("it ran, and returned {}", output::json(result)))]
        }
        Uncommitted::Redeemed { task, key, .. } => {
            vec![lost(task, key, "it began, and may have reached the outside".into())]
        }
        _ => Vec::new(),
    }
}

pub async fn history(
    out: Output,
    journal: &Journal,
    call: Option<&str>,
    from: u64,
    limit: Option<usize>,
) -> Result<()> {
    let (mut entries, mut rows) = (Vec::new(), Vec::new());
    let stop_row =
        |stop: &Stop| row![format!("{}  {}: {}", time(stop.at), stop.kind, stop.message)];
    each_entry(journal, call, from, limit.unwrap_or(usize::MAX), |mut entry| {
        rows.extend(entry.stops.iter().map(stop_row));
        rows.push(row![format!("{}  step {}: {}", time(entry.at), entry.step, title(&entry))]);
        rows.extend(entry.reads.iter().map(|(node, fields)| row!["", node, "read", list(fields)]));
        rows.extend(entry.calls.iter().map(call_row));
        rows.extend(
            entry
                .effects
                .iter()
                .map(|effect| row!["", entry.author(effect), effect.field, change(effect)]),
        );
        rows.extend(entry.uncommitted.iter().flat_map(uncommitted));
        for route in &entry.routes {
            let to = if route.to.is_empty() { "END".into() } else { list(&route.to) };
            let why = route
                .failure
                .as_ref()
                .map(|failure| format!(", having failed: {failure}"))
                .unwrap_or_default();
            rows.push(row!["", route.from, "->", to + &why]);
        }
        rows.extend(
            entry
                .spent
                .iter()
                .map(|(node, unit, amount)| row!["", node, "spent", format!("{amount} {unit}")]),
        );
        entry.base = None;
        entries.extend(out.json.then_some(entry));
        Ok(())
    })
    .await?;
    // What damaged step there may be was not asked for, so it must not hide those that were.
    if limit.is_none() && call.is_none() {
        match journal.view(None).await {
            Err(Error::Damaged { .. }) => {}
            view => rows.extend(view?.stops.iter().map(stop_row)),
        }
        match journal.open_calls().await {
            Err(Error::Damaged { .. }) => {}
            calls => rows.extend(calls?.iter().map(call_row)),
        }
    }
    out.print(&entries, rows)
}
