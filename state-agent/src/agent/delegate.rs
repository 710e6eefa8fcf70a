//! An agent as another's tool.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_core::{Graph, Message, NodeContext, Role};

use super::Agent;
use crate::conversation::{Conversation, Rewrite};
use crate::tool::Tool;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Assignment {
    /// What to do, with all that is needed to do it.
    pub task: String,
}

impl<M: Conversation> Agent<M> {
    /// Adds a tool that runs another graph, as a declared subgraph. The model's task goes into that
    /// graph's conversation `C` as a user's message, and its last reply comes back.
    ///
    /// It sees nothing else of this conversation. Its own gates pause this thread. If the graph has a
    /// [memory](Graph::with_memory), two calls of it in one reply stop the run with a conflict.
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
        mut self,
        name: &str,
        description: &str,
        graph: &Graph<C::State>,
    ) -> Self {
        let (declared, graph) = (graph.clone(), graph.clone());
        self.subgraphs.push(Box::new(move |builder, worker| builder.subgraph(worker, &declared)));
        let key = name.to_owned();
        let consult = move |Assignment { task }, cx: NodeContext| {
            let call = cx.call(&key, &graph, Rewrite::<C>::new(&[], &[Message::user(task)]));
            async {
                let state = call.await?;
                let answer = C::list(&state).last().filter(|last| last.role == Role::Assistant);
                Ok(answer.ok_or("The agent gave no answer.")?.text.clone())
            }
        };
        self.tool(Tool::new(name, description, consult))
    }
}
