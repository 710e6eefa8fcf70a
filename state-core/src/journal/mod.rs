//! Threads as they are stored: records, replay, questions and leases.
//!
//! Nothing here knows the user's types, so a tool can read and operate any thread.

mod all_ids;
mod answers;
pub(crate) mod attachment;
pub(crate) mod calls;
pub(crate) mod encryption;
mod expiry;
pub mod extra_row;
pub(crate) mod history;
pub(crate) mod image;
pub mod index;
pub(crate) mod inside;
pub(crate) mod lease;
mod metadata;
pub(crate) mod migrate;
pub(crate) mod questions;
mod recent;
pub(crate) mod record;
mod row_access;
pub(crate) mod row_keys;
pub(crate) mod run_rows;
mod run_writes;
mod secrets;
pub(crate) mod signals;
pub(crate) mod tail;
pub mod tenant;
pub(crate) mod thread;
pub(crate) mod threads;
mod undone;
pub(crate) mod watch;
