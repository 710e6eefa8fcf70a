//! The call that holds a thread says how its run stands.

use std::ops::Range;

use super::cancel::CancelRequest;
use super::command::{Changes, Command, Entry, Write};
use super::info::Execution;
use super::request::Keyed;
use super::state::{Run, RunState};
use super::thread_runs::ThreadRuns;
use crate::error::Error;
use crate::open_step::Pause;

/// Goes with each batch that sets the thread's status. It yields the run as it then is.
pub(crate) struct Report {
    /// Set if the batch leaves the current run behind.
    pub ends: Option<Ending>,
    /// Set if the batch is the first of another.
    pub begins: Option<Beginning>,
    /// Set if the call leaves its run to an engine.
    pub hands_to: Option<Execution>,
    /// The steps that the batch adds.
    pub steps: Range<u64>,
    pub progress: Progress,
    /// Whether the batch gives up the lease.
    pub leaves: bool,
    /// Whether a worker has claimed the thread, so that others will notice if it dies.
    pub is_claimed: bool,
}

/// By default the run is cancelled, and its steps stay.
#[derive(Clone, Default)]
pub(crate) struct Ending {
    pub is_rolled_back: bool,
    pub is_overdue: bool,
}

#[derive(Clone)]
pub(crate) struct Beginning {
    pub run: Run,
    /// The row of its key, if it has one and was not submitted.
    pub keyed: Option<Keyed>,
}

pub(crate) enum Progress {
    Running,
    /// With no pause, by an edit.
    Paused {
        pause: Option<Pause>,
        deadline: Option<u64>,
        /// Whether the commit before a breakpoint has reported this pause already.
        is_known: bool,
    },
    Stopped(Error),
    Done,
}

impl Command for Report {
    type Reply = Option<Run>;

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Option<Run>, Error> {
        let mut current = rest_on_current(runs, changes).cloned();
        let mut graph = current.as_ref().and_then(|run| run.graph.clone());
        if let Some((run, ending)) =
            current.take_if(|_| self.ends.is_some()).zip(self.ends.as_ref())
        {
            changes.put(self.end(run, ending, now));
        }
        if let Some(Beginning { run, keyed }) = &self.begins {
            if run.graph.is_some() {
                changes.rest_on(Entry::Queued(run.id));
                changes.write(Write::Dequeue(run.id));
            }
            if let Some((key, keyed)) = run.key.as_ref().zip(keyed.clone()) {
                changes.rests_on.extend([Entry::Key(key), Entry::Receipt(key)]);
                changes.write(Write::Key(key, keyed));
            }
            current = Some(run.clone());
        }
        let current = current.map(|mut run| {
            let start = if run.has_begun() { run.steps.start } else { self.steps.start };
            run.steps = start..self.steps.end;
            if let Some(execution) = &self.hands_to {
                run = run.handed_to(execution);
            }
            let state = self.state(&run);
            run.enter(state, now)
        });
        if let Some(run) = &current {
            changes.put(run.clone());
            graph = run.graph.clone().or(graph);
            // An order to stop is spent once the run has stopped, or its caller has started it again.
            let has_stopped = run.execution.is_some() && matches!(run.state, RunState::Failed(_));
            if has_stopped || self.hands_to.is_some() {
                changes.write(Write::DropCancel(CancelRequest::Stop(run.id)));
            }
        }
        // An engine's workers may be gone, and a request that waited for its run must not need them.
        let was_executed = runs.current.as_ref().is_some_and(|run| run.execution.is_some());
        if was_executed
            && current.as_ref().is_none_or(|run| run.state.is_over() || run.graph.is_none())
        {
            graph = runs.last.as_ref().map(|last| last.graph.clone()).or(graph);
        }
        // If the store keeps failing, the claim stays to count the tries.
        let keeps_claim = matches!(self.progress, Progress::Stopped(Error::Store(_)))
            && current.as_ref().is_none_or(|run| !run.is_direct());
        let is_watched = if self.leaves { keeps_claim } else { self.is_claimed };
        if let Some(graph) = graph.filter(|_| !is_watched) {
            changes.wake(&graph, now);
            changes.writes.extend(self.leaves.then_some(Write::Unclaim));
        }
        Ok(current)
    }
}

/// Others can resume a run that is not running, with no lease, and that must not be overwritten.
fn rest_on_current<'a>(runs: &'a ThreadRuns, changes: &mut Changes<'_>) -> Option<&'a Run> {
    let run = runs.current.as_ref()?;
    if run.graph.is_some() && !matches!(run.state, RunState::Running { .. }) {
        changes.rest_on(Entry::Current);
    }
    Some(run)
}

impl Report {
    fn end(&self, mut run: Run, ending: &Ending, now: u64) -> Run {
        let step = self.steps.start;
        (run.steps.end, run.segments.rolled_back) = (self.steps.end, ending.is_rolled_back);
        match run.state {
            _ if ending.is_overdue => run.enter(RunState::GivenUp(Error::Deadline { step }), now),
            RunState::Failed(error) if !matches!(error, Error::Cancelled { .. }) => {
                Run { state: RunState::GivenUp(error), ..run }
            }
            _ => run.enter(RunState::Cancelled(Some(Error::Cancelled { step })), now),
        }
    }

    fn state(&self, run: &Run) -> RunState {
        // Someone comes back to such a run by themselves: a worker, or a caller with the same key.
        let is_taken_up = !run.is_direct() || run.key.is_some();
        match &self.progress {
            Progress::Running => RunState::RUNNING,
            // Someone has resumed the run since that commit, and must not have to do so again.
            Progress::Paused { is_known: true, .. }
                if matches!(run.state, RunState::Running { .. }) =>
            {
                RunState::RUNNING
            }
            Progress::Paused { pause, deadline, .. } => {
                RunState::Paused { pause: pause.clone(), deadline: *deadline, refusal: None }
            }
            Progress::Done => RunState::Done,
            // The caller of an engine is told of any error, and decides what follows.
            Progress::Stopped(error) if run.execution.is_some() => RunState::Failed(error.clone()),
            // These end one call, and say nothing against the run.
            Progress::Stopped(error @ (Error::Misfit { .. } | Error::NewerFormat { .. })) => {
                RunState::Running { refusal: Some(error.clone()) }
            }
            Progress::Stopped(Error::Drained { .. }) => RunState::RUNNING,
            Progress::Stopped(
                Error::Cancelled { .. } | Error::LeaseLost { .. } | Error::Store(_),
            ) if is_taken_up => RunState::RUNNING,
            Progress::Stopped(error) => RunState::Failed(error.clone()),
        }
    }
}

/// For an edit of a subgraph, which leaves the run where it is but closes the questions with these
/// ids. A pause that still listed them would wait for answers that nobody can give.
pub(crate) struct CloseQuestions(pub Vec<String>);

impl Command for CloseQuestions {
    type Reply = ();

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        _: u64,
    ) -> Result<(), Error> {
        if let Some(mut run) = rest_on_current(runs, changes).cloned()
            && let RunState::Paused { pause: Some(pause), .. } = &mut run.state
        {
            pause.questions.retain(|question| !self.0.contains(&question.id));
            changes.put(run);
        }
        Ok(())
    }
}
