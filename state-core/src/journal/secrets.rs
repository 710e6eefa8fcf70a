//! Where a thread may hold secrets. A deploy can remove a flow, but not what has flowed.

use super::row_keys as keys;
use super::thread::Journal;
use crate::audit::Spread;
use crate::error::Error;
use crate::store::rows::{Row, RowChanges};

impl Journal {
    /// Where secrets could get to in each version of a graph that has written the thread, counting those
    /// that it found there. A version that had none is left out.
    pub async fn secret_spreads(&self) -> Result<Vec<Spread>, Error> {
        self.all_rows(keys::under(keys::SECRETS)).await?.iter().map(Row::value).collect()
    }
}

impl RowChanges {
    pub(crate) fn add_secret_spread(&mut self, spread: &Spread) -> Result<(), Error> {
        let key = keys::named(
            keys::SECRETS,
            &[&serde_json::json!([spread.fields, spread.readers]).to_string()],
        );
        self.set(&key, spread, None)
    }
}
