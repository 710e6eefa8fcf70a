//! Where a run has stopped. Each stretch between two stops is a [`Segment`](crate::Segment).

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::frame::is_default;

/// How many stops a run keeps. Its row is written whole, so it must not grow without end.
const STOPS_KEPT: usize = 64;

/// What its sender has said of a run, and where the run has stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Segments {
    /// The label of the first segment.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Value,
    /// The sender's digest of the request.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: Option<String>,
    /// Whether it abandons a run that is stopped, where another request would wait for that one.
    #[serde(skip_serializing_if = "is_default")]
    pub displaces: bool,
    /// Whether its last segment was taken out of the state.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: bool,
    /// How many stops came before those that are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten: u32,
    /// Oldest first.
    #[serde(rename = "rests", skip_serializing_if = "is_default")]
    pub stops: Vec<SegmentStop>,
}

/// A stop that ends a segment: a pause for a person, or a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SegmentStop {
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
    /// When the next segment began.
    #[serde(skip_serializing_if = "is_default")]
    pub resumed_at: Option<u64>,
    /// The label of that segment.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Value,
}

impl Segments {
    /// Whether its last segment has ended in a stop.
    pub fn is_stopped(&self) -> bool {
        self.stops.last().is_some_and(|stop| stop.resumed_at.is_none())
    }

    /// The number of the segment that is under way or, after a stop, that comes next.
    pub fn segment(&self) -> u32 {
        self.forgotten.saturating_add(self.stops.len() as u32)
    }

    /// Whether the segment with this number has begun, or is the first.
    pub fn has_begun(&self, segment: u32) -> bool {
        segment < self.segment() || segment == self.segment() && !self.is_stopped()
    }

    /// How far back a rollback of the segment under way may go.
    pub fn floor(&self) -> Option<u64> {
        (!self.is_stopped()).then(|| self.stops.last().map_or(0, |stop| stop.step))
    }

    pub fn fingerprint(&self) -> Option<&str> {
        // Format 2 has it in the label.
        self.fingerprint.as_deref().or(self.label["request"].as_str())
    }

    /// The fingerprint stays, so that a repeated request is still known.
    pub fn erase_labels(&mut self) {
        self.fingerprint = self.fingerprint().map(String::from);
        self.label = Value::Null;
        self.stops.iter_mut().for_each(|stop| stop.label = Value::Null);
    }

    /// Labels the segment that follows its last stop.
    pub(super) fn label_next(&mut self, label: Value) {
        if let Some(stop) = self.stops.last_mut() {
            stop.label = label;
        }
    }

    pub(super) fn resume(&mut self, now: u64) {
        if let Some(stop) = self.stops.last_mut() {
            stop.resumed_at.get_or_insert(now);
        }
    }

    /// A pause of a run that is stopped already ends no segment, since none has begun.
    pub(super) fn stop(&mut self, stop: SegmentStop) {
        if stop.failed || !self.is_stopped() {
            self.resume(stop.at);
            self.stops.push(stop);
        }
        if self.stops.len() > STOPS_KEPT {
            self.stops.remove(0);
            self.forgotten = self.forgotten.saturating_add(1);
        }
    }
}
