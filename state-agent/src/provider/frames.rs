//! Reads from a stream's raw frames what `genai` leaves out: a refusal, and the usage so far.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use genai::chat::{ChatFrameSink, FrameCtx, RawFrameRef};
use serde_json::Value;
use state_core::Usage;

#[derive(Clone, Default)]
pub(super) struct Frames(Arc<Mutex<Seen>>);

#[derive(Default)]
pub(super) struct Seen {
    pub bytes: usize,
    /// `Some` from the first frame on, since the request is paid for by then.
    pub usage: Option<Usage>,
    pub refusal: String,
}

impl Frames {
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The keys that add up to the tokens in and out, at OpenAI, Anthropic and Gemini in turn.
const INPUT: [&[&str]; 3] = [
    &["prompt_tokens"],
    &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"],
    &["promptTokenCount", "toolUsePromptTokenCount"],
];
const OUTPUT: [&[&str]; 3] =
    [&["completion_tokens"], &["output_tokens"], &["candidatesTokenCount", "thoughtsTokenCount"]];

impl ChatFrameSink for Frames {
    fn on_frame(&self, _: &FrameCtx, frame: RawFrameRef<'_>) {
        let mut seen = self.seen();
        seen.bytes += frame.data.len();
        let Some(frame) = frame.json().filter(|frame| frame.get("error").is_none()) else { return };
        let usage = seen.usage.get_or_insert_default();
        let places = ["/usage", "/message/usage", "/usageMetadata"];
        for counts in places.iter().filter_map(|place| frame.pointer(place)) {
            // The counts are running totals, and a later frame may leave some out.
            usage.input_tokens = usage.input_tokens.max(total(counts, INPUT));
            usage.output_tokens = usage.output_tokens.max(total(counts, OUTPUT));
        }
        for place in ["/choices/0/delta/refusal", "/promptFeedback/blockReason"] {
            seen.refusal.extend(frame.pointer(place).and_then(Value::as_str));
        }
    }
}

/// A server may give one count under the names of two APIs, so those are not added up.
fn total(counts: &Value, keys_by_api: [&[&str]; 3]) -> u64 {
    let sum = |keys: &[&str]| {
        keys.iter().filter_map(|key| counts[key].as_u64()).fold(0, u64::saturating_add)
    };
    keys_by_api.into_iter().map(sum).max().unwrap_or(0)
}
