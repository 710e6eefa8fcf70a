//! The ready-made graphs: an agent, an agent as a tool, and a supervisor.

mod changes;
mod delegate;
mod ending;
mod front_end;
mod handoff;
mod recover;
mod shared;
mod team;
mod turn;

use std::fmt;
use std::sync::Arc;

use state_core::extend::{Access, AtCommit, messages_in, read};
use state_core::prelude::*;
use state_core::{BuildError, GraphBuilder, Name, PartOf, ReadSet, ToolCall, Writes};

use crate::conversation::{Conversation, Rewrite};
use crate::model::{Layered, Model, NextModel, Request, retry};
use crate::tool::{NextTool, Seen, Task, Tool, Toolbox, layers};
#[cfg(feature = "a2a")]
pub(crate) use delegate::Assignment;
pub use ending::TurnLimit;
pub use handoff::Handoff;
pub use shared::Shared;
use turn::Speaker;
pub use turn::Turn;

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
    /// What its own node reads and writes, beside the conversation.
    access: Access<M::State>,
    /// Each tells the builder of a graph that a tool calls.
    declarations: Vec<Declare<M::State>>,
    members: Vec<(String, Self)>,
}

impl<M: Conversation> fmt::Debug for Agent<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("tools", &self.speaker.tools).finish_non_exhaustive()
    }
}

impl<M: Conversation> Agent<M> {
    /// An agent with no instructions and no tools.
    pub fn new(model: impl Model) -> Self {
        let speaker = Speaker {
            model: Layered::new(model),
            tools: Toolbox::default(),
            instructions: None,
            prepare: Vec::new(),
            name: None,
            handoffs: Vec::new(),
            trim_to: None,
            summarise_over: None,
            ending: Default::default(),
            listens_for: None,
            is_for_user: None,
        };
        Self { speaker, access: Access::default(), declarations: Vec::new(), members: Vec::new() }
    }

    /// Begins each request with this system message. It is not stored.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.speaker.instructions = Some(text.into());
        self
    }

    /// Has `prepare` choose the instructions, the tools and the model before each turn. It gets a read
    /// set, and the context for the run's caller and settings.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # use state_agent::{Agent, testing::Scripted};
    /// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message>, plan: String }
    /// # let agent = Agent::<chat::Messages>::new(Scripted::replies([]));
    /// let agent = agent.prepare(|turn, seen: Reads<chat::Plan>, cx| {
    ///     turn.instruct(format_args!("The customer is on the plan {}.", seen.plan()));
    ///     if cx.caller::<String>()? != "admin" {
    ///         turn.tools.retain(|tool| tool.name != "refund");
    ///     }
    ///     Ok(())
    /// });
    /// ```
    pub fn prepare<R: ReadSet<M::State, AtCommit>, P: PartOf<M::State>>(
        mut self,
        prepare: impl Fn(&mut Turn, Reads<R, P>, &NodeContext) -> NodeResult + Send + Sync + 'static,
    ) -> Self {
        self.access = self.access.reading::<R, AtCommit>();
        self.speaker.prepare.push(Box::new(move |turn, state, cx| prepare(turn, read(state), cx)));
        self
    }

    /// Adds a tool. What it reads and writes is declared as its worker's.
    pub fn tool<W, R>(self, tool: Tool<W, R>) -> Self
    where
        W: Writes<M::State, String> + Writes<M::State, AtCommit>,
        R: Seen<M::State, String>,
    {
        self.with_tools(|tools| tools.tool(tool))
    }

    /// Adds a tool that the manifest names as an owner, or a listed writer or reader, by its marker.
    pub fn tool_as<N: Name, W, R>(self, marker: N, tool: Tool<W, R>) -> Self
    where
        W: Writes<M::State, N> + Writes<M::State, AtCommit>,
        R: Seen<M::State, N>,
    {
        self.with_tools(|tools| tools.tool_as(marker, tool))
    }

    /// Has a person approve each call that `rule` holds of, whichever tool it is for, beside those that
    /// their own tools gate. A handoff and a final answer run no tool, and are not gated. The rule gets a read set, and the context for the run's caller and settings.
    pub fn gate_when<R: ReadSet<M::State, AtCommit>, P: PartOf<M::State>>(
        self,
        rule: impl Fn(&ToolCall, Reads<R, P>, &NodeContext) -> NodeResult<bool> + Send + Sync + 'static,
    ) -> Self {
        self.with_tools(|tools| tools.gate_when(rule))
    }

    /// Adds a layer around each call of the model, summaries included. See [`Layered`].
    pub fn model_layer<F>(
        mut self,
        layer: impl Fn(Request, NodeContext, NextModel) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = NodeResult<Message>> + Send + 'static,
    {
        self.speaker.model = self.speaker.model.layer(layer);
        self
    }

    /// Asks `other` whenever the model fails. See [`Layered::fallback`].
    pub fn fallback(mut self, other: impl Model) -> Self {
        self.speaker.model = self.speaker.model.fallback(other);
        self
    }

    /// Adds a layer around each call of a tool. See [`NextTool`].
    pub fn tool_layer<F>(
        self,
        layer: impl Fn(ToolCall, NodeContext, NextTool) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = NodeResult<Message>> + Send + 'static,
    {
        self.with_tools(|tools| tools.layer(layer))
    }

    /// Lets the model call this tool so many times after each message of the user. A further call is refused.
    pub fn limit_calls(mut self, tool: &str, calls: u32) -> Self {
        self.speaker.tools.limited.push(tool.into());
        self.speaker.tools.layers.push(layers::limit_calls(tool, calls));
        self
    }

    /// Keeps a result of more than so many bytes out of the conversation, as an attachment of the thread.
    /// The model sees its start, and gets the tool `read_result` to read the rest in pieces.
    pub fn offload_results_over(mut self, bytes: usize) -> Self {
        let (layer, reader) = layers::offload_results(bytes);
        // As the outermost layer, it keeps only what the others have let through.
        self.speaker.tools.layers.insert(0, layer);
        self.tool(reader)
    }

    /// Before each turn, takes the thread's [signals](state_core::Journal::signal) of this name, and adds
    /// their texts as messages of the user. So one can steer the agent while it works. One that comes
    /// during its last turn is taken in the next run.
    pub fn listens_for(mut self, signal: &str) -> Self {
        self.speaker.listens_for = Some(signal.into());
        self
    }

    /// Says whether its replies stream to the user. See [`Request::for_user`].
    pub fn for_user(mut self, streams: bool) -> Self {
        self.speaker.is_for_user = Some(streams);
        self
    }

    fn with_tools(mut self, change: impl FnOnce(Toolbox<M::State>) -> Toolbox<M::State>) -> Self {
        self.speaker.tools = change(self.speaker.tools);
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
        let Self { mut speaker, access, declarations, members } = self;
        let (worker, calls) = (format!("{name}.tools"), format!("{name}.calls"));
        for fault in speaker.tools.all_faults() {
            graph = graph.fault(name, format!("in the agent `{name}`, {fault}"));
        }
        if !members.is_empty() {
            speaker.name = Some(name.into());
        }
        let mut targets = vec![calls.clone(), next.to_owned()];
        targets.extend(speaker.listens_for.as_ref().map(|_| name.to_owned()));
        for (member_name, member) in members {
            graph = member.add_to(graph, &member_name, name);
            targets.push(member_name);
        }
        graph = declarations.into_iter().fold(graph, |graph, declare| declare(graph, &worker));
        graph = Self::add_worker(graph, &worker, speaker.tools.clone());

        if !speaker.model.is_private() {
            graph = graph.discloses(name);
        }
        let (tools, speaker) = (speaker.tools.clone(), Arc::new(speaker));
        let exits = turn::Exits { to_tools: calls.clone(), when_done: next.into() };
        let speak = move |state: Snapshot<M::State>, cx| {
            let (speaker, exits) = (speaker.clone(), exits.clone());
            async move { speaker.take_turn(&state, &exits, &cx).await }
        };
        let plan = move |seen: Reads<M, M::State>| tools.plan(messages_in(&seen));
        graph
            .node_with(name, &access.reading::<M, String>().writing::<Rewrite<M>, String>(), speak)
            .goto(name, targets)
            .map_reading(calls, plan, &worker, name)
            .retry(name, retry(4))
            .speakers(M::State::MANIFEST.fields[M::FIELD].name, &[name, &worker])
    }

    /// If some calls must wait for others, the worker sends each later batch to itself.
    fn add_worker(
        mut graph: GraphBuilder<M::State>,
        name: &str,
        tools: Toolbox<M::State>,
    ) -> GraphBuilder<M::State> {
        let (mut own, by_tool) =
            (tools.gate_access.clone().writing::<M, String>(), tools.declarations());
        let has_order = tools.has_order();
        if has_order {
            own = own.reading::<M, String>().writing::<Goto, String>();
            graph = graph.goto_many(name, [name, END]);
        }
        let worker = name.to_owned();
        let run = move |task: Task, state: Snapshot<M::State>, cx| {
            let later = (!task.later.is_empty())
                .then(|| Goto::none().send(&worker, tools.tasks(M::list(&state), &task.later)));
            let tools = tools.clone();
            async move {
                let (result, writes) = tools.run_task(task, state, cx).await?;
                let next = later.or(has_order.then(Goto::none));
                Ok((Update::new().with((Rewrite::<M>::new(&[], &[result]), writes)), next))
            }
        };
        graph.tool_worker(name, &own, &by_tool, run, recover::refused_writes::<M>)
    }
}
