//! Adds to the batches of a call what they mean for its run, and the run's events.

use serde_json::{Value, json};

use super::unsent::Unsent;
use crate::audit::Spread;
use crate::error::Error;
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::open_step::Pause;
use crate::run::{
    Beginning, CloseQuestions, Ending, Execution, Needs, Progress, Report, Run, RunState, Settle,
};

use crate::store::contract::{Batch, Status};
use crate::store::rows::RowChanges;

/// The default is that of a run with no thread, and adds nothing.
#[derive(Clone, Default)]
pub(crate) struct Tracker {
    pub rows: RunRows,
    /// Set if the next record leaves the current run behind.
    pub ends: Option<Ending>,
    /// Set if it is the first of another.
    pub begins: Option<Beginning>,
    /// The run that the call's work becomes, if it is unfinished and has none: after an edit of a
    /// finished thread, or on a thread that an earlier format stored.
    pub if_none: Option<Run>,
    /// That record is stored only on these conditions.
    pub conditions: RowChanges,
    /// The questions that the next batch closes, though the thread keeps its status.
    closed: Vec<String>,
    /// Whether a worker has claimed the thread.
    pub is_claimed: bool,
    /// The rows from before the run, if they had no other work.
    only_request: Option<Box<RunRows>>,
    pub hands_to: Option<Execution>,
    /// Why the call is about to leave the thread.
    pause: Option<Pause>,
    /// Set if the commit before a breakpoint, in another process, has stored that the run is paused.
    pub is_at_breakpoint: bool,
    pub deadline: Option<u64>,
    /// Where the graph's secrets can get to, until that is stored.
    pub secrets: Option<Box<Spread>>,
    error: Option<Error>,
    pub unsent: Unsent,
    /// The step of those events, for a task in its own process. Otherwise it is the open one.
    pub step: Option<u64>,
}

impl Tracker {
    /// That of the thread's unfinished run.
    pub async fn load(journal: &Journal) -> Result<Self, Error> {
        Ok(Self { rows: RunRows::read(journal, &Needs::default()).await?, ..Self::default() })
    }

    /// The next record leaves the unfinished run behind.
    pub fn end_run(&mut self) {
        self.ends.get_or_insert_default();
    }

    /// The next record is the first of a request that is queued in these rows.
    pub fn begin_request(&mut self, beginning: Beginning, rows: RunRows) {
        self.only_request = Settle::suits(&rows.runs).then(|| rows.clone().into());
        (self.begins, self.rows) = (Some(beginning), rows);
    }

    /// For an edit of a subgraph, which closes these questions.
    pub fn without_questions(self, closed: &[String]) -> Self {
        Self { rows: self.rows, closed: closed.into(), ..Self::default() }
    }

    /// The run that the call is at work on.
    fn run(&self) -> Option<&Run> {
        let current = self.rows.runs.current.as_ref().filter(|_| self.ends.is_none());
        self.begins.as_ref().map(|begins| &begins.run).or(current)
    }

    /// The run's id, if it is one for workers.
    pub fn submitted_run(&self) -> Option<u64> {
        self.run().filter(|run| run.graph.is_some()).map(|run| run.id)
    }

    /// Whether it is a run of workers, and they have yet to decide that it goes on.
    pub fn waits_for_workers(&self) -> bool {
        let is_running = |run: &Run| matches!(run.state, RunState::Running { .. });
        self.run().is_some_and(|run| run.graph.is_some() && !is_running(run))
    }

    /// Only a run that was submitted, or adopted by a queue, has its events stored.
    pub fn keeps_events(&self) -> bool {
        self.hands_to.is_none() && self.run().is_some_and(|run| !run.is_direct())
    }

    /// Says whether it is the first that waits to be stored.
    pub fn log(&mut self, mut event: Value) -> bool {
        // One step can have the events of several segments.
        if let Some(segment @ 1..) = self.run().map(|run| run.segments.segment()) {
            event["leg"] = segment.into();
        }
        self.unsent.add(event, self.run().map(|run| run.id))
    }

    /// Goes on with the events of this step. Readers are told if a crash may have taken some.
    pub async fn resume_events(&mut self, step: u64, has_crashed: bool) -> Result<(), Error> {
        if !self.keeps_events() {
            return Ok(());
        }
        self.unsent.find_place(step, has_crashed).await?;
        if has_crashed {
            self.log(json!({ "type": "missed", "step": step }));
        }
        Ok(())
    }

    pub fn paused(&mut self, pause: &Pause, step: u64) {
        self.pause = Some(pause.clone());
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
        let steps = end..batch.records.iter().map(|(step, _)| step + 1).fold(end, u64::max);
        if let Some(left_behind) = self.rows.runs.current.as_ref().filter(|_| self.ends.is_some()) {
            self.unsent.send(&mut batch.rows, left_behind, end, now)?;
        }
        if let Some(status) = batch.status {
            let progress = self.progress(status);
            let is_refused = matches!(&progress, Progress::Stopped(error) if error.is_refusal());
            if self.run().is_none() && status != Status::Done && !is_refused {
                self.begins = self.if_none.take().map(|run| Beginning { run, keyed: None });
            }
            let report = Report {
                ends: self.ends.take(),
                begins: self.begins.take(),
                hands_to: self.hands_to.take(),
                steps: steps.clone(),
                progress,
                leaves: batch.release,
                is_claimed: self.is_claimed,
            };
            let (run, changes) = self.rows.apply(&report, now)?;
            let changes = changes.unwrap_or_default();
            self.rows.set_current(run, &changes);
            batch.rows.extend(changes);
            batch.rows.extend(std::mem::take(&mut self.conditions));
        }
        if !self.closed.is_empty() {
            let closing = CloseQuestions(std::mem::take(&mut self.closed));
            batch.rows.extend(self.rows.apply(&closing, now)?.1.unwrap_or_default());
        }
        let mut unsent = std::mem::take(&mut self.unsent);
        if let Some(run) = self.run() {
            unsent.send(&mut batch.rows, run, self.step.unwrap_or(end), now)?;
        }
        if !steps.is_empty() {
            unsent.begin_step(steps.end);
        }
        self.unsent = unsent;
        // A remote task can store events and questions before its version has stored a status.
        if let Some(spread) = self.secrets.take_if(|_| !batch.adds_nothing()) {
            batch.rows.add_secret_spread(&spread)?;
        }
        Ok(())
    }

    /// If the batch ends the thread's only request, a form of it to try first. That leaves the
    /// thread idle, where the batch makes it due.
    pub fn settled(&self, batch: &Batch, now: u64) -> Result<Option<Batch>, Error> {
        let is_last = batch.release && batch.status == Some(Status::Done);
        let Some(rows) = self.only_request.as_ref().filter(|_| is_last) else { return Ok(None) };
        Ok(rows.apply(&Settle, now)?.1.map(|changes| {
            let mut batch = batch.clone();
            batch.rows.drop_wake();
            batch.rows.extend(changes);
            batch
        }))
    }

    fn progress(&mut self, status: Status) -> Progress {
        match (self.error.take(), status) {
            (Some(error), _) => Progress::Stopped(error),
            (None, Status::Done) => Progress::Done,
            (None, Status::Paused) => {
                let (pause, deadline) = (self.pause.take(), self.deadline);
                let is_known = self.is_at_breakpoint && pause.is_some();
                Progress::Paused { pause, deadline, is_known }
            }
            (None, _) => Progress::Running,
        }
    }
}
