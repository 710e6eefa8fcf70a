//! Multi-agent graphs in which no write is lost and no approval is misapplied without an error.
//!
//! Put [`#[derive(State)]`](macro@State) on a struct, and wire nodes into a [`Graph`]. A node's
//! return type is its write set, so a mistake fails `cargo check` where types can see it,
//! [`build`](GraphBuilder::build) where the wiring can, and the step's commit otherwise.
//!
//! ```
//! use state_core::prelude::*;
//!
//! #[derive(State, Clone, Default)]
//! struct Gate {
//!     #[reducer(append)]
//!     vetoes: Vec<String>,
//!     #[owner("writer")]
//!     ship: bool,
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let graph = Graph::<Gate>::builder()
//!     .node("tests", async |_, _| Ok(gate::Vetoes("2 tests fail".into())))
//!     .node("metrics", async |_, _| Ok(None::<gate::Vetoes>))
//!     .node(gate::owner::Writer, async |state, _| Ok(gate::Ship(state.vetoes.is_empty())))
//!     .edge(START, "tests")
//!     .edge(START, "metrics")
//!     .join(["tests", "metrics"], "writer")
//!     .edge("writer", END)
//!     .build()?;
//! assert!(!graph.invoke(()).await?.ship);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | declare fields, reducers and owners | [the derive](macro@State), [`Reports`], [`Message`] |
//! | declare what a node reads | [`Reads`] |
//! | wire and check a graph | [`GraphBuilder`], [`Goto`], [`Audit`], [`Description`] |
//! | keep untrusted text from authority, and secrets inside | [`privileged`](GraphBuilder::privileged), [`Label`] |
//! | run it, with limits and events | [`Run`], [`Events`], [`Control`] |
//! | pause, approve, record effects, call subgraphs | [`NodeContext`] |
//! | keep runs on durable threads | [`Thread`], [`Threads`], [`Journal`], [`Migration`] |
//! | hand runs to workers, and follow them from any process | [`Queue`], [`Worker`], [`RunHandle`] |
//! | write a server or a library of your own | [`Segment`], [`Resumption`], [`EventReader`], [`extra_row`], [`extend`] |
//! | keep images and documents | [`Attachment`] |
//! | remember across threads | [`Memory`] |
//!
//! Timeouts, backoff, deadlines and threads need a tokio runtime with its timer enabled.
//!
//! # The graph in the examples
//!
//! Most examples in these pages use `refunds()`. It drafts a refund, and asks for approval of one of
//! 100 cents or more.
//!
//! ```
#![doc = include_str!("../doc/refund.rs")]
//! # fn main() { refunds().audit().assert_clean() }
//! ```

// Each module imports only those above it.
mod schema;

mod error;

mod frame;

mod wiring;

mod step;

mod audit;

mod open_step;

mod run;

pub mod store;

mod journal;

mod upkeep;

mod session;

mod exec;

mod memory;

mod drive;

mod graph;

mod runner;

#[cfg(feature = "testing")]
pub mod testing;

pub use audit::{Audit, BuildError, Clearance, FieldAudit, Finding, RightChange, Spread, picture};
pub use error::{BoxError, Cause, Error, NodeError, NodeResult};
pub use exec::budget::Envelope;
pub use exec::call_log::CallLog;
pub use exec::control::Control;
pub use exec::event::{Event, EventKind};
pub use exec::gate_policy::GatePolicy;
pub use exec::gates::Approved;
pub use exec::policy::Retry;
pub use exec::scope::NodeContext;
pub use graph::{Edit, Events, Graph, GraphBuilder, Run, Thread, ThreadCall};
pub use journal::history::{Entry, SubgraphRun, View};
pub use journal::migrate::{Migration, OldThread};
pub use journal::record::{CallStatus, StepKind};
pub use journal::thread::Journal;
pub use journal::threads::Threads;
pub use journal::watch::Watch;
pub use journal::{extra_row, index, tenant};
pub use memory::{Item, Memory};
pub use open_step::{
    Answer, Approvers, Breakpoint, CallOutcome, Pause, Question, QuestionState, Rejected, Reply,
    Sent, Spending, Stop, Uncommitted,
};
pub use run::{
    RunInfo, RunStatus, Schedule, ScheduleOptions, Segment, SegmentStatus, Start, WhenBusy,
};
pub use runner::{
    EventPage, EventReader, Logged, Position, Queue, Resumption, RunEvents, RunHandle, RunQueue,
    Submission, Worker,
};
pub use schema::attachment::Attachment;
pub use schema::author::Author;
pub use schema::effect::{Change, Effect};
pub use schema::extend;
pub use schema::front_end::{FrontEnd, FrontEndTool};
pub use schema::goto::Goto;
pub use schema::json::public as json;
pub use schema::label::{FlowMark, Label};
pub use schema::manifest::{Field, Manifest, Merge};
pub use schema::message::{Identified, Message, Reasoning, Role, ToolCall, Usage};
pub use schema::name::{END, EVERY_NODE, Name, START, printable};
pub use schema::part::PartOf;
pub use schema::reads::{ReadSet, Reads};
pub use schema::reports::{Incomplete, Reports};
pub use schema::state::{Snapshot, State};
pub use schema::stored::Stored;
pub use schema::update::Update;
pub use schema::version::{IfUnchanged, Version};
pub use schema::writes::{Input, Writes};
pub use session::leave::Outcome;
pub use session::traces::propagate_traces;
#[doc = include_str!("derive.md")]
pub use state_derive::State;
pub use step::Route;
pub use store::contract::{Status, ThreadInfo};
pub use upkeep::export::Export;
pub use upkeep::survey::Stranded;
pub use wiring::description::{Description, Rule};

/// What most programs need.
pub mod prelude {
    pub use crate::{
        Answer, Approved, END, Goto, Graph, Message, NodeContext, NodeResult, Outcome,
    };
    pub use crate::{Reads, Reports, START, Snapshot, State, Threads, Update};
}

// The derive cannot have this feature itself: one build of it serves each build of this crate.
#[cfg(feature = "schemars")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_schemars {
    ($($item:tt)*) => { $($item)* };
}

#[cfg(not(feature = "schemars"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_schemars {
    ($($item:tt)*) => {};
}

/// For generated code, the stores, Temporal and the command line, which pin this crate exactly. Not an API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "schemars")]
    pub use schemars::SchemaGenerator;
    pub use serde;
    pub use serde_json::Value;

    pub use crate::__if_schemars as if_schemars;
    pub use crate::frame::{ENCRYPTED, KEY_ID_DIGITS, REFUSED};
    pub use crate::graph::remote;
    pub use crate::journal::encryption::{Cipher, Place};
    pub use crate::journal::threads::with_progress;
    pub use crate::run::Execution;
    pub use crate::runner::{delegate, engine, engine_worker};
    pub use crate::schema::checks::{Checked, Verdict};
    pub use crate::schema::entry::Form;
    #[cfg(feature = "schemars")]
    pub use crate::schema::json::schemas::{Described, NoSchema};
    pub use crate::schema::json::{Coded, Serde, ValueCodec, has_json, hex};
    pub use crate::schema::part::*;
    pub use crate::schema::reads::{Includes, View};
    pub use crate::schema::rights::*;
    pub use crate::schema::row::*;
    pub use crate::schema::rules::*;
    pub use crate::schema::state::{Assume, Channel, IsState, MessageList, Never};
    pub use crate::schema::stored::no_such_field;
    pub use crate::schema::version::if_unchanged;
    pub use crate::schema::writes::{AtCommit, Output, WriteSet};
    pub use crate::upkeep::erase::erase_unscrubbed;
}
