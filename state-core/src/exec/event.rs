//! What a run tells a listener.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::open_step::{Breakpoint, Question};
use crate::schema::author::Author;
use crate::schema::effect::Effect;
use crate::step::Route;

/// Something that happened in a run. See [`Run::stream`](crate::Run::stream).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// In a subgraph, the tasks that called it, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Author>,
    /// The key that each of those tasks gave to its call, which tells apart the calls of one task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    /// The step, of the subgraph if there are callers.
    pub step: u64,
    /// What happened. In JSON its fields stand beside `step`, and `type` names it.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What an [`Event`] tells. Match variants with `..`, since they may gain fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EventKind {
    /// These tasks are about to run. Those with a saved result are not among them.
    #[non_exhaustive]
    StepStarted { tasks: Vec<Author> },
    /// An attempt began. They count from 1.
    #[non_exhaustive]
    TaskStarted { task: Author, attempt: u32 },
    /// A node called [`emit`](crate::NodeContext::emit). Its `attempt_id` is new for each retry,
    /// resume and recovery, so a reader who sees another drops what the task sent before.
    #[non_exhaustive]
    Custom {
        task: Author,
        value: Value,
        #[serde(default)]
        attempt_id: String,
    },
    /// A node charged or reserved part of the budget.
    #[non_exhaustive]
    Charged { task: Author, unit: String, amount: u64 },
    /// An attempt failed, and another follows the delay.
    #[non_exhaustive]
    Retrying { task: Author, attempt: u32, error: String, delay_ms: u64 },
    /// A task returned its writes. They are not committed yet.
    #[non_exhaustive]
    TaskFinished { task: Author },
    /// A task did not run, since the cache had its result.
    #[non_exhaustive]
    TaskCached { task: Author },
    /// A task's last attempt failed.
    #[non_exhaustive]
    TaskFailed { task: Author, error: String },
    /// A write was committed.
    Write(Effect),
    /// `last_write_wins` dropped this write for a later one.
    Dropped(Effect),
    /// A router, a `goto` or a fallback decided.
    Routed(Route),
    /// The step is committed, and these tasks are next.
    #[non_exhaustive]
    StepCommitted { next: Vec<Author> },
    /// The run paused. This is the last event of [`Run::stream`](crate::Run::stream).
    #[non_exhaustive]
    Paused {
        next: Vec<Author>,
        questions: Vec<Question>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        breakpoints: Vec<Breakpoint>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        wakes_at: Option<u64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        signals: Vec<String>,
    },
    /// Events of this step are no longer kept, so the reader may have missed some.
    Missed,
    /// The run stopped, or was refused. This is its last event.
    #[non_exhaustive]
    Stopped { error: Error, message: String },
    /// The run ended. This is its last event.
    Done,
}

impl Event {
    pub(crate) fn of_thread(step: u64, kind: EventKind) -> Self {
        Self { callers: Vec::new(), calls: Vec::new(), step, kind }
    }

    /// Whether a reader can make it from the thread's own records.
    pub(crate) fn is_in_the_journal(&self) -> bool {
        use EventKind::{Dropped, Routed, StepCommitted, Write};
        self.callers.is_empty()
            && matches!(self.kind, Write(_) | Dropped(_) | Routed(_) | StepCommitted { .. })
    }
}

impl EventKind {
    /// The events of one commit.
    pub(crate) fn of_commit(
        effects: Vec<Effect>,
        routes: Vec<Route>,
        next: Vec<Author>,
    ) -> impl Iterator<Item = Self> {
        let write = |effect: Effect| {
            if effect.dropped { Self::Dropped(effect) } else { Self::Write(effect) }
        };
        let writes = effects.into_iter().map(write);
        writes.chain(routes.into_iter().map(Self::Routed)).chain([Self::StepCommitted { next }])
    }

    pub(crate) fn stopped(error: Error) -> Self {
        Self::Stopped { message: error.to_string(), error }
    }
}
