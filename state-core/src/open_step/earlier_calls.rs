//! Approved calls that began and were never committed, which the thread keeps through later runs.
//!
//! The reviewer of an equal call is told of one. If its outcome is unknown, the equal call also gets
//! its idempotency key. The thread forgets it when that call is claimed, which then stands for both.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStep;
use super::keys::{Key, Kind, Part};
use super::question::Question;
use super::recorded::{Recorded, WorkId};
use super::redeem::Lookup;
use crate::error::Error;
use crate::schema::json::{self, derive_id};

const UNKNOWN: &str = "an equal call was begun earlier, and nobody here knows whether it took effect; \
    approving tries it again under the same idempotency key";
const FINISHED: &str =
    "an equal call has run already, in a step that was not kept; approving makes another";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EarlierCall {
    /// The digest of the gate's key and of the call.
    call: String,
    pub idempotency_key: String,
    pub finished: bool,
}

impl Question {
    /// The same for two questions about equal calls.
    fn call_digest(&self) -> String {
        let mut call = self.edit().unwrap_or(&self.payload).clone();
        if let Value::Object(fields) = &mut call {
            fields.retain(|name, _| !self.remarks.contains(name));
        }
        derive_id(&[&self.key, &json::digest(&call)])
    }

    /// `uid` is the thread's.
    pub(super) fn idempotency_key(&self, uid: &str) -> String {
        // A restored thread may have this question answered with another edit.
        let edit = self.edit().map(json::digest);
        let parts = [uid, "redeem", &self.id].into_iter().chain(edit.as_deref());
        self.repeats.clone().unwrap_or_else(|| derive_id(&Vec::from_iter(parts)))
    }

    fn asks_for_a_call(&self) -> bool {
        self.is_pending() && self.expects.is_none() && self.renews.is_none()
    }
}

impl OpenStep {
    /// What the host must read before it stores the step's changes.
    pub fn needs_to_store(&self) -> Option<Lookup> {
        let unread =
            self.outbox.uncommitted_calls.iter().find(|(id, _)| !self.questions.contains_key(id));
        let asks = || self.unsent_questions().any(Question::asks_for_a_call);
        match unread {
            Some((id, _)) => Some(Lookup::One(id.clone())),
            None => (self.earlier_calls.is_none() && asks()).then_some(Lookup::EarlierCalls),
        }
    }

    /// The host has not found a question that [`needs_to_store`](Self::needs_to_store) named.
    pub fn has_no_question(&mut self, id: &str) {
        self.outbox.uncommitted_calls.retain(|(question, _)| question != id);
    }

    pub fn load_earlier_calls(&mut self, calls: Vec<EarlierCall>) {
        self.earlier_calls = Some(calls);
        let unsent = self.unsent_questions().filter(|question| question.asks_for_a_call());
        for mut question in Vec::from_iter(unsent.cloned()) {
            self.warn_of_earlier_call(&mut question);
            self.questions.insert(question.id.clone(), question);
        }
    }

    /// Of several, one whose outcome is unknown comes first.
    fn earlier_call(&self, question: &Question) -> Option<&EarlierCall> {
        let calls = self.earlier_calls.as_ref().filter(|calls| !calls.is_empty())?;
        let digest = question.call_digest();
        calls.iter().filter(|earlier| earlier.call == digest).min_by_key(|earlier| earlier.finished)
    }

    pub(super) fn warn_of_earlier_call(&self, question: &mut Question) {
        let Some(earlier) = self.earlier_call(question) else { return };
        let warning = if earlier.finished { FINISHED } else { UNKNOWN };
        question.reopened = Some(match question.reopened.take() {
            Some(reason) if reason.contains(warning) => reason,
            Some(reason) => format!("{reason}. Also, {warning}"),
            None => warning.into(),
        });
    }

    /// The question's call is being claimed. Yields the earlier call that it takes the place of.
    pub(super) fn take_earlier_call(&mut self, question: &Question) -> Option<EarlierCall> {
        let earlier = self.earlier_call(question)?.clone();
        self.earlier_calls
            .as_mut()?
            .retain(|other| other.idempotency_key != earlier.idempotency_key);
        Some(earlier)
    }

    /// The approved calls among these notes will never be committed.
    pub(super) fn keep_calls(&mut self, part: Part<'_>, which: impl Fn(&Key, &Recorded) -> bool) {
        let calls = self.notes.of_kinds(part, &[Kind::Redeem]).filter_map(|(note, bytes)| {
            let record = Recorded::unseal(note, bytes).ok()?;
            let is_kept = !record.had_no_effect && which(note, &record);
            Some((record.question.filter(|_| is_kept)?, !record.unfinished))
        });
        let calls = Vec::from_iter(calls);
        self.outbox.uncommitted_calls.extend(calls);
    }

    /// A step can be committed though an approved call in it never returned.
    pub fn keep_unfinished_calls(&mut self) {
        self.keep_calls(Part::All, |_, record| record.unfinished);
    }

    /// A fork or a rollback takes the steps from `first` on out of the state. The host has loaded
    /// all the thread's questions.
    pub fn keep_calls_since(&mut self, first: u64) {
        let committed =
            self.questions.values().filter(|question| !question.open && question.step >= first);
        let claimed =
            committed.filter(|question| question.redeemed_by.is_some() && !question.erased);
        self.outbox.uncommitted_calls.extend(claimed.map(|question| (question.id.clone(), true)));
    }

    pub(super) fn take_uncommitted_calls(&mut self) -> Vec<EarlierCall> {
        let calls = std::mem::take(&mut self.outbox.uncommitted_calls).into_iter();
        let calls = Vec::from_iter(calls.filter_map(|(id, finished)| {
            let question = self.questions.get(&id)?;
            Some(EarlierCall {
                call: question.call_digest(),
                idempotency_key: question.idempotency_key(&self.uid),
                finished,
            })
        }));
        if let Some(known) = &mut self.earlier_calls {
            known.extend_from_slice(&calls);
        }
        calls
    }

    /// The call has failed, and the outside has said for certain that it had no effect.
    pub fn had_no_effect(&mut self, work: &WorkId) -> Result<(), Error> {
        self.put(work.note.clone(), &Recorded { had_no_effect: true, ..Recorded::started(work) })
    }

    /// Takes that back before another attempt, and says whether there was anything to take back.
    pub(super) fn may_have_an_effect(&mut self, work: &WorkId) -> Result<bool, Error> {
        let record = self.notes.bytes(&work.note).map(|bytes| Recorded::unseal(&work.note, bytes));
        let had_none = record.transpose()?.is_some_and(|record| record.had_no_effect);
        if had_none {
            self.acted_outside();
            self.put(work.note.clone(), &Recorded::started(work))?;
        }
        Ok(had_none)
    }
}
