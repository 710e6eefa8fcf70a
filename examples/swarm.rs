//! Peers hand a request to each other with no supervisor. One budget, deadline and trace cover
//! them all, so that passing it back and forth has an end.

use std::time::{Duration, SystemTime};

use state_core::prelude::*;

const PEERS: [&str; 3] = ["flights", "hotels", "cars"];

#[derive(State, Clone, Debug, Default)]
struct Trip {
    #[reducer(append)]
    #[state(per_run)]
    notes: Vec<String>,
    #[reducer(union)]
    #[state(per_run)]
    traces: std::collections::BTreeSet<String>,
}

/// A stand-in: whom a peer hands over to.
struct Model(fn(&str) -> &'static str);

async fn peer(_: Snapshot<Trip>, cx: NodeContext) -> NodeResult<(trip::Notes, trip::Traces, Goto)> {
    cx.reserve("calls", 1).await?;
    let name = cx.task().node;
    let next = cx.dependency::<Model>()?.0(&name);
    // A peer in another service would be sent this, and start its own run with it.
    let envelope = cx.envelope();
    Ok((trip::Notes(format!("{name} -> {next}")), trip::Traces(envelope.trace_id), Goto::to(next)))
}

fn graph(model: Model) -> Result<Graph<Trip>, state_core::BuildError> {
    let graph = PEERS.into_iter().fold(Graph::builder(), |graph, name| {
        graph
            .node(name, peer)
            .goto(name, PEERS.into_iter().filter(|&other| other != name).chain([END]))
    });
    Ok(graph.edge(START, "flights").build()?.provide(model))
}

const SCRIPT: Model = Model(|peer| match peer {
    "flights" => "hotels",
    "hotels" => "cars",
    _ => END,
});

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let state = graph(SCRIPT)?
        .invoke(())
        .budget("calls", 6)
        .deadline(SystemTime::now() + Duration::from_secs(30))
        .await?;
    println!("{}\n{} trace", state.notes.join("\n"), state.traces.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn peers_that_pass_it_back_and_forth_run_out_of_budget() {
        let ping_pong = Model(|peer| if peer == "flights" { "hotels" } else { "flights" });
        let thread = graph(ping_pong).unwrap().thread(&Threads::in_memory(), "t");
        let error = thread.run(()).budget("calls", 6).await.unwrap_err();
        assert!(matches!(error, state_core::Error::OutOfBudget { spent: 6, .. }), "{error}");
        let state = thread.state().await.unwrap();
        assert_eq!((state.notes.len(), state.traces.len()), (6, 1));

        graph(SCRIPT).unwrap().audit().assert_clean();
        let envelope: state_core::Envelope =
            serde_json::from_str(r#"{"trace_id": "t1", "budget": {}}"#).unwrap();
        let start = |thread: &state_core::Thread<Trip>| thread.run(()).envelope(envelope.clone());
        state_core::testing::crash_test(|| graph(SCRIPT).unwrap(), start, |_| unreachable!())
            .await
            .unwrap();
    }
}
