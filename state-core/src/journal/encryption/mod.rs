//! Encryption at rest, on any store.

mod store;

use std::sync::Arc;

use futures_util::future::try_join3;

use super::image;
use super::lease::Lease;
use super::questions;
use super::row_keys;
use super::thread::Journal;
use super::threads::Threads;
use crate::error::Error;
use crate::frame;
use crate::open_step::Part;
use crate::store::contract::{Acquire, Batch, QuestionQuery, ThreadInfo};
use crate::store::rows::{Row, RowChanges};
use store::Encrypted;
pub use store::{Cipher, Place};

impl Threads {
    /// Encrypts all that is written from here on, and refuses to read what is not encrypted. Ids,
    /// times and graph descriptions stay readable. After its first write, a process with no key can
    /// start no thread in the store.
    ///
    /// `keys` is a `state_store::Keys`, whose page has an example. It needs that crate's
    /// `encryption` feature.
    #[must_use]
    pub fn encrypted(mut self, keys: impl Cipher) -> Self {
        let inner = self.unencrypted.get_or_insert(self.store).clone();
        self.is_indexed = Default::default();
        let keys = Box::new(keys);
        self.store = Arc::new(Encrypted { inner, keys, has_marked_store: false.into() });
        self
    }

    /// Writes everything again under the first key, and then [scrubs](Self::scrub) the store. Yields
    /// the threads that it could not finish, such as those that a run holds. Repeat it until there
    /// are none, and only then retire an old key.
    pub async fn reencrypt(&self) -> Result<Vec<(String, Error)>, Error> {
        if self.unencrypted.is_none() {
            return Err(Error::Invalid(
                "there is no key to encrypt with; call `encrypted` first".into(),
            ));
        }
        let (mut left, mut ids) = (Vec::new(), self.all_ids());
        while let Some(journal) = ids.next().await? {
            left.extend(journal.rewrite().await.err().map(|error| (journal.id, error)));
        }
        self.scrub().await.map(|()| left)
    }
}

impl Journal {
    /// For a write that would read nothing else first. Without the thread's key, or with a key for a
    /// plain thread, it would add a row that the application cannot read.
    pub(crate) async fn check_key(&self) -> Result<(), Error> {
        let (store, what) = (self.store()?, format!("thread {:?}", self.id));
        let info = async { store.thread(&self.id).await.map_err(Error::store) };
        let rows = self.rows(row_keys::all_but_attached_bytes(), 1);
        let (rows, info, lacks_key) = try_join3(rows, info, self.lacks_key()).await?;
        let mut samples = Vec::from_iter(rows.into_iter().map(|row| row.body));
        if let Some(last) =
            info.and_then(|info| info.steps.clone().next_back()).filter(|_| samples.is_empty())
        {
            let records = store.records(&self.id, last..last + 1).await.map_err(Error::store)?;
            samples.extend(records.into_iter().map(|(_, bytes)| bytes));
        }
        if samples.is_empty() && lacks_key {
            let reason = "it is encrypted, and this process has no key; give one to \
                `Threads::encrypted`, or to the command line in STATE_KEY";
            return Err(Error::store(reason.into()));
        }
        samples.iter().try_for_each(|bytes| frame::check_opened(bytes, &what))
    }

    /// Whether the store is encrypted and this process has no key. It may then go on only with
    /// what was stored plain, and is yet to be converted.
    pub(super) async fn lacks_key(&self) -> Result<bool, Error> {
        let store = self.threads.journal(row_keys::STORE);
        Ok(!store.all_rows(row_keys::only(row_keys::ENCRYPTED)).await?.is_empty())
    }

    async fn rewrite(&self) -> Result<(), Error> {
        self.rewrite_rows().await?;
        let (holding, info) = match self.hold(Acquire::default()).await {
            Err(Error::NotFound { .. }) => return Ok(()),
            held => held?,
        };
        let rewritten = self.rewrite_steps(&holding.lease, &info).await;
        holding.end(rewritten).await
    }

    /// What stands in for an item that did not decrypt must never be written over that item.
    fn check_opened<'a>(&self, items: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<(), Error> {
        let what = format!("a part of thread {:?}", self.id);
        items.into_iter().try_for_each(|bytes| frame::check_opened(bytes, &what))
    }

    async fn rewrite_steps(&self, lease: &Lease, info: &ThreadInfo) -> Result<(), Error> {
        for page in image::pages(info.steps.clone()) {
            let records = self.store()?.records(&self.id, page).await.map_err(Error::store)?;
            self.check_opened(records.iter().map(|(_, bytes)| bytes))?;
            lease.write(Batch { records, ..Batch::default() }).await?;
        }
        let notes = self.notes(Part::All).await?;
        let mut questions = questions::rows(self.store()?, QuestionQuery::All(&self.id)).await?;
        self.check_opened(notes.iter().map(|(_, bytes)| bytes))?;
        self.check_opened(questions.iter().flat_map(|row| row.answer.iter().chain([&row.body])))?;
        // An answer needs no lease, so one may be arriving.
        questions.iter_mut().for_each(|row| row.keeps_answer = row.answer.is_none());
        let notes = notes.into_iter().map(|(key, bytes)| (key, Some(bytes))).collect();
        lease.write(Batch { notes, questions, ..Batch::default() }).await
    }

    async fn rewrite_rows(&self) -> Result<(), Error> {
        let rows = self.all_rows(row_keys::all_but_attached_bytes()).await?;
        for row in &rows {
            self.rewrite_row(row.clone(), row).await?;
        }
        // One at a time, since they are large. Each goes together with its own small row.
        for head in rows.iter().filter(|row| row.key.starts_with(row_keys::ATTACHMENTS)) {
            let hash = &head.key[row_keys::ATTACHMENTS.len()..];
            while let Some((head, bytes)) =
                self.row(&head.key).await?.zip(self.row(&row_keys::attached_bytes(hash)).await?)
                && !self.rewrite_row(bytes, &head).await?
            {}
        }
        Ok(())
    }

    /// Says whether `guard` was unchanged. Whoever changed it has used the new key for that.
    async fn rewrite_row(&self, row: Row, guard: &Row) -> Result<bool, Error> {
        self.check_opened([&row.body])?;
        let mut changes = RowChanges { put: vec![row], ..RowChanges::default() };
        changes.expect(&guard.key, Some(guard));
        self.change(changes).await
    }
}
