//! The library through its public API, with no server.
#![allow(clippy::unit_arg, reason = "`Ok(effect())` keeps a test's node on one line")]

#[path = "../stores/mod.rs"]
mod stores;
#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod kit;
#[macro_use]
mod runner;

mod approvers;
mod attachments;
mod audit;
mod before_commit;
mod cache;
mod checks;
mod conformance;
mod control;
mod damage;
mod deploys;
mod earlier_calls;
mod edited_calls;
mod encryption;
mod erasure;
mod failures;
mod fast_paths;
mod fields;
mod flow_calls;
mod flow_choices;
mod flow_soundness;
mod flows;
mod formats;
mod gates;
mod hazards;
mod in_order;
mod inside;
mod layout;
mod live_events;
mod memories;
mod nested;
mod open_step;
mod parts;
mod reads;
mod refused_deploys;
mod remote;
mod removals;
mod replay;
mod reports;
mod routes;
mod runner_edges;
mod segments;
mod shared_memory;
mod shared_memory_edges;
mod signals;
mod soundness;
mod sqlite;
mod steps;
mod stops;
mod subgraphs;
mod test_kit;
mod threads;
mod tickets;
mod unwanted;
mod values;
mod workers;
