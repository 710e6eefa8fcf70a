//! The commit: check, route, apply, advance. All of it happens, or none.

use std::sync::Arc;

use super::checks::{Checks, require_fields};
use super::log::{Route, StepLog};
use super::position::{Position, Task};
use super::rights::check;
use super::rounds::Rounds;
use super::route::Routed;
use super::{Machine, Program};
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::effect::Change;
use crate::schema::manifest::Merge;
use crate::schema::rules::{Fault, Memos, Merging, MetaWrite};
use crate::schema::state::State;
use crate::schema::writes::{Output, Write, of_task};
use crate::wiring::{INPUT, NodeId, Wiring};

/// Applies writes in another order than that of their tasks.
pub(crate) struct WriteOrder {
    /// Gives each of so many tasks its turn.
    pub turns: Box<dyn Fn(usize) -> Vec<usize> + Send + Sync>,
    /// Whether it is for the subgraphs, or for the graph that calls them.
    pub in_subgraphs: bool,
}

/// What a commit needs from its driver.
pub(crate) struct Commit<'a, S: State> {
    pub program: &'a Program<S>,
    /// Text that is this run's alone, for the ids of messages.
    pub seed: &'a (dyn Fn() -> String + Sync),
    pub log: Option<&'a mut StepLog<S>>,
    pub order: Option<&'a WriteOrder>,
}

pub(super) enum Undo<S: State> {
    Op(S::Undo),
    /// The field's old value, in an otherwise default state.
    Reset(usize, Box<S>),
}

impl<S: State> Machine<S> {
    /// Begins a run: applies its input as `START`'s writes, and follows `START`'s links.
    pub fn start(&mut self, input: &mut Output<S>, commit: Commit<'_, S>) -> Result<(), Error> {
        if const { S::MANIFEST.has_required() } {
            require_fields(&input.writes, self.step)?;
        }
        self.position.clear();
        self.position.tasks.push(Task::of(INPUT));
        self.begins_run = true;
        self.commit(input, commit)
    }

    /// Commits `writes` as if `node` alone had run. Pending tasks are dropped, except those that a
    /// full join or a hold had let go.
    pub fn edit(
        &mut self,
        node: NodeId,
        writes: &mut Output<S>,
        commit: Commit<'_, S>,
    ) -> Result<(), Error> {
        let wiring = &*commit.program.wiring;
        // On a thread with nothing to do, such an edit starts the graph as an input does.
        if node == INPUT && self.position.tasks.is_empty() {
            require_fields(&writes.writes, self.step)?;
        }
        let pending = std::mem::replace(&mut self.position.tasks, vec![Task::of(node)]);
        let stays = |task: &&Task| {
            let spec = &wiring.nodes[task.node];
            let joined =
                spec.joins.iter().any(|&join| self.position.arrivals.is_full(wiring, join));
            task.node != node && (joined || spec.hold.is_some())
        };
        let kept: Vec<NodeId> = pending.iter().filter(stays).map(|task| task.node).collect();
        self.position.held.retain(|&held| held != node);
        let late = self.position.late_after_edit(wiring, node, &kept);
        self.commit(writes, commit)?;
        for (field, node) in late.into_iter().filter(|late| !self.routed.triggers.contains(&late.1))
        {
            self.position.late_mut(wiring, field).insert(node, None);
        }
        // The commit has already planned or held any of them that the edit triggers.
        self.position.plan_again(&kept, &self.routed.triggers);
        Ok(())
    }

    /// Commits the results of `position.tasks`. With a log, `output` is left whole to be saved.
    pub fn commit(&mut self, output: &mut Output<S>, commit: Commit<'_, S>) -> Result<(), Error> {
        if self.position.tasks.len() > 1 {
            output.sort();
        }
        // A task that an edit stands in for has no Send, and its editor gets the error.
        if !commit.program.recoveries.is_empty()
            && self.position.tasks.iter().any(|task| task.send.is_some())
        {
            self.recover(output, commit.program);
        }
        let wiring = &*commit.program.wiring;
        let Self { state, position, step, memos, undo, routed, begins_run } = self;
        let begins_run = const { S::MANIFEST.has_per_run() } && std::mem::take(begins_run);
        check(wiring, position, &output.writes, *step)?;
        routed.clear();

        let mut pass = Pass {
            wiring,
            commit,
            position,
            step: *step,
            memos,
            undo,
            routed,
            plain: Vec::new(),
            removes_items: false,
        };
        if let Err(error) = pass.run(state, output, begins_run) {
            pass.roll_back(state);
            return Err(error);
        }
        for (field, node) in
            pass.plain.into_iter().filter(|_| const { S::MANIFEST.uses(Merge::Plain) })
        {
            position.set_writer(wiring, field, node);
        }
        undo.clear();
        if const { S::MANIFEST.uses(Merge::Reports) } {
            position.advance_rounds(wiring, routed);
        } else {
            position.advance(wiring, routed);
        }
        *step += 1;
        Ok(())
    }

    /// Says whether the writes would be refused, and leaves all as it was.
    pub(super) fn try_out(
        &mut self,
        output: &mut Output<S>,
        commit: Commit<'_, S>,
    ) -> Result<(), Error> {
        let (wiring, Self { state, position, step, memos, undo, routed, .. }) =
            (&*commit.program.wiring, self);
        check(wiring, position, &output.writes, *step)?;
        let (step, plain) = (*step, Vec::new());
        let mut pass = Pass {
            wiring,
            commit,
            position,
            step,
            memos,
            undo,
            routed,
            plain,
            removes_items: false,
        };
        let checks =
            const { S::MANIFEST.has_checks() }.then(|| Checks::before(&**state, &output.writes));
        let tried = pass.apply_all(state, output).and_then(|()| pass.run_checks(checks, state));
        pass.roll_back(state);
        tried
    }
}

/// A commit in progress. Until it ends, `undo` can restore the state.
pub(super) struct Pass<'a, 'b, S: State> {
    pub wiring: &'a Wiring,
    commit: Commit<'b, S>,
    pub position: &'a Position,
    pub step: u64,
    memos: &'a mut Memos,
    undo: &'a mut Vec<Undo<S>>,
    pub routed: &'a mut Routed,
    /// Plain fields that get their writer for the run.
    plain: Vec<(usize, NodeId)>,
    /// See [`Merging::removes_items`].
    removes_items: bool,
}

impl<S: State> Pass<'_, '_, S> {
    #[inline]
    fn run(
        &mut self,
        state: &mut Arc<S>,
        output: &mut Output<S>,
        begins_run: bool,
    ) -> Result<(), Error> {
        let tasks = &self.position.tasks;
        let mut rounds = Vec::new();
        if let Some(log) = &self.commit.log {
            log.reload(&mut output.writes);
        }
        self.check_rounds(output)?;
        if begins_run {
            self.forget_last_run(Arc::make_mut(state))?;
        }
        let checks =
            const { S::MANIFEST.has_checks() }.then(|| Checks::before(&**state, &output.writes));
        if let [only] = &tasks[..] {
            if const { S::MANIFEST.uses(Merge::Reports) } && only.node == INPUT {
                self.open_first_rounds(Arc::make_mut(state))?;
            }
            // With no siblings to hide from its router, the writes are applied once, before it.
            self.apply_all(state, output)?;
            self.run_checks(checks, state)?;
            self.route(state, 0, output, &mut rounds)?;
        } else {
            for task in 0..tasks.len() {
                self.route_on_own_writes(state, task, output, &mut rounds)?;
            }
            self.apply_all(state, output)?;
            self.run_checks(checks, state)?;
        }
        for (field, task, expected) in
            rounds.into_iter().filter(|_| const { S::MANIFEST.uses(Merge::Reports) })
        {
            self.meta_write(Arc::make_mut(state), task, field, MetaWrite::Round(Some(expected)))?;
        }
        if self.commit.log.is_some() { self.finish_log(state) } else { Ok(()) }
    }

    #[inline(always)]
    fn run_checks(&self, checks: Option<Checks<S>>, state: &S) -> Result<(), Error> {
        checks.map_or(Ok(()), |checks| checks.run(state, self.wiring, self.position, self.step))
    }

    /// Returns the `per_run` fields to their defaults, as writes of the input.
    fn forget_last_run(&mut self, state: &mut S) -> Result<(), Error> {
        let fields = S::MANIFEST.fields.iter().enumerate().filter(|(_, field)| field.per_run);
        fields
            .into_iter()
            .try_for_each(|(field, _)| self.apply_and_log(state, 0, &Write::Reset(field)))
    }

    /// A Send that cannot be stored fails the commit here, while it can still be undone.
    fn finish_log(&mut self, state: &mut Arc<S>) -> Result<(), Error> {
        let Some(log) = &mut self.commit.log else { return Ok(()) };
        let sends = self.routed.sends.iter().filter(|_| log.strict);
        let args = sends.filter_map(|task| {
            Some(self.commit.program.encode_arg(self.step, task.node, task.arg(&self.routed.args)?))
        });
        log.args = args.collect::<Result<_, _>>()?;
        if log.strict {
            self.routed.reload_args(self.commit.program, &log.args);
        }
        log.add_totals(self.step, state)
    }

    fn roll_back(&mut self, state: &mut Arc<S>) {
        let state = Arc::make_mut(state);
        while let Some(undo) = self.undo.pop() {
            match undo {
                Undo::Op(undo) => state.__undo(undo, self.memos, 0),
                Undo::Reset(field, mut before) => {
                    state.__swap(&mut before, field);
                    self.memos.forget(field);
                }
            }
        }
    }

    fn author(&self, task: usize) -> Author {
        self.position.tasks[task].author(self.wiring)
    }

    #[inline(always)]
    fn apply_all(&mut self, state: &mut Arc<S>, output: &mut Output<S>) -> Result<(), Error> {
        if output.writes.is_empty() && output.failures.is_empty() {
            return Ok(());
        }
        // A snapshot that someone still holds costs one clone here, and is never waited for.
        let state = Arc::make_mut(state);
        self.memos.pass += 1;
        if let Some(order) = self.commit.order {
            let turns = (order.turns)(self.position.tasks.len());
            output.writes.sort_by_key(|(task, _)| turns[*task]);
        }
        if const { S::MANIFEST.uses(Merge::Union) } && self.position.tasks.len() > 1 {
            let removes = |write: &Write<S>| matches!(write, Write::Op(op) if S::__removes(op));
            self.removes_items = output.writes.iter().any(|(_, write)| removes(write));
        }
        if const { S::MANIFEST.uses(Merge::LastWriteWins) } {
            self.warn_of_drops(&output.writes);
        }
        if self.commit.log.is_some() {
            output
                .writes
                .iter()
                .try_for_each(|(task, write)| self.apply_and_log(state, *task, write))?;
        } else {
            // Popping costs less than draining does, for the few writes that most steps have.
            output.writes.reverse();
            while let Some((task, write)) = output.writes.pop() {
                self.apply(state, task, write)?;
            }
        }
        for (task, reason) in
            output.failures.iter().filter(|_| const { S::MANIFEST.uses(Merge::Reports) })
        {
            for field in self.failure_reports(*task) {
                self.meta_write(state, *task, field, MetaWrite::Failed(reason.clone()))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn apply(&mut self, state: &mut S, task: usize, write: Write<S>) -> Result<(), Error> {
        let (field, writer) = (write.field(), &self.position.tasks[task]);
        let node = &writer.node;
        let op = match write {
            Write::Op(op) => op,
            Write::Reset(_) => {
                let mut before = Box::<S>::default();
                state.__swap(&mut before, field);
                self.memos.forget(field);
                self.undo.push(Undo::Reset(field, before));
                return Ok(());
            }
        };
        if const { S::MANIFEST.uses(Merge::Plain) }
            && S::MANIFEST.fields[field].merge == Merge::Plain
            && *node != INPUT
        {
            self.plain.push((field, *node));
        }
        let (seed, step) = (self.commit.seed, self.step);
        let mut merging = Merging {
            memos: self.memos,
            field,
            task,
            node: self.wiring.name(*node),
            item: writer.item(),
            is_late: const { S::MANIFEST.uses(Merge::Reports) }
                && self.position.is_late(field, writer),
            contested: self.position.tasks.len() > 1,
            removes_items: self.removes_items,
            id_prefix: &|| format!("{}-{step}", seed()),
        };
        let undo =
            state.__apply(op, &mut merging).map_err(|fault| self.refusal(task, field, *fault))?;
        self.undo.push(Undo::Op(undo));
        Ok(())
    }

    fn apply_and_log(&mut self, state: &mut S, task: usize, write: &Write<S>) -> Result<(), Error> {
        self.apply(state, task, write.clone())?;
        let by = self.author(task);
        let Some(log) = &mut self.commit.log else { return Ok(()) };
        let change = match (write, self.undo.last()) {
            (Write::Op(op), Some(Undo::Op(undo))) => (log.codec.change)(state, op, undo),
            _ => log.reload_field(state, write.field()).map(Change::Reset),
        };
        log.add(self.step, write.field(), by, change)
    }

    pub fn meta_write(
        &mut self,
        state: &mut S,
        task: usize,
        field: usize,
        meta: MetaWrite,
    ) -> Result<(), Error> {
        S::__meta_write(field, meta)
            .map_or(Ok(()), |op| self.apply_and_log(state, task, &Write::Op(op)))
    }

    fn refusal(&self, task: usize, field: usize, fault: Fault) -> Error {
        let is_chat = self.wiring.fields[field].merge == Merge::Messages;
        // An error goes to whoever runs the graph, and a key can say as much as a value.
        let is_private = self.wiring.fields[field].readers.is_some();
        let shown = |key: String| if is_private { "(private)".into() } else { key };
        let (step, field, writer) =
            (self.step, self.wiring.fields[field].name.clone(), self.author(task));
        match fault {
            Fault::SameKey { key, first } => Error::KeyConflict {
                step,
                field,
                key: shown(key),
                writers: vec![self.author(first), writer],
            },
            Fault::Stale { key } => Error::StaleWrite { step, field, key: shown(key), writer },
            Fault::NoSuchId(id) => {
                let (noun, id) =
                    (if is_chat { "message" } else { "item" }, shown(format!("{id:?}")));
                let reason = format!("no {noun} has the id {id}");
                Error::Reducer { step, field, writer, reason }
            }
            Fault::Refused(reason) => Error::Reducer { step, field, writer, reason },
        }
    }

    fn warn_of_drops(&self, writes: &[(usize, Write<S>)]) {
        let mut last = std::collections::BTreeMap::new();
        for (task, write) in writes {
            let field = &S::MANIFEST.fields[write.field()];
            if field.merge == Merge::LastWriteWins
                && let Some(dropped) = last.insert(field.name, *task)
            {
                let (step, dropped, by) = (self.step, self.author(dropped), self.author(*task));
                tracing::warn!(step, field = field.name, %dropped, %by, "last_write_wins dropped a write");
            }
        }
    }

    /// Shows a parallel task's routers the starting state with its own writes, then restores it.
    #[inline]
    fn route_on_own_writes(
        &mut self,
        state: &mut Arc<S>,
        task: usize,
        output: &Output<S>,
        rounds: &mut Rounds,
    ) -> Result<(), Error> {
        let node = &self.wiring.nodes[self.position.tasks[task].node];
        if !node.has_routers {
            return self.route(state, task, output, rounds);
        }
        self.memos.pass += 1;
        // To take back a write to a `with` field costs a copy of it, so what is not read is left out.
        of_task(&output.writes, task)
            .iter()
            .filter(|(_, write)| node.router_reads.as_ref().is_none_or(|r| r.has(write.field())))
            .try_for_each(|(_, write)| self.apply(Arc::make_mut(state), task, write.clone()))?;
        self.route(state, task, output, rounds)?;
        self.roll_back(state);
        Ok(())
    }

    #[inline(always)]
    fn route(
        &mut self,
        state: &Arc<S>,
        task: usize,
        output: &Output<S>,
        rounds: &mut Rounds,
    ) -> Result<(), Error> {
        let node = &self.wiring.nodes[self.position.tasks[task].node];
        let decides = node.goto.is_some() || !node.routers.is_empty() || !node.opens.is_empty();
        if decides || !output.gotos.is_empty() || !output.failures.is_empty() {
            self.decide(state, task, output, rounds)?;
        } else {
            self.routed.follow_edges(&node.edges);
        }
        if const { S::MANIFEST.uses(Merge::Reports) } {
            self.routed.ends.push((self.routed.triggers.len(), self.routed.sends.len()));
        }
        Ok(())
    }

    fn decide(
        &mut self,
        state: &Arc<S>,
        task: usize,
        output: &Output<S>,
        rounds: &mut Rounds,
    ) -> Result<(), Error> {
        let id = self.position.tasks[task].node;
        let node = &self.wiring.nodes[id];
        let failure = of_task(&output.failures, task).first().map(|(_, reason)| reason);
        let (triggers, sends) = (self.routed.triggers.len(), self.routed.sends.len());
        let fallback = node.fallback.filter(|_| failure.is_some());
        if let Some(fallback) = fallback {
            self.routed.triggers.push(fallback);
            self.routed.diverted.push(task);
        } else if let Err(reason) =
            self.routed.follow(self.commit.program, id, of_task(&output.gotos, task), state)
        {
            return Err(Error::Route { step: self.step, from: self.author(task), reason });
        }
        if const { S::MANIFEST.uses(Merge::Reports) } && !node.opens.is_empty() {
            self.expect_reports(task, triggers, sends, rounds);
        }
        if self.commit.log.is_some()
            && (failure.is_some() || node.goto.is_some() || !node.routers.is_empty())
        {
            let fixed = if fallback.is_some() { 0 } else { node.edges.len() };
            self.log_route(task, triggers + fixed, sends, failure);
        }
        Ok(())
    }

    /// Logs what a task chose, which is in `routed` from these offsets on.
    fn log_route(&mut self, task: usize, triggers: usize, sends: usize, failure: Option<&String>) {
        let nodes = self.routed.triggers[triggers..].iter().map(|&node| Task::of(node));
        let to = nodes.chain(self.routed.sends[sends..].iter().copied());
        let route = Route {
            from: self.author(task),
            to: to.map(|task| task.author(self.wiring)).collect(),
            failure: failure.cloned(),
        };
        if let Some(log) = &mut self.commit.log {
            log.routes.push(route);
        }
    }
}
