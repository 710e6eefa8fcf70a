//! The order in which a task's concurrent calls finished, so that a replay shows it again.
//!
//! A replayed `once`, answer or subgraph is ready at once, and would reach the node in the order
//! of its polls. A node that takes "the first to finish" would then get another result than it got
//! before. So each takes a number when it first finishes, and is held back until those that
//! finished while it ran have been handed over.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::keys::{Key, Part, TaskId, TaskSlot};
use crate::error::Error;
use crate::schema::json::derive_id;

/// The calls that are numbered together: a task's own, or those inside one of its `once` calls,
/// which are not replayed when that has its record.
#[derive(Clone)]
pub(crate) struct Lane {
    root: TaskSlot,
    pub id: String,
}

impl Lane {
    pub fn new(task: &TaskId, within: &str) -> Self {
        Self { root: task.root, id: derive_id(&[&task.name, within]) }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub number: u32,
    /// It comes after the calls from this number up to its own.
    after: u32,
    /// How many milliseconds it took.
    pub took: u64,
}

/// One attempt's way through a lane.
pub(crate) struct Sequence {
    /// The numbers that the node has yet to be handed.
    withheld: BTreeSet<u32>,
    next: u32,
    /// How many calls have finished in this attempt.
    finished: usize,
    /// Those of them whose number is lower than that of any later one, as `finished` and number.
    lowest: Vec<(usize, u32)>,
}

impl Sequence {
    /// The moment at which a call begins, for [`finish`](Self::finish).
    pub fn now(&self) -> usize {
        self.finished
    }

    pub fn has_withheld(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// Numbers a call that has finished for the first time.
    pub fn finish(&mut self, began: usize, took: u64) -> Rank {
        let number = self.next;
        self.next = number.saturating_add(1);
        self.withheld.insert(number);
        let meanwhile = self.lowest.get(self.lowest.partition_point(|(at, _)| *at < began));
        let after = meanwhile.map_or(number, |(_, lowest)| *lowest);
        self.finish_again(number);
        Rank { number, after, took }
    }

    pub fn finish_again(&mut self, number: u32) {
        self.lowest.truncate(self.lowest.partition_point(|(_, lower)| *lower < number));
        self.lowest.push((self.finished, number));
        self.finished += 1;
    }

    /// A call that must be handed over before this one, and has not been.
    pub fn blocker(&self, rank: Rank) -> Option<u32> {
        self.withheld.range(rank.after.min(rank.number)..rank.number).next_back().copied()
    }

    pub fn hand_over(&mut self, number: u32) {
        self.withheld.remove(&number);
    }
}

impl OpenStep {
    /// A lane as a new attempt finds it.
    pub fn sequence(&self, lane: &Lane) -> Result<Sequence, Error> {
        let ranks = self.notes.all::<Rank>(Part::Lane(lane.root, &lane.id))?;
        let withheld: BTreeSet<u32> = ranks.into_iter().map(|(_, rank)| rank.number).collect();
        let next = withheld.last().map_or(0, |last| last.saturating_add(1));
        Ok(Sequence { withheld, next, finished: 0, lowest: Vec::new() })
    }

    pub fn rank(&self, lane: &Lane, key: &str) -> Result<Option<Rank>, Error> {
        self.notes.get(&Key::rank(lane.root, &lane.id, key))
    }

    pub fn put_rank(&mut self, lane: &Lane, key: &str, rank: Rank) -> Result<(), Error> {
        self.put(Key::rank(lane.root, &lane.id, key), &rank)
    }
}
