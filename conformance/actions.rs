//! Performs a case's actions, and reports each as the corpus does.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use state_core::{Answer, Error, Outcome, Question, Status, StepKind, Thread, Threads};

use crate::case::{Action, Case};
use crate::graph::{Probe, build};
use crate::state::Board;

type Ended = Result<Option<Outcome<Board>>, Error>;

/// One result for each action. `open` is called before each, and the graph is built anew, so
/// that all that carries over is what was stored.
pub async fn run_case(case: &Case, open: impl AsyncFn() -> Result<Threads>) -> Result<Vec<Value>> {
    let (probe, mut results) = (Probe::default(), Vec::new());
    for action in &case.actions {
        let graph = build(case, &probe)?;
        if let (false, Action::Invoke { input, limit }) = (case.checkpointer, action) {
            results.push(summarize(graph.invoke(input.update()).step_limit(*limit).await, &probe)?);
            continue;
        }
        let thread = graph.thread(&open().await?, &case.name);
        if results.is_empty() && thread.info().await.is_ok() {
            thread.delete().await?;
        }
        let ended = perform(&thread, action).await?;
        results.push(report(&thread, ended, &probe).await?);
    }
    Ok(results)
}

/// Reports what the call returned, once the store is seen to say the same. An edit returns no
/// outcome, so there the store alone speaks.
async fn report(thread: &Thread<Board>, ended: Ended, probe: &Probe) -> Result<Value> {
    let (state, status) = (thread.state().await?, thread.info().await?.status);
    let next = thread.view(None).await?.next;
    let asked = Vec::from_iter(thread.questions().await?.into_iter().filter(Question::is_pending));
    match &ended {
        Ok(Some(Outcome::Done(returned))) => ensure!(
            status == Status::Done && json!(returned) == json!(state),
            "the run returned {}, and its thread is {status} with {}",
            json!(returned),
            json!(state)
        ),
        Ok(Some(Outcome::Paused(pause))) => ensure!(
            status == Status::Paused && pause.next == next && pause.questions == asked,
            "the run returned {pause:?}, and its thread is {status} with {next:?} and {asked:?}"
        ),
        Ok(None) | Err(_) => {}
    }
    let mut result = summarize(ended.map(|_| state.clone()), probe)?;
    result["state"] = json!(state);
    if result["outcome"] == "done" && status == Status::Paused {
        let mut next = Vec::from_iter(next.into_iter().map(|task| task.node));
        let mut asked = Vec::from_iter(asked.into_iter().map(|question| question.payload));
        next.sort();
        asked.sort_by_key(|asked| asked["task"].as_str().map(String::from));
        (result["outcome"], result["next"], result["interrupts"]) =
            ("paused".into(), next.into(), asked.into());
    }
    Ok(result)
}

/// The result of a run that did not pause.
pub fn summarize(ended: Result<Board, Error>, probe: &Probe) -> Result<Value> {
    let outcome = match &ended {
        Ok(_) => "done",
        Err(Error::NodeFailed { .. }) => "node_failed",
        Err(Error::Conflict { .. }) => "conflict",
        Err(Error::StepLimit { .. }) => "step_limit",
        Err(error) => bail!("the corpus has no outcome for this: {error}"),
    };
    let mut seen = probe.seen();
    let steps: Vec<_> = std::mem::take(&mut seen.steps).into_values().collect();
    let runs = std::mem::take(&mut seen.runs);
    Ok(
        json!({ "outcome": outcome, "state": ended.ok(), "next": [], "interrupts": [], "steps": steps, "runs": runs }),
    )
}

async fn perform(thread: &Thread<Board>, action: &Action) -> Result<Ended> {
    let run = match action {
        Action::Invoke { input, limit } => thread.run(input.update()).discard().step_limit(*limit),
        Action::Fork { checkpoint, limit } => {
            thread.fork(step_of(thread, *checkpoint).await?).discard().step_limit(*limit)
        }
        Action::Resume { answers, limit } => {
            for question in
                thread.questions().await?.iter().filter(|question| question.is_pending())
            {
                if let Some(&answer) =
                    question.payload["task"].as_str().and_then(|task| answers.get(task))
                {
                    thread
                        .answer(
                            &question.id,
                            &question.digest,
                            Answer::value("conformance", answer),
                        )
                        .await?;
                }
            }
            thread.resume().step_limit(*limit)
        }
        Action::Update { as_node, values, checkpoint } => {
            let mut edit = thread.edit("conformance", as_node, values.update()).discard();
            if let Some(checkpoint) = checkpoint {
                edit = edit.at(step_of(thread, *checkpoint).await?);
            }
            return Ok(edit.await.map(|_| None));
        }
    };
    Ok(run.await.map(Some))
}

/// The corpus does not count the start of a fork as a checkpoint.
async fn step_of(thread: &Thread<Board>, checkpoint: usize) -> Result<u64> {
    let history = thread.history(0, usize::MAX).await?;
    let entry = history.iter().filter(|entry| entry.kind != StepKind::Fork).nth(checkpoint);
    Ok(entry.context("no such checkpoint")?.step)
}
