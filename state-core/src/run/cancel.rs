//! A run is asked to stop.

use serde::{Deserialize, Serialize};

use super::command::{Changes, Command, Needs, Write};
use super::state::{Run, RunState};
use super::thread_runs::ThreadRuns;
use crate::error::Error;

/// An order to stop the current run, which whoever holds the thread carries out.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CancelRequest {
    /// If it is this one.
    Cancel(u64),
    /// The same, and its last segment is rolled back.
    RollBack(u64),
    /// If it is this one. It is not abandoned, and can be resumed.
    Stop(u64),
    /// Whichever it is, until this one begins.
    MakeWayFor(u64),
}

impl CancelRequest {
    /// The run that it names.
    pub fn run(self) -> u64 {
        let (Self::Cancel(id) | Self::RollBack(id) | Self::Stop(id) | Self::MakeWayFor(id)) = self;
        id
    }

    pub fn stops(self, run: u64) -> bool {
        (self.run() == run) != matches!(self, Self::MakeWayFor(_))
    }
}

/// It yields the run as it found it, unless there was nothing to cancel.
pub(crate) struct Cancel {
    pub request: CancelRequest,
    /// If set, the run is cancelled only in the segment with this number.
    pub segment: Option<u32>,
}

impl Cancel {
    fn is_too_late_for(&self, run: &Run) -> bool {
        let is_set_aside = matches!(run.state, RunState::SetAside(_));
        match (self.request, self.segment) {
            (CancelRequest::Stop(_), _) => matches!(run.state, RunState::Failed(_)),
            (_, None) => false,
            // It holds up its thread, though its last segment has ended.
            (_, Some(number)) if is_set_aside => number.saturating_add(1) < run.segments.segment(),
            (_, Some(number)) => number != run.segments.segment() || run.segments.is_stopped(),
        }
    }
}

impl Command for Cancel {
    type Reply = Option<Run>;

    fn needs(&self) -> Needs<'_> {
        Needs { queue: true, run: Some(self.request.run()), ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Option<Run>, Error> {
        let id = self.request.run();
        let Some((run, entry)) = runs.unfinished(id) else { return runs.named(id).map(|_| None) };
        if self.is_too_late_for(run) {
            return Ok(None);
        }
        let Some(graph) = &run.graph else { return Ok(Some(run.clone())) };
        changes.rest_on(entry);
        changes.wake(graph, now);
        let is_running = matches!(run.state, RunState::Running { .. });
        if self.request == CancelRequest::Stop(id) && !is_running {
            let error = Error::Cancelled { step: run.steps.end };
            changes.put(run.clone().enter(RunState::Failed(error), now));
        } else if run.has_begun() {
            changes.write(Write::Cancel(self.request, 0));
        } else {
            let mut cancelled = run.clone().enter(RunState::Cancelled(None), now);
            cancelled.segments.rolled_back = self.request == CancelRequest::RollBack(id);
            changes.write(Write::Dequeue(id));
            changes.put(cancelled);
        }
        Ok(Some(run.clone()))
    }
}
