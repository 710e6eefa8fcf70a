//! Makes the record of each commit, and stores it.

use std::sync::Arc;

use super::blueprint::Blueprint;
use super::checkpoint::{Checkpoint, StoredAs};
use super::growth::Growth;
use super::plan::{Standing, encode_args};
use super::writer::StepWriter;
use crate::error::Error;
use crate::journal::attachment::named_in;
use crate::journal::record::{Base, Memories, Record, StepKind};
use crate::open_step::{RunId, RunOptions, StagedRecord};
use crate::schema::json::{sha256, weight};
use crate::schema::panics::lock;
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::step::{Machine, Position};
use crate::store::contract::{Batch, Status};

pub(crate) struct Recorder<S: State> {
    codec: Codec<S>,
    run: RunId,
    growth: Growth,
    stored_as: StoredAs,
    run_options: RunOptions,
    run_options_changed: bool,
    /// The earlier step that the next record follows.
    pub(super) from: Option<u64>,
    /// Whether the next record follows none.
    pub(super) from_root: bool,
    /// The digest of the thread's last record, if this call has stored or checked that.
    pub last_record: Option<String>,
}

impl<S: State> Recorder<S> {
    pub(super) fn new(codec: Codec<S>, run: RunId, checkpoint: &Checkpoint<S>) -> Self {
        let Checkpoint { growth, stored_as, run_options, .. } = checkpoint;
        let (growth, stored_as, run_options) = (growth.clone(), *stored_as, run_options.clone());
        Self {
            codec,
            run,
            growth,
            stored_as,
            run_options,
            run_options_changed: false,
            from: None,
            from_root: false,
            last_record: None,
        }
    }

    pub(super) fn change_run_options(&mut self, run_options: RunOptions) {
        (self.run_options, self.run_options_changed) = (run_options, true);
    }

    /// A gate that bars the run's caller bars whoever edits it too.
    pub fn note_editor(&mut self, by: &str, given: RunOptions) {
        let mut run_options = self.run_options.clone().amended(given);
        run_options.add_other(by);
        if run_options != self.run_options {
            self.change_run_options(run_options);
        }
    }

    pub fn run_options(&self) -> &RunOptions {
        &self.run_options
    }

    /// The parts of a checkpoint that the machine and this know.
    pub fn checkpoint(&self, machine: &Machine<S>) -> Checkpoint<S> {
        let (state, position, step) =
            (machine.state.clone(), machine.position.clone(), machine.step);
        let (growth, run_options, stored_as) =
            (self.growth.clone(), self.run_options.clone(), self.stored_as);
        let (names, announced, failures, spent, memories, memos) = Default::default();
        Checkpoint {
            state,
            position,
            step,
            names,
            announced,
            failures,
            run_options,
            spent,
            memories,
            memos,
            growth,
            stored_as,
            secrets: None,
        }
    }

    fn is_top(&self) -> bool {
        self.run == *RunId::TOP
    }

    /// The parts of a record that describe the thread before its step.
    pub fn begin(
        &mut self,
        graph: &Blueprint<S>,
        state: &S,
        position: &Position,
        writer: &StepWriter,
    ) -> Result<Record, Error> {
        let mut record = Record {
            at: writer.clock_and_rng.now(),
            from: self.from,
            from_root: self.from_root,
            ..Record::default()
        };
        let whole = if self.stored_as == StoredAs::OtherState {
            Some(self.codec.encode_state(state).map_err(|(field, why)| {
                Error::unstorable(format_args!("the value of `{field}`"), why)
            })?)
        } else if self.is_top() && self.growth.may_be_due() {
            let state = self.codec.encode_state(state).ok();
            let remembered = lock(&writer.memories)
                .values()
                .flat_map(|memory| memory.state.values())
                .map(weight)
                .sum();
            if self.growth.is_due(state.as_ref(), remembered) { state } else { None }
        } else {
            None
        };
        if let Some(state) = whole {
            let wiring = &graph.program.wiring;
            let name = |(field, node): (usize, _)| {
                (wiring.fields[field].name.clone(), wiring.name(node).into())
            };
            let writers = position.writers().map(name).collect();
            self.growth = Growth::new(&state, 0);
            let base = record.base.insert(Base { state, writers, ..Base::default() });
            if self.is_top() {
                base.spent = writer.open().spent_before.clone();
                base.memories = Memories::clone(&lock(&writer.memories));
            }
        }
        let is_base = record.base.is_some();
        let is_new_graph = self.stored_as != StoredAs::ThisGraph;
        record.graph = (is_base || is_new_graph).then(|| graph.sealed().0.clone());
        record.run_options = (self.is_top() && (is_base || self.run_options_changed))
            .then(|| self.run_options.clone());
        Ok(record)
    }

    /// Stores the record, and with it ends the open step. `status` is the thread's, if it changes.
    pub async fn store(
        &mut self,
        graph: &Blueprint<S>,
        writer: &Arc<StepWriter>,
        step: u64,
        record: &mut Record,
        status: Option<Status>,
    ) -> Result<(), Error> {
        if self.stored_as != StoredAs::ThisGraph {
            writer.open().add_graph(graph.sealed().clone());
        }
        if self.is_top() {
            let summary = writer.open().summary()?;
            (record.stops, record.spent) = (summary.stops, summary.spent);
            (record.uncommitted, record.calls) = (summary.uncommitted, writer.end_calls()?);
            let (bytes, release) = (self.seal(step, record)?, status == Some(Status::Done));
            if named_in(&bytes).next().is_some() {
                Box::pin(writer.check_attachments(record)).await?;
            }
            self.last_record = Some(sha256(&bytes));
            let (records, base) = (vec![(step, bytes)], record.base.as_ref().map(|_| step));
            writer.close_step(Batch { records, base, status, release, ..Batch::default() }).await?;
        } else {
            writer.open().commit_inner(&self.run, step, record)?;
            writer.flush().await?;
        }
        self.caught_up();
        Ok(())
    }

    /// Stores that the thread goes back to the checkpoint, which then follows that record.
    pub(super) async fn fork(
        &mut self,
        graph: &Blueprint<S>,
        writer: &Arc<StepWriter>,
        checkpoint: &mut Checkpoint<S>,
    ) -> Result<(), Error> {
        let mut record = self.marker(StepKind::Fork, graph, writer, checkpoint)?;
        self.store(graph, writer, checkpoint.step, &mut record, Some(Status::Running)).await?;
        checkpoint.step += 1;
        Ok(())
    }

    /// Stages the record with which this graph takes the checkpoint on. The open step stays open.
    pub(super) fn migrate(
        &mut self,
        graph: &Blueprint<S>,
        writer: &StepWriter,
        checkpoint: &mut Checkpoint<S>,
    ) -> Result<(), Error> {
        let mut record = self.marker(StepKind::Migration, graph, writer, checkpoint)?;
        record.next.planned = Some(checkpoint.names.planned);
        let (step, is_base) = (checkpoint.step, record.base.is_some());
        let staged = if self.is_top() {
            Some(StagedRecord { step, bytes: self.seal(step, &record)?, is_base })
        } else {
            writer.open().stage_inner(&self.run, step, &record)?;
            None
        };
        writer.open().stage_migration(staged, graph.sealed().clone());
        self.caught_up();
        checkpoint.step += 1;
        Ok(())
    }

    /// A record that writes nothing, and plans what was planned.
    fn marker(
        &mut self,
        kind: StepKind,
        graph: &Blueprint<S>,
        writer: &StepWriter,
        checkpoint: &Checkpoint<S>,
    ) -> Result<Record, Error> {
        let Checkpoint { state, position, step, names, announced, failures, .. } = checkpoint;
        let standing = Standing { position, failures: failures.clone(), names };
        let wiring = &graph.program.wiring;
        let mut next = standing.into_plan(wiring, encode_args(&graph.program, position, *step)?);
        next.announce(wiring.names(announced.iter().copied()));
        Ok(Record { kind, next, ..self.begin(graph, state, position, writer)? })
    }

    fn seal(&mut self, step: u64, record: &Record) -> Result<Vec<u8>, Error> {
        let bytes = record.seal(step)?;
        self.growth.add(if record.base.is_some() { 0 } else { bytes.len() }, &record.effects);
        Ok(bytes)
    }

    fn caught_up(&mut self) {
        (self.stored_as, self.run_options_changed, self.from) = (StoredAs::ThisGraph, false, None);
        self.from_root = false;
    }
}
