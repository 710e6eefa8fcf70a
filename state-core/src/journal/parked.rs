//! The list of coordinators that sleep at a pause, and that a worker must wake.
//!
//! An entry outlasts its thread, since a deletion must wake the coordinator too. So it is kept
//! under an id of its own.

use serde::{Deserialize, Serialize};

use super::row_keys::{self as keys, List};
use super::thread::Journal;
use crate::error::Error;
use crate::store::clock_and_rng::random_id;
use crate::store::rows::{Row, RowChanges};

#[derive(Serialize, Deserialize)]
pub(crate) struct Parked {
    pub thread: String,
    /// Whose workers look after it.
    pub queue: String,
    /// How long they leave the thread alone, if they find nothing at their next look.
    pub pause_ms: u64,
    /// New with each change, so that a worker's decision about an older entry is refused.
    version: String,
}

impl Parked {
    pub fn new(thread: &str, queue: &str, pause_ms: u64) -> Self {
        Self { thread: thread.into(), queue: queue.into(), pause_ms, version: random_id() }
    }

    /// Has a worker look at the thread at this time.
    pub fn listed_for(&self, at: u64) -> Result<Row, Error> {
        let key = keys::named(keys::PARKED, &[&self.queue]);
        Row::sealed(&key, self, Some((List::Parked(&self.queue), at)))
    }
}

impl Journal {
    pub(crate) fn parking(&self) -> Self {
        self.threads.journal(keys::named("$parked/", &[&self.id]))
    }

    /// Moves the thread to the front of that list. If this fails, its turn only comes later.
    pub(crate) async fn hurry_coordinators(&self) {
        let (parking, mut changes) = (self.parking(), RowChanges::default());
        for row in parking.all_rows(keys::under(keys::PARKED)).await.unwrap_or_default() {
            let Ok(Parked { thread, queue, .. }) = row.value() else { continue };
            changes.put.extend(Parked::new(&thread, &queue, 0).listed_for(0));
            changes.topics.push(List::Parked(&queue).name());
        }
        if !changes.is_empty() {
            let _ = parking.change(changes).await;
        }
    }
}
