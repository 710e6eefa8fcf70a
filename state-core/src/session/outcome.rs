//! How a run stands, for one who waits for it and does not run it.

use super::leave::Outcome;
use crate::error::Error;
use crate::journal::questions;
use crate::journal::row_keys as keys;
use crate::journal::runs::{RunInfo, RunStatus};
use crate::journal::thread::Journal;
use crate::open_step::{OpenStep, Pause};
use crate::store::contract::QuestionQuery;

impl Journal {
    pub(crate) async fn run_info(&self, id: u64) -> Result<RunInfo, Error> {
        let what = || format!("run {id} of thread {:?}", self.id);
        let row = self.row(&keys::numbered(keys::RUNS, id)).await?;
        row.ok_or_else(|| Error::NotFound { what: what() })?.value()
    }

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

    /// Whether something that the pause waits for has come. Any resume would pass a subgraph's
    /// breakpoint, so nothing but a person ends a pause that has one.
    pub(crate) async fn can_end(&self, pause: &Pause) -> Result<bool, Error> {
        if !pause.breakpoints.is_empty() {
            return Ok(false);
        }
        if pause.wakes_at.is_some_and(|at| at <= self.threads.clock_and_rng.now())
            || !self.signals_among(pause.signals.clone()).await?.is_empty()
        {
            return Ok(true);
        }
        if pause.questions.is_empty() {
            return Ok(false);
        }
        let shown =
            std::collections::HashSet::<&String>::from_iter(pause.questions.iter().map(|q| &q.id));
        let open = questions::rows(self.store()?, QuestionQuery::Open(&self.id)).await?;
        Ok(open.iter().any(|row| row.answer.is_some() && shown.contains(&row.id)))
    }
}
