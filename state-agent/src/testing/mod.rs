//! Models for your own tests: one that follows a script, and one that replays a real model.

mod recording;
mod scripted;

pub use recording::Recording;
pub use scripted::{Scripted, call};
