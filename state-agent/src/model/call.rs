//! One call of a model from a node: streamed, recorded and charged.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Error, FlowMark, Label, Message, NodeContext, NodeResult, Role, Usage};

use super::{Model, ModelError, Part, Request};
use crate::conversation::{BYTES_IN_A_TOKEN, estimate_tokens, sendable};

/// The unit of the budget that replies are charged to.
const UNIT: &str = "tokens";

/// How the id begins that a call gets if its model gave it none.
pub(crate) const MADE_UP_ID: &str = "unnamed_";

/// How deeply a call's arguments may nest. The messages and records around them add levels.
const MAX_DEPTH: usize = 48;

/// A piece of a reply that is on its way: the value of an `EventKind::Custom`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "delta")]
#[non_exhaustive]
pub struct Delta {
    /// The id that the whole reply will have.
    pub message_id: String,
    /// More of its text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// More of its reasoning.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
}

/// Gets a whole reply from the model, and records it under `key` as
/// [`once`](NodeContext::once) does, so that a retry or a resume does not buy it again.
///
/// If it is [for the user](Request::for_user), its pieces are emitted as [`Delta`]s. Every attempt is charged to the budget's `tokens`, also one
/// that fails or is dropped. What the model does not report is estimated.
///
/// ```
/// # use state_core::prelude::*;
/// # use state_agent::{Request, reply, testing::Scripted};
/// async fn title(cx: &NodeContext, model: &Scripted, text: &str) -> NodeResult<String> {
///     let request = Request::new([Message::system("Give this a title."), Message::user(text)]);
///     Ok(reply(cx, "title", model, request).await?.text)
/// }
/// ```
///
/// # Errors
///
/// A [`ModelError`]. Give the node a [`retry`](crate::retry) for those that pass. Or the node can
/// get a secret, and the model is not [private](crate::PrivateModel).
pub async fn reply(
    cx: &NodeContext,
    key: &str,
    model: &dyn Model,
    request: Request,
) -> NodeResult<Message> {
    if !model.is_private() {
        cx.check_flow("a model that is no `PrivateModel`", &[FlowMark::Sink(Label::Secret)])?;
    }
    let is_streamed = request.is_for_user.unwrap_or(!cx.is_in_subgraph());
    Purchase::new(cx, is_streamed).make(key, model, request).await
}

/// One attempt, and what it has cost that has not been charged yet.
struct Purchase<'a> {
    cx: &'a NodeContext,
    is_streamed: bool,
    owed: Mutex<u64>,
}

impl<'a> Purchase<'a> {
    fn new(cx: &'a NodeContext, is_streamed: bool) -> Self {
        Self { cx, is_streamed, owed: Mutex::new(0) }
    }

    async fn make(&self, key: &str, model: &dyn Model, request: Request) -> NodeResult<Message> {
        let bought = async {
            let request = self.prepare(request).await?;
            let reply = self.receive(self.cx.idempotency_key(key), model, request).await;
            if reply.is_err() {
                self.settle().await?;
            }
            reply
        };
        self.cx.once_then(key, bought, self.settle()).await
    }

    async fn prepare(&self, mut request: Request) -> Result<Request, Error> {
        // The budget is checked before each task, and this may be the task's second reply.
        if self.cx.remaining(UNIT) == Some(0) {
            self.cx.reserve(UNIT, 1).await?;
        }
        request.messages = sendable(request.messages);
        for attachment in request.messages.iter().flat_map(|message| &message.attachments) {
            if !request.bytes.contains_key(attachment.sha256()) {
                let bytes = self.cx.load(attachment).await?;
                request.bytes.insert(attachment.sha256().into(), bytes.into());
            }
        }
        Ok(request)
    }

    async fn receive(
        &self,
        id: String,
        model: &dyn Model,
        request: Request,
    ) -> NodeResult<Message> {
        let (place, asked) =
            (request.messages.len(), request.messages.iter().map(estimate_tokens).sum());
        let (mut parts, mut usage, mut streamed) = (model.stream(request), Usage::default(), 0);
        let mut files = Vec::new();
        while let Some(part) = parts.next().await {
            let mut delta = Delta { message_id: id.clone(), ..Delta::default() };
            match part? {
                Part::Text(text) => delta.text = text,
                Part::Reasoning(text) => delta.reasoning = text,
                Part::File { media_type, bytes } => files.push((media_type, bytes)),
                Part::Usage(so_far) => usage = so_far,
                Part::Done(mut reply) => {
                    reply.usage = reply.usage.or(Some(usage)).filter(|usage| usage.total() > 0);
                    let estimate = || asked + estimate_tokens(&reply);
                    *self.owed() = reply.usage.map_or_else(estimate, |usage| usage.total());
                    for (media_type, bytes) in files {
                        reply.attachments.push(self.cx.attach(&media_type, &bytes).await?);
                    }
                    return Ok(tidy(*reply, place).with_id(id));
                }
            }
            let length = (delta.text.len() + delta.reasoning.len()) as u64;
            streamed += length;
            // Most servers give the usage only at the end, which a failed attempt may not reach.
            let input = if usage.input_tokens > 0 { usage.input_tokens } else { asked };
            let is_counted = usage.output_tokens > 0 && length == 0;
            let guessed = if is_counted { 0 } else { streamed.div_ceil(BYTES_IN_A_TOKEN) };
            *self.owed() = input.saturating_add(usage.output_tokens.max(guessed));
            if self.is_streamed && length > 0 {
                self.cx.emit(&delta).await?;
            }
        }
        Err(ModelError::broken_off().into())
    }

    fn owed(&self) -> MutexGuard<'_, u64> {
        self.owed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn settle(&self) -> Result<(), Error> {
        let owed = std::mem::take(&mut *self.owed());
        if owed == 0 { Ok(()) } else { self.cx.charge(UNIT, owed).await }
    }
}

impl Drop for Purchase<'_> {
    /// A timeout or a cancel drops the attempt. A charge is made by its first poll, and the run
    /// stores it later.
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            let _ = self.settle().now_or_never();
        }
    }
}

/// Gives each call an id, and makes its arguments and the provider's own blocks such as a thread can store.
fn tidy(mut reply: Message, place: usize) -> Message {
    reply.role = Role::Assistant;
    for (index, call) in reply.tool_calls.iter_mut().enumerate() {
        if call.id.is_empty() {
            call.id = format!("{MADE_UP_ID}{place}_{index}");
        }
        call.arguments = match call.arguments.take() {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            arguments if is_plain(&arguments, MAX_DEPTH) => arguments,
            arguments => arguments.to_string().into(),
        };
    }
    for block in reply.reasoning.iter_mut().filter_map(|block| block.opaque.as_mut()) {
        if !is_plain(block, MAX_DEPTH) {
            *block = block.to_string().into();
        }
    }
    reply
}

/// Whether it is no deeper than `depth`, and has none of the keys that the stored format reserves.
fn is_plain(value: &Value, depth: usize) -> bool {
    let inner_is_plain = |inner| depth > 0 && is_plain(inner, depth - 1);
    match value {
        Value::Array(items) => items.iter().all(inner_is_plain),
        Value::Object(map) => map.iter().all(|(key, inner)| {
            !matches!(&**key, "$attachment" | "$key_order") && inner_is_plain(inner)
        }),
        _ => true,
    }
}
