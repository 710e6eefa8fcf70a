//! Values of a server's own that are kept with a thread, and exported, encrypted and deleted with it.
//!
//! ```
//! use state_core::extra_row::{ExtraRow, Filed, listed};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let threads = state_core::Threads::in_memory();
//! let title = ExtraRow::<String>::read(&threads.journal("t"), "title").await?;
//! assert!(title.replace(&"A lamp".into(), Filed::On("titles", 1)).await?);
//! assert!(!title.replace(&"A rug".into(), Filed::On("titles", 1)).await?, "it has changed");
//!
//! let (_rank, thread, title) = listed::<String>(&threads, "titles", None, 9).await?.next().unwrap();
//! assert_eq!((&*thread, title.as_deref()), ("t", Some("A lamp")));
//! # Ok(()) }
//! ```

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::index::{Filing, Index, name_digest};
use super::row_keys::{self as keys, List};
use super::thread::Journal;
use super::threads::Threads;
use crate::error::Error;

use crate::store::rows::{Row, RowChanges};

/// How a server made a thread. An [erasure](Journal::erase) takes the creator's name out of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// In milliseconds since the Unix epoch.
    pub created_at: u64,
    creator: Creator,
    /// Whether it was made for one stateless run.
    pub is_temporary: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Creator {
    Named(String),
    Erased { digest: String },
}

impl Origin {
    /// The name of the row that holds it.
    pub const NAME: &str = "thread";

    /// The list of the temporary threads of all tenants, the oldest first.
    pub const TEMPORARY: &str = "temporary";

    /// For a thread that the person with this name has made.
    pub fn new(created_at: u64, creator: &str, is_temporary: bool) -> Self {
        Self { created_at, creator: Creator::Named(creator.into()), is_temporary }
    }

    /// The name of whoever made the thread. After an erasure, only that person can be told it.
    pub fn creator_as_known_to<'a>(&'a self, asker: &'a str) -> Option<&'a str> {
        match &self.creator {
            Creator::Named(name) => Some(name),
            Creator::Erased { digest } => (*digest == name_digest(asker)).then_some(asker),
        }
    }

    pub(super) fn creator_digest(&self) -> String {
        match &self.creator {
            Creator::Named(name) => name_digest(name),
            Creator::Erased { digest } => digest.clone(),
        }
    }

    pub(crate) fn erase_name(&mut self) {
        self.creator = Creator::Erased { digest: self.creator_digest() };
    }
}

/// Where a value is found, besides by its thread and its name.
#[derive(Clone, Copy, Debug)]
pub enum Filed<'a> {
    /// On the list with this name, at this rank.
    On(&'a str, u64),
    /// Nowhere. Workers delete it after this time.
    Until(u64),
}

/// One named value of a thread, as it was when it was read.
#[derive(Debug)]
pub struct ExtraRow<T> {
    /// `None` if the thread had none by that name.
    pub value: Option<T>,
    journal: Journal,
    key: String,
    row: Option<Row>,
}

impl<T: Serialize + DeserializeOwned> ExtraRow<T> {
    /// The value with this name. Names that begin with `receipt ` are the library's.
    pub async fn read(journal: &Journal, name: &str) -> Result<Self, Error> {
        let key = keys::named(keys::EXTRA_ROW, &[name]);
        let row = journal.all_rows(keys::only(&key)).await?.pop();
        let value = row.as_ref().map(Row::value).transpose()?;
        Ok(Self { value, journal: journal.clone(), key, row })
    }

    /// Stores the value unless another writer has come first, and says whether it did.
    pub async fn replace(&self, value: &T, filed: Filed<'_>) -> Result<bool, Error> {
        let list = match filed {
            Filed::On(list, rank) => (List::ExtraRow(list), rank),
            Filed::Until(time) => (List::Expiring, time),
        };
        self.replace_with(value, list, RowChanges::default()).await
    }

    async fn replace_with(
        &self,
        value: &T,
        list: (List<'_>, u64),
        mut changes: RowChanges,
    ) -> Result<bool, Error> {
        self.expect_unchanged(&mut changes);
        changes.set(&self.key, value, Some(list))?;
        self.journal.check_key().await?;
        self.journal.change(changes).await
    }

    pub(super) fn expect_unchanged(&self, changes: &mut RowChanges) {
        changes.expect(&self.key, self.row.as_ref());
    }

    /// Removes it, whatever its value is by now.
    pub async fn remove(&self) -> Result<(), Error> {
        let mut changes = RowChanges::default();
        changes.unset(&self.key);
        self.journal.change(changes).await.map(drop)
    }
}

impl ExtraRow<Origin> {
    /// As [`replace`](Self::replace). In the same transaction the thread gets this metadata, and its
    /// places on the [lists](super::index).
    pub async fn set_origin(
        &self,
        origin: &Origin,
        metadata: &Map<String, Value>,
    ) -> Result<bool, Error> {
        let (journal, filing) = (&self.journal, Filing::of(origin));
        let earlier = journal.metadata().await?;
        let is_listed_already = self.row.is_some() || !earlier.is_empty();
        let mut changes = journal.merged(metadata, earlier, &filing)?;
        filing.add_creator(&mut changes, &journal.id)?;
        let (made, rank) = filing.place(&journal.id, Index::Made);
        let list = match origin.is_temporary {
            true => (List::ExtraRow(Origin::TEMPORARY), origin.created_at),
            false => (List::Named(&made), rank),
        };
        let is_stored = self.replace_with(origin, list, changes).await?;
        if is_stored && is_listed_already {
            Box::pin(journal.index()).await?;
        }
        Ok(is_stored)
    }
}

/// Up to `limit` values of a list, each with its rank and its thread, from after `after`. A value
/// is decoded when its turn comes, and is `None` if it cannot be.
pub async fn listed<T: DeserializeOwned>(
    threads: &Threads,
    list: &str,
    after: Option<(u64, &str)>,
    limit: usize,
) -> Result<impl ExactSizeIterator<Item = (u64, String, Option<T>)> + use<T>, Error> {
    let rows = threads.listed(List::ExtraRow(list), after, u64::MAX, limit).await?;
    Ok(rows.into_iter().map(|row| {
        let value = row
            .value()
            .inspect_err(|error| tracing::warn!(%error, "a list has a row that cannot be read"));
        (row.rank(), row.thread, value.ok())
    }))
}
