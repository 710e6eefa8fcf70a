//! A model of the thread, built from what its tasks say that they returned.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use state_core::{CallStatus, Change, Entry, StepKind, Uncommitted};

use crate::world::ensure;

/// What a top-level task returned. It writes its number, its *stamp*, to `log`.
#[derive(Clone, Debug, Default)]
pub struct Finish {
    /// The same for every attempt of one task.
    pub task: String,
    pub step: u64,
    /// The last stamp in the state that it saw, and how many there were. A worker sees none.
    pub saw: Option<(u64, usize)>,
    pub adds: u64,
    pub resets: bool,
    pub scribbles: bool,
    pub memories: Vec<Recall>,
}

/// A call on a memory, with all the calls that the memory had by its end.
#[derive(Clone, Debug)]
pub struct Recall {
    pub memory: String,
    pub call: String,
    pub callers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Books {
    log: Vec<u64>,
    total: u64,
    scratch: Vec<u64>,
    turn: Vec<u64>,
    memories: BTreeMap<String, Vec<String>>,
}

/// What the store should hold. A restore takes it back.
#[derive(Clone, Default)]
pub struct Timeline {
    pub next_step: u64,
    states: BTreeMap<u64, Books>,
    /// Results that the library had time to save, and has yet to account for.
    owed: BTreeSet<u64>,
    settled: BTreeSet<u64>,
    /// Those of committed subgraph calls. Only a fork into a call, or the cache, can repeat one.
    pub receipts: BTreeSet<String>,
    /// Which wait has taken which signal.
    signals: BTreeMap<u64, String>,
    /// The operator has asked for a discard since the last step.
    pub may_discard: bool,
}

#[derive(Default)]
pub struct History {
    finishes: Vec<Finish>,
    /// The first stamp of the call under way.
    call_began: u64,
    pub timeline: Timeline,
}

pub fn seen(log: &[u64]) -> (u64, usize) {
    (log.last().copied().unwrap_or(0), log.len())
}

impl History {
    pub fn stamp(&mut self, finish: Finish) -> u64 {
        self.finishes.push(finish);
        self.finishes.len() as u64 - 1
    }

    /// A task is starting, so no earlier attempt of it may have a result that is still owed.
    pub fn starts(&self, task: &str) -> Result<(), String> {
        let Timeline { owed, may_discard, .. } = &self.timeline;
        let finished = owed.iter().any(|&stamp| self.finishes[stamp as usize].task == task);
        ensure!(!finished || *may_discard, "{task} had finished, and runs again");
        Ok(())
    }

    pub fn deliver(&mut self, signal: u64, wait: String) -> Result<(), String> {
        let signals = &mut self.timeline.signals;
        ensure!(*signals.entry(signal).or_insert(wait.clone()) == wait, "two waits took {signal}");
        let taken = signals.values().filter(|other| **other == wait).count();
        ensure!(taken == 1, "one wait took {signal} and another signal");
        Ok(())
    }

    /// Unless the call was `cut_short`, all that finished in it is owed.
    pub fn end_call(&mut self, cut_short: bool) {
        let stamps = self.call_began..self.finishes.len() as u64;
        self.call_began = stamps.end;
        let by_tasks = stamps.filter(|&stamp| !self.finishes[stamp as usize].task.is_empty());
        self.timeline.owed.extend(by_tasks.filter(|_| !cut_short));
    }

    /// Takes in the next step, and returns what of note it held.
    pub fn follow(&mut self, entry: &Entry) -> Result<Vec<&'static str>, String> {
        let (step, timeline, mut noted) = (entry.step, &mut self.timeline, Vec::new());
        let rolls_back = entry.kind == StepKind::Abandon && entry.base.is_some();
        noted.extend(
            (entry.kind == StepKind::Abandon)
                .then_some(["abandon", "roll back"][usize::from(rolls_back)]),
        );
        let parent = entry.from.or(step.checked_sub(1).filter(|_| !rolls_back));
        let before = parent.map(|parent| timeline.states[&parent].clone()).unwrap_or_default();
        let mut books = before.clone();
        if entry.kind == StepKind::Input {
            books.turn.clear();
        }
        let written = |field: &'static str| entry.effects.iter().filter(move |e| e.field == field);
        for effect in written("log") {
            let Change::Append(Value::Number(stamp)) = &effect.change else {
                return Err(format!("step {step} has {effect:?}"));
            };
            let stamp = stamp.as_u64().unwrap();
            let finish = &self.finishes[stamp as usize];
            ensure!(timeline.settled.insert(stamp), "write {stamp} is committed twice");
            if entry.kind == StepKind::Step {
                ensure!(
                    finish.saw.is_none_or(|saw| saw == seen(&before.log)),
                    "{finish:?} ran on another state"
                );
                let latest = written("latest").find(|latest| latest.by == effect.by);
                let is_last =
                    written("latest").next_back().is_some_and(|last| last.by == effect.by);
                ensure!(
                    latest.is_some_and(|latest| latest.dropped != is_last),
                    "step {step} does not say what became of the `latest` of {}",
                    effect.by
                );
                noted.extend((!is_last).then_some("dropped write"));
            }
            books.log.push(stamp);
            books.turn.push(stamp);
            books.total += finish.adds;
            for Recall { memory, call, callers } in &finish.memories {
                let known = books.memories.entry(memory.clone()).or_default();
                noted.extend((!known.is_empty()).then_some("memory"));
                known.push(call.clone());
                ensure!(known == callers, "{memory} has {callers:?}, and should have {known:?}");
            }
            if finish.resets {
                books.scratch.clear();
                noted.push("reset");
            }
            books.scratch.extend(finish.scribbles.then_some(stamp));
        }
        let calls = entry.calls.iter().filter(|call| call.status == CallStatus::Committed);
        let inner = calls.flat_map(|call| &call.steps).flat_map(|step| &step.effects);
        for receipt in inner.filter(|effect| effect.field == "receipts") {
            let is_new = timeline.receipts.insert(format!("{:?}", receipt.change));
            ensure!(is_new, "step {step} reuses the result of a task with a gate: {receipt:?}");
        }
        for work in &entry.uncommitted {
            let Uncommitted::Saved { writes, .. } = work else { continue };
            ensure!(timeline.may_discard, "step {step} discards {writes:?} unasked");
            let stamps = writes.iter().filter(|(field, _)| field == "log");
            timeline.settled.extend(stamps.map(|(_, stamp)| stamp.as_u64().unwrap()));
            noted.push("discarded write");
        }
        timeline.owed.retain(|stamp| !timeline.settled.contains(stamp));
        if entry.kind != StepKind::Migration {
            let mut owed = timeline.owed.iter().map(|&stamp| &self.finishes[stamp as usize]);
            let lost = owed.find(|finish| finish.step <= step);
            ensure!(lost.is_none(), "step {step} lost the writes of {lost:?}");
        }
        timeline.states.insert(step, books);
        timeline.next_step = step + 1;
        Ok(noted)
    }

    /// What the thread says that a node of this step read.
    pub fn compare_evidence(&self, entry: &Entry, read: &Map<String, Value>) -> Result<(), String> {
        let log = json!(self.timeline.states[&entry.from.unwrap_or(entry.step - 1)].log);
        ensure!(read.len() == 4 && read["log"] == log, "the evidence is {read:?}, and not {log}");
        Ok(())
    }

    pub fn compare(&self, state: &Map<String, Value>) -> Result<(), String> {
        let Books { log, total, scratch, turn, .. } =
            &self.timeline.states[&(self.timeline.next_step - 1)];
        let fields = json!({ "log": log, "total": total, "scratch": scratch, "turn": turn });
        for (field, value) in fields.as_object().unwrap() {
            ensure!(state[field] == *value, "`{field}` is {}, and should be {value}", state[field]);
        }
        Ok(())
    }
}
