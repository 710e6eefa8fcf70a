//! What readers see of a thread.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::calls;
use super::record::{CallRecord, CallStatus, Record, StepKind};
use crate::open_step::{Spending, Stop, Uncommitted};
use crate::schema::author::Author;
use crate::schema::effect::{Change, Effect};
use crate::step::Route;

/// One step in a thread's history.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its number. Numbers rise in the order that steps were made, across runs and forks.
    pub step: u64,
    /// What made it.
    pub kind: StepKind,
    /// When, in milliseconds since the Unix epoch. Nothing is ordered by this.
    pub at: u64,
    /// Who made it, if it is an edit.
    pub by: Option<String>,
    /// The earlier step that it follows, if it starts a fork.
    pub from: Option<u64>,
    /// Whether it begins a [branch that follows no step](crate::Start::Root).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_root: bool,
    /// The pauses and errors between the step before and this one; the latest 20.
    pub stops: Vec<Stop>,
    /// The tasks that committed.
    pub tasks: Vec<Author>,
    /// The read set of each of their nodes that declares one. See [`Journal::evidence`](crate::Journal::evidence).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reads: BTreeMap<String, Vec<String>>,
    /// The subgraph calls since the step before, each before those that were made inside it. The
    /// steps of a subgraph list none: their calls are here too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<SubgraphRun>,
    /// Their writes, in the order applied.
    pub effects: Vec<Effect>,
    /// Their routing decisions.
    pub routes: Vec<Route>,
    /// What they charged.
    pub spent: Spending,
    /// Work since the step before that no write stands for: of a step that was discarded, or of a
    /// task that was given up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncommitted: Vec<Uncommitted>,
    /// The tasks planned next.
    pub next: Vec<Author>,
    /// The whole state before `effects`, if the record holds it. In the first step that a prune
    /// keeps, the parts that `effects` remove or overwrite are blank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Map<String, Value>>,
}

impl Entry {
    /// Whether it takes a run out of the state.
    pub fn is_rollback(&self) -> bool {
        self.kind == StepKind::Abandon && self.base.is_some()
    }

    /// The step whose state it goes on from. A rollback of the thread's first run has none.
    pub fn parent(&self) -> Option<u64> {
        self.from.or(self.step.checked_sub(1).filter(|_| !self.is_rollback() && !self.from_root))
    }

    pub(crate) fn new(step: u64, record: Record) -> Self {
        let Record { kind, at, by, from, stops, tasks, effects, routes, spent, next, base, .. } =
            record;
        let (next, base) = (next.tasks, base.map(|base| base.state));
        let (uncommitted, mut reads) = (record.uncommitted, record.reads);
        // What a node read of a field that has been blanked can no longer be shown.
        let overwritten = effects
            .iter()
            .filter(|effect| record.hollow && !matches!(effect.change, Change::Append(_)));
        let blanked = BTreeSet::from_iter(overwritten.map(|effect| &effect.field));
        reads.retain(|_, fields| !fields.iter().any(|field| blanked.contains(field)));
        let calls = SubgraphRun::all(step, record.calls);
        Self {
            step,
            kind,
            at,
            by,
            from,
            from_root: record.from_root,
            stops,
            tasks,
            reads,
            calls,
            effects,
            routes,
            spent,
            uncommitted,
            next,
            base,
        }
    }

    /// Who made one of this step's writes: its task, or "edit by WHO as NODE".
    pub fn author(&self, effect: &Effect) -> String {
        match &self.by {
            Some(who) => format!("edit by {who} as {}", effect.by),
            None => effect.by.to_string(),
        }
    }
}

/// One attempt of a subgraph call, with its steps.
///
#[doc = include_str!("../../doc/subgraph_run.md")]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SubgraphRun {
    /// Names it in its thread: the step, the task and the key of each call that leads to it, as in
    /// `3/nutrition/diet`. A second attempt ends in `~2`.
    pub path: String,
    /// The tasks that called it, outermost first.
    pub callers: Vec<Author>,
    /// The key that each of them gave to its call.
    pub calls: Vec<String>,
    /// The memory that it worked on.
    pub memory: Option<String>,
    /// What became of it.
    pub status: CallStatus,
    /// Its steps, from its input. There are none once the calls of one step exceed 128 MiB.
    pub steps: Vec<Entry>,
    /// The digest of its graph's description, unless that comes from its memory.
    #[serde(skip)]
    pub(super) graph: Option<String>,
}

impl SubgraphRun {
    pub(super) fn all(step: u64, calls: Vec<CallRecord>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for (path, call) in calls::paths(step, &calls).into_iter().zip(calls) {
            let CallRecord { within, task, key, memory, status, records, .. } = call;
            let around = within.and_then(|(parent, _)| runs.get(parent));
            let callers = around.iter().flat_map(|run| run.callers.clone()).chain([task]).collect();
            let calls = around.iter().flat_map(|run| run.calls.clone()).chain([key]).collect();
            let graph = records.iter().rev().find_map(|record| record.graph.clone());
            let steps = (0..).zip(records).map(|(step, record)| Entry::new(step, record)).collect();
            runs.push(Self { path, callers, calls, memory, status, steps, graph });
        }
        runs
    }
}

/// A thread at one step, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct View {
    /// The step.
    pub step: u64,
    /// The state, by field.
    pub state: Map<String, Value>,
    /// The tasks that are planned and not finished.
    pub next: Vec<Author>,
    /// What the run has spent.
    pub spent: Spending,
    /// Who started the run.
    pub caller: Option<Value>,
    /// At the latest step: the pauses and errors since.
    pub stops: Vec<Stop>,
    /// In a [migrated view](crate::Thread::migrated_view), the fields into which a migration has put
    /// something of a secret, and which the [stored spreads](crate::Journal::secret_spreads) lack so far.
    #[serde(skip)]
    pub moved_secrets: BTreeSet<String>,
}
