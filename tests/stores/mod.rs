//! Each format as its release stored it. Today's crates must finish the threads as that release did.
#![allow(dead_code, reason = "only `scripts/make-fixture` pauses the threads")]

mod format_1;
mod format_2;
mod format_2_served;
mod format_3;

use std::path::PathBuf;

use state_core::Threads;

pub const FORMATS: [&str; 3] = ["format_1", "format_2", "format_3"];

pub fn fixture(format: &str, extension: &str) -> PathBuf {
    PathBuf::from(format!("{}/tests/stores/{format}.{extension}", env!("CARGO_MANIFEST_DIR")))
}

/// `store` is `sqlite` or `postgres`: each has threads of its own, and so other idempotency keys.
pub async fn finish_as_released(format: &str, store: &str, threads: &Threads) {
    let seen = match format {
        "format_1" => format_1::finish(threads).await,
        "format_2" => format_2::finish(threads).await,
        _ => format_3::finish(threads).await,
    };
    let released = std::fs::read_to_string(fixture(format, &format!("{store}.txt"))).unwrap();
    assert_eq!(seen, released.lines().collect::<Vec<_>>(), "{format}");
}
