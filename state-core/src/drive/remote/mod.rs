//! The host that runs a call in pieces, which different processes can each do, and repeat: what
//! `state-temporal` drives.
//!
//! The coordinator holds only a [`protocol::Cursor`]. It calls `begin`, then for each step
//! `run_task` for every task and `commit`, and ends with `pause` or [`stop::stop`] unless the run
//! is done. Each piece loads the part of the open step that it needs, so none has rules of its own.

pub(crate) mod client;
pub(crate) mod errors;
pub(crate) mod host;
pub(crate) mod protocol;
pub(crate) mod stop;
