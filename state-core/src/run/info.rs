//! A run as users see it, and as it is stored.

use serde::{Deserialize, Serialize};

use super::segments::Segments;
use crate::error::Error;
use crate::frame::is_default;
use crate::open_step::Pause;

/// One run, from its request to its end. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunInfo {
    /// The id of its thread.
    pub thread: String,
    /// Names it in its thread. A later request has a greater one.
    pub id: u64,
    /// The name of the graph whose workers run it. A run that its caller drives has none.
    pub graph: Option<String>,
    /// Its request key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Where it stands.
    pub status: RunStatus,
    /// When it was submitted.
    pub submitted_at: u64,
    /// When its status was last set.
    pub updated_at: u64,
    /// When it may begin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_before: Option<u64>,
    /// What it does about a run before it.
    pub when_busy: WhenBusy,
    /// The steps that it had committed when its status was last set. Empty until it begins.
    pub steps: std::ops::Range<u64>,
    /// What it waits for, unless an edit paused it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pause: Option<Pause>,
    /// Why it failed, was cancelled or was set aside; or why the last worker had to leave it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// While it is paused, when its deadline ends it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) deadline: Option<u64>,
    /// Whether the thread has left it behind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_over: bool,
    /// Set if its caller has left it to an engine. `graph` then names that engine's queue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) execution: Option<Execution>,
    #[serde(rename = "course", default, skip_serializing_if = "is_default")]
    pub(crate) segments: Segments,
}

/// What an engine such as Temporal needs, to do the steps of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    /// The name under which the engine's workers look for due threads.
    pub queue: String,
    /// The name and the version under which they have the graph.
    pub graph: (String, u32),
    /// How long a worker may be silent, if the run's caller has said.
    pub heartbeat_timeout: Option<std::time::Duration>,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It waits for its turn, its time or a worker.
    Queued,
    /// It is under way, or a worker will go on with it.
    Running,
    /// It waits for an answer, a time or a signal, or at a breakpoint.
    Paused,
    /// It reached its end.
    Done,
    /// It failed, or met a limit. It can be resumed until the thread takes its next input, unless its
    /// deadline passed while it was paused.
    Failed,
    /// It was cancelled, interrupted or discarded.
    Cancelled,
    /// Workers kept dying on it. Its thread waits until it is resumed or cancelled.
    SetAside,
}

/// What a request does if its thread has an unfinished run, which may be a paused one.
///
/// `cx.abandoned()` also lists the approved calls of the steps that a rollback takes back, but not
/// their other effects, and the signals that they took stay used up. If an edit or a fork reopened
/// a finished thread, a rollback goes back no further than that. The request fails if a prune or an
/// erasure has taken the step that it would go back to.
///
/// A direct `thread.run` that is under way cannot be interrupted, so a request waits for it to end
/// or pause. It does not wait for the queue, so it counts as before every request that is still
/// waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WhenBusy {
    /// It waits its turn.
    #[default]
    Queue,
    /// It is refused with [`Error::RunInProgress`].
    Reject,
    /// It cancels the runs before it. Their inputs and their committed steps stay in the state.
    Interrupt,
    /// It cancels them, and begins from the state before them. The history keeps their steps.
    RollBack,
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for RunStatus {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

impl RunInfo {
    /// What it waits for, in words, unless it is under way or over.
    pub fn waits_for(&self) -> Option<String> {
        Some(match (self.status, &self.error, &self.pause) {
            _ if self.is_over => return None,
            (RunStatus::Failed | RunStatus::SetAside, ..) => {
                "it waits to be resumed or cancelled".into()
            }
            (_, Some(error), _) => format!("it waits for a worker that can take it: {error}"),
            (RunStatus::Paused, _, Some(pause)) if self.graph.is_none() => {
                format!("it paused {}, and waits for its caller to resume it", pause.reason())
            }
            (RunStatus::Paused, _, Some(pause)) => format!("it waits {}", pause.reason()),
            (RunStatus::Paused, ..) => "it waits to be resumed, after an edit".into(),
            (RunStatus::Queued, ..) => "it waits for its time, its turn or a worker".into(),
            _ => return None,
        })
    }

    /// Whether the thread has left it behind, so that it can change no more.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// While it is paused, when its deadline ends it.
    pub fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    /// Whether its caller began it, and no [queue](crate::Queue::adopt) has adopted it.
    pub fn is_direct(&self) -> bool {
        self.graph.is_none() || self.execution.is_some()
    }

    pub(crate) fn has_begun(&self) -> bool {
        !self.steps.is_empty()
    }

    /// The error for whoever waits for it, if it has one.
    pub(crate) fn failure(&self) -> Option<Error> {
        let has_failed =
            matches!(self.status, RunStatus::Failed | RunStatus::Cancelled | RunStatus::SetAside);
        has_failed.then(|| self.error.clone().unwrap_or(Error::Cancelled { step: self.steps.end }))
    }
}
