//! Decides what a thread needs next.

use super::cancel::CancelRequest;
use super::command::Entry;
use super::info::WhenBusy;
use super::schedule::Schedule;
use super::state::{Run, RunState};
use super::thread_runs::ThreadRuns;
use crate::error::Error;

#[derive(Clone, Copy)]
pub(crate) enum NextAction<'a> {
    /// Nothing, before this time if there is one.
    Wait(Option<u64>),
    /// Nothing, and nothing is unfinished.
    Idle,
    Begin(&'a Run),
    Resume(&'a Run),
    /// It fails as cancelled, and its thread stays as it is.
    Stop(&'a Run),
    /// `waiting` is the request that this makes way for.
    Abandon {
        run: &'a Run,
        waiting: Option<&'a Run>,
        how: Abandonment,
    },
    /// Its unfinished run was begun directly, and is in the way of this request or of a schedule.
    Adopt(Option<&'a Run>),
    Fire(&'a Schedule),
}

/// How a run is given up. By default it is cancelled, and its steps stay.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abandonment {
    /// Rolls its steps back, but none before this one.
    pub back_to: Option<u64>,
    pub is_overdue: bool,
    /// It is given up only if this is still as it was read.
    pub rests_on: Option<Entry<'static>>,
}

impl<'a> NextAction<'a> {
    /// The run that fails if the action does.
    pub fn subject(self) -> Option<&'a Run> {
        match self {
            Self::Begin(run) | Self::Resume(run) | Self::Stop(run) => Some(run),
            Self::Abandon { run, waiting, .. } => waiting.or(Some(run)),
            Self::Adopt(waiting) => waiting,
            Self::Wait(_) | Self::Idle | Self::Fire(_) => None,
        }
    }
}

impl ThreadRuns {
    /// The action, and the name of the graph whose workers are to take it.
    pub fn plan(&self, now: u64) -> Result<(NextAction<'_>, &str), Error> {
        let next = match self.current.as_ref().filter(|run| run.graph.is_some()) {
            Some(run) => self.go_on_with(run, now)?,
            None => match (self.next_request(now)?, self.standing.is_unfinished) {
                (NextAction::Begin(request), true) => NextAction::Adopt(Some(request)),
                (NextAction::Fire(_), true) => NextAction::Adopt(None),
                (NextAction::Idle, true) => NextAction::Wait(None),
                (next, _) => next,
            },
        };
        let graph = match next {
            NextAction::Fire(schedule) => Some(&schedule.graph),
            _ => next.subject().or(self.current.as_ref()).and_then(|run| run.graph.as_ref()),
        };
        let graph = graph.or(self.last.as_ref().map(|last| &last.graph));
        Ok((next, graph.map_or("", String::as_str)))
    }

    /// From when a waiting request takes the place of the current run, which has stopped.
    pub fn displacement_time(&self) -> Option<u64> {
        self.current.as_ref().filter(|run| run.segments.is_stopped())?;
        let rivals = self.queue.iter().filter(|request| request.segments.displaces);
        rivals.map(|request| request.not_before.unwrap_or(0)).min()
    }

    fn go_on_with<'a>(&'a self, run: &'a Run, now: u64) -> Result<NextAction<'a>, Error> {
        let displaced_at = self.displacement_time().filter(|_| !self.has_unused_approval);
        let wait = |times: &[Option<u64>]| {
            let ends = [self.cancel_time_of(run.id), displaced_at];
            NextAction::Wait(ends.iter().chain(times).flatten().copied().min())
        };
        Ok(match &run.state {
            _ if self.cancels.iter().any(|(is, _)| *is == CancelRequest::Stop(run.id)) => {
                NextAction::Stop(run)
            }
            _ if self.is_cancelled(run.id, now) => self.abandon(run, None, now),
            RunState::Running { .. } => NextAction::Resume(run),
            RunState::Paused { deadline: Some(deadline), .. } if *deadline <= now => {
                let how = Abandonment { is_overdue: true, ..Abandonment::default() };
                NextAction::Abandon { run, waiting: None, how }
            }
            RunState::Paused { .. } if self.pause_can_end => NextAction::Resume(run),
            // An approval that comes meanwhile makes the thread due, and then the run stays.
            _ if displaced_at.is_some_and(|at| at <= now) => {
                self.abandon(run, Some(Entry::Due), now)
            }
            RunState::Failed(_) => match self.next_request(now)? {
                NextAction::Begin(_) => self.abandon(run, None, now),
                NextAction::Idle => NextAction::Wait(None),
                next => next,
            },
            RunState::Paused { pause, deadline, .. } => {
                wait(&[pause.as_ref().and_then(|pause| pause.ends_at()), *deadline])
            }
            _ => wait(&[]),
        })
    }

    fn abandon<'a>(
        &'a self,
        run: &'a Run,
        rests_on: Option<Entry<'static>>,
        now: u64,
    ) -> NextAction<'a> {
        let rollback = self.ready(now).find(|request| request.when_busy == WhenBusy::RollBack);
        let back_to = match rollback {
            Some(request) if !request.segments.displaces => Some(0),
            Some(_) => run.segments.floor(),
            None => self.ordered_rollback(),
        };
        let how = Abandonment { back_to, is_overdue: false, rests_on };
        NextAction::Abandon { run, waiting: rollback.or(self.ready(now).next()), how }
    }

    /// What the thread would do if it had no unfinished run.
    fn next_request(&self, now: u64) -> Result<NextAction<'_>, Error> {
        match self.ready(now).next() {
            Some(Run { state: RunState::SetAside(_), .. }) => return Ok(NextAction::Wait(None)),
            Some(run) => return Ok(NextAction::Begin(run)),
            None => {}
        }
        let schedules = self.schedules.iter().map(|read| read.as_ref().map_err(Error::clone));
        let mut schedules = schedules.collect::<Result<Vec<_>, _>>()?;
        schedules.retain(|schedule| schedule.next_at.is_some());
        let first = schedules.into_iter().min_by_key(|schedule| schedule.next_at);
        let times = self.queue.iter().filter_map(|run| run.not_before);
        Ok(match (times.chain(first.and_then(|first| first.next_at)).min(), first) {
            (Some(at), Some(first)) if at <= now => NextAction::Fire(first),
            (Some(at), _) => NextAction::Wait(Some(at)),
            (None, _) => NextAction::Idle,
        })
    }
}
