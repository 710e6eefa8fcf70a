//! How stored things are put into words, for the page and the command line alike.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;
use state_core::printable;
use state_core::{
    Approvers, Change, Effect, Entry, Error, Journal, Question, Reply, Spending, Status, StepKind,
    SubgraphRun, ThreadInfo,
};

/// A cell that holds a value is cut here. `--json` and `pending` never cut.
const CELL: usize = 160;

const PAGE: usize = 512;

pub fn text(text: impl Display) -> String {
    printable(&text.to_string())
}

/// As [`text`], where a line's end and a tab stay what they are.
pub fn lines(said: &str) -> String {
    let line =
        |line: &str| Vec::from_iter(line.trim_end_matches('\r').split('\t').map(text)).join("\t");
    Vec::from_iter(said.split('\n').map(line)).join("\n")
}

/// Compact JSON that also escapes what serde leaves: DEL, C1 controls and direction marks.
pub fn json(value: &impl Serialize) -> String {
    escaped(&serde_json::to_string(value).unwrap_or_default())
}

/// As [`json`], on several lines.
pub fn pretty(value: &Value) -> String {
    Vec::from_iter(format!("{value:#}").lines().map(escaped)).join("\n")
}

fn escaped(plain: &str) -> String {
    let mut escaped = String::with_capacity(plain.len());
    for c in plain.chars() {
        if (' '..='~').contains(&c) || printable(&format!("a{c}")).ends_with(c) {
            escaped.push(c);
        } else {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}

pub fn brief(value: &Value) -> String {
    let whole = json(value);
    match whole.char_indices().nth(CELL) {
        Some((cut, _)) => format!("{}... ({} bytes)", &whole[..cut], whole.len()),
        None => whole,
    }
}

/// What a write did, as a verb and its object.
pub fn describe(change: &Change, show: fn(&Value) -> String) -> (&'static str, String) {
    match change {
        Change::Set(value) => ("set", show(value)),
        Change::Reset(value) => ("reset to", show(value)),
        Change::Append(item) => ("append", show(item)),
        Change::Put(key, value) => ("put", format!("{}: {}", json(key), show(value))),
        Change::Replace(at, item) => ("replace", format!("item {at} with {}", show(item))),
        Change::Remove(_, key) | Change::RemoveKey(key) => ("remove", json(key)),
        Change::RemoveItem(item) => ("remove", show(item)),
        Change::Fold(write) => ("fold in", show(write)),
        Change::Total(write, total) => {
            ("fold in", format!("{}, giving {}", show(write), show(total)))
        }
        other => ("change", json(other)),
    }
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn spending(spent: &Spending) -> String {
    list(spent.iter().map(|(node, unit, amount)| format!("{amount} {unit} by {node}")))
}

/// Who must approve, and who has so far. `None` if any one person may.
pub fn approvers(question: &Question) -> Option<String> {
    let rule = Some(&question.approvers).filter(|rule| **rule != Approvers::any())?;
    let mut said = match rule.count {
        1 => "one approver".into(),
        count => format!("{count} different approvers"),
    };
    said.extend(rule.role.iter().map(|role| format!(" with the role {}", json(role))));
    said.extend(rule.excludes_caller.then_some(", other than the run's caller"));
    for approval in &question.approvals {
        said += &match &approval.reply {
            Reply::Edited(call) => {
                format!("; {} has approved the edit {}", approval.by, json(call))
            }
            _ => format!("; {} has approved", approval.by),
        };
    }
    Some(said)
}

pub fn time(millis: u64) -> String {
    // The formatter stops at the year 9999.
    humantime::format_rfc3339_seconds(
        UNIX_EPOCH + Duration::from_millis(millis.min(253_402_300_799_000)),
    )
    .to_string()
}

/// A thread that should be running and that nobody holds has lost its process.
pub fn status(info: &ThreadInfo) -> String {
    match info.status {
        Status::Running if !info.held => "running (no holder)".into(),
        status => status.to_string(),
    }
}

/// Hands over the steps of a subgraph call, or those of the thread a page at a time, so that only
/// what is kept of them takes memory.
pub async fn each_entry<E: From<Error>>(
    journal: &Journal,
    call: Option<&str>,
    mut from: u64,
    mut limit: usize,
    mut visit: impl FnMut(Entry) -> Result<(), E>,
) -> Result<(), E> {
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
    let memory = call.memory.as_ref().map(|name| format!(", on the memory {}", json(name)));
    format!(
        "{} ({} steps, {}{})",
        call.path,
        call.steps.len(),
        call.status,
        memory.unwrap_or_default()
    )
}
