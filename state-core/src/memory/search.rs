//! Finding items by their meaning.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Memory;
use super::item::{Item, Kept};
use crate::error::Error;
use crate::journal::thread::Journal;
use crate::store::rows::RowChanges;

impl<T: Serialize + DeserializeOwned> Memory<T> {
    /// The `limit` items that are nearest in meaning to the text, the nearest first, each with its
    /// cosine similarity. The search is exact, among the items that a
    /// [`searchable`](Self::searchable) handle has ever written. It first embeds those that another
    /// handle has changed since.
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
        let (store, mut wanted) = (&rows.threads.store, limit);
        loop {
            let nearest = store.nearest(rows.id.clone(), target.into(), wanted).await;
            let Some(nearest) = nearest.map_err(Error::store)? else { return Ok(None) };
            let (mut found, mut in_order) = (Vec::new(), 0);
            for row in &nearest {
                match Kept::live(row, rows.threads.clock_and_rng.now())? {
                    Some(kept) if kept.lacks_embedding => {
                        found.extend(self.scored(self.embed_again(rows, kept).await?, target)?);
                    }
                    Some(kept) => {
                        let scored = self.scored(kept, target)?;
                        in_order += usize::from(scored.is_some());
                        found.extend(scored);
                    }
                    None => {}
                }
            }
            if in_order >= limit || nearest.len() < wanted {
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
        let (mut found, mut changed) = (Vec::new(), Vec::new());
        let consider = |kept: Kept| {
            match kept.lacks_embedding {
                true => changed.push(kept),
                false => found.extend(self.scored(kept, target)?),
            }
            if found.len() / 2 > limit {
                keep_best(&mut found, limit);
            }
            Ok(true)
        };
        rows.visit_items(None, consider).await?;
        for kept in changed {
            found.extend(self.scored(self.embed_again(rows, kept).await?, target)?);
        }
        keep_best(&mut found, limit);
        Ok(found)
    }

    /// The item keeps its version, since its value is the same.
    async fn embed_again(&self, rows: &Journal, kept: Kept) -> Result<Kept, Error> {
        let Some((text, _)) = &self.embedder else { return Ok(kept) };
        let text = text(&kept.decode()?.value);
        let (seen, kept) = (kept.row()?, kept.with_embedding(&self.embed(text).await?));
        let mut changes = RowChanges { put: vec![kept.row()?], ..RowChanges::default() };
        changes.expect(&seen.key, Some(&seen));
        // A reader may have no right to write, and the search has what it needs in any case.
        if let Err(error) = rows.change(changes).await {
            tracing::warn!(%error, "an item's new embedding was not stored");
        }
        Ok(kept)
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
