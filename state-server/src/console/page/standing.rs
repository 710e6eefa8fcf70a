//! Where a run or a thread stands, in the words that the list and the page share.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Error, RunInfo, RunStatus, Status, ThreadInfo};

use crate::console::wording::text;
use crate::field_filter::FieldFilter;

const NO_HOLDER: &str = "its process has stopped, and nothing takes it up until it is resumed";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Waiting,
    /// Nothing goes wrong in it, and still it cannot go on.
    Stuck,
    /// It can be retried.
    Failed,
    Done,
    Cancelled,
    /// It failed, and the thread has left it behind.
    #[serde(rename = "given up")]
    GivenUp,
    /// The thread has had no run.
    New,
}

impl State {
    pub const ALL: [Self; 9] = [
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::Stuck,
        Self::Failed,
        Self::Done,
        Self::Cancelled,
        Self::GivenUp,
        Self::New,
    ];

    pub fn is_unfinished(self) -> bool {
        self < Self::Done
    }
}

#[derive(Serialize)]
pub struct Standing {
    pub state: State,
    pub reason: Option<String>,
    /// When it goes on by itself.
    until: Option<u64>,
}

pub fn failure(error: &Error, filter: &FieldFilter) -> String {
    text(filter.failure(&error.kind(), &error.to_string()))
}

impl Standing {
    fn new(state: State, reason: Option<&str>) -> Self {
        Self { state, reason: reason.map(text), until: None }
    }

    pub fn unreadable() -> Self {
        Self::new(State::Failed, Some("it cannot be read; its page says why"))
    }

    /// `run` is the thread's first unfinished one, or else its last. Earlier formats did not keep every run.
    pub fn of_thread(
        info: Option<&ThreadInfo>,
        run: Option<&RunInfo>,
        filter: &FieldFilter,
    ) -> Self {
        let is_done = info.is_none_or(|info| info.status == Status::Done);
        match (run.filter(|run| is_done || !run.is_over()), info) {
            (Some(run), _) => Self::of_run(run, info, filter),
            (None, None) => Self::new(State::New, None),
            (None, Some(info)) => match info.status {
                Status::Running if info.held => Self::new(State::Running, None),
                Status::Running => Self::new(State::Stuck, Some(NO_HOLDER)),
                Status::Paused => Self::new(State::Waiting, None),
                Status::Stopped => Self::new(State::Failed, None),
                _ => Self::new(State::Done, None),
            },
        }
    }

    pub fn of_run(run: &RunInfo, info: Option<&ThreadInfo>, filter: &FieldFilter) -> Self {
        let error = run.error.as_ref().map(|error| failure(error, filter));
        let is_held = info.is_some_and(|info| info.held);
        let waits = run.waits_for().filter(|_| filter.secrets.is_none());
        match (run.status, error.as_deref()) {
            (RunStatus::Done, _) => Self::new(State::Done, None),
            (RunStatus::Cancelled, _) => Self::new(State::Cancelled, None),
            (RunStatus::Failed, why) if run.is_over() => Self::new(State::GivenUp, why),
            (RunStatus::Failed, why) => Self::new(State::Failed, why),
            (RunStatus::SetAside, why) => Self::new(
                State::Stuck,
                Some(&format!("it was set aside: {}", why.unwrap_or_default())),
            ),
            (_, Some(why)) => {
                Self::new(State::Stuck, Some(&format!("no worker can take it: {why}")))
            }
            (RunStatus::Queued, _) => {
                Self { until: run.not_before, ..Self::new(State::Queued, waits.as_deref()) }
            }
            (RunStatus::Paused, _) => {
                let until =
                    run.pause.as_ref().and_then(|pause| pause.wakes_at).filter(|at| *at > 0);
                let until = until.into_iter().chain(run.deadline()).min();
                Self { until, ..Self::new(State::Waiting, waits.as_deref()) }
            }
            _ if is_held => Self::new(State::Running, None),
            _ if run.graph.is_none() => Self::new(State::Stuck, Some(NO_HOLDER)),
            _ => Self::new(State::Queued, Some("it waits for a worker to go on with it")),
        }
    }
}

/// `has_questions` is whether the thread waits for an answer, which a resume would not give it.
pub fn run(run: &RunInfo, standing: &Standing, has_questions: bool, filter: &FieldFilter) -> Value {
    let pause = run.pause.as_ref();
    let needs_resume = pause.is_none_or(|pause| {
        let is_answered = run.graph.is_none() && !pause.questions.is_empty() && !has_questions;
        is_answered
            || !pause.breakpoints.is_empty()
            || run.is_stopped() && pause.questions.is_empty()
    });
    let resume = match standing.state {
        State::Failed | State::Stuck => Some("Retry"),
        State::GivenUp if run.steps.is_empty() => Some("Retry"),
        State::Waiting if needs_resume => Some("Continue"),
        _ => None,
    };
    let signals =
        pause.filter(|_| filter.secrets.is_none()).map_or(&[][..], |pause| &pause.signals);
    json!({
        "id": run.id.to_string(),
        "standing": standing,
        "submitted": run.submitted_at,
        "updated": run.updated_at,
        "firstStep": (!run.steps.is_empty()).then_some(run.steps.start),
        "isOver": run.is_over(),
        "isDirect": run.graph.is_none(),
        "resume": resume,
        "signals": signals,
    })
}
