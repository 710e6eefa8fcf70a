//! Tools, and how a call of one is checked, approved and run.

mod definition;
mod gate;
mod output;
mod task;
mod ticket;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use state_core::json;
use state_core::{Approvers, NodeContext, NodeResult};

use crate::model::ToolSpec;
use crate::schema;
use definition::Definition;
#[cfg(feature = "mcp")]
pub(crate) use definition::{MAX_NAME_BYTES, fits_a_name};
pub(crate) use gate::recorded_result;
pub use output::{IntoOutput, Output};
pub(crate) use task::{Task, Toolbox, result_id};
pub use ticket::Ticket;

type Run<W> = Arc<
    dyn Fn(Ticket<Value>, NodeContext) -> BoxFuture<'static, NodeResult<Output<W>>> + Send + Sync,
>;
pub(crate) type Rule = Arc<dyn Fn(&Value) -> bool + Send + Sync>;
/// Takes the arguments that were shown, and their edit.
type EditCheck = Arc<dyn Fn(&Value, &Value) -> Result<(), String> + Send + Sync>;
pub(crate) type Lookup =
    Arc<dyn Fn() -> BoxFuture<'static, Result<ToolSpec, String>> + Send + Sync>;

/// An async function that a model may call. `W` is what it [writes](Output::writing) to the state.
///
/// Its argument's type gives the schema, with the doc comments as descriptions. A call that does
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
pub struct Tool<W = ()> {
    face: Face,
    run: Run<W>,
}

/// All of a tool that does not depend on what it writes.
#[derive(Clone)]
struct Face {
    definition: Arc<Mutex<Arc<Definition>>>,
    /// Asks a server for the definition that it has now.
    lookup: Option<Lookup>,
    /// Gives the arguments as the function will see them, with its defaults filled in.
    respell: fn(&Value) -> Result<Value, String>,
    needs_approval: Rule,
    approvers: Approvers,
    check_edit: EditCheck,
    is_idempotent: bool,
}

impl<W> Clone for Tool<W> {
    fn clone(&self) -> Self {
        Self { face: self.face.clone(), run: self.run.clone() }
    }
}

impl<W> fmt::Debug for Tool<W> {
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
        Self::gated_when(name, description, |_| true, run)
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
        let spec = ToolSpec {
            name: name.into(),
            description: description.into(),
            schema: schema::of::<A>(),
        };
        let rule =
            move |arguments: &Value| decode(arguments).as_ref().map_or(true, &needs_approval);
        let run = move |ticket: Ticket<Value>, cx| match ticket.try_map(decode) {
            Ok(ticket) => run(ticket, cx).map_ok(R::into_output).boxed(),
            Err(why) => async { Err(why.into()) }.boxed(),
        };
        let mut tool = Self::untyped(spec, Arc::new(rule), None, Arc::new(run));
        tool.face.respell = |arguments| json::encode(&decode::<A>(arguments)?);
        tool
    }

    pub(crate) fn untyped(spec: ToolSpec, rule: Rule, lookup: Option<Lookup>, run: Run<W>) -> Self {
        let face = Face {
            definition: Arc::new(Mutex::new(Arc::new(Definition::new(spec)))),
            lookup,
            respell: |arguments| Ok(arguments.clone()),
            needs_approval: rule,
            approvers: Approvers::any(),
            check_edit: Arc::new(|_, _| Ok(())),
            is_idempotent: false,
        };
        Self { face, run }
    }

    pub(crate) fn map_writes<V: 'static>(self, map: fn(W) -> V) -> Tool<V> {
        let Self { face, run } = self;
        let run = move |ticket, cx| run(ticket, cx).map_ok(move |output| output.map(map)).boxed();
        Tool { face, run: Arc::new(run) }
    }
}

impl<W> Tool<W> {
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
        self.definition.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The definition that a call made now would meet.
    async fn current_definition(&self) -> Result<Arc<Definition>, String> {
        if let Some(lookup) = &self.lookup {
            let current = Arc::new(Definition::new(lookup().await?));
            *self.definition.lock().unwrap_or_else(PoisonError::into_inner) = current.clone();
            return Ok(current);
        }
        Ok(self.definition())
    }

    /// The arguments as a reviewer should see them, or why the tool cannot take them.
    fn admit(&self, arguments: &Value) -> Result<Value, String> {
        self.definition().check(arguments)?;
        let respelled = (self.respell)(arguments)?;
        self.definition().check(&respelled).map(|()| respelled)
    }
}

fn decode<A: Serialize + DeserializeOwned>(arguments: &Value) -> Result<A, String> {
    // A type may leave an empty list out of its JSON, which is no sign that it has no place for it.
    json::decode(arguments).or_else(|why| {
        let mut filled = arguments.as_object().cloned().unwrap_or_default();
        filled.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        json::decode(&filled.into()).and_then(|_: A| json::decode_partly(arguments)).or(Err(why))
    })
}
