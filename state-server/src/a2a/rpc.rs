//! JSON-RPC, and the error codes of A2A.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api_error::ApiError;

#[derive(Deserialize, JsonSchema)]
pub struct RpcRequest {
    pub jsonrpc: String,
    pub id: Value,
    /// `SendMessage`, `SendStreamingMessage`, `GetTask`, `CancelTask` or `SubscribeToTask`.
    pub method: String,
    #[serde(default)]
    pub params: Value,
}

#[derive(Clone, Copy)]
pub enum Code {
    Parse = -32700,
    InvalidRequest = -32600,
    NoSuchMethod = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    NoSuchTask = -32001,
    NotCancelable = -32002,
    NoPushNotifications = -32003,
    Unsupported = -32004,
    ContentType = -32005,
    NoExtendedCard = -32007,
    Version = -32009,
}

pub struct RpcError {
    status: StatusCode,
    code: Code,
    message: String,
}

impl Code {
    pub fn error(self, message: impl Into<String>) -> RpcError {
        RpcError { status: StatusCode::OK, code: self, message: message.into() }
    }
}

impl From<ApiError> for RpcError {
    fn from(ApiError { status, detail, .. }: ApiError) -> Self {
        match status {
            StatusCode::NOT_FOUND => Code::NoSuchTask.error(detail),
            StatusCode::UNPROCESSABLE_ENTITY => Code::InvalidParams.error(detail),
            StatusCode::CONFLICT => Code::Unsupported.error(detail),
            // A2A leaves access and load to HTTP.
            _ => Self { status, ..Code::Internal.error(detail) },
        }
    }
}

impl From<state_core::Error> for RpcError {
    fn from(error: state_core::Error) -> Self {
        ApiError::from(error).into()
    }
}

impl RpcError {
    pub fn respond(self, id: &Value) -> Response {
        let (status, detail) = (self.status, self.message.clone());
        let mut body = reply(id, Err(self));
        // Every refusal by HTTP's status has this, whatever its route.
        if !status.is_success() {
            body["detail"] = detail.into();
        }
        (status, Json(body)).into_response()
    }
}

pub fn reply(id: &Value, result: Result<Value, RpcError>) -> Value {
    match result {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(RpcError { code, message, .. }) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code as i32, "message": message } })
        }
    }
}

impl RpcRequest {
    pub fn parse(body: &[u8]) -> Result<Self, RpcError> {
        let request: Self = serde_json::from_slice(body).map_err(|why| {
            let code = if why.is_data() { Code::InvalidRequest } else { Code::Parse };
            let error =
                code.error(format!("the body is no request of JSON-RPC: {:.200}", why.to_string()));
            RpcError { status: StatusCode::BAD_REQUEST, ..error }
        })?;
        match request.jsonrpc == "2.0" {
            true => Ok(request),
            false => Err(Code::InvalidRequest.error("`jsonrpc` must be \"2.0\"")),
        }
    }

    pub fn params<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        serde_path_to_error::deserialize(&self.params).map_err(|why| {
            Code::InvalidParams.error(format!("the params were refused: {:.2000}", why.to_string()))
        })
    }
}
