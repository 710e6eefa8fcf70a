//! Requests of JSON-RPC to the endpoint that an agent's card names.

use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use state_core::Envelope;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::A2aError;

const MAX_RESPONSE_BYTES: usize = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Client {
    url: String,
    pub token: Option<String>,
    pub patience: Duration,
    endpoint: Arc<OnceCell<Endpoint>>,
}

struct Endpoint {
    http: reqwest::Client,
    url: Url,
    tenant: Option<Value>,
    /// Whether it takes a message that comes twice for one, as a server with our extension does.
    knows_keys: bool,
}

impl Client {
    pub fn new(url: &str) -> Self {
        Self {
            url: url.trim().into(),
            token: None,
            patience: Duration::from_secs(30),
            endpoint: Arc::default(),
        }
    }

    /// Its URL, without the parts that could hold a key.
    pub fn name(&self) -> String {
        Url::parse(&self.url)
            .map_or("an invalid URL".into(), |url| url.origin().ascii_serialization() + url.path())
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> A2aError {
        let problem = format!("{:.2000}", problem.to_string());
        let problem = self
            .token
            .iter()
            .filter(|token| token.len() >= 8)
            .fold(problem, |problem, token| problem.replace(token, "[hidden]"));
        A2aError { agent: self.name(), problem, is_passing: false }
    }

    /// For a request that does no harm if it arrives twice.
    pub async fn insist(&self, method: &str, params: Value) -> Result<Value, A2aError> {
        let began = Instant::now();
        loop {
            match self.request(method, params.clone()).await {
                Err(error) if error.is_passing && began.elapsed() < self.patience => {
                    sleep(RETRY_AFTER).await
                }
                ended => return ended,
            }
        }
    }

    /// Not every server takes a message's id for a key, so a message is sent again only to one that says so.
    pub async fn send(&self, params: Value) -> Result<Value, A2aError> {
        match self.endpoint().await?.knows_keys {
            true => self.insist("SendMessage", params).await,
            false => self.request("SendMessage", params).await,
        }
    }

    async fn endpoint(&self) -> Result<&Endpoint, A2aError> {
        self.endpoint.get_or_try_init(|| self.discover()).await
    }

    async fn request(&self, method: &str, mut params: Value) -> Result<Value, A2aError> {
        let Endpoint { http, url, tenant, .. } = self.endpoint().await?;
        tenant.iter().for_each(|tenant| params["tenant"] = tenant.clone());
        let mut request = http.post(url.clone()).header("a2a-extensions", Envelope::A2A_EXTENSION);
        if let Some(traceparent) =
            params["metadata"][Envelope::A2A_EXTENSION]["traceparent"].as_str()
        {
            request = request.header("traceparent", traceparent);
        }
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut reply = self.json(request.json(&body)).await?;
        match reply.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(self.error(format_args!("refused `{method}`: {}", reason_in(&reply)))),
        }
    }

    /// A card or a redirect that leads to another server would take the token and the request there.
    async fn discover(&self) -> Result<Endpoint, A2aError> {
        let mut card = Url::parse(&self.url)
            .map_err(|why| self.error(format_args!("cannot be called: {why}")))?;
        let path =
            card.path().trim_end_matches("/.well-known/agent-card.json").trim_end_matches('/');
        card.set_path(&format!("{path}/.well-known/agent-card.json"));
        let http = reqwest::Client::builder()
            .redirect(Policy::none())
            .build()
            .map_err(|why| self.unreachable(why))?;
        let read = self.json(http.get(card.clone())).await?;
        let is_spoken = |interface: &&Value| {
            interface["protocolBinding"] == "JSONRPC"
                && interface["protocolVersion"]
                    .as_str()
                    .is_some_and(|version| version.starts_with("1."))
        };
        let interface =
            read["supportedInterfaces"].as_array().into_iter().flatten().find(is_spoken);
        let interface = interface
            .ok_or_else(|| self.error("has no interface for A2A 1.0 over JSON-RPC in its card"))?;
        let url = interface["url"]
            .as_str()
            .and_then(|url| card.join(url).ok())
            .filter(|url| url.origin() == card.origin());
        let url = url.ok_or_else(|| self.error(format_args!("has a card that leads to another server, {}; if you trust that, call it by its own URL", interface["url"])))?;
        let tenant = interface
            .get("tenant")
            .filter(|tenant| tenant.as_str().is_some_and(|tenant| !tenant.is_empty()));
        let extensions = read["capabilities"]["extensions"].as_array();
        let knows_keys = extensions
            .into_iter()
            .flatten()
            .any(|extension| extension["uri"] == Envelope::A2A_EXTENSION);
        Ok(Endpoint { http, url, tenant: tenant.cloned(), knows_keys })
    }

    async fn json(&self, request: RequestBuilder) -> Result<Value, A2aError> {
        let request = self
            .token
            .iter()
            .fold(request.header("a2a-version", "1.0"), RequestBuilder::bearer_auth);
        let read = async {
            let (mut response, mut body) =
                (request.send().await.map_err(|why| self.unreachable(why))?, Vec::new());
            while let Some(chunk) = response.chunk().await.map_err(|why| self.unreachable(why))? {
                body.extend(chunk);
                if body.len() > MAX_RESPONSE_BYTES {
                    return Err(
                        self.error(format_args!("sent more than {} MiB", MAX_RESPONSE_BYTES >> 20))
                    );
                }
            }
            Ok((response.status(), serde_json::from_slice::<Value>(&body)))
        };
        let silent = |_| A2aError {
            is_passing: true,
            ..self.error(format_args!("did not answer within {:?}", self.patience))
        };
        match timeout(self.patience, read).await.map_err(silent)?? {
            (status, Ok(json)) if status.is_success() => Ok(json),
            (status, Err(why)) if status.is_success() => {
                Err(self.error(format_args!("sent no JSON: {why}")))
            }
            (status, json) => Err(A2aError {
                is_passing: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                ..self.error(format_args!(
                    "answered {status}: {}",
                    reason_in(&json.unwrap_or_default())
                ))
            }),
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> A2aError {
        let (is_passing, error) = (!error.is_builder(), error.without_url());
        let cause =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
                .last();
        A2aError {
            is_passing,
            ..self.error(format_args!("cannot be reached: {}", cause.unwrap_or(&error)))
        }
    }
}

fn reason_in(reply: &Value) -> &str {
    reply["error"]["message"].as_str().or(reply["detail"].as_str()).unwrap_or("it gave no reason")
}
