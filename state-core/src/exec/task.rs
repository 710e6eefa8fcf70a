//! One task from its first attempt to its end: waiting, pausing, timeouts and retries.
//!
//! Only a task that fails, asks or has a cap or a cache goes through `supervise`.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::attend::{Returned, attend};
use super::body::Attempt;
use super::cache::CacheSlot;
use super::compiled::Compiled;
use super::event::EventKind;
use super::policy::Policy;
use super::scope::{AttemptId, NodeContext, Scope};
use super::work::Work;
use crate::error::{Cause, Error, NodeError};
use crate::open_step::{Awaited, TaskId, TaskNames};
use crate::schema::author::Author;
use crate::schema::panics::guarded;
use crate::schema::state::State;
use crate::schema::writes::Output;
use crate::session::meter;
use crate::step::{Machine, Task};
use crate::wiring::NodeId;

/// The tasks of one step, and what they have in common.
pub(crate) struct StepTasks<'a, S: State> {
    pub graph: &'a Compiled<S>,
    pub scope: &'a Arc<Scope>,
    pub machine: &'a Machine<S>,
    pub names: Option<&'a Arc<TaskNames>>,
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
    Paused(Vec<Awaited>),
    /// It stops the run with this error.
    Stopped(Box<Error>),
}

/// The permits of each of a step's nodes that has a cap of its own.
type NodeCaps = BTreeMap<NodeId, Semaphore>;

impl<S: State> StepTasks<'_, S> {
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
        let (step, steps_left) = (self.machine.step, self.steps_left);
        let attempt = AttemptId { step, task: index, node, item, number: attempt, steps_left };
        let cx = NodeContext {
            scope: self.scope.clone(),
            attempt,
            names: self.names.cloned(),
            key_prefix: None,
        };
        Attempt::start(self.graph.bodies[node].as_ref(), &self.machine.state, arg, cx)
    }

    /// Starts a task and polls it once, in place.
    #[inline]
    pub fn launch(&self, index: usize, out: &mut Output<S>) -> Option<Launch<S>> {
        let (own, shared) = (&self.graph.policies[self.task(index).node], self.scope.shared());
        if own.needs_setup() || shared.must_halt() {
            return Some(Launch::NotStarted);
        }
        let started = || EventKind::TaskStarted { task: self.author(index), attempt: 1 };
        self.scope.emit_at_once(self.machine.step, started);
        let timeout = own.timeout.or_else(|| self.scope.every_node.as_ref()?.timeout);
        let timeout = timeout.map(|after| (Instant::now(), after));
        // One that is not ready is polled again at once, with a real waker.
        let launch = self.poll_first(index, self.start(index, 1), Waker::noop(), out)?;
        // A timer costs more than a step does, so only a task that waits gets one.
        Some(match (launch, timeout) {
            (Launch::Waiting(attempt), Some((began, after))) => {
                Launch::Waiting(attempt.timed(began, after))
            }
            (launch, _) => launch,
        })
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
        let work = self.scope.end_attempt(index, 1);
        if result.is_ok() && work.as_ref().is_none_or(|work| !work.is_stuck()) {
            self.scope.emit_at_once(self.machine.step, || self.finished(index));
            return None;
        }
        out.split_off_task();
        Some(Launch::Troubled(result.err(), work))
    }

    fn finished(&self, index: usize) -> EventKind {
        EventKind::TaskFinished { task: self.author(index) }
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

    pub fn caps(&self, launched: &[(usize, Launch<S>)]) -> NodeCaps {
        let mut caps = NodeCaps::new();
        for node in launched.iter().map(|(index, _)| self.task(*index).node) {
            if let Some(cap) = self.graph.policies[node].cap {
                caps.entry(node).or_insert_with(|| Semaphore::new(cap));
            }
        }
        caps
    }

    /// Takes a task that did not finish at launch to its end.
    pub async fn finish(
        &self,
        index: usize,
        mut launch: Launch<S>,
        caps: &NodeCaps,
    ) -> (usize, TaskEnd<S>) {
        // The usual case stays small, since many runs may be waiting in it at once.
        if let Launch::Waiting(attempt) = launch {
            let returned = attend(self.scope, (self.machine.step, index, 1), attempt, false).await;
            launch = match (returned, self.scope.end_attempt(index, 1)) {
                (Some(Ok(output)), work) if work.as_ref().is_none_or(|work| !work.is_stuck()) => {
                    self.scope.emit_at_once(self.machine.step, || self.finished(index));
                    return (index, TaskEnd::Done(output));
                }
                (returned, work) => Launch::Troubled(returned.and_then(Result::err), work),
            };
        }
        let end = Box::pin(self.supervise(index, launch, caps)).await;
        // The callers learn of a stop now, as their timeouts may end them before this step does.
        if let (TaskEnd::Stopped(error), Some(nest)) = (&end, self.scope.nest())
            && error.halts()
        {
            nest.caller.halt(Error::clone(error));
        }
        (index, end)
    }

    async fn supervise(&self, index: usize, mut launch: Launch<S>, caps: &NodeCaps) -> TaskEnd<S> {
        let _permit = match caps.get(&self.task(index).node) {
            Some(caps) => caps.acquire().await.ok(),
            None => None,
        };
        let (scope, step) = (self.scope, self.machine.step);
        let own = &self.graph.policies[self.task(index).node];
        let policy = scope.every_node.as_ref().map_or_else(|| own.clone(), |outer| own.or(outer));
        let task = || self.author(index);
        if let Some(crashes) = self.crash_loop(&policy) {
            let error = format!(
                "its process died, or its run was dropped, {crashes} times in a row while it ran; \
                 resume to try again"
            );
            return self.failed(index, crashes, error.into()).await;
        }
        if own.is_cached
            && let Some(end) = Box::pin(self.end_from_cache(index)).await
        {
            return end;
        }
        let mut attempt = 1;
        loop {
            let (returned, work) = match std::mem::replace(&mut launch, Launch::NotStarted) {
                Launch::Troubled(error, work) => (error.map(Err), work),
                _ => {
                    (self.attempt(index, attempt, &policy).await, scope.end_attempt(index, attempt))
                }
            };
            let Work { halt, waiting, retried, rests_on_more, .. } =
                work.map(|work| *work).unwrap_or_default();
            let error = match (halt, returned) {
                (Some(halt), _) => return TaskEnd::Stopped(Box::new(halt)),
                (None, Some(Ok(output))) if waiting.is_empty() => {
                    if let Some(slot) = self.cache_slot(index).filter(|_| !rests_on_more) {
                        Box::pin(slot.keep(&output)).await;
                    }
                    scope.emit(step, || self.finished(index)).await;
                    return TaskEnd::Done(output);
                }
                (None, Some(Err(error))) if waiting.is_empty() => error,
                _ => {
                    return TaskEnd::Paused(
                        waiting.into_iter().map(|(_, awaited)| awaited).collect(),
                    );
                }
            };
            let delay = match retry_delay(&policy, own.retry.is_none(), &retried, attempt, &error) {
                Ok(Some(delay)) => delay,
                Ok(None) => return self.failed(index, attempt, error).await,
                Err(message) => return TaskEnd::Stopped(Box::new(Error::Panicked { message })),
            };
            if let Err(error) = self.abandon_calls(index) {
                return TaskEnd::Stopped(Box::new(error));
            }
            let delay_ms = delay.as_millis().try_into().unwrap_or(u64::MAX);
            meter::retried(S::MANIFEST.state, &task().node);
            let retrying = || EventKind::Retrying {
                task: task(),
                attempt,
                error: error.to_string(),
                delay_ms,
            };
            scope.emit(step, retrying).await;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            attempt += 1;
        }
    }

    fn id(&self, index: usize) -> TaskId {
        self.scope.task_id(self.names.map(Arc::as_ref), self.machine.step, index)
    }

    /// The attempt has failed and will not be resumed, so its subgraph calls do not count.
    fn abandon_calls(&self, index: usize) -> Result<(), Error> {
        let writer = self.scope.shared().writer_if_used();
        writer
            .map_or(Ok(()), |writer| writer.open().abandon_calls(&self.id(index), self.scope.run()))
    }

    fn cache_slot(&self, index: usize) -> Option<CacheSlot<'_, S>> {
        let caching = self.graph.caches.get(&self.task(index).node)?;
        let root = self.id(index).root;
        let writer = self.scope.shared().writer_if_used()?;
        Some(CacheSlot {
            caching,
            graph: &self.graph.blueprint,
            machine: self.machine,
            writer,
            index,
            root,
        })
    }

    async fn end_from_cache(&self, index: usize) -> Option<TaskEnd<S>> {
        let slot = self.cache_slot(index)?;
        // A call that is under way may have been edited, or forked into.
        if slot.writer.open().has_called(&self.id(index), self.scope.run()) {
            return None;
        }
        match slot.find().await.transpose()? {
            Ok(output) => {
                let cached = || EventKind::TaskCached { task: self.author(index) };
                self.scope.emit(self.machine.step, cached).await;
                Some(TaskEnd::Done(output))
            }
            Err(error) => Some(TaskEnd::Stopped(Box::new(error))),
        }
    }

    /// How many crashes in a row there have been, if they leave a task under this policy no attempt.
    fn crash_loop(&self, policy: &Policy) -> Option<u32> {
        let shared = self.scope.shared();
        let retry = policy.retry.as_ref().filter(|_| shared.after_crashes)?;
        Some(shared.writer().open().crashes()).filter(|&crashes| retry.gives_up_after(crashes))
    }

    async fn failed(&self, index: usize, attempts: u32, error: NodeError) -> TaskEnd<S> {
        let (step, task) = (self.machine.step, self.author(index));
        let failed = || EventKind::TaskFailed { task: task.clone(), error: error.to_string() };
        self.scope.emit(step, failed).await;
        let node = &self.scope.wiring.nodes[self.task(index).node];
        if node.fallback.is_none() && !node.optional {
            let (cause, others) = (Cause(error.0.into()), Vec::new());
            return TaskEnd::Stopped(Box::new(Error::NodeFailed {
                step,
                task,
                attempts,
                cause,
                others,
            }));
        }
        if let Err(error) = self.abandon_calls(index) {
            return TaskEnd::Stopped(Box::new(error));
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
        let running = async {
            attend(scope, (step, index, attempt), self.start(index, attempt), policy.offload).await
        };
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
}

/// How long to wait for another attempt, if there is to be one. It fails if the predicate panics.
///
/// A subgraph inherits a retry that `is_graph_wide`, so a failure that passes on one of those that
/// were `retried` there, whether as its cause or in its own words, has had its attempts.
fn retry_delay(
    policy: &Policy,
    is_graph_wide: bool,
    retried: &[String],
    attempt: u32,
    error: &NodeError,
) -> Result<Option<Duration>, String> {
    guarded(|| {
        let passes_on =
            |message: &String| error.chain().any(|cause| cause.to_string().contains(message));
        let retry =
            policy.retry.as_ref().filter(|_| !(is_graph_wide && retried.iter().any(passes_on)));
        Ok(retry.and_then(|retry| retry.delay(attempt, error)))
    })
}
