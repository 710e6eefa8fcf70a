//! Models, tools and MCP for the graphs of [`state_core`].
//!
//! An [`Agent`] is an ordinary graph over your own state. Each reply is recorded and charged to the
//! budget, each tool call is a durable task, and a gated tool runs only with a person's approval.
//!
//! ```
//! use state_agent::testing::{Scripted, call};
//! use state_agent::{Agent, Ticket, Tool};
//! use state_core::prelude::*;
//!
//! #[derive(State, Clone, Default)]
//! struct Chat {
//!     #[reducer(messages)]
//!     messages: Vec<Message>,
//! }
//!
//! #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct Refund {
//!     cents: u64,
//! }
//!
//! async fn refund(refund: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
//!     Ok(format!("paid {}", refund.cents))
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let script = [call("refund", serde_json::json!({ "cents": 240 })), Message::assistant("Done.")];
//! let agent = Agent::<chat::Messages>::new(Scripted::replies(script))
//!     .tool(Tool::gated("refund", "Pays a customer back.", refund));
//! let thread = agent.build()?.thread(&Threads::in_memory(), "ana");
//!
//! let pause = thread.run(chat::Messages(Message::user("Refund me."))).await?.paused().unwrap();
//! let shown = &pause.questions[0];
//! thread.answer(&shown.id, &shown.digest, Answer::approve("bo")).await?;
//! assert_eq!(thread.resume().await?.done().unwrap().messages[2].text, "paid 240");
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | call a model from a node of your own | [`reply`], [`decode`], [`retry`] |
//! | reach a model | `Provider`, or your own [`Model`] |
//! | give it tools | [`Tool`], `Mcp`, [`parts`] |
//! | work with other agents | [`Handoff`], `A2a` |
//! | wrap a call, or run tools in a loop of your own | [`Layered`], [`NextTool`], [`Toolbox`] |
//! | keep a conversation valid and short | [`conversation`] |
//! | test without a model | [`testing`] |

#[cfg(feature = "a2a")]
mod a2a;
mod agent;
pub mod conversation;
#[cfg(feature = "mcp")]
mod mcp;
mod model;
pub mod parts;
#[cfg(feature = "providers")]
mod provider;
mod schema;
pub mod testing;
mod tool;

#[cfg(feature = "a2a")]
pub use a2a::{A2a, A2aError, A2aReply};
pub use agent::{Agent, Handoff, Shared, Turn, TurnLimit};
pub use conversation::Conversation;
#[cfg(feature = "mcp")]
pub use mcp::{Mcp, McpError};
pub use model::{
    Delta, Layered, Model, ModelError, NextModel, Part, PrivateModel, Request, ToolChoice,
    ToolSpec, decode, reply, retry,
};
#[cfg(feature = "providers")]
pub use provider::Provider;
pub use tool::{IntoOutput, NextTool, Output, Seen, Ticket, Tool, Toolbox};
