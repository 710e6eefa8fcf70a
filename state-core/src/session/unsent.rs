//! The events of a run that are yet to be stored, and the chunk that they will be.

use std::sync::Arc;

use serde_json::Value;

use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::tail::Tail;
use crate::journal::thread::Journal;
use crate::run::Run;
use crate::schema::json::weight;
use crate::store::rows::{Row, RowChanges};

/// How many chunks' numbers are left out after a crash. A reader may have been shown chunks that the
/// crash has taken, and must not find other events at their positions.
const GAP: u32 = 100_000;

#[derive(Clone, Default)]
pub(crate) struct Unsent {
    events: Vec<Value>,
    /// About how many bytes they take.
    pub bytes: usize,
    /// How many batches have taken events along.
    pub chunks_sent: u64,
    /// Set if this call alone stores the thread's events, and so can number the chunks itself.
    pub sole_writer_of: Option<Journal>,
    /// Their step and their chunk. Until that is known, the store numbers them and no reader sees them early.
    place: Option<(u64, u32)>,
    /// It begins with the first thing that a node emits, so a run that emits nothing has none.
    pub tail: Option<Arc<Tail>>,
}

impl Unsent {
    /// For a resume of this step, which may have chunks already.
    pub async fn find_place(&mut self, step: u64, has_crashed: bool) -> Result<(), Error> {
        let Some(journal) = &self.sole_writer_of else { return Ok(()) };
        let chunks = keys::under(&keys::events_of(step));
        let last = journal.store()?.last_rows(journal.id.clone(), chunks, 1).await;
        let next =
            last.map_err(Error::store)?.first().map_or(0, |last| keys::chunk_in(&last.key).1 + 1);
        self.place = (next < 1 << 31).then_some((step, next + if has_crashed { GAP } else { 0 }));
        Ok(())
    }

    /// Says whether it is the first that waits.
    pub fn add(&mut self, event: Value, run: Option<u64>) -> bool {
        if self.tail.is_none() && event["type"] == "custom" {
            self.tail =
                self.sole_writer_of.as_ref().zip(run).map(|(journal, run)| journal.begin_tail(run));
        }
        // Nobody may answer a pause before it is stored.
        let is_shown = event["type"] != "paused";
        self.bytes += weight(&event);
        self.events.push(event);
        if let Some((tail, place)) = self.tail.as_ref().zip(self.place).filter(|_| is_shown) {
            tail.show(place, &self.events);
        }
        self.events.len() == 1
    }

    /// Puts them into the changes, as a chunk of this step.
    pub fn send(
        &mut self,
        rows: &mut RowChanges,
        run: &Run,
        step: u64,
        now: u64,
    ) -> Result<(), Error> {
        let Some(graph) = run.graph.as_ref().filter(|_| !self.events.is_empty()) else {
            return Ok(());
        };
        let list = Some((List::Events(graph), now));
        self.place = self.place.filter(|(own, _)| *own == step);
        match &mut self.place {
            Some((_, chunk)) => {
                rows.put.push(Row::sealed(&keys::chunk(step, *chunk), &self.events, list)?);
                *chunk += 1;
            }
            None => rows.append = Some(Row::sealed(&keys::events_of(step), &self.events, list)?),
        }
        rows.topics.push(keys::thread_topic(&run.thread));
        (self.events, self.bytes, self.chunks_sent) = (Vec::new(), 0, self.chunks_sent + 1);
        Ok(())
    }

    /// The step before this one is being committed.
    pub fn begin_step(&mut self, step: u64) {
        self.place = self.sole_writer_of.as_ref().map(|_| (step, 0));
    }
}
