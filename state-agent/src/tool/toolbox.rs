//! A set of tools, and one call of one from its task to its result.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use serde_json::Value;
use state_core::extend::{Access, AtCommit, read};
use state_core::prelude::*;
use state_core::{Error, Field, FlowMark, Name, PartOf, ReadSet, Stored, ToolCall, Writes};

use super::gate::gate_key;
use super::layers::{Called, Layer, NextTool};
use super::output::{MAX_TEXT_BYTES, MAX_TEXT_BYTES_FOR_LAYERS, cut};
use super::plan::{Footprint, Task};
use super::{Output, Seen, Ticket, Tool};
use crate::model::ToolSpec;

/// A tool with its types erased.
pub(super) type Bound<S> = Tool<Update<S>, Snapshot<S>>;

type ByName<S> = BTreeMap<String, (Bound<S>, Access<S>)>;

type GateRule<S> =
    Arc<dyn Fn(&ToolCall, &Snapshot<S>, &NodeContext) -> NodeResult<bool> + Send + Sync>;

/// Tools for the state `S`, with their gates and layers. An [`Agent`](crate::Agent) has one, and a loop
/// of your own can too. It is cheap to clone.
///
/// ```
/// # use state_core::prelude::*;
/// # use state_agent::{Request, Toolbox, reply, testing::Scripted};
/// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message> }
/// async fn act(tools: Toolbox<Chat>, chat: Snapshot<Chat>, cx: NodeContext) -> NodeResult<Update<Chat>> {
/// #   let model = Scripted::replies([]);
///     let mut request = Request::new(chat.messages.clone());
///     request.tools = tools.specs();
///     let reply = reply(&cx, "reply", &model, request).await?;
///     let (mut said, mut writes) = (vec![chat::Messages(reply.clone())], Update::new());
///     for (index, call) in reply.tool_calls.iter().enumerate() {
///         said.push(chat::Messages(tools.run(&cx, &index.to_string(), call, &chat, &mut writes).await?));
///     }
///     Ok(writes.with(said))
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Toolbox<S: Stored> {
    pub(super) tools: Arc<ByName<S>>,
    gate_rules: Vec<GateRule<S>>,
    /// What those rules read.
    pub(crate) gate_access: Access<S>,
    /// The outermost comes first.
    pub(crate) layers: Vec<Layer>,
    /// The tools that a layer limits.
    pub(crate) limited: Vec<String>,
    pub(crate) faults: Vec<String>,
}

impl<S: Stored> Default for Toolbox<S> {
    fn default() -> Self {
        Self {
            tools: Arc::default(),
            gate_rules: Vec::new(),
            gate_access: Access::default(),
            layers: Vec::new(),
            limited: Vec::new(),
            faults: Vec::new(),
        }
    }
}

impl<S: Stored> fmt::Debug for Toolbox<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.tools.keys()).finish()
    }
}

impl<S: Stored> Toolbox<S> {
    /// As [`Agent::tool`](crate::Agent::tool).
    pub fn tool<W, R>(self, tool: Tool<W, R>) -> Self
    where
        W: Writes<S, String> + Writes<S, AtCommit>,
        R: Seen<S, String>,
    {
        self.tool_as(tool.spec().name, tool)
    }

    /// As [`Agent::tool_as`](crate::Agent::tool_as).
    pub fn tool_as<N: Name, W, R>(mut self, marker: N, tool: Tool<W, R>) -> Self
    where
        W: Writes<S, N> + Writes<S, AtCommit>,
        R: Seen<S, N>,
    {
        let (name, marked) = (tool.spec().name, marker.name());
        if name != marked {
            self.faults.push(format!(
                "the tool `{name}` is added by the marker of `{marked}`; give them one name"
            ));
        }
        let access = R::access().writing::<Option<W>, N>();
        self.add(tool.adapt(|writes| Update::new().with(writes), |state| R::of(&state)), access)
    }

    pub(crate) fn add(mut self, tool: Bound<S>, access: Access<S>) -> Self {
        let name = tool.spec().name;
        self.faults.extend(tool.fault());
        if Arc::make_mut(&mut self.tools).insert(name.clone(), (tool, access)).is_some() {
            self.faults.push(format!("two tools are named `{name}`; rename one"));
        }
        self
    }

    /// As [`Agent::gate_when`](crate::Agent::gate_when).
    pub fn gate_when<R: ReadSet<S, AtCommit>, P: PartOf<S>>(
        mut self,
        rule: impl Fn(&ToolCall, Reads<R, P>, &NodeContext) -> NodeResult<bool> + Send + Sync + 'static,
    ) -> Self {
        self.gate_access = self.gate_access.reading::<R, AtCommit>();
        self.gate_rules.push(Arc::new(move |call, state, cx| rule(call, read(state), cx)));
        self
    }

    /// Adds a layer around each call, inside those that it has. See [`NextTool`].
    pub fn layer<F>(
        mut self,
        layer: impl Fn(ToolCall, NodeContext, NextTool) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = NodeResult<Message>> + Send + 'static,
    {
        self.layers.push(Arc::new(move |call, cx, next| layer(call, cx, next).boxed()));
        self
    }

    /// What to tell a model of the tools.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let offered = self.tools.values().filter(|(tool, _)| !tool.face.is_withdrawn());
        offered.map(|(tool, _)| tool.spec()).collect()
    }

    /// All that the tools and the gates read and write, for [`node_with`](state_core::GraphBuilder::node_with).
    pub fn access(&self) -> Access<S> {
        self.tools.values().fold(self.gate_access.clone(), |all, (_, access)| all.and(access))
    }

    /// Checks a call, has it approved if it needs that, and runs it. It yields the result for the
    /// model, and adds the tool's writes to `writes`, which your node must return. Each call of a task
    /// needs its own `key`, under which its result is recorded.
    ///
    /// `state` does not show those writes until the next step. So a call whose tool or gate would miss
    /// one is refused, and the model is told to make it again.
    ///
    /// # Errors
    ///
    /// The node does not [bear the tool's marks](NodeContext::check_flow).
    pub async fn run(
        &self,
        cx: &NodeContext,
        key: &str,
        call: &ToolCall,
        state: &Snapshot<S>,
        writes: &mut Update<S>,
    ) -> NodeResult<Message> {
        if let Some(fault) = self.faults.first() {
            return Err(Error::Invalid(fault.clone()).into());
        }
        if let Ok(tool) = self.find(&call.name) {
            cx.check_flow(format_args!("the tool `{}`", call.name), &tool.marks())?;
        }
        let (task, cx) = (self.task_after(call, writes), cx.with_key_prefix(&format!("{key}: ")));
        let (result, own) = self.run_task(task, state.clone(), cx).await?;
        *writes = std::mem::take(writes).with(own);
        Ok(result)
    }

    pub(crate) fn all_faults(&self) -> Vec<String> {
        let unknown = self.limited.iter().filter(|tool| !self.tools.contains_key(*tool));
        let unknown = unknown
            .map(|tool| format!("`limit_calls` names `{tool}`, which is not one of its tools"));
        self.faults.iter().cloned().chain(unknown).collect()
    }

    pub(crate) fn declarations(&self) -> Vec<(String, Access<S>, Vec<FlowMark>)> {
        self.tools
            .iter()
            .map(|(name, (tool, access))| (name.clone(), access.clone(), tool.marks()))
            .collect()
    }

    pub(super) fn footprint(&self, tool: &str) -> Footprint {
        let Some((Tool { face, .. }, access)) = self.tools.get(tool) else {
            return Footprint::default();
        };
        let (reads, writes) = (access.clone().and(&self.gate_access).reads(), access.writes());
        Footprint { reads, writes, is_agent: face.is_agent, memory: face.memory.clone() }
    }

    pub(super) fn find(&self, name: &str) -> Result<&Bound<S>, String> {
        let tool = self.tools.get(name).map(|(tool, _)| tool);
        tool.ok_or_else(|| no_such_tool(name, self.tools.keys()))
    }

    pub(crate) async fn run_task(
        &self,
        task: Task,
        state: Snapshot<S>,
        cx: NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let (call, result_id) = (task.call.clone(), task.result_id.clone());
        let (mut result, writes) = match &task.refusal {
            Some(why) => failure(&call, why),
            None if self.layers.is_empty() => self.pass_and_invoke(&task, &state, &cx).await?,
            None => self.through_layers(task, state, &cx).await?,
        };
        check_rights(&call.name, &cx.task().node, &writes)?;
        result.id = result_id;
        Ok((result, writes))
    }

    async fn through_layers(
        &self,
        task: Task,
        state: Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let (call, earlier_calls, written) =
            (task.call.clone(), task.earlier_calls, Arc::new(Mutex::new(Update::new())));
        let (tools, own_cx, keep) = (self.clone(), cx.clone(), written.clone());
        let innermost = move || -> Called {
            Box::pin(async move {
                let (result, writes) = tools.pass_and_invoke(&task, &state, &own_cx).await?;
                *keep.lock().unwrap_or_else(PoisonError::into_inner) = writes;
                Ok(result)
            })
        };
        let outermost = self.layers.iter().rev().fold(
            NextTool { rest: Box::new(innermost), earlier_calls },
            |next, layer| {
                let (layer, call, cx) = (layer.clone(), call.clone(), cx.clone());
                NextTool { rest: Box::new(move || layer(call, cx, next)), earlier_calls }
            },
        );
        let Message { text, attachments, is_error, .. } = outermost.run().await?;
        let mut result = Message::tool_result(&call, cut(text, MAX_TEXT_BYTES));
        (result.attachments, result.is_error) = (attachments, is_error);
        Ok((result, std::mem::take(&mut *written.lock().unwrap_or_else(PoisonError::into_inner))))
    }

    async fn pass_and_invoke(
        &self,
        task: &Task,
        state: &Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        if self.is_gated(task, state, cx)? {
            return self.run_gated(task, state, cx).await;
        }
        let ticket =
            Ticket::new(task.call.arguments.clone(), None, cx.idempotency_key("tool call"));
        match self.find(&task.call.name) {
            Ok(tool) if task.shares_its_node => {
                cx.once("tool result", self.invoke(tool, &task.call, ticket, state, cx)).await
            }
            Ok(tool) => self.invoke(tool, &task.call, ticket, state, cx).await,
            Err(why) => Ok(failure(&task.call, &why)),
        }
    }

    fn is_gated(
        &self,
        Task { call, is_gated, .. }: &Task,
        state: &Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<bool> {
        // Once a person has been asked, their answer counts whatever the rules say by then.
        let is_gated = *is_gated
            || cx.has_asked(&gate_key(&call.name))
            || self.find(&call.name).is_ok_and(|tool| (tool.face.needs_approval)(&call.arguments));
        self.gate_rules
            .iter()
            .try_fold(is_gated, |is_gated, rule| Ok(is_gated || rule(call, state, cx)?))
    }

    pub(super) async fn invoke(
        &self,
        tool: &Bound<S>,
        call: &ToolCall,
        ticket: Ticket<Value>,
        state: &Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let max_bytes =
            if self.layers.is_empty() { MAX_TEXT_BYTES } else { MAX_TEXT_BYTES_FOR_LAYERS };
        match (tool.run)(ticket, state.clone(), cx.clone()).await {
            Ok(output) => Ok(output.answering(call, max_bytes)),
            Err(error) => match error.downcast_ref() {
                None | Some(Error::ItemChanged { .. } | Error::Declined { .. }) => {
                    Ok(failure(call, &error.to_string()))
                }
                // The model cannot mend these, and a resume goes on with what the tool had recorded.
                Some(_) => Err(error),
            },
        }
    }
}

/// The commit knows only the node, which has the rights of all its tools.
fn check_rights<S: State>(tool: &str, node: &str, writes: &Update<S>) -> Result<(), Error> {
    let may_write = |field: &Field| {
        [tool, node]
            .iter()
            .any(|name| field.may_be_written_by(name) || field.reset_by == Some(name))
    };
    match writes.fields().find(|name| !S::MANIFEST.field(name).is_some_and(may_write)) {
        Some(field) => Err(Error::Invalid(format!(
            "the tool `{tool}` may not write `{field}`; name it among the field's `writers`, or write another field"
        ))),
        None => Ok(()),
    }
}

pub(super) fn failure<S: Stored>(call: &ToolCall, why: &str) -> (Message, Update<S>) {
    Output::error(why).writing(Update::new()).answering(call, MAX_TEXT_BYTES)
}

pub(crate) fn no_such_tool<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!("There is no tool named {name:?}. The tools are {:?}.", Vec::from_iter(known))
}

pub(super) fn invalid_arguments(why: &str) -> String {
    format!("The arguments are invalid, so the call did not run: {why}")
}
