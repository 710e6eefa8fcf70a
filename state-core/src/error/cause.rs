//! The errors of nodes and stores, whose types are the user's.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::BoxError;

/// What a node returns: its writes, or any error.
pub type NodeResult<W = ()> = Result<W, NodeError>;

/// A node's failure. `?` converts any error, string or `anyhow::Error` to it.
pub struct NodeError(pub(crate) BoxError);

impl<E: Into<BoxError>> From<E> for NodeError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl NodeError {
    /// The error that it was made from, if that is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for NodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for NodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The error of a node or a store, inside an [`Error`]. Serialized, it keeps only its message.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Cause(pub(crate) Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// The original error, if that is an `E`. A subgraph's is an [`Error`].
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self(BoxError::from(message).into())
    }
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        cause.to_string()
    }
}
