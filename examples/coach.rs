//! A supervisor picks specialists, each a subgraph with its own state, and a synthesizer reads
//! their findings: `coach [QUESTION]`.

use std::collections::BTreeMap;

use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
struct Coach {
    #[owner(START)]
    question: String,
    #[owner("supervisor")]
    picked: Vec<String>,
    /// A write has no key, so no specialist can fill another's slot.
    #[reducer(merge_map(own_key))]
    findings: BTreeMap<String, String>,
    #[owner("synthesizer")]
    answer: String,
}

/// All that a specialist can see.
#[derive(State, Clone, Debug, Default)]
struct Specialist {
    #[owner(START)]
    question: String,
    advice: Option<String>,
}

/// A stand-in for a model: words that it listens for, and what it then says.
type Script = &'static [(&'static str, &'static str)];

const NUTRITION: Script = &[
    ("eat", "Eat oats and a banana two hours before."),
    ("protein", "Aim for 1.6 g of protein per kg."),
];
const WORKOUT: Script =
    &[("train", "Run three times a week, one of them long."), ("lift", "Lift twice a week.")];
const TOPICS: [(&str, &[&str]); 2] =
    [("nutrition", &["eat", "protein", "diet"]), ("workout", &["train", "lift", "stretch"])];

fn specialist(script: Script) -> anyhow::Result<Graph<Specialist>> {
    let advise = move |state: Snapshot<Specialist>, _| async move {
        let advice = script.iter().find(|(word, _)| state.question.contains(word));
        Ok(specialist::Advice(advice.map(|(_, advice)| (*advice).into())))
    };
    Ok(Graph::builder().node("advise", advise).edge(START, "advise").edge("advise", END).build()?)
}

async fn supervisor(state: Snapshot<Coach>, _: NodeContext) -> NodeResult<coach::Picked> {
    let question = state.question.to_lowercase();
    let relevant =
        TOPICS.iter().filter(|(_, words)| words.iter().any(|word| question.contains(word)));
    Ok(coach::Picked(relevant.map(|(topic, _)| (*topic).into()).collect()))
}

async fn synthesizer(state: Snapshot<Coach>, _: NodeContext) -> NodeResult<coach::Answer> {
    let part = |topic: &String| match state.findings.get(topic) {
        Some(advice) => format!("{topic}: {advice}"),
        None => format!("{topic}: no finding came back."),
    };
    let parts: Vec<String> = state.picked.iter().map(part).collect();
    Ok(coach::Answer(if parts.is_empty() {
        "Ask about food or training.".into()
    } else {
        parts.join("\n")
    }))
}

fn graph() -> anyhow::Result<Graph<Coach>> {
    let mut graph = Graph::<Coach>::builder()
        .node(coach::owner::Supervisor, supervisor)
        .node(coach::owner::Synthesizer, synthesizer)
        .edge(START, "supervisor")
        .route_many("supervisor", ["nutrition", "workout", END], |state| {
            state.picked.iter().collect()
        })
        .edge("supervisor", "synthesizer")
        .defer("synthesizer")
        .edge("synthesizer", END);
    for (topic, script) in [("nutrition", NUTRITION), ("workout", WORKOUT)] {
        let subgraph = specialist(script)?;
        let adapter = move |state: Snapshot<Coach>, cx: NodeContext| {
            let call =
                cx.call("advise", &subgraph, specialist::Question(state.question.to_lowercase()));
            async move { Ok(call.await?.advice.map(coach::Findings)) }
        };
        graph = graph.node(topic, adapter).edge(topic, "synthesizer");
    }
    Ok(graph.build()?)
}

const QUESTION: &str = "How should I train for a half marathon, and what should I eat?";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let question = std::env::args().nth(1).unwrap_or(QUESTION.into());
    println!("{}", graph()?.invoke(coach::Question(question)).await?.answer);
    Ok(())
}

#[cfg(test)]
mod tests {
    use state_core::testing::{crash_test, order_test};

    use super::*;

    async fn ask(question: &str) -> Coach {
        graph().unwrap().invoke(coach::Question(question.into())).await.unwrap()
    }

    #[tokio::test]
    async fn both_findings_are_present_in_either_order() {
        assert_eq!(
            Vec::from_iter(ask(QUESTION).await.findings.into_keys()),
            ["nutrition", "workout"]
        );
        assert_eq!(
            Vec::from_iter(ask("How much protein?").await.findings.into_keys()),
            ["nutrition"]
        );
        let input = || coach::Question(QUESTION.into());
        graph().unwrap().audit().assert_clean();
        order_test(|| graph().unwrap().invoke(input())).await.unwrap();
        crash_test(|| graph().unwrap(), |thread| thread.run(input()), |_| unreachable!())
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn a_picked_specialist_that_is_missing_is_named() {
        assert!(
            ask("What do I eat, and do I stretch?")
                .await
                .answer
                .ends_with("workout: no finding came back.")
        );
    }
}
