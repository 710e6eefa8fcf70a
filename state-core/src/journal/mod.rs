//! Threads as they are stored: records, replay, questions, leases and the `Store` trait.
//!
//! Nothing here knows the user's types, so a tool can read and operate any thread.

pub(crate) mod ambient;
pub(crate) mod calls;
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod image;
pub(crate) mod inside;
pub(crate) mod lease;
pub(crate) mod memory;
mod memory_rows;
pub(crate) mod migrate;
pub(crate) mod questions;
pub(crate) mod record;
pub(crate) mod rows;
pub(crate) mod store;
pub(crate) mod survey;
pub(crate) mod thread;
pub(crate) mod threads;
