//! cognis-graph: typed state; a node routes by returning a `Goto`.

use std::future::ready;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use cognis_graph::checkpoint::CborSerializer;
use cognis_graph::cognis_core::{self, Runnable, RunnableConfig};
use cognis_graph::{
    CompiledGraph, Goto, Graph, GraphState, Node, NodeOut, SqliteCheckpointer, node_fn,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::harness::*;

#[derive(Clone, Debug, Default, Serialize, Deserialize, GraphState)]
pub struct State {
    counter: u64,
    #[reducer(append)]
    findings: Vec<Finding>,
    decision: String,
    #[reducer(append)]
    items: Vec<u64>,
    #[reducer(append)]
    messages: Vec<String>,
}

pub struct Cognis<const YIELDS: bool> {
    graph: CompiledGraph<State>,
    config: RunnableConfig,
}

fn out<S: GraphState>(update: S::Update, goto: Goto) -> cognis_core::Result<NodeOut<S>> {
    Ok(NodeOut { update, goto })
}

async fn yield_if(yields: bool) {
    if yields {
        tokio::task::yield_now().await;
    }
}

fn step<S: GraphState, const YIELDS: bool>(
    body: impl Fn(&S) -> (S::Update, Goto) + Send + Sync + 'static,
) -> impl Node<S> {
    node_fn("step", move |state: &S, _| {
        let (update, goto) = body(state);
        async move {
            yield_if(YIELDS).await;
            out(update, goto)
        }
    })
}

fn fork<S: GraphState, const YIELDS: bool>(names: &'static [&str]) -> impl Node<S> {
    step::<_, YIELDS>(move |_| {
        (Default::default(), Goto::Multiple(names.iter().map(|&n| n.into()).collect()))
    })
}

/// The engine runs a node once per branch that routes to it, so only one branch may go on.
fn join(first: bool) -> Goto {
    if first { Goto::node("join") } else { Goto::Halt }
}

fn again_if(more: bool) -> Goto {
    if more { Goto::node("start") } else { Goto::End }
}

fn count(counter: u64) -> StateUpdate {
    StateUpdate { counter: Some(counter), ..Default::default() }
}

fn config() -> RunnableConfig {
    RunnableConfig::new().with_recursion_limit(STEP_LIMIT as u32)
}

fn graph<const YIELDS: bool>(shape: Shape) -> Graph<State> {
    let graph = Graph::new().start_at("start");
    match shape {
        Shape::Chain => (0..CHAIN_NODES).fold(graph.start_at("n0"), |graph, index| {
            let last = index + 1 == CHAIN_NODES;
            let next = if last { Goto::End } else { Goto::node(format!("n{}", index + 1)) };
            graph.node(
                format!("n{index}"),
                step::<_, YIELDS>(move |s: &State| (count(s.counter + 1), next.clone())),
            )
        }),
        Shape::Loop => graph.node(
            "start",
            step::<_, YIELDS>(|s: &State| {
                (count(s.counter + 1), again_if(s.counter + 1 < LOOP_STEPS))
            }),
        ),
        Shape::Gate { slow } => {
            let graph = REVIEWERS.into_iter().fold(graph, |graph, name| {
                let reviewer = node_fn(name, move |_: &State, _| async move {
                    yield_if(YIELDS).await;
                    let findings = vec![review(name, slow).await];
                    out(StateUpdate { findings, ..Default::default() }, join(name == REVIEWERS[0]))
                });
                graph.node(name, reviewer)
            });
            let verdict = step::<_, YIELDS>(|s: &State| {
                let decision = Some(decide(&s.findings));
                (StateUpdate { decision, ..Default::default() }, Goto::End)
            });
            graph.node("start", fork::<_, YIELDS>(&REVIEWERS)).node("join", verdict)
        }
        Shape::Fanout(n) => {
            let split = step::<_, YIELDS>(move |_: &State| {
                let sends = (0..n).map(|item| ("work".into(), item.into())).collect();
                (StateUpdate::default(), Goto::Send(sends))
            });
            let work = node_fn("work", |_: &State, ctx| {
                let item = ctx.payload().and_then(Value::as_u64).unwrap_or_default();
                ready(out(StateUpdate { items: vec![item], ..Default::default() }, join(item == 0)))
            });
            let sum = step::<_, YIELDS>(|s: &State| (count(s.items.iter().sum()), Goto::End));
            graph.node("start", split).node("work", work).node("join", sum)
        }
        Shape::History(n) => graph.node(
            "start",
            step::<_, YIELDS>(move |s: &State| {
                let update =
                    StateUpdate { messages: vec![message(s.counter)], ..count(s.counter + 1) };
                (update, again_if(s.counter + 1 < n))
            }),
        ),
    }
}

impl<const YIELDS: bool> System for Cognis<YIELDS> {
    type Output = State;

    const YIELDS: bool = YIELDS;

    async fn build(_: &str, shape: Shape, db: Option<&Path>) -> Result<Option<Self>> {
        let mut graph = graph::<YIELDS>(shape).compile()?;
        if let Some(db) = db {
            let saver = SqliteCheckpointer::connect(&sqlite_url(db)).await?;
            let saver = saver.with_serializer(Arc::new(CborSerializer));
            graph = graph.with_checkpointer(Arc::new(saver));
        }
        Ok(Some(Self { graph, config: config() }))
    }

    async fn run(&self) -> Result<State> {
        Ok(self.graph.invoke(State::default(), self.config.clone()).await?)
    }

    fn outcome(state: State) -> Result<Outcome> {
        let State { counter, findings, decision, items, messages } = state;
        Ok(Outcome { counter, findings, decision, items, messages })
    }

    async fn stored(&self) -> Result<Vec<String>> {
        Ok(self.graph.get_state(self.config.run_id).await?.context("no checkpoint")?.messages)
    }

    async fn hazard(hazard: Hazard) -> Result<Value> {
        let (writers, parallel) = hazard.writers();
        let first = if parallel { writers } else { &writers[..1] };
        let mut graph = Graph::new().start_at("start").node("start", fork::<_, false>(first));
        for (index, &name) in writers.iter().enumerate() {
            let next = writers.get(index + 1).filter(|_| !parallel);
            let goto = next.map_or(Goto::End, |&next| Goto::node(next));
            let write = step::<_, false>(move |_: &Contested| {
                let update = match hazard {
                    Hazard::SameKey => {
                        ContestedUpdate { notes: json!({ "key": name }), decision: None }
                    }
                    _ => ContestedUpdate { decision: Some(name.into()), notes: Value::Null },
                };
                (update, goto.clone())
            });
            graph = graph.node(name, write);
        }
        let graph = graph.compile().context("at build")?;
        Ok(json!(graph.invoke(Contested::default(), config()).await.context("at run")?))
    }
}

#[derive(Clone, Debug, Default, Serialize, GraphState)]
struct Contested {
    decision: String,
    // The built-in `#[reducer(merge)]` expands to a path that 0.3.2 does not export.
    #[reducer(custom = "merge")]
    notes: Value,
}

fn merge(notes: &mut Value, new: Value) {
    *notes = merge_json(notes, &new);
}

/// History with the list behind an `Arc`, which makes the engine's clone of the state cheap.
#[derive(Clone, Debug, Default, GraphState)]
pub struct Shared {
    counter: u64,
    #[reducer(custom = "append_shared")]
    messages: Arc<Vec<String>>,
}

fn append_shared(list: &mut Arc<Vec<String>>, new: Arc<Vec<String>>) {
    Arc::make_mut(list).extend(Arc::unwrap_or_clone(new));
}

pub struct CognisArc {
    graph: CompiledGraph<Shared>,
    config: RunnableConfig,
}

impl System for CognisArc {
    type Output = Shared;

    async fn build(_: &str, shape: Shape, db: Option<&Path>) -> Result<Option<Self>> {
        let (Shape::History(n), None) = (shape, db) else {
            return Ok(None);
        };
        let append = step::<_, false>(move |s: &Shared| {
            let messages = Arc::new(vec![message(s.counter)]);
            (SharedUpdate { counter: Some(s.counter + 1), messages }, again_if(s.counter + 1 < n))
        });
        let graph = Graph::new().start_at("start").node("start", append).compile()?;
        Ok(Some(Self { graph, config: config() }))
    }

    async fn run(&self) -> Result<Shared> {
        Ok(self.graph.invoke(Shared::default(), self.config.clone()).await?)
    }

    fn outcome(state: Shared) -> Result<Outcome> {
        let messages = Arc::unwrap_or_clone(state.messages);
        Ok(Outcome { counter: state.counter, messages, ..Default::default() })
    }
}
