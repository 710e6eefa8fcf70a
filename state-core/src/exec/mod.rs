//! One task: its context, attempts, timeouts and budget.
//!
//! A node's calls on its [`scope::NodeContext`] end up here. The rules are the open step's: this
//! room waits, polls and times, and tells it what happened.

mod abandoned;
mod attachments;
mod attend;
pub(crate) mod body;
pub(crate) mod budget;
pub(crate) mod cache;
pub(crate) mod call_log;
pub(crate) mod compiled;
mod context;
pub(crate) mod control;
pub(crate) mod event;
mod flows;
pub(crate) mod gate_policy;
pub(crate) mod gates;
mod given_up;
mod in_flight;
pub(crate) mod in_order;
pub(crate) mod once;
pub(crate) mod open_wait;
pub(crate) mod outlet;
pub(crate) mod policy;
pub(crate) mod scope;
pub(crate) mod shared;
pub(crate) mod task;
mod waits;
mod work;
