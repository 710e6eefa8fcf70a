//! The legs of a run.
//!
//! A run lasts through pauses and failures. To a client of `state-server` each stretch between two
//! of those is a run of its own, and here that is called a *leg*.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::frame::is_default;

/// How many rests a run keeps. Its row is written whole, so it must not grow without end.
const RESTS_KEPT: usize = 64;

/// What a server has said of a run, and where the run has come to rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// The server's own notes on the first leg.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Value,
    /// Whether it abandons a run that is at rest, where another request would wait for that one.
    #[serde(skip_serializing_if = "is_default")]
    pub displaces: bool,
    /// Whether its last leg was taken out of the state.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: bool,
    /// How many rests came before those that are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten: u32,
    #[serde(skip_serializing_if = "is_default")]
    /// Oldest first.
    pub rests: Vec<Rest>,
}

/// A stop that ends a leg: a pause for a person, or a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rest {
    /// The step that was open.
    pub step: u64,
    /// When, in milliseconds since the Unix epoch.
    pub at: u64,
    /// Whether it is a failure, and not a pause.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: bool,
    /// The ids of the questions that it waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub questions: Vec<String>,
    /// When the next leg began.
    #[serde(skip_serializing_if = "is_default")]
    pub resumed_at: Option<u64>,
    /// The server's own notes on that leg.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Value,
}

impl Course {
    /// Whether its last leg has ended in a rest.
    pub fn is_resting(&self) -> bool {
        self.rests.last().is_some_and(|rest| rest.resumed_at.is_none())
    }

    /// The number of the leg that is under way or, at rest, that comes next.
    pub fn leg(&self) -> u32 {
        self.forgotten.saturating_add(self.rests.len() as u32)
    }

    /// Whether the leg with this number has begun, or is the first.
    pub fn has_begun(&self, leg: u32) -> bool {
        leg < self.leg() || leg == self.leg() && !self.is_resting()
    }

    /// How far back a rollback of the leg under way may go.
    pub(crate) fn floor(&self) -> Option<u64> {
        (!self.is_resting()).then(|| self.rests.last().map_or(0, |rest| rest.step))
    }

    /// Of what the client said, it keeps only the digest by which a server knows a repeat.
    pub(super) fn erase_labels(&mut self) {
        let labels = self.rests.iter_mut().map(|rest| &mut rest.label).chain([&mut self.label]);
        labels
            .filter_map(Value::as_object_mut)
            .for_each(|label| label.retain(|key, _| key == "request"));
    }

    pub(super) fn resume(&mut self, now: u64) {
        if let Some(rest) = self.rests.last_mut() {
            rest.resumed_at.get_or_insert(now);
        }
    }

    /// A pause of a run that is at rest already ends no leg, since none has begun.
    pub(super) fn rest(&mut self, rest: Rest) {
        if rest.failed || !self.is_resting() {
            self.resume(rest.at);
            self.rests.push(rest);
        }
        if self.rests.len() > RESTS_KEPT {
            self.rests.remove(0);
            self.forgotten = self.forgotten.saturating_add(1);
        }
    }
}
