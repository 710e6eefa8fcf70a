//! Finds the work that was done and never committed, just before a run.

use std::collections::BTreeMap;

use super::image;
use super::record::StepKind;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::Uncommitted;

impl Journal {
    /// By step, that of the records from `newest` back to the last step that a node committed.
    pub(crate) async fn undone_up_to(
        &self,
        newest: u64,
    ) -> Result<BTreeMap<u64, Vec<Uncommitted>>, Error> {
        let (first, mut work) = (self.info().await?.steps.start, BTreeMap::new());
        let mut next = Some(newest.max(first));
        while let Some(step) = next.filter(|&step| step >= first) {
            let found = image::read(self.store()?, &self.id, step..step + 1).await?.pop();
            let Some((_, record, _)) = found else { break };
            // An erasure gathers the work of the records that it destroys in the one that it keeps.
            let is_erased = record.hollow && record.effects.is_empty();
            let counts = if step > newest { is_erased } else { record.kind != StepKind::Step };
            if !counts {
                break;
            }
            // A rollback leads past the steps that it undid.
            next = match record.kind == StepKind::Abandon && record.base.is_some() {
                true => record.from.filter(|&from| from < step),
                false => step.checked_sub(1),
            };
            work.insert(step, record.uncommitted);
        }
        Ok(work)
    }
}
