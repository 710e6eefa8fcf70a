//! Clears away old events and idle threads.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::run::{Entry, Needs, Wake};
use crate::store::clock_and_rng::random_id;
use crate::store::contract::{Acquire, Status, ThreadInfo};
use crate::store::rows::{Row, RowChanges};

const PAGE: usize = 128;

fn is_spent(info: &ThreadInfo, until: u64) -> bool {
    info.steps.is_empty() || info.status == Status::Done && info.updated_at <= until
}

impl Threads {
    /// Drops the graph's chunks of events that were stored by this time. An empty row takes the
    /// place of each thread's last, so that a reader learns that it has missed something.
    pub(super) async fn drop_events(&self, graph: &str, until: u64) -> Result<(), Error> {
        loop {
            let page = self.listed(List::Events(graph), None, until, PAGE).await?;
            let mut last_of = BTreeMap::<&str, &Row>::new();
            for chunk in &page {
                let last = last_of.entry(&chunk.thread).or_insert(chunk);
                *last = if last.key < chunk.key { chunk } else { last };
            }
            for (thread, last) in last_of {
                let mut changes = RowChanges::default();
                changes.expect(&last.key, Some(last));
                changes.remove.push(keys::EVENTS.into()..last.key.clone());
                changes.set(&last.key, &(), None)?;
                self.journal(thread).change(changes).await?;
            }
            if page.len() < PAGE {
                return Ok(());
            }
        }
    }

    /// Deletes the graph's threads that have had nothing to do since this time.
    pub(super) async fn delete_idle(&self, graph: &str, until: u64) -> Result<(), Error> {
        let mut after = (0, String::new());
        loop {
            let page =
                self.listed(List::Idle(graph), Some((after.0, &after.1)), until, PAGE).await?;
            for row in &page {
                match self.journal(&row.thread).delete_if_idle(row, until).await {
                    Err(Error::Busy { .. } | Error::LeaseLost { .. }) => {}
                    Err(error) if error.is_unreadable() => {
                        tracing::warn!(%error, "an idle thread stays")
                    }
                    deleted => deleted?,
                }
            }
            let Some(last) = page.last().filter(|_| page.len() == PAGE) else { return Ok(()) };
            after = (last.rank(), last.thread.clone());
        }
    }
}

impl Journal {
    /// Deletes the thread if its last run ended by this time, in milliseconds since the Unix epoch,
    /// and nothing waits on it. A run, a request or a schedule that comes meanwhile keeps it.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a call holds the thread.
    pub async fn delete_if_done_by(&self, until: u64) -> Result<(), Error> {
        let read = RunRows::read(self, &Needs { queue: true, ..Needs::default() }).await?;
        if read.runs.current.is_some() || !read.runs.queue.is_empty() || read.has_schedules() {
            return Ok(());
        }
        let (holding, info) =
            self.hold(Acquire { create: Some(random_id()), ..Acquire::default() }).await?;
        if !is_spent(&info, until) {
            return holding.end(Ok(())).await;
        }
        self.threads.recent.take(&self.id);
        let deletion = RowChanges { deletes_thread: true, ..read.unless_changed([Entry::Last]) };
        let deleted = holding.lease.change(deletion).await;
        holding.end(deleted.map(drop)).await
    }

    /// The lease keeps direct calls out, and a request or a signal would have changed `idle`.
    async fn delete_if_idle(&self, idle: &Row, until: u64) -> Result<(), Error> {
        let (holding, info) =
            self.hold(Acquire { create: Some(random_id()), ..Acquire::default() }).await?;
        if !is_spent(&info, until) {
            let woken = self.apply_under(Some(&holding.lease), &Wake).await;
            return holding.end(woken).await;
        }
        self.threads.recent.take(&self.id);
        let mut deletion = RowChanges::deletion();
        deletion.expect(keys::DUE, Some(idle));
        let deleted = holding.lease.change(deletion).await;
        holding.end(deleted.map(drop)).await
    }
}
