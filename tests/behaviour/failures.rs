//! What a retry sees of an error, and panics in the user's code.

use anyhow::Context;
use state_core::{EVERY_NODE, NodeError};

use crate::control::logged;
use crate::kit::*;

#[derive(Debug)]
struct Declined;

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the card was declined")
    }
}

impl std::error::Error for Declined {}

#[tokio::test]
async fn a_retry_predicate_finds_its_error_however_that_is_wrapped() {
    let wrappings: [fn() -> NodeError; 5] = [
        || Declined.into(),
        || anyhow::Error::from(Declined).into(),
        || Err::<(), _>(Declined).context("charging").context("billing").unwrap_err().into(),
        || std::io::Error::other(Declined).into(),
        || anyhow::Error::from(std::io::Error::other(Declined)).into(),
    ];
    for wrapped in wrappings {
        let charge = || {
            single(move |_, cx: NodeContext| async move {
                NodeResult::<()>::Err((note(&cx, "try"), wrapped()).1)
            })
        };
        let is_declined = |error: &NodeError| error.downcast_ref::<Declined>().is_some();
        for (graph, tries) in [
            (charge().retry("n", at_once(3).when(is_declined)), 3),
            (around(around(charge())).retry("n", at_once(3).when(is_declined)), 3),
            (around(charge()).retry(EVERY_NODE, at_once(3).when(move |e| !is_declined(e))), 1),
        ] {
            let (thread, tally) = on_thread(graph);
            let Err(Error::NodeFailed { cause, .. }) = thread.run(()).await else { panic!() };
            assert_eq!(
                (tally.count("try"), cause.downcast_ref::<Declined>().is_some()),
                (tries, true)
            );
        }
    }
}

#[test]
fn a_borrowed_message_and_an_anyhow_error_read_as_they_did() {
    let text = String::from("borrowed");
    assert_eq!(NodeError::from(text.as_str()).to_string(), "borrowed");
    let error = NodeError::from(anyhow::Error::from(Declined).context("charging"));
    assert!(error.to_string() == "charging" && format!("{error:?}").contains("was declined"));
}

#[tokio::test]
async fn a_misused_key_inside_a_subgraph_is_not_retried_from_outside() {
    let twice = single(async |_, cx: NodeContext| {
        cx.once("k", async { Ok(()) }).await?;
        note(&cx, "try");
        cx.once("k", async { Ok(()) }).await
    });
    let (thread, tally) = on_thread(around(twice).retry("n", at_once(3)));
    refused!(thread.run(()).await; "twice");
    assert_eq!(tally.count("try"), 1);
}

#[tokio::test]
async fn a_second_dependency_of_one_type_replaces_the_first_with_a_warning() {
    let graph = single::<Doc, _, _>(async |_, cx| Ok(doc::Count(*cx.dependency()?)));
    let graph = graph.build().unwrap().provide(1_u64);
    assert_eq!(logged(async { graph.clone().provide(true) }).await, "");
    let warning = logged(async { graph.clone().provide(2_u64) }).await;
    assert!(warning.contains("WARN") && warning.contains("earlier `u64`"), "{warning}");
    assert_eq!(graph.provide(2_u64).invoke(()).await.unwrap().count, 2);
}

#[tokio::test]
async fn a_chain_of_errors_tells_each_cause_once() {
    let failing = single::<Doc, _, _>(async |_, _| -> NodeResult {
        Err(anyhow::Error::from(std::io::Error::other("disk full")).context("cannot save").into())
    });
    let error = around(failing).build().unwrap().invoke(()).await.unwrap_err();
    let chain = format!("{:#}", anyhow::Error::from(error));
    assert_eq!(chain, "step 1: `n` failed: step 1: `n` failed: cannot save: disk full");
}

#[test]
fn a_nodes_error_becomes_an_anyhow_error() {
    let [typed, wrapped]: [state_core::NodeError; 2] =
        [std::fmt::Error.into(), anyhow::Error::from(std::fmt::Error).into()];
    assert_eq!(anyhow::Error::from(typed).to_string(), std::fmt::Error.to_string());
    assert!(anyhow::Error::from(wrapped).is::<std::fmt::Error>());
}
