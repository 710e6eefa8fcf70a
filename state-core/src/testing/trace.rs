//! Everything that a run did.

use std::collections::BTreeSet;

use crate::schema::name::{START, listed};
use crate::{Author, Effect, Error, Event, EventKind, Events};

/// A run's events, and its result.
///
/// [`run_node`](super::run_node) has an example.
#[derive(Debug)]
#[non_exhaustive]
pub struct Trace<T> {
    /// What awaiting the run would have given.
    pub result: Result<T, Error>,
    /// Every event, subgraphs' included.
    pub events: Vec<Event>,
}

/// Runs a stream to its end, and keeps all of it.
///
/// ```
/// # use state_core::prelude::*;
/// # #[derive(State, Clone, Default)] struct Gate { ship: bool }
/// # #[tokio::main] async fn main() {
/// # let graph = Graph::<Gate>::builder().node("writer", async |_, _| Ok(gate::Ship(true)))
/// #     .edge(START, "writer").edge("writer", END).build().unwrap();
/// let trace = state_core::testing::trace(graph.invoke(()).stream()).await;
/// assert_eq!(trace.assert_one_writer("ship").node, "writer");
/// # }
/// ```
pub async fn trace<T>(mut run: Events<T>) -> Trace<T> {
    let mut events = Vec::new();
    while let Some(event) = run.next().await {
        events.push(event);
    }
    Trace { result: run.finish().await, events }
}

impl<T> Trace<T> {
    /// Every write to the top-level state with its step, dropped ones included.
    pub fn writes(&self) -> impl Iterator<Item = (u64, &Effect)> {
        self.events.iter().filter(|event| event.callers.is_empty()).filter_map(|event| match &event
            .kind
        {
            EventKind::Write(effect) | EventKind::Dropped(effect) => Some((event.step, effect)),
            _ => None,
        })
    }

    /// The one task that wrote the field, however often. The input does not count.
    ///
    /// # Panics
    ///
    /// If none did, or several.
    #[track_caller]
    pub fn assert_one_writer(&self, field: &str) -> &Author {
        let writes =
            || self.writes().filter(|(_, write)| write.field == field && write.by.node != START);
        let mut writers: BTreeSet<&Author> = writes().map(|(_, write)| &write.by).collect();
        match (writers.pop_first(), writers.is_empty()) {
            (Some(only), true) => only,
            _ => {
                let all =
                    listed(writes().map(|(step, write)| format!("{} in step {step}", write.by)));
                panic!("`{field}` should have one writer, but had {all}")
            }
        }
    }
}
