//! Turns what a client of AG-UI sends, which is all that it has, into the work of one run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::Status;

use super::conversation::{Conversation, id_of, ids_in};
use super::{SEEN, TAG};
use crate::answers::cancelled;
use crate::api_error::{ApiError, Result};
use crate::field_filter::FieldFilter;
use crate::hosted::Hosted;
use crate::messages::in_field;
use crate::request::{Fields, NothingElse, Object, is_same_in_javascript};
use crate::run_request::Work;
use crate::segment::Label;
use crate::thread::Thread;

/// Among how many runs an earlier one of this route is looked for.
pub const LOOK_BACK: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgUiInput {
    pub thread_id: String,
    /// The same id twice is one run, whose events are sent again.
    pub run_id: String,
    /// The conversation as the client has it. What it has added, changed or dropped is the input.
    #[serde(default)]
    pub messages: Vec<Object>,
    /// The state as the client has it. The fields that it has changed are the input.
    pub state: Option<Object>,
    pub resume: Option<Vec<AgUiResume>>,
    /// Those that the page runs itself.
    #[serde(default)]
    pub tools: Value,
    #[serde(default)]
    pub context: Value,
    /// The run's settings.
    pub forwarded_props: Option<Object>,
    #[serde(rename = "parentRunId")]
    _parent_run_id: Option<String>,
    #[serde(rename = "protocolVersion")]
    _protocol_version: Option<String>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgUiResume {
    interrupt_id: String,
    status: Resolution,
    /// As the interrupt's `responseSchema` says.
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

/// The step with which the last run of AG-UI ended.
async fn last_shown(thread: &Thread) -> Result<Option<u64>> {
    let runs = thread.journal.latest_runs(LOOK_BACK).await?;
    let mut segments = runs.iter().flat_map(|run| run.segments().rev());
    let segment = segments.find(|segment| {
        !segment.steps().is_empty() && Label::of(segment.label()).tags.iter().any(|tag| tag == TAG)
    });
    Ok(segment.map(|segment| segment.steps().end - 1))
}

impl AgUiInput {
    /// By the ids of their questions. It is empty unless the run resumes.
    pub fn answers(&self) -> Result<Object> {
        let mut answers = Object::new();
        for AgUiResume { interrupt_id: id, status, payload, .. } in self.resume.iter().flatten() {
            let answer = match status {
                Resolution::Resolved => payload.clone(),
                Resolution::Cancelled => cancelled(),
            };
            if answers.insert(id.clone(), answer).is_some() {
                return Err(ApiError::invalid(format!("the interrupt {id:?} is answered twice")));
            }
        }
        Ok(answers)
    }

    /// What the client has under [`SEEN`], if it has had a snapshot of this thread.
    pub fn seen(&self) -> Option<Option<u64>> {
        let in_state = self.state.as_ref().and_then(|state| state.get(SEEN));
        let seen = in_state.or_else(|| {
            self.messages.iter().find_map(|message| message.get("metadata")?.get(SEEN))
        })?;
        let (thread, step) = <(String, Option<u64>)>::deserialize(seen).ok()?;
        (thread == self.thread_id).then_some(step)
    }

    pub async fn work(&self, thread: &Thread, graph: &Hosted) -> Result<Work> {
        let (stored, answers) = (thread.view_as(graph, None).await?, self.answers()?);
        let seen = match self.seen() {
            Some(step) => step,
            None => last_shown(thread).await?,
        };
        let earlier = match seen {
            Some(_) if seen != thread.last_step() => thread.view_as(graph, seen).await?,
            _ => None,
        };
        let shown = if seen == thread.last_step() { &stored } else { &earlier };
        let [stored, shown] = [&stored, shown].map(|view| view.as_ref().map(|view| &view.state));
        let filter = thread.filter_of(graph).await?;
        let mut input = self.changed_fields(graph, &filter, stored, shown)?;
        match filter.conversation() {
            Some(field) => {
                let conversation = Conversation {
                    thread,
                    field,
                    stored: in_field(stored, field),
                    shown: in_field(shown, field),
                };
                let writes = self.changed_messages(&conversation, !answers.is_empty()).await?;
                input.0.extend((!writes.is_empty()).then(|| (field.into(), json!(writes))));
            }
            None if self.messages.is_empty() => {}
            None => {
                return Err(ApiError::invalid(format!(
                    "the graph {:?} shows clients no field for `messages`; send its input as `state`",
                    graph.name
                )));
            }
        }
        let is_unfinished = thread.info.as_ref().is_some_and(|info| info.status != Status::Done);
        match (input.0.first(), answers.is_empty()) {
            (None, true) if is_unfinished => Ok(Work::GoOn),
            (_, true) => Ok(Work::Input(graph.writes_on(&input, stored)?)),
            (None, false) => Ok(Work::Answers(answers)),
            (Some((field, _)), false) => Err(ApiError::invalid(format!(
                "a run that resumes cannot also change `{field}`; send that in a run of its own"
            ))),
        }
    }

    async fn changed_messages(
        &self,
        conversation: &Conversation<'_>,
        resumes: bool,
    ) -> Result<Vec<Value>> {
        // The first two roles are only for the page to draw. With a resume, CopilotKit notes the answer as the call's result.
        let is_for_page = |message: &Value| {
            message["role"] == "reasoning"
                || message["role"] == "activity"
                || resumes && message["role"] == "tool"
        };
        let sent = Vec::from_iter(
            self.messages
                .iter()
                .map(|message| json!(message))
                .filter(|message| !is_for_page(message)),
        );
        let changes = conversation.changes(&sent).await?;
        // A page that has just been opened has dropped nothing.
        let has_seen_any = self.seen().is_some()
            || sent
                .first()
                .is_some_and(|first| ids_in(conversation.shown).any(|id| id == id_of(first)));
        let removals = if has_seen_any && !resumes && !sent.is_empty() {
            conversation.removals(&sent)?
        } else {
            Vec::new()
        };
        Ok([removals, changes].concat())
    }

    /// A field that the client has left as it was shown is no write, though the thread has moved on.
    fn changed_fields(
        &self,
        graph: &Hosted,
        filter: &FieldFilter,
        stored: Option<&Object>,
        shown: Option<&Object>,
    ) -> Result<Fields> {
        let has = |values: &Object, name: &str, value| {
            values.get(name).is_some_and(|known| is_same_in_javascript(known, value))
        };
        let defaults = filter.values(&graph.typed.defaults());
        let now = stored.map_or_else(|| defaults.clone(), |state| filter.values(state));
        let differing = Vec::from_iter(
            self.state
                .iter()
                .flatten()
                .filter(|(name, value)| *name != SEEN && !has(&now, name, value)),
        );
        let shown = shown.map_or_else(|| now.clone(), |state| filter.values(state));
        let mut changed = Fields::default();
        for (name, value) in differing.into_iter().filter(|(name, value)| !has(&shown, name, value))
        {
            // A page that has just been opened has the defaults, and no snapshot.
            let may_be_new_page = self.seen().is_none() && has(&defaults, name, value);
            let gathers = graph.outline.field(name).is_some_and(|field| !field.merge.replaces());
            if stored.is_some() && gathers {
                return Err(ApiError::invalid(format!(
                    "`{name}` gathers its writes, so `state` cannot replace it; send it as the last snapshot had it, or leave it out"
                )));
            } else if may_be_new_page || shown.get(name) != now.get(name) {
                return Err(ApiError::conflict(format!(
                    "someone else has written `{name}` since this page's last snapshot; leave it out, or read it from `/threads/ID/state`"
                )));
            }
            changed.0.push((name.clone(), value.clone()));
        }
        Ok(changed)
    }
}
