//! What a library of ready-made graphs needs of the builder.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::GraphBuilder;
use crate::audit::Finding;
use crate::error::NodeResult;
use crate::exec::scope::NodeContext;
use crate::schema::state::State;
use crate::schema::update::Update;
use crate::schema::writes::WriteSet;

impl<S: State> GraphBuilder<S> {
    /// Adds a [worker](Self::worker) that stands for several typed functions. The audit takes its
    /// updates to hold only what `declare` says, and the commit checks them as any others.
    pub fn worker_writing<A, Fut>(
        self,
        name: &str,
        declare: impl FnOnce(&mut WriteSet),
        body: impl Fn(A, NodeContext) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
        Fut: Future<Output = NodeResult<Update<S>>> + Send + 'static,
    {
        self.add_worker::<(), A, Update<S>, Fut>(name, declare, body)
    }

    /// Has `build()` refuse the graph with this message about a node, beside its other findings.
    pub fn fault(mut self, node: &str, message: String) -> Self {
        self.library_faults.push(Finding::wiring(vec![node.into()], message));
        self
    }
}
