//! What a paused thread waits for, and the two gates that need no person: timers and signals.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStep;
use super::calls::Breakpoint;
use super::keys::{Key, Kind, Part, RunId, TaskId};
use super::question::Question;
use super::recorded::{Recorded, WorkId};
use super::tasks::Awaited;
use super::uncommitted::Uncommitted;
use crate::error::Error;
use crate::frame::{self, is_default};
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::name::listed;

/// What a paused thread waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pause {
    /// The tasks that have not finished.
    pub next: Vec<Author>,
    /// The unanswered questions. There are none at a breakpoint of the graph's own.
    pub questions: Vec<Question>,
    /// The breakpoints at which its subgraphs wait. The next resume passes them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub breakpoints: Vec<Breakpoint>,
    /// When the first sleep ends or the first wait times out, in milliseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes_at: Option<u64>,
    /// The names of the signals that it waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: Vec<String>,
}

impl Pause {
    /// Whether it has a question or a breakpoint, and not only timers and signals.
    pub(crate) fn needs_a_person(&self) -> bool {
        !(self.questions.is_empty() && self.breakpoints.is_empty())
            || self.signals.is_empty() && self.wakes_at.is_none()
    }

    pub(crate) fn reason(&self) -> String {
        let keys = listed(self.questions.iter().map(|question| &question.key));
        let inner = self.breakpoints.iter().flat_map(|at| {
            at.next.iter().map(|task| {
                String::from_iter(at.callers.iter().map(|c| format!("{c} > "))) + &task.to_string()
            })
        });
        let mut reasons = Vec::new();
        reasons.extend((!self.questions.is_empty()).then(|| format!("for an answer to {keys}")));
        reasons.extend(
            (!self.signals.is_empty()).then(|| format!("for the signal {}", listed(&self.signals))),
        );
        if reasons.is_empty() && self.wakes_at.is_some() {
            reasons.push("for a sleep to end".into());
        }
        if !self.breakpoints.is_empty() {
            reasons.push(format!("at a breakpoint, before {}", listed(inner)));
        } else if reasons.is_empty() {
            reasons.push(format!("at a breakpoint, before {}", listed(&self.next)));
        }
        reasons.join(", and ")
    }
}

impl OpenStep {
    /// The pause that the step has come to. The next resume passes its breakpoints.
    pub fn pause(&mut self, next: Vec<Author>) -> Result<Pause, Error> {
        let (breakpoints, pause) = (self.show_breakpoints()?, self.standing(next)?);
        Ok(Pause { breakpoints, ..pause })
    }

    /// As [`pause`](Self::pause), without the breakpoints.
    pub fn standing(&self, next: Vec<Author>) -> Result<Pause, Error> {
        let questions = self.pending();
        let ends = self.awaited()?.into_iter().filter_map(|awaited| match awaited {
            Awaited::Timer { until } => Some(until),
            came => self.has_come(&came, 0).then_some(0),
        });
        let wakes_at = ends.chain(questions.iter().filter_map(|q| q.expires_at)).min();
        let signals = self.awaited_signals()?.into_iter().collect();
        Ok(Pause { next, questions, breakpoints: Vec::new(), wakes_at, signals })
    }

    /// All that the top-level tasks wait for, in their subgraphs too.
    pub(super) fn awaited(&self) -> Result<Vec<Awaited>, Error> {
        Ok(self.waits(RunId::TOP, Part::Waits)?.into_iter().flat_map(|(_, all)| all).collect())
    }

    pub fn awaited_signals(&self) -> Result<BTreeSet<String>, Error> {
        let names = self.awaited()?.into_iter().filter_map(|awaited| match awaited {
            Awaited::Signal { signal, .. } => Some(signal),
            _ => None,
        });
        Ok(names.collect())
    }

    /// Whether a wait for this is over. A breakpoint never is: only a resume passes it.
    pub(super) fn has_come(&self, awaited: &Awaited, now: u64) -> bool {
        match awaited {
            Awaited::Question(id) => self.questions.get(id).is_some_and(|q| q.answer.is_some()),
            Awaited::Breakpoint { .. } => false,
            Awaited::Timer { until } => *until <= now,
            Awaited::Signal { signal, record } => {
                self.signals.contains(signal) || self.notes.bytes(record).is_some()
            }
        }
    }

    /// When the task's timer with this key ends. Its first attempt decides that.
    pub fn timer(&mut self, task: &TaskId, key: &str, until: u64) -> Result<u64, Error> {
        let note = Key::timer(task, key);
        match self.notes.get(&note)? {
            Some(until) => Ok(until),
            None => self.put(note, &until).map(|()| until),
        }
    }

    /// Why the step's waits have skipped the signals that they have.
    pub fn skipped_signals(&self) -> Vec<String> {
        let reasons = self.kept_uncommitted().filter_map(|work| match work {
            Uncommitted::Skipped { name, id, reason, .. } => {
                Some(format!("the signal {name:?} with the id {id:?} was skipped, since {reason}"))
            }
            _ => None,
        });
        reasons.collect()
    }

    /// The node is handed the signal that this work has recorded.
    pub fn saw_signal(&mut self, work: &WorkId) -> Result<(), Error> {
        let recorded =
            self.notes.bytes(&work.note).map(|bytes| Recorded::unseal(&work.note, bytes));
        match recorded.transpose()?.filter(|record| record.unseen.is_some()) {
            Some(record) => self.put(work.note.clone(), &Recorded { unseen: None, ..record }),
            None => Ok(()),
        }
    }

    /// The signals that tasks took and no node was handed, as when a `select!` went another way,
    /// by the rows that they came from. Those of a step that is dropped go into the history.
    pub fn unseen_signals(&self) -> BTreeMap<String, Value> {
        let records = self.notes.of_kinds(Part::All, &[Kind::Once]).filter(|_| !self.is_dropped);
        // Most records are no signal's, and some are large.
        let records = records.filter(|(_, bytes)| {
            str::from_utf8(bytes).is_ok_and(|text| text.contains("\"unseen\""))
        });
        let records = records.filter_map(|(note, bytes)| Recorded::unseal(note, bytes).ok());
        records.filter_map(|record| Some((record.unseen?, record.value))).collect()
    }
}

impl WorkId {
    /// The wait for a signal that this work will record.
    pub fn awaiting(&self, signal: &str) -> Awaited {
        Awaited::Signal { signal: signal.into(), record: self.note.clone() }
    }

    /// The note that keeps a signal of another type for the history, to be stored together with
    /// the removal of that signal.
    pub fn skipping(
        &self,
        name: String,
        id: String,
        value: Value,
        reason: String,
    ) -> Result<(String, Vec<u8>), Error> {
        let Key(note) = Key::uncommitted(&format!("signal{}", derive_id(&[&name, &id])));
        let skipped = Uncommitted::Skipped { task: self.task.clone(), name, id, value, reason };
        frame::seal(&note, &[skipped]).map(|bytes| (note, bytes))
    }

    /// Its record as a note, to be stored together with the removal of the signal.
    pub fn sealed(&self, row: &str, value: Value) -> Result<(String, Vec<u8>), Error> {
        let record = Recorded {
            unfinished: false,
            unseen: Some(row.into()),
            value,
            ..Recorded::started(self)
        };
        Ok((self.note.0.clone(), frame::seal(&self.note.0, &record)?))
    }
}
