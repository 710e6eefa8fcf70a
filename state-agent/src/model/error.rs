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
    /// The request cannot work as it is, as with a wrong key or too long a conversation.
    #[error("the request to the model failed: {0}")]
    Invalid(String),
    /// The model stopped before the end, for this reason.
    #[error("the reply was cut off ({0}); allow it more tokens, or shorten the conversation")]
    CutOff(String),
    /// The model, or a filter, declined to answer.
    #[error("the model refused: {0}")]
    Refused(String),
    /// No reply fitted the type that was asked for.
    #[error("the reply is malformed: {0}")]
    Malformed(String),
}

/// How servers say that a request is more than the model's window: OpenAI and vLLM, Anthropic, Gemini
/// and llama.cpp.
const TOO_LONG: [&str; 7] = [
    "context_length_exceeded",
    "maximum context length",
    "maximum model length",
    "prompt is too long",
    "exceed context limit",
    "exceeds the maximum number of tokens",
    "exceeds the available context size",
];

impl ModelError {
    /// Whether the conversation has overflowed the model's window. A [`Model`](crate::Model) of your own
    /// says so with `context_length_exceeded` in an [`Invalid`](Self::Invalid).
    pub fn is_too_long(&self) -> bool {
        // Some servers say it only once their stream has begun, where any other error may pass.
        let (Self::Invalid(reason) | Self::Unavailable { reason, .. }) = self else { return false };
        TOO_LONG.iter().any(|words| reason.contains(words))
    }

    pub(crate) fn can_be_mended(&self) -> bool {
        matches!(self, Self::Unavailable { .. }) || self.is_too_long()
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
