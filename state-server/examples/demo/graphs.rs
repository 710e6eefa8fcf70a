//! The graphs that the demo hosts.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Delta, Ticket, Tool};
use state_core::prelude::*;
use state_core::{BuildError, GatePolicy, Role};
use state_server::Server;

#[path = "../../../state-agent/examples/coder/graph.rs"]
mod coder;
#[path = "../../../state-agent/examples/coder/script.rs"]
mod coder_script;
#[path = "../../../state-agent/examples/research/graph.rs"]
mod research;
#[path = "../../../state-agent/examples/research/script.rs"]
mod research_script;

pub fn host(server: Server) -> Result<Server, BuildError> {
    Ok(server
        .graph("echo", echo()?)
        .graph("slow", slow()?)
        .graph("refund", refund()?)
        .graph("release_gate", release_gate()?)
        .graph("agent", agent()?)
        .graph("coder", coder::graph(coder_script::model(), coder_script::model())?)
        .graph("research", research::graph(research_script::model(), research_script::search())?))
}

#[derive(State, Clone, Default)]
pub struct Chat {
    #[reducer(messages)]
    pub messages: Vec<Message>,
}

fn last_words(messages: &[Message]) -> &str {
    messages.iter().rfind(|message| message.role == Role::User).map_or("", |message| &message.text)
}

/// It takes its time over a message with the word "slowly", so that there is a run to stop.
fn echo() -> Result<Graph<Chat>, BuildError> {
    let reply = async |state: Snapshot<Chat>, cx: NodeContext| {
        let (text, id) =
            (format!("you said: {}", last_words(&state.messages)), cx.idempotency_key("reply"));
        for word in text.split_inclusive(' ') {
            let mut delta = Delta::default();
            (delta.message_id, delta.text) = (id.clone(), word.into());
            cx.emit(delta).await?;
            if text.contains("slowly") {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(chat::Messages(Message::assistant(text).with_id(id)))
    };
    Graph::builder().node("reply", reply).edge(START, "reply").edge("reply", END).build()
}

#[derive(State, Clone, Default)]
pub struct Slow {
    #[state(overwrite)]
    n: i64,
    #[reducer(append)]
    log: Vec<String>,
}

fn slow() -> Result<Graph<Slow>, BuildError> {
    let tick = async |state: Snapshot<Slow>, _| {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let n = state.n.checked_add(1).ok_or("`n` is as large as it can be")?;
        Ok((slow::N(n), slow::Log(format!("tick {n}"))))
    };
    Graph::builder()
        .node("tick", tick)
        .edge(START, "tick")
        .route("tick", ["tick", END], |state: &Slow| if state.n % 10 == 0 { END } else { "tick" })
        .build()
}

#[derive(State, Clone, Default)]
pub struct Refund {
    amount: u64,
    #[owner("gate")]
    outcome: Option<String>,
}

fn refund() -> Result<Graph<Refund>, BuildError> {
    let gate = async |seen: Reads<refund::Amount>, cx: NodeContext| {
        // Anybody may approve any amount here, so no edit gets around a rule.
        let policy = GatePolicy::new().with_schema().check_edit(|_| Ok(()));
        Ok(refund::Outcome(Some(match cx.approve_with("refund", *seen.amount(), policy).await? {
            Ok(approved) => {
                cx.redeem(approved, async |amount, _| Ok(format!("paid {amount}"))).await?
            }
            Err(_) => "rejected".into(),
        })))
    };
    Graph::builder()
        .node_reading(refund::owner::Gate, gate)
        .edge(START, "gate")
        .edge("gate", END)
        .build()
}

/// The release's files come as input, since a server must not read the paths that clients name.
#[derive(State, Clone, Default)]
pub struct Release {
    #[owner(START)]
    tests: String,
    #[owner(START)]
    metrics: String,
    #[owner(START)]
    changelog: String,
    #[reducer(reports("tests", "metrics", "changelog"))]
    findings: Reports<Verdict>,
    #[owner("writer")]
    decision: Option<Verdict>,
}

/// In order of severity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ship,
    Hold,
    RollBack,
}

fn release_gate() -> Result<Graph<Release>, BuildError> {
    let judge = |text: &str, alarm: &str, verdict| {
        let is_alarming = text.to_lowercase().contains(alarm);
        Ok(release::Findings(if is_alarming { verdict } else { Verdict::Ship }))
    };
    let writer = async |seen: Reads<release::Findings>, _| {
        Ok(release::Decision(
            seen.findings().complete()?.into_iter().map(|(_, verdict)| *verdict).max(),
        ))
    };
    let reviewers = ["tests", "metrics", "changelog"];
    let graph = reviewers
        .into_iter()
        .fold(Graph::<Release>::builder(), |graph, name| graph.edge(START, name));
    graph
        .node(
            "tests",
            move |state, _| async move { judge(&state.tests, "fail", Verdict::RollBack) },
        )
        .node(
            "metrics",
            move |state, _| async move { judge(&state.metrics, "slower", Verdict::Hold) },
        )
        .node("changelog", move |state, _| async move {
            judge(&state.changelog, "breaking", Verdict::Hold)
        })
        .node_reading(release::owner::Writer, writer)
        .join(reviewers, "writer")
        .edge("writer", END)
        .build()
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Payment {
    amount: u64,
}

/// It proposes to refund the first number that it is told, and says what came of that. It calls a tool of the
/// page if it is told that tool's name.
fn agent() -> Result<Graph<Chat>, BuildError> {
    let model = Scripted::new(|request| {
        let amount = last_words(&request.messages)
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|word| word.parse::<u64>().ok());
        let of_page = request
            .tools
            .iter()
            .find(|tool| tool.name != "refund" && tool.name == last_words(&request.messages));
        Ok(match (request.messages.last().filter(|last| last.role == Role::Tool), amount) {
            (Some(result), _) => {
                Message::assistant(format!("Here is what happened: {}", result.text))
            }
            (None, Some(amount)) => call("refund", json!({ "amount": amount })),
            (None, None) => of_page
                .map_or(Message::assistant("Tell me how much to refund."), |tool| {
                    call(&tool.name, json!({}))
                }),
        })
    });
    let pay = async |ticket: Ticket<Payment>, _| Ok(format!("paid {}", ticket.amount));
    Agent::<chat::Messages>::new(model)
        .tool(Tool::gated("refund", "Pays an amount back.", pay))
        .build()
}
