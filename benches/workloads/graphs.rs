//! The graphs of the workloads, and the states that they must end with.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::prelude::*;
use state_core::{BuildError, Retry};

use crate::samples::scaled;

const REVIEWERS: [&str; 3] = ["legal", "security", "style"];

#[derive(State, Clone, Debug, Default, PartialEq)]
pub struct Work {
    #[state(overwrite)]
    pub counter: u64,
    #[reducer(append)]
    items: Vec<u64>,
    #[reducer(append)]
    messages: Vec<String>,
}

#[derive(State, Clone, Debug, Default, PartialEq)]
pub struct Gate {
    #[reducer(append)]
    findings: Vec<Finding>,
    #[owner("decide")]
    decision: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Finding {
    reviewer: String,
    verdict: String,
}

pub type Workload<S> = Result<(Graph<S>, S), BuildError>;

/// What a node that waits does at the least. An `async fn` would slow the nodes that do not yield.
macro_rules! yield_if {
    ($yields:expr) => {
        if $yields {
            tokio::task::yield_now().await;
        }
    };
}

async fn count<const YIELDS: bool>(
    state: Snapshot<Work>,
    _: NodeContext,
) -> NodeResult<work::Counter> {
    yield_if!(YIELDS);
    Ok(work::Counter(state.counter + 1))
}

pub fn chain<const YIELDS: bool>() -> Workload<Work> {
    let (mut graph, mut last) = (Graph::builder(), START.to_owned());
    for name in (0..10).map(|n| format!("n{n}")) {
        graph = graph
            .node(name.clone(), count::<YIELDS>)
            .edge(std::mem::replace(&mut last, name.clone()), name);
    }
    Ok((graph.edge(last, END).build()?, Work { counter: 10, ..Work::default() }))
}

fn until(steps: u64) -> state_core::GraphBuilder<Work> {
    Graph::<Work>::builder().edge(START, "start").route("start", ["start", END], move |state| {
        if state.counter < steps { "start" } else { END }
    })
}

pub fn loop_steps() -> u64 {
    scaled(1_000)
}

fn looped(graph: state_core::GraphBuilder<Work>) -> Workload<Work> {
    Ok((graph.build()?, Work { counter: loop_steps(), ..Work::default() }))
}

pub fn counting_loop<const YIELDS: bool>() -> Workload<Work> {
    looped(until(loop_steps()).node("start", count::<YIELDS>))
}

pub fn counting_to(steps: u64) -> Result<Graph<Work>, BuildError> {
    until(steps).node("start", count::<false>).build()
}

/// The loop with a timeout and a retry. Its run has a budget.
pub fn guarded_loop<const EMITS: bool>() -> Workload<Work> {
    let graph = until(loop_steps()).node("start", async |state, cx| {
        if EMITS {
            cx.emit(state.counter).await?;
        }
        Ok(work::Counter(state.counter + 1))
    });
    looped(graph.timeout("start", Duration::from_secs(30)).retry("start", Retry::attempts(3)))
}

fn message(step: u64) -> String {
    let mut text = "x".repeat(1_024);
    text.replace_range(..8, &format!("{step:08}"));
    text
}

pub fn history(steps: u64) -> Workload<Work> {
    let graph = until(steps).node("start", async |state, _| {
        Ok((work::Counter(state.counter + 1), work::Messages(message(state.counter))))
    });
    Ok((
        graph.build()?,
        Work { counter: steps, messages: (0..steps).map(message).collect(), ..Work::default() },
    ))
}

/// A step for each megabyte.
pub fn large(megabytes: u64) -> Result<Graph<Work>, BuildError> {
    let grow = async |state: Snapshot<Work>, _| {
        Ok((work::Counter(state.counter + 1), work::Messages("x".repeat(1_000_000))))
    };
    until(megabytes).node("start", grow).build()
}

impl Work {
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(String::len).sum()
    }
}

pub fn fan_out(tasks: u64) -> Workload<Work> {
    let graph = Graph::<Work>::builder()
        .node("start", async |_, _| Ok(()))
        .worker("work", async |item: u64, _| Ok(work::Items(item)))
        .node("sum", async |state, _| Ok(work::Counter(state.items.iter().sum())))
        .edge(START, "start")
        .map("start", move |_| 0..tasks, "work", "sum")
        .edge("sum", END);
    Ok((
        graph.build()?,
        Work { counter: (0..tasks).sum(), items: (0..tasks).collect(), ..Work::default() },
    ))
}

pub fn gate<const YIELDS: bool>(delay: Option<Duration>) -> Workload<Gate> {
    let approval =
        |reviewer: &str| Finding { reviewer: reviewer.into(), verdict: "approve".into() };
    let decide = async |state: Snapshot<Gate>, _| {
        yield_if!(YIELDS);
        let approvals =
            state.findings.iter().filter(|finding| finding.verdict == "approve").count();
        Ok(gate::Decision(if approvals == REVIEWERS.len() { "approve" } else { "reject" }.into()))
    };
    let start = async |_, _| {
        yield_if!(YIELDS);
        Ok(())
    };
    let mut graph = Graph::builder().node("start", start).node(gate::owner::Decide, decide);
    for reviewer in REVIEWERS {
        let review = move |_, _| async move {
            yield_if!(YIELDS);
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            Ok(gate::Findings(approval(reviewer)))
        };
        graph = graph.node(reviewer, review).edge("start", reviewer).edge(reviewer, "decide");
    }
    let graph = graph.edge(START, "start").edge("decide", END);
    Ok((
        graph.build()?,
        Gate { findings: REVIEWERS.map(approval).into(), decision: "approve".into() },
    ))
}
