//! Random graphs, and the versions of each that get deployed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use state_core::prelude::*;
use state_core::{GraphBuilder, Migration, Retry};

use crate::ledger::{Ledger, Seen};
use crate::nodes::{Place, Script};
use crate::world::World;

/// A chain of stages. Each begins with one node, its hub, and the last node is `sweep`.
#[derive(Debug)]
pub struct Shape {
    stages: Vec<(Node, Stage)>,
    /// Whether `sweep` can go back to the first hub.
    loops: bool,
}

#[derive(Debug)]
enum Stage {
    /// Branches that meet in a join.
    Parallel(Vec<Node>),
    /// The hub picks one with `goto`.
    Choice(Vec<Node>),
    /// The hub sends this many items, in any order.
    FanOut(Node, u32),
}

type Route = dyn Fn(&World, &Place) -> Goto + Send + Sync;

enum Role {
    Plain,
    Worker,
    Router(Box<Route>),
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub acts: Vec<Act>,
    attempts: u32,
    falls_back: bool,
    pub has_breakpoint: bool,
    /// One node of a step writes `total`, so that any merge rule can take it.
    pub adds: bool,
    /// Whether it declares its reads and its subgraphs. In a subgraph it is then cached, too.
    pub declares: bool,
    /// Whether its subgraphs have memories, if it is a top-level node that is not a worker.
    pub remembers: bool,
}

#[derive(Clone, Debug)]
pub enum Act {
    Once,
    /// Two `once` calls at a time, whose order of finishing matters.
    Race,
    Ask,
    Sleep,
    Signal,
    /// Attaches bytes, and leaves their name in the state until another node does.
    Attach,
    /// Adds to one item of the memory that all threads share.
    Remember,
    /// Calls an agent, whose model drifts and whose tool pays.
    Consult,
    Pay(Option<Duration>),
    /// Makes the same payment in every run.
    PayAgain,
    /// Gets an approval, and leaves its ticket in the state.
    Promise,
    /// Redeems the state's newest ticket.
    Honour,
    Call(Arc<Shape>),
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let marks = [
            (self.falls_back, " fallback"),
            (self.has_breakpoint, " breakpoint"),
            (self.declares, " declares"),
            (self.remembers, " remembers"),
        ];
        let marks = String::from_iter(marks.iter().filter(|mark| mark.0).map(|mark| mark.1));
        write!(f, "{} x{}{marks} {:?}", self.name, self.attempts, self.acts)
    }
}

impl Shape {
    /// Nodes are named for their depth too, so that no two graphs of a thread share a name.
    pub fn random(world: &World, prefix: &str) -> Self {
        let stages =
            (0..1 + world.below(if prefix.is_empty() { world.size() } else { 1 })).map(|at| {
                let node = |name: &str| Node::random(world, format!("{prefix}{name}{at}"));
                let hub = if world.below(6) < world.size() {
                    node("h")
                } else {
                    Node::idle(format!("{prefix}h{at}"))
                };
                let branches = || vec![Node { adds: true, ..node("a") }, node("b")];
                let stage = match world.below(5) {
                    0 | 1 => Stage::Parallel(branches()),
                    2 => Stage::Choice(branches()),
                    _ => Stage::FanOut(node("w"), 1 + world.below(3) as u32),
                };
                (hub, stage)
            });
        Self {
            stages: stages.collect(),
            loops: prefix.is_empty() && world.below(12) < world.size(),
        }
    }

    /// The subgraph that a node calls under this key, at any depth.
    pub fn called(&self, node: &str, key: &str) -> Option<&Self> {
        let nodes = self.stages.iter().flat_map(|(hub, stage)| stage.nodes().iter().chain([hub]));
        let mut acts =
            nodes.flat_map(|own| own.acts.iter().enumerate().map(move |(at, act)| (own, at, act)));
        acts.find_map(|(own, at, act)| match act {
            Act::Call(shape) if own.name == node && key == format!("k{at}") => Some(&**shape),
            Act::Call(shape) => shape.called(node, key),
            _ => None,
        })
    }

    pub fn build<S: Ledger>(&self, renamed: bool) -> Graph<S> {
        self.wire(renamed).build().unwrap()
    }

    /// With `renamed`, the first stage's nodes have other names, and a migration says so.
    pub fn wire<S: Ledger>(&self, renamed: bool) -> GraphBuilder<S> {
        let mut graph = Graph::builder();
        let hubs = Vec::from_iter(self.stages.iter().map(|(hub, _)| hub.name.clone()));
        for (at, (hub, stage)) in self.stages.iter().enumerate() {
            let next = hubs.get(at + 1).map_or("sweep", |hub| hub);
            let nodes = stage.nodes();
            let suffix = if renamed && at == 0 { "_new" } else { "" };
            let names = Vec::from_iter(nodes.iter().map(|node| format!("{}{suffix}", node.name)));
            for (node, name) in nodes.iter().zip(&names) {
                graph = node.add(
                    graph,
                    name,
                    if matches!(stage, Stage::FanOut(..)) { Role::Worker } else { Role::Plain },
                    renamed,
                );
                // A join would wait for ever for a branch that fell back.
                if node.falls_back && !matches!(stage, Stage::Parallel(_)) {
                    graph = graph.fallback(name, next);
                }
                if *name != node.name {
                    graph = graph.migrate(Migration::rename_node(&node.name, name));
                }
            }
            let targets = names.clone();
            graph = match *stage {
                Stage::Parallel(_) => {
                    let graph = hub.add(graph, &hub.name, Role::Plain, renamed);
                    names
                        .iter()
                        .fold(graph, |graph, name| graph.edge(&hub.name, name))
                        .join(&names, next)
                }
                Stage::Choice(_) => {
                    let pick = move |world: &World, _: &Place| Goto::to(&targets[world.below(2)]);
                    let graph = hub
                        .add(graph, &hub.name, Role::Router(Box::new(pick)), renamed)
                        .goto(&hub.name, &names);
                    names.iter().fold(graph, |graph, name| graph.edge(name, next))
                }
                Stage::FanOut(_, count) => {
                    let send = move |world: &World, place: &Place| {
                        let mut items = Vec::from_iter((0..count).map(|item| place.for_item(item)));
                        world.facts().rng.shuffle(&mut items);
                        Goto::none().send(&targets[0], items)
                    };
                    let graph = hub.add(graph, &hub.name, Role::Router(Box::new(send)), renamed);
                    graph.goto_many(&hub.name, &names).edge(&names[0], next)
                }
            };
        }
        let (first, loops) = (hubs[0].clone(), self.loops);
        let lap = move |world: &World, _: &Place| {
            Goto::to(if loops && world.trouble(2) { &first } else { END })
        };
        let graph =
            Node::idle("sweep".into()).add(graph, "sweep", Role::Router(Box::new(lap)), renamed);
        graph.goto("sweep", [&hubs[0], END]).edge(START, &hubs[0])
    }
}

impl Stage {
    fn nodes(&self) -> &[Node] {
        match self {
            Self::Parallel(nodes) | Self::Choice(nodes) => nodes,
            Self::FanOut(worker, _) => std::slice::from_ref(worker),
        }
    }
}

impl Node {
    fn idle(name: String) -> Self {
        Self { name, attempts: 1, ..Self::default() }
    }

    fn random(world: &World, name: String) -> Self {
        let depth = name.matches('.').count();
        let act = |at: usize| match world.below(19) {
            0 | 1 => Act::Once,
            2 => Act::Race,
            3 => Act::Ask,
            4 | 10 | 11 => Act::Pay(Some(Duration::from_secs(60))),
            5 if depth == 0 => Act::Promise,
            6 if depth == 0 => Act::Honour,
            7 | 8 if depth == 0 => Act::Call(Shape::random(world, &format!("{name}_{at}.")).into()),
            7 if depth < world.size() => {
                Act::Call(Shape::random(world, &format!("{name}_{at}.")).into())
            }
            8 | 9 => Act::Once,
            12 => Act::Sleep,
            13 => Act::Signal,
            14 => Act::Attach,
            15 => Act::Remember,
            16 if at == 0 => Act::Consult,
            17 | 18 if depth == 0 => Act::PayAgain,
            _ => Act::Pay(None),
        };
        Self {
            acts: (0..[0, 1, 1, 1, 2][world.below(3 + world.size().min(2))]).map(act).collect(),
            attempts: 1 + world.below(3) as u32,
            falls_back: world.one_in(5),
            has_breakpoint: world.one_in(12),
            adds: false,
            declares: world.one_in(2),
            remembers: world.one_in(2),
            name,
        }
    }

    fn add<S: Ledger>(
        &self,
        graph: GraphBuilder<S>,
        name: &str,
        role: Role,
        renamed: bool,
    ) -> GraphBuilder<S> {
        let (script, name) = (Arc::new(Script::new(self, renamed)), name.to_owned());
        let declared = script.subgraphs.iter().flatten().filter(|_| self.declares);
        let graph = declared.fold(graph, |graph, subgraph| graph.subgraph(&name, subgraph));
        let run = move |seen, cx| script.clone().run(seen, cx);
        let mut graph = match role {
            Role::Worker => graph.worker(name.clone(), move |place, cx| {
                run(Seen { place, ticket: None, total: 0 }, cx).map_ok(|ran| ran.0)
            }),
            Role::Plain if self.declares => {
                let run = move |seen, cx| run(seen, cx).map_ok(|ran| ran.0).boxed();
                let graph = S::add_reader(graph, name.clone(), run);
                // At the top level a stamp must be new, so there is nothing to reuse.
                if name.contains('.') {
                    graph.cache(&name, "", Duration::from_secs(180))
                } else {
                    graph
                }
            }
            Role::Plain => graph.node(name.clone(), move |state: Snapshot<S>, cx| {
                run(state.seen(), cx).map_ok(|ran| ran.0)
            }),
            Role::Router(route) => {
                let route = Arc::new(route);
                graph.node(name.clone(), move |state: Snapshot<S>, cx: NodeContext| {
                    let (route, world) = (route.clone(), cx.dependency::<World>().unwrap().clone());
                    run(state.seen(), cx)
                        .map_ok(move |(update, place)| (update, route(&world, &place)))
                })
            }
        };
        let at_once = Retry::attempts(self.attempts).backoff(Duration::ZERO, Duration::ZERO);
        graph = graph.retry(&name, at_once);
        // It never runs out, and still puts a timer around each task that waits.
        if name.len().is_multiple_of(2) {
            graph = graph.timeout(&name, Duration::from_secs(86_400));
        }
        if self.has_breakpoint { graph.pause_before(&name) } else { graph }
    }
}
