//! The order of a step's calls on one memory.
//!
//! Each call starts from where the last one before it left the memory. The step commits only if
//! the calls that count form one such chain, since otherwise one of them would undo another.

use std::collections::{HashMap, HashSet};

use super::OpenStep;
use super::heads::{CallSite, Ending, Head, Made};
use super::keys::{Part, RunId};
use crate::error::Error;

impl OpenStep {
    /// The run after which a new call at this site finds its memory.
    pub(super) fn last_on_memory(
        &self,
        site: CallSite<'_>,
        own: &RunId,
    ) -> Result<Option<RunId>, Error> {
        let Some(memory) = site.memory else { return Ok(None) };
        let around = self.lineage(site.within)?;
        let (mut before, mut followed) = (Vec::new(), HashSet::new());
        for (_, run) in self.notes.all::<RunId>(Part::Memory(memory))? {
            let other = self.lineage(&run)?;
            let shared = other.iter().zip(&around).take_while(|(a, b)| a.0 == b.0).count();
            let apart = Vec::from_iter(other[shared..].iter().map(|(_, head)| head));
            let (Some(first), Some(last)) = (apart.first(), apart.last()) else { continue };
            let fate = apart.iter().map(|head| head.ending).min();
            if run == *own || fate == Some(Ending::Abandoned) {
                continue;
            }
            let (step, name, task) = around
                .get(shared)
                .map_or((site.step, &site.task.id.name, &site.task.author), |(_, head)| {
                    (head.step, &head.task_name, &head.task)
                });
            if first.task_name != *name && (first.step == step || shared == 0) {
                let callers = vec![first.task.clone(), task.clone()];
                return Err(Error::MemoryConflict {
                    step: site.task.step,
                    memory: memory.into(),
                    callers,
                });
            }
            if fate == Some(Ending::Returned) {
                followed.extend(last.after.clone());
                before.push(run);
            }
        }
        Ok(before.into_iter().find(|run| !followed.contains(run)))
    }

    /// The memory that a run is on, and the runs of this step that lead up to it, oldest first.
    pub fn memory_before(&self, run: &RunId) -> Result<Option<(String, Vec<RunId>)>, Error> {
        let Some(Head { memory: Some(memory), mut after, .. }) = self.head(run)? else {
            return Ok(None);
        };
        let (mut chain, mut seen) = (Vec::new(), HashSet::new());
        while let Some(run) = after.filter(|run| seen.insert(run.clone())) {
            after = self.head(&run)?.and_then(|head| head.after);
            chain.push(run);
        }
        chain.reverse();
        Ok(Some((memory, chain)))
    }

    pub fn uses_memories(&self) -> bool {
        self.notes.under(Part::Memories).next().is_some()
    }

    /// Refuses to commit calls on one memory that did not see each other.
    pub fn check_memories(&self, step: u64) -> Result<(), Error> {
        let calls = if self.uses_memories() { self.calls()? } else { Vec::new() };
        let Some((memory, rivals)) = broken_chains(&calls).next() else { return Ok(()) };
        let callers = rivals.iter().map(|call| call.head.task.clone()).collect();
        Err(Error::MemoryConflict { step, memory: memory.clone(), callers })
    }

    /// Has the calls that cannot be committed start again, with all those around them.
    pub(super) fn abandon_rivals(&mut self) -> Result<(), Error> {
        let calls = self.calls()?;
        let rivals = broken_chains(&calls).flat_map(|(_, rivals)| rivals);
        let roots = HashSet::<usize>::from_iter(rivals.map(|call| call.root.index));
        for call in calls.iter().filter(|call| roots.contains(&call.root.index)) {
            self.unpin_effects(call)?;
            if call.parent.is_none() {
                self.end_run(&call.run, Ending::Abandoned)?;
            }
        }
        Ok(())
    }
}

/// Each call that counts and did not start after the one before it, with that one.
fn broken_chains(calls: &[Made]) -> impl Iterator<Item = (&String, Vec<&Made>)> {
    let mut last: HashMap<&String, &Made> = HashMap::new();
    calls.iter().filter(|call| call.fate == Ending::Returned).filter_map(move |call| {
        let memory = call.head.memory.as_ref()?;
        let before = last.insert(memory, call);
        let is_broken = call.head.after.as_ref() != before.map(|before| &before.run);
        is_broken.then(|| (memory, before.into_iter().chain([call]).collect()))
    })
}
