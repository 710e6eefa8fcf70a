//! Reading and changing rows as values.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row_keys::{self as keys, List};
use super::thread::Journal;
use super::threads::{Threads, cursor};
use crate::error::Error;
use crate::frame;
use crate::store::rows::{ListQuery, Row, RowChanges};

/// The greatest rank that every store can hold.
const MAX_RANK: u64 = i64::MAX as u64;

impl Row {
    pub(crate) fn sealed(
        key: &str,
        value: &impl Serialize,
        list: Option<(List<'_>, u64)>,
    ) -> Result<Self, Error> {
        let list = list.map(|(list, rank)| (list.name(), rank.min(MAX_RANK)));
        let body = frame::seal(keys::place(key), value)?;
        Ok(Self { key: key.into(), list, body, ..Self::default() })
    }

    pub(crate) fn value<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let what = format_args!("the row {:?} of thread {:?}", self.key, self.thread);
        frame::unseal(keys::place(&self.key), &self.body, what)
    }

    pub(crate) fn rank(&self) -> u64 {
        self.list.as_ref().map_or(0, |(_, rank)| *rank)
    }
}

impl RowChanges {
    pub(crate) fn expect(&mut self, key: &str, row: Option<&Row>) {
        self.expect.push((key.into(), row.map(|row| row.body.clone())));
    }

    pub(crate) fn set(
        &mut self,
        key: &str,
        value: &impl Serialize,
        list: Option<(List<'_>, u64)>,
    ) -> Result<(), Error> {
        self.put.retain(|row| row.key != key);
        self.put.push(Row::sealed(key, value, list)?);
        Ok(())
    }

    /// Gives a row another value, if it is still as it was read. It stays on its list.
    pub(crate) fn rewrite(&mut self, row: &Row, value: &impl Serialize) -> Result<(), Error> {
        let rewritten = Row { list: row.list.clone(), ..Row::sealed(&row.key, value, None)? };
        if rewritten.body != row.body {
            self.expect(&row.key, Some(row));
            self.put.push(rewritten);
        }
        Ok(())
    }

    pub(crate) fn unset(&mut self, key: &str) {
        self.put.retain(|row| row.key != key);
        self.remove.push(keys::only(key));
    }

    /// Adds changes to other rows.
    pub(crate) fn extend(&mut self, more: Self) {
        self.expect.extend(more.expect);
        self.remove.extend(more.remove);
        self.put.extend(more.put);
        self.topics.extend(more.topics);
    }
}

impl Threads {
    pub(crate) async fn listed(
        &self,
        list: List<'_>,
        after: Option<(u64, &str)>,
        until: u64,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        let (rank, thread) = after.unwrap_or_default();
        let query =
            ListQuery { list: list.name(), after: (rank, cursor(thread)?.into()), until, limit };
        self.store.listed(query).await.map_err(Error::store)
    }

    pub(crate) async fn count(&self, list: List<'_>, limit: usize) -> Result<usize, Error> {
        self.store.count(list.name(), limit).await.map_err(Error::store)
    }
}

impl Journal {
    pub(crate) async fn rows(&self, keys: Range<String>, limit: usize) -> Result<Vec<Row>, Error> {
        self.store()?.rows(self.id.clone(), keys, limit).await.map_err(Error::store)
    }

    pub(crate) async fn all_rows(&self, keys: Range<String>) -> Result<Vec<Row>, Error> {
        self.rows(keys, usize::MAX).await
    }

    pub(crate) async fn row(&self, key: &str) -> Result<Option<Row>, Error> {
        Ok(self.rows(keys::only(key), 1).await?.pop())
    }

    /// Says whether the conditions held.
    pub(crate) async fn change(&self, changes: RowChanges) -> Result<bool, Error> {
        self.store()?.change(self.id.clone(), changes).await.map_err(Error::store)
    }

    /// Whether anything is stored under its id besides steps: a request, a signal or metadata, say.
    pub async fn has_rows(&self) -> Result<bool, Error> {
        Ok(!self.rows(keys::all_but_attached_bytes(), 1).await?.is_empty())
    }
}
