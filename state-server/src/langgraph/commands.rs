//! The two routes of the protocol that `useStream` speaks.

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use state_core::extra_row::{ExtraRow, Filed};
use state_core::json::digest;

use super::run_body::{Config, Strategy};
use super::snapshot::Checkpoint;
use super::thread_stream::{Subscription, ThreadStream};
use crate::access::identity::Action;
use crate::answers::addressed;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::hosted::Hosted;
use crate::ids;
use crate::outline::ENTRY;
use crate::request::{Body, Fields, NothingElse, Object, Raw, idempotency_key, parse};
use crate::routes::signature::Events;
use crate::routes::table::{Route, Table};
use crate::run_request::{RunRequest, Work, tags_of};
use crate::stream;
use crate::thread::{Thread, ThreadStatus};

/// How long the same command counts as a repeat, in milliseconds. The client's last try comes
/// after half a minute.
const REPEAT_WINDOW: u64 = 60_000;

pub fn add(table: &mut Table) {
    let route = Route::new(
        Method::POST,
        "/threads/{thread_id}/commands",
        "Starts a run, or answers interrupts",
    );
    table.add(route.header("Idempotency-Key"), command);
    let route = Route::new(
        Method::POST,
        "/threads/{thread_id}/stream/events",
        "Streams all of a thread's runs",
    );
    table.add(route, events);
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ThreadCommand")]
struct Envelope<T> {
    /// The client's own count of its commands.
    id: i64,
    /// `run.start` or `input.respond`.
    method: String,
    params: Option<T>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Deserialize)]
struct RunStart<Input> {
    assistant_id: String,
    input: Option<Input>,
    config: Option<Config>,
    context: Option<Object>,
    metadata: Option<Object>,
    #[serde(alias = "multitaskStrategy")]
    multitask_strategy: Option<Strategy>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Deserialize)]
struct Respond {
    interrupt_id: Option<String>,
    #[serde(default)]
    response: Value,
    responses: Option<Vec<Respond>>,
    config: Option<Config>,
    metadata: Option<Object>,
    /// An interrupt's id is enough to find it.
    #[serde(rename = "namespace")]
    _namespace: Option<Vec<String>>,
    #[serde(flatten)]
    _rest: NothingElse,
}

/// One command, as it came.
struct Sent {
    caller: Caller,
    thread: String,
    key: Option<String>,
    bytes: Raw<Envelope<Value>>,
    /// The digest of who sent it, and of all that it says.
    fingerprint: String,
}

async fn command(
    caller: Caller,
    Path(thread): Path<String>,
    headers: HeaderMap,
    bytes: Raw<Envelope<Value>>,
) -> Result<Json<Value>> {
    let Envelope::<Value> { id, method, params, .. } = parse(&bytes.0)?;
    let fingerprint = digest(&json!([caller.identity.name, id, method, params]));
    let sent = Sent { caller, thread, key: idempotency_key(&headers)?, bytes, fingerprint };
    let refuse = |error: &str, message: String| json!({ "type": "error", "id": id, "error": error, "message": message });
    let (result, if_missing, if_stale) = match &*method {
        "run.start" => (sent.start().await, "invalid_argument", "invalid_argument"),
        "input.respond" => (sent.respond().await, "no_such_run", "no_such_interrupt"),
        _ => {
            return Ok(Json(refuse(
                "unknown_command",
                ApiError::unsupported(format_args!("the command `{method}`")).detail,
            )));
        }
    };
    Ok(Json(match result {
        Ok(result) => {
            json!({ "type": "success", "id": id, "result": result, "meta": { "applied_through_seq": 0 } })
        }
        Err(ApiError { status: StatusCode::NOT_FOUND, detail, .. }) => refuse(if_missing, detail),
        Err(ApiError { status: StatusCode::CONFLICT, detail, .. }) => refuse(if_stale, detail),
        Err(ApiError { status: StatusCode::UNPROCESSABLE_ENTITY, detail, .. }) => {
            refuse("invalid_argument", detail)
        }
        Err(api_error) => return Err(api_error),
    }))
}

/// `RemoteGraph` resumes by starting a run with the answer as its input.
fn is_answer(input: &Value, graph: &Hosted, thread: &Thread) -> bool {
    let Some(entries) = input.as_object() else { return thread.exists() };
    let is_of_state = entries.is_empty()
        || entries.keys().any(|key| key == ENTRY || graph.outline.has_field_or_part(key));
    !is_of_state && (addressed(input).is_some() || thread.status() == ThreadStatus::Interrupted)
}

impl Sent {
    fn params<T: DeserializeOwned>(&self) -> Result<T> {
        parse::<Envelope<T>>(&self.bytes.0)?
            .params
            .ok_or_else(|| ApiError::invalid("the command has no `params`"))
    }

    async fn start(&self) -> Result<Value> {
        let RunStart::<Value> {
            assistant_id,
            input,
            config,
            context,
            metadata,
            multitask_strategy,
            ..
        } = self.params()?;
        let (assistant, graph) = self.caller.assistant(&assistant_id).await?;
        let mut thread = self.caller.look_up(&self.thread).await?;
        let mut run_request = match input {
            Some(input) if is_answer(&input, graph, &thread) => {
                RunRequest::new(graph, None, Some(input))?
            }
            _ => RunRequest::new(graph, self.params::<RunStart<Fields>>()?.input.as_ref(), None)?,
        };
        run_request.when_busy = multitask_strategy.map(Into::into).unwrap_or_default();
        self.configure(&mut run_request, config, &metadata)?;
        run_request.settings.extend(context.unwrap_or_default());
        assistant.apply_to(&mut run_request);
        if !thread.exists() {
            ids::parse("a thread", &self.thread)?;
            thread.create(&tags_of(run_request.graph), false).await?;
        }
        thread.permit_with(Action::Run, run_request.graph).await?;
        run_request.keyed(Some(self.key_on(&thread).await?), || json!(self.fingerprint));
        Ok(json!({ "run_id": ids::of_segment(&thread.start(&run_request).await?) }))
    }

    async fn respond(&self) -> Result<Value> {
        let (mut params, mut resume) = (self.params::<Respond>()?, Object::new());
        let (config, metadata, several) =
            (params.config.take(), params.metadata.take(), params.responses.take());
        let one = params.interrupt_id.is_some().then_some(params);
        for Respond { interrupt_id, response, .. } in several.into_iter().flatten().chain(one) {
            if interrupt_id.is_none_or(|id| resume.insert(id, response).is_some()) {
                return Err(ApiError::invalid("each response needs an `interrupt_id` of its own"));
            }
        }
        let thread = self.caller.look_up(&self.thread).await?;
        thread.must_exist()?;
        if !thread.asks_caller(resume.keys()).await? {
            thread.permit(Action::Answer).await?;
        }
        let graph = thread
            .graph()
            .await?
            .ok_or_else(|| ApiError::missing("run of this server's graphs on the thread"))?;
        let mut run_request = RunRequest::new(graph, None, None)?;
        run_request.work = Work::Answers(resume);
        self.configure(&mut run_request, config, &metadata)?;
        run_request.keyed(Some(self.key_on(&thread).await?), || json!(self.fingerprint));
        thread.start(&run_request).await.map(|_| json!({}))
    }

    fn configure(
        &self,
        run_request: &mut RunRequest<'_>,
        config: Option<Config>,
        metadata: &Option<Object>,
    ) -> Result<()> {
        let config = config.unwrap_or_default();
        run_request.from = Checkpoint::point_among(&self.thread, [&config.checkpoint()?], None)?;
        run_request.settings = config.settings(None);
        run_request.label = config.label(metadata);
        Ok(())
    }

    /// A command with no key of its own shares one with its like from the last minute. Its id counts
    /// from 1 again when a page is loaded, so later the same command is a new one.
    async fn key_on(&self, thread: &Thread) -> Result<String> {
        if let Some(key) = &self.key {
            return Ok(key.clone());
        }
        loop {
            let (known, now) = (
                ExtraRow::<(String, u64)>::read(&thread.journal, &self.fingerprint).await?,
                self.caller.app.now(),
            );
            let fresh = (ids::random(), now + REPEAT_WINDOW);
            match &known.value {
                Some((key, until)) if now < *until => return Ok(key.clone()),
                _ if known.replace(&fresh, Filed::Until(fresh.1)).await? => return Ok(fresh.0),
                _ => {}
            }
        }
    }
}

async fn events(
    caller: Caller,
    Path(id): Path<String>,
    Body(subscription): Body<Subscription>,
) -> Result<Events> {
    subscription.check()?;
    let (place, thread) = (caller.admit_stream()?, caller.look_up(&id).await?);
    match thread.exists() {
        true => thread.permit(Action::Read).await?,
        false => drop(ids::parse("a thread", &id)?),
    }
    Ok(stream::respond(ThreadStream::new(thread, subscription), place, &id))
}
