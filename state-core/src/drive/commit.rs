//! A commit that is also stored, or streamed, or both.

use std::collections::BTreeMap;

use super::brakes::Next;
use super::driver::{Driver, Logging, Origin};
use crate::error::Error;
use crate::exec::event::EventKind;
use crate::journal::record::{Record, StepKind};
use crate::open_step::Breakpoint;
use crate::schema::author::Author;
use crate::schema::name::START;
use crate::schema::panics::guarded;
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::session::plan::Standing;
use crate::step::StepLog;
use crate::store::contract::Status;

impl<S: State> Driver<S> {
    /// The outer error is the commit's. The inner one is why the run cannot go on after it.
    pub(super) async fn commit_logged(
        &mut self,
        origin: Origin,
    ) -> Result<Result<Next, Error>, Error> {
        let step = self.machine.step;
        let applied = guarded(|| Ok(self.apply_logged(&origin)));
        let applied = applied.unwrap_or_else(|message| Err(Error::Panicked { message }));
        // The tasks have finished, whatever the commit makes of their results.
        let (mut record, pause) = applied.inspect_err(|_| self.save_results())?;
        let next = match origin {
            Origin::Edit { .. } if record.next.is_finished() => Ok(Next::Done),
            Origin::Edit { .. } => Ok(Next::Paused),
            _ => self.decide(pause),
        };
        if matches!(next, Ok(Next::Paused)) {
            self.reach_breakpoint()?;
        }
        if let Some(Logging { recorder: Some(recorder), .. }) = self.logging.as_deref_mut() {
            let wiring = &self.scope.wiring;
            record.next.announce(wiring.names(self.brakes.announced.iter().copied()));
            let status = match next {
                Ok(Next::Done) => Some(Status::Done),
                Ok(Next::Paused) => Some(Status::Paused),
                _ => (record.kind != StepKind::Step).then_some(Status::Running),
            };
            let writer = self.scope.shared().writer();
            recorder.store(&self.graph.blueprint, writer, step, &mut record, status).await?;
        }
        if self.scope.shared().steps_are_heard() {
            for kind in EventKind::of_commit(record.effects, record.routes, self.pending()) {
                self.scope.emit(step, || kind).await;
            }
        }
        Ok(next)
    }

    /// With no record to make, nothing here waits. The next step's first event waits for room.
    #[inline(never)]
    pub(super) fn commit_streamed(
        &mut self,
        origin: &Origin,
        codec: Codec<S>,
    ) -> Result<Next, Error> {
        let (step, mut log) = (self.machine.step, StepLog::new(codec, false));
        let applied = guarded(|| Ok(self.apply(origin, Some(&mut log))));
        let pause = applied.unwrap_or_else(|message| Err(Error::Panicked { message }))?;
        let next = self.decide(pause);
        if matches!(next, Ok(Next::Paused)) {
            self.reach_breakpoint()?;
        }
        EventKind::of_commit(log.effects, log.routes, self.pending())
            .for_each(|kind| self.scope.emit_at_once(step, || kind));
        next
    }

    /// Commits in memory, and makes the record.
    fn apply_logged(&mut self, origin: &Origin) -> Result<(Record, bool), Error> {
        if !self.results.fresh.failures.is_empty() {
            // The open step closes what a task that is given up had asked, and keeps what it did.
            self.save_results();
            self.results.take_error()?;
        }
        let (mut record, mut log) = (Record::default(), None);
        if let Some(Logging { codec, recorder }) = self.logging.as_deref_mut() {
            log = Some(StepLog::new(*codec, recorder.is_some()));
            if let Some(recorder) = recorder {
                let (machine, writer) = (&self.machine, self.scope.shared().writer());
                record = recorder.begin(
                    &self.graph.blueprint,
                    &machine.state,
                    &machine.position,
                    writer,
                )?;
            }
        }
        (record.kind, record.tasks, record.by) = match origin {
            Origin::Input => (StepKind::Input, vec![Author::new(START, None)], None),
            Origin::Step => (StepKind::Step, self.pending(), None),
            Origin::Edit { node, by } => {
                let task = Author::new(self.scope.wiring.name(*node), None);
                (StepKind::Edit, vec![task], Some(by.clone()))
            }
        };
        if matches!(origin, Origin::Step) && self.scope.wiring.declares_reads {
            record.reads = self.read_sets();
        }
        let pause = self.apply(origin, log.as_mut())?;
        let Some(log) = log else { return Ok((record, pause)) };
        (record.effects, record.routes) = (log.effects, log.routes);
        if let Some(naming) = self.naming.as_ref().filter(|_| log.strict) {
            let (position, failures) = (&self.machine.position, self.scope.live().failures.clone());
            let standing = Standing { position, failures, names: &naming.names };
            record.next = standing.into_plan(&self.scope.wiring, log.args);
        }
        Ok((record, pause))
    }

    /// Those that the pending nodes declare. A result that was saved before a deploy may have
    /// rested on other fields, so it gets none.
    fn read_sets(&self) -> BTreeMap<String, Vec<String>> {
        let wiring = &self.scope.wiring;
        let was_deployed_over = self.planned().saturating_add(1) < self.machine.step;
        let tasks = self.machine.position.tasks.iter().enumerate();
        let tasks = tasks.filter(|(index, _)| !(was_deployed_over && self.skipped.has(*index)));
        let nodes = tasks.map(|(_, task)| &wiring.nodes[task.node]);
        let declared = nodes.filter(|node| !node.worker || node.tools_read).filter_map(|node| {
            let fields = node.reads.as_ref()?.iter().map(|field| wiring.fields[field].name.clone());
            Some((node.name.clone(), fields.collect()))
        });
        declared.collect()
    }

    /// In a subgraph, has the callers wait at the breakpoint before the pending tasks.
    pub(super) fn reach_breakpoint(&self) -> Result<(), Error> {
        let Some(nest) = self.scope.nest() else { return Ok(()) };
        let (callers, calls) = (nest.callers.clone(), nest.calls.clone());
        let breakpoint = Breakpoint { callers, calls, next: self.pending() };
        let writer = self.scope.shared().writer();
        let awaited = writer.open().reach_breakpoint(&nest.run, self.planned(), breakpoint)?;
        nest.caller.wait_for(&nest.call, &awaited);
        Ok(())
    }
}
