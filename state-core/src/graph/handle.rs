//! A graph that can be run.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::audit::Audit;
use crate::error::Error;
use crate::exec::compiled::Runnable;
use crate::journal::threads::Threads;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::upkeep::survey::Stranded;
use crate::wiring::description::Description;

/// A graph that has passed [`build`](crate::GraphBuilder::build). It is cheap to clone, and any number of
/// runs can share it.
///
/// ```
/// use state_core::prelude::*;
///
/// #[derive(State, Clone, Default)]
/// struct Greeting {
///     name: String,
///     text: String,
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::<Greeting>::builder()
///     .node("greet", async |state, _| Ok(greeting::Text(format!("hello, {}", state.name))))
///     .edge(START, "greet")
///     .edge("greet", END)
///     .build()?;
/// let state = graph.invoke(greeting::Name("Ada".into())).await?;
/// assert_eq!(state.text, "hello, Ada");
/// # Ok(()) }
/// ```
///
/// A graph can be given what its nodes need, and audited. [`Thread`](crate::Thread) shows how to keep
/// its runs, and [`Migration`](crate::Migration) how to find those that a deploy would strand.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// struct Bank;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = refunds().provide(Bank);
/// assert!(graph.audit().is_clean(), "{}", graph.description().mermaid());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Graph<S: State>(pub(crate) Runnable<S>);

impl<S: State> std::fmt::Debug for Graph<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let nodes: Vec<&str> = self.description().nodes.iter().map(|node| &*node.name).collect();
        f.debug_struct("Graph").field("state", &S::MANIFEST.state).field("nodes", &nodes).finish()
    }
}

impl<S: State> Graph<S> {
    /// Gives nodes a client or a tool, which they get by its type with
    /// [`dependency`](crate::NodeContext::dependency). It is never stored.
    ///
    /// A second value of one type replaces the first, with a warning through `tracing`.
    #[must_use]
    pub fn provide<T: Any + Send + Sync>(mut self, dependency: T) -> Self {
        let deps = Arc::make_mut(self.0.deps.get_or_insert_default());
        if deps.insert(TypeId::of::<T>(), Arc::new(dependency)).is_some() {
            tracing::warn!(
                "`provide` replaced the graph's earlier `{}`; to keep both, wrap each in a type of its own",
                std::any::type_name::<T>()
            );
        }
        self
    }

    /// The graph as plain data, to draw or to save as JSON.
    pub fn description(&self) -> &Description {
        &self.0.blueprint().description
    }

    /// Each field with its writers, and what deserves a second look.
    pub fn audit(&self) -> Audit {
        self.description().audit()
    }
}

impl<S: Stored> Graph<S> {
    /// The stored threads that this graph would refuse, with why. It changes nothing, so call it
    /// before a deploy.
    ///
    /// It looks at threads whose state has this one's name, or whose graph has mostly the same nodes, and
    /// in them at the memories and the unfinished calls of the
    /// [subgraphs that it declares](crate::GraphBuilder::subgraph).
    pub async fn stranded(&self, threads: &Threads) -> Result<Vec<Stranded>, Error> {
        threads.survey(&*self.0.compiled).await
    }

    /// As a subgraph, it begins each [call](crate::NodeContext::call) from the state in which the
    /// last call on this memory left it, and not from its default.
    ///
    /// A memory belongs to the thread, and changes only when the calling task is committed. With no
    /// thread it lasts for the run. Two parallel calls on one memory are an
    /// [`Error::MemoryConflict`].
    ///
    /// It follows its thread through forks and exports, and its `per_run` fields last for one call.
    /// If another graph uses the same name, the thread takes it for a new version of the first, and
    /// applies its migrations.
    #[must_use]
    pub fn with_memory(mut self, name: &str) -> Self {
        self.0.memory = Some(name.into());
        self
    }

    /// The name that [`with_memory`](Self::with_memory) has given it.
    pub fn memory(&self) -> Option<&str> {
        self.0.memory.as_deref()
    }
}
