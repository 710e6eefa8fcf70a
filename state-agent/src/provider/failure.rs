//! Tells the failures that pass from those that do not.

use std::time::{Duration, SystemTime};

use genai::Error;
use serde_json::Value;

use crate::model::ModelError;

pub(super) fn classify(error: Error) -> ModelError {
    match error {
        Error::WebStream { error, .. } => match error.downcast::<Error>() {
            Ok(inner) => classify(*inner),
            Err(error) => {
                let causes =
                    std::iter::successors(Some(&*error as &dyn std::error::Error), |e| e.source());
                ModelError::unavailable(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
            }
        },
        Error::HttpError { status, body, headers, .. } => {
            let reason = format!("{status}: {:.2000}", body.trim());
            if !status.is_server_error() && !matches!(status.as_u16(), 408 | 409 | 429) {
                return ModelError::Invalid(reason);
            }
            let header = headers.get("retry-after").and_then(|value| value.to_str().ok());
            let retry_after = header.and_then(delay_in_header).or_else(|| delay_in_body(&body));
            ModelError::Unavailable { reason, retry_after }
        }
        // A stream has begun, so the request was sound.
        Error::ChatResponse { body, .. } => {
            ModelError::unavailable(format!("{:.2000}", body.to_string()))
        }
        Error::StreamParse { serde_error, .. } => {
            ModelError::unavailable(format!("its reply was cut off, or is not JSON: {serde_error}"))
        }
        other => ModelError::Invalid(other.to_string()),
    }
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
fn delay_in_body(body: &str) -> Option<Duration> {
    let body: Value = serde_json::from_str(body).ok()?;
    let mut details = body["error"]["details"].as_array()?.iter();
    seconds(details.find_map(|detail| detail["retryDelay"].as_str())?.strip_suffix('s')?)
}
