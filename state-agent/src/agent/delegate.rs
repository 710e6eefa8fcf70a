//! An agent as another's tool.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use state_core::extend::Access;
use state_core::prelude::*;
use state_core::{Error, FlowMark, Role, Rule};

use super::{Agent, Shared, TurnLimit};
use crate::conversation::{Conversation, Rewrite};
use crate::tool::{Output, Tool};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Assignment {
    /// What to do, with all that is needed to do it.
    pub task: String,
}

/// A tool that runs `graph`.
pub(super) struct Delegate<'a, S: State, I: State> {
    pub name: &'a str,
    pub description: &'a str,
    pub graph: &'a Graph<I>,
    pub shared: Shared<S, I>,
    /// What it reads beside the shared fields.
    pub reads: Access<S>,
    pub marks: Vec<FlowMark>,
}

impl<M: Conversation> Agent<M> {
    /// Adds a tool that runs another graph, as a declared subgraph. The model's task goes into that
    /// graph's conversation `C` as a user's message, and its answer comes back.
    ///
    /// It sees nothing else of this state, and the audit warns if it writes more than its conversation.
    /// Its own gates pause this thread. Several calls run in parallel, unless the graph has a
    /// [memory](Graph::with_memory).
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # use state_agent::{Agent, testing::Scripted};
    /// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message> }
    /// # let model = Scripted::replies([]);
    /// let expert = Agent::<chat::Messages>::new(model.clone()).instructions("You know tax law.").build()?;
    /// let agent = Agent::<chat::Messages>::new(model)
    ///     .agent_tool::<chat::Messages>("tax_expert", "Answers questions on tax.", &expert);
    /// # Ok::<(), state_core::BuildError>(())
    /// ```
    pub fn agent_tool<C: Conversation>(
        self,
        name: &str,
        description: &str,
        graph: &Graph<C::State>,
    ) -> Self {
        self.agent_tool_with::<C>(name, description, graph, Shared::new())
    }

    /// As [`agent_tool`](Self::agent_tool), where some fields go in and come back. If two parallel calls
    /// change one key, the later one's changes are refused, and the model is told.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # use state_agent::{Agent, Shared, parts::Files, testing::Scripted};
    /// # #[derive(State, Clone, Default)]
    /// # struct Desk { #[reducer(messages)] messages: Vec<Message>, #[state(part)] files: Files }
    /// # let model = Scripted::replies([]);
    /// let editor = Agent::<desk::Messages>::new(model.clone()).file_tools().build()?;
    /// let lead = Agent::<desk::Messages>::new(model)
    ///     .agent_tool_with::<desk::Messages>("editor", "Edits files.", &editor, Shared::new().part::<Files>());
    /// lead.build()?.audit().assert_clean();
    /// # Ok::<(), state_core::BuildError>(())
    /// ```
    pub fn agent_tool_with<C: Conversation>(
        self,
        name: &str,
        description: &str,
        graph: &Graph<C::State>,
        shared: Shared<M::State, C::State>,
    ) -> Self {
        let delegate = Delegate {
            name,
            description,
            graph,
            shared,
            reads: Access::default(),
            marks: Vec::new(),
        };
        self.delegate::<C, _>(delegate, |Assignment { task }, _, graph, _| Ok((task, graph)))
    }

    /// `brief` makes the inner agent's message of the tool's argument, and may give its graph a dependency.
    pub(super) fn delegate<C: Conversation, A>(
        mut self,
        Delegate { name, description, graph, shared, reads, marks }: Delegate<
            '_,
            M::State,
            C::State,
        >,
        brief: impl Fn(
            A,
            &M::State,
            Graph<C::State>,
            &NodeContext,
        ) -> NodeResult<(String, Graph<C::State>)>
        + Send
        + Sync
        + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
    {
        let remembers = graph.memory().is_some() && !shared.is_empty();
        let fault = remembers.then(|| "its memory would keep the fields of earlier calls; give it a memory or shared fields, and not both".into());
        let fault = shared.fault().or(fault).map(|fault| format!("for the tool `{name}`, {fault}"));
        self.speaker.tools.faults.extend(fault);
        let (declared, warning) = (graph.clone(), dropped_writes::<M, C>(name, graph, &shared));
        let (tool, returned) = (
            name.to_owned(),
            [shared.returned(), vec![C::State::MANIFEST.fields[C::FIELD].name]].concat(),
        );
        self.declarations.push(Box::new(move |builder, worker| {
            let builder = builder.tool_subgraph(worker, &tool, &declared, &returned);
            warning.into_iter().fold(builder, |builder, message| {
                builder.warning(Rule::DroppedWrite, worker, message)
            })
        }));

        let (key, inner, access, shared) =
            (name.to_owned(), graph.clone(), shared.access().and(&reads), Arc::new(shared));
        let consult = move |argument: A, outer: Snapshot<M::State>, cx: NodeContext| {
            let (key, briefed, shared) =
                (key.clone(), brief(argument, &outer, inner.clone(), &cx), shared.clone());
            async move {
                let (task, inner) = briefed?;
                let input =
                    shared.input(&outer)?.with(Rewrite::<C>::new(&[], &[Message::user(task)]));
                let ended = cx.call(&key, &inner, input).await.map_err(for_the_model)?;
                // The model cannot mend this, and must not go on as if the work were kept.
                let writes = shared.output(&outer, &ended).map_err(Error::Invalid)?;
                Ok(match answer_in(C::list(&ended)) {
                    Some(answer) => Output::text(answer).writing(writes),
                    None => Output::error("The agent gave no answer.").writing(writes),
                })
            }
        };
        let tool =
            Tool::reading(name, description, consult).running_agent(graph.memory()).marked(marks);
        self.speaker.tools = self.speaker.tools.add(tool, access);
        self
    }
}

/// An inner agent that has run out of turns is its caller's to deal with. Other failures stop the run,
/// so that a resume goes on inside.
fn for_the_model(error: Error) -> state_core::NodeError {
    let limit = match &error {
        Error::NodeFailed { cause, .. } => cause.downcast_ref::<TurnLimit>(),
        _ => None,
    };
    match limit {
        Some(limit) => format!("{limit}. None of its changes to the state were kept.").into(),
        None => error.into(),
    }
}

/// Its typed result or else its last words, which may have come beside a call.
fn answer_in(conversation: &[Message]) -> Option<String> {
    let since_asked = conversation
        .iter()
        .rev()
        .take_while(|message| message.role != Role::User || message.name.is_some());
    let mut replies = since_asked.filter(|message| message.role == Role::Assistant).peekable();
    let result = replies.peek().and_then(|last| super::ending::result_text(last));
    result.or_else(|| Some(replies.find(|reply| !reply.text.trim().is_empty())?.text.clone()))
}

fn dropped_writes<M: Conversation, C: Conversation>(
    tool: &str,
    graph: &Graph<C::State>,
    shared: &Shared<M::State, C::State>,
) -> Option<String> {
    let fields = graph.audit().fields.into_iter().enumerate();
    let dropped = fields.filter(|(at, field)| {
        *at != C::FIELD && !field.writers.is_empty() && !shared.returned().contains(&&*field.name)
    });
    let dropped = Vec::from_iter(dropped.map(|(_, field)| format!("`{}`", field.name))).join(", ");
    (!dropped.is_empty() && graph.memory().is_none()).then(|| {
        format!(
            "the agent behind the tool `{tool}` writes {dropped}, which is dropped when it returns; have that \
             come back with `agent_tool_with`, or `waive` this if only that agent needs it"
        )
    })
}
