//! Fixed stages, the first of which masks card numbers in code. The later stages are a graph
//! whose state has no field for the original, so no prompt can make them read it.

use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
struct Intake {
    #[owner(START)]
    raw: String,
    #[owner("mask")]
    ticket: String,
}

#[derive(State, Clone, Debug, Default)]
struct Masked {
    #[owner(START)]
    text: String,
    #[owner("summarize")]
    summary: String,
    #[owner("label")]
    label: String,
}

/// A stand-in: a summary of what it is shown.
struct Model(fn(&str) -> String);

fn stages(model: Model) -> anyhow::Result<Graph<Masked>> {
    let graph = Graph::<Masked>::builder()
        .node(masked::owner::Summarize, async |state, cx| {
            Ok(masked::Summary(cx.dependency::<Model>()?.0(&state.text)))
        })
        .node(masked::owner::Label, async |state, _| {
            Ok(masked::Label(
                if state.summary.contains("charged") { "billing" } else { "other" }.into(),
            ))
        })
        .edge(START, "summarize")
        .edge("summarize", "label")
        .edge("label", END);
    Ok(graph.build()?.provide(model))
}

async fn mask(state: Snapshot<Intake>, cx: NodeContext) -> NodeResult<intake::Ticket> {
    let text = masked::Text(state.raw.replace(char::is_numeric, "#"));
    let result = cx.handoff("stages", cx.dependency::<Graph<Masked>>()?, text).await?;
    Ok(intake::Ticket(format!("[{}] {}", result.label, result.summary)))
}

fn graph(model: Model) -> anyhow::Result<Graph<Intake>> {
    let graph =
        Graph::builder().node(intake::owner::Mask, mask).edge(START, "mask").edge("mask", END);
    Ok(graph.build()?.provide(stages(model)?))
}

const SCRIPT: Model = Model(|text| text.split('.').next().unwrap_or_default().into());

fn email() -> intake::Raw {
    intake::Raw("My card 4111 1111 1111 1111 was charged twice. Please help.".into())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("{}", graph(SCRIPT)?.invoke(email()).await?.ticket);
    Ok(())
}

#[cfg(test)]
mod tests {
    use state_core::testing::{crash_test, trace};

    use super::*;

    #[tokio::test]
    async fn a_model_that_repeats_everything_cannot_leak_the_card() {
        let trace = trace(graph(Model(str::to_owned)).unwrap().invoke(email()).stream()).await;
        let inner = Vec::from_iter(trace.events.iter().filter(|event| !event.callers.is_empty()));
        let seen = serde_json::to_string(&inner).unwrap();
        assert!(seen.contains("My card #### ####") && !seen.contains("4111"), "{seen}");
        graph(SCRIPT).unwrap().audit().assert_clean();
        stages(SCRIPT).unwrap().audit().assert_clean();
        crash_test(|| graph(SCRIPT).unwrap(), |thread| thread.run(email()), |_| unreachable!())
            .await
            .unwrap();
    }
}
