//! What a client passes to a coordinator: a call, or an answer.

use serde::{Deserialize, Serialize};

use crate::drive::driver::Next;
use crate::error::Error;
use crate::graph::{Run, Thread, ThreadCall};
use crate::open_step::question::Answer;
use crate::schema::json::Coded;
use crate::schema::stored::Stored;

/// What a client has left for a coordinator.
pub struct HandedOver<S: Stored> {
    /// The thread.
    pub thread: Thread<S>,
    /// The call's limit.
    pub step_limit: u32,
    /// Whether it paused before any step, so that a `begin` would pass that pause.
    pub paused: bool,
}

/// Stores a call's input, fork or new terms, and runs no step.
pub async fn hand_over<S: Stored>(run: Run<S, ThreadCall<S>>) -> Result<HandedOver<S>, Error> {
    if run.settings.control.is_some() {
        return Err(Error::Invalid(
            "a `Control` cannot reach other processes; cancel through the run's handle".into(),
        ));
    }
    let (thread, step_limit) = (run.on.thread.clone(), run.settings.step_limit);
    let (holding, info) = thread.hold(run.request()).await?;
    let paused = async {
        let (mut driver, next) = run.begin(holding.lease.clone(), info).await?;
        match next {
            Ok(Next::Paused) => driver.leave_paused().await.map(|_| true),
            Ok(_) => Ok(false),
            Err(error) => Err(driver.leave_stopped(error).await),
        }
    };
    let paused = paused.await;
    holding.end(paused).await.map(|paused| HandedOver { thread, step_limit, paused })
}

/// An [`Answer`] with the name of its type, which its own serde leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentAnswer(Answer, Option<Coded<String>>);

impl From<Answer> for SentAnswer {
    fn from(answer: Answer) -> Self {
        let typed = answer.typed.clone();
        Self(answer, typed)
    }
}

impl From<SentAnswer> for Answer {
    fn from(SentAnswer(answer, typed): SentAnswer) -> Self {
        Self { typed, ..answer }
    }
}
