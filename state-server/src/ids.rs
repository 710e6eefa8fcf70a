//! The UUIDs and times by which clients know things.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};
use state_core::json::digest;
use state_core::{Entry, Segment};
use uuid::{Builder, Uuid};

use crate::api_error::{ApiError, Result};

/// What the id of every checkpoint begins with. The step follows, so ids sort as steps do.
const CHECKPOINT: &str = "00000000-0000-6000-8000-";

/// The id of the empty state before the first step. It sorts first.
const ROOT: &str = "00000000-0000-5000-8000-000000000000";

/// The state that a checkpoint's id names.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Point {
    #[serde(serialize_with = "minus_one")]
    Root,
    Step(u64),
}

fn minus_one<S: serde::Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_i64(-1)
}

impl Point {
    pub fn parse(checkpoint: &str) -> Result<Self> {
        let id = parse("a checkpoint", checkpoint)?.to_string();
        let step = id.strip_prefix(CHECKPOINT).and_then(|step| u64::from_str_radix(step, 16).ok());
        let point = step.map(Self::Step).or((id == ROOT).then_some(Self::Root));
        point.ok_or_else(|| ApiError::missing(format_args!("checkpoint {id}")))
    }

    /// The state that this step follows.
    pub fn before(entry: &Entry) -> Option<Self> {
        if entry.step == 0 || entry.from_root {
            Some(Self::Root)
        } else {
            entry.parent().map(Self::Step)
        }
    }

    pub fn step(self) -> Option<u64> {
        match self {
            Self::Root => None,
            Self::Step(step) => Some(step),
        }
    }

    pub fn id(self) -> String {
        self.step().map_or(ROOT.into(), |step| format!("{CHECKPOINT}{step:012x}"))
    }
}

pub fn random() -> String {
    Uuid::new_v4().to_string()
}

/// The same for the same parts, in every process.
pub fn derived(parts: &Value) -> String {
    Builder::from_custom_bytes(bits_of(parts).to_be_bytes()).into_uuid().to_string()
}

fn bits_of(parts: &Value) -> u128 {
    u128::from_str_radix(&digest(parts)[..32], 16).unwrap_or_default()
}

pub fn parse(what: &str, id: &str) -> Result<Uuid> {
    Uuid::try_parse(id).map_err(|_| {
        ApiError::invalid(format!("the id of {what} must be a UUID, and {id:.80} is none"))
    })
}

pub fn of_segment(segment: &Segment) -> String {
    of_parts(&segment.run.thread, segment.run.id, segment.number)
}

/// Holds the run and the segment, around the UUID's fixed bits. Some bits of the thread's id tell apart
/// two runs that were made in the same microsecond.
fn of_parts(thread: &str, run: u64, segment: u32) -> String {
    let salt = bits_of(&json!(thread)) as u64 & 0x3fff_ffff;
    let high = (run >> 12) << 16 | 0x8000 | run & 0xfff;
    Uuid::from_u64_pair(high, 1 << 63 | salt << 32 | u64::from(segment)).to_string()
}

pub fn segment_in(thread: &str, id: &str) -> Result<(u64, u32)> {
    let id = parse("a run", id)?;
    let (high, low) = id.as_u64_pair();
    let (run, segment) = ((high >> 16) << 12 | high & 0xfff, low as u32);
    let is_own = of_parts(thread, run, segment) == id.to_string();
    is_own.then_some((run, segment)).ok_or_else(|| ApiError::missing(format_args!("run {id}")))
}

/// In RFC 3339, whose years end at 9999.
pub fn time(millis: u64) -> String {
    humantime::format_rfc3339_millis(
        UNIX_EPOCH + Duration::from_millis(millis.min(253_402_300_799_000)),
    )
    .to_string()
}
