//! What a thread has to do next: its current run, its queue, and the orders to stop.

use serde::{Deserialize, Serialize};

use super::row_keys::{self as keys, List};
use super::runs::RunInfo;
use super::thread::Journal;
use crate::error::Error;
use crate::schema::json::derive_id;
use crate::store::rows::{Row, RowChanges};

/// The rows as they were at one moment.
pub(crate) struct RunQueue {
    rows: Vec<Row>,
    /// The run that has begun and is not over.
    pub current: Option<RunInfo>,
    /// In the order of their ids.
    pub queue: Vec<RunInfo>,
}

/// The thread's latest request. Each new one expects this row, which puts them in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Last {
    pub id: u64,
    pub graph: String,
    /// The digest of its caller's name, by which workers are shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

/// An order to stop the current run. Its row's rank says from when.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CancelRequest {
    /// If it is this one.
    Cancel(u64),
    /// The same, and its last segment is rolled back.
    RollBack(u64),
    /// Whichever it is, until this one begins.
    MakeWayFor(u64),
}

impl CancelRequest {
    pub fn stops(&self, run: u64) -> bool {
        match *self {
            Self::Cancel(id) | Self::RollBack(id) => id == run,
            Self::MakeWayFor(id) => id != run,
        }
    }

    pub fn add_to(&self, changes: &mut RowChanges, at: u64) -> Result<(), Error> {
        let (Self::Cancel(id) | Self::RollBack(id) | Self::MakeWayFor(id)) = *self;
        changes.topics.push(List::CancelRequests.name());
        changes.set(
            &keys::numbered(keys::CANCEL_REQUESTS, id),
            self,
            Some((List::CancelRequests, at)),
        )
    }
}

impl RunQueue {
    pub async fn read(journal: &Journal) -> Result<Self, Error> {
        let rows = journal.rows(keys::under(keys::RUN_QUEUE), usize::MAX).await?;
        let mut run_queue = Self { rows, current: None, queue: Vec::new() };
        run_queue.current = run_queue.row(keys::CURRENT).map(Row::value).transpose()?;
        run_queue.queue =
            run_queue.under(keys::QUEUED).map(Row::value).collect::<Result<_, _>>()?;
        Ok(run_queue)
    }

    pub fn row(&self, key: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.key == key)
    }

    pub fn under(&self, prefix: &str) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.key.starts_with(prefix))
    }

    /// Changes that are made only if these rows are still as they were read.
    pub fn unless_changed(&self, keys: &[&str]) -> RowChanges {
        let mut changes = RowChanges::default();
        keys.iter().for_each(|key| changes.expect(key, self.row(key)));
        changes
    }

    /// The run with this id, if it is not over, with changes that expect it to be as it is.
    pub fn unfinished(&self, id: u64) -> Option<(RunInfo, RowChanges)> {
        let run = self.current.iter().chain(&self.queue).find(|run| run.id == id)?;
        let key = if run.has_begun() { keys::CURRENT } else { &keys::numbered(keys::QUEUED, id) };
        Some((run.clone(), self.unless_changed(&[key])))
    }

    /// From when this run is to be stopped, if it is.
    pub fn cancel_time_of(&self, run: u64) -> Result<Option<u64>, Error> {
        let mut times = Vec::new();
        for row in self.under(keys::CANCEL_REQUESTS) {
            times.extend(row.value::<CancelRequest>()?.stops(run).then(|| row.rank()));
        }
        Ok(times.into_iter().min())
    }

    /// Changes that make `run` the thread's latest request, under an id that follows all before it.
    pub fn admit(
        &self,
        run: &mut RunInfo,
        graph: &str,
        caller: Option<&str>,
        now: u64,
    ) -> Result<RowChanges, Error> {
        let last = self.row(keys::LAST).map(Row::value::<Last>).transpose()?;
        let next = last.map_or(Some(0), |last| last.id.checked_add(1)).ok_or_else(|| {
            Error::damaged(
                format_args!("thread {:?}", run.thread),
                "its last run has an impossible id",
            )
        })?;
        run.id = run.id.max(next);
        run.graph = Some(graph.into());
        let mut changes = self.unless_changed(&[keys::LAST]);
        let caller = caller.map(|name| derive_id(&[name]));
        changes.set(keys::LAST, &Last { id: run.id, graph: graph.into(), caller }, None)?;
        // A thread that is sent request after request must not lose its place in the line.
        let is_due =
            |row: &&Row| row.list.as_ref().is_some_and(|on| on.0 == List::Due(graph).name());
        changes.wake(graph, self.row(keys::DUE).filter(is_due).map_or(now, Row::rank).min(now))?;
        Ok(changes)
    }
}

impl Journal {
    /// Changes that have a worker look at the thread, if it is one that workers run.
    pub(crate) async fn waking(&self) -> Result<RowChanges, Error> {
        let (mut changes, at) = (RowChanges::default(), self.threads.clock_and_rng.now());
        match self.row(keys::LAST).await? {
            Some(last) => changes.wake(&last.value::<Last>()?.graph, at)?,
            None => changes.expect(keys::LAST, None),
        }
        Ok(changes)
    }
}
