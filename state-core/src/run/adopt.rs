//! A run that its caller began is left to workers.

use super::command::{Changes, Command, Entry};
use super::info::Execution;
use super::state::Run;
use super::thread_runs::ThreadRuns;
use crate::error::Error;

#[derive(Clone, Copy)]
pub(crate) enum Adopter<'a> {
    /// The workers of the graph with this name.
    Queue(&'a str),
    /// An engine, unless the run has workers already.
    Engine(&'a Execution),
}

/// For the holder of the thread's lease. It yields the run's id.
pub(crate) struct Adopt<'a> {
    pub by: Adopter<'a>,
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
        let mut run = runs.current.as_ref().unwrap_or(&self.found).clone();
        match (self.by, run.graph.clone()) {
            (Adopter::Engine(_), Some(graph)) => changes.wake(&graph, now),
            (Adopter::Engine(execution), None) => {
                run = run.handed_to(execution);
                changes.wake(&execution.queue, now);
            }
            (Adopter::Queue(graph), Some(other)) if other != graph && !run.is_direct() => {
                return Err(Error::Invalid(format!(
                    "thread {:?} has an unfinished run of the graph {other:?}, which {graph:?} \
                     cannot take over; let it end, or cancel it",
                    runs.thread
                )));
            }
            (Adopter::Queue(graph), _) => {
                let id = runs.admit(self.found.id, graph, None, changes, now)?;
                run.id = if runs.current.is_some() { run.id } else { id };
                (run.graph, run.execution) = (Some(graph.into()), None);
            }
        }
        let id = run.id;
        changes.rest_on(Entry::Current);
        changes.put(run);
        Ok(id)
    }
}
