//! One step of a thread, as it is stored. `docs/format.md` specifies these shapes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::Error;
use crate::frame::{self, is_default};
use crate::open_step::{RunOptions, Spending, Stop, Uncommitted};
use crate::schema::author::Author;
use crate::schema::effect::Effect;
use crate::step::Route;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub kind: StepKind,
    pub at: u64,
    /// Who made an edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// The step that this one follows, if not the one before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<u64>,
    /// Whether it begins a branch that follows no step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_root: bool,
    /// The thread before this record's effects. It comes with `graph` and `run_options`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<Base>,
    /// Whether `base` serves only to replay this record, and is not how the thread was before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hollow: bool,
    /// The digest of the graph's description, from here on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub graph: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "terms")]
    pub run_options: Option<RunOptions>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stops: Vec<Stop>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tasks: Vec<Author>,
    /// The read set of each of those tasks' nodes that declares one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CallRecord>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effects: Vec<Effect>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spending,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncommitted: Vec<Uncommitted>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Plan,
}

/// One attempt of a subgraph call. A step lists it before the calls that were made inside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    /// The call that it was made in, by its place in that list, and the step there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<(usize, u64)>,
    pub task: Author,
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<String>,
    /// The call in that list that left the memory as this one found it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<usize>,
    pub status: CallStatus,
    /// Whether it returned to an attempt that did not fail, whatever became of the calls around it.
    pub returned: bool,
    /// Its steps, from 0. The first holds the whole state, unless that comes from the memory.
    pub records: Vec<Record>,
}

/// What became of one attempt of a subgraph call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The thread has yet to commit the step that made it.
    Open,
    /// It returned to a task that was committed.
    Committed,
    /// It failed, or its caller did, or its step was discarded. It changed no memory.
    Dropped,
}

/// By name, the states that subgraphs keep from call to call.
pub(crate) type Memories = BTreeMap<String, Memory>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub state: Map<String, Value>,
    /// The digest of the description of the graph that last wrote it.
    pub graph: String,
}

/// What made a step of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepKind {
    /// A run began with an input.
    Input,
    /// Tasks ran and committed.
    #[default]
    Step,
    /// Someone wrote as a node.
    Edit,
    /// The thread went back to an earlier step.
    Fork,
    /// Another version of the graph took the thread on.
    Migration,
    /// A run was given up before its end, and perhaps rolled back.
    Abandon,
}

impl std::fmt::Display for CallStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for StepKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Base {
    pub state: Map<String, Value>,
    /// By field, the node that last set it in this run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writers: BTreeMap<String, String>,
    /// What this run has spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spending,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memories: Memories,
}

/// Where the run stands after a record, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Plan {
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Vec<Author>,
    /// One for each task that has an item, in their order.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub held: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub joins: Vec<WaitingJoin>,
    /// By field of reports, the work that an earlier round began.
    #[serde(skip_serializing_if = "is_default")]
    pub late: BTreeMap<String, LateWork>,
    /// The nodes whose breakpoints a pause has shown.
    #[serde(skip_serializing_if = "is_default")]
    pub announced: Vec<String>,
    /// The failures that led to a fallback among `tasks`.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: Vec<(Author, String)>,
    /// The step that planned the tasks, if not this one.
    #[serde(skip_serializing_if = "is_default")]
    pub planned: Option<u64>,
    /// What names the tasks: a random value at the top level, and each one's name in a subgraph.
    #[serde(skip_serializing_if = "is_default")]
    pub nonce: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitingJoin {
    pub to: String,
    pub from: Vec<String>,
    pub arrived: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LateWork {
    /// Pending or held.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Vec<Author>,
    /// Sources that wait at a join.
    #[serde(skip_serializing_if = "is_default")]
    pub arrived: Vec<String>,
}

impl Record {
    pub fn seal(&self, step: u64) -> Result<Vec<u8>, Error> {
        frame::seal(&step.to_string(), self)
    }

    /// The digests of the descriptions that it, its memories and its subgraphs point to.
    pub fn graphs(&self) -> Vec<String> {
        let remembered = self.base.iter().flat_map(|base| base.memories.values());
        let inner = self.calls.iter().flat_map(|call| &call.records).flat_map(Self::graphs);
        self.graph
            .iter()
            .chain(remembered.map(|memory| &memory.graph))
            .cloned()
            .chain(inner)
            .collect()
    }

    pub fn unseal(thread: &str, step: u64, bytes: &[u8]) -> Result<Self, Error> {
        frame::unseal(&step.to_string(), bytes, format_args!("step {step} of thread {thread:?}"))
    }
}

impl Plan {
    /// Notes that a pause has shown the breakpoints of these nodes, if they are pending.
    pub fn announce(&mut self, mut nodes: Vec<String>) {
        nodes.retain(|node| self.tasks.iter().any(|task| task.node == *node));
        self.announced = nodes;
    }

    /// Each Send's worker, with its argument.
    pub fn sends(&mut self) -> impl Iterator<Item = (&str, &mut Value)> {
        let workers = self.tasks.iter().filter(|task| task.item.is_some());
        workers.map(|task| task.node.as_str()).zip(&mut self.args)
    }

    pub fn is_finished(&self) -> bool {
        self.tasks.is_empty() && self.joins.is_empty() && self.held.is_empty()
    }
}
