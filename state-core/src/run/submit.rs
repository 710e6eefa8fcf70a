//! A request joins its thread's queue.

use super::cancel::CancelRequest;
use super::command::{Changes, Command, Entry, Needs, Write};
use super::info::WhenBusy;
use super::request::{Request, Start};
use super::state::{Run, RunState};
use super::thread_runs::{Last, ThreadRuns};
use crate::error::Error;
use crate::schema::json::derive_id;

/// How many requests may wait on one thread.
const MAX_QUEUED: usize = 1_000;

#[derive(Debug)]
pub(crate) struct Submit {
    pub graph: String,
    pub run: Run,
    pub request: Request,
    /// How many requests may wait for the graph.
    pub capacity: Option<usize>,
}

pub(crate) enum Submitted {
    /// The id of a new run, or of an earlier one with the same key.
    Run(u64),
    /// The key is that of an unfinished run that its caller began, and that workers should adopt.
    Direct(u64),
}

impl Command for Submit {
    type Reply = Submitted;

    fn needs(&self) -> Needs<'_> {
        Needs {
            queue: true,
            standing: self.run.when_busy == WhenBusy::Reject
                || self.would_void()
                || self.goes_back_to().is_some(),
            unused_approval: self.would_void(),
            queued_of: self.capacity.map(|limit| (&*self.graph, limit)),
            key: self.run.key.as_deref(),
            may_create: true,
            ..Needs::default()
        }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Submitted, Error> {
        if let Some(key) = &self.run.key
            && let Some(first) = runs.run_with_key(&self.request, key)?
        {
            return match &first.graph {
                Some(graph) if *graph != self.graph => {
                    Err(Error::KeyReused { thread: runs.thread.clone(), key: key.clone() })
                }
                None if !first.state.is_over() => Ok(Submitted::Direct(first.id)),
                _ => Ok(Submitted::Run(first.id)),
            };
        }
        // Found out only when its turn came, this would first have cost the run before it.
        let steps = runs.standing.first_step..runs.standing.next_step;
        if let Some(step) = self.goes_back_to().filter(|step| !steps.contains(step)) {
            return Err(Error::NotFound {
                what: format!("step {step} of thread {:?}", runs.thread),
            });
        }
        self.check_room(runs, now)?;
        let id = runs.enqueue(self.run.clone(), &self.graph, &self.request, changes)?;
        if let Some(key) = &self.run.key {
            changes.rests_on.extend([Entry::Key(key), Entry::Receipt(key)]);
            changes.write(Write::Key(key, self.request.keyed(id)));
        }
        Ok(Submitted::Run(id))
    }
}

impl Submit {
    fn goes_back_to(&self) -> Option<u64> {
        match self.request.start {
            Start::After(step) | Start::Fork(step) => Some(step),
            Start::Latest | Start::Afresh | Start::Root => None,
        }
    }

    /// Whether it would abandon a stopped run, without having asked to interrupt one.
    fn would_void(&self) -> bool {
        self.run.segments.displaces && self.run.when_busy == WhenBusy::Queue
    }

    fn check_room(&self, runs: &ThreadRuns, now: u64) -> Result<(), Error> {
        let thread = &runs.thread;
        if self.run.when_busy == WhenBusy::Reject && runs.is_busy(now) {
            return Err(Error::RunInProgress { thread: thread.clone() });
        }
        if runs.has_unused_approval {
            let work = vec!["a call that somebody has approved".into()];
            return Err(Error::PendingWork { thread: thread.clone(), work });
        }
        if runs.queue.len() >= MAX_QUEUED {
            return Err(Error::QueueFull { what: format!("thread {thread:?}"), limit: MAX_QUEUED });
        }
        match self.capacity {
            Some(limit) if runs.queued_of_graph >= limit => {
                Err(Error::QueueFull { what: format!("the graph {:?}", self.graph), limit })
            }
            _ => Ok(()),
        }
    }
}

impl ThreadRuns {
    /// Whether no worker will do anything for the thread unasked.
    pub fn is_stopped(&self) -> bool {
        let is_queued = |run: &Run| matches!(run.state, RunState::Queued { .. });
        !self.queue.iter().any(is_queued)
            && match &self.current {
                Some(run) => run.segments.is_stopped(),
                None => self.standing.is_unfinished && !self.standing.is_held,
            }
    }

    fn is_busy(&self, now: u64) -> bool {
        self.ready(now).next().is_some()
            || match &self.current {
                Some(run) => !matches!(run.state, RunState::Failed(_)),
                None => self.standing.is_unfinished && !self.standing.has_failed,
            }
    }

    /// Puts a run at the end of the queue, and yields its id.
    pub(super) fn enqueue<'a>(
        &self,
        run: Run,
        graph: &str,
        request: &'a Request,
        changes: &mut Changes<'a>,
    ) -> Result<u64, Error> {
        let caller = request.run_options.caller_name();
        let id = self.admit(run.id, graph, caller, changes, run.submitted_at)?;
        changes.write(Write::Input(id, request));
        if matches!(run.when_busy, WhenBusy::Interrupt | WhenBusy::RollBack) {
            changes
                .write(Write::Cancel(CancelRequest::MakeWayFor(id), run.not_before.unwrap_or(0)));
        }
        changes.put(Run { id, graph: Some(graph.into()), ..run });
        Ok(id)
    }

    /// Makes the thread one for the graph's workers. Yields an id that follows all before it, and is
    /// `id` if that does.
    pub(super) fn admit(
        &self,
        id: u64,
        graph: &str,
        caller: Option<&str>,
        changes: &mut Changes<'_>,
        now: u64,
    ) -> Result<u64, Error> {
        let next = self.last.as_ref().map_or(Some(0), |last| last.id.checked_add(1));
        let id = id.max(next.ok_or_else(|| {
            let thread = format_args!("thread {:?}", self.thread);
            Error::damaged(thread, "its last run has an impossible id")
        })?);
        let caller = caller.map(|name| derive_id(&[name]));
        changes.rest_on(Entry::Last);
        changes.write(Write::Last(Last { id, graph: graph.into(), caller }));
        // A thread that is sent request after request must not lose its place in the line.
        changes.wake(graph, self.due.unwrap_or(now).min(now));
        Ok(id)
    }
}
