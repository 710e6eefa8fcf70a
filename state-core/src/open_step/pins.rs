//! What an edit of a subgraph, or a fork into one, does to the open step.

use std::collections::HashSet;

use serde::Serialize;

use super::calls::{Call, Called, Pin};
use super::heads::{CallSite, Ending, Made};
use super::identity::{TaskInfo, TaskNames};
use super::keys::{Key, Kind, Part, RunId, TaskId};
use super::notes::unseal;
use super::recorded::Recorded;
use super::tasks::SavedResult;
use super::uncommitted::Uncommitted;
use super::{OpenStep, count_of};
use crate::error::Error;
use crate::schema::author::Author;

/// What the pending tasks of one subgraph have done.
#[derive(Default)]
pub(crate) struct InnerWork {
    questions: Vec<String>,
    saved: Vec<Uncommitted>,
    recorded: Vec<(Key, Uncommitted)>,
    runs: Vec<RunId>,
}

impl InnerWork {
    /// As [`OpenStep::work_at_risk`].
    pub fn in_words(&self) -> Vec<String> {
        count_of([self.questions.len(), self.saved.len(), self.recorded.len(), self.runs.len()])
    }
}

impl OpenStep {
    /// The task that made one of `calls`, and the call. `None` if no resume would go on with it.
    pub fn reenter(&self, calls: &[Made], at: usize) -> Result<Option<(TaskInfo, Call)>, Error> {
        let made = &calls[at];
        let is_due = self.unfinished_runs()?.iter().any(|(.., run)| *run == made.run);
        let called = self.notes.get::<Called>(&Key::call(&made.task_id(), &made.head.key))?;
        let Some(called) = called.filter(|_| is_due && made.head.ending == Ending::Open) else {
            return Ok(None);
        };
        let around = self.lineage(&made.head.within)?;
        let task = TaskInfo {
            id: made.task_id(),
            author: made.head.task.clone(),
            callers: around.iter().map(|(_, head)| head.task.clone()).collect(),
            calls: around.iter().map(|(_, head)| head.key.clone()).collect(),
            call: made.parent.map(|parent| calls[parent].call()).unwrap_or_default(),
            step: around.first().map_or(made.head.step, |(_, head)| head.step),
        };
        let (id, run) = (made.call(), made.run.clone());
        Ok(Some((task, Call { id, run, earlier: None, first_nodes: called.nodes })))
    }

    /// `tasks` and `names` are those of the subgraph's plan.
    pub fn inner_work(
        &self,
        site: CallSite<'_>,
        call: &Call,
        tasks: &[Author],
        names: &TaskNames,
    ) -> Result<InnerWork, Error> {
        let (root, mut work) = (site.task.id.root, InnerWork::default());
        let pending = Vec::from_iter((0..tasks.len()).map(|task| names.id(task, Some(root))));
        for (note, bytes) in self.notes.under(Part::ResultsOf(&call.run, names.planned)) {
            let SavedResult { writes, .. } = unseal(&note.0, bytes)?;
            let task = note.slot().and_then(|task| tasks.get(task.index)).cloned();
            work.saved.extend(task.map(|task| Uncommitted::Saved { task, writes }));
        }
        let (mut below, mut calls_below) = (HashSet::new(), HashSet::new());
        for made in self.calls()?.iter().filter(|made| made.fate != Ending::Abandoned) {
            let is_own = made.head.within == call.run && made.head.step > names.planned;
            if is_own || below.contains(&made.head.within) {
                work.runs.extend(is_own.then(|| made.run.clone()));
                below.insert(made.run.clone());
                calls_below.insert(made.call());
            }
        }
        for (note, bytes) in self.notes.of_kinds(Part::Task(root), &[Kind::Once, Kind::Redeem]) {
            let record = Recorded::unseal(note, bytes)?;
            let made_it = |task: &TaskId| {
                *note
                    == record
                        .question
                        .as_ref()
                        .map_or_else(|| Key::once(task, &record.key), |id| Key::redeem(task, id))
            };
            if calls_below.contains(&record.call)
                || record.call == call.id && pending.iter().any(made_it)
            {
                work.recorded
                    .push((note.clone(), record.into_uncommitted(note, &site.task.author)));
            }
        }
        let callers = [&site.task.callers[..], std::slice::from_ref(&site.task.author)].concat();
        let keys = [&site.task.calls[..], &[site.key.to_owned()]].concat();
        for question in self.asked_under(root)?.iter().filter_map(|id| self.questions.get(id)) {
            let asker = question.callers.get(callers.len()).unwrap_or(&question.task);
            let is_current = |task: &TaskId| {
                let current = self.current_question(&Key::ask(task, &question.key));
                current
                    .is_ok_and(|current| current.is_some_and(|current| current.id == question.id))
            };
            let is_inside =
                question.callers.starts_with(&callers) && question.calls.starts_with(&keys);
            let is_deeper = question.callers.len() > callers.len()
                && !work.runs.is_empty()
                && tasks.contains(asker);
            if is_inside
                && question.open
                && (question.is_pending() || is_deeper || pending.iter().any(is_current))
            {
                work.questions.push(question.id.clone());
            }
        }
        Ok(work)
    }

    /// Drops the work of a subgraph's pending tasks, and keeps its first `steps` through retries.
    pub fn pin_edit(
        &mut self,
        site: CallSite<'_>,
        steps: u64,
        work: InnerWork,
    ) -> Result<(), Error> {
        for question in &work.questions {
            self.make_void(question, "its subgraph was edited");
        }
        work.runs.iter().try_for_each(|run| self.end_run(run, Ending::Abandoned))?;
        let (notes, recorded): (Vec<Key>, Vec<Uncommitted>) = work.recorded.into_iter().unzip();
        self.keep_uncommitted([recorded, work.saved].concat())?;
        notes.into_iter().for_each(|note| self.remove(note));
        let note = Key::call(&site.task.id, site.key);
        let called = self.notes.get::<Called>(&note)?.unwrap_or_default();
        let is_fork = called.pin.as_ref().is_some_and(|pin| pin.is_fork);
        let attempt = called.pin.as_ref().map_or(called.latest.clone(), |pin| pin.attempt.clone());
        self.put(note, &Called { pin: Some(Pin { steps, is_fork, attempt }), ..called })
    }

    /// Has a call begin from `record`, in place of its input.
    pub fn pin_fork(
        &mut self,
        site: CallSite<'_>,
        record: &impl Serialize,
    ) -> Result<RunId, Error> {
        let note = Key::call(&site.task.id, site.key);
        let run = RunId::of(&site.task.id, &Key::attempts(&note, site.within), 0);
        let pin = Some(Pin { steps: 1, is_fork: true, attempt: None });
        self.put(note, &Called { latest: Some(run.clone()), pin, ..Called::default() })?;
        self.start_run(site, &run, None)?;
        self.put(Key::record(&run, 0), record).map(|()| run)
    }

    /// The next step opens with the notes of `next`, which are stored with this one's record.
    pub fn open_next_with(&mut self, next: Self) {
        self.next = Some(Box::new(next));
    }
}
