//! Prepares a thread, or a subgraph that is paused in one, for an edit.

use std::collections::HashSet;
use std::sync::Arc;

use super::call::{Prepared, Session, refuse_to_drop};
use super::checkpoint::Checkpoint;
use super::results::Saved;
use super::subgraph::SubgraphCall;
use super::writer::StepWriter;
use crate::error::Error;
use crate::journal::record::Record;
use crate::journal::{calls, inside};
use crate::open_step::CallSite;
use crate::schema::author::Author;
use crate::schema::panics::lock;
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::step::{Commit, Machine, Program};
use crate::store::contract::Status;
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
                self.refuse_to_drop(&dropped_by(&self.graph.program, &checkpoint, node, writes)?)?
            }
            // A task that may have started would get new idempotency keys, even if it is planned again.
            _ => self.refuse_to_drop(&tasks)?,
        }
        self.continue_from(checkpoint, Saved::default())
    }

    /// Refuses if the thread's run has an answer to act on, or workers will go on with it. If someone resumes the
    /// run meanwhile, the edit's commit is refused.
    pub async fn must_be_stopped(&self) -> Result<(), Error> {
        if let Some(run) = self.tracker.rows.runs.current.as_ref() {
            let is_answered = match run.state.pause() {
                Some(pause) => self.journal.can_end(pause).await?,
                None => false,
            };
            if is_answered || run.graph.is_some() && !run.segments.is_stopped() {
                return Err(Error::RunInProgress { thread: self.info.id.clone() });
            }
        }
        Ok(())
    }

    /// As [`edit`](Self::edit), in the unfinished subgraph call with this path. The session's graph
    /// is that subgraph.
    pub async fn edit_inside(
        mut self,
        path: &str,
        by: &str,
        node: NodeId,
        writes: &Output<S>,
        discard: bool,
    ) -> Result<Prepared<S>, Error> {
        let (made, head) = (self.open.calls()?, self.image(None).await?);
        let at = inside::find(
            &self.info.id,
            path,
            self.info.steps.end,
            &calls::of_step(&self.open, false)?,
        );
        let is_over = || {
            Error::Invalid(format!(
                "the call {path:?} is over, so an edit of it would be lost; use `fork_inside` to run it again from one of its steps"
            ))
        };
        let at = match at {
            Err(_) if self.journal.locate(path).await.is_ok() => return Err(is_over()),
            at => at?,
        };
        let (task, call) = self.open.reenter(&made, at)?.ok_or_else(is_over)?;
        self.open.check_questions()?;
        self.open.format_1 = head.plan.nonce.is_none();
        let Self { graph, journal, lease, info, open, tracker, .. } = self;
        let clock_and_rng = journal.threads.clock_and_rng.clone();
        let writer =
            Arc::new(StepWriter::new(lease, clock_and_rng, open, None, Default::default()));
        *lock(&writer.memories) = Arc::new(head.base.memories);

        let made = &made[at].head;
        let site = CallSite {
            task: &task,
            within: &made.within,
            step: made.step,
            key: &made.key,
            memory: None,
        };
        let restored = SubgraphCall { graph, writer: &writer, site, may_be_retried: true }
            .restore(&call, &call.run)
            .await?;
        let mut prepared = restored.ok_or_else(is_over)?;
        prepared.naming.edit(prepared.checkpoint.step);
        let (checkpoint, open) = (&mut prepared.checkpoint, &mut *writer.open());
        let tasks = checkpoint.position.authors(&graph.program.wiring);
        let records: Vec<Record> = open.inner_records(&call.run)?;
        let mut committed = HashSet::from_iter(records.into_iter().flat_map(|r| r.next.names));
        committed.retain(|name| !checkpoint.names.inner.contains(name));
        let work = open.inner_work(site, &call, (&tasks, checkpoint.names.planned), &committed)?;
        match info.status {
            _ if discard => {}
            Status::Paused => {
                let dropped = dropped_by(&graph.program, checkpoint, node, writes)?;
                refuse_to_drop(&info.id, &dropped, work.in_words())?;
            }
            _ => refuse_to_drop(&info.id, &tasks, work.in_words())?,
        }
        if open.breakpoint_shown(&call.run, checkpoint.names.planned)? == Some(false) {
            checkpoint.announced.clear();
        }
        *lock(&writer.tracker) = tracker.without_questions(&work.questions);
        open.pin_edit(site, checkpoint.step + 1, work)?;
        open.add_editor(by, head.run_options)?;
        Ok(Prepared { saved: Saved::default(), ..prepared })
    }
}

/// The pending tasks that the edit would neither stand in for nor plan again. Sends count as
/// dropped, since those that it plans may be for other items.
fn dropped_by<S: Stored>(
    program: &Program<S>,
    checkpoint: &Checkpoint<S>,
    node: NodeId,
    writes: &Output<S>,
) -> Result<Vec<Author>, Error> {
    let Checkpoint { state, position, step, .. } = checkpoint;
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
