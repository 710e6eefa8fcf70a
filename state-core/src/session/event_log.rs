//! Stores a run's events, for readers in any process.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::writer::{StepWriter, detached, send};
use crate::error::Error;
use crate::schema::panics::lock;
use crate::store::contract::Batch;

/// How long an event waits for others to share its write, or for a commit to take it along.
const LINGER: Duration = Duration::from_millis(15);

/// How long they wait while a reader in this process has them already. Readers elsewhere get them in bursts then.
const LINGER_WHEN_READ: Duration = Duration::from_millis(500);

/// Past this many unsent bytes a node waits for the store. It never waits for a reader.
const MAX_UNSENT: usize = 1 << 20;

impl StepWriter {
    /// A failure stops the run through its lease.
    pub async fn log(self: &Arc<Self>, event: Value) {
        let (is_first, is_full, chunk) = {
            let mut tracker = lock(&self.tracker);
            (tracker.log(event), tracker.unsent.bytes > MAX_UNSENT, tracker.unsent.chunks_sent)
        };
        if let Some(lease) = self.lease.as_ref().filter(|_| is_full) {
            let _ = detached(lease, self.clone().write_events(chunk)).await;
        } else if is_first {
            let writer = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                if writer.upgrade()?.has_had_a_reader() {
                    tokio::time::sleep(LINGER_WHEN_READ - LINGER).await;
                }
                writer.upgrade()?.write_events(chunk).await.ok()
            });
        }
    }

    fn has_had_a_reader(&self) -> bool {
        lock(&self.tracker).unsent.tail.as_ref().is_some_and(|tail| tail.has_had_a_reader())
    }

    /// Writes nothing else, since a result must not be stored before its time.
    async fn write_events(self: Arc<Self>, chunk: u64) -> Result<(), Error> {
        let Some(lease) = self.lease.as_ref() else { return Ok(()) };
        let mut turn = self.turn().await;
        // A commit has taken that chunk along. The events since have their own time to wait.
        if lock(&self.tracker).unsent.chunks_sent != chunk {
            return Ok(());
        }
        let batch = self
            .tracked(Batch { needs_no_sync: true, ..Batch::default() })
            .map_err(|error| lease.fail(error))?;
        if batch.rows.is_empty() || lease.is_released() {
            return Ok(());
        }
        send(&mut turn, lease, batch, false).await.map(drop)
    }
}
