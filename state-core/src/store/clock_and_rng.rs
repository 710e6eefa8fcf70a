//! The time and random numbers, which tests replace.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::schema::json::hex;

/// Milliseconds since the Unix epoch.
pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, millis_of)
}

pub(crate) fn millis_of(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// 128 random bits, in hex.
pub(crate) fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex(&bytes)
}

#[derive(Clone, Default)]
pub(crate) struct ClockAndRng {
    pub clock: Option<Arc<dyn Fn() -> SystemTime + Send + Sync>>,
    /// For the crash test, whose trials must all come to the same keys.
    pub same_nonce: bool,
}

impl ClockAndRng {
    /// In milliseconds since the Unix epoch.
    pub fn now(&self) -> u64 {
        millis(self.clock.as_ref().map_or_else(SystemTime::now, |clock| clock()))
    }

    /// Sets a plan apart from any other that the thread may make at the same step. That takes
    /// fewer bits than an id, and every record holds one.
    pub fn nonce(&self) -> String {
        if self.same_nonce { "0".into() } else { random_id()[..16].into() }
    }
}

/// The real time in microseconds, for what must be in order even if a test's clock stands still.
pub(crate) fn real_micros() -> u64 {
    let since = SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    since.as_micros().try_into().unwrap_or(u64::MAX)
}
