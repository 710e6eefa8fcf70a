//! Tells a run what the one before it left undone.

use super::scope::NodeContext;
use crate::error::Error;
use crate::open_step::Uncommitted;

impl NodeContext {
    /// The work that was done and never committed just before this run, oldest first: that of runs
    /// that were cancelled, interrupted, discarded or left failed. Some of it has reached the
    /// outside, so an agent may want to tell its model.
    pub async fn abandoned(&self) -> Result<Vec<Uncommitted>, Error> {
        self.rests_on_more();
        let shared = self.scope.shared();
        let Some(journal) = shared.writer().journal() else { return Ok(Vec::new()) };
        let work = journal.undone_up_to(shared.run_options().began).await;
        Ok(work.map_err(|error| self.halt_if_fatal(error))?.into_values().flatten().collect())
    }
}
