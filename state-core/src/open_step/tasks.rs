//! Which tasks have finished, which wait, and which are due to run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::OpenStep;
use super::keys::{Key, Kind, Part, RunId, TaskSlot};
use super::question::Question;
use crate::error::Error;
use crate::frame::is_default;
use crate::schema::author::Author;
use crate::schema::json::digest;

/// What a finished task returned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedResult {
    /// As in the JSON of an `Update`.
    #[serde(skip_serializing_if = "is_default")]
    pub writes: Vec<(String, Value)>,
    /// The function of each `with` reducer that the writes were meant for. Every other merge rule
    /// is in the description of the graph.
    #[serde(skip_serializing_if = "is_default")]
    pub reducers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub goto: Vec<String>,
    /// Each worker, with its arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub sends: Vec<(String, Vec<Value>)>,
    /// Its error, if a fallback or an optional branch takes that over.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

/// What a paused task waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Awaited {
    Question(String),
    /// One in a subgraph.
    Breakpoint {
        breakpoint: Key,
    },
    Timer {
        until: u64,
    },
    /// `record` is the note that will hold it, once it is taken.
    Signal {
        signal: String,
        record: Key,
    },
}

impl OpenStep {
    /// The saved results of a plan's tasks, by index.
    pub fn results(
        &self,
        run: &RunId,
        planned: u64,
    ) -> Result<BTreeMap<usize, SavedResult>, Error> {
        let results = self.notes.all(Part::ResultsOf(run, planned))?.into_iter();
        results.map(|(key, result)| Ok((slot_of(&key)?.index, result))).collect()
    }

    pub fn has_result(&self, run: &RunId, task: TaskSlot) -> bool {
        self.notes.bytes(&Key::result(run, task)).is_some()
    }

    /// The top-level tasks that have no saved result.
    pub fn unfinished(&self, planned: u64, tasks: Vec<Author>) -> Vec<Author> {
        let is_open = |index: usize| !self.has_result(RunId::TOP, TaskSlot { planned, index });
        tasks
            .into_iter()
            .enumerate()
            .filter(|(index, _)| is_open(*index))
            .map(|(_, task)| task)
            .collect()
    }

    pub fn finished(
        &mut self,
        run: &RunId,
        task: TaskSlot,
        result: &SavedResult,
    ) -> Result<(), Error> {
        self.put(Key::result(run, task), result)?;
        self.made_progress();
        if run != RunId::TOP {
            return Ok(());
        }
        if result.failure.is_some() {
            self.give_up(task)?;
        }
        self.withdraw_unwanted(task, &[])
    }

    pub fn paused(
        &mut self,
        run: &RunId,
        task: TaskSlot,
        awaited: &[Awaited],
    ) -> Result<(), Error> {
        self.put(Key::wait(run, task), &awaited)?;
        if run == RunId::TOP { self.withdraw_unwanted(task, awaited) } else { Ok(()) }
    }

    /// Decides which of a plan's paused tasks run again, and returns the others with what they
    /// wait for. After a deploy a task that asks for a value runs again, as its type may differ.
    pub fn wake(
        &mut self,
        run: &RunId,
        planned: u64,
        deployed: bool,
        now: u64,
    ) -> Result<BTreeMap<usize, Vec<Awaited>>, Error> {
        if run == RunId::TOP {
            self.note_answers_since_stop()?;
        }
        let mut waiting = BTreeMap::new();
        for (task, awaited) in self.waits(run, Part::WaitsOf(run, planned))? {
            let holds_back = |awaited: &Awaited| match awaited {
                // Only the thread's own graph is told which signals have come.
                Awaited::Signal { .. } if run != RunId::TOP => false,
                Awaited::Timer { .. } | Awaited::Signal { .. } => !self.has_come(awaited, now),
                _ => self.asked(awaited).is_some_and(|question| {
                    question.is_pending() && !(deployed && question.expects.is_some())
                }),
            };
            if !awaited.is_empty() && awaited.iter().all(holds_back) {
                waiting.insert(task.index, awaited);
                continue;
            }
            if run == RunId::TOP && self.keys_follow_answers() {
                self.note_answers(task, &awaited)?;
            }
            if run == RunId::TOP {
                self.set_horizon(task, &awaited, now)?;
            }
            self.remove(Key::wait(run, task));
        }
        Ok(waiting)
    }

    fn note_answers_since_stop(&mut self) -> Result<(), Error> {
        let left_open = self.notes.all::<Vec<Awaited>>(Part::LeftOpen)?;
        let left_open =
            Vec::from_iter(left_open.into_iter().map(|(key, asked)| (key.clone(), asked)));
        for (key, asked) in left_open {
            if self.keys_follow_answers() {
                self.note_answers(slot_of(&key)?, &asked)?;
            }
            self.remove(key);
        }
        Ok(())
    }

    /// Adds these answers to those that the task's new idempotency keys cover.
    /// They are summed, so that it does not matter how they were spread over resumes.
    fn note_answers(&mut self, task: TaskSlot, awaited: &[Awaited]) -> Result<(), Error> {
        let answered = awaited.iter().filter_map(|awaited| self.asked(awaited));
        let mut digests = BTreeSet::from_iter(
            answered.filter_map(|q| Some(digest(&json!([q.id, q.answer.as_ref()?.reply])))),
        );
        if digests.is_empty() {
            return Ok(());
        }
        digests.extend(self.notes.get::<String>(&Key::answers(task))?);
        let numbers =
            digests.iter().filter_map(|hex| u128::from_str_radix(hex.get(..32)?, 16).ok());
        self.put(Key::answers(task), &format!("{:032x}", numbers.fold(0, u128::wrapping_add)))
    }

    /// Whether a paused top-level task has something to go on with.
    pub fn can_go_on(&self, now: u64) -> Result<bool, Error> {
        Ok(self.awaited()?.iter().any(|awaited| self.has_come(awaited, now)))
    }

    /// The tasks that have paused and not finished since.
    pub(super) fn waits(
        &self,
        run: &RunId,
        part: Part<'_>,
    ) -> Result<Vec<(TaskSlot, Vec<Awaited>)>, Error> {
        let waits = self.notes.all(part)?.into_iter().map(|(key, all)| Ok((slot_of(&key)?, all)));
        let mut waits: Vec<_> = waits.collect::<Result<_, Error>>()?;
        waits.retain(|(task, _)| !self.has_result(run, *task));
        Ok(waits)
    }

    fn asked(&self, awaited: &Awaited) -> Option<&Question> {
        match awaited {
            Awaited::Question(id) => self.questions.get(id),
            _ => None,
        }
    }

    /// Whether this call is a resume with `discard`.
    pub fn is_discarding(&self) -> bool {
        self.notes.bytes(&Key::discarding()).is_some()
    }

    /// Has the finished tasks run again, in subgraphs too, and lets this call redo any `once`
    /// whose record no longer decodes. `tasks` is the top-level plan.
    pub fn discard_results(&mut self, tasks: &[Author]) -> Result<(), Error> {
        let writes = self.saved_writes(tasks);
        self.keep_uncommitted(writes)?;
        let results = self.notes.of_kinds(Part::All, &[Kind::Result]).map(|(key, _)| key.clone());
        for key in Vec::from_iter(results) {
            if let Some(task) = key.slot().filter(|&task| key == Key::result(RunId::TOP, task)) {
                self.remove(Key::uncommitted(&task.to_string()));
            }
            self.remove(key);
            self.made_progress();
        }
        self.abandon_rivals()?;
        self.put(Key::discarding(), &())
    }
}

fn slot_of(key: &Key) -> Result<TaskSlot, Error> {
    key.slot()
        .ok_or_else(|| Error::damaged(format_args!("the note {:?}", key.0), "it names no task"))
}
