//! Who made a write.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A task: a node, and its place among that node's Sends if it is a worker.
///
/// It displays as `review`, or as `review[2]` for the third item.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(from = "Compact", into = "Compact")]
#[non_exhaustive]
pub struct Author {
    /// The node's name, or [`START`](crate::START) for the input.
    pub node: String,
    /// For a worker, which of the step's Sends to it this task is, from 0.
    pub item: Option<usize>,
}

impl Author {
    pub(crate) fn new(node: &str, item: Option<usize>) -> Self {
        Self { node: node.into(), item }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Some(item) => write!(f, "{}[{item}]", self.node),
            None => f.pad(&self.node),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(untagged)]
enum Compact {
    Node(String),
    Worker(String, usize),
}

impl From<Compact> for Author {
    fn from(compact: Compact) -> Self {
        match compact {
            Compact::Node(node) => Self { node, item: None },
            Compact::Worker(node, item) => Self { node, item: Some(item) },
        }
    }
}

impl From<Author> for Compact {
    fn from(Author { node, item }: Author) -> Self {
        match item {
            None => Self::Node(node),
            Some(item) => Self::Worker(node, item),
        }
    }
}
