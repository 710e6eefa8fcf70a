//! The states of a question, and every move between them.
//!
//! ```text
//! Asked ──► Answered ──► Claimed
//!   │  ◄──     │
//!   ├──────────┴──► Expired, Void
//!   └──► Closed
//! ```
//!
//! A [`Question`] is stored, and read by users, as separate fields. Only this file sets them.

use super::question::{Answer, Question, Reply};
use crate::schema::author::Author;

/// Where a [`Question`] stands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum QuestionState<'a> {
    /// It waits for an answer, or for more approvals.
    Asked,
    /// It has this answer, which no task has used for a call.
    Answered(&'a Answer),
    /// This task may have made the approved call. From here on the question neither expires nor
    /// becomes void.
    Claimed(&'a Author),
    /// Its time ran out.
    Expired,
    /// No answer to it counts, for this reason.
    Void(&'a str),
    /// Its step ended before anybody answered.
    Closed,
}

impl Question {
    /// Where it stood when it was read.
    pub fn state(&self) -> QuestionState<'_> {
        let drifted = "the node has since asked with another payload";
        match (&self.redeemed_by, &self.answer) {
            (Some(task), _) => QuestionState::Claimed(task),
            _ if self.void => QuestionState::Void(self.withdrawn.as_deref().unwrap_or(drifted)),
            (_, Some(Answer { reply: Reply::Expired, .. })) => QuestionState::Expired,
            (_, Some(answer)) => QuestionState::Answered(answer),
            (_, None) if self.open => QuestionState::Asked,
            (_, None) => QuestionState::Closed,
        }
    }

    /// As [`state`](Self::state), where an approval that has not been used in time has expired.
    pub(super) fn state_at(&self, now: u64) -> QuestionState<'_> {
        match self.state() {
            QuestionState::Answered(answer) if answer.reply.approves() && self.is_expired(now) => {
                QuestionState::Expired
            }
            state => state,
        }
    }

    pub(super) fn is_claimed(&self) -> bool {
        matches!(self.state(), QuestionState::Claimed(_))
    }

    pub(crate) fn answered(self, answer: Answer) -> Self {
        Self { answer: Some(answer), ..self }
    }

    /// As a reader should see it: one that nobody can answer any more is not pending.
    pub(crate) fn seen_at(self, now: u64) -> Self {
        match self.expires_at {
            Some(at) if at <= now && self.is_pending() => self.answered(Answer::expiry(at)),
            _ => self,
        }
    }

    /// Asked again, since the node cannot use its answer.
    pub(super) fn unanswered(self) -> Self {
        Self { answer: None, ..self }
    }

    /// `name` is the task's id, which is the same in every attempt and in no other fork.
    pub(super) fn claimed(self, task: &Author, name: &str) -> Self {
        Self { redeemed_by: Some(task.clone()), claim: Some(name.into()), ..self }
    }

    /// With no reason, its node has asked with another payload.
    pub(super) fn voided(self, why: Option<&str>) -> Self {
        Self { open: false, void: true, withdrawn: why.map(String::from), ..self }
    }

    /// As it was before it became void, since a task waits for it after all.
    pub(super) fn reinstated(self) -> Self {
        Self { open: true, void: false, withdrawn: None, ..self }
    }
}
