//! What a library of ready-made graphs needs of the builder.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::GraphBuilder;
use super::handle::Graph;
use crate::audit::Finding;
use crate::error::{Error, NodeResult};
use crate::exec::body::{Attempt, Body};
use crate::exec::scope::NodeContext;
use crate::schema::access::Access;
use crate::schema::goto::Goto;
use crate::schema::label::FlowMark;
use crate::schema::state::{Snapshot, State};
use crate::schema::stored::Stored;
use crate::schema::update::Update;
use crate::wiring::description::{NodeSpec, Rule, ToolCallSpec, ToolSpec};

/// For libraries.
impl<S: State> GraphBuilder<S> {
    /// Adds a node that stands for several typed functions, and chooses its successor. The audit takes
    /// it to read and write only what `access` says, and the commit checks its updates as any others.
    pub fn node_with<Fut>(
        self,
        name: &str,
        access: &Access<S>,
        body: impl Fn(Snapshot<S>, NodeContext) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = NodeResult<(Update<S>, Goto)>> + Send + 'static,
    {
        let body: Body<S> = Box::new(move |state, _, cx| {
            Attempt::new::<String, (Update<S>, Goto)>(body(Snapshot(state.clone()), cx))
        });
        let writes = access.clone().writing::<Goto, String>().write_set();
        self.add(name, writes, body, None, Some(access.read_set()))
    }

    /// Adds a [worker](Self::worker) that runs one of these tools in each task. It reads and writes
    /// what they and `own` do, and has the rights that the manifest gives to their names. Each tool's marks
    /// hold for it alone.
    ///
    /// If the commit would refuse a task's writes, given those of the tasks before it, `recover` gets
    /// them and the error. What it returns is committed in their place, and must tell someone.
    pub fn tool_worker<A, Fut>(
        self,
        name: &str,
        own: &Access<S>,
        tools: &[(String, Access<S>, Vec<FlowMark>)],
        body: impl Fn(A, Snapshot<S>, NodeContext) -> Fut + Send + Sync + 'static,
        recover: impl Fn(Update<S>, &Error) -> Update<S> + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
        Fut: Future<Output = NodeResult<(Update<S>, Option<Goto>)>> + Send + 'static,
    {
        let all = tools.iter().fold(own.clone(), |all, (_, access, _)| all.and(access));
        let mut writes = all.write_set();
        // A task runs one tool, so a field that two of them write is not written twice.
        writes
            .writes
            .values_mut()
            .for_each(|times| (times.least, times.most) = (times.least.min(1), 1));
        let reads = Some(all.read_set()).filter(|reads| !reads.is_empty());
        let run = move |arg, state: &std::sync::Arc<S>, cx| body(arg, Snapshot(state.clone()), cx);
        let mut builder =
            self.add_worker::<String, A, (Update<S>, Option<Goto>), Fut>(name, writes, reads, run);
        builder.recoveries.push((name.into(), Box::new(recover)));
        let spec = |name: &str, access: &Access<S>, marks: &[FlowMark]| ToolSpec {
            name: name.into(),
            reads: access.read_set(),
            writes: access.writes().into_iter().map(String::from).collect(),
            marks: marks.into(),
        };
        // A tool that the audit has nothing to say of is left out, so that a change among those is no new version.
        let is_named = |tool: &str| S::MANIFEST.fields.iter().any(|field| field.names(tool));
        let tools =
            tools.iter().map(|(name, access, marks)| spec(name, access, marks)).filter(|tool| {
                !tool.reads.is_empty()
                    || !tool.writes.is_empty()
                    || !tool.marks.is_empty()
                    || is_named(&tool.name)
            });
        let tools = Vec::from_iter(tools);
        let beside_tools = (!tools.is_empty()).then(|| spec(name, own, &[]));
        if let Some(worker) = builder.description.nodes.last_mut() {
            *worker = NodeSpec { tools, beside_tools, recovers: true, ..worker.clone() };
        }
        builder
    }

    /// As [`subgraph`](Self::subgraph), where one tool of a [`tool_worker`](Self::tool_worker) makes the call, and
    /// looks only at the `returned` fields of its final state. If the tool clears a label, that is of the input.
    pub fn tool_subgraph<C: Stored>(
        mut self,
        worker: &str,
        tool: &str,
        graph: &Graph<C>,
        returned: &[&str],
    ) -> Self {
        let (spec, returned) =
            (self.declared(graph), returned.iter().map(|&field| field.into()).collect());
        spec.callers.push(worker.into());
        spec.tools.push(ToolCallSpec { node: worker.into(), tool: tool.into(), returned });
        self
    }

    /// Says that these nodes carry on the conversation in `field`, so that `build()` refuses a graph in
    /// which two such nodes can run in one step.
    pub fn speakers(mut self, field: &str, nodes: &[&str]) -> Self {
        for node in self.description.nodes.iter_mut().filter(|node| nodes.contains(&&*node.name)) {
            node.speaks_in = Some(field.into());
        }
        self
    }

    /// Has the audit warn of a node with this message. It can be waived as any other warning.
    pub fn warning(mut self, rule: Rule, node: &str, message: String) -> Self {
        self.description.warnings.push((rule, node.into(), message));
        self
    }

    /// Has `build()` refuse the graph with this message about a node, beside its other findings.
    pub fn fault(mut self, node: &str, message: String) -> Self {
        self.library_faults.push(Finding::wiring(vec![node.into()], message));
        self
    }
}
