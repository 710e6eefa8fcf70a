//! `threads`, `show` and `history`.

use anyhow::Result;
use serde_json::json;
use state_core::{Author, Error, Journal, Status, Stop, SubgraphRun, Threads, Uncommitted};

use crate::output::{
    self, Output, call_title, change, each_entry, list, row, spending, status, time, title,
};

const PAGE: usize = 512;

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
        Uncommitted::Skipped { task, name, value, reason, .. } => {
            vec![lost(
                task,
                name,
                format!("the signal {} was skipped, since {reason}", output::json(value)),
            )]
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
        anyhow::Ok(())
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
