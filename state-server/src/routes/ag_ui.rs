//! The one route of AG-UI.

use std::collections::HashSet;

use axum::extract::Path;
use axum::http::Method;
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::__private::served;
use state_core::{Merge, START};

use super::table::{Route, Table};
use crate::app::Caller;
use crate::follow::Follower;
use crate::hosted::Hosted;
use crate::identity::Action;
use crate::order::{Order, Work, tags_of};
use crate::refusal::{Refusal, Result, if_found};
use crate::request::{Body, Fields, NothingElse, Object};
use crate::stream;
use crate::stream::ag_ui::AgUiStream;
use crate::thread::Thread;

pub fn add(table: &mut Table) {
    table.add(
        Route::new(Method::POST, "/ag-ui/{graph}", "Runs a graph for a client of AG-UI")
            .takes::<AgUiInput>()
            .streams(),
        run,
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgUiInput {
    thread_id: String,
    /// The same id twice is one run, whose events are sent again.
    run_id: String,
    /// The conversation as the client has it. Those that the thread lacks are the input.
    #[serde(default)]
    messages: Vec<Object>,
    /// The state as the client has it. The fields that differ from the thread's are the input.
    state: Option<Object>,
    resume: Option<Vec<AgUiResume>>,
    #[serde(rename = "parentRunId")]
    _parent_run_id: Option<String>,
    #[serde(rename = "protocolVersion")]
    _protocol_version: Option<String>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgUiResume {
    interrupt_id: String,
    status: Resolution,
    /// `{"digest": D, "approve": true}`, or with `false`, an `edit` or a `value`.
    #[serde(default)]
    payload: Value,
    #[serde(flatten, skip_serializing)]
    _rest: NothingElse,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Resolution {
    Resolved,
    /// It rejects a call.
    Cancelled,
}

async fn run(
    caller: Caller,
    Path(graph): Path<String>,
    Body(sent): Body<AgUiInput>,
) -> Result<Response> {
    let (place, graph) = (caller.app.admit_stream()?, caller.app.graph(&graph)?);
    let (mut thread, mut order) =
        (caller.look_up(&sent.thread_id).await?, Order::new(graph, None, None)?);
    thread.create(&tags_of(graph), false).await?;
    thread.permit_with(Action::Read, graph).await?;
    order.keyed(Some(format!("ag-ui {}", sent.run_id)), || {
        json!([caller.identity.name, sent.messages, sent.state, sent.resume])
    });
    let leg = match thread.repeated(&order).await? {
        Some(leg) => leg,
        None => {
            order.work = sent.work(&thread, graph).await?;
            thread.start(&order).await?
        }
    };
    let follower = Follower::new(&thread.journal, leg, graph.lens.clone(), true, false);
    Ok(stream::respond(AgUiStream::new(follower, sent.thread_id, sent.run_id), place))
}

impl AgUiInput {
    async fn work(&self, thread: &Thread, graph: &Hosted) -> Result<Work> {
        let stored = if_found(thread.journal.view(None).await)?.map(|view| view.state);
        let mut input = self.changed_fields(graph, stored.as_ref())?;
        match graph.lens.conversation() {
            Some(field) => {
                let known = stored.as_ref().and_then(|state| state.get(field)?.as_array());
                let news = self.new_messages(known.map_or(&[], Vec::as_slice));
                input.0.extend((!news.is_empty()).then(|| (field.into(), json!(news))));
            }
            None if self.messages.is_empty() => {}
            None => {
                return Err(Refusal::invalid(format!(
                    "the graph {:?} has no field for `messages`; send its input as `state`",
                    graph.name
                )));
            }
        }
        let Some(resume) = self.resume.as_ref().filter(|resume| !resume.is_empty()) else {
            let goes_on = input.0.is_empty()
                && thread.info.as_ref().is_some_and(|info| info.status != state_core::Status::Done);
            return Ok(if goes_on {
                Work::GoOn
            } else {
                Work::Input(graph.writes(&input, START)?)
            });
        };
        if let Some((field, _)) = input.0.first() {
            return Err(Refusal::invalid(format!(
                "a run that resumes cannot also change `{field}`; send that in a run of its own"
            )));
        }
        let mut answers = Object::new();
        for AgUiResume { interrupt_id: id, status, payload, .. } in resume {
            let answer = match status {
                Resolution::Resolved => payload.clone(),
                Resolution::Cancelled => {
                    let digest = served::question(&thread.journal, id)
                        .await?
                        .map(|question| question.digest);
                    json!({ "digest": digest, "approve": false, "reason": "it was cancelled" })
                }
            };
            if answers.insert(id.clone(), answer).is_some() {
                return Err(Refusal::invalid(format!("the interrupt {id:?} is answered twice")));
            }
        }
        Ok(Work::Answers(answers))
    }

    fn changed_fields(&self, graph: &Hosted, stored: Option<&Object>) -> Result<Fields> {
        let known = graph.lens.values(stored.unwrap_or(&graph.typed.defaults()));
        let changed = self.state.iter().flatten().filter(|(name, value)| {
            !known.get(*name).is_some_and(|known| is_same_in_javascript(known, value))
        });
        let changed = Fields(changed.map(|(name, value)| (name.clone(), value.clone())).collect());
        let gathers = |name: &str| {
            let field = graph.outline.fields.iter().find(|field| field.name == name);
            field.is_some_and(|field| {
                !matches!(
                    field.merge,
                    Merge::Plain | Merge::Overwrite | Merge::Owned | Merge::LastWriteWins
                )
            })
        };
        match changed.0.iter().find(|(name, _)| stored.is_some() && gathers(name)) {
            Some((name, _)) => Err(Refusal::invalid(format!(
                "`{name}` gathers its writes, so `state` cannot replace it; send it as the last snapshot had it, or leave it out"
            ))),
            None => Ok(changed),
        }
    }

    /// Those after the last that the thread has. Earlier ones that it lacks were trimmed from it.
    fn new_messages(&self, stored: &[Value]) -> &[Object] {
        let known =
            HashSet::<&str>::from_iter(stored.iter().filter_map(|message| message["id"].as_str()));
        let is_known = |message: &Object| {
            message.get("id").and_then(Value::as_str).is_some_and(|id| known.contains(id))
        };
        let is_reply = |message: &Object| {
            !stored.is_empty() && message.get("role").is_some_and(|role| role == "assistant")
        };
        let last = self
            .messages
            .iter()
            .rposition(is_known)
            .or_else(|| self.messages.iter().rposition(is_reply));
        &self.messages[last.map_or(0, |last| last + 1)..]
    }
}

/// A client sends back `1.0` as `1`, and rounds a large integer. Neither is a write.
fn is_same_in_javascript(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(a, b)| is_same_in_javascript(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .all(|(key, a)| other.get(key).is_some_and(|b| is_same_in_javascript(a, b)))
        }
        _ => one == other,
    }
}
