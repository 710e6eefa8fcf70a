//! Two sides argue for a bounded number of rounds, and a judge owns the ruling. Beside it,
//! best-of-n on the same budget: measure that before you pay for a debate.

use state_core::prelude::*;
use state_core::{BuildError, GraphBuilder};

const ROUNDS: u32 = 3;
const SIDES: [&str; 2] = ["for", "against"];
/// One call for each side in each round, and one for the judge.
const CALLS: u64 = 2 * ROUNDS as u64 + 1;

#[derive(State, Clone, Debug, Default)]
struct Debate {
    #[reducer(sum)]
    #[state(per_run)]
    round: u32,
    #[reducer(reports)]
    #[state(opened_by = "open")]
    answers: Reports<u32>,
    #[owner("judge")]
    ruling: String,
}

/// A stand-in: an estimate from a speaker's name and turn.
struct Model(fn(&str, u32) -> u32);

async fn speak(turn: u32, cx: NodeContext) -> NodeResult<debate::Answers> {
    cx.reserve("calls", 1).await?;
    Ok(debate::Answers(cx.dependency::<Model>()?.0(&cx.task().node, turn)))
}

async fn judge(state: Snapshot<Debate>, cx: NodeContext) -> NodeResult<debate::Ruling> {
    cx.reserve("calls", 1).await?;
    let mut answers: Vec<u32> =
        state.answers.complete()?.into_iter().map(|(_, answer)| *answer).collect();
    answers.sort_unstable();
    let (median, calls) =
        (answers.get(answers.len() / 2).ok_or("nobody spoke")?, cx.spending().total("calls"));
    Ok(debate::Ruling(format!("{median} days, in {calls} calls")))
}

fn judged() -> GraphBuilder<Debate> {
    let graph = Graph::builder()
        .node("open", async |_, _| Ok(debate::Round(1)))
        .node(debate::owner::Judge, judge);
    graph.edge(START, "open").edge("judge", END)
}

fn debate(model: Model) -> Result<Graph<Debate>, BuildError> {
    let agree = |state: &Debate| {
        state
            .answers
            .complete()
            .is_ok_and(|answers| answers.windows(2).all(|pair| pair[0].1 == pair[1].1))
    };
    let graph = judged().node("tally", async |_, _| Ok(())).join(SIDES, "tally").route(
        "tally",
        ["open", "judge"],
        move |state| if agree(state) || state.round >= ROUNDS { "judge" } else { "open" },
    );
    let graph = SIDES.into_iter().fold(graph, |graph, side| {
        graph.node(side, |state, cx| speak(state.round, cx)).edge("open", side)
    });
    Ok(graph.build()?.provide(model))
}

fn best_of_n(model: Model) -> Result<Graph<Debate>, BuildError> {
    Ok(judged()
        .worker("sample", speak)
        .map("open", |_| 0..2 * ROUNDS, "sample", "judge")
        .build()?
        .provide(model))
}

const SCRIPT: Model = Model(|speaker, turn| match speaker {
    "for" => 6 + 2 * turn,
    "against" => 21 - 3 * turn,
    _ => 9 + turn,
});

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("debate: {}", debate(SCRIPT)?.invoke(()).budget("calls", CALLS).await?.ruling);
    println!(
        "best of {}: {}",
        2 * ROUNDS,
        best_of_n(SCRIPT)?.invoke(()).budget("calls", CALLS).await?.ruling
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn sides_that_never_agree_still_get_a_ruling_within_the_budget() {
        let stubborn = Model(|speaker, _| speaker.len() as u32);
        let state = debate(stubborn).unwrap().invoke(()).budget("calls", CALLS).await.unwrap();
        assert_eq!((state.round, &*state.ruling), (ROUNDS, "7 days, in 7 calls"));
        for graph in [debate, best_of_n] {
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
}
