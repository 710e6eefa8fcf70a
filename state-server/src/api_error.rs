//! Why a request was not carried out.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use state_core::Error;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// What is wrong, and how to mend it.
    pub detail: String,
    /// Whether it is because of something stored that cannot be read, which trying again does not mend.
    #[serde(skip)]
    pub is_unreadable: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), is_unreadable: false }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::invalid(format!("{what} is not supported by this server"))
    }

    pub fn missing(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            _ if error.is_unreadable() => {
                let api_error = Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
                return Self { is_unreadable: true, ..api_error };
            }
            // A database's own message can name hosts and tables, which is not for clients.
            Error::Store(_) => {
                tracing::error!(%error, "a request failed");
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the store failed; try again");
            }
            Error::Busy { .. } | Error::RunInProgress { .. } => {
                return Self::conflict(
                    "the thread has a run under way or paused; wait for it, answer it, or cancel it",
                );
            }
            Error::LeaseLost { .. } => {
                return Self::conflict(
                    "the thread changed meanwhile, so nothing was stored; read it again",
                );
            }
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::AnswerRefused { .. }
            | Error::Changed { .. }
            | Error::ItemChanged { .. }
            | Error::Misfit { .. }
            | Error::PendingWork { .. } => StatusCode::CONFLICT,
            Error::QueueFull { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::Panicked { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

/// `None` in place of [`Error::NotFound`].
pub fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// `None` in place of what is stored and cannot be read.
pub fn if_readable<T>(result: Result<T, impl Into<ApiError>>) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(ApiError { is_unreadable: true, detail, .. }) => {
            tracing::warn!(detail, "a thread cannot be read");
            Ok(None)
        }
        result => result.map(Some),
    }
}
