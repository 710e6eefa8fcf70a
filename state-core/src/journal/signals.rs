//! Events from outside, which a thread keeps until a node takes them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;
use crate::run::Signal;
use crate::schema::json;
use crate::store::rows::Row;

/// The rows that put signals back, each given with the key that it was taken from. They sort before
/// all that are still there, and among themselves as they were sent.
pub(crate) fn returned(signals: Vec<(String, Value)>) -> Result<Vec<Row>, Error> {
    let row = |(key, signal): (String, Value)| {
        let (place, number) = key.split_at(keys::place(&key).len());
        if number.starts_with('-') {
            return Row::sealed(&key, &signal, None);
        }
        // Numbers are used again once none is left, so the id keeps two signals apart. A store
        // numbers the next signal from the last ten digits.
        let id = json::derive_id(&[signal["id"].as_str().unwrap_or_default()]);
        let (id, at) =
            (u32::from_str_radix(&id[..7], 16).unwrap_or(0), signal["at"].as_u64().unwrap_or(0));
        Row::sealed(&format!("{place}-9{at:020}{number}{id:010}"), &signal, None)
    };
    signals.into_iter().map(row).collect()
}

impl Journal {
    /// The oldest signal of this name that no node has taken.
    pub(crate) async fn next_signal(&self, name: &str) -> Result<Option<Row>, Error> {
        Ok(self.rows(keys::under(&keys::signals_named(name)), 1).await?.pop())
    }

    /// Those of these names under which a signal is kept, each with when its oldest was sent.
    pub(crate) async fn signals_among(
        &self,
        names: impl IntoIterator<Item = String>,
    ) -> Result<BTreeMap<String, u64>, Error> {
        let mut found = BTreeMap::new();
        for name in names {
            if let Some(row) = self.next_signal(&name).await? {
                // The wait that takes a damaged signal reports it.
                found.insert(name, row.value::<Signal>().map_or(0, |signal| signal.at));
            }
        }
        Ok(found)
    }
}
