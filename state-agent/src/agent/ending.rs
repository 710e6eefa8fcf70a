//! How an agent's work ends: with a typed result, or at its limit of turns.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::extend::AtCommit;
use state_core::prelude::*;
use state_core::{Role, Writes};

use super::Agent;
use crate::conversation::{Conversation, Tally, transcript};
use crate::model::{Layered, Request, decode_with};
use crate::tool::Tool;

const TOOL: &str = "final_answer";

const EXTRACT: &str = "Give the final result of the work in this conversation, as JSON.";

/// An agent has used up its turns, and has no answer. It is the cause of its node's failure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the agent has no answer after {turns} turns, which is all that it may take")]
#[non_exhaustive]
pub struct TurnLimit {
    /// How many it has taken since the user last spoke.
    pub turns: u32,
}

/// A provider takes only an object for a tool's arguments, and a result may be any type.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Final<T> {
    result: T,
}

/// Makes writes of the JSON of a [`Final`].
type WriteResult<S> = Box<dyn Fn(&Value) -> Result<Update<S>, String> + Send + Sync>;

struct TypedResult<S: State> {
    write: WriteResult<S>,
    schema: Value,
}

#[derive(Default)]
pub(super) struct Ending<S: State> {
    result: Option<TypedResult<S>>,
    pub max_turns: Option<u32>,
    /// Whether it fails at that limit, and is not asked for its best answer.
    fails: bool,
}

impl<M: Conversation> Agent<M> {
    /// Has it end with a `T`, which `write` puts into the state. The field may be [owned](state_core::State)
    /// by the agent's node.
    ///
    /// The model gets the tool `final_answer`, which takes `{"result": ..}`. If it ends without calling
    /// that, it is asked for the result as [`decode`](crate::decode) would ask.
    pub fn ends_with<T, W>(mut self, write: impl Fn(T) -> W + Send + Sync + 'static) -> Self
    where
        T: Serialize + DeserializeOwned + JsonSchema + Send + 'static,
        W: Writes<M::State, AtCommit>,
    {
        // An answer that can be taken never gets as far as the tool.
        let refuse = async |_: Final<T>, _| -> NodeResult {
            Err("The final answer must be the only call in its reply, so it was not taken.".into())
        };
        let tool = Tool::new(TOOL, "Ends your work with its result.", refuse);
        let (schema, checker) = (tool.spec().schema, Arc::new(tool.clone()));
        let write = move |json: &Value| {
            let Final { result } = state_core::json::decode(&checker.admit(json)?)?;
            Ok(Update::new().with(write(result)))
        };
        self.speaker.ending.result = Some(TypedResult { write: Box::new(write), schema });
        self.access = self.access.writing::<Option<W>, AtCommit>();
        self.tool(tool)
    }

    /// Lets it take so many turns after each message of the user. It is then asked for its best answer,
    /// and fails with a [`TurnLimit`] if it gives none.
    ///
    /// In a subgraph, that also happens by itself just before the step limit.
    pub fn max_turns(mut self, turns: u32) -> Self {
        (self.speaker.ending.max_turns, self.speaker.ending.fails) = (Some(turns), false);
        self
    }

    /// As [`max_turns`](Self::max_turns), but it fails at once. Handle that with a
    /// [fallback](state_core::GraphBuilder::fallback). The caller of an agent that is a tool is told.
    pub fn fail_after_turns(mut self, turns: u32) -> Self {
        (self.speaker.ending.max_turns, self.speaker.ending.fails) = (Some(turns), true);
        self
    }
}

/// The JSON of the result that a reply gives, if it gives one.
pub(super) fn result_text(reply: &Message) -> Option<String> {
    let call = reply.tool_calls.iter().find(|call| call.name == TOOL)?;
    Some(call.arguments.get("result")?.to_string())
}

/// How many steps a subgraph can give to tools, and still have one for a turn and one for what follows.
pub(super) fn steps_for_tools(cx: &NodeContext) -> u32 {
    cx.remaining_steps().saturating_sub(2)
}

pub(super) fn is_out_of_steps(cx: &NodeContext) -> bool {
    cx.is_in_subgraph() && steps_for_tools(cx) == 0
}

impl<S: State> Ending<S> {
    pub fn has_result(&self) -> bool {
        self.result.is_some()
    }

    /// The error for an agent that gives no answer in this turn, if the turn is its last.
    pub fn reached_limit(
        &self,
        conversation: &[Message],
        speaker: Option<&str>,
        cx: &NodeContext,
    ) -> Result<Option<TurnLimit>, TurnLimit> {
        let is_out_of_steps = is_out_of_steps(cx);
        if self.max_turns.is_none() && !is_out_of_steps {
            return Ok(None);
        }
        let limit = TurnLimit { turns: Tally::of(conversation).turns_of(speaker) };
        match is_out_of_steps || self.max_turns.is_some_and(|max| limit.turns >= max) {
            true if self.fails => Err(limit),
            is_reached => Ok(is_reached.then_some(limit)),
        }
    }

    /// The receipt for the reply's one call, and the writes, if that gives the result.
    pub fn result_in(&self, reply: &Message) -> Option<(Message, Update<S>)> {
        let [call] = &reply.tool_calls[..] else { return None };
        let result = self.result.as_ref().filter(|_| call.name == TOOL)?;
        Some((Message::tool_result(call, "Taken."), (result.write)(&call.arguments).ok()?))
    }

    /// The writes of an agent whose model has stopped without giving its result.
    pub async fn ask_for_result(
        &self,
        model: &Layered,
        seen: impl FnOnce() -> Vec<Message>,
        cx: &NodeContext,
    ) -> NodeResult<Update<S>> {
        let Some(TypedResult { write, schema }) = &self.result else { return Ok(Update::new()) };
        let seen = seen();
        let (instructions, said): (Vec<_>, Vec<_>) =
            seen.iter().partition(|message| message.role == Role::System);
        let asked = Message::user(format!("{}\n{EXTRACT}", transcript(&said)));
        let request = Request::new(instructions.into_iter().cloned().chain([asked]));
        let ask = |key: String, request| model.reply(cx, &key, request);
        let read =
            |text: &str| write(&serde_json::from_str(text).map_err(|error| error.to_string())?);
        decode_with(&ask, cx, "result", request, schema.clone(), read).await
    }
}
