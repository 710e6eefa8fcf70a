//! Goes through all that a store holds, a page at a time.

use std::collections::BTreeSet;

use super::row_keys as keys;
use super::thread::Journal;
use super::threads::Threads;
use crate::error::Error;

const PAGE: usize = 256;

impl Threads {
    pub(crate) fn all_ids(&self) -> AllIds<'_> {
        AllIds { threads: self, page: BTreeSet::new(), after: String::new() }
    }
}

/// Goes through every thread, and every id that has only rows so far.
pub(crate) struct AllIds<'a> {
    threads: &'a Threads,
    page: BTreeSet<String>,
    after: String,
}

impl AllIds<'_> {
    pub async fn next(&mut self) -> Result<Option<Journal>, Error> {
        if self.page.is_empty() {
            let listed = self.threads.list(None, Some(&self.after), PAGE).await?;
            let mut ids = BTreeSet::from_iter(listed.into_iter().map(|info| info.id));
            ids.extend(
                self.threads.store.owners(self.after.clone(), PAGE).await.map_err(Error::store)?,
            );
            self.page = ids.into_iter().take(PAGE).filter(|id| id != keys::STORE).collect();
        }
        let Some(id) = self.page.pop_first() else { return Ok(None) };
        self.threads.note_progress();
        self.after.clone_from(&id);
        Ok(Some(self.threads.journal(id)))
    }
}
