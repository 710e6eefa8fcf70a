//! One node, alone.

use std::any::Any;
use std::sync::Arc;

use super::{Trace, trace};
use crate::exec::outlet::Interest;
use crate::schema::goto::Args;
use crate::schema::name::did_you_mean;
use crate::step::{Machine, Position, Task};
use crate::wiring::INPUT;
use crate::{Error, EventKind, Graph, Name, Stored};

/// Runs one node on `state` and commits its writes, under the graph's policies and checks.
///
/// The trace's result is the state after that; its events have the writes and the route taken.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let before = Refund { cents: 240, log: Vec::new() };
/// let ran = state_core::testing::run_node(&refunds(), "draft", before).await;
/// assert_eq!(ran.assert_one_writer("log").node, "draft");
/// assert_eq!(ran.writes().count(), 1);
/// assert_eq!(ran.result?.log, ["drafted 240"]);
/// # Ok(()) }
/// ```
pub async fn run_node<S: Stored>(graph: &Graph<S>, node: impl Name, state: S) -> Trace<S> {
    run_task(graph, node.name(), None, state).await
}

/// As [`run_node`], for a worker with its argument.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::<Refund>::builder()
///     .worker("mail", async |to: String, _| Ok(refund::Log(format!("mailed {to}"))))
///     .map(START, |_| ["ana".to_owned()], "mail", END)
///     .build()?;
/// let ran = state_core::testing::run_worker(&graph, "mail", "bo".to_owned(), Refund::default());
/// assert_eq!(ran.await.result?.log, ["mailed bo"]);
/// # Ok(()) }
/// ```
pub async fn run_worker<S: Stored>(
    graph: &Graph<S>,
    worker: impl Name,
    arg: impl Any + Send + Sync,
    state: S,
) -> Trace<S> {
    run_task(graph, worker.name(), Some(Arc::new(vec![arg])), state).await
}

async fn run_task<S: Stored>(
    graph: &Graph<S>,
    name: &str,
    arg: Option<Args>,
    state: S,
) -> Trace<S> {
    let wiring = &graph.0.blueprint().program.wiring;
    let Some(node) = wiring.id(name).filter(|&node| node != INPUT) else {
        let hint = did_you_mean(name, wiring.nodes.iter().map(|node| &*node.name));
        return Trace {
            result: Err(Error::Invalid(format!("the graph has no node `{name}`{hint}"))),
            events: Vec::new(),
        };
    };
    let mut position = Position::default();
    match arg {
        Some(arg) => position.send(node, 0, arg),
        None => position.tasks.push(Task::of(node)),
    }
    let machine = Machine::new(Arc::new(state), position, 1);
    let step = |mut run: crate::Run<S>| -> futures_util::future::BoxFuture<'static, _> {
        Box::pin(async move {
            let scope = run.open_scope()?;
            let mut driver = run.into_driver(scope);
            driver.machine = machine;
            match driver.step().await {
                // Once the step is committed, why the run cannot go on is no matter.
                _ if driver.machine.step > 1 => Ok(driver.into_state()),
                Ok(()) => Err(driver.paused_without_thread()),
                Err(error) => Err(error),
            }
        })
    };
    trace(graph.invoke(()).listen(Interest::All, step, |_| EventKind::Done)).await
}
