//! Reading and changing rows as values.

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row_keys::{self as keys, List};
use super::thread::Journal;
use super::threads::{Threads, cursor};
use crate::error::Error;
use crate::frame;
use crate::store::rows::{ListQuery, Row, RowChanges};

/// How long a waiter that hears no bell goes without looking, at first and at most.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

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

    /// Looks again whenever the thread's runs may have changed, until there is something to see.
    pub(crate) async fn watch<T, F>(&self, mut look: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Option<T>, Error>>,
    {
        let (topic, mut pause) = (keys::thread_topic(&self.id), FIRST_LOOK);
        loop {
            let rung = self.threads.store.bell().next_ring(&topic);
            if let Some(seen) = look().await? {
                return Ok(seen);
            }
            select(pin!(rung), pin!(tokio::time::sleep(pause))).await;
            pause = (pause * 2).min(LONGEST_LOOK);
        }
    }
}
