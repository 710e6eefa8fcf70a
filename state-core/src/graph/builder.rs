//! Declares a graph.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Graph;
use crate::audit::{BuildError, Finding};
use crate::error::NodeResult;
use crate::exec::body::{Attempt, Body};
use crate::exec::cache::Caching;
use crate::exec::compiled::{Compiled, Runnable};
use crate::exec::policy::Policy;
use crate::exec::scope::NodeContext;
use crate::journal::migrate::{Migration, Rewrite};
use crate::schema::access::read_set;
use crate::schema::json;
use crate::schema::manifest::{Field, Merge};
use crate::schema::name::{EVERY_NODE, Name, did_you_mean};
use crate::schema::part::PartOf;
use crate::schema::reads::{ReadSet, Reads};
use crate::schema::state::{Snapshot, State};
use crate::schema::stored::Stored;
use crate::schema::writes::{WriteSet, Writes};
use crate::session::blueprint::Blueprint;
use crate::step::{ArgType, Program, Recovery, Router};
use crate::upkeep::survey::Version;
use crate::wiring::Wiring;
use crate::wiring::description::{Description, NodeSpec, Rule, SubgraphSpec, Waiver};

/// Declares a graph's nodes and links, in any order. See [`Graph`] for an example.
///
#[doc = include_str!("../../doc/builder.md")]
#[must_use = "call `build()` to get the graph"]
pub struct GraphBuilder<S: State> {
    pub(super) description: Description,
    /// These follow the description's nodes, links and migrations.
    bodies: Vec<(Body<S>, Option<ArgType>)>,
    pub(super) routers: Vec<Option<Router<S>>>,
    rewrites: Vec<Option<Rewrite>>,
    pub(super) recoveries: Vec<(String, Recovery<S>)>,
    subgraphs: Vec<(Arc<dyn Version>, Arc<Wiring>)>,
    /// Each map's worker, with the type of its items.
    pub(super) mapped: Vec<(String, TypeId, &'static str)>,
    pub(super) policies: Vec<(String, Policy)>,
    pub(super) caches: Vec<(String, Caching<S>)>,
    /// Each node's `may_skip` waits here until the graph declares a read set.
    may_skip: Vec<(usize, Vec<String>)>,
    pub(super) declares_reads: bool,
    /// What is wrong with the ready-made graphs that were added.
    pub(super) library_faults: Vec<Finding>,
}

impl<S: State> std::fmt::Debug for GraphBuilder<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GraphBuilder").field(&self.description).finish()
    }
}

impl<S: State> Graph<S> {
    /// Starts to declare a graph.
    pub fn builder() -> GraphBuilder<S> {
        GraphBuilder {
            description: Description::of(&S::MANIFEST),
            bodies: Vec::new(),
            routers: Vec::new(),
            rewrites: Vec::new(),
            recoveries: Vec::new(),
            subgraphs: Vec::new(),
            mapped: Vec::new(),
            policies: Vec::new(),
            caches: Vec::new(),
            may_skip: Vec::new(),
            declares_reads: false,
            library_faults: Vec::new(),
        }
    }
}

/// Nodes.
impl<S: State> GraphBuilder<S> {
    /// Adds a node. Its return type is its write set. An owner is added by its marker.
    ///
    /// Its future cannot borrow from the closure. Give it clients with [`Graph::provide`], or clone
    /// what it needs first: `move |_, _| { let client = client.clone(); async move { .. } }`.
    // The compiler quotes the line of the bound that a closure misses, so the fix stands on it.
    #[rustfmt::skip]
    pub fn node<N, W, F, Fut>(self, name: N, body: F) -> Self
    where
        N: Name + 'static,
        F: Fn(Snapshot<S>, NodeContext) -> Fut, // To capture `x`: move |_, _| { let x = x.clone(); async move { .. } }
        F: Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        let body: Body<S> =
            Box::new(move |state, _, cx| Attempt::new::<N, W>(body(Snapshot(state.clone()), cx)));
        self.add(name.name(), WriteSet::of(W::declare), body, None, None)
    }

    /// As [`node`](Self::node), for a node whose argument is its read set. See [`Reads`].
    #[rustfmt::skip]
    pub fn node_reading<N, R, P, W, F, Fut>(self, name: N, body: F) -> Self
    where
        N: Name + 'static,
        R: ReadSet<S, N>,
        P: PartOf<S>,
        F: Fn(Reads<R, P>, NodeContext) -> Fut, // To capture `x`: move |_, _| { let x = x.clone(); async move { .. } }
        F: Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        let body: Body<S> =
            Box::new(move |state, _, cx| Attempt::new::<N, W>(body(Reads::of(state), cx)));
        self.add(name.name(), WriteSet::of(W::declare), body, None, Some(read_set::<S, N, R>()))
    }

    /// Adds a node that runs once for each item of a [`map`](Self::map), or each
    /// [Send](crate::Goto::send). It reads that argument, and not the state.
    #[rustfmt::skip]
    pub fn worker<N, A, W, F, Fut>(self, name: N, body: F) -> Self
    where
        N: Name + 'static,
        A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
        F: Fn(A, NodeContext) -> Fut, // To capture `x`: move |_, _| { let x = x.clone(); async move { .. } }
        F: Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        self.add_worker::<N, A, W, Fut>(name.name(), WriteSet::of(W::declare), None, move |arg, _, cx| body(arg, cx))
    }

    pub(super) fn add_worker<N, A, W, Fut>(
        self,
        name: &str,
        writes: WriteSet,
        reads: Option<Vec<String>>,
        body: impl Fn(A, &Arc<S>, NodeContext) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        N: 'static,
        A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        let mistyped = || format!("the worker takes a `{}`", type_name::<A>());
        let body: Body<S> =
            Box::new(move |state, arg, cx| match arg.and_then(|arg| arg.downcast_ref::<A>()) {
                Some(arg) => Attempt::new::<N, W>(body(arg.clone(), state, cx)),
                None => Attempt::failed(mistyped()),
            });
        let arg = ArgType {
            id: TypeId::of::<A>(),
            name: type_name::<A>(),
            encode: |arg| {
                json::encode(
                    arg.downcast_ref::<A>()
                        .ok_or_else(|| format!("it is not a `{}`", type_name::<A>()))?,
                )
            },
            decode: |args| {
                Ok(Arc::new(args.iter().map(json::decode).collect::<Result<Vec<A>, _>>()?))
            },
        };
        self.add(name, writes, body, Some(arg), reads)
    }

    /// Declares that `node` [calls](NodeContext::call) this graph, so that the audit, the diagrams,
    /// the check of labels and [`stranded`](Graph::stranded) include it.
    pub fn subgraph<C: Stored>(mut self, node: impl Name, graph: &Graph<C>) -> Self {
        self.declared(graph).callers.push(node.name().into());
        self
    }

    pub(super) fn declared<C: Stored>(&mut self, graph: &Graph<C>) -> &mut SubgraphSpec {
        let wiring = &graph.0.blueprint().program.wiring;
        let known = self.subgraphs.iter().position(|(_, known)| Arc::ptr_eq(known, wiring));
        let at = known.unwrap_or_else(|| {
            let spec = SubgraphSpec {
                callers: Vec::new(),
                remembers: false,
                tools: Vec::new(),
                graph: graph.description().clone(),
            };
            self.description.subgraphs.push(spec);
            self.subgraphs.push((graph.0.compiled.clone(), wiring.clone()));
            self.subgraphs.len() - 1
        });
        self.description.subgraphs[at].remembers |= graph.memory().is_some();
        &mut self.description.subgraphs[at]
    }

    pub(super) fn add(
        mut self,
        name: &str,
        set: WriteSet,
        body: Body<S>,
        arg: Option<ArgType>,
        reads: Option<Vec<String>>,
    ) -> Self {
        let field = |index: &usize| S::MANIFEST.fields[*index].name.to_owned();
        let exclusive = || {
            set.writes.iter().filter(|(index, _)| S::MANIFEST.fields[**index].merge.is_exclusive())
        };
        self.declares_reads |= reads.is_some();
        self.may_skip.push((self.bodies.len(), set.may_skip().map(field).collect()));
        self.description.nodes.push(NodeSpec {
            name: name.into(),
            writes: set.writes.keys().map(field).collect(),
            resets: set.resets.iter().map(field).collect(),
            may_repeat: exclusive()
                .filter(|(_, n)| n.most > 1 && n.least < 2)
                .map(|(at, _)| field(at))
                .collect(),
            repeats: exclusive().filter(|(_, n)| n.least > 1).map(|(at, _)| field(at)).collect(),
            versioned: set
                .writes
                .keys()
                .filter(|at| !set.unversioned.contains(at))
                .map(field)
                .collect(),
            reads,
            may_skip: Vec::new(),
            tools: Vec::new(),
            beside_tools: None,
            recovers: false,
            speaks_in: None,
            worker: arg.is_some(),
            untyped: set.untyped,
            goto: set.goto,
        });
        self.bodies.push((body, arg));
        self.describe_skips()
    }

    pub(super) fn describe_skips(mut self) -> Self {
        if self.declares_reads {
            for (node, fields) in self.may_skip.drain(..) {
                self.description.nodes[node].may_skip = fields;
            }
        }
        self
    }
}

/// Checks and versions.
impl<S: State> GraphBuilder<S> {
    /// Accepts the findings of one rule on one field or, for a rule about nodes, one node.
    /// The commit still makes its own checks.
    pub fn waive(mut self, rule: Rule, field_or_node: impl Name, reason: &str) -> Self {
        self.description.waivers.push(Waiver {
            rule,
            subject: field_or_node.name().into(),
            reason: reason.into(),
        });
        self
    }

    /// Declares a change since an earlier version, so that its threads can go on.
    pub fn migrate(mut self, migration: Migration) -> Self {
        self.description.migrations.push(migration.spec);
        self.rewrites.push(migration.rewrite);
        self
    }

    /// What has been declared so far, to audit or draw even if it does not build.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Checks the wiring, and proves that no two typed writes can be lost to each other, and that no label
    /// gets where it must not.
    ///
    /// The check never misses a conflict between typed tasks. Before it refuses a graph, it follows
    /// every way that a run can go, to be sure that one of them has the conflict. If there are too
    /// many ways, it looks only at pairs of nodes, and may then refuse a graph that is sound.
    ///
    /// # Errors
    ///
    /// Every fault that was found.
    pub fn build(self) -> Result<Graph<S>, BuildError> {
        let mut findings = self.faults();
        let mut wiring = match self.description.check() {
            Ok(wiring) if findings.is_empty() => wiring,
            checked => {
                findings.splice(..0, checked.err().into_iter().flat_map(|error| error.findings));
                return Err(BuildError { findings });
            }
        };
        let Self { description, routers, rewrites, subgraphs, .. } = self;
        let mut bodies: Vec<Option<Body<S>>> = wiring.nodes.iter().map(|_| None).collect();
        let (mut args, mut policies) =
            (vec![None; bodies.len()], vec![Policy::default(); bodies.len()]);
        for (node, (body, arg)) in description.nodes.iter().zip(self.bodies) {
            if let Some(id) = wiring.id(&node.name) {
                (bodies[id], args[id]) = (Some(body), arg);
            }
        }
        let mut every_node: Option<Policy> = None;
        for (node, policy) in &self.policies {
            let slot = wiring
                .id(node)
                .map_or_else(|| every_node.get_or_insert_default(), |id| &mut policies[id]);
            *slot = policy.or(slot);
        }
        for (node, policy) in wiring.nodes.iter_mut().zip(&policies) {
            node.retries = policy.retry.is_some();
        }
        for (spec, (_, called)) in description.subgraphs.iter().zip(&subgraphs) {
            for caller in Vec::from_iter(spec.callers.iter().filter_map(|caller| wiring.id(caller)))
            {
                wiring.nodes[caller].subgraphs.push((called.clone(), spec.remembers));
            }
        }
        let subgraphs = subgraphs.into_iter().map(|(version, _)| version).collect();
        let max_concurrency = every_node.as_mut().and_then(|policy| policy.cap.take());
        let caches =
            self.caches.into_iter().filter_map(|(node, how)| Some((wiring.id(&node)?, how)));
        let caches = caches.collect();
        let recoveries =
            self.recoveries.into_iter().filter_map(|(node, how)| Some((wiring.id(&node)?, how)));
        let recoveries = recoveries.collect();
        let program = Program { wiring: Arc::new(wiring), routers, args, recoveries };
        let (blueprint, every_node) =
            (Blueprint::new(description, program, rewrites, subgraphs), every_node.map(Arc::new));
        let compiled =
            Compiled { blueprint, bodies, policies, caches, every_node, max_concurrency };
        Ok(Graph(Runnable { compiled: Arc::new(compiled), deps: None, memory: None }))
    }

    fn winning_defaults(&self) -> impl Iterator<Item = Finding> {
        let folds = const { S::MANIFEST.uses(Merge::Min) || S::MANIFEST.uses(Merge::Max) };
        let fields = if folds { S::default().__winning_defaults() } else { Vec::new() };
        let findings = fields.into_iter().map(|index| {
            let Field { name, merge, .. } = S::MANIFEST.fields[index];
            let message = format!(
                "the `{merge}` of `{name}` starts from its type's default, such as 0, and would keep \
                 that over a write that is {}; make the field an `Option`, in which `None` is no \
                 value yet, or give it another default, or `waive(Rule::DefaultWins, \"{name}\", why)`",
                if merge == Merge::Min { "larger" } else { "smaller" }
            );
            let field = Some(name.into());
            Finding { rule: Rule::DefaultWins, field, ..Finding::wiring(Vec::new(), message) }
        });
        findings.filter(|finding| finding.waiver(&self.description).is_none())
    }

    /// The faults that the description alone does not show.
    fn faults(&self) -> Vec<Finding> {
        let nodes = &self.description.nodes;
        let mut faults = self.library_faults.clone();
        faults.extend(self.winning_defaults());
        for (node, _) in self
            .policies
            .iter()
            .filter(|(node, _)| node != EVERY_NODE && !self.description.has_node(node))
        {
            let hint = did_you_mean(node, nodes.iter().map(|node| &*node.name));
            let message = format!(
                "a retry, a timeout, a cap, a cache or an offload names `{node}`, which is not a node of the graph{hint}"
            );
            faults.push(Finding::wiring(vec![node.clone()], message));
        }
        for (worker, id, items) in &self.mapped {
            let arg = nodes
                .iter()
                .zip(&self.bodies)
                .find(|(node, _)| node.name == *worker)
                .and_then(|(_, (_, arg))| *arg);
            if let Some(arg) = arg.filter(|arg| arg.id != *id) {
                let message = format!(
                    "a map gives `{worker}` items of `{items}`, but it takes a `{}`; make them one type",
                    arg.name
                );
                faults.push(Finding::wiring(vec![worker.clone()], message));
            }
        }
        for (node, _) in self.policies.iter().filter(|(_, policy)| policy.cap == Some(0)) {
            let message =
                format!("a `max_concurrency` of 0 never lets `{node}` run; allow at least 1");
            faults.push(Finding::wiring(vec![node.clone()], message));
        }
        for (name, _) in &self.caches {
            let reads_all =
                |node: &NodeSpec| node.name == *name && node.reads.is_none() && !node.worker;
            if nodes.iter().any(|node| node.name == *name && node.worker && node.reads.is_some()) {
                let message = format!(
                    "the tools of `{name}` read the state, so it cannot be cached by its argument"
                );
                faults.push(Finding::wiring(vec![name.clone()], message));
            }
            if name == EVERY_NODE || nodes.iter().any(reads_all) {
                let message = format!(
                    "`{name}` has no read set to be cached by; cache a worker, or a node that is added with `node_reading`"
                );
                faults.push(Finding::wiring(vec![name.clone()], message));
            }
        }
        faults
    }
}
