//! One request to a provider, and the frames of its response.

use std::io::Cursor;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use super::{Key, Provider, failure};
use crate::model::ModelError;

/// A server that never stops must not fill the memory.
const MAX_RESPONSE_BYTES: usize = 128 << 20;
const MAX_REDIRECTS: usize = 5;
/// A shorter one is a placeholder, which could be a part of any word.
const SHORTEST_KEY: usize = 8;

pub(super) type Frames = BoxStream<'static, Result<Sse, ModelError>>;

pub(super) async fn send(provider: &Provider, body: &Value) -> Result<Frames, ModelError> {
    let client = provider.client.get_or_init(client).as_ref().map_err(Clone::clone)?;
    let mut request = client.post(url(provider)).json(body);
    let is_replaced =
        |name: &str| provider.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
    let usual = provider.api.headers(key(provider)?.as_deref());
    for (name, value) in usual.into_iter().filter(|(name, _)| !is_replaced(name)) {
        request = request.header(name, value);
    }
    for (name, value) in &provider.headers {
        request = request.header(name, value);
    }
    let response = patiently(provider.patience, request.send()).await?;
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (status, retry_after) = (response.status(), header(RETRY_AFTER));
    let is_json = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/json"));
    let chunks = chunks(response, provider.patience);
    if status.is_success() && !is_json {
        return Ok(frames(chunks));
    }
    let body = chunks.try_concat().await.unwrap_or_default();
    Err(failure::of_response(status, &String::from_utf8_lossy(&body), retry_after.as_deref()))
}

/// A redirect to another server would take the key there.
fn client() -> Result<Client, ModelError> {
    let policy = Policy::custom(|redirect| {
        let stays = redirect.previous().iter().all(|url| url.origin() == redirect.url().origin());
        match stays && redirect.previous().len() <= MAX_REDIRECTS {
            true => redirect.follow(),
            false => redirect.stop(),
        }
    });
    Client::builder().redirect(policy).build().map_err(failure::of_transport)
}

fn url(provider: &Provider) -> String {
    let (base, query) = provider.base_url.split_once('?').unwrap_or((&provider.base_url, ""));
    let url = format!("{}/{}", base.trim_end_matches('/'), provider.api.path(&provider.model));
    match query {
        "" => url,
        _ if url.contains('?') => format!("{url}&{query}"),
        _ => format!("{url}?{query}"),
    }
}

fn key(provider: &Provider) -> Result<Option<String>, ModelError> {
    match &provider.key {
        Key::None => Ok(None),
        Key::Given(key) => Ok(Some(key.clone())),
        Key::InVariable(name) => match std::env::var(name) {
            Ok(key) => Ok(Some(key.trim().into())),
            Err(_) => {
                Err(ModelError::BadKey(format!("there is no key; set {name}, or call `api_key`")))
            }
        },
    }
}

/// A server may quote the key in its error, which a thread then stores and shows.
pub(super) fn hide_key(provider: &Provider, mut error: ModelError) -> ModelError {
    let query = provider.base_url.split_once('?').map(|(_, query)| query.into());
    let secrets = key(provider).ok().flatten().into_iter().chain(query);
    for secret in secrets.filter(|secret| secret.len() >= SHORTEST_KEY) {
        let reason = error.reason_mut();
        *reason = reason.replace(&secret, "[hidden]");
    }
    error
}

async fn patiently<T>(
    patience: Duration,
    work: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, ModelError> {
    match tokio::time::timeout(patience, work).await {
        Ok(done) => done.map_err(failure::of_transport),
        Err(_) => {
            Err(ModelError::unavailable(format!("it timed out, after {patience:?} of silence")))
        }
    }
}

fn chunks(
    response: Response,
    patience: Duration,
) -> impl Stream<Item = Result<Vec<u8>, ModelError>> {
    stream::try_unfold((response, 0), move |(mut response, read)| async move {
        let Some(chunk) = patiently(patience, response.chunk()).await? else { return Ok(None) };
        match read + chunk.len() {
            read @ ..=MAX_RESPONSE_BYTES => Ok(Some((chunk.to_vec(), (response, read)))),
            _ => Err(ModelError::CutOff(format!(
                "its stream passed {} MiB",
                MAX_RESPONSE_BYTES >> 20
            ))),
        }
    })
}

fn frames(chunks: impl Stream<Item = Result<Vec<u8>, ModelError>> + Send + 'static) -> Frames {
    // Some servers leave out the blank line that ends their last frame.
    let chunks = chunks.chain(stream::iter([Ok(b"\n\n".to_vec())])).map_ok(Cursor::new);
    let explain = |error| {
        if let sse_stream::Error::Body(cause) = &error
            && let Some(cause) = cause.downcast_ref::<ModelError>()
        {
            return cause.clone();
        }
        ModelError::unavailable(format!(
            "its reply was cut off, or is no stream of events: {error}"
        ))
    };
    SseStream::from_bytes_stream(chunks).map_err(explain).boxed()
}
