//! The open step's notes and questions: read from memory, and written behind in batches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::exec::lock;
use crate::frame;
use crate::journal::lease::Lease;
use crate::journal::store::Batch;
use crate::open_step::notes::Notes;
use crate::open_step::question::Question;

/// Without a lease it only remembers, which is what a retry needs.
#[derive(Default)]
pub(crate) struct Ledger {
    pub lease: Option<Arc<Lease>>,
    /// Other processes run tasks of this step, so the store has notes that the book has not.
    pub remote: bool,
    book: Mutex<Book>,
    /// Held across each write, so that writes land in the order that they were made.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Book {
    pub notes: Notes,
    pub questions: BTreeMap<String, Question>,
    /// The subgraph calls made since the step was loaded. One made again is a retry's.
    pub called: BTreeSet<String>,
    unsent_notes: BTreeSet<String>,
    unsent_questions: BTreeSet<String>,
    pub unsent_graphs: Vec<(String, Vec<u8>)>,
    /// A flush is waiting for its turn, and will take whatever is unsent by then.
    flush_queued: bool,
}

impl Book {
    pub fn put(&mut self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.notes.0.insert(key.into(), frame::seal(key, value)?);
        self.unsent_notes.insert(key.into());
        Ok(())
    }

    pub fn remove(&mut self, key: &str) {
        self.notes.0.remove(key);
        self.unsent_notes.insert(key.into());
    }

    pub fn put_question(&mut self, question: Question) {
        self.unsent_questions.insert(question.id.clone());
        self.questions.insert(question.id.clone(), question);
    }

    /// Adds what is unsent to the batch.
    fn send(&mut self, batch: &mut Batch) -> Result<(), Error> {
        for id in std::mem::take(&mut self.unsent_questions) {
            batch.questions.extend(self.questions.get(&id).map(Question::to_row).transpose()?);
        }
        for key in std::mem::take(&mut self.unsent_notes).into_iter().filter(|_| !batch.close_step)
        {
            let value = self.notes.0.get(&key).cloned();
            batch.notes.push((key, value));
        }
        batch.graphs.append(&mut self.unsent_graphs);
        Ok(())
    }
}

impl Ledger {
    pub fn new(lease: Arc<Lease>, notes: Notes, questions: Vec<Question>) -> Self {
        let questions =
            questions.into_iter().map(|question| (question.id.clone(), question)).collect();
        let book = Mutex::new(Book { notes, questions, ..Book::default() });
        Self { lease: Some(lease), book, ..Self::default() }
    }

    pub fn book(&self) -> MutexGuard<'_, Book> {
        lock(&self.book)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.book().notes.get(key)
    }

    pub fn put(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.book().put(key, value)
    }

    /// Called at each top-level commit. On a thread, the commit's write does this.
    #[cold]
    pub fn forget_if_unstored(&self) {
        if self.lease.is_none() {
            *self.book() = Book::default();
        }
    }

    /// Starts to write what is unsent. A failure stops the run through its lease.
    pub fn flush_soon(self: &Arc<Self>) {
        if self.lease.is_some() && !std::mem::replace(&mut self.book().flush_queued, true) {
            let ledger = self.clone();
            tokio::spawn(async move { ledger.write(Batch::default()).await });
        }
    }

    /// Waits until all that was put so far is durable.
    pub async fn flush(self: &Arc<Self>) -> Result<(), Error> {
        self.write_for_task(Batch::default()).await.map(drop)
    }

    /// Writes on a task of its own, since a node's future may be dropped, or left unpolled,
    /// while its write carries the notes of others. Says whether the batch's expectations held.
    pub async fn write_for_task(self: &Arc<Self>, batch: Batch) -> Result<bool, Error> {
        let Some(lease) = &self.lease else { return Ok(true) };
        let ledger = self.clone();
        let written = tokio::spawn(async move { ledger.write(batch).await }).await;
        written.unwrap_or_else(|error| Err(lease.fail(Error::store(error.into()))))
    }

    /// Writes the batch with what is unsent. A conditional batch goes alone, since it may be refused.
    pub async fn write(&self, mut batch: Batch) -> Result<bool, Error> {
        let Some(lease) = &self.lease else { return Ok(true) };
        let _turn = self.turn.lock().await;
        if batch.expect_notes.is_empty() {
            let mut book = self.book();
            book.flush_queued = false;
            book.send(&mut batch).map_err(|error| lease.fail(error))?;
            if batch.close_step {
                // Most steps leave nothing behind, and then the store need not look.
                batch.close_step =
                    self.remote || !book.notes.0.is_empty() || !book.questions.is_empty();
                *book = Book::default();
            }
        }
        let idle = batch.records.is_empty() && batch.notes.is_empty() && batch.questions.is_empty();
        if idle && batch.graphs.is_empty() && batch.status.is_none() {
            return lease.check().map(|()| true);
        }
        lease.try_write(batch).await
    }
}
