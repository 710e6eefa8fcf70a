//! One run, and the states that it goes through.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::info::{Execution, RunInfo, RunStatus, WhenBusy};
use super::segments::{SegmentStop, Segments};
use crate::error::Error;
use crate::open_step::Pause;

/// It is stored, and shown to users, as a [`RunInfo`], which explains its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "RunInfo", into = "RunInfo")]
pub(crate) struct Run {
    pub thread: String,
    pub id: u64,
    pub graph: Option<String>,
    pub key: Option<String>,
    pub submitted_at: u64,
    pub updated_at: u64,
    pub not_before: Option<u64>,
    pub when_busy: WhenBusy,
    pub steps: Range<u64>,
    pub segments: Segments,
    pub execution: Option<Execution>,
    pub state: RunState,
}

/// A `refusal` says why the last worker had to leave the run to others.
#[derive(Clone, Debug)]
pub(crate) enum RunState {
    Queued {
        refusal: Option<Error>,
    },
    Running {
        refusal: Option<Error>,
    },
    Paused {
        /// `None` if an edit paused it.
        pause: Option<Pause>,
        deadline: Option<u64>,
        refusal: Option<Error>,
    },
    /// It can be resumed.
    Failed(Error),
    SetAside(Error),
    Done,
    /// It has no error if it never began.
    Cancelled(Option<Error>),
    /// It failed, and the thread has left it behind.
    GivenUp(Error),
}

impl RunState {
    pub const RUNNING: Self = Self::Running { refusal: None };
    pub const QUEUED: Self = Self::Queued { refusal: None };

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Done | Self::Cancelled(_) | Self::GivenUp(_))
    }

    pub fn status(&self) -> RunStatus {
        match self {
            Self::Queued { .. } => RunStatus::Queued,
            Self::Running { .. } => RunStatus::Running,
            Self::Paused { .. } => RunStatus::Paused,
            Self::Failed(_) | Self::GivenUp(_) => RunStatus::Failed,
            Self::SetAside(_) => RunStatus::SetAside,
            Self::Done => RunStatus::Done,
            Self::Cancelled(_) => RunStatus::Cancelled,
        }
    }

    pub fn pause(&self) -> Option<&Pause> {
        if let Self::Paused { pause, .. } = self { pause.as_ref() } else { None }
    }
}

impl Run {
    /// The id should come from the real time, so that a thread that is deleted and made again repeats none.
    pub fn new(thread: &str, id: u64, now: u64) -> Self {
        Self {
            thread: thread.into(),
            id,
            graph: None,
            key: None,
            submitted_at: now,
            updated_at: now,
            not_before: None,
            when_busy: WhenBusy::Queue,
            steps: 0..0,
            segments: Segments::default(),
            execution: None,
            state: RunState::QUEUED,
        }
    }

    pub fn has_begun(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn is_direct(&self) -> bool {
        self.graph.is_none() || self.execution.is_some()
    }

    /// Leaves it to the workers of an engine.
    pub(super) fn handed_to(self, execution: &Execution) -> Self {
        Self { graph: Some(execution.queue.clone()), execution: Some(execution.clone()), ..self }
    }

    /// Every change of state passes here, so that the segments follow it.
    pub fn enter(mut self, state: RunState, now: u64) -> Self {
        let stop = SegmentStop { step: self.steps.end, at: now, ..SegmentStop::default() };
        match &state {
            RunState::Running { .. } => self.segments.resume(now),
            RunState::Failed(_) | RunState::SetAside(_) if self.has_begun() => {
                self.segments.stop(SegmentStop { failed: true, ..stop });
            }
            RunState::Paused { pause, .. } if pause.as_ref().is_none_or(Pause::needs_a_person) => {
                let asked = pause.iter().flat_map(|pause| &pause.questions);
                let questions = asked.map(|question| question.id.clone()).collect();
                self.segments.stop(SegmentStop { questions, ..stop });
            }
            _ => {}
        }
        let state = match state {
            // One that fails before it begins leaves the queue.
            RunState::Failed(error) if !self.has_begun() => RunState::GivenUp(error),
            state => state,
        };
        Self { state, updated_at: now, ..self }
    }
}

impl From<Run> for RunInfo {
    fn from(run: Run) -> Self {
        use RunState::{Cancelled, Done, Failed, GivenUp, Paused, Queued, Running, SetAside};
        let (status, is_over) = (run.state.status(), run.state.is_over());
        let (pause, deadline, error) = match run.state {
            Paused { pause, deadline, refusal } => (pause, deadline, refusal),
            Queued { refusal: error } | Running { refusal: error } | Cancelled(error) => {
                (None, None, error)
            }
            Failed(error) | SetAside(error) | GivenUp(error) => (None, None, Some(error)),
            Done => (None, None, None),
        };
        Self {
            thread: run.thread,
            id: run.id,
            graph: run.graph,
            key: run.key,
            status,
            submitted_at: run.submitted_at,
            updated_at: run.updated_at,
            not_before: run.not_before,
            when_busy: run.when_busy,
            steps: run.steps,
            pause,
            error,
            deadline,
            is_over,
            execution: run.execution,
            segments: run.segments,
        }
    }
}

impl From<RunInfo> for Run {
    fn from(info: RunInfo) -> Self {
        let RunInfo { pause, deadline, error, .. } = info;
        let failure = |error: Option<_>| error.unwrap_or(Error::Cancelled { step: info.steps.end });
        let state = match info.status {
            RunStatus::Queued => RunState::Queued { refusal: error },
            RunStatus::Running => RunState::Running { refusal: error },
            RunStatus::Paused => RunState::Paused { pause, deadline, refusal: error },
            RunStatus::Failed if info.is_over => RunState::GivenUp(failure(error)),
            RunStatus::Failed => RunState::Failed(failure(error)),
            RunStatus::SetAside => RunState::SetAside(failure(error)),
            RunStatus::Done => RunState::Done,
            RunStatus::Cancelled => RunState::Cancelled(error),
        };
        Self {
            thread: info.thread,
            id: info.id,
            graph: info.graph,
            key: info.key,
            submitted_at: info.submitted_at,
            updated_at: info.updated_at,
            not_before: info.not_before,
            when_busy: info.when_busy,
            steps: info.steps,
            segments: info.segments,
            execution: info.execution,
            state,
        }
    }
}
