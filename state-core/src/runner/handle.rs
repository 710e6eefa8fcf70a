//! One run, from any process.

use super::events::RunEvents;
use super::reader::{EventReader, Position};
use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::run::{
    Abandonment, Cancel, CancelRequest, Needs, Retry, RunInfo, RunState, RunStatus, Segment,
};
use crate::schema::stored::{Stored, decode_state};
use crate::session::leave::Outcome;
use crate::store::contract::Acquire;
use crate::store::rows::{Row, RowChanges};

/// A run that was [submitted](crate::Queue::submit). Dropping the handle does not stop it, and
/// [`Journal::run_handle`] makes another from the run's id.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{EventKind, Queue, RunStatus, Worker};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let threads = Threads::in_memory();
/// tokio::spawn(Worker::new(&threads).graph("refunds", refunds()).run(std::future::pending()));
/// let queue = Queue::<Refund>::new(&threads, "refunds");
/// let id = queue.submit("order-7", refund::Cents(240)).await?.id();
///
/// // In any process:
/// let run = threads.journal("order-7").run_handle(id);
/// let asked = &run.outcome::<Refund>().await?.paused().unwrap().questions[0];
/// assert_eq!(threads.runs(RunStatus::Paused, None, 10).await?[0].thread, "order-7");
/// run.thread().answer(&asked.id, &asked.digest, Answer::approve("ana")).await?;
/// assert_eq!(run.result::<Refund>().await?.log[1], "paid 240");
/// assert_eq!(run.info().await?.status, RunStatus::Done);
///
/// // A reader that loses its connection rejoins after the last position that it saw.
/// let (position, _first) = run.events(None).next().await.unwrap()?;
/// assert_ne!(run.events(Some(position)).next().await.unwrap()?.0, position);
///
/// let next = queue.submit("order-7", refund::Cents(900)).await?;
/// next.cancel().await?;
/// assert!(next.result::<Refund>().await.is_err());
/// assert!(next.resume().await.is_err(), "unlike a failed run, a cancelled one is over");
/// assert_eq!(run.thread().runs(None, 10).await?.len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RunHandle {
    journal: Journal,
    id: u64,
}

/// What a thread has under way and waiting. See [`Journal::run_queue`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunQueue {
    /// The name of the graph that its current run, or else its latest request, was submitted to.
    pub graph: Option<String>,
    /// The run that has begun and is not over.
    pub current: Option<RunInfo>,
    /// The requests that wait, oldest first.
    pub queue: Vec<RunInfo>,
}

impl Journal {
    /// Its runs that are not over, as they were at one moment.
    pub async fn run_queue(&self) -> Result<RunQueue, Error> {
        let runs = RunRows::read(self, &Needs { queue: true, ..Needs::default() }).await?.runs;
        let submitted = runs.current.as_ref().filter(|run| !run.is_direct());
        Ok(RunQueue {
            graph: submitted.and_then(|run| run.graph.clone()).or(runs.last.map(|last| last.graph)),
            current: runs.current.map(RunInfo::from),
            queue: runs.queue.into_iter().map(RunInfo::from).collect(),
        })
    }

    /// The run of this thread that has this id.
    pub fn run_handle(&self, id: u64) -> RunHandle {
        RunHandle { journal: self.clone(), id }
    }

    /// Up to `limit` of its runs, oldest first, from after `after`.
    pub async fn runs(&self, after: Option<u64>, limit: usize) -> Result<Vec<RunInfo>, Error> {
        let mut range = keys::under(keys::RUNS);
        range.start =
            after.map_or(range.start, |id| keys::only(&keys::numbered(keys::RUNS, id)).end);
        self.rows(range, limit).await?.iter().map(Row::value).collect()
    }

    /// The segment that the request or the resume with this key has begun or joined, if there was one.
    ///
    /// # Errors
    ///
    /// [`Error::KeyReused`] if that had another [fingerprint](crate::Submission::fingerprint).
    pub async fn segment_with_key(
        &self,
        key: &str,
        fingerprint: &str,
    ) -> Result<Option<Segment>, Error> {
        let needs = Needs { key: Some(key), ..Needs::default() };
        let runs = RunRows::read(self, &needs).await?.runs;
        let (run, number, first) =
            match (runs.keyed.as_ref().and(runs.named.as_ref()), runs.resumed()) {
                (Some(run), _) => (run, 0, run.segments.fingerprint()),
                (_, Some((receipt, run))) => (run, receipt.segment, receipt.fingerprint.as_deref()),
                (None, None) => return Ok(None),
            };
        match first == Some(fingerprint) {
            true => Ok(Some(Segment { run: run.clone().into(), number })),
            false => Err(Error::KeyReused { thread: self.id.clone(), key: key.into() }),
        }
    }

    /// The last `limit` of its [`runs`](Self::runs), newest first.
    pub async fn latest_runs(&self, limit: usize) -> Result<Vec<RunInfo>, Error> {
        let rows = self.store()?.last_rows(self.id.clone(), keys::under(keys::RUNS), limit).await;
        rows.map_err(Error::store)?.iter().map(Row::value).collect()
    }
}

impl Threads {
    /// Up to `limit` runs of all threads that have this status, oldest first, from after `after`.
    pub async fn runs(
        &self,
        status: RunStatus,
        after: Option<&RunInfo>,
        limit: usize,
    ) -> Result<Vec<RunInfo>, Error> {
        let after = after.map(|run| (run.id, &*run.thread));
        let rows = self.listed(List::Runs(status), after, u64::MAX, limit).await?;
        rows.iter().map(Row::value).collect()
    }
}

impl RunHandle {
    /// The run's id within its thread.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its thread, for answers, signals and history.
    pub fn thread(&self) -> &Journal {
        &self.journal
    }

    /// Where it stands now.
    pub async fn info(&self) -> Result<RunInfo, Error> {
        self.journal.run_info(self.id).await
    }

    /// Waits until it ends, or pauses for something that has not come.
    ///
    /// # Errors
    ///
    /// The run's own, if it failed, was cancelled or was set aside.
    pub async fn outcome<S: Stored>(&self) -> Result<Outcome<S>, Error> {
        let look = || async { self.journal.outcome_of(&self.info().await?).await };
        match self.journal.until(look).await? {
            Outcome::Done(step) => self.state_at(step).await.map(Outcome::Done),
            Outcome::Paused(pause) => Ok(Outcome::Paused(pause)),
        }
    }

    /// As [`outcome`](Self::outcome), but it waits through pauses, and yields the state that this
    /// run left.
    pub async fn result<S: Stored>(&self) -> Result<S, Error> {
        let mut watch = self.journal.watch();
        loop {
            let run = self.info().await?;
            run.failure().map_or(Ok(()), Err)?;
            if run.status == RunStatus::Done {
                return self.state_at(run.steps.end.saturating_sub(1)).await;
            }
            watch.announced().await;
        }
    }

    /// Its events after this position, or all from its start.
    pub fn events(&self, after: Option<Position>) -> RunEvents {
        RunEvents::new(self.reader(after))
    }

    /// Reads the same a page at a time, with whole commits.
    pub fn reader(&self, after: Option<Position>) -> EventReader {
        EventReader::new(&self.journal, self.id, after.unwrap_or_default())
    }

    /// Asks it to stop, unless it is over. Its running nodes are dropped, and it is then
    /// [abandoned](Journal::abandon), so the thread takes its next input.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] for a run that its caller is driving, which only that caller can stop.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.request_cancel(CancelRequest::Cancel(self.id), None).await.map(drop)
    }

    /// Cancels it unless the [segment](Segment) with this number has ended, and says whether it did.
    /// So a client that gives up on one segment never ends the next.
    pub async fn cancel_segment(&self, number: u32) -> Result<bool, Error> {
        self.request_cancel(CancelRequest::Cancel(self.id), Some(number)).await
    }

    /// As [`cancel_segment`](Self::cancel_segment), and that segment's steps are taken out of the state.
    /// If a prune or an erasure has taken the step to go back to, the run fails instead, and says so.
    pub async fn roll_back_segment(&self, number: u32) -> Result<bool, Error> {
        self.request_cancel(CancelRequest::RollBack(self.id), Some(number)).await
    }

    async fn request_cancel(
        &self,
        request: CancelRequest,
        segment: Option<u32>,
    ) -> Result<bool, Error> {
        let Some(run) = self.journal.apply(&Cancel { request, segment }).await? else {
            return Ok(false);
        };
        let back_to = run.segments.floor().filter(|_| request == CancelRequest::RollBack(self.id));
        let is_running = matches!(run.state, RunState::Running { .. });
        match run.graph {
            None => self.abandon(back_to).await?,
            Some(_) if is_running || !run.has_begun() => {}
            // One that is stopped needs no worker for it, unless one has it already.
            Some(_) => match self.abandon(None).await {
                Err(Error::Busy { .. } | Error::LeaseLost { .. }) => {}
                abandoned => abandoned?,
            },
        }
        Ok(true)
    }

    /// Has a worker go on with it: after a failure, after it was set aside, or past a breakpoint.
    /// Finished tasks do not run again.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it is over, as a failed run is once its thread has taken another input.
    pub async fn resume(&self) -> Result<(), Error> {
        self.journal.apply(&Retry(self.id)).await
    }

    async fn abandon(&self, back_to: Option<u64>) -> Result<(), Error> {
        let (holding, info) = self.journal.hold(Acquire::default()).await?;
        let abandoned = async {
            if self.info().await?.is_over {
                return Ok(());
            }
            let (how, conditions) =
                (Abandonment { back_to, ..Abandonment::default() }, RowChanges::default());
            self.journal.abandon_held(holding.lease.clone(), &info, how, conditions).await
        };
        let abandoned = abandoned.await;
        holding.end(abandoned).await
    }

    async fn state_at<S: Stored>(&self, step: u64) -> Result<S, Error> {
        let state = self.journal.image(Some(step)).await?.base.state;
        decode_state(&state).map_err(|changes| Error::misfit(self.journal.id(), changes))
    }
}
