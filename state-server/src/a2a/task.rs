//! A run as A2A knows it. A task is a whole run, through its pauses, and its context is the thread.

use serde_json::{Value, json};
use state_core::{
    Envelope, Error, Question, Role, RunInfo, RunStatus, Segment, SegmentStatus, View,
};

use super::rpc::{Code, RpcError};
use crate::access::identity::Action;
use crate::api_error::{ApiError, if_found};
use crate::app::Caller;
use crate::hosted::Hosted;
use crate::segment::Interrupt;
use crate::thread::Thread;
use crate::{ids, messages};

/// The id of a task's one artifact.
pub const ANSWER: &str = "answer";

pub const WORKING: &str = "TASK_STATE_WORKING";

pub struct Task {
    pub thread: Thread,
    pub run: RunInfo,
}

impl Task {
    pub async fn open(caller: &Caller, graph: &Hosted, id: &str) -> Result<Self, RpcError> {
        let missing = || Code::NoSuchTask.error(format!("there is no task {id:.120?}"));
        let (run, context) = id.split_once(':').ok_or_else(missing)?;
        let (run, thread) = (
            run.parse().map_err(|_| missing())?,
            caller.look_up(context).await.map_err(RpcError::from)?,
        );
        if !thread.exists() {
            return Err(missing());
        }
        thread.permit(Action::Read).await?;
        let run = if_found(thread.journal.run_handle(run).info().await)?;
        let run = run.filter(|run| run.graph.as_ref() == Some(&graph.name)).ok_or_else(missing)?;
        Ok(Self { thread, run })
    }

    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.run = self.thread.journal.run_handle(self.run.id).info().await?;
        Ok(())
    }

    pub fn id(&self) -> String {
        format!("{}:{}", self.run.id, self.thread.id)
    }

    /// A run that has failed can be resumed, but not over A2A.
    pub fn has_ended(&self) -> bool {
        !matches!(self.run.status, RunStatus::Queued | RunStatus::Running | RunStatus::Paused)
    }

    pub fn segment(&self) -> Result<Segment, ApiError> {
        self.run.segments().next_back().ok_or_else(|| ApiError::missing("such task any more"))
    }

    pub fn in_state(&self, state: &str) -> Value {
        json!({ "id": self.id(), "contextId": self.thread.id, "status": { "state": state, "timestamp": ids::time(self.run.updated_at) } })
    }

    /// As it stands, with what it has spent so far, and its artifact once it is done.
    pub async fn describe(&self) -> Result<Value, ApiError> {
        let segment = self.segment()?;
        if self.run.status == RunStatus::Queued {
            return Ok(self.in_state("TASK_STATE_SUBMITTED"));
        }
        let view = self.view().await?;
        let filter = self.thread.graph_filter(Some(&self.run)).await?;
        let filter = filter.for_thread(&self.thread.journal).await?;
        let (state, said) = match self.run.status {
            RunStatus::Done if filter.withholds_conversation() => (
                "TASK_STATE_COMPLETED",
                vec![
                    json!({ "text": "The answer is withheld, since it may hold a secret. The server can `reveal` its conversation." }),
                ],
            ),
            RunStatus::Done => ("TASK_STATE_COMPLETED", Vec::new()),
            RunStatus::Cancelled => ("TASK_STATE_CANCELED", Vec::new()),
            RunStatus::Failed | RunStatus::SetAside => {
                let why = self
                    .run
                    .error
                    .as_ref()
                    .map(|error| filter.failure(&error.kind(), &error.to_string()));
                ("TASK_STATE_FAILED", Vec::from_iter(why.map(|why| json!({ "text": why }))))
            }
            _ => match self.waits_for(&segment).await? {
                Some(questions) => {
                    let screened = questions
                        .into_iter()
                        .map(|question| filter.screen(question, &self.thread.caller));
                    ("TASK_STATE_INPUT_REQUIRED", asking(&Vec::from_iter(screened)))
                }
                None => (WORKING, Vec::new()),
            },
        };
        let mut task = self.in_state(state);
        if !said.is_empty() {
            let id = ids::derived(&json!([ids::of_segment(&segment), said]));
            task["status"]["message"] = json!({ "messageId": id, "role": "ROLE_AGENT", "parts": said, "taskId": task["id"], "contextId": task["contextId"] });
        }
        let Some(view) = view else { return Ok(task) };
        let spent = view.spent.iter().map(|(_, unit, _)| (unit, view.spent.total(unit)));
        task["metadata"] = json!({ Envelope::A2A_EXTENSION: { "spent": Value::from_iter(spent) } });
        if self.run.status == RunStatus::Done {
            let mut values = filter.values(&view.state);
            let conversation =
                filter.conversation().inspect(|field| _ = values.remove(filter.json_name(field)));
            let answer =
                conversation.and_then(|field| answer_in(view.state.get(field)?.as_array()?));
            let data = (!values.is_empty()).then(|| json!({ "data": values }));
            let parts =
                Vec::from_iter(answer.map(|text| json!({ "text": text })).into_iter().chain(data));
            task["artifacts"] = Value::from_iter(
                (!parts.is_empty()).then(|| json!({ "artifactId": ANSWER, "parts": parts })),
            );
        }
        Ok(task)
    }

    /// The open questions, if it waits for a person. At a breakpoint there are none.
    async fn waits_for(&self, segment: &Segment) -> Result<Option<Vec<Question>>, Error> {
        let mut open = Vec::new();
        for id in segment.questions() {
            open.extend(self.thread.journal.question(id).await?.filter(Question::is_pending));
        }
        let is_answered = open.is_empty() && !segment.questions().is_empty();
        Ok((segment.status() == SegmentStatus::Paused && !is_answered).then_some(open))
    }

    /// The thread as this run has left it, with the charges of a step that is still open.
    async fn view(&self) -> Result<Option<View>, ApiError> {
        let Some(last) = self.run.steps.clone().next_back() else { return Ok(None) };
        let Some(graph) =
            self.run.graph.as_ref().and_then(|name| self.thread.caller.app.graphs.get(name))
        else {
            return Ok(None);
        };
        match self.thread.view_as(graph, None).await? {
            Some(latest) if latest.step == last || !self.has_ended() => Ok(Some(latest)),
            _ => self.thread.view_as(graph, Some(last)).await,
        }
    }
}

fn asking(questions: &[Question]) -> Vec<Value> {
    let text = match questions {
        [] => "The task is at a breakpoint. To go on, send it the data {}.".into(),
        [only] if only.expects.is_some() => only.payload.as_str().unwrap_or(&only.key).to_owned(),
        _ => format!(
            "The task waits for its interrupts. Send it data in the shape {}.",
            crate::answers::SHAPE
        ),
    };
    vec![json!({ "text": text }), json!({ "data": { "interrupts": Interrupt::all(questions) } })]
}

/// The last words of the assistant since the user spoke.
fn answer_in(conversation: &[Value]) -> Option<String> {
    let since_asked = conversation
        .iter()
        .rev()
        .filter_map(messages::stored)
        .take_while(|message| message.role != Role::User);
    since_asked
        .filter(|message| message.role == Role::Assistant)
        .map(|message| message.text)
        .find(|text| !text.is_empty())
}
