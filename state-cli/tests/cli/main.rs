//! The command line as a program, and the page that it writes.
#![allow(dead_code, reason = "files are shared with the examples and the other tests")]

mod browser;
mod commands;
#[path = "../../../tests/support/process.rs"]
mod process;
mod sample;

const PROGRAM: &str = env!("CARGO_BIN_EXE_state-cli");
