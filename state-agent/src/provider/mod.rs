//! The models behind HTTP APIs. `genai` speaks those, and none of its types leaves this module.

mod failure;
mod frames;
mod request;
mod response;

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryFutureExt};
use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, JsonSpec, ReasoningEffort};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget};
use serde_json::{Map, Value};

use crate::model::{Model, ModelError, Part, Request};
use frames::Frames;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Api {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Api {
    /// What its reasoning blocks are marked with.
    fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }
}

/// A model at OpenAI or a compatible server, at Anthropic, or at Google. It never retries by itself.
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
    api: Api,
    model: String,
    base_url: String,
    auth: AuthData,
    options: ChatOptions,
    extra: Map<String, Value>,
    client: OnceLock<Result<Client, ModelError>>,
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("api", &self.api)
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}

impl Provider {
    fn new(api: Api, model: &str, auth: AuthData) -> Self {
        let options = ChatOptions::default()
            .with_capture_usage(true)
            .with_capture_content(true)
            .with_capture_tool_calls(true)
            // For Gemini this would also ask for thoughts, which a model that has none refuses.
            .with_capture_reasoning_content(api != Api::Gemini);
        let (base_url, extra, client) = Default::default();
        Self { api, model: model.into(), base_url, auth, options, extra, client }
            .patience(Duration::from_secs(300))
    }

    /// A model behind `/chat/completions`, as at OpenAI, llama.cpp, vLLM and Ollama. `base_url` ends
    /// in `/v1` for those. No key is sent unless you [give one](Self::api_key).
    pub fn openai_compatible(base_url: &str, model: &str) -> Self {
        let mut provider = Self::new(Api::OpenAi, model, AuthData::from_single("none"));
        // This sends nothing. It keeps a name such as `mistral-medium` from being read as an effort.
        provider.options.reasoning_effort = Some(ReasoningEffort::Budget(0));
        provider.base_url(base_url)
    }

    /// A model at Anthropic, with the key in `ANTHROPIC_API_KEY`.
    pub fn anthropic(model: &str) -> Self {
        Self::new(Api::Anthropic, model, AuthData::from_env("ANTHROPIC_API_KEY"))
            .base_url("https://api.anthropic.com/v1")
    }

    /// A model at Google, with the key in `GEMINI_API_KEY`.
    pub fn gemini(model: &str) -> Self {
        Self::new(Api::Gemini, model, AuthData::from_env("GEMINI_API_KEY"))
            .base_url("https://generativelanguage.googleapis.com/v1beta")
    }

    /// Sends requests there instead, as to a proxy.
    pub fn base_url(self, url: &str) -> Self {
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        Self { base_url: format!("{}/{query}", path.trim().trim_end_matches('/')), ..self }
    }

    /// Uses this key.
    pub fn api_key(self, key: &str) -> Self {
        Self { auth: AuthData::from_single(key.trim()), ..self }
    }

    /// The most that one reply may have. A reply that reaches it is [`ModelError::CutOff`].
    pub fn max_tokens(self, tokens: u32) -> Self {
        Self { options: self.options.with_max_tokens(tokens), ..self }
    }

    /// How freely the model samples.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { options: self.options.with_temperature(temperature), ..self }
    }

    /// How long the server may be silent, before its reply or within it. The default is 5 minutes.
    pub fn patience(self, span: Duration) -> Self {
        Self {
            options: self.options.with_stream_header_timeout(span).with_stream_read_timeout(span),
            ..self
        }
    }

    /// Sets a top-level key of each request's JSON, such as `thinking`, in place of any value that it has.
    pub fn option(mut self, key: &str, value: Value) -> Self {
        self.extra.insert(key.into(), value);
        self
    }

    fn target(&self) -> ServiceTarget {
        let adapter = match self.api {
            Api::OpenAi => AdapterKind::OpenAI,
            Api::Anthropic => AdapterKind::Anthropic,
            Api::Gemini => AdapterKind::Gemini,
        };
        ServiceTarget {
            endpoint: Endpoint::from_owned(&*self.base_url),
            auth: self.auth.clone(),
            model: ModelIden::new(adapter, &*self.model),
        }
    }

    async fn send(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Part, ModelError>>, ModelError> {
        if let AuthData::FromEnv(variable) = &self.auth
            && std::env::var_os(variable).is_none()
        {
            return Err(ModelError::Invalid(format!(
                "there is no key; set {variable}, or call `api_key`"
            )));
        }
        let client =
            self.client.get_or_init(|| Client::builder().build().map_err(failure::classify));
        let frames = Frames::default();
        let mut options = self
            .options
            .clone()
            .with_raw_frame_sink(frames.clone())
            .with_extra_body(self.extra.clone().into());
        if let Some(schema) = &request.schema {
            options = options.with_response_format(JsonSpec::new("reply", schema.clone()));
        }
        let chat = request::translate(self.api, &request)?;
        let client = client.as_ref().map_err(Clone::clone)?;
        let sent = client.exec_chat_stream(self.target(), chat, Some(&options)).await;
        Ok(response::parts(self.api, sent.map_err(failure::classify)?.stream, frames).boxed())
    }
}

impl Model for Provider {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        self.send(request).try_flatten_stream().boxed()
    }
}
