//! Showing a thread's questions, and storing what people answer.

use super::questions;
use super::rows::RowChanges;
use super::store::QuestionQuery;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::{Answer, Question};

impl Journal {
    /// Every question that it has asked, oldest first. See [`Question::is_pending`].
    pub async fn questions(&self) -> Result<Vec<Question>, Error> {
        self.info().await?;
        let rows = questions::rows(self.store()?, QuestionQuery::All(&self.id)).await?;
        let now = self.threads.ambient.now();
        let read = rows.iter().map(|row| Ok(Question::from_row(row)?.seen_at(now)));
        let mut questions = read.collect::<Result<Vec<_>, Error>>()?;
        Question::sort(&mut questions);
        Ok(questions)
    }

    /// Stores the answer to a question, for a worker or a later resume to act on. It needs no lease.
    ///
    /// Pass the `digest` that was shown to the person, not one read afresh.
    ///
    /// # Errors
    ///
    /// [`Error::AnswerRefused`] if the question is unknown, closed, answered or expired, or has
    /// another digest, or asks for another type. Nothing is stored then.
    pub async fn answer(
        &self,
        question: &str,
        digest: &str,
        mut answer: Answer,
    ) -> Result<(), Error> {
        answer.at = self.threads.ambient.now();
        let refuse = |reason: String| Error::AnswerRefused { question: question.into(), reason };
        // If the store refuses, the question has just changed. Reading it again finds out how.
        for _ in 0..2 {
            let found = Question::find(self.store()?, &self.id, question).await?;
            let found = found
                .ok_or_else(|| refuse(format!("thread {:?} has no such question", self.id)))?;
            let accepted = found.accept(digest, answer.clone()).map_err(refuse)?;
            if self.store_answer(found, accepted).await? {
                self.hurry_coordinators().await;
                return Ok(());
            }
        }
        Err(refuse("it changed while the answer was being stored; show it again".into()))
    }

    /// Where there can be workers, the answer and the call for one are stored together.
    async fn store_answer(&self, question: Question, answer: Answer) -> Result<bool, Error> {
        if self.store()?.row_store().is_none() {
            return question.settle(self.store()?, &answer).await;
        }
        let answer = Some(Question { answer: Some(answer), ..question }.to_row()?);
        self.change(RowChanges { answer, ..self.waking().await? }).await
    }
}
