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

/// Compiles and runs the code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/fields.md")]
    struct Fields;
    #[doc = include_str!("../docs/flows.md")]
    struct Flows;
    #[doc = include_str!("../docs/graphs.md")]
    struct Graphs;
    #[doc = include_str!("../docs/memory.md")]
    struct Memory;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/runner.md")]
    struct Runner;
    #[doc = include_str!("../docs/runs.md")]
    struct Runs;
    #[doc = include_str!("../docs/server.md")]
    struct Server;
    #[doc = include_str!("../docs/subgraphs.md")]
    struct Subgraphs;
    #[doc = include_str!("../docs/threads.md")]
    struct Threads;
}
