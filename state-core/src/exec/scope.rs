//! One graph's part in a run, and what its running tasks have under way.

use std::any::{Any, TypeId};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::context::NodeContext;
use super::event::{Event, EventKind};
use super::policy::Policy;
use super::shared::Shared;
use super::{Compiled, lock};
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::state::State;
use crate::wiring::Wiring;

/// Clients and tools, by type.
pub(crate) type Deps = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

pub(crate) struct Scope {
    place: Place,
    pub wiring: Arc<Wiring>,
    pub deps: Option<Arc<Deps>>,
    pub every_node: Option<Arc<Policy>>,
    pub cap: Option<Arc<Semaphore>>,
    /// The step whose contexts are valid.
    open_step: AtomicU64,
    /// Whether `live` has anything in it. Most steps never look there.
    touched: AtomicBool,
    live: Mutex<Live>,
    /// Whether a task of this step has a question open or has been halted, and whom to tell.
    stuck: AtomicBool,
    driver: AtomicWaker,
}

/// The driver's hold on a scope. When that goes, so does the validity of every context.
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
    pub callers: Vec<Author>,
    /// Names the call. It is the same in every attempt.
    pub call: String,
    /// The start of the keys of this attempt's records and results.
    pub prefix: String,
    /// By node, its name when the call was first made, so that a rename changes no key.
    pub first_names: Vec<String>,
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

/// What an attempt has done through its context.
#[derive(Default)]
pub(crate) struct Work {
    pub keys: HashSet<String>,
    /// Unanswered questions, each with the subgraph call that it came through, if any.
    pub waiting: Vec<(String, String)>,
    /// How many `once`, `redeem` and subgraph calls are in flight, and how many of the last.
    pub busy: usize,
    pub calls: usize,
    /// An error that the node may not handle.
    pub halt: Option<Error>,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Work {
    /// Whether the attempt's own result no longer counts.
    pub fn is_stuck(&self) -> bool {
        self.halt.is_some() || !self.waiting.is_empty()
    }
}

impl Slot {
    pub fn work(&mut self) -> &mut Work {
        self.work.get_or_insert_default()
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
    pub fn new<S: State>(graph: &Compiled<S>, deps: Option<Arc<Deps>>, place: Place) -> Arc<Self> {
        let mut every_node = graph.every_node.clone();
        let mut cap = graph.max_concurrency.map(|limit| Arc::new(Semaphore::new(limit)));
        if let Place::Nested(nest) = &place {
            let outer = &nest.caller.scope;
            cap = cap.or_else(|| outer.cap.clone());
            every_node = match (every_node, &outer.every_node) {
                (Some(own), Some(outer)) => Some(Arc::new(own.or(outer))),
                (own, outer) => own.or_else(|| outer.clone()),
            };
        }
        let (wiring, open_step) = (graph.program.wiring.clone(), AtomicU64::new(u64::MAX));
        let (touched, live, stuck, driver) = Default::default();
        Arc::new(Self {
            place,
            wiring,
            deps,
            every_node,
            cap,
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

    pub fn prefix(&self) -> &str {
        self.nest().map_or("", |nest| &nest.prefix)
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

    #[inline]
    pub fn close(&self) {
        self.open(u64::MAX);
        if self.touched.load(Ordering::Relaxed) {
            self.forget_tasks();
        }
    }

    #[cold]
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
        let open = self.open_step.load(Ordering::Acquire) == step;
        open.then(|| live.slot(task)).filter(|slot| slot.ended < attempt).map(act)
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

    /// Waits for room in the stream. Without a listener, `kind` is never made.
    pub async fn emit(&self, step: u64, kind: impl FnOnce() -> EventKind) {
        if let Some(events) = &self.shared().settings.events {
            // Boxed, so that a run that nobody hears carries no room for an event.
            let _ = Box::pin(events.send(Event {
                callers: self.callers().to_vec(),
                step,
                kind: kind(),
            }))
            .await;
        }
    }
}
