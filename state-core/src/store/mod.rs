//! For those who write a [`Store`]. `state-store` has SQLite and Postgres.
//!
//! A store keeps bytes and enforces leases. It does not read what it keeps.

pub(crate) mod clock_and_rng;
pub(crate) mod contract;
pub(crate) mod memory;
mod memory_rows;
pub(crate) mod rows;

pub use contract::{Acquire, Acquired, Batch, QuestionQuery, QuestionRow};
pub use contract::{Store, StoreFuture, Written};
pub use memory::MemoryStore;
pub use rows::{Bell, ListQuery, Row, RowChanges};
