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
    /// The stamp in the settings that it was given.
    pub settings: Option<u64>,
    pub adds: u64,
    pub resets: bool,
    pub scribbles: bool,
    /// The stamp that it takes off the shelf.
    pub unfiles: Option<u64>,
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
    shelf: BTreeSet<u64>,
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
    /// The step that the operator last asked a fork to go back to.
    pub fork_from: u64,
    /// By stamp, the requests for a rollback that have not begun, and whether each came over HTTP.
    pub rollbacks: BTreeMap<u64, bool>,
    /// By stamp, the log that a request has said its input rests on.
    pub rests_on: BTreeMap<u64, Value>,
    /// The call under way has asked for a whole run to be rolled back, and none has been yet.
    pub must_roll_back: bool,
    /// The state that the current run found, and then each that it has made.
    run: Vec<Books>,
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

    /// The state that a run which was given up leaves, by what was asked for. `log` is the one that the
    /// thread has. A request over HTTP takes back only the part of the run since its last stop.
    fn abandon(&mut self, step: u64, log: &Value) -> Result<Books, String> {
        let Timeline { run, rollbacks, must_roll_back, .. } = &mut self.timeline;
        let allowed = match (std::mem::take(must_roll_back), rollbacks.values().max()) {
            (_, Some(true)) => Vec::from_iter(run.iter()),
            (true, _) => vec![&run[0]],
            (false, Some(false)) => vec![&run[run.len() - 1], &run[0]],
            (false, None) => vec![&run[run.len() - 1]],
        };
        let left = allowed.into_iter().rev().find(|books| json!(books.log) == *log).cloned();
        left.ok_or(format!("step {step} leaves {log}, of a run with the states {run:?}"))
    }

    /// Takes in the next step, and returns what of note it held. `log` is the thread's after an
    /// abandon, and `cents` what a dollar is to the code that committed it.
    pub fn follow(
        &mut self,
        entry: &Entry,
        log: &Value,
        cents: u64,
    ) -> Result<Vec<&'static str>, String> {
        let (step, mut noted) = (entry.step, Vec::new());
        let latest = self.timeline.states.values().next_back().cloned().unwrap_or_default();
        let before = match entry.kind {
            StepKind::Fork => self.timeline.states[&self.timeline.fork_from].clone(),
            StepKind::Abandon => self.abandon(step, log)?,
            _ => latest.clone(),
        };
        if entry.kind == StepKind::Abandon {
            noted.push(if before == latest { "abandon" } else { "roll back" });
        }
        let (timeline, mut books) = (&mut self.timeline, before.clone());
        if matches!(entry.kind, StepKind::Input | StepKind::Fork) {
            timeline.run = vec![before.clone()];
        }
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
            if entry.kind == StepKind::Input {
                let price = written("price").next().map(|price| &price.change);
                let is_right = price == Some(&Change::Set(json!(stamp * cents)));
                ensure!(
                    is_right,
                    "the input {stamp} has the price {price:?}, where a dollar is {cents}"
                );
                if let Some(log) = timeline.rests_on.get(&stamp) {
                    ensure!(json!(before.log) == *log, "the input {stamp} rests on {log}");
                    noted.push("unchanged field");
                }
                timeline.rollbacks.remove(&stamp);
                timeline.must_roll_back &= !timeline.rollbacks.is_empty();
            }
            if entry.kind == StepKind::Step {
                ensure!(
                    finish.saw.is_none_or(|saw| saw == seen(&before.log)),
                    "{finish:?} ran on another state"
                );
                ensure!(
                    finish.settings == before.turn.first().copied(),
                    "{finish:?} has the settings of another run than {:?}",
                    before.turn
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
            books.shelf.extend((stamp > 0).then_some(stamp));
            if let Some(unfiled) = finish.unfiles {
                ensure!(
                    books.shelf.remove(&unfiled),
                    "step {step} removes {unfiled}, which is gone"
                );
                noted.push("removal");
            }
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
        timeline.run.push(books.clone());
        timeline.states.insert(step, books);
        timeline.next_step = step + 1;
        Ok(noted)
    }

    /// What the thread says that a node of this step read.
    pub fn compare_evidence(&self, entry: &Entry, read: &Map<String, Value>) -> Result<(), String> {
        let log = json!(self.timeline.states[&(entry.step - 1)].log);
        ensure!(read.len() == 4 && read["log"] == log, "the evidence is {read:?}, and not {log}");
        Ok(())
    }

    pub fn compare(&self, state: &Map<String, Value>) -> Result<(), String> {
        let Books { log, total, scratch, turn, shelf, .. } =
            &self.timeline.states[&(self.timeline.next_step - 1)];
        let marks: BTreeSet<u64> = serde_json::from_value(state["shelf.marks"].clone()).unwrap();
        ensure!(marks == *shelf, "the marks are {marks:?}, and should be {shelf:?}");
        let papers = BTreeMap::from_iter(shelf.iter().zip(shelf));
        let fields = json!({ "log": log, "total": total, "scratch": scratch, "turn": turn, "shelf.papers": papers });
        for (field, value) in fields.as_object().unwrap() {
            ensure!(state[field] == *value, "`{field}` is {}, and should be {value}", state[field]);
        }
        Ok(())
    }
}
