//! Which sources have come to each join.

use crate::wiring::{Join, NodeId, Wiring};

/// For each slot of each join, whether its source has arrived; then each join's count.
/// Empty until the first arrival.
#[derive(Clone, Default)]
pub(crate) struct Arrivals(Vec<u32>);

impl Arrivals {
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Records an arrival, and says whether it filled the join.
    #[inline]
    pub fn add(&mut self, wiring: &Wiring, join: usize, slot: usize) -> bool {
        if self.is_unused() {
            self.0.resize(wiring.join_slots + wiring.joins.len(), 0);
        }
        let new = 1 - std::mem::replace(&mut self.0[slot], 1);
        self.0[wiring.join_slots + join] += new;
        new == 1 && self.is_full(wiring, join)
    }

    #[inline]
    pub fn is_full(&self, wiring: &Wiring, join: usize) -> bool {
        let count = self.0.get(wiring.join_slots + join);
        count.is_some_and(|&count| count as usize == wiring.joins[join].sources.len())
    }

    #[inline]
    pub fn empty_if_full(&mut self, wiring: &Wiring, join: usize) {
        if self.is_full(wiring, join) {
            let Join { first_slot, sources, .. } = &wiring.joins[join];
            self.0[*first_slot..][..sources.len()].fill(0);
            self.0[wiring.join_slots + join] = 0;
        }
    }

    /// Each join that has arrivals, with the sources that have arrived.
    pub fn waiting<'a>(&self, wiring: &'a Wiring) -> impl Iterator<Item = (&'a Join, Vec<NodeId>)> {
        let counts = self.0.get(wiring.join_slots..).unwrap_or_default();
        wiring.joins.iter().zip(counts).filter(|(_, count)| **count > 0).map(|(join, _)| {
            let slots = join.sources.iter().zip(&self.0[join.first_slot..]);
            (join, slots.filter(|(_, arrived)| **arrived == 1).map(|(&source, _)| source).collect())
        })
    }
}
