//! What a retry keeps of a subgraph: its edits, a fork into it, and the steps that led to an effect.

use std::collections::HashSet;

use serde::Serialize;

use super::calls::{CallAttempt, Called, Pin};
use super::heads::{CallSite, Ending, Made};
use super::identity::TaskInfo;
use super::keys::{Key, Kind, Part, RunId, TaskId};
use super::notes::unseal;
use super::recorded::Recorded;
use super::tasks::SavedResult;
use super::uncommitted::Uncommitted;
use super::{OpenStep, count_of};
use crate::error::Error;
use crate::schema::author::Author;

/// What the tasks of one subgraph have done and not committed, in any of its attempts.
#[derive(Default)]
pub(crate) struct InnerWork {
    pub questions: Vec<String>,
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
    pub fn reenter(
        &self,
        calls: &[Made],
        at: usize,
    ) -> Result<Option<(TaskInfo, CallAttempt)>, Error> {
        let made = &calls[at];
        let builds_on_it = |other: &Made| {
            other.fate != Ending::Abandoned && other.head.after.as_ref() == Some(&made.run)
        };
        let is_due = self.unfinished_runs()?.iter().any(|(.., run)| *run == made.run)
            && !calls.iter().any(builds_on_it);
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
        Ok(Some((task, CallAttempt { id, run, earlier: None, first_nodes: called.nodes })))
    }

    /// `tasks` are those that the step `planned` left pending, and `committed` the names of those
    /// before them.
    pub fn inner_work(
        &self,
        site: CallSite<'_>,
        call: &CallAttempt,
        (tasks, planned): (&[Author], u64),
        committed: &HashSet<String>,
    ) -> Result<InnerWork, Error> {
        let (root, mut work) = (site.task.id.root, InnerWork::default());
        for (note, bytes) in self.notes.under(Part::ResultsOf(&call.run, planned)) {
            let SavedResult { writes, .. } = unseal(&note.0, bytes)?;
            let task = note.slot().and_then(|task| tasks.get(task.index)).cloned();
            work.saved.extend(task.map(|task| Uncommitted::Saved { task, writes }));
        }
        let (calls, mut own_calls, mut calls_below) = (self.calls()?, Vec::new(), HashSet::new());
        for made in &calls {
            let Some(around) = made.parent.map(|parent| calls[parent].call()) else { continue };
            let is_own = around == call.id
                && made.head.step > 0
                && !committed.contains(&made.head.task_name);
            if is_own {
                own_calls.push((&made.head.task, &made.head.key));
                work.runs.extend((made.fate != Ending::Abandoned).then(|| made.run.clone()));
            }
            if is_own || calls_below.contains(&around) {
                calls_below.insert(made.call());
            }
        }
        let committed =
            Vec::from_iter(committed.iter().map(|name| TaskId { root, name: name.clone() }));
        for (note, bytes) in self.notes.of_kinds(Part::Task(root), &[Kind::Once, Kind::Redeem]) {
            let record = Recorded::unseal(note, bytes)?;
            let made_it = |task: &TaskId| match &record.question {
                Some(id) => *note == Key::redeem(task, id),
                None => *note == Key::once(task, &record.key),
            };
            if calls_below.contains(&record.call)
                || record.call == call.id && !committed.iter().any(made_it)
            {
                work.recorded
                    .push((note.clone(), record.into_uncommitted(note, &site.task.author)));
            }
        }
        let callers = [&site.task.callers[..], std::slice::from_ref(&site.task.author)].concat();
        let keys = [&site.task.calls[..], &[site.key.to_owned()]].concat();
        for question in self.asked_under(root)?.iter().filter_map(|id| self.questions.get(id)) {
            let asked_it = |task: &TaskId| {
                let current = self.current_question(&Key::ask(task, &question.key));
                current
                    .is_ok_and(|current| current.is_some_and(|current| current.id == question.id))
            };
            let is_inside =
                question.callers.starts_with(&callers) && question.calls.starts_with(&keys);
            let deeper = question.callers.get(callers.len()).zip(question.calls.get(keys.len()));
            let is_left_behind = || match deeper {
                Some(call) => own_calls.contains(&call),
                None => !committed.iter().any(asked_it),
            };
            if is_inside && question.open && (question.is_pending() || is_left_behind()) {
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
        self.keep_calls(Part::Task(site.task.id.root), |note, _| notes.contains(note));
        notes.into_iter().for_each(|note| self.remove(note));
        self.pin(Key::call(&site.task.id, site.key), steps, false)
    }

    /// A task that reads the state has had an effect, in this step of the call that `caller` made
    /// under `key`. Its records are found by how often its node has run, so they fit no other state.
    pub fn pin_effect(&mut self, caller: &TaskId, key: &str, step: u64) -> Result<(), Error> {
        self.pin(Key::call(caller, key), step, true)
    }

    /// Keeps a call's first `steps` through retries. They rest on its memory as the calls before it
    /// left that, so those stay too.
    fn pin(&mut self, note: Key, steps: u64, is_for_effects: bool) -> Result<(), Error> {
        let Some(called) = self.notes.get::<Called>(&note)? else { return Ok(()) };
        let latest = called.latest.clone().unwrap_or_default();
        let before = self.memory_before(&latest)?.unwrap_or_default().1;
        // Every attempt has the same input, and so comes to the same first step.
        let kept = called.pin.as_ref().map_or(u64::from(before.is_empty()), |pin| pin.steps);
        if is_for_effects && steps <= kept {
            return Ok(());
        }
        let calls = if before.is_empty() { Vec::new() } else { self.calls()? };
        for made in calls.iter().filter(|made| before.contains(&made.run)) {
            let steps = self.notes.under(Part::Records(&made.run)).count() as u64;
            self.put_pin(Key::call(&made.task_id(), &made.head.key), steps, is_for_effects)?;
        }
        self.put_pin(note, steps, is_for_effects)
    }

    fn put_pin(&mut self, note: Key, steps: u64, is_for_effects: bool) -> Result<(), Error> {
        let Some(called) = self.notes.get::<Called>(&note)? else { return Ok(()) };
        let pin = match called.pin {
            Some(pin) => Pin { steps, is_for_effects: is_for_effects && pin.is_for_effects, ..pin },
            None => Pin { steps, is_fork: false, is_for_effects, attempt: called.latest.clone() },
        };
        self.put(note, &Called { pin: Some(pin), ..called })
    }

    /// Lets the next attempt of this call start from the beginning, unless it was edited.
    pub(super) fn unpin_effects(&mut self, made: &Made) -> Result<(), Error> {
        let note = Key::call(&made.task_id(), &made.head.key);
        let Some(mut called) = self.notes.get::<Called>(&note)? else { return Ok(()) };
        match called.pin.take_if(|pin| pin.is_for_effects) {
            Some(_) => self.put(note, &called),
            None => Ok(()),
        }
    }

    /// Has a call begin from `record`, in place of its input.
    pub fn pin_fork(
        &mut self,
        site: CallSite<'_>,
        record: &impl Serialize,
        after: Option<RunId>,
    ) -> Result<RunId, Error> {
        let note = Key::call(&site.task.id, site.key);
        let run = RunId::of(&site.task.id, &Key::attempts(&note, site.within), 0);
        let pin = Some(Pin { steps: 1, is_fork: true, is_for_effects: false, attempt: None });
        self.put(note, &Called { latest: Some(run.clone()), pin, ..Called::default() })?;
        self.start_run(site, &run, after)?;
        self.put(Key::record(&run, 0), record).map(|()| run)
    }

    /// Adds a call that has returned, with `record` as its only step.
    pub fn carry_call(
        &mut self,
        site: CallSite<'_>,
        record: &impl Serialize,
        after: Option<RunId>,
    ) -> Result<RunId, Error> {
        let run = RunId::of(&site.task.id, &Key::call(&site.task.id, site.key), 0);
        self.start_run(site, &run, after)?;
        self.end_run(&run, Ending::Returned)?;
        self.put(Key::record(&run, 0), record).map(|()| run)
    }

    /// The next step opens with the notes of `next`, which are stored with this one's record.
    pub fn open_next_with(&mut self, next: Self) {
        self.next = Some(Box::new(next));
    }
}
