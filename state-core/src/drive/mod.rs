//! The loop, and its two hosts: in this process, and remote.
//!
//! Invoke, stream, resume, subgraph calls and remote workers all make a [`driver::Driver`]. The
//! local host has it run step after step. The remote host has it run one task, or one commit.

mod brakes;
mod commit;
pub(crate) mod driver;
pub(crate) mod local;
pub(crate) mod remote;
mod results;
mod steps;
pub(crate) mod subgraph;
