//! What is stored of a thread's runs, as a command sees it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::cancel::CancelRequest;
use super::command::Entry;
use super::request::Keyed;
use super::resume::Receipt;
use super::schedule::Schedule;
use super::state::Run;
use super::take::Claim;
use crate::error::Error;
use crate::open_step::Question;

#[derive(Clone, Default)]
pub(crate) struct ThreadRuns {
    pub thread: String,
    /// The run that has begun and is not over.
    pub current: Option<Run>,
    pub last: Option<Last>,
    /// Each with when it takes effect.
    pub cancels: Vec<(CancelRequest, u64)>,
    /// With when to check on it.
    pub claim: Option<(Claim, u64)>,
    /// From when a worker should look at the thread.
    pub due: Option<u64>,

    // A command has the rest only if it says so in its `Needs`.
    /// In the order of their ids.
    pub queue: Vec<Run>,
    /// One that is damaged holds up only what needs it.
    pub schedules: Vec<Result<Schedule, Error>>,
    pub standing: Standing,
    /// Whether something has come that ends the current run's pause.
    pub pause_can_end: bool,
    /// Whether someone has approved a call that has not begun, and still may.
    pub has_unused_approval: bool,
    pub queued_of_graph: usize,
    /// The run that the command names, by its id, its key or its receipt.
    pub named: Option<Run>,
    pub named_has_input: bool,
    /// By id, with the approvals that they have gathered.
    pub questions: HashMap<String, Question>,
    /// The digest of the value that the signal was sent with before.
    pub signal_digest: Option<String>,
    pub keyed: Option<Keyed>,
    pub receipt: Option<Receipt>,
}

/// What the thread itself says.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// The steps that it has are those from the first up to the next.
    pub first_step: u64,
    pub next_step: u64,
    pub is_unfinished: bool,
    /// Whether its unfinished work ended in an error.
    pub has_failed: bool,
    pub is_held: bool,
}

/// The thread's latest request. Each new one rests on this, which puts them in order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Last {
    pub id: u64,
    pub graph: String,
    /// The digest of its caller's name, by which workers are shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

impl ThreadRuns {
    /// The run with this id, if it is not over, and the entry that says so.
    pub(super) fn unfinished(&self, id: u64) -> Option<(&Run, Entry<'static>)> {
        let run = self.current.iter().chain(&self.queue).find(|run| run.id == id)?;
        Some((run, if run.has_begun() { Entry::Current } else { Entry::Queued(id) }))
    }

    pub(super) fn named(&self, id: u64) -> Result<&Run, Error> {
        self.named.as_ref().ok_or_else(|| Error::no_run(&self.thread, id))
    }

    /// The requests whose time has come.
    pub(super) fn ready(&self, now: u64) -> impl Iterator<Item = &Run> {
        self.queue.iter().filter(move |run| run.not_before.is_none_or(|at| at <= now))
    }

    /// From when this run is to be stopped, if it is.
    pub(super) fn cancel_time_of(&self, run: u64) -> Option<u64> {
        self.cancels.iter().filter(|(cancel, _)| cancel.stops(run)).map(|(_, at)| *at).min()
    }

    /// The step that a rollback of the current run goes back to at most, if one has been ordered.
    pub fn ordered_rollback(&self) -> Option<u64> {
        let run = self.current.as_ref()?;
        self.cancels.iter().find(|(cancel, _)| *cancel == CancelRequest::RollBack(run.id))?;
        run.segments.floor()
    }

    pub fn is_cancelled(&self, run: u64, now: u64) -> bool {
        self.cancel_time_of(run).is_some_and(|at| at <= now)
    }
}
