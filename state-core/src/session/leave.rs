//! The ways in which a call ends, and what each leaves in the store.

use std::sync::Arc;

use serde::Serialize;

use super::writer::{StepWriter, lock};
use crate::error::Error;
use crate::journal::store::{Batch, Status};
use crate::open_step::{Breakpoint, Question};
use crate::schema::author::Author;
use crate::schema::name::listed;

/// How a run on a thread ended, if not with an error.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "the run may have paused"]
pub enum Outcome<S> {
    /// It reached its end, with this state.
    Done(S),
    /// It waits for answers, or at a breakpoint.
    Paused(Pause),
}

/// What a paused thread waits for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pause {
    /// The tasks that have not finished.
    pub next: Vec<Author>,
    /// The unanswered questions. There are none at a breakpoint of the graph's own.
    pub questions: Vec<Question>,
    /// The breakpoints at which its subgraphs wait. The next resume passes them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub breakpoints: Vec<Breakpoint>,
}

impl<S> Outcome<S> {
    /// The final state, unless it paused.
    pub fn done(self) -> Option<S> {
        match self {
            Self::Done(state) => Some(state),
            Self::Paused(_) => None,
        }
    }

    /// What it waits for, unless it ended.
    pub fn paused(self) -> Option<Pause> {
        match self {
            Self::Done(_) => None,
            Self::Paused(pause) => Some(pause),
        }
    }
}

impl Pause {
    fn reason(&self) -> String {
        let keys = listed(self.questions.iter().map(|question| &question.key));
        let inner = self.breakpoints.iter().flat_map(|at| {
            at.next.iter().map(|task| {
                String::from_iter(at.callers.iter().map(|c| format!("{c} > "))) + &task.to_string()
            })
        });
        match (self.questions.is_empty(), self.breakpoints.is_empty()) {
            (true, true) => format!("at a breakpoint, before {}", listed(&self.next)),
            (true, false) => format!("at a breakpoint, before {}", listed(inner)),
            (false, true) => format!("for an answer to {keys}"),
            (false, false) => {
                format!("for an answer to {keys}, and at a breakpoint, before {}", listed(inner))
            }
        }
    }
}

fn leaving(status: Status) -> Batch {
    Batch { status: Some(status), release: true, ..Batch::default() }
}

impl StepWriter {
    /// A run's last commit does this itself, but a fork can end with no step.
    pub async fn leave_done(&self) -> Result<(), Error> {
        if self.has_begun() && self.lease.as_ref().is_some_and(|lease| !lease.is_released()) {
            self.close_step(leaving(Status::Done)).await?;
        }
        Ok(())
    }

    /// Stores the pause, and gives up the lease. `announced` are the nodes whose breakpoints it shows.
    pub async fn leave_paused(
        &self,
        next: Vec<Author>,
        announced: &[String],
    ) -> Result<Pause, Error> {
        let pause = {
            let mut open = self.open();
            let pause =
                Pause { next, questions: open.pending(), breakpoints: open.show_breakpoints()? };
            open.announce(announced)?;
            open.forget_crashes();
            open.stop("paused", pause.reason(), self.ambient.now())?;
            open.accept();
            pause
        };
        self.write(leaving(Status::Paused)).await.map(|()| pause)
    }

    /// Stores why the run stopped, and gives up the lease. A call that found that its code does
    /// not fit, before any task got further, leaves the thread as it was instead.
    pub async fn leave_stopped(&self, error: &Error) -> Result<(), Error> {
        let statuses = *lock(&self.statuses);
        if statuses.given.is_none() {
            return Ok(());
        }
        let status = {
            let mut open = self.open();
            match statuses.found {
                Some(found) if error.is_refusal() && open.take_back() => found,
                _ => {
                    open.forget_crashes();
                    open.stop(&error.kind(), error.to_string(), self.ambient.now())?;
                    Status::Stopped
                }
            }
        };
        self.write(leaving(status)).await
    }

    /// Stores what a task in its own process has done, unless its code turned out not to fit.
    pub async fn leave_task(&self, error: Option<&Error>) -> Result<(), Error> {
        {
            let mut open = self.open();
            if error.is_some_and(Error::is_refusal) {
                open.take_back();
            }
            open.forget_crashes();
        }
        self.write(Batch::default()).await
    }

    /// Stores what a call had done when its future was dropped.
    pub async fn leave_dropped(self: Arc<Self>) {
        // A write that the drop cut short may have paused the run, or ended it.
        drop(self.turn().await);
        if lock(&self.statuses).given != Some(Status::Running) {
            return;
        }
        let noted = {
            let mut open = self.open();
            open.crashed().and_then(|()| {
                open.stop("cancelled", "the run was dropped".into(), self.ambient.now())
            })
        };
        if noted.is_ok() {
            // Nobody is left to tell of a failure. The thread then looks as it does after a crash.
            let _ = self.write(leaving(Status::Stopped)).await;
        }
    }
}
