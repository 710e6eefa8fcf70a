//! Leaves to workers a run that its caller began.

use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::run::{Adopt, Adopter, Needs, Run, RunState};
use crate::session::call::load_open_step;
use crate::store::clock_and_rng::real_micros;
use crate::store::contract::{Acquire, Status, ThreadInfo};

impl Journal {
    /// Yields the id of the unfinished run, if there is one.
    pub(super) async fn adopt(
        &self,
        by: Adopter<'_>,
        take_over: bool,
    ) -> Result<Option<u64>, Error> {
        let (holding, info) = self.hold(Acquire { take_over, ..Acquire::default() }).await?;
        let adopted = self.adopt_held(&holding.lease, &info, by).await;
        holding.end(adopted).await
    }

    pub(super) async fn adopt_held(
        &self,
        lease: &Lease,
        info: &ThreadInfo,
        by: Adopter<'_>,
    ) -> Result<Option<u64>, Error> {
        if info.status == Status::Done || info.steps.is_empty() {
            return Ok(None);
        }
        let found = match RunRows::read(self, &Needs::default()).await?.runs.current {
            Some(run) => Run { id: real_micros(), ..run },
            None => self.run_from_records(info).await?,
        };
        self.apply_under(Some(lease), &Adopt { by, found }).await.map(Some)
    }

    /// The unfinished run of a thread that an earlier format stored, which has no row.
    async fn run_from_records(&self, info: &ThreadInfo) -> Result<Run, Error> {
        let ((mut open, _), head) = (load_open_step(self, info).await?, self.image(None).await?);
        let (stop, now) = (open.stops()?.pop(), self.threads.clock_and_rng.now());
        let steps = head.run_options.began..info.steps.end;
        let state = match (info.status, stop) {
            (Status::Paused, _) => {
                let next = open.unfinished(head.planned(), head.plan.tasks);
                let deadline = open.changed_run_options()?.unwrap_or(head.run_options).deadline;
                RunState::Paused { pause: Some(open.pause(next)?), deadline, refusal: None }
            }
            (Status::Stopped, Some(stop)) if stop.kind != "drained" => {
                RunState::Failed(Error::Invalid(stop.message))
            }
            _ => RunState::RUNNING,
        };
        Ok(Run { steps, ..Run::new(&self.id, real_micros(), now) }.enter(state, now))
    }
}
