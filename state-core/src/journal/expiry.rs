//! Clears away the items of memory and the receipts whose time has passed.

use super::row_keys::List;
use super::threads::Threads;
use crate::error::Error;
use crate::store::rows::RowChanges;

const PAGE: usize = 128;

impl Threads {
    /// Deletes up to `limit` of them, and says how many it found.
    pub(crate) async fn drop_some_expired(&self, limit: usize) -> Result<usize, Error> {
        let expired = self.listed(List::Expiring, None, self.clock_and_rng.now(), limit).await?;
        for row in &expired {
            // One that has been written again meanwhile stays.
            let mut changes = RowChanges::default();
            changes.expect(&row.key, Some(row));
            changes.unset(&row.key);
            self.journal(&row.thread).change(changes).await?;
        }
        Ok(expired.len())
    }

    pub(crate) async fn drop_expired(&self) -> Result<(), Error> {
        while self.drop_some_expired(PAGE).await? == PAGE {}
        Ok(())
    }
}
