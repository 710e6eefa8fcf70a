//! Prepares a thread for a coordinator.

use crate::drive::brakes::Next;
use crate::drive::driver::{boxed, without_unwinding};
use crate::drive::local::{Action, PreparedCall};
use crate::error::Error;
use crate::journal::lease::Holding;
use crate::schema::stored::Stored;
use crate::store::contract::ThreadInfo;

impl<S: Stored> PreparedCall<S> {
    /// Stores the call's input, fork or new options, and runs no step. Says whether it has paused.
    pub async fn hand_over(self, action: Action<S>) -> Result<bool, Error> {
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
    ) -> Result<bool, Error> {
        let handed_over = without_unwinding(async {
            let (driver, next) = boxed(|| self.begin(&mut holding, info, action)).await?;
            match next {
                Ok(Next::Paused) => driver.leave_paused().await.map(|_| true),
                Ok(_) => Ok(false),
                Err(error) => Err(driver.leave_stopped(error).await),
            }
        });
        let handed_over = handed_over.await;
        holding.end(handed_over).await
    }
}
