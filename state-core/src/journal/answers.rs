//! Showing a thread's questions, with what people have answered.

use super::questions;
use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::{Question, QuestionState};
use crate::store::contract::QuestionQuery;
use crate::store::rows::Row;

impl Journal {
    /// Every question that it has asked, oldest first. See [`Question::is_pending`].
    pub async fn questions(&self) -> Result<Vec<Question>, Error> {
        self.info().await?;
        self.shown_questions(QuestionQuery::All(&self.id)).await
    }

    /// Its question with this id.
    pub async fn question(&self, id: &str) -> Result<Option<Question>, Error> {
        match Question::find(self.store()?, &self.id, id).await? {
            Some(question) => self.shown(question).await.map(Some),
            None => Ok(None),
        }
    }

    /// Its questions that still wait for an answer, oldest first.
    pub async fn pending_questions(&self) -> Result<Vec<Question>, Error> {
        let mut open = self.shown_questions(QuestionQuery::Open(&self.id)).await?;
        open.retain(Question::is_pending);
        Ok(open)
    }

    pub(super) async fn shown_questions(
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
            let is_approved = match question.state() {
                QuestionState::Answered(answer) => answer.reply.approves(),
                QuestionState::Asked => self.approvals_of(&question).await?.is_some(),
                _ => false,
            };
            if is_approved && !question.is_expired(now) {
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
}
