//! Serves the graphs of `state-core` to LangGraph's clients, AG-UI and A2A, with a console for reviewers.
//!
//! ```no_run
//! use state_core::prelude::*;
//! use state_server::{Identity, Server};
//!
//! #[derive(State, Clone, Default)]
//! struct Chat {
//!     #[reducer(messages)]
//!     messages: Vec<Message>,
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let chat = Graph::<Chat>::builder()
//!     .node("reply", async |_, _| Ok(chat::Messages(Message::assistant("Hello."))))
//!     .edge(START, "reply")
//!     .edge("reply", END)
//!     .build()?;
//! let threads = state_store::open("threads.db", state_store::Access::Create).await?;
//! Server::new(&threads)
//!     .graph("chat", chat)
//!     .bearer_tokens([(std::env::var("ANAS_TOKEN")?, Identity::new("ana"))])
//!     .serve("0.0.0.0:8123")
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! | Path | For |
//! |---|---|
//! | `/assistants`, `/threads`, `/runs`, `/store` | `langgraph-sdk`, `RemoteGraph` and `useStream` |
//! | `/ag-ui/GRAPH` | clients of AG-UI |
//! | `/ai-sdk/GRAPH` | `useChat`, of the AI SDK |
//! | `/a2a/GRAPH` | other agents, over A2A |
//! | `/console` | reviewers |
//! | `/openapi.json` | all of the API |

mod a2a;
mod access;
mod ag_ui;
mod ai_sdk;
mod answers;
mod api_error;
mod app;
mod console;
mod field_filter;
mod files;
mod follow;
mod front_end;
mod hosted;
mod ids;
mod json_list;
mod langgraph;
mod listen;
mod listing;
mod messages;
mod outline;
mod parts;
mod replaced;
mod request;
mod resume;
mod review;
mod routes;
mod run_request;
mod schemas;
mod secrets;
mod segment;
mod server;
mod settings;
mod shutdown;
mod stream;
mod thread;
mod tool_results;
#[cfg(feature = "webhooks")]
mod webhooks;

pub use access::identity::{Action, Attempt, Identity};
pub use server::Server;
pub use shutdown::Background;
#[cfg(feature = "webhooks")]
pub use webhooks::Webhooks;

/// For `state-cli`, which pins this crate exactly. Not an API.
#[doc(hidden)]
pub mod __private {
    pub use crate::console::page::{CommandLine, report};
    pub use crate::console::wording;
    pub use crate::server::serve_console;
}
