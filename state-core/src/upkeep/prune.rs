//! Forgetting a thread's old steps.

use std::collections::HashSet;

use serde_json::Value;

use crate::error::Error;
use crate::frame;
use crate::journal::image::{self, Image};
use crate::journal::lease::Lease;
use crate::journal::questions;
use crate::journal::record::{Record, StepKind};
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::open_step::Part;
use crate::schema::effect::Change;
use crate::schema::json::numbers;
use crate::store::contract::{Acquire, Batch, QuestionQuery, Status, ThreadInfo};
use crate::store::rows::RowChanges;

impl Record {
    /// Blanks the parts of its base that its effects remove or overwrite, which no kept step wrote.
    fn hollow_base(&mut self) {
        let Some(base) = &mut self.base else { return };
        for (field, value) in &mut base.state {
            let own = self.effects.iter().filter(|effect| effect.field == *field);
            self.hollow |= hollow(value, own.map(|effect| &effect.change));
        }
    }
}

/// Leaves what the changes need in order to apply, and says whether it blanked anything.
fn hollow<'a>(value: &mut Value, changes: impl Iterator<Item = &'a Change>) -> bool {
    let (mut blanked, mut has_indexes) = (false, false);
    let mut removed_items = HashSet::new();
    // Where each item that is still in the list was at first.
    let mut places = Vec::from_iter(0..value.as_array().map_or(0, Vec::len));
    for change in changes {
        let old = match change {
            Change::Set(_) | Change::Reset(_) | Change::Total(..) => {
                match value {
                    Value::Array(items) if has_indexes => items.fill(Value::Null),
                    Value::Array(items) => items.retain(|item| removed_items.contains(item)),
                    Value::Object(entries) => entries.clear(),
                    _ => *value = Value::Null,
                }
                return true;
            }
            Change::Put(key, _) | Change::RemoveKey(key) => value.get_mut(key),
            Change::RemoveItem(item) => {
                removed_items.insert(item);
                None
            }
            Change::Replace(at, _) | Change::Remove(at, _) => {
                let place = places.get(*at).copied();
                if place.is_some() && matches!(change, Change::Remove(..)) {
                    places.remove(*at);
                }
                has_indexes = true;
                place.and_then(|place| value.get_mut(place))
            }
            _ => None,
        };
        blanked |= old.map(Value::take).is_some();
    }
    blanked
}

/// The key under which an attachment's JSON has its hash.
const ATTACHED: &str = "$attachment";

fn words(bytes: &[u8]) -> impl Iterator<Item = &str> {
    let words = bytes.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.filter_map(|word| str::from_utf8(word).ok())
}

/// Takes from `names` each that the bytes hold as a word.
pub(super) fn strike_mentioned(names: &mut HashSet<String>, bytes: &[u8]) -> Result<(), Error> {
    frame::check_opened(bytes, "a part of the thread")?;
    words(bytes).for_each(|word| _ = names.remove(word));
    Ok(())
}

/// Takes from `names` each that is the next word after `mark`. That also finds one whose JSON a
/// program has put into a string.
pub(super) fn strike_marked(
    names: &mut HashSet<String>,
    mark: &str,
    bytes: &[u8],
) -> Result<(), Error> {
    frame::check_opened(bytes, "a part of the thread")?;
    for rest in String::from_utf8_lossy(bytes).split(mark).skip(1) {
        words(rest.as_bytes()).take(1).for_each(|word| _ = names.remove(word));
    }
    Ok(())
}

impl Journal {
    /// Forgets all but the last `keep` steps (at least one), and says how many went. What only
    /// they held goes with them: values that have since been replaced, and attachments.
    ///
    /// The state, pending tasks, questions and approvals stay. See also [`erase`](Self::erase).
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a run holds the thread.
    pub async fn prune(&self, keep: u64) -> Result<u64, Error> {
        let (holding, info) = self.hold(Acquire::default()).await?;
        let first = info.steps.end.saturating_sub(keep.max(1));
        let pruned = async {
            if first <= info.steps.start {
                return Ok(0);
            }
            let (mut records, base) = (Vec::new(), Some(info.base.max(first)));
            self.refuse_to_round(&info, first).await?;
            for (step, mut record, _) in
                image::read(self.store()?, &self.id, first..first + 1).await?
            {
                if record.base.is_none() {
                    let before = Image::load(self.store()?, &info, Some(step - 1)).await?;
                    record.base = Some(before.base);
                    record.graph.get_or_insert(before.graph);
                    record.run_options.get_or_insert(before.run_options);
                }
                // An unfinished run can be rolled back to the state before its input.
                if record.kind != StepKind::Input || info.status == Status::Done {
                    record.hollow_base();
                }
                records.push((step, record.seal(step)?));
            }
            let batch = Batch { records, prune_before: Some(first), base, ..Batch::default() };
            holding.lease.write(batch).await?;
            self.drop_attachments(&holding.lease, first).await?;
            Ok(first - info.steps.start)
        };
        let pruned = pruned.await;
        holding.end(pruned).await
    }

    /// Removes those that were attached for a step `before` this one, and that nothing names.
    pub(super) async fn drop_attachments(&self, lease: &Lease, before: u64) -> Result<(), Error> {
        let heads = self.all_rows(keys::under(keys::ATTACHMENTS)).await?;
        let mut unused = HashSet::new();
        for head in &heads {
            if head.value::<u64>()? < before {
                unused.insert(head.key[keys::ATTACHMENTS.len()..].to_owned());
            }
        }
        if unused.is_empty() {
            return Ok(());
        }
        for page in image::pages(self.info().await?.steps) {
            for (_, bytes) in self.store()?.records(&self.id, page).await.map_err(Error::store)? {
                strike_marked(&mut unused, ATTACHED, &bytes)?;
            }
        }
        for row in questions::rows(self.store()?, QuestionQuery::All(&self.id)).await? {
            row.answer
                .iter()
                .chain([&row.body])
                .try_for_each(|bytes| strike_marked(&mut unused, ATTACHED, bytes))?;
        }
        let notes = self.notes(Part::All).await?.into_iter().map(|(_, bytes)| bytes);
        for bytes in notes.chain(self.lasting_rows().await?) {
            strike_marked(&mut unused, ATTACHED, &bytes)?;
        }
        for head in
            heads.iter().filter(|head| unused.contains(&head.key[keys::ATTACHMENTS.len()..]))
        {
            // It stays if someone has attached the same bytes again meanwhile.
            let mut changes = RowChanges::default();
            changes.expect(&head.key, Some(head));
            changes.unset(&head.key);
            changes.unset(&keys::attached_bytes(&head.key[keys::ATTACHMENTS.len()..]));
            lease.change(changes).await?;
        }
        Ok(())
    }

    /// The bodies of the rows that may hold values for later, such as a queued input.
    pub(super) async fn lasting_rows(&self) -> Result<impl Iterator<Item = Vec<u8>>, Error> {
        let rows = self.all_rows(keys::all_but_attached_bytes()).await?.into_iter();
        Ok(rows.filter(|row| !row.key.starts_with(keys::EVENTS)).map(|row| row.body))
    }

    /// Format 1 took numbers of any length from a build with serde_json's `arbitrary_precision`.
    /// A prune rewrites what leads up to `step`, and any other build would round them.
    pub(super) async fn refuse_to_round(&self, info: &ThreadInfo, step: u64) -> Result<(), Error> {
        let base = image::base_of(self.store()?, info, step).await?;
        for page in image::pages(base..step + 1) {
            for (at, bytes) in self.store()?.records(&self.id, page).await.map_err(Error::store)? {
                let json = bytes.splitn(3, |&byte| byte == b':').last().unwrap_or_default();
                if let Some(number) = numbers::first_rounded(json) {
                    return Err(Error::Invalid(format!(
                        "step {at} of thread {:?} holds the number {number:.40}, which this program \
                         would round; prune it from one that has serde_json's `arbitrary_precision`",
                        self.id
                    )));
                }
            }
        }
        Ok(())
    }
}
