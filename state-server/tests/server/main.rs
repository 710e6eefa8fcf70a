//! The server through its routes, in this process. `scripts/test-services clients` has the real clients.

#[path = "../../examples/demo/graphs.rs"]
mod demo;
mod kit;

mod a2a;
mod access;
mod approvals;
mod connections;
mod contract;
mod cut_off;
mod damage;
mod input;
mod meetings;
mod private;
mod runs;
mod secrets;
mod states;
mod streams;
mod upkeep;
