//! What a node can ask of the run that it is in.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::task::Waker;

use futures_util::future::OptionFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::event::EventKind;
use super::scope::{AttemptId, NodeContext, Slot};
use super::work::Work;
use crate::error::Error;
use crate::open_step::{Awaited, TaskId, TaskInfo};
use crate::schema::author::Author;
use crate::schema::front_end::FrontEnd;
use crate::schema::json;
use crate::wiring::Node;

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
        Author::new(self.scope.wiring.name(self.attempt.node), self.attempt.item)
    }

    /// The number of this step.
    pub fn step(&self) -> u64 {
        self.attempt.step
    }

    /// Which attempt this is, from 1. A resume counts afresh.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }

    /// How many steps this call may still commit after this one.
    pub fn remaining_steps(&self) -> u32 {
        self.attempt.steps_left
    }

    /// In a fallback node: the tasks that failed in the step before, with their errors. One that can get a
    /// [label](crate::Label) is listed only for its own fallback.
    pub fn failures(&self) -> Vec<(Author, String)> {
        self.rests_on_more();
        let mut failures = self.scope.live().failures.clone();
        failures.retain(|(task, _)| self.may_see_failure_of(&task.node));
        failures
    }

    /// The value of this type that [`Graph::provide`](crate::Graph::provide) was given.
    pub fn dependency<T: Any + Send + Sync>(&self) -> Result<&T, Error> {
        self.check_gate("takes a dependency")?;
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
        self.rests_on_more();
        let caller = self.scope.shared().run_options().caller.as_ref();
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

    /// The run's [settings](crate::Run::settings), or the default of `T` if it was given none.
    /// Workers and subgraphs have the same. `T` may leave out keys that it has no use for.
    pub fn settings<T: Serialize + DeserializeOwned + Default>(&self) -> Result<T, Error> {
        self.rests_on_more();
        let Some(settings) = &self.scope.shared().run_options().settings else {
            return Ok(T::default());
        };
        json::public::decode_partly(settings).map_err(|why| {
            Error::Invalid(format!(
                "`{}` cannot read the settings as a `{}`: {why}",
                self.task(),
                type_name::<T>()
            ))
        })
    }

    /// What the user's page has sent with the run. A subgraph has none, since its conversation is not the user's.
    pub fn front_end(&self) -> Option<FrontEnd> {
        self.rests_on_more();
        self.scope
            .shared()
            .run_options()
            .front_end
            .as_deref()
            .filter(|_| !self.is_in_subgraph())
            .cloned()
    }

    /// Whether a node of another graph has called this task's graph.
    pub fn is_in_subgraph(&self) -> bool {
        self.scope.nest().is_some()
    }

    /// Sends a value, such as a token, to the run's stream, and waits if the reader is behind.
    /// The events of a submitted run are stored, and no reader of those is waited for.
    ///
    /// With neither, the value is not even serialized.
    pub async fn emit(&self, value: impl Serialize) -> Result<(), Error> {
        let (AttemptId { step, task, number, .. }, shared) = (self.attempt, self.scope.shared());
        self.scope.with_slot(step, task, number, |_| ()).ok_or_else(|| self.used_too_late())?;
        if shared.is_heard() {
            let what = || format!("the event of `{}`", self.task());
            let value = json::plain(&value).map_err(|reason| Error::unstorable(what(), reason))?;
            let kind =
                EventKind::Custom { task: self.task(), value, attempt_id: self.attempt_id() };
            let wait = shared.tell(self.scope.event(step, kind));
            OptionFuture::from(wait).await;
        }
        Ok(())
    }

    /// The lease tells calls on a thread apart, and the numbers the attempts of this task and its callers.
    fn attempt_id(&self) -> String {
        let numbers = self.lineage().map(|(cx, _)| cx.attempt().to_string());
        let call = self.scope.shared().lease().map(|lease| lease.name());
        Vec::from_iter(call.into_iter().chain(numbers)).join(".")
    }

    pub(crate) fn with_work<T>(&self, act: impl FnOnce(&mut Work) -> T) -> Result<T, Error> {
        let AttemptId { step, task, number, .. } = self.attempt;
        let acted = self.scope.with_slot(step, task, number, |slot| {
            let standing = |slot: &mut Slot| (slot.work().is_stuck(), slot.can_park());
            let (before, result) = (standing(slot), act(slot.work()));
            // This may be another tokio task, so the driver is told when it has reason to look.
            (result, (standing(slot) > before).then(|| slot.waker.clone()))
        });
        let (result, waker) = acted.ok_or_else(|| self.used_too_late())?;
        if let Some(waker) = waker {
            self.scope.mark_stuck();
            waker.into_iter().for_each(Waker::wake);
        }
        Ok(result)
    }

    fn used_too_late(&self) -> Error {
        let task = self.task();
        Error::Invalid(format!(
            "the context of `{task}` was used after its task ended; await that work in the node"
        ))
    }

    /// Stops the run with this error, whatever the node goes on to return.
    pub(crate) fn halt(&self, error: Error) -> Error {
        for (cx, _) in self.lineage() {
            let _ = cx.with_work(|work| _ = work.halt.get_or_insert(error.clone()));
        }
        error
    }

    /// Passes on an error of the open step, and stops the run if it is one that must.
    pub(crate) fn halt_if_fatal(&self, error: Error) -> Error {
        if error.halts() { self.halt(error) } else { error }
    }

    pub(crate) fn prefixed(&self, key: &str) -> String {
        self.key_prefix.as_deref().cloned().unwrap_or_default() + key
    }

    pub(crate) fn meet_gate(&self, key: &str) -> Result<(), Error> {
        self.with_work(|work| work.gates_met += 1)?;
        self.use_key(key)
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

    /// Runs one of the task's calls, which holds a [`Busy`] for as long as a pause must wait.
    pub(crate) fn watched<F: Future + Unpin>(
        &self,
        call: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        self.with_work(|work| work.in_flight.clone()).unwrap_or_default().watch(call)
    }

    /// This context, then those of the tasks that called its subgraph, each with the call that
    /// leads down from it.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = (&Self, &str)> {
        std::iter::successors(Some((self, "")), |(cx, _)| {
            cx.scope.nest().map(|nest| (&nest.caller, &*nest.call))
        })
    }

    /// Makes this task wait, and so every task above it: no caller can swallow the pause.
    /// `call` is the subgraph call that the wait came through, if any.
    pub(crate) fn wait_for(&self, call: &str, awaited: &Awaited) {
        for (cx, call) in [(self, call)].into_iter().chain(self.lineage().skip(1)) {
            let _ = cx.with_work(|work| work.waiting.push((call.into(), awaited.clone())));
        }
    }

    /// This task has had an effect, so no retry of a caller may bring it to another state. A worker
    /// needs nothing kept, since it is known by its argument.
    pub(super) fn keep_steps_so_far(&self) -> Result<(), Error> {
        for (cx, _) in self.lineage().filter(|(cx, _)| !cx.node().worker) {
            let Some(nest) = cx.scope.nest() else { break };
            let (caller, key) = (nest.caller.task_id(), nest.calls.last().map_or("", |key| key));
            self.scope.shared().writer().open().pin_effect(&caller, key, cx.step())?;
        }
        Ok(())
    }

    /// Whether this task, or one that has called its subgraph, runs again if it fails.
    pub(crate) fn may_be_retried(&self) -> bool {
        self.lineage().any(|(cx, _)| {
            cx.node().retries || cx.scope.every_node.as_ref().is_some_and(|all| all.retry.is_some())
        })
    }

    #[inline]
    pub(super) fn node(&self) -> &Node {
        &self.scope.wiring.nodes[self.attempt.node]
    }

    pub(crate) fn task_id(&self) -> TaskId {
        self.scope.task_id(self.names.as_deref(), self.attempt.step, self.attempt.task)
    }

    pub(crate) fn task_info(&self) -> TaskInfo {
        TaskInfo {
            id: self.task_id(),
            author: self.task(),
            callers: self.scope.callers().to_vec(),
            calls: self.scope.calls().to_vec(),
            call: self.scope.nest().map(|nest| nest.call.clone()).unwrap_or_default(),
            step: self.lineage().last().map_or(0, |(top, _)| top.step()),
        }
    }
}

pub(crate) struct Busy<'a>(&'a NodeContext);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let _ = self.0.with_work(|work| work.busy -= 1);
    }
}
