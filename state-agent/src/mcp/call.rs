//! One call on the wire, until it has a result or wants a person's input.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientRequest, CustomRequest,
    ElicitResult, ErrorCode,
};
use rmcp::service::ServiceError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::address::Client;
use super::connection::Connection;
use super::inbox::Elicitation;
use super::{McpError, lock};
use crate::tool::NO_RESULT;

/// The error with which a server of 2025 says that a person must first open a link.
const LINK_REQUIRED: ErrorCode = ErrorCode(-32042);

/// How long to wait before a server that is still at work is asked again.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) enum Step {
    Done(CallToolResult),
    Wants(Wanted),
}

/// The input that a server wants before it goes on.
#[derive(Serialize, Deserialize)]
pub(super) struct Wanted {
    /// The parameters of each elicitation, under the server's key for it.
    pub requests: BTreeMap<String, Value>,
    pub then: Then,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Then {
    /// The call is sent again with the answers, and with this state of the server's.
    SendAnswers(Option<String>),
    /// The call is sent again as it was, once the person has followed the links.
    Repeat,
    /// The call is still open, and this process holds it.
    Reply,
}

struct OpenCall {
    response: BoxFuture<'static, Result<CallToolResponse, ServiceError>>,
    elicitations: mpsc::UnboundedReceiver<Elicitation>,
    client: Arc<Client>,
    has_ended: bool,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.client.service().has_abandoned.fetch_or(!self.has_ended, Ordering::Relaxed);
    }
}

pub(super) struct HeldCall {
    call: OpenCall,
    reply: oneshot::Sender<ElicitResult>,
}

impl Connection {
    /// `key` finds the call again, if it stays open for a person's input.
    pub async fn send(&self, key: &str, request: CallToolRequestParams) -> Result<Step, McpError> {
        lock(&self.held).retain(|_, held| !held.reply.is_closed());
        let client = self.live_client().await?;
        let (response, elicitations) =
            (respond(client.clone(), request).boxed(), client.service().open_call());
        self.wait(key, OpenCall { response, elicitations, client, has_ended: false }).await
    }

    pub async fn reply(&self, key: &str, answer: ElicitResult) -> Result<Step, McpError> {
        let gone = || self.error(NO_RESULT, &"it no longer waits for the answer");
        let HeldCall { call, reply } = lock(&self.held).remove(key).ok_or_else(gone)?;
        reply.send(answer).map_err(|_| gone())?;
        self.wait(key, call).await
    }

    async fn wait(&self, key: &str, mut call: OpenCall) -> Result<Step, McpError> {
        let response = loop {
            tokio::select! {
                biased;
                response = &mut call.response => break response,
                Some((request, reply)) = call.elicitations.recv() => {
                    lock(&self.held).insert(key.into(), HeldCall { call, reply });
                    return Ok(Step::Wants(Wanted { requests: [(String::new(), request)].into(), then: Then::Reply }));
                }
                () = self.inbox.progress.notified() => {}
                () = sleep(self.patience) => return Err(self.error(NO_RESULT, &self.silence())),
            }
        };
        call.has_ended = matches!(response, Ok(_) | Err(ServiceError::McpError(_)));
        drop(call);
        if self.inbox.is_outdated.load(Ordering::Relaxed) {
            // The model's next turn should see what this call has changed. Its result counts in any case.
            let _ = self.list().await;
        }
        self.step(response)
    }

    fn step(&self, response: Result<CallToolResponse, ServiceError>) -> Result<Step, McpError> {
        match response {
            Ok(CallToolResponse::Complete(result)) => Ok(Step::Done(result)),
            Ok(CallToolResponse::InputRequired(wanted)) => {
                let requests = wanted.input_requests.into_iter().flatten().map(|(key, request)| {
                    let mut request = json!(request);
                    match request["method"] == "elicitation/create" {
                        true => Ok((key, request["params"].take())),
                        false => {
                            Err(self
                                .error("wants what this client does not offer", &request["method"]))
                        }
                    }
                });
                let requests = requests.collect::<Result<_, _>>()?;
                Ok(Step::Wants(Wanted { requests, then: Then::SendAnswers(wanted.request_state) }))
            }
            Ok(_) => Err(self.error(NO_RESULT, &ServiceError::UnexpectedResponse)),
            Err(ServiceError::McpError(refusal)) => {
                let links = refusal.data.as_ref().and_then(|data| data["elicitations"].as_array());
                let links =
                    links.filter(|links| refusal.code == LINK_REQUIRED && !links.is_empty());
                let links =
                    links.ok_or_else(|| self.error("refused the call", &refusal.message))?;
                let requests =
                    links.iter().enumerate().map(|(at, link)| (at.to_string(), link.clone()));
                Ok(Step::Wants(Wanted { requests: requests.collect(), then: Then::Repeat }))
            }
            Err(error) => Err(self.error(NO_RESULT, &error)),
        }
    }
}

async fn respond(
    client: Arc<Client>,
    mut request: CallToolRequestParams,
) -> Result<CallToolResponse, ServiceError> {
    loop {
        match client.peer().call_tool_once(request.clone()).await {
            Ok(CallToolResponse::InputRequired(wanted))
                if wanted.input_requests.as_ref().is_none_or(BTreeMap::is_empty) =>
            {
                (request.request_state, request.input_responses) = (wanted.request_state, None);
                sleep(POLL_INTERVAL).await;
            }
            response if requires_task(&response) => {
                return run_as_task(&client, &request).await;
            }
            response => return response,
        }
    }
}

/// `rmcp` drops the mark on a tool that only runs as a task, so only the server's refusal shows it.
fn requires_task(response: &Result<CallToolResponse, ServiceError>) -> bool {
    match response {
        Err(ServiceError::McpError(refusal)) => {
            refusal.code == ErrorCode::METHOD_NOT_FOUND
                && refusal.message.to_lowercase().contains("task")
        }
        // The official SDK turns that error into a result.
        Ok(CallToolResponse::Complete(result)) if result.is_error == Some(true) => {
            json!(result.content)[0]["text"].as_str().is_some_and(|text| {
                text.starts_with("MCP error -32601") && text.contains("requires task")
            })
        }
        _ => false,
    }
}

async fn run_as_task(
    client: &Client,
    request: &CallToolRequestParams,
) -> Result<CallToolResponse, ServiceError> {
    let ask = async |method: &str, params: Value| {
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        client.peer().send_request(request).await.map(|result| json!(result))
    };
    let mut params = json!(request);
    params["task"] = json!({});
    let task = json!({ "taskId": ask("tools/call", params).await?["task"]["taskId"] });
    while ask("tasks/get", task.clone()).await?["status"] == "working" {
        client.service().inbox.progress.notify_waiters();
        sleep(POLL_INTERVAL).await;
    }
    let result = serde_json::from_value(ask("tasks/result", task).await?);
    result.map(CallToolResponse::Complete).map_err(|_| ServiceError::UnexpectedResponse)
}
