//! A commit that is also stored, or streamed, or both.

use std::any::Any;

use serde_json::Value;

use super::driver::{Driver, Next};
use crate::error::Error;
use crate::exec::event::EventKind;
use crate::journal::now;
use crate::journal::record::{Base, Plan, Record, StepKind, WaitingJoin};
use crate::journal::store::{Batch, Status};
use crate::open_step::notes::{RECORD, STOPS};
use crate::schema::author::Author;
use crate::schema::name::{END, START};
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::session::growth::Growth;
use crate::step::{Program, StepLog};
use crate::wiring::NodeId;

/// Whose writes a commit takes.
pub(crate) enum Origin {
    Input,
    Step,
    Edit { node: NodeId, by: String },
}

pub(crate) struct Recording<S: State> {
    pub codec: Codec<S>,
    pub growth: Growth,
    /// What the next record must hold beyond its own step: the whole state, the graph, the run's
    /// terms, and the earlier step that it follows.
    pub rebase: bool,
    pub new_graph: bool,
    pub new_terms: bool,
    pub from: Option<u64>,
    /// Whether this call has changed the thread. A call that is refused before that leaves no trace.
    pub begun: bool,
}

impl<S: State> Recording<S> {
    /// For a run with no records yet.
    pub fn new(codec: Codec<S>) -> Self {
        Self {
            codec,
            growth: Growth::default(),
            rebase: true,
            new_graph: true,
            new_terms: true,
            from: None,
            begun: false,
        }
    }
}

impl<S> Program<S> {
    pub fn encode_arg(&self, step: u64, worker: NodeId, arg: &dyn Any) -> Result<Value, Error> {
        let json = self.args[worker]
            .map_or_else(|| Err("that node takes no argument".into()), |of| (of.encode)(arg));
        json.map_err(|why| {
            Error::unstorable(
                format_args!("step {step}: a Send to `{}`", self.wiring.name(worker)),
                why,
            )
        })
    }
}

impl<S: State> Driver<S> {
    /// The outer error is the commit's. The inner one is why the run cannot go on after it.
    pub async fn commit_recorded(&mut self, origin: Origin) -> Result<Result<Next, Error>, Error> {
        let (step, stored) = (self.machine.step, self.scope.shared().lease().is_some());
        let Some(codec) = self.recording.as_ref().map(|recording| recording.codec) else {
            return self.apply(&origin, None).map(|pause| self.decide(pause));
        };
        let mut record = if stored { self.begin_record()? } else { Record::default() };
        (record.kind, record.tasks, record.by) = match &origin {
            Origin::Input => (StepKind::Input, vec![Author::new(START, None)], None),
            Origin::Step => (StepKind::Step, self.pending(), None),
            Origin::Edit { node, by } => (
                StepKind::Edit,
                vec![Author::new(self.scope.wiring.name(*node), None)],
                Some(by.clone()),
            ),
        };
        let mut log = StepLog::new(codec, stored);
        let pause = self.apply(&origin, Some(&mut log)).inspect_err(|_| self.save_results())?;
        (record.effects, record.routes) = (log.effects, log.routes);

        let next = match origin {
            Origin::Edit { .. } if self.plan(step)?.is_finished() => Ok(Next::Done),
            Origin::Edit { .. } => Ok(Next::Paused),
            _ => self.decide(pause),
        };
        if stored {
            record.next = self.plan(step)?;
            self.write_record(step, &mut record, next.as_ref().ok().copied()).await?;
        }
        if self.scope.shared().settings.events.is_some() {
            self.publish(step, record).await;
        }
        Ok(next)
    }

    /// Stores a step that writes nothing: a fork, or a migration that keeps the open step.
    pub async fn record_marker(&mut self, kind: StepKind) -> Result<(), Error> {
        let step = self.machine.step;
        let mut record = Record { kind, ..self.begin_record()? };
        record.next = self.plan(step)?;
        if kind == StepKind::Migration {
            record.next.planned = Some(self.planned);
        } else {
            self.planned = step;
        }
        self.machine.step += 1;
        self.write_record(step, &mut record, Some(Next::Step)).await
    }

    /// The parts of a record that describe the thread before its step.
    fn begin_record(&mut self) -> Result<Record, Error> {
        let (shared, wiring) = (self.scope.shared(), &self.scope.wiring);
        let mut record = Record { at: now(), ..Record::default() };
        let Some(recording) = &mut self.recording else { return Ok(record) };
        let is_top = self.scope.nest().is_none();
        let encode = || recording.codec.encode_state(&self.machine.state);
        let state = if recording.rebase {
            Some(encode().map_err(|(field, why)| {
                Error::unstorable(format_args!("the value of `{field}`"), why)
            })?)
        } else if is_top && recording.growth.may_be_due() {
            let state = encode().ok();
            if recording.growth.is_due(state.as_ref()) { state } else { None }
        } else {
            None
        };
        if let Some(state) = state {
            let writers = self.machine.position.writers();
            let writers = writers
                .map(|(field, node)| (wiring.fields[field].name.clone(), wiring.name(node).into()))
                .collect();
            let spent = if is_top { shared.purse().committed.clone() } else { Default::default() };
            recording.growth = Growth::new(&state, 0);
            record.base = Some(Base { state, writers, spent });
        }
        let whole = record.base.is_some();
        record.graph = (whole || recording.new_graph).then(|| self.graph.sealed().0.clone());
        record.terms = (is_top && (whole || recording.new_terms)).then(|| shared.terms().clone());
        record.from = recording.from;
        Ok(record)
    }

    fn plan(&self, step: u64) -> Result<Plan, Error> {
        let (wiring, position) = (&self.scope.wiring, &self.machine.position);
        let args = position.tasks.iter().filter_map(|task| {
            Some(self.graph.program.encode_arg(step, task.node, position.arg(task)?))
        });
        let joins = position.arrivals.waiting(wiring).map(|(join, arrived)| WaitingJoin {
            to: join.target.map_or(END, |target| wiring.name(target)).into(),
            from: wiring.names(join.sources.iter().copied()),
            arrived: wiring.names(arrived),
        });
        let announced = self
            .announced
            .iter()
            .copied()
            .filter(|&node| position.tasks.iter().any(|task| task.node == node));
        Ok(Plan {
            tasks: self.pending(),
            args: args.collect::<Result<_, _>>()?,
            held: wiring.names(position.held.iter().copied()),
            joins: joins.collect(),
            announced: wiring.names(announced),
            failures: self.scope.live().failures.clone(),
            planned: None,
        })
    }

    /// `next` is `None` if the run cannot go on.
    async fn write_record(
        &mut self,
        step: u64,
        record: &mut Record,
        next: Option<Next>,
    ) -> Result<(), Error> {
        let (shared, ledger) = (self.scope.shared(), self.scope.shared().ledger());
        let Some(recording) = &mut self.recording else { return Ok(()) };
        if recording.new_graph {
            ledger.book().unsent_graphs.push(self.graph.sealed().clone());
        }
        if let Some(nest) = self.scope.nest() {
            ledger.put(&format!("{}{RECORD}{step:010}", nest.prefix), record)?;
            ledger.flush().await?;
        } else {
            let close_step = record.kind != StepKind::Migration;
            if close_step {
                record.stops = ledger.get(STOPS)?.unwrap_or_default();
                let purse = &mut *shared.purse();
                record.spent = std::mem::take(&mut purse.open_step);
                purse.committed.add_all(&record.spent);
            }
            let bytes = record.seal(step)?;
            recording
                .growth
                .add(if record.base.is_some() { 0 } else { bytes.len() }, &record.effects);
            let status = match next {
                Some(Next::Done) => Some(Status::Done),
                Some(Next::Paused) => Some(Status::Paused),
                _ => (record.kind != StepKind::Step).then_some(Status::Running),
            };
            let (records, base) = (vec![(step, bytes)], record.base.as_ref().map(|_| step));
            let release = next == Some(Next::Done);
            ledger
                .write(Batch { records, base, close_step, status, release, ..Batch::default() })
                .await?;
        }
        (recording.rebase, recording.new_graph, recording.new_terms) = (false, false, false);
        (recording.from, recording.begun) = (None, true);
        Ok(())
    }

    async fn publish(&self, step: u64, record: Record) {
        for effect in record.effects {
            self.scope
                .emit(step, || {
                    if effect.dropped {
                        EventKind::Dropped(effect)
                    } else {
                        EventKind::Write(effect)
                    }
                })
                .await;
        }
        for route in record.routes {
            self.scope.emit(step, || EventKind::Routed(route)).await;
        }
        self.scope.emit(step, || EventKind::StepCommitted { next: self.pending() }).await;
    }
}
