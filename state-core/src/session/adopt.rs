//! Gives rows to a run that was begun without them, so that workers can go on with it.

use super::call::load_open_step;
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::row_keys as keys;
use crate::journal::run_queue::RunQueue;
use crate::journal::runs::{RunInfo, RunStatus};
use crate::journal::thread::Journal;
use crate::store::contract::{Status, ThreadInfo};

impl Journal {
    /// Yields the id of the unfinished run, if there is one.
    pub(crate) async fn adopt(
        &self,
        lease: &Lease,
        info: &ThreadInfo,
        graph: &str,
    ) -> Result<Option<u64>, Error> {
        if info.status == Status::Done || info.steps.is_empty() {
            return Ok(None);
        }
        let ((open, _), head) = (load_open_step(self, info).await?, self.image(None).await?);
        let (stop, now) = (open.stops()?.pop(), self.threads.clock_and_rng.now());
        let mut found = RunInfo::new(&self.id, None, now);
        found.steps = head.run_options.began..info.steps.end;
        found = match (info.status, stop) {
            (Status::Paused, _) => {
                let next = open.unfinished(head.planned(), head.plan.tasks);
                let run_options = open.changed_run_options()?.unwrap_or(head.run_options);
                found.paused(Some(open.standing(next)?), run_options.deadline, now)
            }
            (Status::Stopped, Some(stop)) if stop.kind != "drained" => {
                found.moved(RunStatus::Failed, Some(Error::Invalid(stop.message)), now)
            }
            _ => found.moved(RunStatus::Running, None, now),
        };
        loop {
            let run_queue = RunQueue::read(self).await?;
            let mut changes = run_queue.admit(&mut found, graph, None, now)?;
            changes.expect(keys::CURRENT, run_queue.row(keys::CURRENT));
            let run = run_queue.current.unwrap_or(found.clone());
            if let Some(other) = run.graph.as_ref().filter(|other| *other != graph) {
                return Err(Error::Invalid(format!(
                    "thread {:?} has an unfinished run of the graph {other:?}, which {graph:?} \
                     cannot take over; let it end, or cancel it",
                    self.id
                )));
            }
            changes.set_run(&RunInfo { graph: Some(graph.into()), ..run })?;
            if lease.change(changes).await? {
                return Ok(Some(run.id));
            }
        }
    }
}
