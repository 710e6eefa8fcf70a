//! The one route of AG-UI.

mod conversation;
mod stream;

use axum::extract::Path;
use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Merge, START};

use self::conversation::Conversation;
use self::stream::AgUiStream;
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result, if_found};
use crate::app::Caller;
use crate::follow::{Follower, Watcher};
use crate::hosted::Hosted;
use crate::request::{Body, Fields, NothingElse, Object, is_same_in_javascript};
use crate::routes::signature::Events;
use crate::routes::table::{Route, Table};
use crate::run_request::{RunRequest, Work, tags_of};
use crate::segment::Label;
use crate::stream::respond;
use crate::thread::Thread;

/// Marks the runs that came by this route.
const TAG: &str = "ag-ui";

/// Among how many runs the last of those is looked for.
const LOOK_BACK: usize = 16;

pub fn add(table: &mut Table) {
    table
        .add(Route::new(Method::POST, "/ag-ui/{graph}", "Runs a graph for a client of AG-UI"), run);
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgUiInput {
    thread_id: String,
    /// The same id twice is one run, whose events are sent again.
    run_id: String,
    /// The conversation as the client has it. Those that are new or changed are the input.
    #[serde(default)]
    messages: Vec<Object>,
    /// The state as the client has it. The fields that it has changed are the input.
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
) -> Result<Events> {
    let (place, graph) = (caller.admit_stream()?, caller.app.graph(&graph)?);
    let (mut thread, mut run_request) =
        (caller.look_up(&sent.thread_id).await?, RunRequest::new(graph, None, None)?);
    thread.create(&tags_of(graph), false).await?;
    thread.permit_with(Action::Read, graph).await?;
    run_request.keyed(Some(format!("ag-ui {}", sent.run_id)), || {
        json!([caller.identity.name, sent.messages, sent.state, sent.resume])
    });
    let segment = match thread.repeated(&run_request).await? {
        Some(segment) => segment,
        None => {
            (run_request.work, run_request.label.tags) =
                (sent.work(&thread, graph).await?, vec![TAG.into()]);
            thread.start(&run_request).await?
        }
    };
    let follower = Follower::new(Watcher::new(&thread, segment), graph.filter.clone(), true, false);
    Ok(respond(AgUiStream::new(follower, sent.thread_id, sent.run_id), place, &thread.id))
}

/// The state as the last run of AG-UI left it, which is what its client has changed.
async fn last_shown(thread: &Thread, graph: &Hosted) -> Result<Option<Object>> {
    let runs = thread.journal.latest_runs(LOOK_BACK).await?;
    let mut segments = runs.iter().flat_map(|run| run.segments().rev());
    let segment = segments.find(|segment| {
        !segment.steps().is_empty() && Label::of(segment.label()).tags.iter().any(|tag| tag == TAG)
    });
    let Some(segment) = segment else { return Ok(None) };
    state_at(thread, graph, Some(segment.steps().end - 1)).await
}

async fn state_at(thread: &Thread, graph: &Hosted, step: Option<u64>) -> Result<Option<Object>> {
    Ok(if_found(graph.typed.view(thread.journal.id(), step).await)?.map(|(view, _)| view.state))
}

impl AgUiInput {
    async fn work(&self, thread: &Thread, graph: &Hosted) -> Result<Work> {
        let stored = state_at(thread, graph, None).await?;
        let shown = last_shown(thread, graph).await?;
        let mut input = self.changed_fields(graph, stored.as_ref(), shown.as_ref())?;
        match graph.filter.conversation() {
            Some(field) => {
                let [stored, shown] = [&stored, &shown].map(|state| {
                    state
                        .as_ref()
                        .and_then(|state| state.get(field)?.as_array())
                        .map_or(&[][..], Vec::as_slice)
                });
                let may_regenerate = self.resume.as_ref().is_none_or(Vec::is_empty);
                let news = Conversation { thread, field, stored, shown }
                    .writes(&self.messages, may_regenerate)
                    .await?;
                input.0.extend((!news.is_empty()).then(|| (field.into(), json!(news))));
            }
            None if self.messages.is_empty() => {}
            None => {
                return Err(ApiError::invalid(format!(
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
            return Err(ApiError::invalid(format!(
                "a run that resumes cannot also change `{field}`; send that in a run of its own"
            )));
        }
        let mut answers = Object::new();
        for AgUiResume { interrupt_id: id, status, payload, .. } in resume {
            let answer = match status {
                Resolution::Resolved => payload.clone(),
                Resolution::Cancelled => {
                    let digest = thread.journal.question(id).await?.map(|question| question.digest);
                    json!({ "digest": digest, "approve": false, "reason": "it was cancelled" })
                }
            };
            if answers.insert(id.clone(), answer).is_some() {
                return Err(ApiError::invalid(format!("the interrupt {id:?} is answered twice")));
            }
        }
        Ok(Work::Answers(answers))
    }

    /// A field that the client has left as it was shown is no write, though the thread has moved on.
    fn changed_fields(
        &self,
        graph: &Hosted,
        stored: Option<&Object>,
        shown: Option<&Object>,
    ) -> Result<Fields> {
        let has = |values: &Object, name: &str, value| {
            values.get(name).is_some_and(|known| is_same_in_javascript(known, value))
        };
        let now = graph.filter.values(stored.unwrap_or(&graph.typed.defaults()));
        let differing = Vec::from_iter(
            self.state.iter().flatten().filter(|(name, value)| !has(&now, name, value)),
        );
        let shown = shown.map_or_else(|| now.clone(), |state| graph.filter.values(state));
        let mut changed = Fields::default();
        for (name, value) in differing.into_iter().filter(|(name, value)| !has(&shown, name, value))
        {
            let merge = graph.outline.field(name).map_or(Merge::Plain, |field| field.merge);
            if stored.is_some()
                && !matches!(
                    merge,
                    Merge::Plain | Merge::Overwrite | Merge::Owned | Merge::LastWriteWins
                )
            {
                return Err(ApiError::invalid(format!(
                    "`{name}` gathers its writes, so `state` cannot replace it; send it as the last snapshot had it, or leave it out"
                )));
            } else if shown.get(name) != now.get(name) {
                return Err(ApiError::conflict(format!(
                    "someone else has written `{name}` since the last snapshot; run with no change to get the state"
                )));
            }
            changed.0.push((name.clone(), value.clone()));
        }
        Ok(changed)
    }
}
