//! Builds a case's graph, whose nodes interpret their ops.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::json;
use state_core::prelude::*;
use state_core::{BuildError, GraphBuilder, Retry, Rule};

use crate::case::{Case, Choice, GraphSpec, NodeSpec, Op};
use crate::state::{Board, Note, Vars, board};

/// What node bodies have seen.
#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<Seen>>);

#[derive(Default)]
pub(crate) struct Seen {
    pub runs: BTreeMap<String, u32>,
    pub steps: BTreeMap<u64, BTreeSet<String>>,
    fail_ops: BTreeMap<String, u32>,
}

impl Probe {
    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// The graph of a case. Its nodes tell `probe` when they run.
pub fn build(case: &Case, probe: &Probe) -> Result<Graph<Board>, BuildError> {
    build_spec(&case.graph, probe, true)
}

fn build_spec(spec: &GraphSpec, probe: &Probe, top: bool) -> Result<Graph<Board>, BuildError> {
    let mut graph = Graph::builder().waive(Rule::DefaultWins, "peak", "the cases start it at 0");
    for node in &spec.nodes {
        let call = node
            .ops
            .iter()
            .find_map(|op| if let Op::Call { graph, .. } = op { Some(graph) } else { None });
        let subgraph = call.map(|graph| build_spec(graph, probe, false)).transpose()?;
        graph = add_node(
            graph,
            Arc::new(Body { spec: node.clone(), subgraph, probe: probe.clone(), top }),
        );
    }
    graph = spec.edges.iter().fold(graph, |graph, (from, to)| graph.edge(from, to));
    graph = spec.joins.iter().fold(graph, |graph, join| graph.join(&join.from, &join.to));
    for router in &spec.routers {
        let rules = router.clone();
        graph = graph.route_many(&router.from, &router.targets, move |state| {
            choose(&rules, &Vars::of(state))
        });
    }
    graph = spec.interrupt_before.iter().fold(graph, GraphBuilder::pause_before);
    spec.interrupt_after.iter().fold(graph, GraphBuilder::pause_after).build()
}

fn add_node(mut graph: GraphBuilder<Board>, body: Arc<Body>) -> GraphBuilder<Board> {
    let spec = body.spec.clone();
    let name = spec.name.clone();
    if spec.defer {
        graph = graph.defer(&name);
    }
    if let Some(attempts) = spec.attempts {
        graph =
            graph.retry(&name, Retry::attempts(attempts).backoff(Duration::ZERO, Duration::ZERO));
    }
    let on_state = move |state: Option<Snapshot<Board>>, arg, cx| body.clone().run(state, arg, cx);
    match (&spec.goto, spec.worker) {
        (Some(goto), true) => graph
            .goto_many(&name, &goto.targets)
            .worker(name, move |arg, cx| on_state(None, Some(arg), cx)),
        (Some(goto), false) => graph
            .goto_many(&name, &goto.targets)
            .node(name, move |state, cx| on_state(Some(state), None, cx)),
        (None, true) => {
            graph.worker(name, move |arg, cx| without_goto(on_state(None, Some(arg), cx)))
        }
        (None, false) => {
            graph.node(name, move |state, cx| without_goto(on_state(Some(state), None, cx)))
        }
    }
}

async fn without_goto(
    run: impl Future<Output = NodeResult<(Update<Board>, Option<Goto>)>>,
) -> NodeResult<Update<Board>> {
    Ok(run.await?.0)
}

fn choose(choice: &Choice, vars: &Vars) -> Goto {
    let rule = choice
        .rules
        .iter()
        .find(|rule| rule.condition.as_ref().is_none_or(|condition| condition.holds(vars)));
    rule.map_or_else(Goto::none, |rule| {
        rule.send.iter().fold(rule.to.iter().collect(), |goto: Goto, sends| {
            let first = sends.first.value(vars);
            goto.send(&sends.node, first..first + sends.count.value(vars))
        })
    })
}

struct Body {
    spec: NodeSpec,
    subgraph: Option<Graph<Board>>,
    probe: Probe,
    top: bool,
}

impl Body {
    async fn run(
        self: Arc<Self>,
        state: Option<Snapshot<Board>>,
        arg: Option<i64>,
        cx: NodeContext,
    ) -> NodeResult<(Update<Board>, Option<Goto>)> {
        let name = &self.spec.name;
        *self.probe.seen().runs.entry(name.clone()).or_default() += 1;
        if self.top {
            self.probe.seen().steps.entry(cx.step()).or_default().insert(name.clone());
        }
        let empty = Board::default();
        let state = state.as_deref().unwrap_or(&empty);
        let label = arg.map_or_else(|| name.clone(), |arg| format!("{name}({arg})"));
        let mut vars = Vars::of(state);
        vars.numbers.extend(arg.map(|arg| ("arg", arg)));

        let mut update = Update::new();
        for (index, op) in self.spec.ops.iter().enumerate() {
            let key = index.to_string();
            update = match op {
                Op::Write { field, value } => update.with(serde_json::from_value::<Update<Board>>(
                    json!({ field: value.value(&vars) }),
                )?),
                Op::Route { text } => update.with(board::Route(vars.fill(text))),
                Op::Log { text } => update.with(board::Log(vars.fill(text))),
                Op::Put { key, value } => {
                    update.with(board::Map(vars.fill(key), value.value(&vars)))
                }
                Op::Message { id, text } => update
                    .with(board::Messages(Note { id: vars.fill(id), text: Some(vars.fill(text)) })),
                Op::Remove { id } => {
                    let present = state.messages.iter().any(|note| note.id == *id);
                    update.with(present.then(|| board::remove::Messages(id.clone())))
                }
                Op::Fail { times } => {
                    let reached = *self
                        .probe
                        .seen()
                        .fail_ops
                        .entry(label.clone())
                        .and_modify(|n| *n += 1)
                        .or_insert(1);
                    if reached <= *times {
                        return Err(format!("{label} fails on purpose").into());
                    }
                    update
                }
                Op::Interrupt { payload } => {
                    vars.numbers.insert(
                        "answer",
                        cx.ask(&key, json!({ "task": label, "payload": payload })).await?,
                    );
                    update
                }
                Op::Call { pass, take, .. } => {
                    let input = arg.map_or_else(
                        || state.pick(pass),
                        |arg| Ok(Update::new().with(board::A(arg))),
                    )?;
                    let subgraph = self.subgraph.as_ref().ok_or("the subgraph was not built")?;
                    update.with(cx.call(&key, subgraph, input).await?.pick(take)?)
                }
            };
        }
        Ok((update, self.spec.goto.as_ref().map(|goto| choose(goto, &vars))))
    }
}
