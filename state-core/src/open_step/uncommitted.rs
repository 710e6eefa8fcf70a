//! Work that was done and will never be committed. The history keeps it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStep;
use super::keys::{Key, Kind, Part, TaskSlot};
use super::notes::unseal;
use super::recorded::Recorded;
use super::tasks::SavedResult;
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::json::weight;

/// Past this many bytes in one step the values are left out, so that its record can be stored.
const MAX_BYTES: usize = 64 << 20;

/// Work that no committed write stands for, since its step was discarded or its task given up.
/// An approved call that never returned is listed too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Uncommitted {
    /// A finished task returned these writes, each a field and a value.
    #[non_exhaustive]
    Saved { task: Author, writes: Vec<(String, Value)> },
    /// A `once` with this key returned this result.
    #[non_exhaustive]
    Once { task: Author, key: String, result: Value },
    /// The call approved in this question ran. Unless it `finished`, it has no result, and nobody
    /// here knows whether it reached the outside. One whose step was rolled back has no result either.
    #[non_exhaustive]
    Redeemed { task: Author, key: String, question: String, finished: bool, result: Value },
    /// The signal with this name and id was not of the type that the task waited for, for this reason.
    #[non_exhaustive]
    Skipped { task: Author, name: String, id: String, value: Value, reason: String },
}

impl Recorded {
    /// `root` stands in for the task of a record of format 1.
    pub(super) fn into_uncommitted(self, note: &Key, root: &Author) -> Uncommitted {
        let Self { task, key, question, unfinished, value: result, .. } = self;
        let (task, question) = (task.unwrap_or_else(|| root.clone()), question.unwrap_or_default());
        match note.kind() {
            Kind::Redeem => {
                Uncommitted::Redeemed { task, key, question, finished: !unfinished, result }
            }
            _ => Uncommitted::Once { task, key, result },
        }
    }
}

impl OpenStep {
    /// Drops the step, whose plan is `tasks`, and with it the run's steps from `from` on. The host
    /// has loaded all the thread's questions, since their unclaimed approvals go too.
    pub fn discard(&mut self, tasks: &[Author], from: u64) {
        self.is_dropped = true;
        self.keep_calls(Part::All, |_, record| !record.unfinished);
        self.discarded = [self.recorded_work(Part::All, tasks), self.saved_writes(tasks)].concat();
        for key in
            self.notes.under(Part::Results).filter_map(|(key, _)| key.slot()).collect::<Vec<_>>()
        {
            self.remove(Key::uncommitted(&key.to_string()));
        }
        let unclaimed =
            self.questions.values().filter(|question| question.open || question.step >= from);
        for id in Vec::from_iter(unclaimed.map(|question| question.id.clone())) {
            self.void_approval(&id, "its run was discarded");
        }
    }

    /// The approved calls of the committed steps from `first` on, which a rollback takes out of the
    /// state. Their results were not kept.
    pub fn redeemed_since(&self, first: u64) -> Vec<Uncommitted> {
        let mut asked =
            Vec::from_iter(self.questions.values().filter(|q| !q.open && q.step >= first));
        asked.sort_by_key(|question| question.step);
        let is_listed = |id: &str| {
            self.discarded.iter().any(
                |work| matches!(work, Uncommitted::Redeemed { question, .. } if question == id),
            )
        };
        let calls =
            asked.into_iter().filter(|question| !is_listed(&question.id)).filter_map(|asked| {
                let (task, key, question) =
                    (asked.redeemed_by.clone()?, asked.key.clone(), asked.id.clone());
                Some(Uncommitted::Redeemed {
                    task,
                    key,
                    question,
                    finished: true,
                    result: Value::Null,
                })
            });
        calls.collect()
    }

    /// A top-level task has failed for good, and a fallback or an optional branch takes over.
    pub(super) fn give_up(&mut self, root: TaskSlot) -> Result<(), Error> {
        for id in self.asked_under(root)? {
            self.void_approval(&id, "its task was given up");
        }
        self.keep_calls(Part::Task(root), |_, record| !record.unfinished);
        let work = self.recorded_work(Part::Task(root), &[]);
        if work.is_empty() { Ok(()) } else { self.put(Key::uncommitted(&root.to_string()), &work) }
    }

    fn unfinished_calls(&self) -> Vec<Uncommitted> {
        let records = self.notes.of_kinds(Part::All, &[Kind::Redeem]);
        let calls = records.filter_map(|(note, bytes)| {
            let record = Recorded::unseal(note, bytes).ok().filter(|record| record.unfinished)?;
            Some(record.into_uncommitted(note, &author(note, &[])))
        });
        calls.collect()
    }

    /// One that is unanswered here is voided too, since an approval may be on its way.
    fn void_approval(&mut self, id: &str, why: &str) {
        let may_run = self.questions.get(id).is_some_and(|question| {
            let approved = question.answer.as_ref().map_or(question.open, |a| a.reply.approves());
            approved && question.expects.is_none() && question.renews.is_none()
        });
        if may_run {
            self.make_void(id, why);
        }
    }

    /// What is damaged is left out of this and the next, so that it can always be discarded.
    fn recorded_work(&self, part: Part<'_>, tasks: &[Author]) -> Vec<Uncommitted> {
        let records = self.notes.of_kinds(part, &[Kind::Once, Kind::Redeem]);
        let work = records.filter_map(|(note, bytes)| {
            Some(Recorded::unseal(note, bytes).ok()?.into_uncommitted(note, &author(note, tasks)))
        });
        work.collect()
    }

    pub fn saved_writes(&self, tasks: &[Author]) -> Vec<Uncommitted> {
        let results = self.notes.under(Part::Results).filter_map(|(note, bytes)| {
            let SavedResult { writes, .. } = unseal(&note.0, bytes).ok()?;
            (!writes.is_empty()).then(|| Uncommitted::Saved { task: author(note, tasks), writes })
        });
        results.collect()
    }

    /// Keeps work for the history, though the step goes on.
    pub(super) fn keep_uncommitted(&mut self, work: Vec<Uncommitted>) -> Result<(), Error> {
        if work.is_empty() {
            return Ok(());
        }
        let owner = self.own_task().map(|task| task.to_string()).unwrap_or_default();
        let key = Key::uncommitted(&format!("redone{owner}"));
        let earlier: Vec<Uncommitted> = self.notes.get(&key)?.unwrap_or_default();
        self.put(key, &within_limit([earlier, work].concat()))
    }

    pub(super) fn kept_uncommitted(&self) -> impl Iterator<Item = Uncommitted> {
        let notes = self.notes.under(Part::Uncommitted);
        notes.filter_map(|(note, bytes)| unseal::<Vec<Uncommitted>>(&note.0, bytes).ok()).flatten()
    }

    pub(super) fn uncommitted(&self) -> Vec<Uncommitted> {
        let mut work =
            Vec::from_iter(self.kept_uncommitted().chain(self.discarded.iter().cloned()));
        // A task can end well though an approved call of its never returned.
        let mut unfinished = self.unfinished_calls();
        unfinished.retain(|call| !work.contains(call));
        work.append(&mut unfinished);
        within_limit(work)
    }
}

fn author(note: &Key, tasks: &[Author]) -> Author {
    let task = note.slot().and_then(|task| tasks.get(task.index));
    task.cloned().unwrap_or_else(|| Author::new("?", None))
}

fn within_limit(mut work: Vec<Uncommitted>) -> Vec<Uncommitted> {
    let mut room = MAX_BYTES;
    let mut fit = |value: &mut Value| match room.checked_sub(weight(value)) {
        Some(left) => room = left,
        None => *value = Value::Null,
    };
    for work in &mut work {
        match work {
            Uncommitted::Saved { writes, .. } => {
                writes.iter_mut().for_each(|(_, value)| fit(value))
            }
            Uncommitted::Once { result, .. } | Uncommitted::Redeemed { result, .. } => fit(result),
            Uncommitted::Skipped { value, .. } => fit(value),
        }
    }
    work
}
