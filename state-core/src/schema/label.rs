//! What can be said of where a value comes from, and of where it must not go.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A fact about a field, which spreads to all that is made from it. See
/// [`privileged`](crate::GraphBuilder::privileged) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    /// An outsider wrote it.
    Untrusted,
    /// It must not get out.
    Secret,
}

/// What a node or a tool has to do with labels. The builder has a method for each, and a library
/// gives them to [`mark_flow`](crate::GraphBuilder::mark_flow).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FlowMark {
    /// It gets values with this label from outside the state.
    Source(Label),
    /// The label must not reach it: it is privileged, or it discloses.
    Sink(Label),
    /// What it writes does not have the label, for this reason: it vouches, or it redacts.
    Clears(Label, String),
    /// It acts only on a person's approval of the exact call, so any label may reach it.
    Gated,
}

impl Label {
    pub(crate) const ALL: [Self; 2] = [Self::Untrusted, Self::Secret];

    /// What messages call a value that has it.
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Untrusted => "untrusted text",
            Self::Secret => "a secret",
        }
    }

    /// The builder's method that clears it.
    pub(crate) fn cleared_by(self) -> &'static str {
        match self {
            Self::Untrusted => "vouches",
            Self::Secret => "redacts",
        }
    }

    pub(crate) fn is_cleared_by(self, marks: &[FlowMark]) -> bool {
        marks.iter().any(|mark| matches!(mark, FlowMark::Clears(label, _) if *label == self))
    }

    /// Whether whatever has these marks must not be reached by the label.
    pub(crate) fn is_barred_by(self, marks: &[FlowMark]) -> bool {
        marks.contains(&FlowMark::Sink(self)) && !marks.contains(&FlowMark::Gated)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The words that follow the name of the node or the tool.
impl fmt::Display for FlowMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(label) => write!(f, "brings in {}", label.noun()),
            Self::Sink(Label::Untrusted) => f.write_str("is privileged"),
            Self::Sink(Label::Secret) => f.write_str("discloses what it reads"),
            Self::Clears(label, reason) => write!(f, "{}: {reason}", label.cleared_by()),
            Self::Gated => f.write_str("acts only on approval"),
        }
    }
}
