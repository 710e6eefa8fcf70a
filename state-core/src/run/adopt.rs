//! A run that its caller began is left to workers.

use super::command::{Changes, Command, Entry};
use super::state::Run;
use super::thread_runs::ThreadRuns;
use crate::error::Error;

/// For the holder of the thread's lease. It yields the run's id.
pub(crate) struct Adopt<'g> {
    pub graph: &'g str,
    /// The run as the thread's records tell it, in case an earlier format stored it with no row.
    pub found: Run,
}

impl Command for Adopt<'_> {
    type Reply = u64;

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<u64, Error> {
        let (graph, id) = (self.graph, runs.admit(self.found.id, self.graph, None, changes, now)?);
        let run = runs.current.clone().unwrap_or_else(|| Run { id, ..self.found.clone() });
        if let Some(other) = run.graph.as_ref().filter(|other| *other != graph) {
            return Err(Error::Invalid(format!(
                "thread {:?} has an unfinished run of the graph {other:?}, which {graph:?} \
                 cannot take over; let it end, or cancel it",
                runs.thread
            )));
        }
        let id = run.id;
        changes.rest_on(Entry::Current);
        changes.put(Run { graph: Some(graph.into()), ..run });
        Ok(id)
    }
}
