//! Items of a `#[reducer(messages)]` field.

use serde::{Deserialize, Serialize};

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
/// let draft = Message::assistant("It takes five days.").with_id("answer");
/// assert_eq!(draft.role, Role::Assistant);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Writing a message with a known id replaces it in place. The commit fills in a missing id.
    pub id: Option<String>,
    /// Who speaks.
    pub role: Role,
    /// What they say.
    pub text: String,
}

/// Who speaks in a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        Self { id: None, role, text: text.into() }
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
