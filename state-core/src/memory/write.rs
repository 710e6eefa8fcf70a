//! Changing items, so that no write is lost and none is made twice.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::{Memory, User};
use super::item::{self, Item, Kept, row_key};
use crate::error::{Error, NodeError};
use crate::journal::attachment::named_in;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::thread::Journal;
use crate::schema::json;
use crate::store::clock_and_rng::{millis_of, random_id};
use crate::store::rows::{Row, RowChanges};

/// How long a node's write is known by its receipt. That matters only if the process dies before
/// the node has recorded the write.
const RECEIPT_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Each write clears away a few expired rows, which is more than it adds.
const SWEPT_BY_A_WRITE: usize = 4;

impl<T: Serialize + DeserializeOwned> Memory<T> {
    /// Adds an item.
    ///
    /// # Errors
    ///
    /// [`Error::ItemChanged`] if there is one with this key.
    pub async fn create(&self, key: &str, value: T) -> Result<(), Error> {
        self.swap(key, None, Some(value)).await
    }

    /// Gives an item another value.
    ///
    /// # Errors
    ///
    /// [`Error::ItemChanged`] if it has been written, removed or has expired since it was `seen`.
    pub async fn replace(&self, seen: &Item<T>, value: T) -> Result<(), Error> {
        self.swap(&seen.key, Some(&seen.version), Some(value)).await
    }

    /// Removes an item, on the condition of [`replace`](Self::replace).
    pub async fn remove(&self, seen: &Item<T>) -> Result<(), Error> {
        self.swap(&seen.key, Some(&seen.version), None).await
    }

    /// Writes what `merge` makes of the item's value, or of `None` if there is no item. If another
    /// writer comes in between, `merge` is called again, with what that one wrote.
    pub async fn update(
        &self,
        key: &str,
        mut merge: impl FnMut(Option<T>) -> T,
    ) -> Result<(), Error> {
        self.write(key, |known| {
            let known = known.map(Kept::decode).transpose()?;
            Ok(Some(merge(known.map(|item| item.value))))
        })
        .await
    }

    async fn swap(&self, key: &str, seen: Option<&str>, value: Option<T>) -> Result<(), Error> {
        // It is kept as JSON, since a `T` need not be `Clone` and may be wanted again.
        let json = value.map(|value| self.encode(key, &value)).transpose()?;
        self.write(key, |known| {
            if known.map(|known| &*known.item.version) != seen {
                return Err(Error::ItemChanged {
                    namespace: self.namespace.clone(),
                    key: key.into(),
                });
            }
            json.as_ref().map(json::decode).transpose().map_err(|why| self.unstorable(key, why))
        })
        .await
    }

    /// `decide` gives the item's next value, or `None` to remove it.
    async fn write(
        &self,
        key: &str,
        decide: impl FnMut(Option<&Kept>) -> Result<Option<T>, Error>,
    ) -> Result<(), Error> {
        let User::Node(cx) = &self.user else { return self.store(key, None, decide).await };
        cx.check_gate("writes to memory")?;
        let what = item::name(&self.namespace, key);
        let name = format!("a write to {what} {}", self.distinction());
        let twice = || {
            Error::Invalid(format!(
                "`{}` writes {what} twice; make that one write, or tell the two apart with `labelled`",
                cx.task()
            ))
        };
        let used = cx.prefixed(&name);
        let (is_used, gates_met) =
            cx.with_work(|work| (work.keys.contains(&used), work.gates_met))?;
        if is_used {
            return Err(twice());
        }
        let work = async {
            let receipt = format!("{}{}", keys::RECEIPTS, cx.idempotency_key(&name));
            self.store(key, Some(receipt), decide).await?;
            Ok(gates_met)
        };
        cx.rests_on_more();
        let recorded_after = cx.once(&name, work).await.map_err(|error| {
            // Nothing was written, so the task may read the item again and have another go.
            let _ = cx.with_work(|work| work.keys.remove(&used));
            own_error(error)
        })?;
        // A node that finds its own write may skip it on the way back to a gate. The write after
        // that gate is then no replay.
        if recorded_after < gates_met { Err(twice()) } else { Ok(()) }
    }

    async fn store(
        &self,
        key: &str,
        receipt: Option<String>,
        mut decide: impl FnMut(Option<&Kept>) -> Result<Option<T>, Error>,
    ) -> Result<(), Error> {
        self.with_rows(async |rows| {
            rows.threads.drop_some_expired(SWEPT_BY_A_WRITE).await?;
            loop {
                // In this order, so that a task never takes its own earlier write for another's.
                let (row, mut changes) = (rows.row(&row_key(key)).await?, RowChanges::default());
                let now = rows.threads.clock_and_rng.now();
                if let Some(receipt) = &receipt {
                    if rows.row(receipt).await?.is_some() {
                        return Ok(());
                    }
                    let expiry = now.saturating_add(millis_of(RECEIPT_LIFE));
                    changes.expect(receipt, None);
                    changes.set(receipt, &(), Some((List::Expiring, expiry)))?;
                }
                changes.expect(&row_key(key), row.as_ref());
                let known = match &row {
                    Some(row) => Kept::live(row, now)?,
                    None => rows.check_key().await.map(|()| None)?,
                };
                match decide(known.as_ref())? {
                    Some(value) => changes.put.push(self.row(key, value, known, now).await?),
                    None => changes.unset(&row_key(key)),
                }
                if rows.change(changes).await? {
                    return Ok(());
                }
            }
        })
        .await
    }

    /// What this handle has no setting for stays as the `earlier` item had it.
    async fn row(
        &self,
        key: &str,
        value: T,
        earlier: Option<Kept>,
        now: u64,
    ) -> Result<Row, Error> {
        let text = self.embedder.as_ref().map(|(text, _)| text(&value));
        let (value, before) = (self.encode(key, &value)?, earlier.as_ref().map(|kept| &kept.item));
        let expiry = self.time_to_live.map(|span| now.saturating_add(millis_of(span)));
        let item = Item {
            key: key.into(),
            value,
            created_at: before.map_or(now, |item| item.created_at),
            updated_at: now,
            expires_at: expiry.or(before.and_then(|item| item.expires_at)),
            version: random_id(),
        };
        let kept = Kept::new(&self.namespace, item);
        match text {
            Some(text) => kept.with_embedding(&self.embed(text).await?).row(),
            None => earlier.into_iter().fold(kept, Kept::in_place_of).row(),
        }
    }

    fn encode(&self, key: &str, value: &T) -> Result<serde_json::Value, Error> {
        let json = json::encode(value).map_err(|why| self.unstorable(key, why))?;
        if named_in(json.to_string().as_bytes()).next().is_some() {
            let why = "it holds an attachment, whose bytes only one thread has";
            return Err(self.unstorable(key, why.into()));
        }
        Ok(json)
    }

    fn unstorable(&self, key: &str, why: String) -> Error {
        Error::unstorable(item::name(&self.namespace, key), why)
    }
}

impl<T> Memory<T> {
    /// What tells apart two writes of one task to the same namespace.
    fn distinction(&self) -> String {
        format!("{:?}{}", self.label, self.tenant.as_deref().unwrap_or_default())
    }

    /// Destroys every item of this namespace and of those inside it, whatever this handle is
    /// [`matching`](Self::matching), and then [scrubs](crate::Threads::scrub) the store.
    pub async fn erase(&self) -> Result<(), Error> {
        let erase = async |rows: Journal| {
            // The receipts stay, so that a node that runs again does not bring a value back.
            for rows in rows.and_nested().await? {
                rows.check_key().await?;
                let remove = vec![keys::under(keys::ITEMS)];
                rows.change(RowChanges { remove, ..RowChanges::default() }).await?;
            }
            rows.threads.scrub().await
        };
        let User::Node(cx) = &self.user else { return self.with_rows(erase).await };
        let name = format!("the erasure of the memory {:?} {}", self.namespace, self.distinction());
        let erased = cx.once(&name, async { Ok(self.with_rows(erase).await?) }).await;
        erased.map_err(own_error)
    }
}

/// The error that a `once` has passed on.
fn own_error(error: NodeError) -> Error {
    error.downcast_ref().cloned().unwrap_or_else(|| Error::Invalid(error.to_string()))
}
