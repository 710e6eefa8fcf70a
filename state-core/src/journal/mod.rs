//! Threads as they are stored: records, replay, questions, leases and the `Store` trait.
//!
//! Nothing here knows the user's types, so a tool can read and operate any thread.

pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod image;
pub(crate) mod lease;
pub(crate) mod memory;
pub(crate) mod migrate;
pub(crate) mod record;
pub(crate) mod store;
pub(crate) mod thread;
pub(crate) mod threads;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::schema::json::hex;

/// Milliseconds since the Unix epoch.
pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX))
}

pub(crate) fn now() -> u64 {
    millis(SystemTime::now())
}

/// 128 random bits, in hex.
pub(crate) fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex(&bytes)
}
