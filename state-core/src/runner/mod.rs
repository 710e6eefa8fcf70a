//! Threads that run themselves: requests in the store, and the workers that take them.
//!
//! Whatever may give a thread work also puts it on its graph's list of due threads, in the same
//! transaction. That entry is only a hint: a worker's `dispatch` reads the thread's rows, and
//! `run/plan.rs` decides from those alone. So a hint that comes twice, or too early, does no harm.

mod adopt;
mod commands;
mod dispatch;
mod dispatcher;
pub mod engine;
mod events;
#[cfg(feature = "metrics")]
mod gauges;
mod handle;
mod hosted;
mod queue;
mod reader;
mod resumption;
mod schedule;
mod settings;
mod shares;
mod upkeep;
mod versions;
mod worker;

pub use events::RunEvents;
pub use handle::{RunHandle, RunQueue};
pub use queue::{Queue, Submission};
pub use reader::{EventPage, EventReader, Logged, Position};
pub use resumption::Resumption;
pub use worker::{Worker, delegate, engine_worker};
