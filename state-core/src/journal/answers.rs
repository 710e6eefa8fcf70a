//! Showing a thread's questions, and storing what people answer.

use super::questions;
use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::{Answer, Question, Tally};
use crate::store::contract::QuestionQuery;
use crate::store::rows::{Row, RowChanges};

/// How many other answers and changes can come in between, before an answer is refused.
const TRIES: usize = 32;

fn refusal(question: &str, reason: String) -> Error {
    Error::AnswerRefused { question: question.into(), reason }
}

impl Journal {
    /// Every question that it has asked, oldest first. See [`Question::is_pending`].
    pub async fn questions(&self) -> Result<Vec<Question>, Error> {
        self.info().await?;
        self.shown_questions(QuestionQuery::All(&self.id)).await
    }

    pub(crate) async fn shown_questions(
        &self,
        query: QuestionQuery<'_>,
    ) -> Result<Vec<Question>, Error> {
        let mut shown = Vec::new();
        for row in questions::rows(self.store()?, query).await? {
            shown.push(self.shown(Question::from_row(&row)?).await?);
        }
        Question::sort(&mut shown);
        Ok(shown)
    }

    /// The question as it stands now, with the approvals that it has gathered.
    pub(super) async fn shown(&self, question: Question) -> Result<Question, Error> {
        let question = question.seen_at(self.threads.clock_and_rng.now());
        let approvals = self.approvals_of(&question).await?;
        let approvals = approvals.as_ref().map(Row::value).transpose()?.unwrap_or_default();
        Ok(Question { approvals, ..question })
    }

    /// Whether someone has approved a call of the open step that has not begun, and still may.
    pub(crate) async fn has_unused_approval(&self) -> Result<bool, Error> {
        let (rows, now) = (
            questions::rows(self.store()?, QuestionQuery::Open(&self.id)).await?,
            self.threads.clock_and_rng.now(),
        );
        // New input is the way out of a question that is damaged.
        for question in rows.iter().filter_map(|row| Question::from_row(row).ok()) {
            let is_approved =
                question.answer.as_ref().is_some_and(|answer| answer.reply.approves())
                    || self.approvals_of(&question).await?.is_some();
            if is_approved && question.redeemed_by.is_none() && !question.is_expired(now) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn approvals_of(&self, question: &Question) -> Result<Option<Row>, Error> {
        match question.answer.is_none() && question.approvers.count > 1 {
            true => self.row(&keys::approvals(&question.id)).await,
            false => Ok(None),
        }
    }

    /// Stores the answer to a question, for a worker or a later resume to act on. It needs no lease.
    ///
    /// Pass the `digest` that was shown to the person, not one read afresh. If the gate wants
    /// [several approvers](crate::Approvers), the question stays pending until the last has come.
    ///
    /// # Errors
    ///
    /// [`Error::AnswerRefused`] if the question is unknown, closed, answered or expired, or has
    /// another digest, or asks for another type or another person. Nothing is stored then.
    pub async fn answer(&self, question: &str, digest: &str, answer: Answer) -> Result<(), Error> {
        // If the store refuses, the question has just changed. Reading it again finds out how.
        for _ in 0..TRIES {
            let mut changes = self.waking().await?;
            self.add_answer(&mut changes, question, digest, answer.clone()).await?;
            if self.change(changes).await? {
                self.hurry_coordinators().await;
                return Ok(());
            }
        }
        Err(refusal(question, "it changed while the answer was being stored; show it again".into()))
    }

    /// Has the changes store an answer, on the condition that its question still takes it.
    pub(crate) async fn add_answer(
        &self,
        changes: &mut RowChanges,
        id: &str,
        digest: &str,
        mut answer: Answer,
    ) -> Result<(), Error> {
        answer.at = self.threads.clock_and_rng.now();
        let refuse = |reason| refusal(id, reason);
        let question = Question::find(self.store()?, &self.id, id).await?;
        let question =
            question.ok_or_else(|| refuse(format!("thread {:?} has no such question", self.id)))?;
        let answer = question.accept(digest, answer).map_err(refuse)?;
        let (key, approvals) = (keys::approvals(id), self.approvals_of(&question).await?);
        let given = approvals.as_ref().map(Row::value).transpose()?.unwrap_or_default();
        if question.approvers.count > 1 {
            changes.expect(&key, approvals.as_ref());
        }
        match question.approvers.tally(given, answer).map_err(refuse)? {
            Tally::Final(answer) => {
                changes.answers.push(Question { answer: Some(answer), ..question }.to_row()?);
                changes.remove.extend(approvals.map(|_| keys::only(&key)));
                Ok(())
            }
            Tally::Partial(given) => changes.set(&key, &given, None),
        }
    }
}
