//! The ways in which a call ends, and what each leaves in the store.

use std::sync::Arc;

use super::meter::run_left;
use super::writer::StepWriter;
use crate::error::Error;
use crate::open_step::Pause;
use crate::schema::author::Author;
use crate::schema::panics::lock;
use crate::store::contract::{Batch, Status};

/// How a run on a thread ended, if not with an error.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// assert_eq!(thread.run(refund::Cents(5)).await?.done().unwrap().cents, 5);
/// assert_eq!(thread.run(refund::Cents(240)).await?.paused().unwrap().questions[0].payload, 240);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use = "the run may have paused"]
pub enum Outcome<S> {
    /// It reached its end, with this state.
    Done(S),
    /// It waits for answers, a time or a signal, or at a breakpoint.
    Paused(Pause),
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

    pub(crate) fn map<T>(self, change: impl FnOnce(S) -> T) -> Outcome<T> {
        match self {
            Self::Done(state) => Outcome::Done(change(state)),
            Self::Paused(pause) => Outcome::Paused(pause),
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
        if self.has_begun() {
            run_left(Ok("done"));
        }
        Ok(())
    }

    /// Stores the pause, and gives up the lease. `announced` are the nodes whose breakpoints it shows.
    pub async fn leave_paused(
        &self,
        next: Vec<Author>,
        announced: &[String],
    ) -> Result<Pause, Error> {
        // The pause shows the questions as they will be stored.
        if let Some(lease) = &self.lease {
            let (_turn, next_lookup) = (self.turn().await, || self.open().needs_to_store());
            while let Some(lookup) = next_lookup() {
                self.read_to_store(lease, lookup).await?;
            }
        }
        let pause = {
            let mut open = self.open();
            let pause = open.pause(next)?;
            open.announce(announced)?;
            open.forget_crashes();
            let reasons = [vec![pause.reason()], open.skipped_signals()].concat();
            open.stop("paused", reasons.join("; "), self.clock_and_rng.now())?;
            open.accept();
            pause
        };
        run_left(Ok("paused"));
        lock(&self.tracker).paused(&pause, self.end());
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
                    open.stop(&error.kind(), error.to_string(), self.clock_and_rng.now())?;
                    Status::Stopped
                }
            }
        };
        run_left(Err(error));
        lock(&self.tracker).stopped(error.clone());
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
        self.write(Batch::default()).await?;
        self.put_back_signals().await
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
                open.stop("cancelled", "the run was dropped".into(), self.clock_and_rng.now())
            })
        };
        if noted.is_ok() {
            lock(&self.tracker).stopped(Error::Cancelled { step: self.end() });
            // Nobody is left to tell of a failure. The thread then looks as it does after a crash.
            let _ = self.write(leaving(Status::Stopped)).await;
        }
    }
}
