//! When to store the whole state again, so that loading stays proportional to it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::frame;
use crate::schema::effect::{Change, Effect};
use crate::schema::json::{footprint, weight};

/// Below this many bytes a replay is quick, whatever the state.
const FLOOR: usize = 64 << 10;

/// A base is due when the bytes to replay exceed twice the state's size. Measuring that size costs
/// as much as a base does, so it waits until a cheap lower bound says that one may be due.
#[derive(Clone, Default)]
pub(crate) struct Growth {
    replayed: usize,
    /// `replayed` when the state was last measured.
    measured_at: usize,
    at_least: BTreeMap<String, usize>,
    total: usize,
    /// The memory that the state took as JSON when it was last measured, and that of each write since.
    pub footprint: usize,
}

impl Growth {
    pub fn new(state: &Map<String, Value>, replayed: usize) -> Self {
        let at_least: BTreeMap<String, usize> =
            state.iter().map(|(field, value)| (field.clone(), weight(value))).collect();
        let total = at_least.values().sum();
        Self {
            replayed,
            measured_at: 0,
            at_least,
            total,
            footprint: state.values().map(footprint).sum(),
        }
    }

    pub fn add(&mut self, bytes: usize, effects: &[Effect]) {
        self.replayed += bytes;
        for effect in effects {
            let Some(size) = self.at_least.get_mut(&effect.field) else { continue };
            self.footprint += effect.change.kept().map_or(0, footprint);
            self.total -= *size;
            *size = match &effect.change {
                Change::Set(value) | Change::Reset(value) | Change::Total(_, value) => {
                    weight(value)
                }
                Change::Append(item) => *size + weight(item),
                Change::Fold(_) => *size,
                _ => 0,
            };
            self.total += *size;
        }
    }

    pub fn may_be_due(&self) -> bool {
        self.replayed > FLOOR.max(2 * self.total).max(self.measured_at + self.measured_at / 2)
    }

    /// Measures the state, if it could be encoded, and says whether to store it. The memories of
    /// subgraphs are stored with it, and weigh `remembered`.
    pub fn is_due(&mut self, state: Option<&Map<String, Value>>, remembered: usize) -> bool {
        let replayed = self.replayed;
        if let Some(state) = state {
            *self = Self::new(state, replayed);
        }
        self.measured_at = replayed;
        let total = self.total + remembered;
        // Escapes can make JSON six times its weight, and a record must stay within its limit.
        state.is_some() && replayed > 2 * total && total < frame::MAX_BYTES / 8
    }
}
