//! The server through its routes, in this process. `scripts/test-services clients` has the real clients.

#[path = "../../examples/demo/graphs.rs"]
mod demo;
mod kit;
#[path = "../office/graphs.rs"]
mod office;

mod a2a;
mod access;
mod ag_ui;
mod approvals;
mod assistants;
mod connections;
mod console;
mod contract;
mod cut_off;
mod damage;
mod files;
mod input;
mod meetings;
mod private;
mod review_apps;
mod run_options;
mod runs;
mod secrets;
mod states;
mod streams;
mod upkeep;
mod use_chat;
#[cfg(feature = "webhooks")]
mod webhooks;
