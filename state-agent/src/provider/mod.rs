//! The models behind HTTP APIs. Each API has a module that writes its requests and reads its frames.
//!
//! `prompt.rs` puts a request in terms that all the APIs share, one module for each API writes it
//! and reads the frames, and `attempt.rs` decides whether the reply is whole. We speak these APIs
//! ourselves, since a general client drops the blocks and fields that it does not model, and those
//! must go back unchanged.

mod anthropic;
mod attempt;
mod blocks;
mod chat;
mod failure;
mod gemini;
mod http;
mod prompt;
mod responses;
mod schemas;

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde_json::Value;

use crate::model::{Model, ModelError, Part, Request};
use attempt::Reader;
use prompt::Prompt;

/// What differs from one API to the next.
trait Api: Send + Sync {
    /// What its reasoning blocks are marked with.
    fn mark(&self, provider: &Provider) -> String;
    /// What follows the base URL.
    fn path(&self, model: &str) -> String;
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        Vec::from_iter(key.map(|key| ("authorization", format!("Bearer {key}"))))
    }
    /// A key whose value is null is not sent.
    fn body(&self, provider: &Provider, prompt: Prompt) -> Value;
    /// What must follow the user's options.
    fn finish_body(&self, _body: &mut Value) {}
    fn reader(&self) -> Box<dyn Reader>;
}

#[derive(Clone)]
enum Key {
    None,
    Given(String),
    InVariable(&'static str),
}

/// A model at OpenAI or a compatible server, at Anthropic, or at Google. Prompt caching is on.
///
/// It does not try again when a server is busy. If a request with attachments is refused, it is sent
/// again without those that the user has not just added, and the model is told.
///
/// Reasoning, signatures and the blocks of the provider's own tools are stored in the message's
/// `reasoning`. They go back unchanged, and only to the provider that made them. Among compatible
/// servers that means the same host and model. A reply that Anthropic pauses goes on, up to 20
/// times. An image that a model makes becomes an attachment of its reply.
///
/// The attachments of the user's last message are always sent, so a bad file fails the turn that
/// brings it. Once that run is discarded, later turns work, and each takes a few more requests
/// until you remove the file.
///
/// A server must stream its reply, and a redirect to another server is not followed.
///
/// Any type with a `JsonSchema` works with `decode` and as a tool's argument. Each provider is sent
/// as much of the schema as it takes, and the full schema is checked here. OpenAI and Anthropic
/// cannot hold a model to a map, a tuple or a type that holds itself. For those the model is only
/// shown the schema, so it may need a repair more often.
///
/// It turns on serde_json's `preserve_order` for your whole program. That changes no digest.
/// Without the default features, `providers` and `mcp`, the crate has no network dependency.
///
/// ```
/// # use std::time::Duration;
/// use state_agent::Provider;
///
/// let local = Provider::openai_compatible("http://127.0.0.1:8080/v1", "my-model")
///     .max_tokens(500)
///     .temperature(0.2)
///     .option("seed", 7.into());
/// let patient = Provider::anthropic("my-model").patience(Duration::from_secs(300));
/// let proxied = Provider::gemini("my-model").base_url("https://llm.example.com/v1beta/").api_key("a key");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Provider {
    api: &'static dyn Api,
    model: String,
    base_url: String,
    key: Key,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    patience: Duration,
    options: Vec<(String, Value)>,
    headers: Vec<(String, String)>,
    client: OnceLock<Result<reqwest::Client, ModelError>>,
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").field("model", &self.model).finish_non_exhaustive()
    }
}

impl Provider {
    fn new(api: &'static dyn Api, base_url: &str, model: &str, key: Key) -> Self {
        Self {
            api,
            model: model.into(),
            base_url: base_url.trim().into(),
            key,
            max_tokens: None,
            temperature: None,
            patience: Duration::from_secs(300),
            options: Vec::new(),
            headers: Vec::new(),
            client: OnceLock::new(),
        }
    }

    /// A model behind OpenAI's Responses API, with the key in `OPENAI_API_KEY`. OpenAI is asked not to
    /// store the conversation.
    pub fn openai(model: &str) -> Self {
        let key = Key::InVariable("OPENAI_API_KEY");
        Self::new(&responses::Responses, "https://api.openai.com/v1", model, key)
    }

    /// A model behind `/chat/completions`, as at llama.cpp, vLLM, Ollama and most gateways. `base_url`
    /// ends in `/v1` for those. No key is sent unless you [give one](Self::api_key).
    pub fn openai_compatible(base_url: &str, model: &str) -> Self {
        Self::new(&chat::Chat, base_url, model, Key::None)
    }

    /// A model at Anthropic, with the key in `ANTHROPIC_API_KEY`.
    pub fn anthropic(model: &str) -> Self {
        let key = Key::InVariable("ANTHROPIC_API_KEY");
        Self::new(&anthropic::Anthropic, "https://api.anthropic.com/v1", model, key)
    }

    /// A model at Google, with the key in `GEMINI_API_KEY`.
    pub fn gemini(model: &str) -> Self {
        let url = "https://generativelanguage.googleapis.com/v1beta";
        Self::new(&gemini::Gemini, url, model, Key::InVariable("GEMINI_API_KEY"))
    }

    /// Sends requests there instead, as to a proxy.
    pub fn base_url(self, url: &str) -> Self {
        Self { base_url: url.trim().into(), ..self }
    }

    /// Uses this key.
    pub fn api_key(self, key: &str) -> Self {
        Self { key: Key::Given(key.trim().into()), ..self }
    }

    /// The most that one reply may have. A reply that reaches it is [`ModelError::CutOff`].
    pub fn max_tokens(self, tokens: u32) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// How freely the model samples.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// How long the server may be silent, before its reply or within it. The default is 5 minutes.
    pub fn patience(self, span: Duration) -> Self {
        Self { patience: span, ..self }
    }

    /// Merges a value into a top-level key of each request's JSON, such as `thinking`. An object is
    /// merged key by key, a list such as `tools` gains the items, and null removes what is there.
    pub fn option(mut self, key: &str, value: Value) -> Self {
        self.options.push((key.into(), value));
        self
    }

    /// Sets a header of each request, such as `anthropic-beta`.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    fn host(&self) -> String {
        let url = reqwest::Url::parse(&self.base_url).ok();
        url.as_ref().and_then(reqwest::Url::host_str).unwrap_or_default().into()
    }

    fn body(&self, prompt: Prompt) -> Value {
        let mut body = self.api.body(self, prompt);
        if let Some(body) = body.as_object_mut() {
            body.retain(|_, value| !value.is_null());
        }
        for (key, value) in &self.options {
            merge(&mut body, &serde_json::json!({ key: value }));
        }
        self.api.finish_body(&mut body);
        body
    }
}

impl Model for Provider {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        attempt::parts(self, request).boxed()
    }
}

fn merge(into: &mut Value, more: &Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            for (key, value) in more {
                match value {
                    Value::Null => _ = into.shift_remove(key),
                    _ => merge(into.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (Value::Array(into), Value::Array(more)) => into.extend_from_slice(more),
        (into, _) => *into = more.clone(),
    }
}

/// Servers write "nothing" as a missing key, as null or as an empty string, so all three read alike.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The sum of the counts at these JSON pointers.
fn sum(counts: &Value, places: &[&str]) -> u64 {
    places.iter().filter_map(|place| counts.pointer(place)?.as_u64()).fold(0, u64::saturating_add)
}

fn unless_empty(list: Vec<Value>) -> Option<Vec<Value>> {
    Some(list).filter(|list| !list.is_empty())
}

/// The object with these fields too.
fn with(mut object: Value, fields: blocks::Fields) -> Value {
    if let Some(object) = object.as_object_mut() {
        object.extend(fields);
    }
    object
}
