//! The names of a step's notes. Only this file knows how a store spells them.
//!
#![doc = include_str!("notes.md")]

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::schema::json::derive_id;

/// A task's place in a plan: the step that made the plan, and the task's index in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskSlot {
    pub planned: u64,
    pub index: usize,
}

impl fmt::Display for TaskSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.planned, self.index)
    }
}

/// Names a task: the same in every attempt and after any resume, and different from all others.
#[derive(Clone, Debug)]
pub(crate) struct TaskId {
    /// The top-level task that it is or, in a subgraph, that it runs under.
    pub root: TaskSlot,
    pub(super) name: String,
}

impl TaskId {
    /// Names what the task does under one of its own keys.
    pub fn call(&self, key: &str) -> String {
        derive_id(&[&self.name, key])
    }
}

/// One attempt of a subgraph call. The default is the top-level run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RunId(String);

impl RunId {
    pub const TOP: &Self = &Self(String::new());

    /// The run and the top-level task that a head belongs to.
    pub(super) fn of_head(head: &Key) -> Option<(Self, TaskSlot)> {
        Some((Self(head.0.strip_suffix("head")?.into()), head.slot()?))
    }

    pub(super) fn of(task: &TaskId, attempts: &Key, attempt: u32) -> Self {
        Self(format!("{}/", Key::of_task(task, "run", &format!("{}/{attempt}", attempts.0)).0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key(pub(super) String);

impl Key {
    pub(super) fn stops() -> Self {
        Self("run/stops".into())
    }

    pub(super) fn run_options() -> Self {
        Self("run/terms".into())
    }

    pub(super) fn spent() -> Self {
        Self(Part::Spent.prefix())
    }

    pub(super) fn announced() -> Self {
        Self("run/announced".into())
    }

    /// Present once a crash may have lost the note that a key was issued.
    pub(super) fn keys_fixed() -> Self {
        Self("run/keys_fixed".into())
    }

    /// Present while a resume with `discard` is under way.
    pub(super) fn discarding() -> Self {
        Self("run/discarding".into())
    }

    /// Work that will not be committed. `name` tells one such note from another.
    pub(super) fn uncommitted(name: &str) -> Self {
        Self(format!("{}{name}", Part::Uncommitted.prefix()))
    }

    pub(super) fn crash(task: Option<TaskSlot>, name: &str) -> Self {
        Self(format!("{}{name}", Part::Crashes(task).prefix()))
    }

    /// The questions that were open under a top-level task when it stopped the run.
    pub(super) fn left_open(task: TaskSlot) -> Self {
        Self(format!("{}{task}", Part::LeftOpen.prefix()))
    }

    pub(super) fn fence(task: TaskSlot) -> Self {
        Self(format!("fence/{task}"))
    }

    pub(super) fn claim(question: &str) -> Self {
        Self(format!("claim/{question}"))
    }

    pub(super) fn result(run: &RunId, task: TaskSlot) -> Self {
        Self(format!("{}result/{task}", run.0))
    }

    pub(super) fn wait(run: &RunId, task: TaskSlot) -> Self {
        Self(format!("{}wait/{task}", run.0))
    }

    pub(super) fn record(run: &RunId, step: u64) -> Self {
        Self(format!("{}{step:010}", Part::Records(run).prefix()))
    }

    /// What is known of one attempt of a subgraph call, apart from its steps.
    pub(super) fn head(run: &RunId) -> Self {
        Self(format!("{}head", run.0))
    }

    /// Lists a run among those that a task has started.
    pub(super) fn started(task: &TaskId, within: &RunId, number: usize) -> Self {
        Self(format!("{}{number:010}", Part::Started(task, within).prefix()))
    }

    /// Lists a run among those on a memory.
    pub(super) fn on_memory(memory: &str, run: &RunId) -> Self {
        Self(format!("{}{}", Part::Memory(memory).prefix(), derive_id(&[&run.0])))
    }

    pub(super) fn breakpoint(run: &RunId, planned: u64) -> Self {
        Self(format!("{}break/{planned}", run.0))
    }

    /// The digest of the answers that a top-level task has been woken for.
    pub(super) fn answers(root: TaskSlot) -> Self {
        Self(format!("task/{root}/answers"))
    }

    /// The time from which a top-level task's attempt is not yet told of events.
    pub(super) fn horizon(root: TaskSlot) -> Self {
        Self(format!("task/{root}/horizon"))
    }

    fn of_task(task: &TaskId, kind: &str, key: &str) -> Self {
        Self(format!("task/{}/{kind}/{}", task.root, task.call(key)))
    }

    pub(super) fn once(task: &TaskId, key: &str) -> Self {
        Self::of_task(task, "once", key)
    }

    pub(super) fn redeem(task: &TaskId, question: &str) -> Self {
        Self::of_task(task, "redeem", question)
    }

    pub(super) fn ask(task: &TaskId, key: &str) -> Self {
        Self::of_task(task, "ask", key)
    }

    /// The question that asks again for an approval that expired after its claim.
    pub(super) fn renewal(task: &TaskId, question: &str) -> Self {
        Self(format!("task/{}/ask/{}", task.root, derive_id(&[&task.name, "renewal", question])))
    }

    pub(super) fn timer(task: &TaskId, key: &str) -> Self {
        Self::of_task(task, "timer", key)
    }

    pub(super) fn issued(task: &TaskId, key: &str) -> Self {
        Self::of_task(task, "key", key)
    }

    pub(super) fn call(task: &TaskId, key: &str) -> Self {
        Self::of_task(task, "call", key)
    }

    /// A call's attempts are counted within its caller's run, so a restart restarts all below it.
    pub(super) fn attempts(call: &Self, within: &RunId) -> Self {
        Self(format!("{}/{}", call.0, derive_id(&[&within.0])))
    }

    pub(super) fn rank(root: TaskSlot, lane: &str, key: &str) -> Self {
        Self(format!("{}{}", Part::Lane(root, lane).prefix(), derive_id(&[key])))
    }

    pub(super) fn kind(&self) -> Kind {
        match Vec::from_iter(self.0.split('/'))[..] {
            ["task", _, "once", _] => Kind::Once,
            ["task", _, "redeem", _] => Kind::Redeem,
            ["task", _, "call", _] => Kind::Call,
            ["result", _] | ["task", _, "run", _, "result", _] => Kind::Result,
            ["task", _, "run", _, "record", _] => Kind::Record,
            ["task", _, "run", _, "head"] => Kind::Head,
            ["task", _, "key", _] => Kind::Issued,
            ["fence", _, _] => Kind::Attempt,
            _ => Kind::Other,
        }
    }

    /// The last part of the key: for the note of a call, the call's id.
    pub(super) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The task of a result or a wait or, for a note under a top-level task, that task.
    pub(super) fn slot(&self) -> Option<TaskSlot> {
        let slot = match Vec::from_iter(self.0.split('/'))[..] {
            [.., "result" | "wait" | "left_open", slot] | ["task", slot, ..] => {
                slot.split_once('.')?
            }
            _ => return None,
        };
        Some(TaskSlot { planned: slot.0.parse().ok()?, index: slot.1.parse().ok()? })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Once,
    Redeem,
    Call,
    Result,
    Record,
    Head,
    /// Says that an idempotency key has been handed out.
    Issued,
    /// Marks an attempt of a task in its own process, until that attempt ends.
    Attempt,
    Other,
}

pub(crate) fn is_subgraph_record(key: &str) -> bool {
    Key(key.into()).kind() == Kind::Record
}

/// A set of notes that a store can read in one query.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    All,
    /// Those about the run as a whole.
    Run,
    Spent,
    Uncommitted,
    /// The calls that crashed or, where each task has its own process, that task's attempts.
    Crashes(Option<TaskSlot>),
    /// Those of the top-level tasks.
    Results,
    Waits,
    LeftOpen,
    /// This task's result, and those of the tasks whose indexes begin with its digits.
    Result(TaskSlot),
    ResultsOf(&'a RunId, u64),
    WaitsOf(&'a RunId, u64),
    Records(&'a RunId),
    /// All of one attempt of a subgraph call, but for what its tasks have asked and recorded.
    Inside(&'a RunId),
    Started(&'a TaskId, &'a RunId),
    Memories,
    Memory(&'a str),
    Tasks,
    /// All that a top-level task and its subgraphs have done, or the questions or the
    /// approved calls among that.
    Task(TaskSlot),
    Asks(TaskSlot),
    Redeems(TaskSlot),
    Lane(TaskSlot, &'a str),
}

impl Part<'_> {
    pub fn prefix(self) -> String {
        match self {
            Self::All => String::new(),
            Self::Run => "run/".into(),
            Self::Spent => "run/spent".into(),
            Self::Uncommitted => "run/uncommitted/".into(),
            Self::Crashes(None) => "run/crash/".into(),
            Self::Crashes(Some(task)) => format!("fence/{task}/"),
            Self::Results => "result/".into(),
            Self::LeftOpen => "left_open/".into(),
            Self::Waits => "wait/".into(),
            Self::Result(task) => Key::result(RunId::TOP, task).0,
            Self::ResultsOf(run, planned) => format!("{}result/{planned}.", run.0),
            Self::WaitsOf(run, planned) => format!("{}wait/{planned}.", run.0),
            Self::Records(run) => format!("{}record/", run.0),
            Self::Inside(run) => run.0.clone(),
            Self::Started(task, within) => {
                format!("task/{}/started/{}/", task.root, derive_id(&[&task.name, &within.0]))
            }
            Self::Memories => "memory/".into(),
            Self::Memory(name) => format!("memory/{}/", derive_id(&[name])),
            Self::Tasks => "task/".into(),
            Self::Task(root) => format!("task/{root}/"),
            Self::Asks(root) => format!("task/{root}/ask/"),
            Self::Redeems(root) => format!("task/{root}/redeem/"),
            Self::Lane(root, lane) => format!("task/{root}/order/{lane}/"),
        }
    }
}
