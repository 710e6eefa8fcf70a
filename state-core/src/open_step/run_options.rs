//! What the step knows of the run as a whole: its options, its stops, and its crashes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approvers::masked;
use super::keys::{Key, Part, TaskSlot};
use super::outbox::Changes;
use super::question::Question;
use super::{OpenStep, Writers};
use crate::error::Error;
use crate::frame::{self, is_default};
use crate::schema::front_end::FrontEnd;

/// How many stops of one step are kept, and how much of each one's message.
const STOPS_KEPT: usize = 20;
const MESSAGE_BYTES: usize = 16 << 10;

/// What a run was started with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub caller: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub front_end: Option<Box<FrontEnd>>,
    /// The names of the others who have had a hand in the run: earlier callers, and who edited it.
    #[serde(skip_serializing_if = "is_default")]
    pub others: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub step_limit: Option<u32>,
    /// Whether its input takes back earlier work. Only a request has it, since it is done with at the start.
    #[serde(skip_serializing_if = "is_default")]
    pub takes_back: bool,
    /// The nodes of the run's own breakpoints.
    #[serde(skip_serializing_if = "is_default")]
    pub pause_before: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pause_after: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
    /// The step of the run's input.
    #[serde(skip_serializing_if = "is_default")]
    pub began: u64,
}

impl RunOptions {
    /// The caller, if that is a name, or else its `name`.
    pub fn caller_name(&self) -> Option<&str> {
        let caller = self.caller.as_ref()?;
        caller.get("name").unwrap_or(caller).as_str().filter(|name| !name.trim().is_empty())
    }

    pub fn add_other(&mut self, name: &str) {
        if self.caller_name() != Some(name) && self.others.iter().all(|other| other != name) {
            self.others.push(name.into());
        }
    }

    /// For a run that has ended. If an edit has it go on, a gate still bars the same people.
    pub fn without_names(self) -> Self {
        let names = self.caller_name().into_iter().chain(self.others.iter().map(String::as_str));
        Self {
            others: names.map(masked).collect(),
            caller: None,
            settings: None,
            front_end: None,
            ..self
        }
    }

    /// A fork is a run of its own, so it has its own breakpoints and front end, and the settings that it was given.
    pub fn forked(mut self, given: Self) -> Self {
        (self.pause_before, self.pause_after) =
            (given.pause_before.clone(), given.pause_after.clone());
        self.settings = given.settings.clone().or(self.settings);
        self.front_end.clone_from(&given.front_end);
        self.amended(given)
    }

    /// With the limits that a resume or a fork was given, and the caller that a server has named.
    pub fn amended(mut self, given: Self) -> Self {
        if given.caller.is_some() {
            let earlier = self.caller_name().map(String::from);
            self.caller = given.caller;
            earlier.iter().for_each(|name| self.add_other(name));
        }
        self.budget.extend(given.budget);
        Self {
            deadline: given.deadline.or(self.deadline),
            step_limit: given.step_limit.or(self.step_limit),
            trace: given.trace.or(self.trace),
            traceparent: given.traceparent.or(self.traceparent),
            ..self
        }
    }
}

/// A time that a run paused or stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stop {
    /// When, in milliseconds since the Unix epoch.
    pub at: u64,
    /// `paused`, or the error's [kind](Error::kind).
    pub kind: String,
    /// What it waited for, or the error.
    pub message: String,
}

impl OpenStep {
    /// The run's options, if a resume has changed them since the last record.
    pub fn changed_run_options(&self) -> Result<Option<RunOptions>, Error> {
        self.notes.get(&Key::run_options())
    }

    pub fn change_run_options(&mut self, run_options: &RunOptions) -> Result<(), Error> {
        self.put(Key::run_options(), run_options)
    }

    /// Someone edits a subgraph, which leaves this step open. Each gate that bars the run's caller
    /// now bars them too, one that has asked already included. `recorded` are the last record's options.
    pub fn add_editor(&mut self, name: &str, recorded: RunOptions) -> Result<(), Error> {
        let mut run_options = self.changed_run_options()?.unwrap_or(recorded);
        run_options.add_other(name);
        for question in self.pending() {
            let approvers = question.approvers.clone().in_a_run_on(&run_options);
            if let Some(approvers) = approvers.filter(|now| *now != question.approvers) {
                self.put_question(Question { approvers, ..question });
            }
        }
        self.change_run_options(&run_options)
    }

    /// The nodes whose breakpoints were shown after the last record was written.
    pub fn announced(&self) -> Result<Vec<String>, Error> {
        Ok(self.notes.get(&Key::announced())?.unwrap_or_default())
    }

    pub fn announce(&mut self, nodes: &[String]) -> Result<(), Error> {
        if nodes.is_empty() { Ok(()) } else { self.put(Key::announced(), &nodes) }
    }

    pub fn stops(&self) -> Result<Vec<Stop>, Error> {
        Ok(self.notes.get(&Key::stops())?.unwrap_or_default())
    }

    /// The call ends, and says why.
    pub fn stop(&mut self, kind: &str, mut message: String, now: u64) -> Result<(), Error> {
        self.remove(Key::discarding());
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        let mut stops = self.stops()?;
        if stops.last().is_some_and(|last| last.message == message) {
            return Ok(());
        }
        stops.drain(..stops.len().saturating_sub(STOPS_KEPT - 1));
        stops.push(Stop { at: now, kind: kind.into(), message });
        self.put(Key::stops(), &stops)
    }

    pub(super) fn own_task(&self) -> Option<TaskSlot> {
        match self.writers {
            Writers::ThisProcess => None,
            Writers::Many(task) => task,
        }
    }

    /// How many calls in a row have died or been dropped with no progress between them.
    pub fn crashes(&self) -> u32 {
        let marks = self.notes.under(Part::Crashes(self.own_task())).count();
        // A task in its own process has left a mark for the attempt that is running, too.
        u32::try_from(marks).unwrap_or(u32::MAX).saturating_sub(self.own_task().is_some().into())
    }

    /// A call has died or been dropped while its tasks ran.
    pub fn crashed(&mut self) -> Result<(), Error> {
        self.put(Key::crash(None, &self.crashes().to_string()), &())
    }

    pub fn forget_crashes(&mut self) {
        self.remove_all(Part::Crashes(self.own_task()));
    }

    /// Begins an attempt of a task in its own process. The first note shuts out earlier attempts,
    /// as long as each of them expects its own value there. The second counts this one.
    pub fn fence(task: TaskSlot, attempt: &str) -> Result<Changes, Error> {
        let notes = [Key::fence(task), Key::crash(Some(task), attempt)]
            .into_iter()
            .map(|Key(key)| frame::seal(&key, &attempt).map(|bytes| (key, Some(bytes))));
        Ok(Changes { notes: notes.collect::<Result<_, _>>()?, ..Changes::default() })
    }
}
