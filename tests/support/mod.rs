//! What several test programs share.
#![allow(dead_code, reason = "each program uses a part")]

pub mod conformance;
pub mod process;
pub mod storm;
pub mod values;
