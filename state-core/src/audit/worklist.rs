//! What the search over pairs has yet to look at.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::places::{Kind, Place, Places};
use crate::wiring::bits::Bits;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Place(Place),
    Meeting(usize),
}

/// Hands out jobs in sweeps from `START` to `END`, so that news travels in large lots.
pub(super) struct Worklist {
    /// By place and by meeting, where it comes in a sweep.
    places: Vec<usize>,
    meetings: Vec<usize>,
    /// Each with its sweep and its rank, as the last one to be handed out has too.
    jobs: BinaryHeap<Reverse<((u32, usize), Job)>>,
    now: (u32, usize),
}

impl Worklist {
    pub fn new(places: &Places, successors: &[Bits]) -> Self {
        let mut ranks = vec![0; places.kinds.len()];
        for (rank, node) in Bits::postorder(successors).into_iter().rev().enumerate() {
            ranks[node] = 4 * rank + 1;
        }
        for (place, kind) in places.kinds.iter().enumerate() {
            if let Kind::Held(node) = *kind {
                ranks[place] = ranks[node] - 1;
            }
        }
        let mut meetings = Vec::new();
        for meeting in &places.meetings {
            meeting
                .sources
                .iter()
                .for_each(|&(source, arrival)| ranks[arrival] = ranks[source] + 1);
            meetings.push(
                meeting.sources.iter().map(|&(source, _)| ranks[source] + 2).max().unwrap_or(0),
            );
        }
        Self { places: ranks, meetings, jobs: BinaryHeap::new(), now: (0, 0) }
    }

    pub fn push(&mut self, job: Job) {
        let rank = match job {
            Job::Place(place) => self.places[place],
            Job::Meeting(meeting) => self.meetings[meeting],
        };
        self.jobs.push(Reverse(((self.now.0 + u32::from(rank <= self.now.1), rank), job)));
    }

    pub fn pop(&mut self) -> Option<Job> {
        let job;
        Reverse((self.now, job)) = self.jobs.pop()?;
        Some(job)
    }
}
