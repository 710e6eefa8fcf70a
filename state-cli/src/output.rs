//! Tables for people and JSON for scripts. Stored text reaches the terminal only through here.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use state_core::__private::printable;
use state_core::{Approvers, Change, Question, Reply, Spending};
use tabwriter::TabWriter;

/// A cell that holds a value is cut here. `--json` and `pending` never cut.
const CELL: usize = 160;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else the rows as aligned columns.
    pub fn print(
        self,
        value: &impl Serialize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Result<()> {
        if self.json {
            return Ok(writeln!(std::io::stdout(), "{}", json(value))?);
        }
        let mut table = TabWriter::new(Vec::new());
        for row in rows {
            writeln!(table, "{}", row.iter().map(text).collect::<Vec<_>>().join("\t"))?;
        }
        Ok(std::io::stdout().write_all(&table.into_inner()?)?)
    }

    /// For text that the library has made printable itself.
    pub fn print_text(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { self.print(value, []) } else { Ok(write!(std::io::stdout(), "{text}")?) }
    }
}

/// A row of cells, from anything that displays.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

pub fn text(text: impl Display) -> String {
    printable(&text.to_string())
}

/// Compact JSON that also escapes what serde leaves: DEL, C1 controls and direction marks.
pub fn json(value: &impl Serialize) -> String {
    let plain = serde_json::to_string(value).unwrap_or_default();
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
        Change::Remove(_, id) => ("remove", json(id)),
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
