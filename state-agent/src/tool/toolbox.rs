//! One call of a tool, from the model's reply to its result.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{Error, Message, NodeContext, NodeResult, Role, Stored, ToolCall, Update};

use super::gate::gate_key;
use super::{Output, Ticket, Tool};
use crate::model::{MADE_UP_ID, ToolSpec};

/// A worker's argument. It is fixed when the model makes the call, so that no deploy during a pause
/// can take the gate away, or change what the reviewer is shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(super) call: ToolCall,
    /// The digest of the definition that the model was given.
    pub(super) definition: String,
    is_gated: bool,
    /// Why the call will not run.
    refusal: Option<String>,
    /// The id that its result will have.
    pub(super) result_id: Option<String>,
}

/// Ties a result to its reply, which a call's own id does not: some servers repeat those.
pub(crate) fn result_id(reply: &Message, call: usize) -> Option<String> {
    reply.id.as_ref().map(|reply| format!("{reply}-result-{call}"))
}

impl Task {
    pub fn refused(call: &ToolCall, why: String) -> Self {
        let call = ToolCall::new(&call.id, &call.name, Value::Null);
        let (definition, is_gated, result_id) = Default::default();
        Self { call, definition, is_gated, refusal: Some(why), result_id }
    }
}

/// An agent's tools, by name.
pub(crate) struct Toolbox<S: Stored> {
    tools: BTreeMap<String, Tool<Update<S>>>,
    pub faults: Vec<String>,
}

impl<S: Stored> Toolbox<S> {
    pub fn new() -> Self {
        Self { tools: BTreeMap::new(), faults: Vec::new() }
    }

    pub fn add(&mut self, tool: Tool<Update<S>>) {
        let name = tool.spec().name;
        self.faults.extend(tool.face.definition().fault());
        if self.tools.insert(name.clone(), tool).is_some() {
            self.faults.push(format!("two tools are named `{name}`; rename one"));
        }
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.values().map(Tool::spec).collect()
    }

    pub(super) fn find(&self, name: &str) -> Result<&Tool<Update<S>>, String> {
        self.tools.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.tools.keys());
            format!("There is no tool named {name:?}. The tools are {known:?}.")
        })
    }

    /// A task for each call of the conversation's last message.
    pub fn plan(&self, conversation: &[Message]) -> Vec<Task> {
        let Some((reply, earlier)) = conversation.split_last() else { return Vec::new() };
        let this_turn = earlier.iter().rev().take_while(|message| message.role != Role::User);
        let made = this_turn.flat_map(|message| &message.tool_calls);
        // Some servers number the calls of each reply from 0, so there an id alone proves nothing.
        let whole =
            |call: &ToolCall| (call.id.clone(), call.name.clone(), call.arguments.to_string());
        let made: HashSet<_> =
            made.filter(|call| !call.id.starts_with(MADE_UP_ID)).map(whole).collect();
        let mut ids = HashSet::new();
        let tasks = reply.tool_calls.iter().enumerate().map(|(index, call)| {
            let planned = match !ids.insert(&call.id) || made.contains(&whole(call)) {
                true => {
                    Err(format!("The id {:?} was used before, so this call did not run.", call.id))
                }
                false => self.plan_one(call),
            };
            let task = planned.unwrap_or_else(|why| Task::refused(call, why));
            Task { result_id: result_id(reply, index), ..task }
        });
        tasks.collect()
    }

    fn plan_one(&self, call: &ToolCall) -> Result<Task, String> {
        let face = &self.find(&call.name)?.face;
        let definition = face.definition().digest.clone();
        let arguments = face.admit(&call.arguments).map_err(|why| invalid_arguments(&why))?;
        let is_gated = (face.needs_approval)(&arguments);
        let call = ToolCall::new(&call.id, &call.name, arguments);
        Ok(Task { call, definition, is_gated, refusal: None, result_id: None })
    }

    /// Yields the result for the model, and the tool's own writes.
    pub async fn run(&self, task: Task, cx: &NodeContext) -> NodeResult<(Message, Update<S>)> {
        let (mut result, writes) = self.pass_and_invoke(&task, cx).await?;
        result.id = task.result_id;
        Ok((result, writes))
    }

    async fn pass_and_invoke(
        &self,
        task: &Task,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let Task { call, is_gated, refusal, .. } = task;
        if let Some(why) = refusal {
            return Ok(failure(call, why));
        }
        let tool = self.find(&call.name);
        // Once a person has been asked, their answer counts whatever the rule says by then.
        if *is_gated
            || cx.has_asked(&gate_key(&call.name))
            || tool.as_ref().is_ok_and(|tool| (tool.face.needs_approval)(&call.arguments))
        {
            return self.run_gated(task, cx).await;
        }
        let ticket = Ticket::new(call.arguments.clone(), None, cx.idempotency_key("tool call"));
        match tool {
            Ok(tool) => tool.invoke(call, ticket, cx).await,
            Err(why) => Ok(failure(call, &why)),
        }
    }
}

impl<S: Stored> Tool<Update<S>> {
    pub(super) async fn invoke(
        &self,
        call: &ToolCall,
        ticket: Ticket<Value>,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        match (self.run)(ticket, cx.clone()).await {
            Ok(output) => Ok(output.answering(call)),
            Err(error) => match error.downcast_ref() {
                None | Some(Error::ItemChanged { .. }) => Ok(failure(call, &error.to_string())),
                // The model cannot mend these, and a resume goes on with what the tool had recorded.
                Some(_) => Err(error),
            },
        }
    }
}

pub(super) fn failure<S: Stored>(call: &ToolCall, why: &str) -> (Message, Update<S>) {
    Output::error(why).writing(Update::new()).answering(call)
}

pub(super) fn invalid_arguments(why: &str) -> String {
    format!("The arguments are invalid, so the call did not run: {why}")
}
