//! A writer revises until a critic is satisfied. The critic has evidence from outside the model:
//! a parser's error. A model that only rereads its own draft tends to approve it.

use serde::Deserialize;
use state_core::prelude::*;

const MAX_DRAFTS: usize = 3;

#[derive(State, Clone, Debug, Default)]
struct Config {
    #[owner("writer")]
    #[state(per_run)]
    draft: String,
    #[reducer(append)]
    #[state(per_run)]
    critiques: Vec<String>,
    /// The writer cannot declare its own draft good.
    #[owner("critic")]
    accepted: bool,
}

/// A stand-in: a draft, given the latest critique.
struct Model(fn(Option<&str>) -> &'static str);

#[derive(Deserialize)]
struct Server {
    #[serde(rename = "port")]
    _port: u16,
}

async fn writer(state: Snapshot<Config>, cx: NodeContext) -> NodeResult<config::Draft> {
    Ok(config::Draft(
        cx.dependency::<Model>()?.0(state.critiques.last().map(String::as_str)).into(),
    ))
}

async fn critic(
    state: Snapshot<Config>,
    _: NodeContext,
) -> NodeResult<(config::Accepted, Option<config::Critiques>)> {
    let error = serde_json::from_str::<Server>(&state.draft).err();
    Ok((config::Accepted(error.is_none()), error.map(|error| config::Critiques(error.to_string()))))
}

fn graph(model: Model) -> Result<Graph<Config>, state_core::BuildError> {
    let next = |state: &Config| {
        if state.accepted || state.critiques.len() >= MAX_DRAFTS { END } else { "writer" }
    };
    let graph = Graph::builder()
        .node(config::owner::Writer, writer)
        .node(config::owner::Critic, critic)
        .edge(START, "writer")
        .edge("writer", "critic")
        .route("critic", ["writer", END], next);
    Ok(graph.build()?.provide(model))
}

const SCRIPT: Model = Model(|critique| match critique {
    Some(critique) if critique.contains("expected u16") => r#"{"port": 8080}"#,
    _ => r#"{"port": 80800}"#,
});

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let state = graph(SCRIPT)?.invoke(()).await?;
    state.critiques.iter().for_each(|critique| println!("critic: {critique}"));
    println!("{}: {}", if state.accepted { "accepted" } else { "gave up on" }, state.draft);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_draft_that_stays_invalid_is_never_accepted() {
        let state = graph(Model(|_| "Looks good to me!")).unwrap().invoke(()).await.unwrap();
        assert_eq!((state.accepted, state.critiques.len()), (false, MAX_DRAFTS));
        graph(SCRIPT).unwrap().audit().assert_clean();
        state_core::testing::crash_test(
            || graph(SCRIPT).unwrap(),
            |thread| thread.run(()),
            |_| unreachable!(),
        )
        .await
        .unwrap();
    }
}
