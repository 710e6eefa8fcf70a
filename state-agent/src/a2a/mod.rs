//! Agents that others run, reached over A2A 1.0.

mod call;
mod client;
mod questions;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use state_core::prelude::*;
use state_core::{GraphBuilder, Name, PartOf, ReadSet, Writes};

use crate::agent::Assignment;
use crate::tool::{OUTSIDE, Ticket, Tool};
use client::Client;

/// The name under which the calls of all such tools wait for each other.
const ONE_AT_A_TIME: &str = "$a2a";

/// An agent of another party, as a tool or a node. Its reply is untrusted, and no secret may reach it.
///
/// A call is recorded and keyed, so a retry or a resume goes back to the same remote task. It takes along
/// the run's budget, deadline and trace, and is charged what the other side reports. If that side asks for
/// input or an approval, this thread pauses and asks a person.
///
/// Its message has an idempotency key for an id, which our server honours. Once a remote task has
/// failed or was cancelled, a node's retry or resume begins another.
///
/// Answer a remote task's question with `Answer::json`: a string goes out as text, and anything
/// else as data. If the gate of one of our servers says who must approve, or its question is
/// withheld from us, the call sleeps until their own people have answered. A rejection that comes
/// after someone there has approved is an error.
///
/// A remote task is cancelled when this run is, or when its step goes on without it. The process
/// that made the call sends that cancel. If it has ended since, the remote task is left to its
/// deadline.
///
/// ```
/// # use state_core::prelude::*;
/// # use state_agent::{A2a, Agent, testing::Scripted};
/// #[derive(State, Clone, Default)]
/// struct Trip {
///     #[reducer(messages)]
///     messages: Vec<Message>,
///     city: String,
///     offer: String,
/// }
///
/// let hotels = A2a::new("https://hotels.example.com/a2a/booking").token("a token");
/// # let model = Scripted::replies([]);
/// let agent = Agent::<trip::Messages>::new(model).tool(hotels.tool("hotels", "Finds a room."));
///
/// let ask = |seen: Reads<trip::City>| format!("A room in {}, please.", seen.city());
/// let graph = hotels.add_to(Graph::<Trip>::builder(), "hotels", ask, |reply| Ok(trip::Offer(reply.text)));
/// graph.edge(START, "hotels").edge("hotels", END).build()?;
/// # Ok::<(), state_core::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct A2a(Client);

/// What a remote agent has answered.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct A2aReply {
    /// Its parts of text, with a line for each file that it names.
    pub text: String,
    /// Its parts of data.
    pub data: Vec<Value>,
}

/// A remote agent could not be reached, refused a request, or did not complete its task.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the agent at {agent} {problem}")]
pub struct A2aError {
    agent: String,
    problem: String,
    /// Whether the same request could succeed later.
    is_passing: bool,
}

impl fmt::Debug for A2a {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("A2a").field(&self.0.name()).finish()
    }
}

impl A2a {
    /// The agent whose card is at `URL/.well-known/agent-card.json`. Nothing is dialled until a call.
    pub fn new(url: &str) -> Self {
        Self(Client::new(url))
    }

    /// Sends this bearer token, to the origin of the URL alone.
    pub fn token(mut self, token: &str) -> Self {
        self.0.token = Some(token.trim().into());
        self
    }

    /// How long it may fail to answer before a call fails: 30 seconds by default. A task can take any time.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.0.patience = patience;
        self
    }

    /// A tool that sends it the model's task. An agent makes such calls one after another, so that each
    /// gets the budget that the last has left.
    pub fn tool(&self, name: &str, description: &str) -> Tool {
        Self::remote(Tool::gated_when(name, description, |_| false, self.consult()))
    }

    /// As [`tool`](Self::tool), where a person approves each task before it goes out.
    pub fn gated_tool(&self, name: &str, description: &str) -> Tool {
        Self::remote(Tool::gated(name, description, self.consult()))
    }

    /// Adds a node that sends what `ask` makes of a read set, and writes what `write` makes of the reply.
    /// A string is sent as text, and anything else as data.
    pub fn add_to<S, N, R, P, Q, W>(
        &self,
        graph: GraphBuilder<S>,
        name: N,
        ask: impl Fn(Reads<R, P>) -> Q + Send + Sync + 'static,
        write: impl Fn(A2aReply) -> NodeResult<W> + Send + Sync + 'static,
    ) -> GraphBuilder<S>
    where
        S: State,
        N: Name + 'static,
        R: ReadSet<S, N>,
        P: PartOf<S>,
        Q: Serialize,
        W: Writes<S, N> + 'static,
    {
        let (client, write) = (self.0.clone(), Arc::new(write));
        let graph =
            OUTSIDE.into_iter().fold(graph, |graph, mark| graph.mark_flow(name.name(), mark));
        graph.node_reading(name, move |seen, cx: NodeContext| {
            let (client, write, request) =
                (client.clone(), write.clone(), serde_json::to_value(ask(seen)));
            async move { write(call::call_again_if_failed(&client, &cx, request?).await?) }
        })
    }

    fn remote(tool: Tool) -> Tool {
        tool.marked(OUTSIDE).running_agent(Some(ONE_AT_A_TIME)).going_on_if(call::has_begun)
    }

    fn consult(
        &self,
    ) -> impl Fn(
        Ticket<Assignment>,
        NodeContext,
    ) -> futures_util::future::BoxFuture<'static, NodeResult<String>>
    + use<> {
        let client = self.0.clone();
        move |ticket, cx| {
            let client = client.clone();
            Box::pin(async move {
                let A2aReply { text, data } = call::call_once(
                    &client,
                    &cx,
                    ticket.idempotency_key(),
                    ticket.task.clone().into(),
                )
                .await?;
                let lines = Some(text)
                    .filter(|text| !text.is_empty())
                    .into_iter()
                    .chain(data.iter().map(Value::to_string));
                Ok(Vec::from_iter(lines).join("\n"))
            })
        }
    }
}
