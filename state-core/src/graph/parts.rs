//! What the ready-made graphs of `state-agent` need of the builder.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::GraphBuilder;
use crate::audit::Finding;
use crate::error::NodeResult;
use crate::exec::scope::NodeContext;
use crate::schema::state::State;
use crate::schema::update::Update;
use crate::schema::writes::WriteSet;

/// Adds a worker that stands for several typed functions. Its updates hold only what `declare` says.
pub fn declared_worker<S: State, A, Fut>(
    graph: GraphBuilder<S>,
    name: &str,
    declare: impl FnOnce(&mut WriteSet),
    body: impl Fn(A, NodeContext) -> Fut + Send + Sync + 'static,
) -> GraphBuilder<S>
where
    A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    Fut: Future<Output = NodeResult<Update<S>>> + Send + 'static,
{
    graph.add_worker::<(), A, Update<S>, Fut>(name, declare, body)
}

/// Has `build()` refuse the graph with this message, beside its other findings.
pub fn with_fault<S: State>(
    mut graph: GraphBuilder<S>,
    node: &str,
    message: String,
) -> GraphBuilder<S> {
    graph.part_faults.push(Finding::wiring(vec![node.into()], message));
    graph
}
