//! A planner lists steps, an executor does one at a time, and a failure sends the plan back.
//! Finished steps are records in a gather, which a new plan can neither rewrite nor run again.

use serde::{Deserialize, Serialize};
use state_core::prelude::*;

const MAX_FAILURES: usize = 2;

#[derive(State, Clone, Debug, Default)]
struct Job {
    #[owner("planner")]
    #[state(per_run)]
    plan: Vec<String>,
    #[reducer(append)]
    #[state(per_run)]
    records: Vec<Record>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    step: String,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Done,
    Failed,
}

impl Job {
    fn next_step(&self) -> Option<&String> {
        let is_done = |step: &String| {
            self.records.iter().any(|record| record.step == *step && record.status == Status::Done)
        };
        self.plan.iter().find(|step| !is_done(step))
    }

    fn failures(&self) -> usize {
        self.records.iter().filter(|record| record.status == Status::Failed).count()
    }

    fn after_step(&self) -> &'static str {
        match self.records.last().map(|record| record.status) {
            Some(Status::Failed) if self.failures() > MAX_FAILURES => END,
            Some(Status::Failed) => "planner",
            _ => self.after_plan(),
        }
    }

    fn after_plan(&self) -> &'static str {
        self.next_step().map_or(END, |_| "executor")
    }
}

/// A stand-in: a whole plan, given how many steps have failed. It lists finished ones again.
struct Model(fn(usize) -> [&'static str; 3]);

async fn planner(state: Snapshot<Job>, cx: NodeContext) -> NodeResult<job::Plan> {
    Ok(job::Plan(cx.dependency::<Model>()?.0(state.failures()).map(String::from).into()))
}

async fn executor(state: Snapshot<Job>, cx: NodeContext) -> NodeResult<job::Records> {
    let step = state.next_step().ok_or("the plan is finished")?.clone();
    let status = cx
        .once("step", async {
            Ok(if step.contains("ferry") { Status::Failed } else { Status::Done })
        })
        .await?;
    Ok(job::Records(Record { step, status }))
}

fn graph(model: Model) -> Result<Graph<Job>, state_core::BuildError> {
    let graph = Graph::builder()
        .node(job::owner::Planner, planner)
        .node("executor", executor)
        .edge(START, "planner")
        .route("planner", ["executor", END], Job::after_plan)
        .route("executor", ["executor", "planner", END], Job::after_step);
    Ok(graph.build()?.provide(model))
}

const SCRIPT: Model = Model(|failures| {
    ["book hotel", if failures == 0 { "book ferry" } else { "book train" }, "send itinerary"]
});

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let state = graph(SCRIPT)?.invoke(()).await?;
    state.records.iter().for_each(|record| println!("{}: {:?}", record.step, record.status));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_new_plan_neither_repeats_nor_erases_a_finished_step() {
        let steps = async |model| {
            Vec::from_iter(
                graph(model).unwrap().invoke(()).await.unwrap().records.into_iter().map(|r| r.step),
            )
        };
        assert_eq!(
            steps(SCRIPT).await,
            ["book hotel", "book ferry", "book train", "send itinerary"]
        );
        let forgetful =
            Model(|failures| if failures == 0 { ["hotel", "ferry", "x"] } else { ["train"; 3] });
        assert_eq!(steps(forgetful).await, ["hotel", "ferry", "train"]);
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
