//! Where a run stands: its next tasks, and what waits at joins and holds.

use std::any::Any;

use super::arrivals::Arrivals;
use super::late::Late;
use super::route::Routed;
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::goto::Args;
use crate::schema::name::END;
use crate::wiring::{Hold, NodeId, Wiring};

/// Small and `Copy`, since a fan-out makes many.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub node: NodeId,
    pub send: Option<Sent>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sent {
    /// Its place among the step's Sends to this worker.
    pub item: u32,
    /// Where its argument is in `Position::args`.
    pub batch: u32,
    pub index: u32,
}

impl Task {
    #[inline]
    pub fn of(node: NodeId) -> Self {
        Self { node, send: None }
    }

    #[inline]
    pub fn item(&self) -> Option<usize> {
        self.send.map(|sent| sent.item as usize)
    }

    #[inline]
    pub(super) fn arg<'a>(&self, batches: &'a [Args]) -> Option<&'a dyn Any> {
        self.send.and_then(|sent| batches.get(sent.batch as usize)?.arg(sent.index as usize))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Position {
    /// The next step's tasks, in task order.
    pub tasks: Vec<Task>,
    args: Vec<Args>,
    /// Deferred nodes and collectors that are triggered and wait, in ascending order.
    pub held: Vec<NodeId>,
    pub arrivals: Arrivals,
    /// By field. Empty unless a field of reports has an opener.
    pub late: Vec<Late>,
    /// By field. Empty until a plain field is written or a step has several writes.
    pub(super) fields: Vec<FieldUse>,
    /// Counts the checks, so that `fields` need not be wiped between them.
    pub(super) checks: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FieldUse {
    /// The node that has written this plain field in this run, or `INPUT` for none.
    pub writer: NodeId,
    /// The last check that saw a write to the field, the task of its first, and if one was a reset.
    pub pass: u64,
    pub task: usize,
    pub reset: bool,
}

impl Position {
    /// Forgets everything, as a new run does.
    #[inline]
    pub fn clear(&mut self) {
        self.tasks.clear();
        self.args.clear();
        self.held.clear();
        self.arrivals.clear();
        self.late.clear();
        self.fields.clear();
    }

    /// Plans a Send whose argument is the only one in `arg`.
    pub fn send(&mut self, node: NodeId, item: u32, arg: Args) {
        self.tasks.push(Task {
            node,
            send: Some(Sent { item, batch: self.args.len() as u32, index: 0 }),
        });
        self.args.push(arg);
    }

    /// Puts back the tasks that an edit `kept`, but for those that it `triggered` itself.
    pub(super) fn plan_again(&mut self, kept: &[NodeId], triggered: &[NodeId]) {
        let missing = kept.iter().copied().filter(|node| !triggered.contains(node));
        self.tasks.extend(missing.map(Task::of));
        self.tasks.sort_by_key(|task| task.send.map_or(task.node, |_| usize::MAX));
    }

    #[inline]
    pub fn arg(&self, task: &Task) -> Option<&dyn Any> {
        task.arg(&self.args)
    }

    pub fn authors(&self, wiring: &Wiring) -> Vec<Author> {
        self.tasks.iter().map(|task| task.author(wiring)).collect()
    }

    pub(super) fn field(&mut self, wiring: &Wiring, field: usize) -> &mut FieldUse {
        if self.fields.is_empty() {
            self.fields.resize(wiring.fields.len(), FieldUse::default());
        }
        &mut self.fields[field]
    }

    pub fn set_writer(&mut self, wiring: &Wiring, field: usize, node: NodeId) {
        self.field(wiring, field).writer = node;
    }

    /// Each plain field that a node has written in this run, with that node.
    pub fn writers(&self) -> impl Iterator<Item = (usize, NodeId)> {
        self.fields
            .iter()
            .map(|used| used.writer)
            .enumerate()
            .filter(|&(_, node)| node != crate::wiring::INPUT)
    }

    /// Checks that a run with no task left has really ended.
    pub fn check_finished(&self, wiring: &Wiring, step: u64) -> Result<(), Error> {
        let Some((join, arrived)) = self.arrivals.waiting(wiring).next() else { return Ok(()) };
        let missing = join.sources.iter().copied().filter(|source| !arrived.contains(source));
        let join = join.target.map_or(END, |target| wiring.name(target)).into();
        Err(Error::JoinIncomplete { step, join, missing: wiring.names(missing) })
    }

    /// Replaces the tasks that committed with those that they lead to.
    #[inline(always)]
    pub(super) fn advance(&mut self, wiring: &Wiring, routed: &mut Routed) {
        if !wiring.joins.is_empty() {
            self.pass_joins(wiring, routed);
        }
        self.tasks.clear();
        if !routed.triggers.is_sorted_by(|a, b| a < b) {
            routed.triggers.sort_unstable();
            routed.triggers.dedup();
        }
        for &node in &routed.triggers {
            if wiring.nodes[node].hold.is_none() {
                self.tasks.push(Task::of(node));
            } else if let Err(at) = self.held.binary_search(&node) {
                self.held.insert(at, node);
            }
        }
        if !self.held.is_empty() {
            self.release(wiring, &routed.sends);
        }
        if !routed.args.is_empty() || !self.args.is_empty() {
            self.add_sends(routed);
        }
    }

    /// The Sends' buffer becomes the tasks', since it may be large.
    fn add_sends(&mut self, routed: &mut Routed) {
        self.args = std::mem::take(&mut routed.args);
        routed.sends.splice(..0, self.tasks.drain(..));
        std::mem::swap(&mut self.tasks, &mut routed.sends);
    }

    fn pass_joins(&mut self, wiring: &Wiring, routed: &mut Routed) {
        // A full join is emptied by its target's commit, before that step's arrivals count.
        if !self.arrivals.is_unused() {
            for task in &self.tasks {
                for &join in &wiring.nodes[task.node].joins {
                    self.arrivals.empty_if_full(wiring, join);
                }
            }
        }
        let mut ended = Vec::new();
        for (at, task) in self.tasks.iter().enumerate() {
            for &(join, slot) in &wiring.nodes[task.node].arrivals {
                if routed.diverted.binary_search(&at).is_err()
                    && self.arrivals.add(wiring, join, slot)
                {
                    match wiring.joins[join].target {
                        Some(target) => routed.triggers.push(target),
                        None => ended.push(join),
                    }
                }
            }
        }
        ended.into_iter().for_each(|join| self.arrivals.empty_if_full(wiring, join));
    }

    /// Lets go each collector whose region is quiet or, if nothing at all is left to run, the
    /// deferred nodes that wait for no other held node.
    fn release(&mut self, wiring: &Wiring, sends: &[Task]) {
        let free = |position: &Self, deferred: bool| -> Vec<NodeId> {
            let blocked = |hold: &Hold| {
                let mut tasks = position.tasks.iter().chain(sends);
                position.held.iter().any(|&other| hold.after.has(other))
                    || tasks.any(|task| hold.deferred || hold.region.has(task.node))
            };
            let is_free = |hold: &Hold| hold.deferred == deferred && !blocked(hold);
            let held = position.held.iter().copied();
            held.filter(|&node| wiring.nodes[node].hold.as_ref().is_some_and(is_free)).collect()
        };
        for deferred in [false, true] {
            let released = free(self, deferred);
            self.held.retain(|node| released.binary_search(node).is_err());
            self.tasks.extend(released.into_iter().map(Task::of));
        }
        self.tasks.sort_by_key(|task| task.node);
    }
}
