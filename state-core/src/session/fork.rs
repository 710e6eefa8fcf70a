//! Prepares a thread to go back to an earlier step, of its own or of a subgraph's.

use std::collections::HashMap;

use super::call::{Prepared, Session};
use super::naming::Naming;
use super::results::Saved;
use crate::error::Error;
use crate::journal::image::Image;
use crate::journal::inside::Located;
use crate::journal::record::{CallRecord, Plan, Record, StepKind};
use crate::open_step::{CallSite, OpenStep, RunId, RunOptions, TaskId, TaskInfo, TaskNames};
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
        given: RunOptions,
        discard: bool,
    ) -> Result<Prepared<S>, Error> {
        let located = match inside {
            Some(path) => Some(self.journal.locate(path).await?),
            None => None,
        };
        let from = located.as_ref().map_or(step, |located| located.step.saturating_sub(1));
        let (graph, mut checkpoint) = (self.graph, self.branch(from).await?);
        let nonce = Some(self.journal.threads.clock_and_rng.nonce());
        checkpoint.names = TaskNames { planned: checkpoint.step, nonce, inner: Vec::new() };
        if let Some(located) = &located {
            let (tasks, now) = (
                self.image(Some(from)).await?.plan.tasks,
                self.journal.threads.clock_and_rng.now(),
            );
            let levels = levels(located, step);
            self.open.open_next_with(resumed_calls(
                located,
                &levels,
                tasks,
                checkpoint.names.clone(),
                now,
            )?);
        }
        self.leave_head_for(from, discard).await?;
        let mut run_options = checkpoint.run_options.clone().forked(given);
        // The fork may keep an edit of a subgraph, which came after the checkpoint and its options.
        let inner_steps =
            located.iter().flat_map(|located| &located.calls).flat_map(|call| &call.records);
        inner_steps
            .filter_map(|step| step.by.as_ref())
            .for_each(|editor| run_options.add_other(editor));
        let mut prepared = self.prepare(checkpoint, Saved::default(), Some(run_options));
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
    let kept = kept_calls(located, levels)?;
    let mut last_on: HashMap<&str, RunId> = HashMap::new();
    let restart = |Image { base, graph, .. }: Image, next: Plan| Record {
        kind: StepKind::Fork,
        at: now,
        base: Some(base),
        graph: Some(graph),
        next,
        ..Record::default()
    };
    for &(at, step) in levels {
        let (call, mut image) = (&located.calls[at], located.image(at, Some(step))?);
        let index = tasks.iter().position(|task| *task == call.task).ok_or_else(|| {
            Error::Invalid(format!(
                "the call {:?} is an attempt from before a deploy renamed `{}`; \
                 fork from a later attempt, or from the step before",
                located.path, call.task.node
            ))
        })?;
        let (task, plan) = (caller(call, names.id(index, root)), std::mem::take(&mut image.plan));
        let site = site_of(call, &task, &within, names.planned.saturating_add(1));
        // New names give the tasks new idempotency keys, as any fork does.
        let name = |part: &str, index: usize| {
            derive_id(&[&task.id.call(&call.key), part, &index.to_string()])
        };
        let inner = (0..plan.tasks.len()).map(|index| name("fork", index));
        (tasks, root) = (plan.tasks.clone(), Some(task.id.root));
        names = TaskNames { planned: 0, nonce: None, inner: inner.collect() };
        let next = Plan { planned: None, names: names.inner.clone(), ..plan };
        let after = site.memory.and_then(|memory| last_on.get(memory)).cloned();
        within = open.pin_fork(site, &restart(image, next), after)?;

        // The steps that stay will not run again, so what their calls did to memories stays too.
        let on_memories = kept.iter().enumerate().filter(|(_, level)| **level == Some(at));
        let last_calls = HashMap::<&str, usize>::from_iter(
            on_memories.filter_map(|(at, _)| Some((located.calls[at].memory.as_deref()?, at))),
        );
        for (memory, at) in last_calls {
            let id =
                TaskNames { planned: 0, nonce: None, inner: vec![name("kept", at)] }.id(0, root);
            let (call, record) =
                (&located.calls[at], restart(located.image(at, None)?, Plan::default()));
            let run = open.carry_call(
                site_of(call, &caller(call, id), &within, 0),
                &record,
                last_on.remove(memory),
            )?;
            last_on.insert(memory, run);
        }
    }
    Ok(open)
}

fn caller(call: &CallRecord, id: TaskId) -> TaskInfo {
    let (callers, calls, outer, step) = Default::default();
    TaskInfo { id, author: call.task.clone(), callers, calls, call: outer, step }
}

fn site_of<'a>(
    call: &'a CallRecord,
    task: &'a TaskInfo,
    within: &'a RunId,
    step: u64,
) -> CallSite<'a> {
    CallSite { task, within, step, key: &call.key, memory: call.memory.as_deref() }
}

/// For each call that was made in a step that stays, the call among `levels` that it is in.
fn kept_calls(located: &Located, levels: &[(usize, u64)]) -> Result<Vec<Option<usize>>, Error> {
    let mut kept: Vec<Option<usize>> = Vec::new();
    for (at, call) in located.calls.iter().enumerate() {
        let level = call.within.filter(|_| call.returned).and_then(|(parent, step)| {
            let stays = levels.iter().any(|&(level, last)| level == parent && step <= last);
            if stays { Some(parent) } else { *kept.get(parent)? }
        });
        kept.push(level);
        let stays = level.is_some() || levels.iter().any(|&(level, _)| level == at);
        let redone = call.after.filter(|&before| stays && kept.get(before) == Some(&None));
        if let Some((before, memory)) = redone.zip(call.memory.as_ref()) {
            return Err(Error::Invalid(format!(
                "a fork into {:?} would keep what the call {:?} of `{}` did to the memory \
                 {memory:?}, and run that call again; fork from that call instead",
                located.path, located.calls[before].key, located.calls[before].task
            )));
        }
    }
    Ok(kept)
}
