//! Who made each attempt of a subgraph call, how it ended, and so whether it counts.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::identity::TaskInfo;
use super::keys::{Key, Kind, Part, RunId, TaskId, TaskSlot};
use super::notes::unseal;
use crate::error::Error;
use crate::frame::is_default;
use crate::schema::author::Author;
use crate::wiring::MAX_DEPTH;

/// A task's call of a graph.
#[derive(Clone, Copy)]
pub(crate) struct CallSite<'a> {
    pub task: &'a TaskInfo,
    /// The task's own run, and its step there.
    pub within: &'a RunId,
    pub step: u64,
    pub key: &'a str,
    pub memory: Option<&'a str>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub within: RunId,
    pub step: u64,
    pub task: Author,
    pub(super) task_name: String,
    pub key: String,
    /// How many runs its task had started before it.
    pub(super) number: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<String>,
    /// The run of this step that left the memory as this one found it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<RunId>,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The attempt of the task that made it has failed, or was discarded.
    Abandoned,
    /// It is running, or has paused, or failed, or was dropped.
    Open,
    Returned,
}

/// One attempt of a call, among all those of the step.
pub(crate) struct Made {
    pub run: RunId,
    pub root: TaskSlot,
    pub head: Head,
    /// The index of the run that it was made in.
    pub parent: Option<usize>,
    /// The worst ending among it and the runs around it. Only what has returned is committed.
    pub fate: Ending,
}

impl Made {
    pub(super) fn task_id(&self) -> TaskId {
        TaskId { root: self.root, name: self.head.task_name.clone() }
    }

    /// The id of its call.
    pub fn call(&self) -> String {
        self.task_id().call(&self.head.key)
    }
}

impl OpenStep {
    pub(super) fn head(&self, run: &RunId) -> Result<Option<Head>, Error> {
        self.notes.get(&Key::head(run))
    }

    /// The heads of a run and of those around it, outermost first. A task in its own process
    /// knows only its own.
    pub(super) fn lineage(&self, run: &RunId) -> Result<Vec<(RunId, Head)>, Error> {
        let (mut lineage, mut run) = (Vec::new(), run.clone());
        while let Some(head) = self.head(&run)?.filter(|_| lineage.len() < MAX_DEPTH) {
            lineage.push((std::mem::replace(&mut run, head.within.clone()), head));
        }
        lineage.reverse();
        Ok(lineage)
    }

    /// Gives a run a head, as the latest that its task has started.
    pub(super) fn start_run(
        &mut self,
        site: CallSite<'_>,
        run: &RunId,
        after: Option<RunId>,
    ) -> Result<(), Error> {
        let CallSite { task, within, step, key, memory } = site;
        let number = self.notes.under(Part::Started(&task.id, within)).count();
        self.put(Key::started(&task.id, within, number), run)?;
        if let Some(memory) = memory {
            self.put(Key::on_memory(memory, run), run)?;
        }
        let head = Head {
            within: within.clone(),
            step,
            task: task.author.clone(),
            task_name: task.id.name.clone(),
            key: key.into(),
            number,
            memory: memory.map(Into::into),
            after,
            ending: Ending::Open,
        };
        self.put(Key::head(run), &head)
    }

    pub fn end_run(&mut self, run: &RunId, ending: Ending) -> Result<(), Error> {
        let head = self.head(run)?.filter(|head| head.ending != ending);
        head.map_or(Ok(()), |head| self.put(Key::head(run), &Head { ending, ..head }))
    }

    pub fn has_called(&self, task: &TaskId, within: &RunId) -> bool {
        self.notes.under(Part::Started(task, within)).next().is_some()
    }

    /// A task runs again from the top, so a call that had returned to it counts only if it makes
    /// that call again.
    pub fn reopen_calls(&mut self, task: &TaskId, within: &RunId) -> Result<(), Error> {
        let runs = self.notes.all::<RunId>(Part::Started(task, within))?;
        for run in Vec::from_iter(runs.into_iter().map(|(_, run)| run)) {
            if self.head(&run)?.is_some_and(|head| head.ending == Ending::Returned) {
                self.end_run(&run, Ending::Open)?;
            }
        }
        Ok(())
    }

    /// An attempt of a task has failed, and no resume will go on with it.
    pub fn abandon_calls(&mut self, task: &TaskId, within: &RunId) -> Result<(), Error> {
        let runs = self.notes.all::<RunId>(Part::Started(task, within))?;
        runs.iter().try_for_each(|(_, run)| self.end_run(run, Ending::Abandoned))
    }

    /// Each attempt of each call, in task order, and before the calls made inside it. A step that
    /// is being discarded leaves out what is damaged.
    pub fn calls(&self) -> Result<Vec<Made>, Error> {
        let mut inside: HashMap<RunId, Vec<(RunId, TaskSlot, Head)>> = HashMap::new();
        for (key, bytes) in self.notes.of_kinds(Part::Tasks, &[Kind::Head]) {
            match (unseal::<Head>(&key.0, bytes), RunId::of_head(key)) {
                (Ok(head), Some((run, root))) => {
                    inside.entry(head.within.clone()).or_default().push((run, root, head))
                }
                (Err(error), _) if !self.is_dropped => return Err(error),
                _ => {}
            }
        }
        let mut last_first = |run: &RunId, parent: Option<usize>| {
            let mut runs = inside.remove(run).unwrap_or_default();
            runs.sort_by_cached_key(|(_, root, head)| {
                (root.index, head.step, head.task.clone(), head.number)
            });
            runs.into_iter().rev().map(move |run| (run, parent))
        };
        let (mut calls, mut todo) =
            (Vec::<Made>::new(), Vec::from_iter(last_first(RunId::TOP, None)));
        let of_step = if self.is_dropped { Ending::Abandoned } else { Ending::Returned };
        while let Some(((run, root, head), parent)) = todo.pop() {
            todo.extend(last_first(&run, Some(calls.len())));
            let fate = head.ending.min(parent.map_or(of_step, |parent| calls[parent].fate));
            calls.push(Made { run, root, head, parent, fate });
        }
        Ok(calls)
    }
}
