//! Reads a thread's subgraph calls by their paths.

use super::calls;
use super::history::{SubgraphRun, View};
use super::image::{self, Image};
use super::record::{CallRecord, Memories, StepKind};
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::Part;
use crate::schema::name::did_you_mean;

/// One call, among those of its step.
pub(crate) struct Located {
    pub thread: String,
    pub path: String,
    /// The top-level step whose record has the call, or will have.
    pub step: u64,
    pub calls: Vec<CallRecord>,
    pub at: usize,
    /// As they were before that step.
    pub memories: Memories,
}

/// The place of a path among the calls of a step.
pub(crate) fn find(
    thread: &str,
    path: &str,
    step: u64,
    calls: &[CallRecord],
) -> Result<usize, Error> {
    let paths = calls::paths(step, calls);
    paths.iter().position(|known| known == path).ok_or_else(|| {
        let nearest = did_you_mean(path, paths.iter().map(String::as_str)).replacen("; ", " (", 1);
        let hint = if nearest.is_empty() { nearest } else { nearest + ")" };
        Error::NotFound { what: format!("the call {path:?} of thread {thread:?}{hint}") }
    })
}

impl Located {
    /// One of the step's calls, before its input.
    fn start(&self, at: usize) -> Result<Image, Error> {
        let earlier = std::iter::successors(self.calls[at].after, |&at| self.calls.get(at)?.after);
        let earlier =
            Vec::from_iter(earlier.take(self.calls.len()).filter_map(|at| self.calls.get(at)));
        let memory = self.calls[at].memory.as_ref().and_then(|name| self.memories.get(name));
        let replay =
            |image: Image, call: &CallRecord| image.after_call(&self.thread, call.records.clone());
        earlier.into_iter().rev().try_fold(Image::of_memory(memory.cloned()), replay)
    }

    /// One of the step's calls, after one of its own steps or its last.
    pub fn image(&self, at: usize, step: Option<u64>) -> Result<Image, Error> {
        let records = &self.calls[at].records;
        let last = step.map_or(records.len().checked_sub(1), |step| step.try_into().ok());
        let Some(records) = last.and_then(|last| records.get(..=last)) else {
            let (step, count) = (step.unwrap_or(0), records.len());
            let what = format!("step {step} of the call {:?}, which has {count} steps,", self.path);
            return Err(Error::NotFound { what });
        };
        self.start(at)?.after_call(&self.thread, records.iter().cloned())
    }
}

impl Journal {
    /// Gives the call's first step the state that it began from, so that its steps can be replayed.
    /// Yields the digest of its graph, unless it has no step.
    pub async fn fill_in(&self, call: &mut SubgraphRun) -> Result<Option<String>, Error> {
        let Some(first) = call.steps.first_mut() else { return Ok(None) };
        if first.base.is_none() {
            let located = self.locate(&call.path).await?;
            let Image { base, graph, .. } = located.start(located.at)?;
            first.base = Some(base.state);
            call.graph.get_or_insert(graph);
        }
        Ok(call.graph.clone())
    }

    /// The subgraph calls of the step that is under way, as in a pause. Those of a committed step
    /// are in its [`Entry`](crate::Entry).
    pub async fn open_calls(&self) -> Result<Vec<SubgraphRun>, Error> {
        let (step, calls) = self.calls_under_way().await?;
        Ok(SubgraphRun::all(step, calls))
    }

    /// The call with this [path](SubgraphRun::path). Its first step has the state that it began from.
    pub async fn call(&self, path: &str) -> Result<SubgraphRun, Error> {
        let located = self.locate(path).await?;
        let began_from = located.start(located.at)?.base.state;
        let mut call = SubgraphRun::all(located.step, located.calls).swap_remove(located.at);
        call.steps
            .iter_mut()
            .take(1)
            .for_each(|first| _ = first.base.get_or_insert_with(|| began_from.clone()));
        Ok(call)
    }

    /// As [`view`](Self::view), for the call with this path and one of its own steps.
    pub async fn view_inside(&self, path: &str, step: Option<u64>) -> Result<View, Error> {
        let located = self.locate(path).await?;
        let Image { step, base, plan, .. } = located.image(located.at, step)?;
        let (spent, caller, stops) = Default::default();
        Ok(View {
            step,
            state: base.state,
            next: plan.tasks,
            spent,
            caller,
            stops,
            moved_secrets: Default::default(),
        })
    }

    async fn calls_under_way(&self) -> Result<(u64, Vec<CallRecord>), Error> {
        loop {
            let (info, open) = (self.info().await?, self.open_step("", &[Part::Tasks]).await?);
            if self.info().await?.steps == info.steps {
                return Ok((info.steps.end, calls::of_step(&open, false)?));
            }
        }
    }

    pub(crate) async fn locate(&self, path: &str) -> Result<Located, Error> {
        let step = path.split('/').next().and_then(|step| step.parse::<u64>().ok());
        let step = step.ok_or_else(|| {
            Error::Invalid(format!(
                "{path:?} is not the path of a call, which reads as in `3/node/key`"
            ))
        })?;
        let (open, mut calls) = self.calls_under_way().await?;
        let mut base = None;
        if self.info().await?.steps.contains(&step) {
            for (_, record, _) in image::read(self.store()?, &self.id, step..step + 1).await? {
                (calls, base) =
                    (record.calls, record.base.filter(|_| record.kind == StepKind::Step));
            }
        } else if step != open {
            calls.clear();
        }
        let at = find(&self.id, path, step, &calls)?;
        let memories = match base {
            Some(base) => base.memories,
            None if calls.iter().all(|call| call.memory.is_none()) => Memories::new(),
            None => self.image(Some(step.saturating_sub(1))).await?.base.memories,
        };
        Ok(Located { thread: self.id.clone(), path: path.into(), step, calls, at, memories })
    }
}
