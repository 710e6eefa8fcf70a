//! Questions as the rows of a store.

use super::index::Filing;
use crate::error::Error;
use crate::frame;
use crate::open_step::{Answer, OpenStep, Question};
use crate::schema::json;
use crate::store::contract::{QuestionQuery, QuestionRow, Store};
use crate::store::rows::RowChanges;

pub(crate) async fn rows(
    store: &dyn Store,
    query: QuestionQuery<'_>,
) -> Result<Vec<QuestionRow>, Error> {
    store.questions(query).await.map_err(Error::store)
}

/// Gives an open step these questions. One that is damaged does not keep it from the others.
pub(crate) fn load_into(open: &mut OpenStep, rows: &[QuestionRow]) {
    rows.iter().for_each(|row| open.load_question(&row.digest, Question::from_row(row)));
}

impl Question {
    pub(crate) fn to_row(&self) -> Result<QuestionRow, Error> {
        let body =
            frame::seal(&self.id, &Self { answer: None, approvals: Vec::new(), ..self.clone() })?;
        let answer =
            self.answer.as_ref().map(|answer| frame::seal(&self.id, answer)).transpose()?;
        let (thread, id, digest) = (self.thread.clone(), self.id.clone(), self.digest.clone());
        Ok(QuestionRow { thread, id, digest, open: self.open, body, answer, keeps_answer: false })
    }

    pub(crate) fn from_row(row: &QuestionRow) -> Result<Self, Error> {
        let what = format_args!("question {:?} of thread {:?}", row.id, row.thread);
        let body: Self = frame::unseal(&row.id, &row.body, what)?;
        if body.id != row.id
            || body.digest != row.digest
            || !body.erased && json::digest(&body.payload) != row.digest
        {
            return Err(Error::damaged(what, "its payload does not match its digest"));
        }
        let answer =
            row.answer.as_ref().map(|answer| frame::unseal(&row.id, answer, what)).transpose()?;
        Ok(Self { thread: row.thread.clone(), open: row.open, answer, ..body })
    }

    pub(crate) async fn find(
        store: &dyn Store,
        thread: &str,
        id: &str,
    ) -> Result<Option<Self>, Error> {
        // No id has a NUL, and Postgres refuses a text that does.
        let found = rows(store, QuestionQuery::One(thread, &id.replace('\0', " "))).await?;
        found.first().map(Self::from_row).transpose()
    }

    /// Stores the answer if the question is still pending.
    pub(crate) async fn settle(&self, store: &dyn Store, answer: &Answer) -> Result<bool, Error> {
        let answered = self.clone().answered(answer.clone());
        let mut changes = RowChanges { answers: vec![answered.to_row()?], ..RowChanges::default() };
        Filing::default().add_asked(&mut changes, &answered)?;
        store.change(self.thread.clone(), changes).await.map_err(Error::store)
    }
}
