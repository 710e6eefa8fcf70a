//! One graph's part in a run, and what its running tasks have under way.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use futures_util::future::OptionFuture;
use futures_util::task::AtomicWaker;
use tokio::sync::Semaphore;

use super::event::{Event, EventKind};
use super::policy::Policy;
use super::shared::Shared;
use super::work::Work;
use crate::open_step::{RunId, TaskId, TaskNames, TaskSlot};
use crate::schema::author::Author;
use crate::schema::panics::lock;
use crate::wiring::{NodeId, Wiring};

/// A node's link to its run: dependencies, effects, questions, subgraphs, budget and events.
///
/// It is cheap to clone. Once its task has ended, the methods that act give an error.
///
#[doc = include_str!("../../doc/context.md")]
#[derive(Clone)]
pub struct NodeContext {
    pub(crate) scope: Arc<Scope>,
    pub(crate) attempt: AttemptId,
    /// The top-level tasks of a run with no thread need none.
    pub(crate) names: Option<Arc<TaskNames>>,
    /// A thin pointer, since every task has a context and few have a prefix.
    #[allow(clippy::rc_buffer, reason = "an `Arc<str>` is twice as wide")]
    pub(crate) key_prefix: Option<Arc<String>>,
}

/// Which attempt of which task a context belongs to.
#[derive(Clone, Copy)]
pub(crate) struct AttemptId {
    pub step: u64,
    pub task: usize,
    pub node: NodeId,
    pub item: Option<usize>,
    pub number: u32,
    pub steps_left: u32,
}

/// Clients and tools, by type.
pub(crate) type Deps = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

pub(crate) struct Scope {
    place: Place,
    pub wiring: Arc<Wiring>,
    pub deps: Option<Arc<Deps>>,
    pub every_node: Option<Arc<Policy>>,
    pub cap: Option<Arc<Semaphore>>,
    pub streams_steps: bool,
    /// The step whose contexts are valid. Between steps it is `u64::MAX`.
    open_step: AtomicU64,
    /// Whether `live` has anything in it. Most steps never look there.
    touched: AtomicBool,
    live: Mutex<Live>,
    /// Whether a task of this step has a question open or has been halted, and whom to tell.
    stuck: AtomicBool,
    driver: AtomicWaker,
}

/// The driver's handle on a scope. Dropping it ends every context, even those that nodes have kept.
pub(crate) struct OwnedScope(pub Arc<Scope>);

impl std::ops::Deref for OwnedScope {
    type Target = Arc<Scope>;

    #[inline]
    fn deref(&self) -> &Arc<Scope> {
        &self.0
    }
}

impl Drop for OwnedScope {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) enum Place {
    Top(Shared),
    Nested(Nest),
}

/// How a subgraph hangs from the task that called it.
pub(crate) struct Nest {
    pub caller: NodeContext,
    /// The tasks that lead here, outermost first, and the key that each gave to its call.
    pub callers: Vec<Author>,
    pub calls: Vec<String>,
    /// The first of those tasks.
    pub root: TaskSlot,
    /// The id of the call, and of this attempt of it.
    pub call: String,
    pub run: RunId,
}

#[derive(Default)]
pub(crate) struct Live {
    slots: Vec<Slot>,
    /// What the step before handed to a fallback.
    pub failures: Vec<(Author, String)>,
}

#[derive(Default)]
pub(crate) struct Slot {
    /// The last attempt that has ended.
    ended: u32,
    pub waker: Option<Waker>,
    work: Option<Box<Work>>,
}

impl Slot {
    pub fn work(&mut self) -> &mut Work {
        self.work.get_or_insert_default()
    }

    pub fn neglects_its_calls(&self, attendant: &Waker) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_stuck() && work.neglects_its_calls(attendant))
    }

    pub fn can_park(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_stuck() && work.busy == 0)
    }
}

impl Live {
    fn slot(&mut self, task: usize) -> &mut Slot {
        if self.slots.len() <= task {
            self.slots.resize_with(task + 1, Slot::default);
        }
        &mut self.slots[task]
    }
}

impl Scope {
    #[inline]
    pub(super) fn new(
        place: Place,
        wiring: Arc<Wiring>,
        deps: Option<Arc<Deps>>,
        mut every_node: Option<Arc<Policy>>,
        max_concurrency: Option<usize>,
    ) -> Arc<Self> {
        let mut cap = max_concurrency.map(|limit| Arc::new(Semaphore::new(limit)));
        if let Place::Nested(nest) = &place {
            let outer = &nest.caller.scope;
            cap = cap.or_else(|| outer.cap.clone());
            every_node = match (every_node, &outer.every_node) {
                (Some(own), Some(outer)) => Some(Arc::new(own.or(outer))),
                (own, outer) => own.or_else(|| outer.clone()),
            };
        }
        let streams_steps = match &place {
            Place::Top(shared) => shared.streams_steps(),
            Place::Nested(nest) => nest.caller.scope.streams_steps,
        };
        let open_step = AtomicU64::new(u64::MAX);
        let (touched, live, stuck, driver) = Default::default();
        Arc::new(Self {
            place,
            wiring,
            deps,
            every_node,
            cap,
            streams_steps,
            open_step,
            touched,
            live,
            stuck,
            driver,
        })
    }

    #[inline]
    pub fn shared(&self) -> &Shared {
        let mut scope = self;
        loop {
            match &scope.place {
                Place::Top(shared) => return shared,
                Place::Nested(nest) => scope = &nest.caller.scope,
            }
        }
    }

    #[inline]
    pub fn nest(&self) -> Option<&Nest> {
        match &self.place {
            Place::Top(_) => None,
            Place::Nested(nest) => Some(nest),
        }
    }

    pub fn callers(&self) -> &[Author] {
        self.nest().map_or(&[], |nest| &nest.callers)
    }

    pub fn calls(&self) -> &[String] {
        self.nest().map_or(&[], |nest| &nest.calls)
    }

    pub fn run(&self) -> &RunId {
        self.nest().map_or(RunId::TOP, |nest| &nest.run)
    }

    pub fn task_id(&self, names: Option<&TaskNames>, step: u64, task: usize) -> TaskId {
        let unstored = TaskNames { planned: step.saturating_sub(1), ..TaskNames::default() };
        names.unwrap_or(&unstored).id(task, self.nest().map(|nest| nest.root))
    }

    pub fn live(&self) -> MutexGuard<'_, Live> {
        self.touched.store(true, Ordering::Relaxed);
        lock(&self.live)
    }

    /// Makes this step's contexts the valid ones.
    #[inline]
    pub fn open(&self, step: u64) {
        self.open_step.store(step, Ordering::Release);
    }

    pub fn is_open(&self, step: u64) -> bool {
        self.open_step.load(Ordering::Acquire) == step
    }

    #[inline]
    pub fn close(&self) {
        self.open(u64::MAX);
        if self.touched.load(Ordering::Relaxed) {
            self.forget_tasks();
        }
    }

    fn forget_tasks(&self) {
        *self.live() = Live::default();
        self.touched.store(false, Ordering::Relaxed);
        self.stuck.store(false, Ordering::Relaxed);
    }

    pub fn mark_stuck(&self) {
        self.stuck.store(true, Ordering::Release);
        self.driver.wake();
    }

    pub fn poll_stuck(&self, waker: &Waker) -> bool {
        self.driver.register(waker);
        self.stuck.load(Ordering::Acquire)
    }

    /// Acts on a task's slot, unless that attempt has ended.
    pub fn with_slot<T>(
        &self,
        step: u64,
        task: usize,
        attempt: u32,
        act: impl FnOnce(&mut Slot) -> T,
    ) -> Option<T> {
        let mut live = self.live();
        self.is_open(step).then(|| live.slot(task)).filter(|slot| slot.ended < attempt).map(act)
    }

    /// Voids the attempt's contexts, and returns what it did through them.
    #[inline]
    pub fn end_attempt(self: &Arc<Self>, task: usize, attempt: u32) -> Option<Box<Work>> {
        // With no context left anywhere, and none having been used, there is nothing to void.
        let alone = Arc::strong_count(self) == 1;
        fence(Ordering::Acquire);
        if alone && !self.touched.load(Ordering::Relaxed) {
            None
        } else {
            self.end_slot(task, attempt)
        }
    }

    fn end_slot(&self, task: usize, attempt: u32) -> Option<Box<Work>> {
        let mut work =
            std::mem::replace(self.live().slot(task), Slot { ended: attempt, ..Slot::default() })
                .work?;
        work.permit = None;
        Some(work)
    }

    #[inline]
    pub fn event(&self, step: u64, kind: EventKind) -> Event {
        Event { callers: self.callers().to_vec(), calls: self.calls().to_vec(), step, kind }
    }

    /// Tells of a step's course, and waits for room in the stream. Without a listener, `kind` is
    /// never made.
    pub async fn emit(&self, step: u64, kind: impl FnOnce() -> EventKind) {
        let shared = self.shared();
        let wait = shared.steps_are_heard().then(|| shared.tell(self.event(step, kind())));
        OptionFuture::from(wait.flatten()).await;
    }

    /// Does not wait for room, so it is for what a step has few of, or has in memory already.
    #[inline]
    pub fn emit_at_once(&self, step: u64, kind: impl FnOnce() -> EventKind) {
        if self.streams_steps {
            self.push(step, kind());
        }
    }

    #[inline(never)]
    fn push(&self, step: u64, kind: EventKind) {
        if let Some(outlet) = &self.shared().settings.events {
            outlet.push(self.event(step, kind));
        }
    }
}
