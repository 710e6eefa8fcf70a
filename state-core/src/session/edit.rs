//! Prepares a thread for an edit.

use super::call::{Prepared, Session};
use super::checkpoint::Checkpoint;
use super::results::Saved;
use crate::error::Error;
use crate::journal::store::Status;
use crate::schema::author::Author;
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::step::{Commit, Machine};
use crate::wiring::NodeId;

impl<S: Stored> Session<'_, S> {
    /// Prepares to commit `writes` as `node`, after the step `at` or the latest.
    pub async fn edit(
        mut self,
        node: NodeId,
        writes: &Output<S>,
        at: Option<u64>,
        discard: bool,
    ) -> Result<Prepared<S>, Error> {
        if let Some(step) = at.filter(|&step| Some(step) != self.info.steps.end.checked_sub(1)) {
            let checkpoint = self.branch(step).await?;
            self.leave_head_for(step, discard).await?;
            let mut prepared = self.prepare(checkpoint, Saved::default(), None);
            prepared.recorder.iter_mut().for_each(|recorder| recorder.from = Some(step));
            return Ok(prepared);
        }
        let head = self.image(None).await?;
        let tasks = head.plan.tasks.clone();
        let checkpoint = self.restore(head).await?;
        match self.info.status {
            _ if discard => self.discard(&tasks, u64::MAX).await?,
            Status::Paused => {
                self.refuse_to_drop(&self.dropped_by(&checkpoint, node, writes)?)?
            }
            // A task that may have started would get new idempotency keys, even if it is planned again.
            _ => self.refuse_to_drop(&tasks)?,
        }
        self.continue_from(checkpoint, Saved::default())
    }

    /// The pending tasks that the edit would neither stand in for nor plan again. Sends count as
    /// dropped, since those that it plans may be for other items.
    fn dropped_by(
        &self,
        checkpoint: &Checkpoint<S>,
        node: NodeId,
        writes: &Output<S>,
    ) -> Result<Vec<Author>, Error> {
        let (program, Checkpoint { state, position, step, .. }) = (&self.graph.program, checkpoint);
        let mut trial = Machine::new(state.clone(), position.clone(), *step);
        let commit = Commit { program, seed: &String::new, log: None, order: None };
        trial.edit(node, &mut writes.clone(), commit)?;
        let planned =
            |id: NodeId| trial.position.tasks.iter().any(|t| t.node == id && t.send.is_none());
        // The edit stands in for one task of its node, not for all of a worker's Sends.
        let stands_in = position.tasks.iter().filter(|task| task.node == node).count() == 1;
        let dropped = position.tasks.iter().filter(|task| {
            !(task.send.is_none() && planned(task.node) || stands_in && task.node == node)
        });
        Ok(dropped.map(|task| task.author(&program.wiring)).collect())
    }
}
