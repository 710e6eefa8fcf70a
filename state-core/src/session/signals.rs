//! Moves a signal from the thread into the record of the task that waits for it.

use std::sync::Arc;

use serde_json::json;

use super::writer::{StepWriter, detached, send};
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::signals::returned;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::WorkId;
use crate::run::Signal;
use crate::store::contract::Batch;

impl StepWriter {
    pub fn journal(&self) -> Option<Journal> {
        let lease = self.lease.as_ref()?;
        let mut threads = Threads::from(lease.store.clone());
        threads.clock_and_rng = self.clock_and_rng.clone();
        Some(threads.journal(&lease.thread))
    }

    /// Records the next signal of this name as the result of `work`, if there is one and the node
    /// still listens for it. Those before it that fit no wait go into the history.
    pub async fn take_signal(self: &Arc<Self>, work: WorkId, name: String) -> Result<(), Error> {
        let Some((lease, journal)) = self.lease.clone().zip(self.journal()) else { return Ok(()) };
        let writer = self.clone();
        detached(&lease.clone(), async move {
            writer.put_back_signals().await?;
            if journal.next_signal(&name).await?.is_none() || !writer.open().is_listening(&work) {
                return Ok(());
            }
            // A staged migration must be stored before any of the new code's records.
            writer.open().acted_outside();
            writer.write(Batch::default()).await?;
            writer.record_signal(&lease, &journal, &work, &name).await
        })
        .await
    }

    /// Gives the thread back the signals that were taken by waits which have since lost.
    pub(super) async fn put_back_signals(&self) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        // A write that is under way may be recording a signal for such a wait.
        drop(self.turn().await);
        if !self.open().has_lost_signals() {
            return Ok(());
        }
        // A staged migration has a copy of each record. Stored later, it would bring back one that is
        // removed here, and its signal would be taken twice.
        self.open().acted_outside();
        self.write(Batch::default()).await?;
        let mut turn = self.turn().await;
        let (notes, lost) = self.open().take_lost_signals();
        if lost.is_empty() {
            return Ok(());
        }
        let notes = notes.into_iter().map(|key| (key, None)).collect();
        let mut batch = Batch { notes, ..Batch::default() };
        batch.rows.put = returned(lost).map_err(|error| lease.fail(error))?;
        send(&mut turn, lease, batch, false).await.map(drop)
    }

    async fn record_signal(
        &self,
        lease: &Arc<Lease>,
        journal: &Journal,
        work: &WorkId,
        name: &str,
    ) -> Result<(), Error> {
        let (mut turn, mut refused) = (self.turn().await, None);
        while self.open().replay(work)?.is_none() {
            let Some(row) = journal.next_signal(name).await? else { break };
            // If no other task has taken it, what refused the write was this attempt's fence.
            if refused.replace(row.clone()).is_some_and(|before| before == row) {
                return Err(lease.lost());
            }
            let signal: Signal = row.value()?;
            let Some(fits) = self.open().offer(work, &signal.value, signal.at) else { break };
            let (key, bytes) = match fits {
                Ok(()) => work.sealed(&row.key, json!(signal))?,
                Err(reason) => {
                    let Signal { name, id, value, .. } = signal;
                    tracing::warn!(
                        thread = journal.id,
                        name,
                        id,
                        "a signal of another type is skipped"
                    );
                    work.skipping(name, id, value, reason)?
                }
            };
            let mut batch =
                Batch { notes: vec![(key.clone(), Some(bytes.clone()))], ..Batch::default() };
            batch.rows.expect(&row.key, Some(&row));
            batch.rows.unset(&row.key);
            if send(&mut turn, lease, batch, true).await? {
                self.open().load_note(key, bytes);
            }
        }
        Ok(())
    }

    /// Reads which of the signals that tasks wait for have come.
    pub async fn refresh_signals(&self) -> Result<(), Error> {
        let Some(journal) = self.journal() else { return Ok(()) };
        self.put_back_signals().await?;
        let _turn = self.turn().await;
        let awaited = self.open().awaited_signals()?;
        let found = journal.signals_among(awaited).await?;
        self.open().signals = found;
        Ok(())
    }
}
