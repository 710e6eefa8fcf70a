//! Events from outside, which a thread keeps until a node takes them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row_keys as keys;
use super::rows::Row;
use super::thread::Journal;
use crate::error::Error;
use crate::schema::json;

#[derive(Serialize, Deserialize)]
pub(crate) struct Signal {
    pub name: String,
    pub id: String,
    pub value: Value,
}

/// The rows that put signals back, at the commit of `step`. Each was the oldest of its name, so
/// their keys sort before all that were sent, and before those that earlier steps put back.
pub(crate) fn returned(signals: BTreeMap<String, Value>, step: u64) -> Result<Vec<Row>, Error> {
    let row = |(index, (key, signal)): (usize, (String, Value))| {
        let key = format!("{}-{:020}{index:010}", keys::place(&key), u64::MAX - step);
        Row::sealed(&key, &signal, None)
    };
    signals.into_iter().enumerate().map(row).collect()
}

impl Journal {
    /// Sends a signal, for a node's [`signal`](crate::NodeContext::signal). It needs no lease, and
    /// the thread need not exist yet. Signals of one name are delivered in the order sent.
    ///
    /// `id` tells it from the others of its name, as a webhook's delivery id does. One that has
    /// been sent before is not delivered again, and this then yields `false`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it was sent before with another value.
    pub async fn signal(&self, name: &str, id: &str, value: impl Serialize) -> Result<bool, Error> {
        let what = format!("the signal {name:?} with the id {id:?}");
        let value = json::send(&value).map_err(|why| Error::unstorable(&what, why))?;
        let (sent, digest) = (keys::named(keys::SIGNALS_SENT, &[name, id]), json::digest(&value));
        let signal = Signal { name: name.into(), id: id.into(), value };
        self.check_key().await?;
        loop {
            match self.row(&sent).await?.map(|row| row.value::<String>()).transpose()? {
                Some(earlier) if earlier == digest => return Ok(false),
                Some(_) => {
                    return Err(Error::Invalid(format!(
                        "{what} was sent before with another value; give each an id of its own"
                    )));
                }
                None => {}
            }
            let mut changes = self.waking().await?;
            changes.expect(&sent, None);
            changes.set(&sent, &digest, None)?;
            changes.append = Some(Row::sealed(&keys::signals_named(name), &signal, None)?);
            if self.change(changes).await? {
                self.hurry_coordinators().await;
                return Ok(true);
            }
        }
    }

    /// The oldest signal of this name that no node has taken.
    pub(crate) async fn next_signal(&self, name: &str) -> Result<Option<Row>, Error> {
        Ok(self.rows(keys::under(&keys::signals_named(name)), 1).await?.pop())
    }

    /// Those of these names under which a signal is kept.
    pub(crate) async fn signals_among(
        &self,
        names: impl IntoIterator<Item = String>,
    ) -> Result<BTreeSet<String>, Error> {
        let mut found = BTreeSet::new();
        for name in names {
            found.extend(self.next_signal(&name).await?.map(|_| name));
        }
        Ok(found)
    }
}
