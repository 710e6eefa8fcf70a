//! Finding items by their meaning.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Memory;
use super::item::{Item, Kept};
use crate::error::Error;
use crate::journal::thread::Journal;

impl<T: Serialize + DeserializeOwned> Memory<T> {
    /// The `limit` items that are nearest in meaning to the text, the nearest first, each with its
    /// cosine similarity. The search is exact, and finds only what was written through a
    /// [`searchable`](Self::searchable) handle.
    pub async fn search(&self, text: &str, limit: usize) -> Result<Vec<(f32, Item<T>)>, Error> {
        let target = self.embed(text.into()).await?;
        self.with_rows(async |rows| match self.search_in_store(&rows, &target, limit).await? {
            Some(found) => Ok(found),
            None => self.scan(&rows, &target, limit).await,
        })
        .await
    }

    /// The store knows nothing of filters or expiry, so it is asked for more until enough are left.
    async fn search_in_store(
        &self,
        rows: &Journal,
        target: &[f32],
        limit: usize,
    ) -> Result<Option<Vec<(f32, Item<T>)>>, Error> {
        let (store, mut wanted) = (rows.threads.row_store()?, limit);
        loop {
            let nearest = store.nearest(rows.id.clone(), target.into(), wanted).await;
            let Some(nearest) = nearest.map_err(Error::store)? else { return Ok(None) };
            let mut found = Vec::new();
            for row in &nearest {
                if let Some(kept) = Kept::live(row, rows.threads.ambient.now())? {
                    found.extend(self.scored(kept, target)?);
                }
            }
            if found.len() >= limit || nearest.len() < wanted {
                keep_best(&mut found, limit);
                return Ok(Some(found));
            }
            wanted = wanted.saturating_mul(8);
        }
    }

    async fn scan(
        &self,
        rows: &Journal,
        target: &[f32],
        limit: usize,
    ) -> Result<Vec<(f32, Item<T>)>, Error> {
        let mut found = Vec::new();
        let consider = |kept| {
            found.extend(self.scored(kept, target)?);
            if found.len() / 2 > limit {
                keep_best(&mut found, limit);
            }
            Ok(true)
        };
        rows.visit_items(None, consider).await?;
        keep_best(&mut found, limit);
        Ok(found)
    }

    fn scored(&self, kept: Kept, target: &[f32]) -> Result<Option<(f32, Item<T>)>, Error> {
        let embedding = kept.embedding()?;
        if embedding.is_empty() {
            return Ok(None);
        } else if embedding.len() != target.len() {
            return Err(Error::Invalid(format!(
                "{} has an embedding of {} numbers, and the embedder gives {}; write the items \
                 again, or give each embedder a namespace of its own",
                kept.name(),
                embedding.len(),
                target.len()
            )));
        }
        let cosine = embedding.iter().zip(target).map(|(a, b)| a * b).sum();
        Ok(self.if_matching(kept)?.map(|item| (cosine, item)))
    }
}

fn keep_best<T>(found: &mut Vec<(f32, Item<T>)>, limit: usize) {
    found.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.key.cmp(&b.1.key)));
    found.truncate(limit);
}
