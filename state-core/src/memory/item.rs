//! One value of a memory, and its row.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::frame::is_default;
use crate::journal::row_keys::{self as keys, List};
use crate::schema::json;
use crate::store::rows::Row;

/// A value as it was read from a [`Memory`](crate::Memory). Times are milliseconds since the epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item<T> {
    /// Unique in its namespace.
    pub key: String,
    /// What it holds.
    pub value: T,
    /// When it was first written.
    pub created_at: u64,
    /// When it was last written.
    pub updated_at: u64,
    /// When it stops being there.
    pub expires_at: Option<u64>,
    /// New with each write.
    pub(super) version: String,
}

/// What an item's row holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    pub namespace: Vec<String>,
    pub item: Item<Value>,
    /// Little-endian `f32`s in Base64, scaled to a length of 1.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    embedding: String,
    /// Whether a handle with no embedder has changed a value that had an embedding. The next search
    /// gives it a new one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_embedding: bool,
}

pub(super) fn row_key(key: &str) -> String {
    keys::named(keys::ITEMS, &[key])
}

impl Kept {
    pub fn new(namespace: &[String], item: Item<Value>) -> Self {
        Self { namespace: namespace.into(), item, embedding: String::new(), lacks_embedding: false }
    }

    pub fn with_embedding(self, vector: &[f32]) -> Self {
        let bytes = Vec::from_iter(vector.iter().flat_map(|number| number.to_le_bytes()));
        Self { embedding: BASE64_STANDARD.encode(bytes), lacks_embedding: false, ..self }
    }

    /// For a writer with no embedder: an item that a search could find stays one.
    pub fn in_place_of(self, earlier: Self) -> Self {
        let Self { item, embedding, lacks_embedding, .. } = earlier;
        match item.value == self.item.value {
            true => Self { embedding, lacks_embedding, ..self },
            false => Self { lacks_embedding: lacks_embedding || !embedding.is_empty(), ..self },
        }
    }

    pub fn row(&self) -> Result<Row, Error> {
        let (key, list) =
            (row_key(&self.item.key), self.item.expires_at.map(|at| (List::Expiring, at)));
        // A store that searches yields first the rows whose embedding has another length.
        let embedding = if self.lacks_embedding { vec![1.0] } else { self.embedding()? };
        Ok(Row { embedding, ..Row::sealed(&key, self, list)? })
    }

    /// What the row holds, unless that has expired.
    pub fn live(row: &Row, now: u64) -> Result<Option<Self>, Error> {
        let kept: Self = row.value()?;
        Ok(kept.item.expires_at.is_none_or(|at| now < at).then_some(kept))
    }

    pub fn embedding(&self) -> Result<Vec<f32>, Error> {
        let bytes = BASE64_STANDARD.decode(&self.embedding);
        let bytes = bytes.map_err(|why| Error::damaged(self.name(), why))?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    pub fn decode<T: Serialize + DeserializeOwned>(&self) -> Result<Item<T>, Error> {
        let value = json::decode(&self.item.value).map_err(|why| {
            Error::Invalid(format!(
                "{} is no `{}`: {why}; convert it through a `Memory<serde_json::Value>`",
                self.name(),
                std::any::type_name::<T>()
            ))
        })?;
        let Item { ref key, created_at, updated_at, expires_at, ref version, .. } = self.item;
        Ok(Item {
            key: key.clone(),
            value,
            created_at,
            updated_at,
            expires_at,
            version: version.clone(),
        })
    }

    pub fn name(&self) -> String {
        name(&self.namespace, &self.item.key)
    }
}

pub(super) fn name(namespace: &[String], key: &str) -> String {
    format!("the item {key:?} of the memory {namespace:?}")
}
