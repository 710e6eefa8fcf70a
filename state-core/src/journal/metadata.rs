//! What users say of their threads, and finding threads by that.

use futures_util::future::try_join;
use serde::Serialize;
use serde_json::{Map, Value};

use super::index::Filing;
use super::row_keys::{self as keys, List};
use super::thread::Journal;
use super::threads::Threads;
use crate::error::Error;
use crate::schema::json;
use crate::store::rows::RowChanges;

const MAX_KEYS: usize = 256;
const MAX_BYTES: usize = 64 << 10;

/// How many threads a search reads at once.
const PAGE: usize = 256;

fn object(given: &impl Serialize) -> Result<Map<String, Value>, Error> {
    match json::plain(given).map_err(|why| Error::unstorable("the metadata", why))? {
        Value::Object(pairs) => within_limits(pairs),
        _ => Err(Error::Invalid("metadata must be an object, as `{\"user\": \"ana\"}` is".into())),
    }
}

fn within_limits(pairs: Map<String, Value>) -> Result<Map<String, Value>, Error> {
    let bytes: usize = pairs.iter().map(|(key, value)| key.len() + json::weight(value)).sum();
    if pairs.len() <= MAX_KEYS && bytes <= MAX_BYTES {
        return Ok(pairs);
    }
    let reason = format!("it may have {MAX_KEYS} keys and {} KiB", MAX_BYTES >> 10);
    Err(Error::unstorable("the metadata", reason))
}

impl Journal {
    /// Its metadata, which is no part of the state and has no history.
    pub async fn metadata(&self) -> Result<Map<String, Value>, Error> {
        let rows = self.rows(keys::under(keys::METADATA), usize::MAX).await?;
        rows.iter().map(|row| row.value::<(String, Value)>()).collect()
    }

    /// Goes by the lists that its rows are on, so a row that cannot be read fails no search.
    async fn has_metadata(&self, digests: &[(&String, String)]) -> Result<bool, Error> {
        let rows = self.rows(keys::under(keys::METADATA), usize::MAX).await?;
        let is_on =
            |name: String| rows.iter().any(|row| row.list.as_ref().is_some_and(|on| on.0 == name));
        Ok(digests.iter().all(|(key, digest)| is_on(List::Tagged(key, digest).name())))
    }

    /// Sets the keys of this object in its metadata, and removes those that are `null`. It needs no
    /// lease, and the thread need not exist yet.
    pub async fn set_metadata(&self, pairs: impl Serialize) -> Result<(), Error> {
        let (metadata, filing) =
            try_join(self.metadata(), Filing::read(self.store()?, &self.id)).await?;
        let changes = self.merged(&pairs, metadata, &filing)?;
        self.check_key().await?;
        self.change(changes).await.map(drop)
    }
    /// The changes that merge `pairs` into this metadata.
    pub(super) fn merged(
        &self,
        pairs: &impl Serialize,
        mut metadata: Map<String, Value>,
        filing: &Filing,
    ) -> Result<RowChanges, Error> {
        let mut changes = RowChanges::default();
        for (key, value) in object(pairs)? {
            let (row, digest) = (keys::named(keys::METADATA, &[&key]), json::digest(&value));
            filing.add_tag(&mut changes, &self.id, (&key, &value))?;
            if value.is_null() {
                changes.unset(&row);
                metadata.remove(&key);
            } else {
                changes.set(&row, &(&key, &value), Some((List::Tagged(&key, &digest), 0)))?;
                metadata.insert(key, value);
            }
        }
        within_limits(metadata).map(|_| changes)
    }
}

impl Threads {
    /// The ids of up to `limit` threads whose metadata has all the keys and values of this object,
    /// in order, from after `after`.
    pub async fn search(
        &self,
        pairs: impl Serialize,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>, Error> {
        let pairs = object(&pairs)?;
        let lists = Vec::from_iter(pairs.iter().map(|(key, value)| (key, json::digest(value))));
        // Reading the shortest list leaves the fewest threads to check for the other keys.
        let mut sizes = Vec::new();
        for (key, value) in &lists {
            sizes.push((self.count(List::Tagged(key, value), 16 * PAGE).await?, key, value));
        }
        let Some((_, key, value)) = sizes.into_iter().min() else {
            return Err(Error::Invalid("a search needs a key; `list` yields all threads".into()));
        };
        let (mut found, mut after) = (Vec::new(), after.unwrap_or_default().to_owned());
        while found.len() < limit {
            let page = self.listed(List::Tagged(key, value), Some((0, &after)), 0, PAGE).await?;
            let Some(last) = page.last() else { break };
            after.clone_from(&last.thread);
            for row in page {
                let is_match = found.len() < limit
                    && (pairs.len() == 1 || self.journal(&row.thread).has_metadata(&lists).await?);
                found.extend(is_match.then_some(row.thread));
            }
        }
        Ok(found)
    }
}
