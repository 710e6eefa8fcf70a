//! What a client passes to a coordinator: a call, or an answer.

use serde::{Deserialize, Serialize};

use crate::drive::brakes::Next;
use crate::drive::driver::{boxed, without_unwinding};
use crate::drive::local::{Action, PreparedCall};
use crate::error::Error;
use crate::journal::lease::Holding;
use crate::open_step::Answer;
use crate::schema::json::Coded;
use crate::schema::stored::Stored;
use crate::store::contract::ThreadInfo;

impl<S: Stored> PreparedCall<S> {
    /// Stores the call's input, fork or new options, and runs no step. Yields its step limit, and
    /// whether it has paused.
    pub async fn hand_over(self, action: Action<S>) -> Result<(u32, bool), Error> {
        if self.settings.control.is_some() {
            return Err(Error::Invalid(
                "a `Control` cannot reach other processes; cancel through the run's handle".into(),
            ));
        }
        let held = self.hold(&action).await?;
        self.hand_over_under(held, action).await
    }

    /// [`hand_over`](Self::hand_over), with a lease that is held already.
    pub async fn hand_over_under(
        self,
        (mut holding, info): (Holding, ThreadInfo),
        action: Action<S>,
    ) -> Result<(u32, bool), Error> {
        let handed_over = without_unwinding(async {
            let (driver, next) = boxed(|| self.begin(&mut holding, info, action)).await?;
            let step_limit = driver.scope.shared().step_limit();
            match next {
                Ok(Next::Paused) => driver.leave_paused().await.map(|_| (step_limit, true)),
                Ok(_) => Ok((step_limit, false)),
                Err(error) => Err(driver.leave_stopped(error).await),
            }
        });
        let handed_over = handed_over.await;
        holding.end(handed_over).await
    }
}

/// An [`Answer`] with the name of its type, which its own serde leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SentAnswer(Answer, Option<Coded<String>>);

impl From<SentAnswer> for Answer {
    fn from(SentAnswer(answer, typed): SentAnswer) -> Self {
        Self { typed, ..answer }
    }
}
