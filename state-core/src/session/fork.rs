//! Prepares a thread to go back to an earlier step, of its own or of a subgraph's.

use std::sync::Arc;

use super::call::{Prepared, Session};
use super::checkpoint::Checkpoint;
use super::naming::Naming;
use super::results::Saved;
use crate::error::Error;
use crate::journal::image::Image;
use crate::journal::inside::Located;
use crate::journal::record::{Plan, Record, StepKind};
use crate::open_step::{CallSite, OpenStep, RunId, TaskInfo, TaskNames, Terms};
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::stored::Stored;

impl<S: Stored> Session<'_, S> {
    /// Stores that the thread goes back to `step`, or to that step of the call with the path
    /// `inside`, and prepares to go on from there.
    pub async fn fork(
        mut self,
        inside: Option<&str>,
        step: u64,
        given: Terms,
        discard: bool,
    ) -> Result<Prepared<S>, Error> {
        let located = match inside {
            Some(path) => Some(self.journal.locate(path).await?),
            None => None,
        };
        let from = located.as_ref().map_or(step, |located| located.step.saturating_sub(1));
        let (graph, mut checkpoint) = (self.graph, self.branch(from).await?);
        let nonce = Some(self.journal.threads.ambient.nonce());
        checkpoint.names = TaskNames { planned: checkpoint.step, nonce, inner: Vec::new() };
        if let Some(located) = &located {
            let (tasks, now) =
                (self.image(Some(from)).await?.plan.tasks, self.journal.threads.ambient.now());
            let levels = levels(located, step);
            self.open.open_next_with(resumed_calls(
                located,
                &levels,
                tasks,
                checkpoint.names.clone(),
                now,
            )?);
            keep_memories(located, &levels, &mut checkpoint)?;
        }
        self.leave_head_for(from, discard).await?;
        let terms = checkpoint.terms.clone().amended(given);
        let mut prepared = self.prepare(checkpoint, Saved::default(), Some(terms));
        if let Some(recorder) = &mut prepared.recorder {
            recorder.from = Some(from);
            recorder.fork(graph, &prepared.writer, &mut prepared.checkpoint).await?;
        }
        prepared.naming = Naming::new(prepared.checkpoint.names.clone(), None);
        Ok(prepared)
    }
}

/// The call and those around it, outermost first, each with the last of its steps that stays.
fn levels(located: &Located, step: u64) -> Vec<(usize, u64)> {
    let outward = std::iter::successors(Some((located.at, step)), |&(at, _)| {
        let (parent, step) = located.calls[at].within.filter(|(parent, _)| *parent < at)?;
        Some((parent, step.saturating_sub(1)))
    });
    let mut levels = Vec::from_iter(outward);
    levels.reverse();
    levels
}

/// An open step in which each of these calls stands at its step. `tasks` and `names` are those of
/// the thread's own plan.
fn resumed_calls(
    located: &Located,
    levels: &[(usize, u64)],
    mut tasks: Vec<Author>,
    mut names: TaskNames,
    now: u64,
) -> Result<OpenStep, Error> {
    let (mut open, mut within, mut root) = (OpenStep::default(), RunId::default(), None);
    for &(at, step) in levels {
        let (call, Image { base, plan, graph, .. }) =
            (&located.calls[at], located.image(at, Some(step))?);
        let index = tasks.iter().position(|task| *task == call.task).ok_or_else(|| {
            Error::NotFound { what: format!("the task that made the call {:?}", located.path) }
        })?;
        let (id, (callers, calls, outer, top_step)) = (names.id(index, root), Default::default());
        let task =
            TaskInfo { id, author: call.task.clone(), callers, calls, call: outer, step: top_step };
        let site = CallSite {
            task: &task,
            within: &within,
            step: names.planned + 1,
            key: &call.key,
            memory: call.memory.as_deref(),
        };
        // New names give the tasks new idempotency keys, as any fork does.
        let inner = (0..plan.tasks.len())
            .map(|index| derive_id(&[&task.id.call(&call.key), "fork", &index.to_string()]));
        (tasks, root) = (plan.tasks.clone(), Some(task.id.root));
        names = TaskNames { planned: 0, nonce: None, inner: inner.collect() };
        let next = Plan { planned: None, names: names.inner.clone(), ..plan };
        let record = Record {
            kind: StepKind::Fork,
            at: now,
            base: Some(base),
            graph: Some(graph),
            next,
            ..Record::default()
        };
        within = open.pin_fork(site, &record)?;
    }
    Ok(open)
}

/// The steps that stay will not run again, so what their own calls did to memories stays too.
fn keep_memories<S>(
    located: &Located,
    levels: &[(usize, u64)],
    checkpoint: &mut Checkpoint<S>,
) -> Result<(), Error> {
    let mut stays: Vec<bool> = Vec::new();
    for (at, call) in located.calls.iter().enumerate() {
        let is_kept = call.within.is_some_and(|(parent, step)| {
            stays.get(parent) == Some(&true)
                || levels.iter().any(|&(level, last)| level == parent && step <= last)
        });
        stays.push(is_kept && call.returned);
        if let Some(name) = call.memory.clone().filter(|_| stays[at]) {
            Arc::make_mut(&mut checkpoint.memories)
                .insert(name, located.image(at, None)?.into_memory());
        }
    }
    Ok(())
}
