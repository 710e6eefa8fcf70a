//! What a gate demands of an approval.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::open_step::Approvers;
use crate::schema::json::{self, Coded};

type Check<T> = Box<dyn FnOnce(&T) -> Result<(), String> + Send>;

/// The terms of [`approve_with`](crate::NodeContext::approve_with), for a call of type `T`.
///
/// ```
/// # use state_core::prelude::*;
/// # async fn node(cx: NodeContext) -> NodeResult {
/// let only_less = state_core::GatePolicy::new().check_edit(|cents: &u64| match cents {
///     ..=24_000 => Ok(()),
///     _ => Err("a refund cannot exceed the order".into()),
/// });
/// let answer = cx.approve_with("refund", 24_000, only_less).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct GatePolicy<T> {
    pub(super) valid_for: Option<Duration>,
    pub(super) approvers: Approvers,
    check_edit: Option<Check<T>>,
}

impl<T> Default for GatePolicy<T> {
    fn default() -> Self {
        Self { valid_for: None, approvers: Approvers::any(), check_edit: None }
    }
}

impl<T> fmt::Debug for GatePolicy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatePolicy").field("valid_for", &self.valid_for).finish_non_exhaustive()
    }
}

impl<T> GatePolicy<T> {
    /// Anyone may approve, the approval never expires, and an edit need only be a `T`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives it the expiry of [`approve_within`](crate::NodeContext::approve_within).
    pub fn within(self, valid_for: Duration) -> Self {
        Self { valid_for: Some(valid_for), ..self }
    }

    /// Says who must approve. An answer from anyone else is refused, wherever it is given.
    pub fn approvers(self, approvers: Approvers) -> Self {
        Self { approvers, ..self }
    }

    /// Has `check` judge an edited call. Its error reopens the question, and the reviewer sees it.
    pub fn check_edit(self, check: impl FnOnce(&T) -> Result<(), String> + Send + 'static) -> Self {
        Self { check_edit: Some(Box::new(check)), ..self }
    }

    pub(super) fn admit(self, edit: &Value) -> Coded<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let call = json::decode(edit)?;
        // Its ticket must be storable too.
        json::encode(&call)?;
        self.check_edit.map_or(Ok(()), |check| check(&call)).map(|()| call)
    }
}
