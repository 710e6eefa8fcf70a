//! Decides what a thread needs next, from what the store has.

use super::schedule::Schedule;
use crate::error::Error;
use crate::journal::row_keys as keys;
use crate::journal::run_queue::{CancelRequest, Last, RunQueue};
use crate::journal::runs::{RunInfo, RunStatus, WhenBusy};
use crate::journal::thread::Journal;
use crate::session::abandon::Abandonment;
use crate::store::contract::{Status, ThreadInfo};
use crate::store::rows::{Row, RowChanges};

/// A thread as a worker finds it.
pub(super) struct ThreadSnapshot {
    pub run_queue: RunQueue,
    /// The default, with no steps, if it has yet to take an input.
    pub info: ThreadInfo,
    pub now: u64,
}

#[allow(clippy::large_enum_variant, reason = "a dispatch makes one, and never stores it")]
pub(super) enum NextAction {
    /// Nothing, before this time if there is one.
    Wait(Option<u64>),
    /// Nothing, and nothing is unfinished.
    Idle,
    Begin(RunInfo),
    Resume(RunInfo),
    /// `waiting` is the request that this makes way for.
    Abandon {
        run: RunInfo,
        waiting: Option<RunInfo>,
        how: Abandonment,
    },
    /// Its unfinished run was begun directly, and is in the way of this request or of a schedule.
    Adopt(Option<RunInfo>),
    /// A call that knew nothing of the run's rows has finished it.
    Close(RunInfo),
    Fire(Schedule),
}

impl NextAction {
    /// The run that fails if the action does.
    pub fn subject(&self) -> Option<&RunInfo> {
        match self {
            Self::Begin(run) | Self::Resume(run) | Self::Close(run) => Some(run),
            Self::Abandon { run, waiting, .. } => waiting.as_ref().or(Some(run)),
            Self::Adopt(waiting) => waiting.as_ref(),
            Self::Wait(_) | Self::Idle | Self::Fire(_) => None,
        }
    }
}

impl ThreadSnapshot {
    /// Reads the run queue before the thread's status. Later writes are conditional on the queue's
    /// rows, so the status that they rely on is no older than those rows.
    pub async fn read(journal: &Journal) -> Result<Self, Error> {
        let run_queue = RunQueue::read(journal).await?;
        let info = journal.store()?.thread(journal.id()).await.map_err(Error::store)?;
        Ok(Self {
            run_queue,
            info: info.unwrap_or_default(),
            now: journal.threads.clock_and_rng.now(),
        })
    }

    pub fn is_halted(&self, run: u64) -> Result<bool, Error> {
        Ok(self.run_queue.cancel_time_of(run)?.is_some_and(|at| at <= self.now))
    }

    /// The action, and the name of the graph whose workers are to take it.
    pub async fn plan(&self, journal: &Journal) -> Result<(NextAction, String), Error> {
        let next = self.next_action(journal).await?;
        let graph = match &next {
            NextAction::Fire(schedule) => Some(schedule.graph.clone()),
            _ => {
                next.subject().or(self.run_queue.current.as_ref()).and_then(|run| run.graph.clone())
            }
        };
        let last = self.run_queue.row(keys::LAST).map(Row::value::<Last>).transpose()?;
        Ok((next, graph.or(last.map(|last| last.graph)).unwrap_or_default()))
    }

    async fn next_action(&self, journal: &Journal) -> Result<NextAction, Error> {
        let is_unfinished = self.info.status != Status::Done && !self.info.steps.is_empty();
        let Some(run) = self.run_queue.current.clone().filter(|run| run.graph.is_some()) else {
            return Ok(match self.next_request()? {
                NextAction::Begin(request) if is_unfinished => NextAction::Adopt(Some(request)),
                NextAction::Fire(_) if is_unfinished => NextAction::Adopt(None),
                NextAction::Idle if is_unfinished => NextAction::Wait(None),
                next => next,
            });
        };
        let rivals = self
            .run_queue
            .queue
            .iter()
            .filter(|next| next.segments.displaces && run.segments.is_stopped());
        let displaced_at = match rivals.map(|next| next.not_before.unwrap_or(0)).min() {
            Some(_) if journal.has_unused_approval().await? => None,
            at => at,
        };
        let cancel = self
            .run_queue
            .cancel_time_of(run.id)?
            .into_iter()
            .chain(displaced_at)
            .chain(run.deadline)
            .min();
        Ok(match (run.status, &run.pause) {
            _ if !is_unfinished => NextAction::Close(run),
            _ if self.is_halted(run.id)? => self.abandon(run, RowChanges::default())?,
            (RunStatus::Running, _) => NextAction::Resume(run),
            _ if run.deadline.is_some_and(|at| at <= self.now) => {
                let how = Abandonment { is_overdue: true, ..Abandonment::default() };
                NextAction::Abandon { run, waiting: None, how }
            }
            (RunStatus::Paused, Some(pause)) if journal.can_end(pause).await? => {
                NextAction::Resume(run)
            }
            _ if displaced_at.is_some_and(|at| at <= self.now) => {
                // An approval that comes meanwhile makes the thread due, and then the run stays.
                self.abandon(run, self.run_queue.unless_changed(&[keys::DUE]))?
            }
            (RunStatus::Failed, _) => match self.next_request()? {
                NextAction::Begin(_) => self.abandon(run, RowChanges::default())?,
                NextAction::Idle => NextAction::Wait(None),
                next => next,
            },
            (_, Some(pause)) if !pause.breakpoints.is_empty() => NextAction::Wait(cancel),
            (_, pause) => {
                NextAction::Wait(pause.iter().filter_map(|p| p.wakes_at).chain(cancel).min())
            }
        })
    }

    fn ready(&self) -> impl Iterator<Item = &RunInfo> {
        self.run_queue.queue.iter().filter(|run| run.is_ready(self.now))
    }

    fn abandon(&self, run: RunInfo, conditions: RowChanges) -> Result<NextAction, Error> {
        let rollback = self.ready().find(|request| request.when_busy == WhenBusy::RollBack);
        let order = self
            .run_queue
            .row(&keys::numbered(keys::CANCEL_REQUESTS, run.id))
            .map(Row::value)
            .transpose()?;
        let back_to = match (rollback, order) {
            (Some(request), _) if !request.segments.displaces => Some(0),
            (Some(_), _) | (_, Some(CancelRequest::RollBack(_))) => run.segments.floor(),
            _ => None,
        };
        let waiting = rollback.or(self.ready().next()).cloned();
        Ok(NextAction::Abandon {
            run,
            waiting,
            how: Abandonment { back_to, is_overdue: false, conditions },
        })
    }

    /// What the thread would do if it had no unfinished run.
    fn next_request(&self) -> Result<NextAction, Error> {
        if let Some(run) = self.ready().next() {
            let is_held_up = run.status == RunStatus::SetAside;
            return Ok(if is_held_up {
                NextAction::Wait(None)
            } else {
                NextAction::Begin(run.clone())
            });
        }
        let schedules = self.run_queue.under(keys::SCHEDULES).map(Row::value::<Schedule>);
        let mut schedules = schedules.collect::<Result<Vec<_>, _>>()?;
        schedules.retain(|schedule| schedule.next_at.is_some());
        let first = schedules.into_iter().min_by_key(|schedule| schedule.next_at);
        let times = self.run_queue.queue.iter().filter_map(|run| run.not_before);
        Ok(match (times.chain(first.as_ref().and_then(|first| first.next_at)).min(), first) {
            (Some(at), Some(first)) if at <= self.now => NextAction::Fire(first),
            (Some(at), _) => NextAction::Wait(Some(at)),
            (None, _) => NextAction::Idle,
        })
    }
}
