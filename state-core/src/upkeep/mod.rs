//! What an operator does to stored threads: export, prune, erase, verify and survey them.

pub(crate) mod erase;
pub(crate) mod export;
mod prune;
pub(crate) mod survey;
mod verify;
