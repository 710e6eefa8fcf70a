//! Agents through their public API, on scripted models and on servers that the tests start.
#![cfg(all(feature = "a2a", feature = "mcp", feature = "providers"))]

mod kit;

mod a2a;
mod assistant;
mod conversations;
mod crashes;
mod delegates;
mod endings;
mod examples;
mod files;
mod flows;
mod gates;
mod layers;
mod mcp;
mod mcp_habits;
mod models;
mod providers;
mod reading;
mod replies;
mod requests;
mod second_tries;
mod servers;
mod teams;
mod tools;
