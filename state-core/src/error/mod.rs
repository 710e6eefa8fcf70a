//! Everything that can stop a run or refuse a call.

mod cause;
mod message;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::schema::author::Author;
pub use cause::{Cause, NodeError, NodeResult};

/// Any error, boxed: what a [`Store`](crate::store::Store) or a migration fails with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a run stopped, or why a call was refused.
///
/// `step` counts commits: the input is step 0, and a thread goes on counting from run to run.
/// `field` is a field's Rust name, and `thread` a thread's id. After any error, the state is as
/// the last commit left it. Match variants with `..`, since they may gain fields.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::Error;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let read = async |_, _| Ok(refund::Cents("many".parse()?));
/// let graph = Graph::<Refund>::builder().node("read", read).edge(START, "read").edge("read", END);
/// let error = graph.build()?.invoke(()).await.unwrap_err();
///
/// assert_eq!(error.kind(), "node_failed");
/// let Error::NodeFailed { task, cause, .. } = error else { panic!("{error}") };
/// assert_eq!(task.node, "read");
/// assert!(cause.downcast_ref::<std::num::ParseIntError>().is_some());
/// # Ok(()) }
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained above and by the messages")]
pub enum Error {
    /// Writes of one step cannot all be kept.
    #[non_exhaustive]
    Conflict { step: u64, field: String, writers: Vec<Author> },

    /// Two tasks of one step wrote the same map key or message id.
    #[non_exhaustive]
    KeyConflict { step: u64, field: String, key: String, writers: Vec<Author> },

    /// A write rests on a [`Version`](crate::Version) that its key or item no longer has.
    #[non_exhaustive]
    StaleWrite { step: u64, field: String, key: String, writer: Author },

    /// Two calls of one step worked on a subgraph's memory, and neither saw the other.
    #[non_exhaustive]
    MemoryConflict { step: u64, memory: String, callers: Vec<Author> },

    /// An item of [memory](crate::Memory) is no longer as it was read, so nothing was written.
    #[non_exhaustive]
    ItemChanged { namespace: Vec<String>, key: String },

    /// The embedder of a [memory](crate::Memory) failed, so nothing was written or found.
    Embedder(Cause),

    /// A second node wrote a plain field in one run.
    #[non_exhaustive]
    SecondWriter { step: u64, field: String, first: String, second: Author },

    /// The manifest does not let this writer make this write.
    #[non_exhaustive]
    NotOwner { step: u64, field: String, writer: Author, allowed: Vec<String>, reset: bool },

    /// A reducer refused a write: a sum overflowed, or a `with` function failed.
    #[non_exhaustive]
    Reducer { step: u64, field: String, writer: Author, reason: String },

    /// A `#[state(check = ..)]` failed: that of `field`, or else one of the state or a part.
    #[non_exhaustive]
    CheckFailed { step: u64, field: Option<String>, writers: Vec<Author>, message: String },

    /// A run's input left out fields that are `#[state(required)]`. They have their names for clients here.
    #[non_exhaustive]
    MissingInput { step: u64, fields: Vec<String> },

    /// A router or a `Goto` chose what was not declared.
    #[non_exhaustive]
    Route { step: u64, from: Author, reason: String },

    /// Nothing is left to run, and a join has only some of its sources.
    #[non_exhaustive]
    JoinIncomplete { step: u64, join: String, missing: Vec<String> },

    /// A task failed, after its retries. `others` failed in the same step.
    #[non_exhaustive]
    NodeFailed { step: u64, task: Author, attempts: u32, cause: Cause, others: Vec<Author> },

    /// An attempt outlasted its policy's timeout. It is the cause of a `NodeFailed`.
    #[non_exhaustive]
    TimedOut { after: Duration },

    /// The call committed as many steps as it may. On a thread, resume to go on.
    #[non_exhaustive]
    StepLimit { step: u64, limit: u32, nodes: Vec<String> },

    /// The budget ran out. On a thread, resume with a larger one.
    #[non_exhaustive]
    OutOfBudget { step: u64, task: Author, unit: String, limit: u64, spent: u64 },

    /// The deadline passed. On a thread, resume with a later one.
    #[non_exhaustive]
    Deadline { step: u64 },

    /// The run was cancelled. On a thread, it can be resumed.
    #[non_exhaustive]
    Cancelled { step: u64 },

    /// The run stopped between steps, as asked. On a thread, it can be resumed.
    #[non_exhaustive]
    Drained { step: u64 },

    /// A run with no thread came to a question or a breakpoint.
    #[non_exhaustive]
    PausedWithoutThread { step: u64, tasks: Vec<Author> },

    /// A value would not load again as it is, so it was not stored.
    #[non_exhaustive]
    Unstorable { what: String, reason: String },

    /// Another run holds the thread.
    #[non_exhaustive]
    Busy { thread: String },

    /// The thread was taken over or deleted while this run held it.
    #[non_exhaustive]
    LeaseLost { thread: String },

    /// The thread, or that step of it, is not in the store.
    #[non_exhaustive]
    NotFound { what: String },

    /// The call would drop unfinished work, and was not asked to.
    #[non_exhaustive]
    PendingWork { thread: String, work: Vec<String> },

    /// The code no longer fits what is stored. The thread is untouched.
    #[non_exhaustive]
    Misfit { thread: String, changes: Vec<String> },

    /// A request key was sent again with another input or caller. Nothing was stored.
    #[non_exhaustive]
    KeyReused { thread: String, key: String },

    /// The thread has an unfinished run, and the request asked not to wait for it.
    #[non_exhaustive]
    RunInProgress { thread: String },

    /// The request rested on something that has changed since it was read. Nothing was stored.
    #[non_exhaustive]
    Changed { what: String },

    /// As many requests wait as are allowed. Nothing was stored.
    #[non_exhaustive]
    QueueFull { what: String, limit: usize },

    /// Workers kept dying on the run, so none takes it until it is resumed.
    #[non_exhaustive]
    SetAside { thread: String, step: u64, tries: u32 },

    /// The answer was not stored.
    #[non_exhaustive]
    AnswerRefused { question: String, reason: String },

    /// Somebody has declined to answer what a task [asked](crate::NodeContext::ask).
    #[non_exhaustive]
    Declined { task: Author, key: String, by: String, reason: String },

    /// An [`Approved`](crate::Approved) does not authorize this call, which did not run.
    #[non_exhaustive]
    NotApproved { task: Author, reason: String },

    /// A task has run an approved call, or begun to, and came back asking for another in its place.
    #[non_exhaustive]
    CallChanged { task: Author, key: String, approved: String, asked: String },

    /// Code of yours that is no node, router or reducer panicked: a `Drop`, a `Clone`, a retry's
    /// predicate.
    #[non_exhaustive]
    Panicked { message: String },

    /// What is stored cannot be read.
    #[non_exhaustive]
    Damaged { what: String, reason: String },

    /// A later release wrote this, in a format that this one does not know.
    #[non_exhaustive]
    NewerFormat { what: String, found: u32 },

    /// The store failed. The run stopped at its last commit, and can be resumed.
    Store(Cause),

    /// The API was used in a way that cannot work; the message says how to fix it.
    Invalid(String),
}

/// The message has the cause in it already, so the chain goes on with what caused that.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause()?.source()
    }
}

impl Error {
    /// The variant's name in snake case, such as `node_failed`: a label for metrics and logs.
    pub fn kind(&self) -> String {
        let tagged = serde_json::to_value(self).unwrap_or_default();
        tagged.as_object().and_then(|tagged| tagged.keys().next().cloned()).unwrap_or_default()
    }

    fn cause(&self) -> Option<&Cause> {
        match self {
            Self::NodeFailed { cause, .. } | Self::Store(cause) | Self::Embedder(cause) => {
                Some(cause)
            }
            _ => None,
        }
    }

    pub(crate) fn store(error: BoxError) -> Self {
        Self::Store(Cause(error.into()))
    }

    pub(crate) fn unstorable(what: impl fmt::Display, reason: String) -> Self {
        Self::Unstorable { what: what.to_string(), reason }
    }

    pub(crate) fn damaged(what: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Damaged { what: what.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn no_run(thread: &str, id: u64) -> Self {
        Self::NotFound { what: format!("run {id} of thread {thread:?}") }
    }

    pub(crate) fn no_thread(thread: &str) -> Self {
        Self::NotFound { what: format!("thread {thread:?}") }
    }

    pub(crate) fn misfit(thread: &str, changes: Vec<String>) -> Self {
        Self::Misfit { thread: thread.into(), changes }
    }

    /// Whether this says that the code cannot work with what is stored.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Misfit { .. } | Self::Damaged { .. } | Self::NewerFormat { .. })
    }

    /// Whether this stops the whole run, so that no retry, fallback or adapter may handle it.
    pub(crate) fn halts(&self) -> bool {
        matches!(
            self,
            Self::StepLimit { .. }
                | Self::OutOfBudget { .. }
                | Self::Deadline { .. }
                | Self::Cancelled { .. }
                | Self::Drained { .. }
                | Self::LeaseLost { .. }
                | Self::Misfit { .. }
                | Self::CallChanged { .. }
                | Self::MemoryConflict { .. }
                | Self::Panicked { .. }
                | Self::Damaged { .. }
                | Self::NewerFormat { .. }
                | Self::Store(_)
        )
    }
}
