//! What a paused thread waits for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::calls::Breakpoint;
use super::keys::{Key, Part, RunId, TaskId};
use super::question::Question;
use super::tasks::Awaited;
use crate::error::Error;
use crate::frame::is_default;
use crate::schema::author::Author;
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

    /// The one rule for whether a pause ends with no person's resume. Any resume would pass a
    /// subgraph's breakpoint, so a pause that has one does not. `answered` are the ids of questions.
    pub(crate) fn can_end(&self, now: u64, has_signal: bool, answered: &BTreeSet<&str>) -> bool {
        let has_answer = || self.questions.iter().any(|question| answered.contains(&*question.id));
        self.ends_at().is_some_and(|at| at <= now)
            || self.breakpoints.is_empty() && (has_signal || has_answer())
    }

    /// When it ends if nothing else comes.
    pub(crate) fn ends_at(&self) -> Option<u64> {
        self.wakes_at.filter(|_| self.breakpoints.is_empty())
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
                self.signals.contains_key(signal) || self.notes.bytes(record).is_some()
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
}
