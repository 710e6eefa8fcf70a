//! Keeping a conversation valid for providers, and short enough for a model.
//!
//! An [`Agent`](crate::Agent) does all this itself. These are for nodes of your own.

pub(crate) mod handoffs;
mod pairs;
mod rewrite;
mod summary;
mod tally;
mod window;

use state_core::extend::{Channel, MessageList};
use state_core::{Message, ReadSet, Stored, Writes};

pub use pairs::mend;
pub(crate) use pairs::{first_gap, mend_with, sendable};
pub use rewrite::Rewrite;
pub use summary::summarise;
pub(crate) use summary::{summarise_with, transcript};
pub(crate) use tally::Tally;
#[cfg(any(feature = "mcp", feature = "providers"))]
pub(crate) use window::is_text;
pub(crate) use window::{BYTES_IN_A_TOKEN, squeeze};
pub use window::{estimate_tokens, trim};

/// The write type of a field `#[reducer(messages)] messages: Vec<Message>`, such as `chat::Messages`.
///
/// The state has serde and no type parameters, and the field has no `readers`.
pub trait Conversation:
    MessageList<State: Stored, List = Vec<Message>, Item = Message>
    + ReadSet<<Self as Channel>::State, String>
    + Writes<<Self as Channel>::State, String>
    + Send
    + Sync
{
}

impl<M> Conversation for M where
    M: MessageList<State: Stored, List = Vec<Message>, Item = Message>
        + ReadSet<<M as Channel>::State, String>
        + Writes<<M as Channel>::State, String>
        + Send
        + Sync
{
}
