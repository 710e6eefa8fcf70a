//! One task from its first attempt to its end: waiting, pausing, timeouts and retries.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio::sync::Semaphore;

use super::Compiled;
use super::body::Attempt;
use super::context::{NodeContext, Ticket};
use super::event::EventKind;
use super::policy::Policy;
use super::scope::{Scope, Work};
use crate::error::{Cause, Error, NodeError, NodeResult};
use crate::schema::author::Author;
use crate::schema::state::State;
use crate::schema::writes::Output;
use crate::step::{Machine, Task};
use crate::wiring::NodeId;

/// What the tasks of a step have in common.
pub(crate) struct Step<'a, S: State> {
    pub graph: &'a Compiled<S>,
    pub scope: &'a Arc<Scope>,
    pub machine: &'a Machine<S>,
    pub planned: u64,
    /// In a subgraph, by node, how many steps it has run in.
    pub visits: &'a [u64],
    pub steps_left: u32,
}

/// How far a task got when it was launched.
pub(crate) enum Launch<S> {
    NotStarted,
    Waiting(Attempt<S>),
    /// It failed, or returned with a question open.
    Troubled(Option<NodeError>, Option<Box<Work>>),
}

pub(crate) enum TaskEnd<S: State> {
    Done(Output<S>),
    /// It waits for these questions.
    Paused(Vec<String>),
    Failed {
        attempts: u32,
        cause: Cause,
    },
    Halted(Box<Error>),
}

/// For each of a step's nodes that has a cap of its own, the turns that its tasks share.
type NodeCaps = BTreeMap<NodeId, Semaphore>;

/// An attempt's own result, or `None` if it was dropped before it had one.
type Returned<S> = Option<NodeResult<Output<S>>>;

impl<S: State> Step<'_, S> {
    #[inline]
    fn task(&self, index: usize) -> &Task {
        &self.machine.position.tasks[index]
    }

    pub fn author(&self, index: usize) -> Author {
        self.task(index).author(&self.scope.wiring)
    }

    #[inline]
    fn start(&self, index: usize, attempt: u32) -> Attempt<S> {
        let task = self.task(index);
        let (node, item, arg) = (task.node, task.item(), self.machine.position.arg(task));
        let origin = self.visits.get(node).copied().unwrap_or(self.planned);
        let (step, steps_left) = (self.machine.step, self.steps_left);
        let ticket = Ticket { step, origin, task: index, node, item, attempt, steps_left };
        let cx = NodeContext { scope: self.scope.clone(), ticket };
        Attempt::start(self.graph.bodies[node].as_ref(), &self.machine.state, arg, cx)
    }

    /// Starts a task and polls it once, in place.
    #[inline]
    pub fn launch(&self, index: usize, out: &mut Output<S>) -> Option<Launch<S>> {
        if self.graph.policies[self.task(index).node].needs_setup() {
            return Some(Launch::NotStarted);
        }
        // One that is not ready is polled again at once, with a real waker.
        self.poll_first(index, self.start(index, 1), Waker::noop(), out)
    }

    /// Polls a first attempt. `None` means that it finished, and its result is in `out`.
    #[inline(always)]
    pub fn poll_first(
        &self,
        index: usize,
        mut attempt: Attempt<S>,
        waker: &Waker,
        out: &mut Output<S>,
    ) -> Option<Launch<S>> {
        out.task = index;
        let Poll::Ready(result) = attempt.poll(waker, out) else {
            return Some(Launch::Waiting(attempt));
        };
        drop(attempt);
        match (result, self.scope.end_attempt(index, 1)) {
            (Ok(()), work) if work.as_ref().is_none_or(|work| !work.is_stuck()) => None,
            (result, work) => {
                out.split_off_task();
                Some(Launch::Troubled(result.err(), work))
            }
        }
    }

    /// Waits for a few plain tasks by polling them all at each wake, which needs no allocation.
    /// It leaves in `launched` whatever comes to need more: a failure, or a question.
    pub async fn wait_together(&self, launched: &mut Vec<(usize, Launch<S>)>, out: &mut Output<S>) {
        poll_fn(|cx| {
            let mut plain = true;
            launched.retain_mut(|(index, launch)| {
                let next = match std::mem::replace(launch, Launch::NotStarted) {
                    Launch::Waiting(attempt) => self.poll_first(*index, attempt, cx.waker(), out),
                    other => Some(other),
                };
                plain &= matches!(next, None | Some(Launch::Waiting(_)));
                next.map(|next| *launch = next).is_some()
            });
            if launched.is_empty() || !plain || self.scope.poll_stuck(cx.waker()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    pub fn turns(&self, launched: &[(usize, Launch<S>)]) -> NodeCaps {
        let mut turns = NodeCaps::new();
        for node in launched.iter().map(|(index, _)| self.task(*index).node) {
            if let Some(cap) = self.graph.policies[node].cap {
                turns.entry(node).or_insert_with(|| Semaphore::new(cap));
            }
        }
        turns
    }

    /// Takes a task that did not finish at launch to its end.
    pub async fn finish(
        &self,
        index: usize,
        mut launch: Launch<S>,
        turns: &NodeCaps,
    ) -> (usize, TaskEnd<S>) {
        // The usual case stays small, since many runs may be waiting in it at once.
        if let Launch::Waiting(attempt) = launch {
            let returned = self.attend(index, 1, attempt, false).await;
            launch = match (returned, self.scope.end_attempt(index, 1)) {
                (Some(Ok(output)), work) if work.as_ref().is_none_or(|work| !work.is_stuck()) => {
                    return (index, TaskEnd::Done(output));
                }
                (returned, work) => Launch::Troubled(returned.and_then(Result::err), work),
            };
        }
        (index, Box::pin(self.supervise(index, launch, turns)).await)
    }

    async fn supervise(&self, index: usize, mut launch: Launch<S>, turns: &NodeCaps) -> TaskEnd<S> {
        let _turn = match turns.get(&self.task(index).node) {
            Some(turns) => turns.acquire().await.ok(),
            None => None,
        };
        let (scope, step) = (self.scope, self.machine.step);
        let own = &self.graph.policies[self.task(index).node];
        let policy = scope.every_node.as_ref().map_or_else(|| own.clone(), |outer| own.or(outer));
        let task = || self.author(index);
        let mut attempt = 1;
        loop {
            let (returned, work) = match std::mem::replace(&mut launch, Launch::NotStarted) {
                Launch::Troubled(error, work) => (error.map(Err), work),
                _ => {
                    (self.attempt(index, attempt, &policy).await, scope.end_attempt(index, attempt))
                }
            };
            let Work { halt, waiting, .. } = work.map(|work| *work).unwrap_or_default();
            let error = match (halt, returned) {
                (Some(halt), _) => return TaskEnd::Halted(Box::new(halt)),
                (None, Some(Ok(output))) if waiting.is_empty() => {
                    scope.emit(step, || EventKind::TaskFinished { task: task() }).await;
                    return TaskEnd::Done(output);
                }
                (None, Some(Err(error))) if waiting.is_empty() => error,
                _ => {
                    return TaskEnd::Paused(
                        waiting.into_iter().map(|(_, question)| question).collect(),
                    );
                }
            };
            // A subgraph inherits a graph-wide retry, so its failure has had those attempts already.
            let spent = own.retry.is_none()
                && matches!(error.downcast_ref(), Some(Error::NodeFailed { attempts: 2.., .. }));
            let Some(delay) = policy
                .retry
                .as_ref()
                .filter(|_| !spent)
                .and_then(|retry| retry.delay(attempt, &error))
            else {
                scope
                    .emit(step, || EventKind::TaskFailed { task: task(), error: error.to_string() })
                    .await;
                return self.failed(index, attempt, error);
            };
            let delay_ms = delay.as_millis().try_into().unwrap_or(u64::MAX);
            scope
                .emit(step, || EventKind::Retrying {
                    task: task(),
                    attempt,
                    error: error.to_string(),
                    delay_ms,
                })
                .await;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            attempt += 1;
        }
    }

    fn failed(&self, index: usize, attempts: u32, error: NodeError) -> TaskEnd<S> {
        let node = &self.scope.wiring.nodes[self.task(index).node];
        if node.fallback.is_none() && !node.optional {
            return TaskEnd::Failed { attempts, cause: Cause(error.0.into()) };
        }
        let mut output = Output::new(index);
        output.failures.push((index, error.to_string()));
        TaskEnd::Done(output)
    }

    /// One attempt, under the run's cap and budget and the node's timeout.
    async fn attempt(&self, index: usize, attempt: u32, policy: &Policy) -> Returned<S> {
        let (scope, step) = (self.scope, self.machine.step);
        let mut permit = None;
        if let Some(cap) = &scope.cap {
            permit = cap.clone().acquire_owned().await.ok();
        }
        let shared = scope.shared();
        let halt = shared.check_budget(step, || self.author(index)).err();
        let halt = halt.or_else(|| shared.lease()?.check().err());
        if halt.is_some() || permit.is_some() {
            let halted = halt.is_some();
            scope.with_slot(step, index, attempt, |slot| {
                *slot.work() = Work { halt, permit, ..Work::default() }
            });
            if halted {
                return None;
            }
        }
        scope.emit(step, || EventKind::TaskStarted { task: self.author(index), attempt }).await;
        let running =
            async { self.attend(index, attempt, self.start(index, attempt), policy.offload).await };
        let span = match shared.traced {
            true => tracing::info_span!("task", task = %self.author(index), attempt),
            false => tracing::Span::none(),
        };
        let running = tracing::Instrument::instrument(running, span);
        match policy.timeout {
            None => running.await,
            Some(after) => {
                let timed = tokio::time::timeout(after, running).await;
                timed.unwrap_or_else(|_| Some(Err(Error::TimedOut { after }.into())))
            }
        }
    }

    /// Polls an attempt until it returns, or is idle with a question open and nothing in flight.
    async fn attend(
        &self,
        index: usize,
        number: u32,
        mut attempt: Attempt<S>,
        offload: bool,
    ) -> Returned<S> {
        let flag = Arc::new(WakeFlag::default());
        let can_park = || {
            self.scope.with_slot(self.machine.step, index, number, |slot| {
                slot.waker.get_or_insert_with(|| flag.clone().into());
                slot.can_park()
            })
        };
        loop {
            let waker = Waker::from(flag.clone());
            let polled;
            (attempt, polled) = match offload {
                true => Box::pin(poll_elsewhere(attempt, waker, index)).await,
                false => poll_here(attempt, &waker, index),
            };
            if polled.is_some() {
                return polled;
            }
            if can_park() == Some(true) {
                // A future that only yielded wakes itself by the time that this comes back.
                tokio::task::yield_now().await;
                if !flag.woken.load(SeqCst) && can_park() == Some(true) {
                    return None;
                }
            }
            flag.wait().await;
        }
    }
}

fn poll_here<S: State>(
    mut attempt: Attempt<S>,
    waker: &Waker,
    index: usize,
) -> (Attempt<S>, Returned<S>) {
    let mut output = Output::new(index);
    match attempt.poll(waker, &mut output) {
        Poll::Ready(result) => (attempt, Some(result.map(|()| output))),
        Poll::Pending => (attempt, None),
    }
}

/// Each poll moves to the blocking pool and back, so that pausing works as it does in place.
async fn poll_elsewhere<S: State>(
    attempt: Attempt<S>,
    waker: Waker,
    index: usize,
) -> (Attempt<S>, Returned<S>) {
    let span = tracing::Span::current();
    let polled =
        tokio::task::spawn_blocking(move || span.in_scope(|| poll_here(attempt, &waker, index)))
            .await;
    polled.unwrap_or_else(|error| (Attempt::failed(String::new()), Some(Err(error.into()))))
}

/// A waker that can be asked whether it was woken.
#[derive(Default)]
struct WakeFlag {
    woken: AtomicBool,
    driver: AtomicWaker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.driver.wake();
    }
}

impl WakeFlag {
    /// Always yields first, so that a node that wakes itself cannot starve its siblings.
    async fn wait(&self) {
        let mut yielded = false;
        poll_fn(|cx| {
            self.driver.register(cx.waker());
            if !std::mem::replace(&mut yielded, true) {
                if self.woken.load(SeqCst) {
                    cx.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
            if self.woken.swap(false, SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
