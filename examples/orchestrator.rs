//! An orchestrator picks workers at run time. They return evidence, not decisions; one owner
//! decides; and the run knows what each branch cost.

use serde::{Deserialize, Serialize};
use state_core::prelude::*;

const SOURCES: [&str; 3] = ["logs", "deploys", "status_page"];

#[derive(State, Clone, Debug, Default)]
struct Incident {
    #[owner(START)]
    symptom: String,
    #[reducer(reports)]
    #[state(opened_by = "orchestrator")]
    evidence: Reports<Evidence>,
    #[owner("decide")]
    cause: String,
    #[owner("decide")]
    costs: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Evidence {
    suspect: String,
    weight: u32,
}

/// A stand-in: what a source shows, with its weight and the tokens spent, or nothing.
struct Model(fn(&str) -> Option<(&'static str, u32, u64)>);

async fn orchestrator(state: Snapshot<Incident>, _: NodeContext) -> NodeResult<Goto> {
    let outside = state.symptom.contains("timeout");
    Ok(SOURCES.into_iter().filter(|&source| outside || source != "status_page").collect())
}

async fn investigate(
    _: Snapshot<Incident>,
    cx: NodeContext,
) -> NodeResult<Option<incident::Evidence>> {
    let Some((suspect, weight, tokens)) = cx.dependency::<Model>()?.0(&cx.task().node) else {
        return Ok(None);
    };
    cx.charge("tokens", tokens).await?;
    Ok(Some(incident::Evidence(Evidence { suspect: suspect.into(), weight })))
}

async fn decide(
    state: Snapshot<Incident>,
    cx: NodeContext,
) -> NodeResult<(incident::Cause, incident::Costs)> {
    let cause = match state.evidence.complete() {
        Ok(all) => all
            .into_iter()
            .max_by_key(|(_, evidence)| evidence.weight)
            .map(|(_, e)| e.suspect.clone())
            .unwrap_or_default(),
        Err(gaps) => format!("unknown: {gaps}"),
    };
    let costs = cx.spending().iter().map(|(branch, _, tokens)| (branch.into(), tokens)).collect();
    Ok((incident::Cause(cause), incident::Costs(costs)))
}

fn graph(model: Model) -> Result<Graph<Incident>, state_core::BuildError> {
    let graph = Graph::builder()
        .node("orchestrator", orchestrator)
        .node(incident::owner::Decide, decide)
        .edge(START, "orchestrator")
        .goto_many("orchestrator", SOURCES)
        .edge("decide", END);
    let graph = SOURCES
        .into_iter()
        .fold(graph, |graph, source| graph.node(source, investigate).edge(source, "decide"));
    Ok(graph.build()?.provide(model))
}

const SCRIPT: Model = Model(|source| {
    Some(if source == "deploys" { ("release 2.4.0", 9, 300) } else { ("the database", 4, 1_200) })
});

fn symptom() -> incident::Symptom {
    incident::Symptom("errors at checkout".into())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let state = graph(SCRIPT)?.invoke(symptom()).budget("tokens", 5_000).await?;
    state.costs.iter().for_each(|(branch, tokens)| println!("{branch}: {tokens} tokens"));
    println!("cause: {}", state.cause);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_worker_is_named_instead_of_outvoted() {
        let silent = Model(|source| (source == "logs").then_some(("the database", 4, 1_200)));
        let state = graph(silent).unwrap().invoke(symptom()).await.unwrap();
        assert_eq!(
            (&*state.cause, state.costs),
            ("unknown: no report from `deploys`", vec![("logs".into(), 1_200)])
        );
        graph(SCRIPT).unwrap().audit().assert_clean();
        state_core::testing::crash_test(
            || graph(SCRIPT).unwrap(),
            |thread| thread.run(symptom()),
            |_| unreachable!(),
        )
        .await
        .unwrap();
    }
}
