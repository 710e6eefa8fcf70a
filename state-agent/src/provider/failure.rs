//! Says what kind of failure a status, an error in a stream or a stop reason is.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use serde_json::Value;

use super::text;
use crate::model::ModelError;

/// No status tells these kinds apart, so they are known by the servers' words.
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "exceeds the available context size",
    "request too large for",
];
const NO_QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "credit balance is too low",
    "api usage limits",
    "perday",
];
const BAD_KEY: &[&str] =
    &["invalid_api_key", "api_key_invalid", "authentication_error", "permission_error"];
const REFUSED: &[&str] = &["content_filter", "content_policy", "content filtering", "flagged"];
/// These come with no status, or with a 500.
const INVALID: &[&str] = &[
    "invalid_request_error",
    "not_found_error",
    "invalid_prompt",
    "invalid_image",
    "input is not supported",
];

pub(super) fn of_transport(error: reqwest::Error) -> ModelError {
    // A URL may hold a key.
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    let reason = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    match error.is_builder() {
        true => {
            ModelError::Invalid(format!("check the base URL, the key and the headers: {reason}"))
        }
        false => ModelError::unavailable(reason),
    }
}

/// For a response that is no stream.
pub(super) fn of_response(status: StatusCode, body: &str, retry_after: Option<&str>) -> ModelError {
    let (json, reason) = (serde_json::from_str(body), format!("{status}: {:.2000}", body.trim()));
    let json: Value = json.unwrap_or_else(|_| body.into());
    // Gemini's compatible endpoint sends its error in a list.
    let json = json.get(0).unwrap_or(&json);
    if status.is_success() {
        let no_stream = || ModelError::Malformed(format!("the server did not stream it: {reason}"));
        return in_frame(json, None).unwrap_or_else(no_stream);
    }
    let (status, wait) = (Some(status.as_u16().into()), retry_after.and_then(delay_in_header));
    classify(
        status,
        json.get("error").filter(|error| error.is_object()).unwrap_or(json),
        reason,
        wait,
    )
}

pub(super) fn in_frame(frame: &Value, event: Option<&str>) -> Option<ModelError> {
    let places = ["/error", "/response/error", "/choices/0/error"];
    let is_set = |error: &&Value| error.is_object() || !text(error).is_empty();
    let is_error = event == Some("error") || frame["type"] == "error" || frame["object"] == "error";
    let error = places.iter().find_map(|place| frame.pointer(place).filter(is_set));
    let error = error.or(is_error.then_some(frame))?;
    let status = ["code", "status_code", "status"]
        .iter()
        .filter_map(|key| error[key].as_u64().or_else(|| text(&error[key]).parse().ok()))
        .find(|status| (400..600).contains(status));
    Some(classify(status, error, format!("{:.2000}", error.to_string()), None))
}

fn classify(
    status: Option<u64>,
    error: &Value,
    reason: String,
    wait: Option<Duration>,
) -> ModelError {
    let mut own_words = error.clone();
    // Groq quotes the model here, which may have said anything.
    if let Some(quoted) = own_words.get_mut("failed_generation") {
        quoted.take();
    }
    let own_words = own_words.to_string().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| own_words.contains(phrase));
    match status {
        _ if says(TOO_LONG) => ModelError::TooLong(reason),
        _ if says(NO_QUOTA) || status == Some(402) => ModelError::NoQuota(reason),
        _ if says(REFUSED) => ModelError::Refused(reason),
        _ if says(BAD_KEY) || matches!(status, Some(401 | 403)) => ModelError::BadKey(reason),
        None | Some(500) if says(INVALID) => ModelError::Invalid(reason),
        None | Some(408 | 409 | 429 | 498 | 500..) => {
            ModelError::Unavailable { reason, retry_after: wait.or_else(|| delay_in_body(error)) }
        }
        Some(_) => ModelError::Invalid(reason),
    }
}

/// `None` if a reply that stops for this reason is whole.
pub(super) fn of_stop(reason: &str) -> Option<ModelError> {
    let kind: fn(String) -> ModelError = match &*reason.to_lowercase() {
        "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "completed"
        | "tool_calls" | "tool_use" | "function_call" | "pause_turn" | "compaction" => return None,
        "length" | "model_length" | "max_tokens" | "max_output_tokens" => ModelError::CutOff,
        "model_context_window_exceeded" => ModelError::TooLong,
        "content_filter"
        | "refusal"
        | "sensitive"
        | "safety"
        | "recitation"
        | "language"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "model_armor"
        | "image_safety"
        | "image_prohibited_content"
        | "image_recitation" => ModelError::Refused,
        "missing_thought_signature" => ModelError::Invalid,
        _ => return Some(ModelError::unavailable(format!("its reply was cut off ({reason})"))),
    };
    Some(kind(reason.into()))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}

/// `Retry-After` is a number of seconds, or a date.
fn delay_in_header(header: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(header).ok()?.duration_since(SystemTime::now()).ok();
    seconds(header).or_else(until)
}

/// Gemini gives it as a detail of the error instead.
fn delay_in_body(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    seconds(details.find_map(|detail| detail["retryDelay"].as_str())?.strip_suffix('s')?)
}
