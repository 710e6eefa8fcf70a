//! Runs the conformance cases in `tests/cases.jsonl`, whose results were recorded from LangGraph,
//! through the public API.

mod actions;
mod case;
mod graph;
mod state;

pub use actions::{run_case, summarize};
pub use case::{Action, Case};
pub use graph::{Probe, build};
pub use state::{Board, Values};
