//! Reading items, and listing them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Memory;
use super::item::{Item, Kept, row_key};
use crate::error::Error;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;

const PAGE: usize = 128;

impl<T: Serialize + DeserializeOwned> Memory<T> {
    /// The item with this key, unless there is none or it has expired.
    pub async fn get(&self, key: &str) -> Result<Option<Item<T>>, Error> {
        self.with_rows(async |rows| {
            let Some(row) = rows.row(&row_key(key)).await? else { return Ok(None) };
            Kept::live(&row, rows.threads.clock_and_rng.now())?
                .as_ref()
                .map(Kept::decode)
                .transpose()
        })
        .await
    }

    /// Up to `limit` items, from after the one with the key `after`. The order is arbitrary, and
    /// always the same.
    pub async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<Item<T>>, Error> {
        let mut items = Vec::new();
        let take = |kept: Kept| {
            items.extend(self.if_matching(kept)?.filter(|_| limit > 0));
            Ok(items.len() < limit)
        };
        self.with_rows(async |rows| rows.visit_items(after, take).await).await?;
        Ok(items)
    }

    pub(super) fn if_matching(&self, kept: Kept) -> Result<Option<Item<T>>, Error> {
        let item = kept.decode()?;
        Ok(self.filters.iter().all(|keep| keep(&item.value)).then_some(item))
    }
}

impl<T> Memory<T> {
    /// The namespaces that have items, among this one and those inside it, sorted.
    pub async fn namespaces(&self) -> Result<Vec<Vec<String>>, Error> {
        let mut found = self.namespaces_after(None, usize::MAX).await?;
        found.sort();
        Ok(found)
    }

    /// Up to `limit` of the [`namespaces`](Self::namespaces), from after one of them. Their order is
    /// arbitrary and stays the same.
    pub async fn namespaces_after(
        &self,
        after: Option<&[String]>,
        limit: usize,
    ) -> Result<Vec<Vec<String>>, Error> {
        self.with_rows(async |rows| {
            let below = after.map(|after| after.get(self.namespace.len()..).unwrap_or_default());
            let mut after = below.map(|below| keys::namespace_within(rows.id.clone(), below));
            let mut found = Vec::new();
            while found.len() < limit {
                let page = rows.nested_after(after.take(), PAGE.min(limit - found.len())).await?;
                let Some(last) = page.last() else { break };
                after = Some(last.id.clone());
                for nested in page {
                    let first = |kept: Kept| {
                        found.push(kept.namespace);
                        Ok(false)
                    };
                    nested.visit_items(None, first).await?;
                }
            }
            Ok(found)
        })
        .await
    }
}

impl Journal {
    /// Shows `visit` each item that has not expired, for as long as it wants more.
    pub(super) async fn visit_items(
        &self,
        after: Option<&str>,
        mut visit: impl FnMut(Kept) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let (mut left, now) = (keys::under(keys::ITEMS), self.threads.clock_and_rng.now());
        if let Some(key) = after {
            left.start = keys::only(&row_key(key)).end;
        }
        // The pages grow, since a caller may want only the first item, and items can be large.
        let mut size = 2;
        loop {
            let page = self.rows(left.clone(), size).await?;
            for row in &page {
                if Kept::live(row, now)?.map(&mut visit).transpose()? == Some(false) {
                    return Ok(());
                }
            }
            let Some(last) = page.last().filter(|_| page.len() == size) else { return Ok(()) };
            (left.start, size) = (keys::only(&last.key).end, PAGE.min(size * 8));
        }
    }

    /// The rows of this namespace, and of each one inside it.
    pub(super) async fn and_nested(&self) -> Result<Vec<Self>, Error> {
        let mut all = vec![self.clone()];
        loop {
            let page = self.nested_after(all.last().map(|last| last.id.clone()), PAGE).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// Up to `limit` of those, from after this id. With none, it is only the namespace itself, which comes first.
    async fn nested_after(&self, after: Option<String>, limit: usize) -> Result<Vec<Self>, Error> {
        let Some(after) = after else { return Ok(vec![self.clone()]) };
        let ids = self.threads.store.owners(after, limit).await.map_err(Error::store)?;
        let inside = ids.into_iter().take_while(|id| id.starts_with(&self.id));
        Ok(inside.map(|id| self.threads.journal(id)).collect())
    }
}
