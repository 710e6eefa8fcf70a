//! Keeps the rows of a run in step with its thread, by adding to the batches of a call.

use serde_json::{Value, json};

use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::runs::{RunInfo, RunStatus};
use crate::journal::thread::Journal;
use crate::open_step::Pause;
use crate::schema::json::weight;
use crate::store::contract::{Batch, Status};
use crate::store::rows::{Row, RowChanges};

/// The default is that of a run with no rows, and adds nothing.
#[derive(Clone, Default)]
pub(crate) struct Tracker {
    run: Option<RunInfo>,
    /// The run that this call's first record ends.
    ended: Option<RunInfo>,
    /// What else goes with that record.
    first: RowChanges,
    /// A run whose row the next batch replaces, though the thread keeps its status.
    amended: Option<RunInfo>,
    /// Whether a worker has claimed the thread, so that others will notice if it dies.
    pub is_claimed: bool,
    /// Why the call is about to leave the thread.
    pause: Option<Pause>,
    pub deadline: Option<u64>,
    error: Option<Error>,
    /// The events that are not yet stored, and about how many bytes they take.
    events: Vec<Value>,
    pub unsent_bytes: usize,
    /// How many batches have taken events along.
    pub chunks_sent: u64,
    /// The step of those events, for a task in its own process. Otherwise it is the open one.
    pub step: Option<u64>,
}

impl Tracker {
    /// That of the thread's unfinished run.
    pub async fn load(journal: &Journal) -> Result<Self, Error> {
        let current = journal.row(keys::CURRENT).await?;
        Ok(Self { run: current.as_ref().map(Row::value).transpose()?, ..Self::default() })
    }

    /// The next record is the input of `run`, and `first` is stored with it.
    pub fn begin(&mut self, run: RunInfo, first: RowChanges) {
        (self.run, self.first) = (Some(run), first);
    }

    /// The next record is stored only on these conditions.
    pub fn rest_on(&mut self, conditions: RowChanges) {
        self.first = conditions;
    }

    /// The next record leaves the unfinished run behind.
    pub fn end_run(&mut self) {
        self.ended = self.run.take_if(|run| run.has_begun()).or(self.ended.take());
    }

    /// The run that it leaves behind has failed with this error, and was not cancelled.
    pub fn fail_ended(&mut self, error: Error) {
        if let Some(run) = &mut self.ended {
            (run.status, run.error, run.pause) = (RunStatus::Failed, Some(error), None);
        }
    }

    /// That record also takes the run out of the state.
    pub fn roll_back(&mut self) {
        self.ended.iter_mut().for_each(|run| run.segments.rolled_back = true);
    }

    /// For an edit of a subgraph, which leaves the run where it is but closes these questions.
    /// A pause that still listed them would wait for answers that nobody can give.
    pub fn without_questions(self, closed: &[String]) -> Self {
        let mut amended = self.run.filter(|run| run.pause.is_some() && !closed.is_empty());
        if let Some(pause) = amended.as_mut().and_then(|run| run.pause.as_mut()) {
            pause.questions.retain(|question| !closed.contains(&question.id));
        }
        Self { amended, ..Self::default() }
    }

    /// The run's id, if it is one for workers.
    pub fn submitted_run(&self) -> Option<u64> {
        self.run.as_ref().filter(|run| run.graph.is_some()).map(|run| run.id)
    }

    /// Only the runs of workers have their events stored.
    pub fn keeps_events(&self) -> bool {
        self.submitted_run().is_some()
    }

    /// Says whether it is the first that waits to be stored.
    pub fn log(&mut self, mut event: Value) -> bool {
        // One step can have the events of several segments.
        if let Some(segment @ 1..) = self.run.as_ref().map(|run| run.segments.segment()) {
            event["leg"] = segment.into();
        }
        self.unsent_bytes += weight(&event);
        self.events.push(event);
        self.events.len() == 1
    }

    pub fn paused(&mut self, pause: &Pause, step: u64) {
        self.pause = self.run.as_ref().map(|_| pause.clone());
        if self.keeps_events() {
            let mut event = json!(pause);
            (event["type"], event["step"]) = ("paused".into(), step.into());
            self.log(event);
        }
    }

    pub fn stopped(&mut self, error: Error) {
        self.error = Some(error);
    }

    /// `end` is that of the thread's steps before the batch.
    pub fn add_to(&mut self, batch: &mut Batch, end: u64, now: u64) -> Result<(), Error> {
        if let Some(status) = batch.status {
            let steps = end..batch.records.iter().map(|(step, _)| step + 1).fold(end, u64::max);
            let own = self.follow(status, batch.release, steps, now)?;
            let others = std::mem::replace(&mut batch.rows, own);
            batch.rows.remove.extend(others.remove);
            batch.rows.put.extend(others.put);
        }
        if let Some(run) = self.amended.take() {
            batch.rows.set_run(&run)?;
        }
        let Some(RunInfo { thread, graph: Some(graph), .. }) = &self.run else { return Ok(()) };
        if !self.events.is_empty() {
            let key = keys::events_of(self.step.unwrap_or(end));
            let events = std::mem::take(&mut self.events);
            batch.rows.append = Some(Row::sealed(&key, &events, Some((List::Events(graph), now)))?);
            batch.rows.topics.push(keys::thread_topic(thread));
            (self.unsent_bytes, self.chunks_sent) = (0, self.chunks_sent + 1);
        }
        Ok(())
    }

    /// The changes for a batch that gives the thread this status, and adds these steps.
    fn follow(
        &mut self,
        status: Status,
        leaves: bool,
        steps: std::ops::Range<u64>,
        now: u64,
    ) -> Result<RowChanges, Error> {
        let (mut changes, mut wakes) = (std::mem::take(&mut self.first), None);
        if let Some(mut ended) = self.ended.take() {
            if ended.status != RunStatus::Failed {
                let error = Error::Cancelled { step: steps.start };
                ended = ended.moved(RunStatus::Cancelled, Some(error), now);
            }
            (ended.steps.end, ended.is_over) = (steps.end, true);
            changes.set_run(&ended)?;
            wakes = ended.graph;
        }
        // If the store keeps failing, the claim stays to count the tries.
        let error = self.error.take();
        let keeps_claim = matches!(error, Some(Error::Store(_)));
        if let Some(mut run) = self.run.take() {
            run.steps = if run.has_begun() { run.steps.start..steps.end } else { steps };
            run = match (status, error) {
                (_, Some(error)) if !leaves_run_to_others(&error) => {
                    run.moved(RunStatus::Failed, Some(error), now)
                }
                (Status::Done, None) => run.moved(RunStatus::Done, None, now),
                (Status::Paused, None) => run.paused(self.pause.take(), self.deadline, now),
                (_, error) => run.moved(RunStatus::Running, error.filter(Error::is_refusal), now),
            };
            changes.set_run(&run)?;
            wakes = wakes.or(run.graph.clone());
            self.run = Some(run);
        }
        let is_watched = if leaves { keeps_claim } else { self.is_claimed };
        if let Some(graph) = wakes.filter(|_| !is_watched) {
            changes.wake(&graph, now)?;
            changes.remove.extend(leaves.then(|| keys::only(keys::CLAIM)));
        }
        Ok(changes)
    }
}

/// Whether the error ends one call, and says nothing against the run.
fn leaves_run_to_others(error: &Error) -> bool {
    matches!(
        error,
        Error::Cancelled { .. }
            | Error::Drained { .. }
            | Error::LeaseLost { .. }
            | Error::Store(_)
            | Error::Misfit { .. }
            | Error::NewerFormat { .. }
    )
}
