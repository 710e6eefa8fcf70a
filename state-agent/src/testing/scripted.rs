//! A model that follows a script.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde_json::Value;
use state_core::{Message, Role, ToolCall};

use crate::model::{Model, ModelError, Part, Request};

type Script = dyn Fn(&Request) -> Result<Message, ModelError> + Send + Sync;

/// A model whose replies you choose. It streams them word by word. Its clones share one log.
///
/// ```
/// # use state_agent::{Agent, testing::Scripted};
/// # use state_core::prelude::*;
/// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message> }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let parrot = Scripted::new(|request| Ok(Message::assistant(&request.messages[0].text)));
/// let agent = Agent::<chat::Messages>::new(parrot.clone()).build()?;
/// let chat = agent.invoke(chat::Messages(Message::user("Hello."))).await?;
/// assert_eq!((chat.messages[1].text.as_str(), parrot.requests().len()), ("Hello.", 1));
/// # Ok(()) }
/// ```
///
/// [The crate's page](crate) shows `replies` and [`call`].
#[derive(Clone)]
pub struct Scripted {
    script: Arc<Script>,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// A reply that calls one tool. Add more calls with [`Message::with_tool_call`].
pub fn call(tool: &str, arguments: Value) -> Message {
    Message::assistant("").with_tool_call(ToolCall::new("", tool, arguments))
}

impl Scripted {
    /// Answers each request with what `script` makes of it.
    pub fn new(
        script: impl Fn(&Request) -> Result<Message, ModelError> + Send + Sync + 'static,
    ) -> Self {
        Self { script: Arc::new(script), requests: Arc::default() }
    }

    /// Gives the first of these to a conversation in which it has not spoken yet, the second where it
    /// has spoken once, and so on. So a retry or a new process does not lose its place.
    pub fn replies(replies: impl IntoIterator<Item = Message>) -> Self {
        let replies = Vec::from_iter(replies);
        Self::new(move |request| {
            let spoken = request.messages.iter().filter(|m| m.role == Role::Assistant).count();
            let ended = || ModelError::Invalid(format!("the script has no reply {}", spoken + 1));
            replies.get(spoken).cloned().ok_or_else(ended)
        })
    }

    /// All that it has been asked, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl fmt::Debug for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripted").finish_non_exhaustive()
    }
}

impl Model for Scripted {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        let reply = (self.script)(&request);
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).push(request);
        word_by_word(reply)
    }
}

pub(super) fn word_by_word(
    reply: Result<Message, ModelError>,
) -> BoxStream<'static, Result<Part, ModelError>> {
    let words = reply.iter().flat_map(|reply| reply.text.split_inclusive(' '));
    let words = Vec::from_iter(words.map(|word| Ok(Part::Text(word.into()))));
    stream::iter(words.into_iter().chain([reply.map(|reply| Part::Done(reply.into()))])).boxed()
}
