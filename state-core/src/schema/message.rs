//! Items of a `#[reducer(messages)]` field.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::attachment::Attachment;

/// An item that `#[reducer(messages)]` can find by id. Implement it to use your own message type.
pub trait Identified {
    /// The id, or `None` to have the executor assign one.
    fn id(&self) -> Option<&str>;

    /// Stores the id that the executor assigned.
    fn set_id(&mut self, id: String);
}

/// A message in a conversation. It always has a role, so a reply cannot pass for the user's words.
///
/// ```
/// # use state_core::{Message, Role};
/// let conversation = [
///     Message::system("Be brief."),
///     Message::user("How long does a refund take?"),
///     Message::tool("policy: five days"),
///     Message::assistant("It takes five days.").with_id("answer"),
/// ];
/// assert_eq!(conversation[3].role, Role::Assistant);
/// ```
///
/// [`ToolCall`] shows a call and its result, and [`Attachment`] a message with an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Message {
    /// Writing a message with a known id replaces it in place. The commit fills in a missing id.
    pub id: Option<String>,
    /// Who speaks.
    pub role: Role,
    /// What they say.
    pub text: String,
    // The rest is left out of the JSON when empty, so that a plain message keeps its digest.
    /// Which person, agent or tool that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The images and documents that go with the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The calls that the model asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// In a tool's result: the id of its call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// In a tool's result: whether the call failed or did not run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// What the model thought before it spoke.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning: Vec<Reasoning>,
    /// What the reply cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// What a client or your own code has noted of it. No model is sent this.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

/// A model's request to run a tool.
///
/// ```
/// use state_core::{Message, ToolCall};
///
/// let call = ToolCall::new("call-1", "track", serde_json::json!({ "order": 7 }));
/// let asks = Message::assistant("").with_name("support").with_tool_call(call.clone());
/// let found = Message::tool_result(&call, "ships today");
/// assert_eq!(found.tool_call_id.as_ref(), Some(&asks.tool_calls[0].id));
/// assert!(Message::tool_error(&call, "no such order").is_error);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the call to its result.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object or, if the model wrote no valid JSON, the text that it wrote.
    pub arguments: Value,
    /// The provider's signature on the call, which goes back to it unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

/// One block of a model's reasoning, or another that only its provider knows, such as a web search. It goes
/// back unchanged, and only to its own provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Reasoning {
    /// Whose it is, such as `anthropic`.
    pub provider: String,
    /// The part that people can read.
    pub text: String,
    /// The provider's signature on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The whole block, if only the provider can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

/// The tokens that a reply took.
///
/// ```
/// assert_eq!(state_core::Usage::new(900, 40).total(), 940);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// Those of the request, cached or not.
    pub input_tokens: u64,
    /// Those of the reply, with its reasoning.
    pub output_tokens: u64,
    /// Those of the input that were read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    /// Those of the input that were written to that cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// Those of the output that were reasoning.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
}

fn is_zero(tokens: &u64) -> bool {
    *tokens == 0
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
        }
    }
}

impl ToolCall {
    /// A call with no signature.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments, signature: None }
    }
}

impl Usage {
    /// So many tokens in, and so many out.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Both together.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// Who speaks in a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The application's instructions.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool's result.
    Tool,
}

impl Message {
    fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            id: None,
            role,
            text: text.into(),
            name: None,
            attachments: Vec::new(),
            tool_calls: Vec::new(),
            tool_call_id: None,
            is_error: false,
            reasoning: Vec::new(),
            usage: None,
            metadata: Map::new(),
        }
    }

    /// The application's instructions.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, text)
    }

    /// What the person said.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, text)
    }

    /// What the model said.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, text)
    }

    /// What a tool returned.
    pub fn tool(text: impl Into<String>) -> Self {
        Self::new(Role::Tool, text)
    }

    /// What a tool returned for this call.
    pub fn tool_result(call: &ToolCall, text: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call.id.clone()), ..Self::tool(text).with_name(&call.name) }
    }

    /// Why this call failed, or did not run.
    pub fn tool_error(call: &ToolCall, text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::tool_result(call, text) }
    }

    /// The same message with its speaker's name.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The same message with one more attachment.
    #[must_use]
    pub fn with_attachment(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// The same message with one more tool call.
    #[must_use]
    pub fn with_tool_call(mut self, call: ToolCall) -> Self {
        self.tool_calls.push(call);
        self
    }

    /// The same message with an id of your choice.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }
}

impl Identified for Message {
    fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    fn set_id(&mut self, id: String) {
        self.id = Some(id);
    }
}
