//! The proof that a call has passed its gate.

use std::ops::Deref;

/// The arguments of a call that has passed its gate. It dereferences to them.
///
/// Only a gate makes one, and it cannot be copied or decoded. So a function that takes a ticket can
/// neither be called without one:
///
/// ```compile_fail,E0451
/// let forged = state_agent::Ticket { arguments: 240, approved_by: None, idempotency_key: "".into() };
/// ```
///
/// nor become a tool with no gate:
///
/// ```compile_fail,E0277
/// # use state_core::prelude::*;
/// # use state_agent::{Ticket, Tool};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)] struct Refund { cents: u64 }
/// async fn refund(_: Ticket<Refund>, _: NodeContext) -> NodeResult { Ok(()) }
/// let tool = Tool::new("refund", "Pays a customer back.", refund);
/// ```
///
/// [`Tool`](crate::Tool) has an example of its use.
#[derive(Debug)]
pub struct Ticket<A> {
    arguments: A,
    approved_by: Option<String>,
    idempotency_key: String,
}

impl<A> Ticket<A> {
    pub(super) fn new(arguments: A, approved_by: Option<String>, idempotency_key: String) -> Self {
        Self { arguments, approved_by, idempotency_key }
    }

    pub(super) fn try_map<B, E>(self, map: fn(&A) -> Result<B, E>) -> Result<Ticket<B>, E> {
        Ok(Ticket::new(map(&self.arguments)?, self.approved_by, self.idempotency_key))
    }

    /// Who approved the call, or `None` if the tool's rule let it pass.
    pub fn approved_by(&self) -> Option<&str> {
        self.approved_by.as_deref()
    }

    /// The same in every attempt at this call, and different for any other.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    /// The arguments.
    pub fn into_inner(self) -> A {
        self.arguments
    }
}

impl<A> Deref for Ticket<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.arguments
    }
}
