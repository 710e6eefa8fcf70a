//! A supervisor picks specialists, each a subgraph with its own memory, and a synthesizer reads
//! their findings: `coach [QUESTION]`.

use std::collections::{BTreeMap, BTreeSet};

use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
struct Coach {
    #[owner(START)]
    question: String,
    #[owner("supervisor")]
    picked: Vec<String>,
    /// A write has no key, so no specialist can fill another's slot.
    #[reducer(merge_map(own_key))]
    #[state(per_run)]
    findings: BTreeMap<String, String>,
    #[owner("synthesizer")]
    answer: String,
}

/// All that a specialist can see. On a thread it keeps this from one question to the next.
#[derive(State, Clone, Debug, Default)]
struct Specialist {
    #[owner(START)]
    question: String,
    advice: Option<String>,
    #[reducer(union)]
    given: BTreeSet<String>,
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
    let advise = move |seen: Reads<(specialist::Question, specialist::Given)>, _| async move {
        let found = script.iter().find(|(word, _)| seen.question().contains(word));
        let advice = found.map(|&(_, advice)| advice.to_owned());
        let said = advice.clone().map(|advice| match seen.given().contains(&advice) {
            true => format!("As I said: {advice}"),
            false => advice,
        });
        Ok((specialist::Advice(said), advice.map(specialist::Given)))
    };
    Ok(Graph::builder()
        .node_reading("advise", advise)
        .edge(START, "advise")
        .edge("advise", END)
        .build()?)
}

async fn supervisor(seen: Reads<coach::Question>, _: NodeContext) -> NodeResult<coach::Picked> {
    let question = seen.question().to_lowercase();
    let relevant =
        TOPICS.iter().filter(|(_, words)| words.iter().any(|word| question.contains(word)));
    Ok(coach::Picked(relevant.map(|(topic, _)| (*topic).into()).collect()))
}

async fn synthesizer(
    seen: Reads<(coach::Picked, coach::Findings)>,
    _: NodeContext,
) -> NodeResult<coach::Answer> {
    let part = |topic: &String| match seen.findings().get(topic) {
        Some(advice) => format!("{topic}: {advice}"),
        None => format!("{topic}: no finding came back."),
    };
    let parts: Vec<String> = seen.picked().iter().map(part).collect();
    Ok(coach::Answer(if parts.is_empty() {
        "Ask about food or training.".into()
    } else {
        parts.join("\n")
    }))
}

fn graph() -> anyhow::Result<Graph<Coach>> {
    let mut graph = Graph::<Coach>::builder()
        .node_reading(coach::owner::Supervisor, supervisor)
        .node_reading(coach::owner::Synthesizer, synthesizer)
        .edge(START, "supervisor")
        .route_many_reading(
            "supervisor",
            ["nutrition", "workout", END],
            |seen: Reads<coach::Picked>| seen.picked().iter().collect(),
        )
        .edge("supervisor", "synthesizer")
        .defer("synthesizer")
        .edge("synthesizer", END);
    for (topic, script) in [("nutrition", NUTRITION), ("workout", WORKOUT)] {
        let subgraph = specialist(script)?.with_memory(topic);
        graph = graph.subgraph(topic, &subgraph);
        let adapter = move |seen: Reads<coach::Question>, cx: NodeContext| {
            let call =
                cx.call("advise", &subgraph, specialist::Question(seen.question().to_lowercase()));
            async move { Ok(call.await?.advice.map(coach::Findings)) }
        };
        graph = graph.node_reading(topic, adapter).edge(topic, "synthesizer");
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
    async fn a_specialist_remembers_and_last_turns_findings_are_gone() {
        let thread = graph().unwrap().thread(&Threads::in_memory(), "t");
        thread.run(coach::Question(QUESTION.into())).await.unwrap().done().unwrap();
        let next = thread.run(coach::Question("What do I eat, and do I stretch?".into()));
        let answer = next.await.unwrap().done().unwrap().answer;
        assert!(answer.starts_with("nutrition: As I said") && answer.ends_with("came back."));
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
