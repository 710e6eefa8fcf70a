//! A run's newest events, which readers in the same process get before they are stored.
//!
//! Each has the position that it will have in the store, so a reader can go from one to the other.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use super::thread::Journal;
use crate::schema::panics::lock;

/// The chunk that is being filled, and the one before it, which may still be on its way to the store.
const CHUNKS: usize = 2;

/// By thread.
#[derive(Default)]
pub(crate) struct Tails(Mutex<HashMap<String, Weak<Tail>>>);

pub(crate) struct Tail {
    journal: Journal,
    topic: String,
    run: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    step: u64,
    chunks: VecDeque<(u32, Vec<Value>)>,
    is_read: bool,
}

impl Journal {
    /// What this process rings for each event of the thread's tail. No store passes it on.
    pub(crate) fn tail_topic(&self) -> String {
        format!("tail/{}", self.id)
    }

    /// Readers find it for as long as it is kept.
    pub(crate) fn begin_tail(&self, run: u64) -> Arc<Tail> {
        let tail = Arc::new(Tail {
            journal: self.clone(),
            topic: self.tail_topic(),
            run,
            state: Mutex::default(),
        });
        lock(&self.threads.tails.0).insert(self.id.clone(), Arc::downgrade(&tail));
        tail
    }

    pub(crate) fn tail_of(&self, run: u64) -> Option<Arc<Tail>> {
        let tail = lock(&self.threads.tails.0).get(&self.id)?.upgrade();
        tail.filter(|tail| tail.run == run)
    }
}

impl Tail {
    /// `events` are all that this chunk of this step has so far.
    pub fn show(&self, (step, chunk): (u64, u32), events: &[Value]) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.step, step) != step {
            state.chunks.clear();
        }
        match state.chunks.back_mut().filter(|(last, _)| *last == chunk) {
            Some((_, shown)) => shown.extend_from_slice(&events[shown.len()..]),
            None => state.chunks.push_back((chunk, events.to_vec())),
        }
        if state.chunks.len() > CHUNKS {
            state.chunks.pop_front();
        }
        drop(state);
        self.journal.threads.store.bell().ring(&self.topic);
    }

    /// Hands over each event after the first `had` of this chunk, with its chunk and its number
    /// there, from 1. It has none for a reader who is at another step, or too far behind.
    pub fn read(
        &self,
        (step, from): (u64, u32),
        had: u32,
        mut visit: impl FnMut(u32, u32, &Value),
    ) {
        let mut state = lock(&self.state);
        if state.step != step || state.chunks.iter().all(|(chunk, _)| *chunk != from) {
            return;
        }
        state.is_read = true;
        for (chunk, events) in state.chunks.iter().filter(|(chunk, _)| *chunk >= from) {
            let had = if *chunk == from { had } else { 0 };
            let unread = events.get(had as usize..).unwrap_or_default();
            (1..).zip(unread).for_each(|(number, event)| visit(*chunk, had + number, event));
        }
    }

    /// Whether anybody has read it since this was last asked.
    pub fn has_had_a_reader(&self) -> bool {
        std::mem::take(&mut lock(&self.state).is_read)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let mut tails = lock(&self.journal.threads.tails.0);
        // Another holder of the thread may have put its own in this one's place.
        if tails.get(&self.journal.id).is_some_and(|tail| tail.strong_count() == 0) {
            tails.remove(&self.journal.id);
        }
    }
}
