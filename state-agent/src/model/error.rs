//! Why there is no reply, and when to try again.

use std::time::Duration;

use state_core::{Error, NodeError, Retry};

/// Why a model gave no whole reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A rate limit, an outage or a broken stream. Another attempt may succeed.
    #[error("the model is unavailable: {reason}")]
    Unavailable {
        /// What happened.
        reason: String,
        /// How long the server has asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The conversation is more than the model's window. An agent shortens it, and asks again.
    #[error("the conversation is too long for the model: {0}")]
    TooLong(String),
    /// The key is missing or wrong, or may not use this model.
    #[error("the provider did not accept the key: {0}")]
    BadKey(String),
    /// The account's credit or quota is used up.
    #[error("the account at the provider has no quota left: {0}")]
    NoQuota(String),
    /// The request cannot work as it is, for another reason.
    #[error("the request to the model failed: {0}")]
    Invalid(String),
    /// The model stopped before the end, for this reason.
    #[error("the reply was cut off ({0}); allow it more tokens, or shorten the conversation")]
    CutOff(String),
    /// The model, or a filter, declined to answer.
    #[error("the model refused: {0}")]
    Refused(String),
    /// The reply cannot be understood, or none fitted the type that was asked for.
    #[error("the reply is malformed: {0}")]
    Malformed(String),
}

impl ModelError {
    pub(crate) fn can_be_mended(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::TooLong(_))
    }

    #[cfg(feature = "providers")]
    pub(crate) fn unreadable(what: &str) -> Self {
        Self::Malformed(format!("it has {what:.200}, which this client cannot handle"))
    }

    #[cfg(feature = "providers")]
    pub(crate) fn nameless_call() -> Self {
        Self::unreadable("a tool call with no name")
    }

    #[cfg(feature = "providers")]
    pub(crate) fn reason_mut(&mut self) -> &mut String {
        match self {
            Self::Unavailable { reason, .. }
            | Self::TooLong(reason)
            | Self::BadKey(reason)
            | Self::NoQuota(reason)
            | Self::Invalid(reason)
            | Self::CutOff(reason)
            | Self::Refused(reason)
            | Self::Malformed(reason) => reason,
        }
    }

    pub(crate) fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable { reason: reason.into(), retry_after: None }
    }

    pub(crate) fn broken_off() -> Self {
        Self::unavailable("its reply was cut off in transit")
    }
}

/// The retry for a node that calls a model. It covers [`ModelError::Unavailable`] and the node's
/// timeout, and waits as long as `Retry-After` says. An [`Agent`](crate::Agent) has `retry(4)`.
///
/// [`Model`](crate::Model) has an example.
pub fn retry(attempts: u32) -> Retry {
    let is_passing = |error: &NodeError| {
        matches!(error.downcast_ref(), Some(ModelError::Unavailable { .. }))
            || matches!(error.downcast_ref(), Some(Error::TimedOut { .. }))
    };
    Retry::attempts(attempts)
        .backoff(Duration::from_millis(500), Duration::from_secs(20))
        .when(is_passing)
        .at_least(|error| match error.downcast_ref()? {
            ModelError::Unavailable { retry_after, .. } => *retry_after,
            _ => None,
        })
}
