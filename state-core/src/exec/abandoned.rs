//! Tells a run what the one before it left undone.

use super::scope::NodeContext;
use crate::error::Error;
use crate::journal::image;
use crate::journal::record::StepKind;
use crate::open_step::Uncommitted;

impl NodeContext {
    /// The work that was done and never committed just before this run, oldest first: that of runs
    /// that were cancelled, interrupted, discarded or left failed. Some of it has reached the
    /// outside, so an agent may want to tell its model.
    pub async fn abandoned(&self) -> Result<Vec<Uncommitted>, Error> {
        self.rests_on_more();
        let shared = self.scope.shared();
        let Some(journal) = shared.writer().journal() else { return Ok(Vec::new()) };
        let mut work = Vec::new();
        let read = async {
            let (kept, mut next) = (journal.info().await?.steps, Some(shared.terms().began));
            while let Some(step) = next.filter(|&step| step >= kept.start) {
                let found =
                    image::read(journal.store()?, journal.id(), step..step + 1).await?.pop();
                let Some((_, record, _)) = found.filter(|found| found.1.kind != StepKind::Step)
                else {
                    break;
                };
                // A rollback leads past the steps that it undid.
                next = match record.kind == StepKind::Abandon && record.base.is_some() {
                    true => record.from.filter(|&from| from < step),
                    false => step.checked_sub(1),
                };
                work.push(record.uncommitted);
            }
            Ok(())
        };
        read.await.map_err(|error| self.halt_if_fatal(error))?;
        Ok(work.into_iter().rev().flatten().collect())
    }
}
