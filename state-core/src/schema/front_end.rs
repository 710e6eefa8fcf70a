//! What the page of a run's user offers to the run's model.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The tools and the context that a front end has sent with a run. A node finds it with
/// [`NodeContext::front_end`](crate::NodeContext::front_end).
///
/// To call one of its tools, write a reply with the call and end the run. The result comes as the next input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrontEnd {
    /// The field that has the conversation with its user. Whoever wrote that wrote all of this, so it is
    /// only for a model that reads that field.
    pub conversation: String,
    /// The tools that it runs itself.
    pub tools: Vec<FrontEndTool>,
    /// What it shows, each as a description and a value.
    pub context: Vec<(String, String)>,
}

/// A tool that runs in a [`FrontEnd`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrontEndTool {
    /// What the model calls it by.
    pub name: String,
    /// What it does.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, or null if it has none.
    #[serde(default)]
    pub parameters: Value,
}
