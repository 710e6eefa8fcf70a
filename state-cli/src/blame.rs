//! `blame`: every write to a field, and what its author had read.

use anyhow::{Result, anyhow, bail};
use serde_json::{Map, Value, json};
use state_core::{Change, Effect, Entry, Journal};

use crate::output::{Output, brief, change, each_entry, list, row};

pub async fn blame(out: Output, journal: &Journal, call: Option<&str>, field: &str) -> Result<()> {
    let (mut writes, mut rows) = (Vec::new(), vec![row!["STEP", "AUTHOR", "WRITE"]]);
    let mut state = Map::new();
    each_entry(journal, call, 0, usize::MAX, |mut entry| {
        state = entry.base.take().unwrap_or(std::mem::take(&mut state));
        rows.extend(entry.from.map(|from| row![entry.step, "", format!("(goes back to step {from})")]));
        for effect in entry.effects.iter().filter(|effect| effect.field == field) {
            let author = entry.author(effect);
            rows.push(row![entry.step, author, change(effect)]);
            let mut write = json!({ "step": entry.step, "at": entry.at, "author": author, "change": effect.change, "dropped": effect.dropped });
            rows.extend(reads(&entry, effect, &state, &mut write));
            writes.push(write);
        }
        for Effect { field, change, .. } in entry.effects {
            let replayed = state.get_mut(&field).map_or(Ok(()), |value| change.replay(value));
            replayed.map_err(|reason| anyhow!("step {}: {reason}", entry.step))?;
        }
        anyhow::Ok(())
    })
    .await?;
    if writes.is_empty() && !state.contains_key(field) {
        let what = call.map_or_else(
            || format!("thread {:?}", journal.id()),
            |path| format!("the call {path:?}"),
        );
        bail!("{what} has no field `{field}`; it has {}", list(state.keys()));
    }
    out.print(&writes, rows)?;
    match journal.info().await?.steps.start {
        first @ 1.. if call.is_none() => eprintln!("the steps before {first} were pruned"),
        _ => {}
    }
    Ok(())
}

/// Adds the author's read set to `write`, and returns the rows that show it.
///
/// Only a decision, which sets its field, comes with the values. A gather is often read by its
/// own writers, and would be shown whole for each of its items.
fn reads(
    entry: &Entry,
    effect: &Effect,
    before: &Map<String, Value>,
    write: &mut Value,
) -> Vec<Vec<String>> {
    let Some(fields) = entry.reads.get(&effect.by.node) else { return Vec::new() };
    write["reads"] = json!(fields);
    if fields.is_empty() || !matches!(effect.change, Change::Set(_)) {
        let read = if fields.is_empty() { "nothing".into() } else { list(fields) };
        return vec![row!["", "", format!("  having read {read}")]];
    }
    let values = || fields.iter().filter_map(|field| before.get_key_value(field));
    write["evidence"] = values().map(|(field, value)| (field, value.clone())).collect();
    values()
        .map(|(field, value)| row!["", "", format!("  having read {field}: {}", brief(value))])
        .collect()
}
