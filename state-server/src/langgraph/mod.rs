//! The API of LangGraph's clients: its routes, and its words for states and events.

pub mod assistant;
mod assistants;
mod attachments;
mod channels;
mod commands;
mod crons;
mod drawing;
mod memory;
mod run_body;
mod run_stream;
mod runs;
mod snapshot;
mod states;
mod subgraph_states;
mod tasks;
mod thread_stream;
mod threads;
pub mod upkeep;
mod wait;
#[cfg(feature = "webhooks")]
pub mod webhook;

use crate::routes::table::Table;

pub fn add(table: &mut Table) {
    assistants::add(table);
    threads::add(table);
    states::add(table);
    attachments::add(table);
    runs::add(table);
    crons::add(table);
    memory::add(table);
    commands::add(table);
}
