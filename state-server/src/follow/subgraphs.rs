//! Finds the step that a subgraph has just committed.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use state_core::printable;
use state_core::{Author, Entry, Error, Event, Journal, SubgraphRun};

use super::event::Values;
use crate::api_error::if_found;
use crate::field_filter::{FieldFilter, Revealed};
use crate::ids;
use crate::outline::Outline;
use crate::request::Object;

/// The id of a task of this step. `path` is the task, after those that called its subgraph.
pub fn task_id(journal: &Journal, step: u64, path: &[Author]) -> String {
    ids::derived(&json!([journal.id(), step, path]))
}

pub fn namespace(journal: &Journal, step: u64, callers: &[Author]) -> Vec<String> {
    // It becomes part of an event's name, in which a bar parts the levels.
    let name = |caller: &Author| printable(&caller.node).replace('|', "_");
    (0..callers.len())
        .map(|at| format!("{}:{}", name(&callers[at]), task_id(journal, step, &callers[..=at])))
        .collect()
}

/// Takes a state through one step.
pub fn replay(state: &mut Object, entry: &Entry) -> Result<(), Error> {
    entry.base.iter().for_each(|base| state.clone_from(base));
    for effect in &entry.effects {
        let replayed = state
            .get_mut(&effect.field)
            .map_or(Ok(()), |value| effect.change.clone().replay(value));
        replayed.map_err(|why| Error::Invalid(format!("step {}: {why}", entry.step)))?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Subgraphs {
    /// The calls of one step of the thread, as they were last read.
    calls: (u64, Vec<SubgraphRun>),
    /// By the digest of a subgraph's description.
    filters: HashMap<String, Arc<FieldFilter>>,
}

impl Subgraphs {
    /// The step that the event tells of, and the state after it. `step` is the thread's own.
    pub async fn committed(
        &mut self,
        journal: &Journal,
        step: u64,
        event: &Event,
        revealed: &Revealed,
    ) -> Result<Option<(Entry, Values)>, Error> {
        let has_it = |call: &SubgraphRun| {
            (&call.callers, &call.calls) == (&event.callers, &event.calls)
                && call.steps.len() as u64 > event.step
        };
        if self.calls.0 != step || !self.calls.1.iter().any(has_it) {
            // In this order, since the step may be committed between the two.
            let open = journal.open_calls().await?;
            let entry = journal.history(step, 1).await?.pop();
            self.calls = (
                step,
                entry.map_or(
                    open,
                    |entry| if entry.step == step { entry.calls } else { Vec::new() },
                ),
            );
        }
        let Some(call) = self.calls.1.iter_mut().rfind(|call| has_it(call)) else {
            return Ok(None);
        };
        let Some(digest) = if_found(journal.fill_in(call).await)?.flatten() else {
            return Ok(None);
        };
        if !self.filters.contains_key(&digest) {
            let outline = Outline::of(&journal.description_of(&digest).await?);
            self.filters.insert(
                digest.clone(),
                Arc::new(FieldFilter::new(outline.into(), revealed.clone())),
            );
        }
        let (steps, mut state) = (&call.steps[..=event.step as usize], Object::new());
        steps.iter().try_for_each(|entry| replay(&mut state, entry))?;
        Ok(steps
            .last()
            .cloned()
            .zip(Some(Values::new(state.into(), self.filters[&digest].clone()))))
    }
}
