//! Writing to a thread as one of its nodes.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use super::handle::Graph;
use super::thread::Thread;
use crate::drive::local::{Action, EditAt};
use crate::error::Error;
use crate::schema::json::{self, Coded};
use crate::schema::name::{Name, did_you_mean};
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::wiring::NodeId;

impl<S: Stored> Thread<S> {
    /// Commits `writes` as if the node `as_node` had returned them, under the same checks, and
    /// follows its links. A node with `goto` targets needs a [`Goto`](crate::Goto) among them.
    pub fn edit<N: Name>(
        &self,
        by: impl Into<String>,
        as_node: N,
        writes: impl Writes<S, N>,
    ) -> Edit<S> {
        let (thread, by, node) = (self.clone(), by.into(), as_node.name().into());
        Edit {
            thread,
            by,
            node,
            writes: Output::of(writes),
            at: None,
            inside: None,
            caller: None,
            discard: false,
            take_over: false,
        }
    }

    /// As [`edit`](Self::edit), in a subgraph that is paused or stopped. `path` is that of one of
    /// the [`open_calls`](crate::Journal::open_calls), and `graph` is the graph that it runs.
    ///
    /// If the calling node is retried later, the subgraph starts again from the edit.
    ///
    /// Pass the very graph that the call runs. Any other is taken for a new version of it.
    pub fn edit_inside<C: Stored, N: Name>(
        &self,
        path: &str,
        graph: &Graph<C>,
        by: impl Into<String>,
        as_node: N,
        writes: impl Writes<C, N>,
    ) -> Edit<C> {
        let edit = graph.thread(&self.journal.threads, self.id()).edit(by, as_node, writes);
        Edit { inside: Some(path.into()), ..edit }
    }
}

/// An edit that is made when it is awaited, and yields its step. It runs no node: resume for that.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// thread.run(refund::Cents(240)).await?;
///
/// // Go back to just after the input, and stand in for `draft`. That drops the open question.
/// let edit = thread.edit("ana", "draft", refund::Log("drafted by hand".into()));
/// let step = edit.at(0).discard().take_over().await?;
/// assert_eq!(thread.state_at(step).await?.log, ["drafted by hand"]);
/// assert!(thread.resume().await?.paused().is_some());
/// # Ok(()) }
/// ```
#[must_use = "an edit does nothing until it is awaited"]
pub struct Edit<S: State> {
    thread: Thread<S>,
    by: String,
    node: String,
    writes: Output<S>,
    at: Option<u64>,
    inside: Option<String>,
    caller: Option<Coded<Value>>,
    discard: bool,
    take_over: bool,
}

impl<S: State> std::fmt::Debug for Edit<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Edit")
            .field("by", &self.by)
            .field("as_node", &self.node)
            .finish_non_exhaustive()
    }
}

impl<S: Stored> Edit<S> {
    /// Edits the thread as it was after this step, which forks it.
    pub fn at(self, step: u64) -> Self {
        Self { at: Some(step), ..self }
    }

    /// Lets the edit drop open questions, saved results, `once` records, and pending tasks that
    /// it does not lead to again.
    pub fn discard(self) -> Self {
        Self { discard: true, ..self }
    }

    /// As [`Run::take_over`](crate::Run::take_over).
    pub fn take_over(self) -> Self {
        Self { take_over: true, ..self }
    }

    /// Makes it a client's edit, for a server. Whatever runs after it is this
    /// [caller's](crate::Run::caller) run. It may begin a thread, and it fails with
    /// [`Error::RunInProgress`] if the thread's run has an answer to act on, or workers are not done with it.
    pub fn for_caller(self, caller: impl Serialize) -> Self {
        Self { caller: Some(json::send(&caller)), ..self }
    }

    fn node(&self) -> Result<NodeId, Error> {
        let (wiring, name) = (&self.thread.graph.0.blueprint().program.wiring, &self.node);
        let problem = match wiring.id(name) {
            None => format!(
                "which is not a node{}",
                did_you_mean(name, wiring.nodes.iter().map(|node| &*node.name))
            ),
            Some(id) if wiring.nodes[id].goto.is_some() && self.writes.gotos.is_empty() => {
                "which chooses its own successor; add a `Goto` to the writes".into()
            }
            Some(_) if self.by.trim().is_empty() => "without saying who edits".into(),
            Some(id) => return Ok(id),
        };
        Err(Error::Invalid(format!("cannot edit as `{name}`, {problem}")))
    }

    async fn execute(self) -> Result<u64, Error> {
        let at = match (&self.inside, self.at) {
            (None, step) if self.caller.is_some() => EditAt::Served(step),
            (None, step) => EditAt::Step(step),
            (Some(path), None) => EditAt::Call(path.clone()),
            (Some(_), Some(_)) => {
                return Err(Error::Invalid(
                    "a subgraph is edited where it stands; go back with `fork_inside` first".into(),
                ));
            }
        };
        let edit = Action::Edit { node: self.node()?, by: self.by, writes: self.writes, at };
        let mut call = self.thread.into_call(self.discard, self.take_over);
        let caller = self.caller.transpose();
        call.run_options.caller = caller.map_err(|why| Error::unstorable("the caller", why))?;
        call.edit(edit).await
    }
}

impl<S: Stored> IntoFuture for Edit<S> {
    type Output = Result<u64, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.execute())
    }
}
