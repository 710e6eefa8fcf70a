//! Calling a graph from a node.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::handle::Graph;
use crate::drive::subgraph;
use crate::error::Error;
use crate::exec::scope::NodeContext;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};

impl NodeContext {
    /// Runs another graph from its default state or [its memory](Graph::with_memory), and yields its final state. The node then
    /// returns whatever writes it makes of that.
    ///
    /// The subgraph shares the run's budget, deadline, caller, stream and dependencies. It pauses
    /// and resumes with the thread. A retry of this node runs it again, with the same `once`
    /// records, answers and idempotency keys.
    ///
    /// A retry starts from the beginning, unless an inner node has had an effect: a `once`, an
    /// idempotency key, a `redeem` or a signal. It then starts from the last step that had one, so
    /// that the effect still belongs to the state that it was made for. A worker finds its records
    /// by its argument, so the retry may send the items in another order.
    ///
    /// A run does not pass a breakpoint inside a subgraph until a pause has listed it in
    /// `Pause::breakpoints`.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # #[derive(State, Clone, Default)] struct Coach { plan: String }
    /// # #[derive(State, Clone, Default)] struct Diet { goal: String, advice: String }
    /// async fn nutrition(_: Snapshot<Coach>, cx: NodeContext) -> NodeResult<coach::Plan> {
    ///     let specialist = cx.dependency::<Graph<Diet>>()?;
    ///     let diet = cx.call("diet", specialist, diet::Goal("more protein".into())).await?;
    ///     Ok(coach::Plan(diet.advice))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The subgraph's own; or `key` was used before with another input, or in this attempt; or
    /// calls nest more than 32 deep.
    pub fn call<C: Stored>(
        &self,
        key: &str,
        graph: &Graph<C>,
        input: impl Writes<C>,
    ) -> BoxFuture<'static, Result<C, Error>> {
        let mut graph = graph.clone();
        graph.0.deps = match (&self.scope.deps, graph.0.deps) {
            (Some(outer), Some(own)) => Some(Arc::new(
                outer.iter().chain(&*own).map(|(id, dep)| (*id, dep.clone())).collect(),
            )),
            (outer, own) => own.or_else(|| outer.clone()),
        };
        self.handoff(key, &graph, input)
    }

    /// As [`call`](Self::call), but the receiving graph has only its own dependencies. It gets
    /// the fields that it is handed, and none of the sender's state or tools.
    pub fn handoff<C: Stored>(
        &self,
        key: &str,
        graph: &Graph<C>,
        input: impl Writes<C>,
    ) -> BoxFuture<'static, Result<C, Error>> {
        Box::pin(subgraph::call(self.clone(), key.into(), graph.0.clone(), Output::of(input)))
    }
}
