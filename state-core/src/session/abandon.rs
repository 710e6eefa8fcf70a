//! Gives up a thread's unfinished run. It needs no graph.

use std::sync::Arc;

use super::call::load_open_step;
use super::writer::StepWriter;
use crate::error::Error;
use crate::journal::image::{self, Image};
use crate::journal::lease::Lease;
use crate::journal::record::{Plan, Record, StepKind};
use crate::journal::thread::Journal;
use crate::run::{Abandonment, Ending};
use crate::store::contract::{Acquire, Batch, QuestionQuery, Status, ThreadInfo};
use crate::store::rows::RowChanges;

impl Journal {
    /// Gives up the unfinished run, if there is one, so that the thread takes its next input.
    ///
    /// Committed steps stay. The run's questions are closed and its unredeemed approvals become
    /// void. What its open step had done goes into the history, where the next run's
    /// [`abandoned`](crate::NodeContext::abandoned) finds it.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a call holds the thread. Cancel that first.
    pub async fn abandon(&self) -> Result<(), Error> {
        let (holding, info) = self.hold(Acquire::default()).await?;
        let (how, conditions) = (Abandonment::default(), RowChanges::default());
        let abandoned = self.abandon_held(holding.lease.clone(), &info, how, conditions).await;
        holding.end(abandoned).await
    }

    pub(crate) async fn abandon_held(
        &self,
        lease: Arc<Lease>,
        info: &ThreadInfo,
        Abandonment { back_to, is_overdue, .. }: Abandonment,
        conditions: RowChanges,
    ) -> Result<(), Error> {
        if info.status == Status::Done {
            return Ok(());
        }
        let head = Image::load(self.store()?, info, None).await?;
        let (mut open, mut tracker) = load_open_step(self, info).await?;
        self.load_questions(&mut open, QuestionQuery::All(&self.id)).await?;
        open.discard(&head.plan.tasks, head.run_options.began);
        let back_to = back_to.or(tracker.rows.runs.ordered_rollback());
        if info.status == Status::Running {
            tracker.unsent.sole_writer_of = Some(self.clone());
            tracker.resume_events(info.steps.end, true).await?;
        }
        tracker.ends = Some(Ending { is_rolled_back: back_to.is_some(), is_overdue });
        tracker.conditions = conditions;
        let (clock_and_rng, summary) = (self.threads.clock_and_rng.clone(), open.summary()?);
        let mut record = Record {
            kind: StepKind::Abandon,
            at: clock_and_rng.now(),
            stops: summary.stops,
            spent: summary.spent,
            uncommitted: summary.uncommitted,
            next: Plan { nonce: Some(clock_and_rng.nonce()), ..Plan::default() },
            ..Record::default()
        };
        if let Some(floor) = back_to {
            let first = self.go_back(info, floor, &mut record).await?;
            open.keep_calls_since(first);
            record.uncommitted.splice(0..0, open.redeemed_since(first));
        }
        let (writer, step) =
            (StepWriter::new(lease, clock_and_rng, open, None, tracker), info.steps.end);
        record.calls = writer.end_calls()?;
        let (records, base) = (vec![(step, record.seal(step)?)], back_to.and(Some(step)));
        let status = Some(Status::Done);
        writer.close_step(Batch { records, base, status, release: true, ..Batch::default() }).await
    }

    /// Has the record take the thread back to before the run, and yields the first step that this
    /// undoes. A run begins with its input, or after the fork or the edits that reopened the thread.
    async fn go_back(
        &self,
        info: &ThreadInfo,
        floor: u64,
        record: &mut Record,
    ) -> Result<u64, Error> {
        let (store, mut first, mut input) = (self.store()?, info.steps.end, None);
        for step in (floor..info.steps.end).rev() {
            let found = match info.steps.contains(&step) {
                true => image::read(store, &self.id, step..step + 1).await?.pop(),
                false => None,
            };
            let what = || format!("the input of the run to roll back on thread {:?}", self.id);
            // An erased input has only the state that it left.
            let found =
                found.filter(|(_, found, _)| !(found.hollow && found.kind == StepKind::Input));
            let (_, found, _) = found.ok_or_else(|| Error::NotFound { what: what() })?;
            match found.kind {
                _ if found.next.is_finished() => break,
                StepKind::Fork => break,
                StepKind::Step => first = step,
                StepKind::Input => {
                    (first, input) = (step, Some(found));
                    break;
                }
                _ => {}
            }
        }
        record.from = first.checked_sub(1);
        // The base of an input that went back to an earlier step is not how it found the thread.
        let input = input.filter(|input| input.base.is_some() && input.from.is_none());
        (record.base, record.graph, record.run_options) = match input {
            Some(input) => (input.base, input.graph, input.run_options),
            None => {
                let before = Image::load(store, info, record.from).await?;
                (Some(before.base), Some(before.graph), Some(before.run_options))
            }
        };
        Ok(first)
    }
}
