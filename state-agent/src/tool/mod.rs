//! Tools, and how a call of one is checked, approved and run.

mod definition;
mod gate;
pub(crate) mod layers;
mod marks;
mod output;
mod plan;
mod seen;
mod ticket;
mod toolbox;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use state_core::json;
use state_core::{Approvers, FlowMark, NodeContext, NodeResult};

use crate::model::ToolSpec;
use crate::schema;
use definition::Definition;
#[cfg(feature = "mcp")]
pub(crate) use definition::MAX_NAME_BYTES;
#[cfg(any(feature = "mcp", feature = "providers"))]
pub(crate) use definition::fits_a_name;
pub(crate) use gate::recorded_result;
pub use layers::NextTool;
#[cfg(any(feature = "a2a", feature = "mcp"))]
pub(crate) use marks::OUTSIDE;
pub(crate) use output::MAX_TEXT_BYTES;
#[cfg(feature = "providers")]
pub(crate) use output::cut;
pub use output::{IntoOutput, Output};
#[cfg(feature = "mcp")]
pub(crate) use plan::NO_RESULT;
pub(crate) use plan::{Task, result_id};
pub use seen::Seen;
pub use ticket::Ticket;
pub use toolbox::Toolbox;
pub(crate) use toolbox::no_such_tool;

type Run<W, R> = Arc<RunFn<W, R>>;
type RunFn<W, R> = dyn Fn(Ticket<Value>, R, NodeContext) -> BoxFuture<'static, NodeResult<Output<W>>>
    + Send
    + Sync;
type Preview<R> = Arc<dyn Fn(&Value, R) -> Result<String, String> + Send + Sync>;
pub(crate) type Rule = Arc<dyn Fn(&Value) -> bool + Send + Sync>;
/// Takes the arguments that were shown, and their edit.
type EditCheck = Arc<dyn Fn(&Value, &Value) -> Result<(), String> + Send + Sync>;

/// A tool that a server defines and runs.
pub(crate) trait Remote: Send + Sync {
    /// `None` if the server has withdrawn it.
    fn last_listed(&self) -> Option<ToolSpec>;
    fn list_again(&self) -> BoxFuture<'_, Result<(), String>>;
}

/// An async function that a model may call. `W` is what it [writes](Output::writing) to the state,
/// and `R` what it [reads](Self::reading).
///
/// Its argument's type gives the schema, with the doc comments as descriptions. If that type's JSON is no
/// object, the model gives it as `{"argument": ..}`. A call that does
/// not fit that, or has a key that the type has no place for, goes back to the model as an error. So
/// does the function's own error, unless that is a [`state_core::Error`], which fails the task.
///
/// ```
/// # use state_core::prelude::*;
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// struct Order {
///     /// As printed on the receipt.
///     number: u32,
/// }
///
/// async fn track(order: Order, _: NodeContext) -> NodeResult<String> {
///     Ok(format!("order {} ships today", order.number))
/// }
///
/// let tool = state_agent::Tool::new("track", "Says where an order is.", track);
/// ```
///
/// A gated tool takes a [`Ticket`]. This one needs two people for a large refund, and nobody for a small one.
///
/// ```
/// # use state_agent::{Ticket, Tool};
/// # use state_core::{Approvers, prelude::*};
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// struct Refund {
///     cents: u64,
/// }
///
/// async fn refund(ticket: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
///     let (by, key) = (ticket.approved_by().unwrap_or("rule"), ticket.idempotency_key());
///     println!("approved by {by}; the bank gets the key {key}");
///     Ok(format!("paid {}", ticket.into_inner().cents))
/// }
///
/// let is_large = |refund: &Refund| refund.cents > 5_000;
/// let tool = Tool::gated_when("refund", "Pays a customer back.", is_large, refund)
///     .approvers(Approvers::any().at_least(2))
///     .check_edit(|shown: &Refund, edited| match edited.cents <= shown.cents {
///         true => Ok(()),
///         false => Err("a refund can only be lowered".into()),
///     })
///     .idempotent();
/// assert_eq!(tool.spec().schema["required"][0], "cents");
/// ```
#[must_use = "give it to an agent"]
pub struct Tool<W = (), R = ()> {
    face: Face,
    run: Run<W, R>,
    preview: Option<Preview<R>>,
}

/// All of a tool that does not depend on what it reads and writes.
#[derive(Clone)]
struct Face {
    definition: Arc<Mutex<Arc<Definition>>>,
    remote: Option<Arc<dyn Remote>>,
    /// Gives the arguments as the function will see them, with its defaults filled in.
    respell: fn(&Value) -> Result<Value, String>,
    needs_approval: Rule,
    approvers: Approvers,
    check_edit: EditCheck,
    is_idempotent: bool,
    /// Whether an attempt has recorded enough for the next to go on, and repeat nothing.
    is_under_way: fn(&NodeContext) -> bool,
    marks: Vec<FlowMark>,
    /// See [`Footprint`](plan::Footprint), for these two.
    is_agent: bool,
    memory: Option<String>,
}

impl<W, R> Clone for Tool<W, R> {
    fn clone(&self) -> Self {
        Self { face: self.face.clone(), run: self.run.clone(), preview: self.preview.clone() }
    }
}

impl<W, R> fmt::Debug for Tool<W, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec().name).finish()
    }
}

impl<W: 'static> Tool<W> {
    /// A tool that needs no approval. Like a node, it runs at least once, so give an outside effect
    /// the context's [`idempotency_key`](NodeContext::idempotency_key).
    pub fn new<A, R, F>(
        name: &str,
        description: &str,
        run: impl Fn(A, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        R: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<R>> + Send + 'static,
    {
        let run = move |ticket: Ticket<A>, cx| run(ticket.into_inner(), cx);
        Self::gated_when(name, description, |_| false, run)
    }

    /// A tool whose every call a person must approve. Its function takes a [`Ticket`].
    ///
    /// It runs at most once for an approval. If a crash leaves it unknown whether it did, the
    /// person is asked again, unless the tool is [`idempotent`](Self::idempotent).
    ///
    /// A gated tool that itself pauses counts as interrupted.
    pub fn gated<A, R, F>(
        name: &str,
        description: &str,
        run: impl Fn(Ticket<A>, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        R: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<R>> + Send + 'static,
    {
        Self::gated_when(name, description, |_| true, run).marked([FlowMark::Gated])
    }

    /// As [`gated`](Self::gated) for the calls that `needs_approval` holds of, and as
    /// [`new`](Self::new) for the others.
    pub fn gated_when<A, R, F>(
        name: &str,
        description: &str,
        needs_approval: impl Fn(&A) -> bool + Send + Sync + 'static,
        run: impl Fn(Ticket<A>, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        R: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<R>> + Send + 'static,
    {
        Self::typed(name, description, needs_approval, move |ticket, (), cx| run(ticket, cx))
    }
}

impl<W: 'static, R: 'static> Tool<W, R> {
    /// As [`new`](Tool::new), for a tool whose second argument is a [read set](state_core::Reads). It
    /// sees the writes of the calls that come before it in the reply.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # #[derive(State, Clone, Default)] struct Shop { #[reducer(append)] basket: Vec<String> }
    /// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)] struct Item { name: String }
    /// async fn count(item: Item, seen: Reads<shop::Basket>, _: NodeContext) -> NodeResult<usize> {
    ///     Ok(seen.basket().iter().filter(|name| **name == item.name).count())
    /// }
    ///
    /// let tool = state_agent::Tool::reading("count", "Counts an item in the basket.", count);
    /// ```
    pub fn reading<A, O, F>(
        name: &str,
        description: &str,
        run: impl Fn(A, R, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        O: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<O>> + Send + 'static,
    {
        Self::typed(
            name,
            description,
            |_| false,
            move |ticket: Ticket<A>, seen, cx| run(ticket.into_inner(), seen, cx),
        )
    }

    /// As [`gated`](Tool::gated), with a read set.
    pub fn gated_reading<A, O, F>(
        name: &str,
        description: &str,
        run: impl Fn(Ticket<A>, R, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        O: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<O>> + Send + 'static,
    {
        Self::typed(name, description, |_| true, run).marked([FlowMark::Gated])
    }

    /// Shows the reviewer of a call what it would do, such as a diff, under `preview`. An error goes
    /// to the model, and nobody is asked. `A` is the type of the tool's argument.
    pub fn preview<A: Serialize + DeserializeOwned>(
        self,
        preview: impl Fn(&A, R) -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            preview: Some(Arc::new(move |arguments, seen| preview(&decode(arguments)?, seen))),
            ..self
        }
    }

    fn typed<A, O, F>(
        name: &str,
        description: &str,
        needs_approval: impl Fn(&A) -> bool + Send + Sync + 'static,
        run: impl Fn(Ticket<A>, R, NodeContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + JsonSchema + 'static,
        O: IntoOutput<Writes = W> + 'static,
        F: Future<Output = NodeResult<O>> + Send + 'static,
    {
        let own = schema::of::<A>();
        let (object, is_wrapped) = match schema::as_object(&own) {
            Some(object) => (object, false),
            None => (schema::wrapped(WRAPPER, &own), true),
        };
        let spec = ToolSpec { name: name.into(), description: description.into(), schema: object };
        let rule =
            move |arguments: &Value| decode(arguments).as_ref().map_or(true, &needs_approval);
        // An `Arc` or a combinator around the user's own types would have each change to their tool
        // compile all the program's other uses of it again.
        let rule: Box<dyn Fn(&Value) -> bool + Send + Sync> = Box::new(rule);
        let run: Box<RunFn<W, R>> = Box::new(move |ticket: Ticket<Value>, seen, cx| {
            let running = match ticket.try_map(decode) {
                Ok(ticket) => run(ticket, seen, cx),
                Err(why) => return Box::pin(async { Err(why.into()) }),
            };
            Box::pin(async move { Ok(running.await?.into_output()) })
        });
        let mut tool = Self::untyped(spec, rule.into(), None, run.into());
        tool.face.respell = match is_wrapped {
            true => |arguments| {
                Ok(serde_json::json!({ WRAPPER: json::encode(&decode::<A>(arguments)?)? }))
            },
            false => |arguments| json::encode(&decode::<A>(arguments)?),
        };
        tool
    }

    pub(crate) fn untyped(
        spec: ToolSpec,
        rule: Rule,
        remote: Option<Arc<dyn Remote>>,
        run: Run<W, R>,
    ) -> Self {
        let face = Face {
            definition: Arc::new(Mutex::new(Arc::new(Definition::new(spec)))),
            remote,
            respell: |arguments| Ok(arguments.clone()),
            needs_approval: rule,
            approvers: Approvers::any(),
            check_edit: Arc::new(|_, _| Ok(())),
            is_idempotent: false,
            is_under_way: |_| false,
            marks: Vec::new(),
            is_agent: false,
            memory: None,
        };
        Self { face, run, preview: None }
    }

    /// The same tool, with other types for what it writes and reads.
    fn adapt<V: 'static, Q: 'static>(self, writes: fn(W) -> V, reads: fn(Q) -> R) -> Tool<V, Q> {
        let Self { face, run, preview } = self;
        let run = move |ticket, state, cx| {
            run(ticket, reads(state), cx).map_ok(move |output| output.map(writes)).boxed()
        };
        let preview = preview.map(|preview| -> Preview<Q> {
            Arc::new(move |arguments, state| preview(arguments, reads(state)))
        });
        Tool { face, run: Arc::new(run), preview }
    }
}

impl<W, R> Tool<W, R> {
    pub(crate) fn running_agent(mut self, memory: Option<&str>) -> Self {
        (self.face.is_agent, self.face.memory) = (true, memory.map(String::from));
        self
    }

    #[cfg(any(feature = "a2a", feature = "mcp"))]
    pub(crate) fn going_on_if(mut self, is_under_way: fn(&NodeContext) -> bool) -> Self {
        self.face.is_under_way = is_under_way;
        self
    }

    /// The arguments as its function would see them, or why it cannot take them.
    pub(crate) fn admit(&self, arguments: &Value) -> Result<Value, String> {
        self.face.admit(arguments)
    }

    /// Why it could never be called.
    pub(crate) fn fault(&self) -> Option<String> {
        self.face.definition().fault()
    }

    /// Says that a second run under one [idempotency key](Ticket::idempotency_key) does no harm. An
    /// approved call that a crash has interrupted is then repeated, and nobody is asked.
    pub fn idempotent(mut self) -> Self {
        self.face.is_idempotent = true;
        self
    }

    /// Says who must approve the calls that need approval. By default any one person may.
    pub fn approvers(mut self, approvers: Approvers) -> Self {
        self.face.approvers = approvers;
        self
    }

    /// Has `check` judge a reviewer's edit, once that fits the schema. It gets the arguments that
    /// were shown, and then the edited ones. Its error reopens the question, and the reviewer sees it.
    ///
    /// `A` is the type of the tool's argument, or `serde_json::Value`.
    pub fn check_edit<A: Serialize + DeserializeOwned>(
        mut self,
        check: impl Fn(&A, &A) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.face.check_edit =
            Arc::new(move |shown, edited| check(&decode(shown)?, &decode(edited)?));
        self
    }

    /// What the model is told of it.
    pub fn spec(&self) -> ToolSpec {
        self.face.definition().spec.clone()
    }
}

impl Face {
    fn definition(&self) -> Arc<Definition> {
        let mut known = self.definition.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(listed) = self.remote.as_ref().and_then(|remote| remote.last_listed())
            && listed != known.spec
        {
            *known = Arc::new(Definition::new(listed));
        }
        known.clone()
    }

    fn is_withdrawn(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.last_listed().is_none())
    }

    /// The definition that a call made now would meet.
    async fn current_definition(&self) -> Result<Arc<Definition>, String> {
        if let Some(remote) = &self.remote {
            remote.list_again().await?;
        }
        match self.is_withdrawn() {
            true => Err("the MCP server no longer has this tool".into()),
            false => Ok(self.definition()),
        }
    }

    /// Whether an approved call that has begun may run again with no new question.
    fn can_go_on(&self, cx: &NodeContext) -> bool {
        self.is_idempotent || (self.is_under_way)(cx)
    }

    /// The arguments as a reviewer should see them, or why the tool cannot take them.
    fn admit(&self, arguments: &Value) -> Result<Value, String> {
        self.definition().check(arguments)?;
        let respelled = (self.respell)(arguments)?;
        self.definition().check(&respelled).map(|()| respelled)
    }
}

/// Providers take only an object, so an argument of any other type is its one field.
const WRAPPER: &str = "argument";

fn decode<A: Serialize + DeserializeOwned>(arguments: &Value) -> Result<A, String> {
    decode_object(arguments).or_else(|why| match arguments.as_object() {
        Some(object) if object.keys().eq([WRAPPER]) => json::decode(&object[WRAPPER]),
        _ => Err(why),
    })
}

fn decode_object<A: Serialize + DeserializeOwned>(arguments: &Value) -> Result<A, String> {
    // A type may leave an empty list out of its JSON, which is no sign that it has no place for it.
    json::decode(arguments).or_else(|why| {
        let mut filled = arguments.as_object().cloned().unwrap_or_default();
        filled.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        json::decode(&filled.into()).and_then(|_: A| json::decode_partly(arguments)).or(Err(why))
    })
}
