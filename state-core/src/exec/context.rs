//! What a node can ask of the run that it is in.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::event::EventKind;
use super::scope::{Scope, Work};
use crate::error::Error;
use crate::open_step::notes::{TASK, task_id};
use crate::schema::author::Author;
use crate::schema::json::{self, derive_id};
use crate::wiring::NodeId;

/// A node's link to its run: dependencies, effects, questions, subgraphs, budget and events.
///
/// It is cheap to clone. Once its task has ended, the methods that act give an error.
#[derive(Clone)]
pub struct NodeContext {
    pub(crate) scope: Arc<Scope>,
    pub(crate) ticket: Ticket,
}

/// Which attempt of which task a context belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub step: u64,
    /// In a top-level run, the step that planned the task. In a subgraph, how often its node ran before.
    pub origin: u64,
    pub task: usize,
    pub node: NodeId,
    pub item: Option<usize>,
    pub attempt: u32,
    pub steps_left: u32,
}

impl fmt::Debug for NodeContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeContext")
            .field("task", &self.task())
            .field("step", &self.step())
            .finish_non_exhaustive()
    }
}

impl NodeContext {
    /// This task: its node's name and, for a worker, its item.
    pub fn task(&self) -> Author {
        Author::new(self.scope.wiring.name(self.ticket.node), self.ticket.item)
    }

    /// The number of this step.
    pub fn step(&self) -> u64 {
        self.ticket.step
    }

    /// Which attempt this is, from 1. A resume counts afresh.
    pub fn attempt(&self) -> u32 {
        self.ticket.attempt
    }

    /// How many steps this call may still commit after this one.
    pub fn remaining_steps(&self) -> u32 {
        self.ticket.steps_left
    }

    /// In a fallback node: the tasks that failed in the step before, with their errors.
    pub fn failures(&self) -> Vec<(Author, String)> {
        self.scope.live().failures.clone()
    }

    /// The value of this type that [`Graph::provide`](crate::Graph::provide) was given.
    pub fn dependency<T: Any + Send + Sync>(&self) -> Result<&T, Error> {
        let found = self.scope.deps.as_ref().and_then(|deps| deps.get(&TypeId::of::<T>()));
        found.and_then(|value| value.downcast_ref()).ok_or_else(|| {
            let (task, wanted) = (self.task(), type_name::<T>());
            Error::Invalid(format!(
                "`{task}` needs a `{wanted}`; give its graph one with `provide`"
            ))
        })
    }

    /// Whoever started the run, as given to [`Run::caller`](crate::Run::caller). A resume never changes it.
    pub fn caller<T: Serialize + DeserializeOwned>(&self) -> Result<T, Error> {
        let caller = self.scope.shared().terms().caller.as_ref();
        let caller = caller.ok_or_else(|| "the run has none; start it with `caller`".to_owned());
        let refuse = |why| {
            Error::Invalid(format!(
                "`{}` cannot read the caller as a `{}`: {why}",
                self.task(),
                type_name::<T>()
            ))
        };
        caller.and_then(json::decode).map_err(refuse)
    }

    /// Sends a value, such as a token, to the run's stream, and waits if the reader is behind.
    ///
    /// With no reader the value is not even serialized.
    pub async fn emit(&self, value: impl Serialize) -> Result<(), Error> {
        self.with_work(|_| ())?;
        if self.scope.shared().settings.events.is_some() {
            let what = || format!("the event of `{}`", self.task());
            let value = json::plain(&value).map_err(|reason| Error::unstorable(what(), reason))?;
            self.scope.emit(self.step(), || EventKind::Custom { task: self.task(), value }).await;
        }
        Ok(())
    }

    pub(crate) fn with_work<T>(&self, act: impl FnOnce(&mut Work) -> T) -> Result<T, Error> {
        let Ticket { step, task, attempt, .. } = self.ticket;
        let acted = self.scope.with_slot(step, task, attempt, |slot| {
            let (could_park, result) = (slot.can_park(), act(slot.work()));
            // This may be another tokio task, so the driver is told when it has reason to look.
            (result, (slot.can_park() && !could_park).then(|| slot.waker.clone()))
        });
        let (result, waker) = acted.ok_or_else(|| {
            let task = self.task();
            Error::Invalid(format!(
                "the context of `{task}` was used after its task ended; await that work in the node"
            ))
        })?;
        if let Some(waker) = waker {
            self.scope.mark_stuck();
            waker.into_iter().for_each(Waker::wake);
        }
        Ok(result)
    }

    /// Stops the run with this error, whatever the node goes on to return.
    pub(crate) fn halt(&self, error: Error) -> Error {
        let _ = self.with_work(|work| _ = work.halt.get_or_insert(error.clone()));
        error
    }

    pub(crate) fn use_key(&self, key: &str) -> Result<(), Error> {
        if self.with_work(|work| work.keys.insert(key.into()))? {
            return Ok(());
        }
        let task = self.task();
        Err(Error::Invalid(format!(
            "`{task}` used the key {key:?} twice; in a loop, put the index in the key"
        )))
    }

    /// Keeps the task from being paused until the guard is dropped.
    pub(crate) fn busy(&self) -> Result<Busy<'_>, Error> {
        self.with_work(|work| work.busy += 1).map(|()| Busy(self))
    }

    /// This context, then those of the tasks that called its subgraph, each with the call that
    /// leads down from it.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = (&Self, &str)> {
        std::iter::successors(Some((self, "")), |(cx, _)| {
            cx.scope.nest().map(|nest| (&nest.caller, &*nest.call))
        })
    }

    /// Names the task, the same in every attempt and after any resume.
    pub(crate) fn task_id(&self) -> String {
        let Ticket { origin, task, node, item, .. } = self.ticket;
        match self.scope.nest() {
            None => task_id(origin, task),
            Some(nest) => {
                let item = item.map(|item| item.to_string()).unwrap_or_default();
                derive_id(&[&nest.call, &nest.first_names[node], &item, &origin.to_string()])
            }
        }
    }

    /// The key of one of this task's notes. All are under the top-level task's id.
    pub(crate) fn note_key(&self, kind: &str, key: &str) -> String {
        let top = self.lineage().last().map_or(self, |(top, _)| top);
        format!("{TASK}{}/{kind}/{}", top.task_id(), derive_id(&[&self.task_id(), key]))
    }
}

pub(crate) struct Busy<'a>(&'a NodeContext);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let _ = self.0.with_work(|work| work.busy -= 1);
    }
}
