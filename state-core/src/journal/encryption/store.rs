//! A store that encrypts all that it passes on to another.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::error::BoxError;
use crate::journal::row_keys;
use crate::store::contract::{Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Status};
use crate::store::contract::{Records, Store, StoreFuture, ThreadInfo, Written};
use crate::store::rows::{Bell, ListQuery, Row, RowChanges};

/// The table, the thread and the place there, to which a ciphertext is bound.
pub type Place<'a> = [&'a str; 3];

/// The encryption of one item. `state-store` has the cipher, so that this crate need not build one.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a `state_store::Keys`")]
pub trait Cipher: Send + Sync + 'static {
    /// Puts the ciphertext in place of `plain`.
    fn encrypt(&self, place: Place<'_>, plain: &mut Vec<u8>) -> Result<(), BoxError>;

    /// One bad item must not hide the others, so a failure takes its place, for `frame` to report.
    /// What is under an unknown key is left as it is.
    fn decrypt(&self, place: Place<'_>, stored: &mut Vec<u8>);
}

pub(super) struct Encrypted {
    pub inner: Arc<dyn Store>,
    pub keys: Box<dyn Cipher>,
    pub has_marked_store: AtomicBool,
}

type Expected = Vec<(String, Option<Vec<u8>>)>;

fn record_place<'a>(thread: &'a str, step: &'a str) -> Place<'a> {
    ["record", thread, step]
}

fn note_place<'a>(thread: &'a str, key: &'a str) -> Place<'a> {
    ["note", thread, key]
}

fn row_place<'a>(thread: &'a str, key: &'a str) -> Place<'a> {
    ["row", thread, row_keys::place(key)]
}

fn cache_place(key: &str) -> Place<'_> {
    ["cache", "", key]
}

/// A question's body and its answer, each with its place.
fn parts<'a>(
    thread: &'a str,
    row: &'a mut QuestionRow,
) -> impl Iterator<Item = (Place<'a>, &'a mut Vec<u8>)> {
    let answer = row.answer.as_mut().map(|answer| (["answer", thread, &*row.id], answer));
    [(["question", thread, &*row.id], &mut row.body)].into_iter().chain(answer)
}

impl Encrypted {
    /// Before its first write it leaves a row that tells processes with no key to add nothing.
    async fn mark_store(&self) -> Result<(), BoxError> {
        if !self.has_marked_store.load(SeqCst) {
            let mark = Row { key: row_keys::ENCRYPTED.into(), ..Row::default() };
            let expect = vec![(mark.key.clone(), None)];
            let changes = RowChanges { expect, put: vec![mark], ..RowChanges::default() };
            self.inner.change(row_keys::STORE.into(), changes).await?;
            self.has_marked_store.store(true, SeqCst);
        }
        Ok(())
    }

    fn encrypt_batch(&self, batch: &mut Batch) -> Result<(), BoxError> {
        let Batch { thread, records, notes, questions, rows, .. } = batch;
        for (step, body) in records {
            self.keys.encrypt(record_place(thread, &step.to_string()), body)?;
        }
        for (key, body) in notes {
            body.iter_mut()
                .try_for_each(|body| self.keys.encrypt(note_place(thread, key), body))?;
        }
        for (place, body) in questions.iter_mut().flat_map(|row| parts(thread, row)) {
            self.keys.encrypt(place, body)?;
        }
        self.encrypt_changes(thread, rows)
    }

    fn encrypt_changes(&self, thread: &str, changes: &mut RowChanges) -> Result<(), BoxError> {
        for (place, body) in changes.answers.iter_mut().flat_map(|row| parts(thread, row)) {
            self.keys.encrypt(place, body)?;
        }
        let mut rows = changes.put.iter_mut().chain(&mut changes.append);
        rows.try_for_each(|row| {
            // Much of a text can be recovered from its embedding.
            row.embedding.clear();
            self.keys.encrypt(row_place(thread, &row.key), &mut row.body)
        })
    }

    fn decrypt_records(&self, thread: &str, mut records: Records) -> Records {
        for (step, body) in &mut records {
            self.keys.decrypt(record_place(thread, &step.to_string()), body);
        }
        records
    }

    fn decrypt_rows(&self, mut rows: Vec<Row>) -> Vec<Row> {
        for row in &mut rows {
            self.keys.decrypt(row_place(&row.thread, &row.key), &mut row.body);
        }
        rows
    }

    /// The inner store compares ciphertexts, and each is different. So a condition on a value
    /// becomes one on the stored bytes if those hold the value, and otherwise one that fails.
    fn restate(&self, place: Place<'_>, wanted: &mut Vec<u8>, stored: Option<Vec<u8>>) {
        let holds_it = |stored: &Vec<u8>| {
            let mut plain = stored.clone();
            self.keys.decrypt(place, &mut plain);
            plain == *wanted
        };
        *wanted = stored.filter(holds_it).unwrap_or_else(|| b"no stored bytes are these".into());
    }

    async fn restated(
        &self,
        thread: &str,
        (mut notes, mut rows): (Expected, Expected),
    ) -> Result<(Expected, Expected), BoxError> {
        for (key, wanted) in &mut notes {
            let Some(wanted) = wanted else { continue };
            let stored =
                self.inner.notes(thread, key).await?.into_iter().find(|note| note.0 == *key);
            self.restate(note_place(thread, key), wanted, stored.map(|(_, body)| body));
        }
        for (key, wanted) in &mut rows {
            let Some(wanted) = wanted else { continue };
            let stored = self.inner.rows(thread.into(), row_keys::only(key), 1).await?.pop();
            self.restate(row_place(thread, key), wanted, stored.map(|row| row.body));
        }
        Ok((notes, rows))
    }

    /// Tries again if a value was stored afresh between the look at it and the attempt.
    async fn attempt<'a>(
        &'a self,
        thread: &str,
        expected: (Expected, Expected),
        attempt: impl Fn((Expected, Expected)) -> StoreFuture<'a, Written>,
    ) -> Result<Written, BoxError> {
        let mut tried = None;
        loop {
            let restated = self.restated(thread, expected.clone()).await?;
            if tried.replace(restated.clone()).is_some_and(|before| before == restated) {
                return Ok(Written::Stale);
            }
            match attempt(restated).await? {
                Written::Stale => {}
                written => return Ok(written),
            }
        }
    }
}

fn expects_a_value(expected: &Expected) -> bool {
    expected.iter().any(|(_, value)| value.is_some())
}

impl Store for Encrypted {
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        // The holder reads the last record through `records`, which decrypts it.
        self.inner.acquire(Acquire { wants_last_record: false, ..request })
    }

    fn write(&self, mut batch: Batch) -> StoreFuture<'_, Written> {
        Box::pin(async move {
            // A batch that only gives up a lease follows a refusal, as of a key for a plain store.
            if !batch.records.is_empty() {
                self.mark_store().await?;
            }
            self.encrypt_batch(&mut batch)?;
            if !expects_a_value(&batch.expect_notes) && !expects_a_value(&batch.rows.expect) {
                return self.inner.write(batch).await;
            }
            let write = |expected| {
                let mut batch = batch.clone();
                (batch.expect_notes, batch.rows.expect) = expected;
                self.inner.write(batch)
            };
            self.attempt(
                &batch.thread,
                (batch.expect_notes.clone(), batch.rows.expect.clone()),
                write,
            )
            .await
        })
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        self.inner.thread(thread)
    }

    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>> {
        self.inner.threads(after, status, limit)
    }

    fn records<'a>(&'a self, thread: &'a str, steps: Range<u64>) -> StoreFuture<'a, Records> {
        Box::pin(async {
            Ok(self.decrypt_records(thread, self.inner.records(thread, steps).await?))
        })
    }

    fn small_records(
        &self,
        wanted: Vec<(String, Range<u64>)>,
        max_bytes: usize,
    ) -> StoreFuture<'_, Vec<Records>> {
        Box::pin(async move {
            let found = self.inner.small_records(wanted.clone(), max_bytes).await?;
            let each = wanted.iter().zip(found);
            Ok(each.map(|((thread, _), records)| self.decrypt_records(thread, records)).collect())
        })
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        Box::pin(async {
            let mut notes = self.inner.notes(thread, prefix).await?;
            notes
                .iter_mut()
                .for_each(|(key, body)| self.keys.decrypt(note_place(thread, key), body));
            Ok(notes)
        })
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        Box::pin(async move {
            let mut rows = self.inner.questions(query).await?;
            for row in &mut rows {
                parts(&row.thread.clone(), row)
                    .for_each(|(place, body)| self.keys.decrypt(place, body));
            }
            Ok(rows)
        })
    }

    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        self.inner.graph(digest)
    }

    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        Box::pin(async {
            let mut result = self.inner.cached(key).await?;
            result.iter_mut().for_each(|result| self.keys.decrypt(cache_place(key), result));
            Ok(result)
        })
    }

    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        mut result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.keys.encrypt(cache_place(key), &mut result)?;
            self.inner.put_cached(key, result, keep_for).await
        })
    }

    fn scrub(&self) -> StoreFuture<'_, ()> {
        self.inner.scrub()
    }

    fn change(&self, thread: String, mut changes: RowChanges) -> StoreFuture<'_, bool> {
        Box::pin(async move {
            if !changes.put.is_empty() || changes.append.is_some() {
                self.mark_store().await?;
            }
            self.encrypt_changes(&thread, &mut changes)?;
            if !expects_a_value(&changes.expect) {
                return self.inner.change(thread, changes).await;
            }
            let change = |(_, expect)| -> StoreFuture<'_, Written> {
                let made =
                    self.inner.change(thread.clone(), RowChanges { expect, ..changes.clone() });
                Box::pin(async { Ok(if made.await? { Written::Done } else { Written::Stale }) })
            };
            Ok(self.attempt(&thread, (Vec::new(), changes.expect.clone()), change).await?
                == Written::Done)
        })
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        Box::pin(async move {
            // The mark is for processes with no key.
            if thread == row_keys::STORE {
                return Ok(Vec::new());
            }
            Ok(self.decrypt_rows(self.inner.rows(thread, keys, limit).await?))
        })
    }

    fn last_rows(
        &self,
        thread: String,
        keys: Range<String>,
        limit: usize,
    ) -> StoreFuture<'_, Vec<Row>> {
        Box::pin(
            async move { Ok(self.decrypt_rows(self.inner.last_rows(thread, keys, limit).await?)) },
        )
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        Box::pin(async { Ok(self.decrypt_rows(self.inner.listed(query).await?)) })
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        Box::pin(async move { self.inner.count(list, limit).await })
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        Box::pin(async move { self.inner.owners(after, limit).await })
    }

    fn bell(&self) -> &Bell {
        self.inner.bell()
    }
}
