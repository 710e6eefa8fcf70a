//! Each command on the rows that it may find. A test of the runner reaches many of these only in a race.

mod holder;
mod segments;
mod sender;
mod worker;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::thread_runs::Last;
use super::*;
use crate::error::Error;

const NOW: u64 = 1_000;

fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn queued(id: u64) -> Run {
    Run { graph: Some("shop".into()), ..Run::new("t", id, 100) }
}

/// It has the id 7, and has committed two steps.
fn begun(state: RunState) -> Run {
    Run { steps: 0..2, ..queued(7) }.enter(state, 200)
}

fn running() -> Run {
    begun(RunState::RUNNING)
}

fn direct(run: Run) -> Run {
    Run { graph: None, ..run }
}

fn engine() -> Execution {
    Execution { queue: "engine".into(), graph: ("shop".into(), 1), heartbeat_timeout: None }
}

fn paused(deadline: Option<u64>) -> RunState {
    RunState::Paused { pause: None, deadline, refusal: None }
}

fn asleep() -> RunState {
    let pause = parse(json!({ "next": [], "questions": [], "wakes_at": 5_000 }));
    RunState::Paused { pause, deadline: None, refusal: None }
}

fn broken() -> Error {
    Error::Invalid("it broke".into())
}

fn request() -> Request {
    parse(json!({ "writes": [], "rules": {}, "terms": {} }))
}

fn schedule(pattern: &str, zone: &str) -> Schedule {
    parse(json!({
        "thread": "t", "name": "daily", "graph": "reports", "pattern": pattern, "zone": zone,
        "next_at": NOW, "request": request(),
    }))
}

/// A thread that is due, and whose last request was for the graph `last`.
fn thread(current: impl Into<Option<Run>>) -> ThreadRuns {
    ThreadRuns {
        current: current.into(),
        last: Some(Last { id: 7, graph: "last".into(), caller: None }),
        due: Some(NOW),
        standing: Standing { next_step: 2, ..Standing::default() },
        ..ThreadRuns::default()
    }
}

fn reply<C: Command>(command: &C, runs: &ThreadRuns) -> Result<C::Reply, Error> {
    command.apply(runs, &mut Changes::default(), NOW)
}

/// What the command rests on and writes, in words.
fn changes(command: &impl Command, runs: &ThreadRuns) -> String {
    let mut changes = Changes::default();
    command.apply(runs, &mut changes, NOW).map(drop).unwrap();
    let conditions = changes.rests_on.iter().map(|entry| format!("if {entry:?}"));
    let writes = changes.writes.iter().filter_map(|write| {
        Some(match write {
            Write::Run(run) => run.state.status().to_string(),
            Write::Wake { graph, .. } => format!("wake {graph}"),
            Write::Cancel(request, _) => format!("order {}", json!(request)),
            Write::DropCancel(request) => format!("drop {}", json!(request)),
            Write::Answer(_) => "answer".into(),
            Write::Approvals(_, given) => format!("{} approvals", given.len()),
            Write::Unclaim => "unclaim".into(),
            Write::Claim { claim, check_at, .. } => {
                let claim = json!(claim);
                let (id, tries, step) = (&claim["id"], &claim["tries"], &claim["step"]);
                format!("claim {id} for try {tries} of step {step} until {check_at}")
            }
            _ => return None,
        })
    });
    Vec::from_iter(conditions.chain(writes)).join(", ").replace('"', "")
}
