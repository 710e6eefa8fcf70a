//! Who a task is. Its records, its questions and its idempotency keys all go by that.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::OpenStep;
use super::keys::{Key, Kind, Part, TaskId, TaskSlot};
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::json::derive_id;

/// A task, as the open step needs to know it.
pub(crate) struct TaskInfo {
    pub id: TaskId,
    pub author: Author,
    /// The tasks that called its subgraph, outermost first, and the key of each call.
    pub callers: Vec<Author>,
    pub calls: Vec<String>,
    /// The id of the innermost of those calls.
    pub call: String,
    /// The top-level step.
    pub step: u64,
}

/// What names the tasks of one plan.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskNames {
    /// The step that made the plan.
    pub planned: u64,
    /// At the top level: drawn at random when the plan was made, so that a thread that is restored
    /// and comes to the same step again has other keys. Format 1 has none.
    pub nonce: Option<String>,
    /// In a subgraph: each task's name.
    pub inner: Vec<String>,
}

impl TaskNames {
    /// `root` is the top-level task, for a plan in a subgraph.
    pub fn id(&self, index: usize, root: Option<TaskSlot>) -> TaskId {
        let slot = TaskSlot { planned: self.planned, index };
        let name = match (self.inner.get(index), &self.nonce) {
            (Some(name), _) => name.clone(),
            (None, Some(nonce)) => format!("{slot}.{nonce}"),
            (None, None) => slot.to_string(),
        };
        TaskId { root: root.unwrap_or(slot), name }
    }
}

/// Names the tasks of one attempt of a subgraph call.
///
/// A retry runs the subgraph again, and may plan its Sends in another order or in other steps. So
/// a task is named by its node, its argument, and how many equal ones came before it.
pub(crate) struct InnerNamer {
    call: String,
    format_1: bool,
    counts: HashMap<String, u64>,
    /// The names that the attempt had given before it was loaded.
    taken: HashSet<String>,
    /// The step of the latest edit. What follows it is new work, whatever an attempt did before.
    edited_at: Option<String>,
}

impl InnerNamer {
    pub fn new(call: String, format_1: bool) -> Self {
        Self { call, format_1, counts: HashMap::new(), taken: HashSet::new(), edited_at: None }
    }

    pub fn edit(&mut self, step: u64) {
        self.edited_at = Some(step.to_string());
    }

    pub fn call(&self) -> &str {
        &self.call
    }

    /// Takes in a stored step: the nodes that it ran, and the names that it planned.
    pub fn replay(&mut self, ran: BTreeSet<&str>, planned: &[String]) {
        self.taken.extend(planned.iter().cloned());
        self.count_visits(ran);
    }

    /// Names a plan's tasks. Each is given as its node's first name, its item and the digest of
    /// its argument.
    pub fn name(&mut self, tasks: &[(&str, Option<usize>, String)]) -> Vec<String> {
        let names = tasks.iter().map(|(node, item, arg)| match self.format_1 {
            true => self.name_by_position(node, *item),
            false => self.name_by_argument(node, arg),
        });
        let names = names.collect();
        self.count_visits(tasks.iter().map(|(node, ..)| *node).collect());
        names
    }

    /// Whether a stored plan's names must be worked out again.
    pub fn is_format_1(&self) -> bool {
        self.format_1
    }

    fn name_by_argument(&mut self, node: &str, arg: &str) -> String {
        let count = self.counts.entry(format!("{arg} {node}")).or_default();
        loop {
            let number = count.to_string();
            let parts = [&*self.call, node, arg, &number].into_iter();
            let name = derive_id(&Vec::from_iter(parts.chain(self.edited_at.as_deref())));
            *count += 1;
            if !self.taken.contains(&name) {
                return name;
            }
        }
    }

    fn name_by_position(&self, node: &str, item: Option<usize>) -> String {
        let item = item.map(|item| item.to_string()).unwrap_or_default();
        let visits = self.counts.get(node).copied().unwrap_or(0);
        derive_id(&[&self.call, node, &item, &visits.to_string()])
    }

    fn count_visits(&mut self, nodes: BTreeSet<&str>) {
        for node in nodes.into_iter().filter(|_| self.format_1) {
            *self.counts.entry(node.into()).or_default() += 1;
        }
    }
}

/// Whether an import keeps this note. The copy may be answered otherwise than its original was.
pub(crate) fn outlives_restore(note: &str) -> bool {
    let note = Key(note.into());
    note != Key::keys_fixed() && note.kind() != Kind::Attempt
}

impl OpenStep {
    /// The key of one of a task's calls to the outside.
    ///
    /// A thread that is restored to a pause can be answered otherwise than it was before, and then
    /// makes other calls. So a key also covers the answers that came before it was first issued.
    pub fn idempotency_key(&self, task: &TaskId, key: &str) -> Result<String, Error> {
        Ok(match self.answers_before(task, key)? {
            Some(answers) => derive_id(&[&self.uid, &task.name, key, &answers]),
            None => derive_id(&[&self.uid, &task.name, key]),
        })
    }

    /// Notes that the key has been handed out, so that no later answer changes it.
    pub fn issue_key(&mut self, task: &TaskId, key: &str) -> Result<(), Error> {
        if self.notes.bytes(&Key::issued(task, key)).is_some() {
            return Ok(());
        }
        self.put(Key::issued(task, key), &self.answers_before(task, key)?)
    }

    /// After a crash, nobody knows which keys were handed out, so no later answer may change any.
    pub fn fix_keys_after_crash(&mut self) -> Result<(), Error> {
        let task_died = self.own_task().is_none()
            && self.notes.of_kinds(Part::All, &[Kind::Attempt]).next().is_some();
        if !(task_died || self.crashes() > 0) || !self.keys_follow_answers() {
            return Ok(());
        }
        self.put(Key::keys_fixed(), &())
    }

    pub(super) fn keys_follow_answers(&self) -> bool {
        !self.format_1 && self.notes.bytes(&Key::keys_fixed()).is_none()
    }

    fn answers_before(&self, task: &TaskId, key: &str) -> Result<Option<String>, Error> {
        let issued = self.notes.get(&Key::issued(task, key))?;
        issued.map_or_else(|| self.notes.get(&Key::answers(task.root)), Ok)
    }
}
