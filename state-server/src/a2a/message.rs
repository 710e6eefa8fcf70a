//! A message from another agent, which begins a task or answers one.

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Envelope, Segment};

use super::rpc::{Code, RpcError};
use super::task::Task;
use crate::access::identity::Action;
use crate::api_error::ApiError;
use crate::app::Caller;
use crate::hosted::Hosted;
use crate::ids;
use crate::request::{Fields, Object};
use crate::run_request::{RunRequest, Work, tags_of};

/// An envelope is stored with each run, and its trace id is logged.
const MAX_ENVELOPE_BYTES: usize = 4 << 10;

#[derive(Deserialize)]
pub struct Sent {
    message: SentMessage,
    #[serde(default)]
    pub configuration: Configuration,
    #[serde(default)]
    metadata: Object,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    pub return_immediately: bool,
    task_push_notification_config: Option<Value>,
}

/// Protobuf's JSON has an empty string for an id that is not given.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SentMessage {
    message_id: String,
    #[serde(default)]
    context_id: String,
    #[serde(default)]
    task_id: String,
    parts: Vec<Object>,
}

impl Sent {
    /// The same message again yields the same task, and the segment that it began.
    pub async fn deliver(
        &self,
        caller: &Caller,
        graph: &Hosted,
        headers: &HeaderMap,
    ) -> Result<(Task, Segment), RpcError> {
        if self.configuration.task_push_notification_config.is_some() {
            return Err(Code::NoPushNotifications.error("this server sends no push notifications"));
        } else if self.message.message_id.is_empty() || self.message.parts.is_empty() {
            return Err(
                Code::InvalidParams.error("a message needs a `messageId`, and at least one part")
            );
        }
        match self.message.task_id.is_empty() {
            true => self.begin(caller, graph, headers).await,
            false => self.answer(caller, graph).await,
        }
    }

    async fn begin(
        &self,
        caller: &Caller,
        graph: &Hosted,
        headers: &HeaderMap,
    ) -> Result<(Task, Segment), RpcError> {
        let mut run_request = RunRequest::new(graph, Some(&self.input(graph)?), None)?;
        run_request.envelope = self.envelope(headers)?;
        self.key(&mut run_request, caller);
        let context = match &*self.message.context_id {
            "" => ids::derived(&json!([
                "a2a",
                graph.name,
                caller.identity.name,
                self.message.message_id
            ])),
            given => given.into(),
        };
        let mut thread = caller.look_up(&context).await?;
        thread.create(&tags_of(graph), false).await?;
        thread.permit_with(Action::Read, graph).await?;
        let segment = thread.start(&run_request).await?;
        Ok((Task { thread, run: segment.run.clone() }, segment))
    }

    async fn answer(&self, caller: &Caller, graph: &Hosted) -> Result<(Task, Segment), RpcError> {
        let mut task = Task::open(caller, graph, &self.message.task_id).await?;
        if !["", &task.thread.id].contains(&&*self.message.context_id) {
            return Err(Code::InvalidParams.error("the `contextId` is not that of the task"));
        }
        let (text, mut data) = self.content()?;
        let given = match (text, data.pop()) {
            (Some(text), None) => text.into(),
            (None, Some(only)) if data.is_empty() => only.clone(),
            _ => {
                return Err(
                    Code::InvalidParams.error("an answer is either text or one part of data")
                );
            }
        };
        let mut run_request =
            RunRequest::new(graph, None, Some(given).filter(|given| *given != json!({})))?;
        self.key(&mut run_request, caller);
        let segment = match task.thread.repeated(&run_request).await? {
            Some(segment) => segment,
            None => {
                // The request would otherwise go to whichever run the thread has by now.
                let current =
                    task.thread.run_queue.current.as_ref().filter(|run| run.id == task.run.id);
                if task.has_ended() || !current.is_some_and(|run| run.is_stopped()) {
                    return Err(Code::Unsupported.error(
                        "the task waits for no input; to begin another, leave out the `taskId`",
                    ));
                } else if matches!(run_request.work, Work::GoOn)
                    && !task.segment()?.questions().is_empty()
                {
                    return Err(Code::InvalidParams
                        .error("the message answers none of the task's interrupts"));
                }
                task.thread.start(&run_request).await?
            }
        };
        task.run = segment.run.clone();
        Ok((task, segment))
    }

    /// A retry has less budget left than the first try had, so the envelope is no part of the request.
    fn key(&self, run_request: &mut RunRequest<'_>, caller: &Caller) {
        let SentMessage { message_id, task_id, parts, .. } = &self.message;
        let key = format!("a2a {}", ids::derived(&json!(message_id)));
        run_request.keyed(Some(key), || json!([caller.identity.name, task_id, parts]));
    }

    fn content(&self) -> Result<(Option<String>, Vec<&Value>), RpcError> {
        let (mut texts, mut data) = (Vec::new(), Vec::new());
        for part in &self.message.parts {
            match (part.get("text"), part.get("data")) {
                (Some(Value::String(text)), None) => texts.push(&**text),
                (None, Some(value)) => data.push(value),
                _ => {
                    return Err(Code::ContentType
                        .error("each part must have `text` or `data`; files are not taken"));
                }
            }
        }
        Ok(((!texts.is_empty()).then(|| texts.join("\n")), data))
    }

    fn input(&self, graph: &Hosted) -> Result<Fields, RpcError> {
        let ((text, data), mut input) = (self.content()?, Fields::default());
        for fields in data {
            let fields = fields.as_object().ok_or_else(|| {
                ApiError::invalid("a part's `data` must be an object with fields of the state")
            })?;
            input.0.extend(fields.clone());
        }
        if let Some(text) = text {
            let no_field = || {
                Code::ContentType.error(format!(
                    "the graph {:?} has no conversation; send its input as `data`",
                    graph.name
                ))
            };
            let field = graph.outline.conversation().ok_or_else(no_field)?;
            input.0.push((field.into(), json!([{ "role": "user", "content": text }])));
        }
        Ok(input)
    }

    fn envelope(&self, headers: &HeaderMap) -> Result<Envelope, ApiError> {
        let refuse = |why: &dyn std::fmt::Display| {
            ApiError::invalid(format!("`{}` was refused: {why}", Envelope::A2A_EXTENSION))
        };
        let mut envelope = match self.metadata.get(Envelope::A2A_EXTENSION) {
            Some(sent) if sent.to_string().len() > MAX_ENVELOPE_BYTES => {
                return Err(refuse(&format_args!("it may have {MAX_ENVELOPE_BYTES} bytes")));
            }
            Some(sent) => Envelope::deserialize(sent).map_err(|why| refuse(&why))?,
            None => Envelope::default(),
        };
        let header = headers.get("traceparent").and_then(|header| header.to_str().ok());
        envelope.traceparent = envelope.traceparent.or(header.map(String::from));
        Ok(envelope)
    }
}
