//! How a run stands, for one who waits for it and does not run it.

use super::leave::Outcome;
use crate::error::Error;
use crate::journal::thread::Journal;
use crate::open_step::OpenStep;
use crate::run::{RunInfo, RunStatus};

impl Journal {
    /// Its last step or its pause, unless it is under way or a worker is about to go on with it.
    pub(crate) async fn outcome_of(&self, run: &RunInfo) -> Result<Option<Outcome<u64>>, Error> {
        run.failure().map_or(Ok(()), Err)?;
        let pause = match (run.status, &run.pause) {
            (RunStatus::Done, _) => {
                return Ok(Some(Outcome::Done(run.steps.end.saturating_sub(1))));
            }
            (RunStatus::Paused, Some(pause))
                if run.graph.is_some() && self.can_end(pause).await? =>
            {
                return Ok(None);
            }
            (RunStatus::Paused, Some(pause)) => pause.clone(),
            (RunStatus::Paused, None) => {
                OpenStep::default().standing(self.view(None).await?.next)?
            }
            _ => return Ok(None),
        };
        // A worker may have used up what the pause waited for, since the run was read.
        let now = self.run_info(run.id).await?;
        Ok((now.status == RunStatus::Paused && now.pause == run.pause)
            .then_some(Outcome::Paused(pause)))
    }
}
