//! The loop, and its two hosts.

pub(crate) mod commit;
pub(crate) mod driver;
pub mod remote;
pub(crate) mod results;
mod subgraph;
