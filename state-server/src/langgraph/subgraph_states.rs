//! The states of the subgraphs that a thread's pending tasks have called.

use std::cmp::Reverse;
use std::collections::HashMap;

use state_core::{Author, Question};

use super::snapshot::{Checkpoint, Snapshot, Task};
use crate::api_error::Result;
use crate::field_filter::FieldFilter;
use crate::follow::{namespace, replay};
use crate::outline::Outline;
use crate::request::Object;
use crate::segment::Interrupt;
use crate::thread::Thread;

impl Thread {
    /// Gives each task of the latest snapshot the state of its last call, and so on further in.
    pub async fn add_subgraphs(&self, snapshot: &mut Snapshot) -> Result<()> {
        let Some(step) = self.last_step().map(|last| last + 1) else { return Ok(()) };
        let (mut calls, pending) = (self.journal.open_calls().await?, self.pending().await?);
        let filter = self.filter().await?;
        let questions = Vec::from_iter(
            pending.into_iter().map(|question| filter.screen(question, &self.caller)),
        );
        calls.retain(|call| filter.shows_inside(&call.callers));
        calls.sort_by_key(|call| Reverse(call.callers.len()));
        let mut by_caller = HashMap::new();
        for mut call in calls {
            let Some(digest) = self.journal.fill_in(&mut call).await? else { continue };
            let (outline, mut state) =
                (Outline::of(&self.journal.description_of(&digest).await?), Object::new());
            call.steps.iter().try_for_each(|entry| replay(&mut state, entry))?;
            let mut inner = Snapshot::default();
            inner.values = FieldFilter::new(outline.into(), filter.revealed.clone()).values(&state);
            inner.checkpoint = Checkpoint::of(&self.id, None);
            inner.checkpoint.checkpoint_ns =
                Some(namespace(&self.journal, step, &call.callers).join("|"));
            for task in call.steps.last().into_iter().flat_map(|entry| &entry.next) {
                let path = [&call.callers[..], std::slice::from_ref(task)].concat();
                inner.next.push(task.node.clone());
                inner.interrupts.extend(asked_within(&path, &questions));
                inner.tasks.push(Task::new(&self.journal, step, &path, &questions));
            }
            attach(&mut inner, &mut by_caller);
            by_caller.insert(crate::follow::task_id(&self.journal, step, &call.callers), inner);
        }
        attach(snapshot, &mut by_caller);
        Ok(())
    }
}

fn attach(snapshot: &mut Snapshot, by_caller: &mut HashMap<String, Snapshot>) {
    for task in &mut snapshot.tasks {
        task.state = by_caller.remove(&task.id).map(Box::new);
        task.checkpoint = task.state.as_ref().map(|inner| inner.checkpoint.clone());
    }
}

/// The questions of the task at the end of this path, and of its subgraphs.
pub fn asked_within(path: &[Author], questions: &[Question]) -> Vec<Interrupt> {
    let is_within = |question: &&Question| {
        question.callers.iter().chain([&question.task]).take(path.len()).eq(path)
    };
    questions.iter().filter(is_within).map(Interrupt::of).collect()
}

impl Snapshot {
    /// That of the subgraph with this `checkpoint_ns`.
    pub fn into_inner(self, namespace: &str) -> Option<Self> {
        let mut inner = self.tasks.into_iter().filter_map(|task| task.state);
        inner.find_map(|inner| match inner.checkpoint.checkpoint_ns.as_deref() == Some(namespace) {
            true => Some(*inner),
            false => inner.into_inner(namespace),
        })
    }
}
