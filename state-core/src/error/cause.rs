//! The errors of nodes and stores, whose types are the user's.

use std::any::TypeId;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BoxError, Error};

/// What a node returns: its writes, or any error.
pub type NodeResult<W = ()> = Result<W, NodeError>;

/// A node's failure. `?` converts any error, string or `anyhow::Error` to it.
///
/// [`Retry`](crate::Retry) has an example.
pub struct NodeError(pub(crate) BoxError);

impl<E: Into<BoxError>> From<E> for NodeError {
    fn from(error: E) -> Self {
        Self(as_anyhow(error).map_or_else(Into::into, |error| Box::new(Anyhow(error))))
    }
}

/// For `?` in a test or a `main` that calls a node's function itself.
impl From<NodeError> for anyhow::Error {
    fn from(NodeError(error): NodeError) -> Self {
        error.downcast().map_or_else(Self::from_boxed, |held: Box<Anyhow>| held.0)
    }
}

impl NodeError {
    /// Marks the failure of an [approved call](crate::NodeContext::redeem) as certain: the outside has
    /// said that nothing happened under its idempotency key, as when a card is declined. An equal call
    /// in a later run then gets a new key. After any other error it gets the same one.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # async fn is_accepted(_: u64, _: &str) -> NodeResult<bool> { Ok(true) }
    /// async fn charge(cents: u64, key: String) -> NodeResult {
    ///     match is_accepted(cents, &key).await? {
    ///         true => Ok(()),
    ///         false => Err(state_core::NodeError::certain("the card was declined")),
    ///     }
    /// }
    /// ```
    pub fn certain(error: impl Into<Self>) -> Self {
        Self(Box::new(Certain(error.into().0)))
    }

    pub(crate) fn is_certain(&self) -> bool {
        self.downcast_ref::<Certain>().is_some()
    }

    /// The outermost `E` among the error and its causes. It looks through `anyhow`, through
    /// `source()`, and into a subgraph's failure.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|error| error.downcast_ref())
    }

    pub(crate) fn chain(&self) -> impl Iterator<Item = &AnyError> {
        chain(&*self.0)
    }
}

type AnyError = dyn std::error::Error + 'static;

/// An error and its causes. Some wrappers answer `source()` for the error that they hold, which
/// would skip it.
fn chain(outermost: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(outermost), |error| {
        let cause = error.downcast_ref().or_else(|| error.downcast_ref().and_then(Error::cause));
        if let Some(Cause(held)) = cause {
            Some(&**held)
        } else if let Some(Anyhow(held)) = error.downcast_ref() {
            Some(held.as_ref())
        } else if let Some(Certain(held)) = error.downcast_ref() {
            Some(&**held)
        } else if let Some(held) = error.downcast_ref().and_then(std::io::Error::get_ref) {
            Some(held)
        } else {
            error.source()
        }
    })
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Certain(BoxError);

/// Boxing an `anyhow::Error` hides the type of the error in it for good, so it is kept whole.
#[derive(thiserror::Error)]
#[error(transparent)]
struct Anyhow(anyhow::Error);

impl fmt::Debug for Anyhow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `Any` would do this safely, but needs `E: 'static`, and then `?` would refuse a borrowed `&str`.
#[expect(unsafe_code, reason = "safe Rust cannot test the type of a value that may borrow")]
fn as_anyhow<E>(error: E) -> Result<anyhow::Error, E> {
    if typeid::of::<E>() != TypeId::of::<anyhow::Error>() {
        return Err(error);
    }
    // SAFETY: the ids ignore only lifetimes, and `anyhow::Error` has none, so `E` is that type.
    // The original is never dropped, so the copy is its only owner.
    Ok(unsafe { std::mem::transmute_copy::<E, anyhow::Error>(&ManuallyDrop::new(error)) })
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

/// The error of a node or a store, inside an [`Error`]. Serialized, it keeps only
/// its message.
///
/// [`Error`] has an example.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Cause(pub(crate) Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// As [`NodeError::downcast_ref`]. A subgraph's error is an [`Error`].
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        chain(&*self.0).find_map(|error| error.downcast_ref())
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
