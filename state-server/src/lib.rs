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
//!
//! # A2A
//!
//! | In A2A | Is |
//! |---|---|
//! | a context, a task | a thread, and one run through all its pauses |
//! | a `messageId` | the request's key |
//! | a message's text | a message of the user, in the state's conversation |
//! | its data | an input |
//! | the artifact | the assistant's last words, which stream, and the other fields as data |
//! | `input-required` | a pause; the status has the `interrupts` as data |
//!
//! To answer, send the task data in the shape of a resume, with the digest. Text can answer a
//! task's only question, and never approves a call. Files, push notifications and `ListTasks` are
//! refused.
//!
//! The limits travel in the request's `metadata`, under the key `urn:state-core:envelope:1`. It has
//! a `budget` by unit, a `deadline` in milliseconds since the epoch, a `trace_id` and a
//! `traceparent`. A task that has stopped has `{"spent": {UNIT: AMOUNT}}` under the same key.
//!
//! Behind a proxy, the card's URL follows `X-Forwarded-Host` and `X-Forwarded-Proto`.
//!
//! # Limits
//!
//! | What | Limit |
//! |---|---|
//! | a body | 4 MiB, or `max_body_bytes`; 128 levels, and 64 for a value that is stored |
//! | open streams and waits | 10,000, or `max_streams`, and for one person or tenant at most half of what the others leave; more are a 429 |
//! | the parts of a body | 500,000 keys and values, where an object or a list counts as 10, and a string as 2 and one more for each 16 bytes; more in proportion to a larger `max_body_bytes` |
//! | what one request adds to a state | 100,000 items, where a message counts as 20 |
//! | time for a request | 10 seconds for its head, also on a connection that is kept alive, and 60 for its body |
//! | a page of a search or a history | 1,000 items and 64 MiB; a larger one is a 422 |
//! | a run's metadata | 16 KiB |
//! | a page's own tools | 128 |
//! | what `useStream` has replayed | the thread's last 16 runs, with the whole state only for the last two steps |
//! | the pauses of one run | only the last 64 can be read as runs |
//!
//! If the process runs out of file descriptors, `serve` closes its idle connections. A mounted
//! server leaves connections to your program.
//!
//! # What LangGraph's server has beyond this one
//!
//! These are refused by name:
//!
//! | Kind | Not supported |
//! |---|---|
//! | routes | the versions and subgraphs of an assistant; pruning threads; batches of runs; deleting a run; `GET /threads/ID/stream`; MCP |
//! | of a run | `update`, and any `goto` but `__end__`; `durability: "exit"`; the modes `debug` and `checkpoints`; another `recursion_limit` or other breakpoints on a resume |
//! | of a state | `checkpoint_ns` in an edit, a history or a run; filtering a history by `metadata` |
//! | of a thread | `ttl`, `supersteps`, and searching with `values` or `select` |
//! | of a search | `select`, and sorting assistants or crons |
//! | of a cron | `webhook`, breakpoints, `end_time`, `on_run_completed`, and any strategy but `enqueue` |
//! | of the store | `query`, `index` and `refresh_ttl` |
//!
//! # Fine points
//!
//! - An input that waits behind another run is checked when its turn comes.
//! - An `Idempotency-Key` in quotes is the same as a bare one. A resume's key and answers are
//!   stored together or not at all.
//! - If a retry says something else than the first attempt did, its tokens are held back, and the
//!   stored message comes with the values.
//! - Joining a run whose steps were pruned gives the thread's latest values.
//! - If damage hides who made a thread, only `allow` or `authorize` lets anybody reach it.
//! - A temporary thread is deleted with any webhook that has not got through.
//! - One copy of a conversation has at most 70% of `max_body_bytes` in files, the newest first. The
//!   others are only named, under the message's `additional_kwargs`, or its `metadata` on AG-UI.
//! - A review page's edited number that comes as text is read by the call's schema. A call that is
//!   no object is shown as the one argument `value`.
//! - A client cannot make up a call of a tool that has asked for an approval on the thread.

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
