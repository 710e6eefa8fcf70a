//! Declares a graph.

use std::any::{Any, TypeId, type_name};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Graph;
use crate::audit::{BuildError, Finding};
use crate::error::NodeResult;
use crate::exec::body::{Attempt, Body};
use crate::exec::compiled::{Compiled, Runnable};
use crate::exec::policy::{Policy, Retry};
use crate::exec::scope::NodeContext;
use crate::journal::migrate::{Migration, Rewrite};
use crate::schema::goto::Goto;
use crate::schema::json;
use crate::schema::name::{EVERY_NODE, Name, did_you_mean};
use crate::schema::state::{Snapshot, State};
use crate::schema::writes::{WriteSet, Writes};
use crate::session::blueprint::Blueprint;
use crate::step::{ArgType, Program, Router};
use crate::wiring::description::{Description, Link, Mark, NodeSpec, Rule, Waiver};

/// Declares a graph's nodes and links, in any order. See [`Graph`] for an example.
#[must_use = "call `build()` to get the graph"]
pub struct GraphBuilder<S: State> {
    description: Description,
    /// These follow the description's nodes, links and migrations.
    bodies: Vec<(Body<S>, Option<ArgType>)>,
    routers: Vec<Option<Router<S>>>,
    rewrites: Vec<Option<Rewrite>>,
    /// Each map's worker, with the type of its items.
    mapped: Vec<(String, TypeId, &'static str)>,
    policies: Vec<(String, Policy)>,
}

impl<S: State> std::fmt::Debug for GraphBuilder<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GraphBuilder").field(&self.description).finish()
    }
}

fn names(list: impl IntoIterator<Item: Name>) -> Vec<String> {
    list.into_iter().map(|name| name.name().into()).collect()
}

impl<S: State> Graph<S> {
    /// Starts to declare a graph.
    pub fn builder() -> GraphBuilder<S> {
        let (bodies, routers, rewrites, mapped, policies) = Default::default();
        GraphBuilder {
            description: Description::of(&S::MANIFEST),
            bodies,
            routers,
            rewrites,
            mapped,
            policies,
        }
    }
}

/// Nodes.
impl<S: State> GraphBuilder<S> {
    /// Adds a node. Its return type is its write set. An owner is added by its marker.
    ///
    /// Its future cannot borrow from the closure. Give it clients with [`Graph::provide`], or clone
    /// what it needs first: `move |_, _| { let client = client.clone(); async move { .. } }`.
    pub fn node<N, W, F, Fut>(self, name: N, body: F) -> Self
    where
        N: Name + 'static,
        F: Fn(Snapshot<S>, NodeContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        let body: Body<S> =
            Box::new(move |state, _, cx| Attempt::new::<N, W>(body(Snapshot(state.clone()), cx)));
        self.add(name.name(), W::declare, body, None)
    }

    /// Adds a node that runs once for each item of a [`map`](Self::map), or each
    /// [Send](Goto::send). It reads that argument, and not the state.
    pub fn worker<N, A, W, F, Fut>(self, name: N, body: F) -> Self
    where
        N: Name + 'static,
        A: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
        F: Fn(A, NodeContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = NodeResult<W>> + Send + 'static,
        W: Writes<S, N>,
    {
        let mistyped = || format!("the worker takes a `{}`", type_name::<A>());
        let body: Body<S> =
            Box::new(move |_, arg, cx| match arg.and_then(|arg| arg.downcast_ref::<A>()) {
                Some(arg) => Attempt::new::<N, W>(body(arg.clone(), cx)),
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
        self.add(name.name(), W::declare, body, Some(arg))
    }

    fn add(
        mut self,
        name: &str,
        declare: fn(&mut WriteSet),
        body: Body<S>,
        arg: Option<ArgType>,
    ) -> Self {
        let mut set = WriteSet::default();
        declare(&mut set);
        let field = |index: &usize| S::MANIFEST.fields[*index].name.to_owned();
        let exclusive = || {
            set.writes.iter().filter(|(index, _)| S::MANIFEST.fields[**index].merge.is_exclusive())
        };
        self.description.nodes.push(NodeSpec {
            name: name.into(),
            writes: set.writes.keys().map(field).collect(),
            resets: set.resets.iter().map(field).collect(),
            may_repeat: exclusive()
                .filter(|(_, n)| n.most > 1 && n.least < 2)
                .map(|(at, _)| field(at))
                .collect(),
            repeats: exclusive().filter(|(_, n)| n.least > 1).map(|(at, _)| field(at)).collect(),
            worker: arg.is_some(),
            untyped: set.untyped,
            goto: set.goto,
        });
        self.bodies.push((body, arg));
        self
    }
}

/// Links. A finished task takes all that its node has.
impl<S: State> GraphBuilder<S> {
    fn link(mut self, link: Link, router: Option<Router<S>>) -> Self {
        self.description.links.push(link);
        self.routers.push(router);
        self
    }

    /// Runs `to` in the step after `from`.
    pub fn edge(self, from: impl Name, to: impl Name) -> Self {
        self.link(Link::Edge { from: from.name().into(), to: to.name().into() }, None)
    }

    /// Runs `to` once every source has run. A run that ends with only some of them is an error.
    pub fn join(self, sources: impl IntoIterator<Item: Name>, to: impl Name) -> Self {
        self.link(Link::Join { from: names(sources), to: to.name().into() }, None)
    }

    /// After `from`, runs the one target that `choose` names. `from` may be `START`.
    ///
    /// `choose` sees the step's starting state with that task's own writes, and no sibling's. The
    /// name cannot borrow from the state: return `state.next.clone()`.
    pub fn route<N: Name>(
        self,
        from: impl Name,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(&S) -> N + Send + Sync + 'static,
    ) -> Self {
        let router = Router::One(Box::new(move |state, chosen| chosen(choose(state).name())));
        self.link(
            Link::Route { from: from.name().into(), targets: names(targets), many: false },
            Some(router),
        )
    }

    /// As [`route`](Self::route), but `choose` may name several targets, and make Sends.
    pub fn route_many(
        self,
        from: impl Name,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(&S) -> Goto + Send + Sync + 'static,
    ) -> Self {
        let link = Link::Route { from: from.name().into(), targets: names(targets), many: true };
        self.link(link, Some(Router::Many(Box::new(choose))))
    }

    /// Declares the targets of which the [`Goto`] that `from` returns names one.
    pub fn goto(self, from: impl Name, targets: impl IntoIterator<Item: Name>) -> Self {
        self.link(
            Link::Goto { from: from.name().into(), targets: names(targets), many: false },
            None,
        )
    }

    /// As [`goto`](Self::goto), but it may name several targets, and make Sends.
    pub fn goto_many(self, from: impl Name, targets: impl IntoIterator<Item: Name>) -> Self {
        self.link(
            Link::Goto { from: from.name().into(), targets: names(targets), many: true },
            None,
        )
    }

    /// After `from`, runs `worker` for each item, and then `collector` once, even for no items.
    ///
    /// The collector also waits for whatever follows the workers, such as a nested map.
    pub fn map<A: Any + Send + Sync, I: IntoIterator<Item = A>>(
        mut self,
        from: impl Name,
        items: impl Fn(&S) -> I + Send + Sync + 'static,
        worker: impl Name,
        collector: impl Name,
    ) -> Self {
        let worker = worker.name().to_owned();
        self.mapped.push((worker.clone(), TypeId::of::<A>(), type_name::<A>()));
        let link = Link::Map {
            from: from.name().into(),
            worker: worker.clone(),
            collector: collector.name().into(),
        };
        self.link(
            link,
            Some(Router::Many(Box::new(move |state| Goto::none().send(&worker, items(state))))),
        )
    }

    fn mark(mut self, mark: Mark, node: &str) -> Self {
        self.description.marks.push((mark, node.into()));
        self
    }

    /// Holds the node's triggers until nothing else is left to run, and then runs it once.
    pub fn defer(self, node: impl Name) -> Self {
        self.mark(Mark::Defer, node.name())
    }

    /// Pauses the thread before each step in which the node is to run.
    pub fn pause_before(self, node: impl Name) -> Self {
        self.mark(Mark::PauseBefore, node.name())
    }

    /// Pauses the thread after each step in which the node ran.
    pub fn pause_after(self, node: impl Name) -> Self {
        self.mark(Mark::PauseAfter, node.name())
    }
}

/// Failures and limits. Give [`EVERY_NODE`] as the node to set one for the whole graph; subgraphs
/// inherit such a retry, timeout or cap unless they set their own.
impl<S: State> GraphBuilder<S> {
    fn policy(mut self, node: &str, policy: Policy) -> Self {
        self.policies.push((node.into(), policy));
        self
    }

    /// Runs the node again when it fails.
    ///
    /// On a thread, the node also fails once the run has crashed or been dropped as many times in a
    /// row as it has attempts, and at least twice, with no task getting further in between.
    pub fn retry(self, node: impl Name, retry: Retry) -> Self {
        self.policy(node.name(), Policy { retry: Some(retry), ..Policy::default() })
    }

    /// Fails each attempt of the node that takes longer.
    pub fn timeout(self, node: impl Name, timeout: Duration) -> Self {
        self.policy(node.name(), Policy { timeout: Some(timeout), ..Policy::default() })
    }

    /// Polls the node on tokio's blocking pool, so that heavy work in it holds up no sibling.
    ///
    /// A timeout or a cancel then stops waiting for it, but cannot interrupt the work.
    pub fn offload(self, node: impl Name) -> Self {
        self.policy(node.name(), Policy { offload: true, ..Policy::default() })
    }

    /// When the node's last attempt fails, goes to `to` instead of along its links.
    pub fn fallback(self, node: impl Name, to: impl Name) -> Self {
        let from = Some(node.name().to_owned()).filter(|node| node != EVERY_NODE);
        self.link(Link::Fallback { from, to: to.name().into() }, None)
    }

    /// When the node's last attempt fails, files that in its [`Reports`](crate::Reports) field
    /// and goes on along its links.
    pub fn optional(self, node: impl Name) -> Self {
        self.mark(Mark::Optional, node.name())
    }

    /// Runs at most this many of a worker's tasks at a time or, for [`EVERY_NODE`], this many
    /// tasks in all. Each run counts its own.
    pub fn max_concurrency(self, node: impl Name, tasks: usize) -> Self {
        let cap = Some(tasks.min(tokio::sync::Semaphore::MAX_PERMITS));
        self.policy(node.name(), Policy { cap, ..Policy::default() })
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

    /// Checks the wiring, and proves that no two typed writes can be lost to each other.
    ///
    /// # Errors
    ///
    /// Every fault that was found.
    pub fn build(self) -> Result<Graph<S>, BuildError> {
        let mut findings = self.faults();
        let wiring = match self.description.check() {
            Ok(wiring) if findings.is_empty() => wiring,
            checked => {
                findings.splice(..0, checked.err().into_iter().flat_map(|error| error.findings));
                return Err(BuildError { findings });
            }
        };
        let Self { description, routers, rewrites, .. } = self;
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
        let max_concurrency = every_node.as_mut().and_then(|policy| policy.cap.take());
        let program = Program { wiring: Arc::new(wiring), routers, args };
        let (blueprint, every_node) =
            (Blueprint::new(description, program, rewrites), every_node.map(Arc::new));
        let compiled = Compiled { blueprint, bodies, policies, every_node, max_concurrency };
        Ok(Graph(Runnable { compiled: Arc::new(compiled), deps: None }))
    }

    /// The faults that the description alone does not show.
    fn faults(&self) -> Vec<Finding> {
        let nodes = &self.description.nodes;
        let mut faults = Vec::new();
        for (node, _) in self
            .policies
            .iter()
            .filter(|(node, _)| node != EVERY_NODE && !self.description.has_node(node))
        {
            let hint = did_you_mean(node, nodes.iter().map(|node| &*node.name));
            let message = format!(
                "a retry, a timeout, a cap or an offload names `{node}`, which is not a node of the graph{hint}"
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
        faults
    }
}
