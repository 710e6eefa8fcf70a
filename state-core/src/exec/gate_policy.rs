//! What a gate demands of an approval.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::open_step::{Approvers, NO_EDITS};
use crate::schema::json::{self, Coded};

type Check<T> = Box<dyn FnOnce(&T) -> Result<(), String> + Send>;

/// The terms of [`approve_with`](crate::NodeContext::approve_with), for a call of type `T`.
///
/// ```
/// # use std::time::Duration;
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{Approvers, GatePolicy};
///
/// async fn settle(_: Snapshot<Refund>, cx: NodeContext) -> NodeResult<refund::Cents> {
///     let policy = GatePolicy::new()
///         .within(Duration::from_secs(3600))
///         .approvers(Approvers::any().with_role("finance"))
///         .check_edit(|cents: &u64| match cents {
///             ..=240 => Ok(()),
///             _ => Err("a refund cannot exceed the order".into()),
///         });
///     let ticket = cx.approve_with("refund", 240, policy).await??;
///     assert_eq!((*ticket.call(), ticket.by(), ticket.is_edited()), (120, "ana", true));
///     Ok(refund::Cents(cx.redeem(ticket, async |cents, _| Ok(cents)).await?))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::builder().node("settle", settle).edge(START, "settle").edge("settle", END);
/// let thread = graph.build()?.thread(&Threads::in_memory(), "order-7");
/// let asked = &thread.run(()).await?.paused().unwrap().questions[0];
/// thread.answer(&asked.id, &asked.digest, Answer::edit("ana", 120).with_roles(["finance"])).await?;
/// assert_eq!(thread.resume().await?.done().unwrap().cents, 120);
/// # Ok(()) }
/// ```
#[must_use]
pub struct GatePolicy<T> {
    pub(super) valid_for: Option<Duration>,
    pub(super) approvers: Approvers,
    pub(super) remarks: Vec<String>,
    pub(super) schema: Option<Value>,
    check_edit: Option<Check<T>>,
}

impl<T> Default for GatePolicy<T> {
    fn default() -> Self {
        Self {
            valid_for: None,
            approvers: Approvers::any(),
            remarks: Vec::new(),
            schema: None,
            check_edit: None,
        }
    }
}

impl<T> fmt::Debug for GatePolicy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatePolicy").field("valid_for", &self.valid_for).finish_non_exhaustive()
    }
}

impl<T> GatePolicy<T> {
    /// Anyone may approve, the approval never expires, and the call cannot be edited.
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

    /// Lets a reviewer [edit](crate::Answer::edit) the call, and has `check` judge the edit. Its
    /// error reopens the question, and the reviewer sees it.
    ///
    /// The check stands in for every node that has checked the first call, and for the rule that
    /// chose the approvers.
    pub fn check_edit(self, check: impl FnOnce(&T) -> Result<(), String> + Send + 'static) -> Self {
        Self { check_edit: Some(Box::new(check)), ..self }
    }

    /// Names a field of the call that only informs the reviewer. Two calls that differ in nothing else
    /// count as equal, when the thread looks for an earlier call that was never committed.
    pub fn remark(mut self, field: &str) -> Self {
        self.remarks.push(field.into());
        self
    }

    /// Has the question keep this JSON Schema of the call, from which a client can make a form.
    pub fn schema(self, schema: Value) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// As [`schema`](Self::schema), with that of `T`.
    #[cfg(feature = "schemars")]
    pub fn with_schema(self) -> Self
    where
        T: schemars::JsonSchema,
    {
        self.schema(json::schemas::schema_of::<T>())
    }

    pub(super) fn takes_edits(&self) -> bool {
        self.check_edit.is_some()
    }

    pub(super) fn admit(self, edit: &Value) -> Coded<T>
    where
        T: Serialize + DeserializeOwned,
    {
        // The edit may have been stored before a deploy took the check away.
        let check = self.check_edit.ok_or(NO_EDITS)?;
        let call = json::decode(edit)?;
        // Its ticket must be storable too.
        json::encode(&call)?;
        check(&call).map(|()| call)
    }
}
