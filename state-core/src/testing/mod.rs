//! Tests for your own graphs and stores. It needs the `testing` feature.
//!
//! | To check that | Use |
//! |---|---|
//! | a field had one writer, or who wrote what | [`trace`] |
//! | no result depends on the order of parallel writes | [`order_test`] |
//! | one node does its job | [`run_node`], [`run_worker`] |
//! | a crash at any moment changes nothing | [`crash_test`] |
//! | a store keeps the contract | [`check_store`] |

mod crash;
mod node;
mod order;
#[macro_use]
mod store;

mod rows;
mod trace;

pub use crash::crash_test;
pub use node::{run_node, run_worker};
pub use order::order_test;
pub use store::check_store;
pub use trace::{Trace, trace};

/// What a test found. It prints as plain text, from `unwrap` too.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl std::fmt::Debug for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
