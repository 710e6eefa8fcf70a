//! What the step has yet to store, and in which order.
//!
//! A change is *progress* if it is the work of a task: a result, a record, a question, a claim.
//! The rest is bookkeeping. A migration waits for the first progress, and until then the call can
//! be taken back, so that code that turns out not to fit leaves the thread to the code that does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;

use super::keys::{Key, Kind, Part};
use super::question::Question;
use super::{EarlierCall, OpenStep, Writers};
use crate::error::Error;
use crate::frame;

/// What to store in one transaction.
#[derive(Default)]
pub(crate) struct Changes {
    /// Notes that must have these values, where another process may have changed them.
    pub expect: Vec<(String, Option<Vec<u8>>)>,
    pub notes: Vec<(String, Option<Vec<u8>>)>,
    /// Each question, and whether an answer that the store has for it must stay.
    pub questions: Vec<(Question, bool)>,
    pub graphs: Vec<(String, Vec<u8>)>,
    pub migration: Option<StagedRecord>,
    /// The approval that this claims against other processes.
    pub claims: Option<String>,
    /// Calls for the thread to keep, and the idempotency keys of those that it may forget.
    pub keep_calls: Vec<EarlierCall>,
    pub forget_calls: Vec<String>,
}

/// The record of a migration, sealed.
pub(crate) struct StagedRecord {
    pub step: u64,
    pub bytes: Vec<u8>,
    pub is_base: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    notes: BTreeSet<Key>,
    questions: BTreeMap<String, bool>,
    pub graphs: Vec<(String, Vec<u8>)>,
    /// Claims that another process may win. Each goes alone, since it may be refused.
    pub claims: VecDeque<Changes>,
    /// The questions of the calls that will never be committed, and whether each call finished.
    pub uncommitted_calls: Vec<(String, bool)>,
    pub forget_calls: Vec<String>,
    /// Migrations, each for a transaction of its own, and the one that is being put together.
    staged: VecDeque<Changes>,
    staging: Changes,
    unsent_progress: bool,
    /// Progress has been sent, or something has happened outside, so the call cannot be taken back.
    binding: bool,
    /// Until then, each changed note as it was loaded.
    as_loaded: BTreeMap<Key, Option<Vec<u8>>>,
    pub store_has_notes: bool,
}

impl OpenStep {
    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) -> Result<(), Error> {
        let bytes = frame::seal(&key.0, value)?;
        self.set(key, Some(bytes));
        Ok(())
    }

    pub(super) fn remove(&mut self, key: Key) {
        if self.notes.bytes(&key).is_some() {
            self.set(key, None);
        }
    }

    pub(super) fn remove_all(&mut self, part: Part<'_>) {
        for key in Vec::from_iter(self.notes.under(part).map(|(key, _)| key.clone())) {
            self.set(key, None);
        }
    }

    fn set(&mut self, key: Key, bytes: Option<Vec<u8>>) {
        self.set_unsent(&key, bytes);
        self.outbox.notes.insert(key);
    }

    /// Changes a note in memory, and keeps what [`take_back`](Self::take_back) needs to restore it.
    fn set_unsent(&mut self, key: &Key, bytes: Option<Vec<u8>>) {
        let before = self.notes.set(key, bytes);
        if !self.outbox.binding && *key != Key::spent() && key.kind() != Kind::Issued {
            self.outbox.as_loaded.entry(key.clone()).or_insert(before);
        }
    }

    /// Stores a question, and leaves alone any answer that someone is storing at the same time.
    pub(super) fn put_question(&mut self, question: Question) {
        self.outbox.questions.entry(question.id.clone()).or_insert(true);
        self.questions.insert(question.id.clone(), question);
        self.outbox.unsent_progress = true;
    }

    pub(super) fn put_question_unanswered(&mut self, question: Question) {
        self.outbox.questions.insert(question.id.clone(), false);
        self.put_question(question.unanswered());
    }

    pub(super) fn unsent_questions(&self) -> impl Iterator<Item = &Question> {
        self.outbox.questions.keys().filter_map(|id| self.questions.get(id))
    }

    /// Whether a question that waits is yet to be stored.
    pub fn asks(&self) -> bool {
        self.unsent_questions().any(Question::is_pending)
    }

    /// Whether the store may still have an answer that this step has thrown out.
    pub(super) fn has_unsent(&self, question: &str) -> bool {
        self.outbox.questions.contains_key(question)
    }

    /// Notes that a task got further, so the crashes before that were no loop.
    pub(super) fn made_progress(&mut self) {
        self.outbox.unsent_progress = true;
        self.forget_crashes();
    }

    /// Notes progress that stands for something outside the process.
    pub fn acted_outside(&mut self) {
        self.outbox.unsent_progress = true;
        self.bind();
    }

    fn bind(&mut self) {
        self.outbox.binding = true;
        self.outbox.as_loaded.clear();
    }

    /// Whether this call may have recorded work that is not yet durable.
    pub fn has_acted(&self) -> bool {
        self.outbox.binding
    }

    /// Changes a note here, and in the store only together with the migration.
    pub(super) fn stage(&mut self, key: Key, value: &impl Serialize) -> Result<(), Error> {
        let bytes = frame::seal(&key.0, value)?;
        // A note that is due to be stored anyway must not go without the rest of its migration.
        self.outbox.unsent_progress |= self.outbox.notes.contains(&key);
        self.set_unsent(&key, Some(bytes.clone()));
        self.outbox.staging.notes.push((key.0, Some(bytes)));
        Ok(())
    }

    pub(super) fn stage_question(&mut self, question: Question) {
        self.outbox.staging.questions.push((question.clone(), true));
        self.questions.insert(question.id.clone(), question);
    }

    /// Holds back what has been staged, with the new graph's description and, at the top level,
    /// the migration's record.
    pub fn stage_migration(&mut self, migration: Option<StagedRecord>, graph: (String, Vec<u8>)) {
        let staged = std::mem::take(&mut self.outbox.staging);
        self.outbox.staged.push_back(Changes { migration, graphs: vec![graph], ..staged });
    }

    /// Lets a migration be stored though no task got further: the call has not been refused.
    pub fn accept(&mut self) {
        self.outbox.unsent_progress = true;
    }

    pub fn add_graph(&mut self, graph: (String, Vec<u8>)) {
        self.outbox.graphs.push(graph);
    }

    /// Whether to store results while other tasks still run. After a deploy those others may yet
    /// meet a record that does not fit, and storing a result would store the migration.
    pub fn saves_early(&self) -> bool {
        let replayed = [Kind::Once, Kind::Redeem, Kind::Call];
        self.outbox.staged.is_empty()
            || self.outbox.binding
            || self.notes.of_kinds(Part::All, &replayed).next().is_none()
    }

    pub fn has_changes(&self) -> bool {
        let Outbox { notes, questions, graphs, claims, staged, unsent_progress, .. } = &self.outbox;
        !(notes.is_empty() && questions.is_empty() && graphs.is_empty() && claims.is_empty())
            || !staged.is_empty() && *unsent_progress
    }

    /// The changes that need a transaction of their own, before all others.
    pub fn next_apart(&mut self) -> Option<Changes> {
        let mut staged = self.outbox.staged.pop_front_if(|_| self.outbox.unsent_progress);
        // A migration has not checked the results that were discarded, so they must not outlive it.
        if let Some(migration) = &mut staged
            && self.outbox.notes.contains(&Key::discarding())
        {
            let discard = self.take_notes();
            migration
                .notes
                .retain(|(key, _)| discard.binary_search_by(|(own, _)| own.cmp(key)).is_err());
            migration.notes.extend(discard);
        }
        let changes = staged.or_else(|| self.outbox.claims.pop_front())?;
        self.bind();
        Some(self.sent(changes))
    }

    /// All the other changes. Call [`next_apart`](Self::next_apart) first, until it has none.
    pub fn next_changes(&mut self) -> Changes {
        let mut changes = self.last_changes();
        changes.notes = self.take_notes();
        if std::mem::take(&mut self.outbox.unsent_progress) {
            self.bind();
        }
        self.sent(changes)
    }

    /// The changed notes, in the order of their keys.
    fn take_notes(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        let changed = std::mem::take(&mut self.outbox.notes).into_iter();
        changed
            .map(|key| (self.notes.bytes(&key).cloned(), key))
            .map(|(bytes, key)| (key.0, bytes))
            .collect()
    }

    /// What outlasts the step, whose notes go with its commit.
    pub(super) fn last_changes(&mut self) -> Changes {
        let (keep_calls, forget_calls) =
            (self.take_uncommitted_calls(), std::mem::take(&mut self.outbox.forget_calls));
        let questions = std::mem::take(&mut self.outbox.questions).into_iter();
        let questions =
            questions.filter_map(|(id, keep)| Some((self.questions.get(&id)?.clone(), keep)));
        let graphs = std::mem::take(&mut self.outbox.graphs);
        Changes {
            questions: questions.collect(),
            graphs,
            keep_calls,
            forget_calls,
            ..Changes::default()
        }
    }

    fn sent(&mut self, changes: Changes) -> Changes {
        self.outbox.store_has_notes |= !changes.notes.is_empty() || !changes.questions.is_empty();
        changes
    }

    /// Undoes the call, for code that does not fit, and says whether that was still possible.
    /// What was spent stays spent, and a key that was handed out stays the same.
    pub fn take_back(&mut self) -> bool {
        let outbox = &mut self.outbox;
        if outbox.binding || (outbox.unsent_progress && outbox.staged.is_empty()) {
            return false;
        }
        outbox.unsent_progress = false;
        outbox.staged.clear();
        outbox.questions.clear();
        outbox.graphs.clear();
        outbox.uncommitted_calls.clear();
        for (key, bytes) in std::mem::take(&mut outbox.as_loaded) {
            self.notes.set(&key, bytes);
            // Another process may have migrated the thread meanwhile, and this note with it.
            if self.writers == Writers::ThisProcess {
                outbox.notes.insert(key);
            } else {
                outbox.notes.remove(&key);
            }
        }
        true
    }
}
