//! The ready-made graphs: an agent, an agent as a tool, and a supervisor.

mod delegate;
mod recover;
mod team;
mod turn;

use std::fmt;
use std::sync::Arc;

use state_core::extend::{Access, AtCommit, messages_in};
use state_core::prelude::*;
use state_core::{BuildError, GraphBuilder, Name, Writes};

use crate::conversation::{Conversation, Rewrite};
use crate::model::{Model, retry};
use crate::tool::{Task, Tool, Toolbox};
use turn::Speaker;

type Declare<S> = Box<dyn FnOnce(GraphBuilder<S>, &str) -> GraphBuilder<S> + Send>;

/// A model that calls tools until it has an answer. `M` is the write type of the state's
/// conversation, such as `chat::Messages`. [The crate's page](crate) has an example.
///
/// As the node `NAME` it asks the model, and its worker `NAME.tools` runs each call.
///
#[doc = include_str!("../../doc/agent.md")]
#[must_use = "call `build()` to get the graph"]
pub struct Agent<M: Conversation> {
    speaker: Speaker<M>,
    /// What each tool may write.
    access: Vec<(String, Access<M::State>)>,
    /// Each declares a graph that a tool calls.
    subgraphs: Vec<Declare<M::State>>,
    members: Vec<(String, Self)>,
}

impl<M: Conversation> fmt::Debug for Agent<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools = Vec::from_iter(self.speaker.tools.specs().into_iter().map(|spec| spec.name));
        f.debug_struct("Agent").field("tools", &tools).finish_non_exhaustive()
    }
}

impl<M: Conversation> Agent<M> {
    /// An agent with no instructions and no tools.
    pub fn new(model: impl Model) -> Self {
        let speaker = Speaker {
            model: Box::new(model),
            tools: Toolbox::new(),
            instructions: None,
            name: None,
            handoffs: Vec::new(),
            trim_to: None,
            summarise_over: None,
        };
        Self { speaker, access: Vec::new(), subgraphs: Vec::new(), members: Vec::new() }
    }

    /// Begins each request with this system message. It is not stored.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.speaker.instructions = Some(text.into());
        self
    }

    /// Adds a tool. What it writes is declared as its worker's.
    pub fn tool<W>(self, tool: Tool<W>) -> Self
    where
        W: Writes<M::State, String> + Writes<M::State, AtCommit>,
    {
        self.tool_as(tool.spec().name, tool)
    }

    /// Adds a tool that the manifest names as an owner or a listed writer, by its marker.
    pub fn tool_as<N: Name, W>(mut self, marker: N, tool: Tool<W>) -> Self
    where
        W: Writes<M::State, N> + Writes<M::State, AtCommit>,
    {
        let (name, marked) = (tool.spec().name, marker.name());
        if name != marked {
            self.speaker.tools.faults.push(format!(
                "the tool `{name}` is added by the marker of `{marked}`; give them one name"
            ));
        }
        self.access.push((name, Access::default().writing::<Option<W>, N>()));
        self.speaker.tools.add(tool.map_writes(|writes| Update::new().with(writes)));
        self
    }

    /// Adds tools that write nothing, such as those of an MCP server.
    pub fn tools(self, tools: impl IntoIterator<Item = Tool>) -> Self {
        tools.into_iter().fold(self, Self::tool)
    }

    /// Sends the model only as much of the conversation as [`trim`](crate::conversation::trim) keeps
    /// of it, by estimate. The state keeps it all.
    pub fn trim_to(mut self, tokens: u64) -> Self {
        self.speaker.trim_to = Some(tokens);
        self
    }

    /// Once the conversation has more tokens than this, by estimate, replaces all but the newest half
    /// of that with a [summary](crate::conversation::summarise), in the state.
    pub fn summarise_over(mut self, tokens: u64) -> Self {
        self.speaker.summarise_over = Some(tokens);
        self
    }

    /// The graph of this agent alone, as the node `agent`.
    ///
    /// # Errors
    ///
    /// What [`GraphBuilder::build`] finds, and any tool that no provider would take.
    pub fn build(self) -> Result<Graph<M::State>, BuildError> {
        self.add_to(Graph::builder(), "agent", END).edge(START, "agent").build()
    }

    /// Adds it to a graph of your own, as the node `name`. When it has its answer, `next` runs.
    pub fn add_to(
        self,
        mut graph: GraphBuilder<M::State>,
        name: &str,
        next: &str,
    ) -> GraphBuilder<M::State> {
        let Self { mut speaker, access, subgraphs, members } = self;
        let (worker, calls) = (format!("{name}.tools"), format!("{name}.calls"));
        for fault in &speaker.tools.faults {
            graph = graph.fault(name, format!("in the agent `{name}`, {fault}"));
        }
        if !members.is_empty() {
            speaker.name = Some(name.into());
        }
        let mut targets = vec![calls.clone(), next.to_owned()];
        for (member_name, member) in members {
            graph = member.add_to(graph, &member_name, name);
            targets.push(member_name);
        }
        graph = subgraphs.into_iter().fold(graph, |graph, declare| declare(graph, &worker));

        let speaker = Arc::new(speaker);
        let (planner, runner) = (speaker.clone(), speaker.clone());
        let exits = turn::Exits { to_tools: calls.clone(), when_done: next.into() };
        let speak = move |seen: Reads<M, M::State>, cx| {
            let (speaker, exits) = (speaker.clone(), exits.clone());
            async move { speaker.take_turn(messages_in(&seen), &exits, &cx).await }
        };
        let plan = move |seen: Reads<M, M::State>| planner.tools.plan(messages_in(&seen));
        let own_name = worker.clone();
        let run = move |task: Task, _, cx| {
            let worker = own_name.clone();
            let runner = runner.clone();
            async move {
                let (result, writes) = runner.tools.run(task, &cx).await?;
                check_rights(&result, &worker, &writes)?;
                Ok(Update::new().with((Rewrite::<M>::new(&[], &[result]), writes)))
            }
        };
        let own = Access::default().writing::<M, String>();
        graph
            .tool_worker(&worker, &own, &access, run, recover::refused_writes::<M>)
            .node_reading(name.to_owned(), speak)
            .goto(name, targets)
            .map_reading(calls, plan, &worker, name)
            .retry(name, retry(4))
    }
}

/// The commit knows only the worker, which has the rights of all its tools.
fn check_rights<S: State>(
    result: &Message,
    worker: &str,
    writes: &Update<S>,
) -> Result<(), state_core::Error> {
    let tool = result.name.as_deref().unwrap_or_default();
    let may_write = |field: &state_core::Field| {
        [tool, worker]
            .iter()
            .any(|name| field.may_be_written_by(name) || field.reset_by == Some(name))
    };
    match writes.fields().find(|name| !S::MANIFEST.field(name).is_some_and(may_write)) {
        Some(field) => Err(state_core::Error::Invalid(format!(
            "the tool `{tool}` may not write `{field}`; name it among the field's `writers`, or write another field"
        ))),
        None => Ok(()),
    }
}
