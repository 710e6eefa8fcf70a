//! The results of work outside the state: of `once`, and of approved calls.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStep;
use super::identity::{TaskInfo, TaskNames};
use super::keys::{Key, Kind, Part, RunId, TaskSlot};
use super::notes::unseal;
use super::question::Question;
use super::tasks::SavedResult;
use crate::error::Error;
use crate::frame::{self, is_default};
use crate::schema::author::Author;

/// Names one piece of a task's work.
#[derive(Clone)]
pub(crate) struct WorkId {
    pub(super) note: Key,
    pub(super) task: Author,
    call: String,
    /// The key that the node gave to `once`, or to `approve`.
    pub key: String,
    question: Option<String>,
}

impl WorkId {
    pub fn once(task: &TaskInfo, key: &str) -> Self {
        Self::new(task, Key::once(&task.id, key), key, None)
    }

    pub(super) fn approval(task: &TaskInfo, question: &Question) -> Self {
        let note = Key::redeem(&task.id, &question.id);
        Self::new(task, note, &question.key, Some(question.id.clone()))
    }

    pub fn is_approval(&self) -> bool {
        self.question.is_some()
    }

    fn new(task: &TaskInfo, note: Key, key: &str, question: Option<String>) -> Self {
        Self { note, task: task.author.clone(), call: task.call.clone(), key: key.into(), question }
    }
}

/// Format 1 stored the bare value, so there all else is missing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Recorded {
    pub task: Option<Author>,
    /// The subgraph call that the task is in.
    #[serde(skip_serializing_if = "is_default")]
    pub call: String,
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// An approved call has been claimed, and has not returned.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: bool,
    /// Its last attempt failed with an error that was marked as certain.
    #[serde(skip_serializing_if = "is_default")]
    pub had_no_effect: bool,
    /// The row that a signal came from, until the node has been handed it.
    #[serde(skip_serializing_if = "is_default")]
    pub unseen: Option<String>,
    pub value: Value,
}

impl Recorded {
    pub fn started(work: &WorkId) -> Self {
        let WorkId { task, call, key, question, .. } = work;
        let (task, call, key) = (Some(task.clone()), call.clone(), key.clone());
        Self { task, call, key, question: question.clone(), unfinished: true, ..Self::default() }
    }

    /// The node that made it. In format 1 that can be the node of any of the plan's `tasks`.
    fn nodes<'a>(&'a self, tasks: &'a [Author]) -> impl Iterator<Item = &'a str> {
        self.task.as_ref().map_or(tasks, std::slice::from_ref).iter().map(|task| &*task.node)
    }

    pub fn unseal(note: &Key, bytes: &[u8]) -> Result<Self, Error> {
        match frame::format_of(bytes) {
            Some(1) => Ok(Self { value: unseal(&note.0, bytes)?, ..Self::default() }),
            _ => unseal(&note.0, bytes),
        }
    }
}

/// What one graph's open step carries across a deploy, for migrations to change.
#[derive(Clone, Default)]
pub(crate) struct Carried {
    pub results: BTreeMap<usize, SavedResult>,
    recorded: Vec<(Key, Recorded)>,
    /// Each node that a migration has renamed, with its new name.
    renamed: Vec<(String, String)>,
}

impl Carried {
    /// What a node's tasks have recorded under a key. `tasks` and `names` are the plan's.
    pub fn recorded<'a>(
        &'a mut self,
        node: &str,
        key: &str,
        tasks: &[Author],
        names: &TaskNames,
    ) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        let own = tasks.iter().enumerate().filter(|(_, task)| task.node == node);
        let format_1: std::collections::HashSet<Key> =
            own.map(|(index, _)| Key::once(&names.id(index, None), key)).collect();
        let (node, key) = (node.to_owned(), key.to_owned());
        self.recorded.iter_mut().filter_map(move |(note, record)| {
            let matches = match &record.task {
                Some(task) => task.node == node && record.key == key && !record.unfinished,
                None => format_1.contains(note),
            };
            matches.then_some(&mut record.value)
        })
    }

    /// Each recorded result, with its node. `tasks` are the plan's.
    pub fn records<'a>(
        &'a self,
        tasks: &'a [Author],
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let records = self.recorded.iter().map(|(_, record)| record);
        records.flat_map(|record| record.nodes(tasks).map(|node| (node, &record.value)))
    }

    pub fn drop_records(&mut self, tasks: &[Author], nodes: &BTreeSet<String>) {
        self.recorded.retain(|(_, record)| !record.nodes(tasks).any(|node| nodes.contains(node)));
    }

    pub fn rename_node(&mut self, old: &str, new: &str) {
        let tasks = self.recorded.iter_mut().filter_map(|(_, record)| record.task.as_mut());
        tasks.filter(|task| task.node == old).for_each(|task| task.node = new.into());
        self.renamed.push((old.into(), new.into()));
    }
}

impl OpenStep {
    /// The result of this work, if it has been done.
    pub fn replay(&self, work: &WorkId) -> Result<Option<Value>, Error> {
        let recorded =
            self.notes.bytes(&work.note).map(|bytes| Recorded::unseal(&work.note, bytes));
        Ok(recorded.transpose()?.filter(|record| !record.unfinished).map(|record| record.value))
    }

    pub fn record(&mut self, work: &WorkId, value: Value) -> Result<(), Error> {
        self.acted_outside();
        self.made_progress();
        self.put(
            work.note.clone(),
            &Recorded { unfinished: false, value, ..Recorded::started(work) },
        )
    }

    /// A record no longer decodes. Says whether the work may be done again, which needs a resume
    /// with `discard`. An approved call never may.
    pub fn discard_record(&mut self, work: &WorkId, value: Value) -> Result<bool, Error> {
        if work.is_approval() || !self.is_discarding() {
            return Ok(false);
        }
        let record = Recorded { unfinished: false, value, ..Recorded::started(work) };
        self.keep_uncommitted(vec![record.into_uncommitted(&work.note, &work.task)])?;
        self.remove(work.note.clone());
        Ok(true)
    }

    /// What a plan's tasks have saved and recorded. For a subgraph, `call` is the top-level task
    /// and the id of the call.
    pub fn carried(
        &self,
        run: &RunId,
        planned: u64,
        call: Option<(TaskSlot, &str)>,
    ) -> Result<Carried, Error> {
        let (part, call) = call.map_or((Part::All, ""), |(root, call)| (Part::Task(root), call));
        let mut recorded = Vec::new();
        for (note, bytes) in self.notes.of_kinds(part, &[Kind::Once, Kind::Redeem]) {
            let record = Recorded::unseal(note, bytes)?;
            recorded.extend((record.call == call).then(|| (note.clone(), record)));
        }
        Ok(Carried { results: self.results(run, planned)?, recorded, renamed: Vec::new() })
    }

    /// Takes back what migrations have changed, to be stored with the first progress. For a
    /// subgraph, `caller` is the task that called it, with the call's key.
    pub fn stage_carried(
        &mut self,
        run: &RunId,
        planned: u64,
        caller: Option<(&TaskInfo, &str)>,
        carried: &Carried,
    ) -> Result<(), Error> {
        for (&index, result) in &carried.results {
            self.stage(Key::result(run, TaskSlot { planned, index }), result)?;
        }
        for (note, record) in &carried.recorded {
            self.stage(note.clone(), record)?;
        }
        let asked = match caller {
            _ if carried.renamed.is_empty() => Vec::new(),
            Some((task, _)) => self.asked_under(task.id.root)?,
            None => self.questions.keys().cloned().collect(),
        };
        let calls = Vec::from_iter(
            caller
                .iter()
                .flat_map(|(task, key)| task.calls.iter().map(String::as_str).chain([*key])),
        );
        for mut question in
            Vec::from_iter(asked.iter().filter_map(|id| self.questions.get(id)).cloned())
        {
            let is_within = question.calls.iter().zip(&calls).all(|(own, call)| own == call);
            let askers = question.callers.iter_mut().chain([&mut question.task]);
            let asker = { askers }.nth(calls.len());
            if let Some(asker) = asker.filter(|_| is_within) {
                for (old, new) in &carried.renamed {
                    if asker.node == *old {
                        asker.node.clone_from(new);
                    }
                }
                self.stage_question(question);
            }
        }
        Ok(())
    }
}
