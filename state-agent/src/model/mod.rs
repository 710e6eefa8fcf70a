//! What a model is asked, what it answers, and how a node calls one.

mod call;
mod error;
mod layers;
mod structured;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{Attachment, Message, NodeResult, Usage};

#[cfg(feature = "providers")]
pub(crate) use call::MADE_UP_ID;
pub use call::{Delta, reply};
pub use error::{ModelError, retry};
pub use layers::{Layered, NextModel};
pub use structured::decode;
pub(crate) use structured::decode_with;
#[cfg(any(feature = "a2a", feature = "mcp"))]
pub(crate) use structured::is_first_time;

/// Gets a reply under a key, from a bare model or through layers.
pub(crate) type Ask<'a> = dyn Fn(String, Request) -> BoxFuture<'a, NodeResult<Message>> + Sync + 'a;

/// A language model. Nodes call it through [`reply`] or [`decode`], which record and charge.
///
#[doc = include_str!("../../doc/model.md")]
pub trait Model: Send + Sync + 'static {
    /// Makes one attempt at a reply. A stream that ends without [`Part::Done`] counts as broken.
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>>;

    /// Whether it may be sent [secrets](state_core::Label). See [`PrivateModel`].
    fn is_private(&self) -> bool {
        false
    }
}

impl<M: Model + ?Sized> Model for Arc<M> {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        (**self).stream(request)
    }

    fn is_private(&self) -> bool {
        (**self).is_private()
    }
}

/// A model that may be sent [secrets](state_core::Label), such as one on your own machines. Any other is
/// a way out, so an agent whose model can get a secret does not build.
#[derive(Clone, Debug)]
pub struct PrivateModel<M>(pub M);

impl<M: Model> Model for PrivateModel<M> {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        self.0.stream(request)
    }

    fn is_private(&self) -> bool {
        true
    }
}

/// One piece of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Part {
    /// More of its text.
    Text(String),
    /// More of its reasoning.
    Reasoning(String),
    /// A file that the model has made. It becomes an attachment of the reply, so the run needs a thread.
    File {
        /// Such as `image/png`.
        media_type: String,
        /// All of it.
        bytes: Vec<u8>,
    },
    /// All that the attempt has cost so far. It is charged even if the attempt fails.
    Usage(Usage),
    /// The whole reply. Only one that the model has finished may be sent as this.
    Done(Box<Message>),
}

/// What a model is asked.
///
/// [`Model`] and [`decode`] have examples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The conversation. A [`Model`] gets it with each call's result beside it, and no id twice.
    pub messages: Vec<Message>,
    /// The tools that it may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    /// Whether it must call one, or may not.
    #[serde(default, skip_serializing_if = "ToolChoice::is_auto")]
    pub tool_choice: ToolChoice,
    /// The JSON schema that its text must fit. [`decode`] sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    #[serde(skip)]
    repairs: Option<u32>,
    #[serde(skip)]
    pub(crate) is_for_user: Option<bool>,
    /// By the hash of the attachment.
    #[serde(skip)]
    bytes: HashMap<String, Arc<[u8]>>,
}

impl Request {
    /// A request with no tools.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let messages = messages.into_iter().collect();
        Self {
            messages,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            schema: None,
            repairs: None,
            is_for_user: None,
            bytes: HashMap::new(),
        }
    }

    /// Says whether the reply is meant for the user, and so streams as [`Delta`]s. By default it is,
    /// except in a subgraph and for [`decode`].
    #[must_use]
    pub fn for_user(self, streams: bool) -> Self {
        Self { is_for_user: Some(streams), ..self }
    }

    /// How often [`decode`] may send back a reply that does not fit. The default is 2.
    #[must_use]
    pub fn repairs(self, repairs: u32) -> Self {
        Self { repairs: Some(repairs), ..self }
    }

    /// Providers refuse to be told that none may be called, where there are none.
    #[cfg(feature = "providers")]
    pub(crate) fn choice_of_tool(&self) -> &ToolChoice {
        match self.tool_choice {
            ToolChoice::Forbidden if self.tools.is_empty() => &ToolChoice::Auto,
            _ => &self.tool_choice,
        }
    }

    /// For a [`Model`]: the bytes of an attachment in these messages.
    pub fn bytes(&self, attachment: &Attachment) -> Option<&[u8]> {
        self.bytes.get(attachment.sha256()).map(|bytes| &**bytes)
    }
}

/// Whether a model must call a tool, or may not. Some compatible servers ignore it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must call at least one.
    Required,
    /// It must call this one.
    Named(String),
    /// It must call none. The tools stay in the request, and so in the provider's cache.
    Forbidden,
}

impl ToolChoice {
    fn is_auto(&self) -> bool {
        *self == Self::Auto
    }

    pub(crate) fn allows(&self, tool: &str) -> bool {
        match self {
            Self::Auto | Self::Required => true,
            Self::Named(name) => name == tool,
            Self::Forbidden => false,
        }
    }
}

/// A tool, as a model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON schema of its arguments.
    pub schema: Value,
}
