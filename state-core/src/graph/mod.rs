//! The front door: the builder, graphs, runs, threads and subgraphs.

mod builder;
pub(crate) mod call;
mod edit;
mod invoke;
mod stream;
pub(crate) mod thread;

use std::any::{Any, TypeId};
use std::sync::Arc;

pub use builder::GraphBuilder;
pub use call::{Outcome, Pause, ThreadCall};
pub use edit::Edit;
pub use invoke::Run;
pub use stream::Events;
pub use thread::Thread;

use crate::audit::Audit;
use crate::error::Error;
use crate::exec::Compiled;
use crate::exec::scope::Deps;
use crate::journal::threads::{Stranded, Threads};
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::session::checkpoint::Checkpoint;
use crate::wiring::description::Description;

/// A graph that has passed [`build`](GraphBuilder::build). It is cheap to clone, and any number of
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
#[derive(Clone)]
pub struct Graph<S: State> {
    pub(crate) compiled: Arc<Compiled<S>>,
    pub(crate) deps: Option<Arc<Deps>>,
}

impl<S: State> std::fmt::Debug for Graph<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let nodes: Vec<&str> = self.description().nodes.iter().map(|node| &*node.name).collect();
        f.debug_struct("Graph").field("state", &S::MANIFEST.state).field("nodes", &nodes).finish()
    }
}

impl<S: State> Graph<S> {
    /// Starts to declare a graph.
    pub fn builder() -> GraphBuilder<S> {
        GraphBuilder::new()
    }

    /// Gives nodes a client or a tool, which they get by its type with
    /// [`dependency`](crate::NodeContext::dependency). It is never stored.
    ///
    /// A second value of one type replaces the first, with a warning through `tracing`.
    #[must_use]
    pub fn provide<T: Any + Send + Sync>(mut self, dependency: T) -> Self {
        let deps = Arc::make_mut(self.deps.get_or_insert_default());
        if deps.insert(TypeId::of::<T>(), Arc::new(dependency)).is_some() {
            tracing::warn!(
                "`provide` replaced the graph's earlier `{}`; to keep both, wrap each in a type of its own",
                std::any::type_name::<T>()
            );
        }
        self
    }

    /// A run from the default state, with no thread. Await it for the final state.
    ///
    /// Nothing is stored, so a pause is an error.
    pub fn invoke(&self, input: impl Writes<S>) -> Run<S> {
        Run::new(self.clone(), Output::of(input), ())
    }

    /// The graph as plain data, to draw or to save as JSON.
    pub fn description(&self) -> &Description {
        &self.compiled.description
    }

    /// Each field with its writers, and what deserves a second look.
    pub fn audit(&self) -> Audit {
        self.description().audit()
    }
}

impl<S: Stored> Graph<S> {
    /// The thread with this id. It comes to exist with its first [`run`](Thread::run).
    pub fn thread(&self, threads: &Threads, id: impl Into<String>) -> Thread<S> {
        Thread::new(self.clone(), threads.journal(id))
    }

    /// The stored threads that this graph would refuse, with why. It changes nothing, so call it
    /// before a deploy.
    ///
    /// It looks at threads whose state has this one's name, or that have most of its nodes. A
    /// subgraph that is paused inside a task is checked only when that resumes.
    pub async fn stranded(&self, threads: &Threads) -> Result<Vec<Stranded>, Error> {
        let survey = threads.survey(self.description(), |image, notes, old| {
            let results =
                notes.results("", image.planned()).map_err(|error| vec![error.to_string()])?;
            Checkpoint::restore(&self.compiled, image, results, Some(old)).map(drop)
        });
        survey.await
    }
}
