//! A page of a listing, which is kept as text and has a limit on its bytes.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Serialize;

use crate::api_error::{ApiError, Result};

/// Each item can be a whole state, so a page of large ones would not fit in memory.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct JsonList {
    items: Vec<String>,
    bytes: usize,
}

impl JsonList {
    /// A page that was cut short would pass for the last one, so it is refused. One item always fits.
    pub fn push(&mut self, item: &impl Serialize) -> Result<()> {
        let item = serde_json::to_string(item).map_err(|why| ApiError::invalid(why.to_string()))?;
        self.bytes += item.len();
        if self.bytes > MAX_BYTES && !self.items.is_empty() {
            return Err(ApiError::invalid(format!(
                "the page would have more than {} MiB; ask with a smaller `limit`",
                MAX_BYTES >> 20
            )));
        }
        self.items.push(item.into_boxed_str().into());
        Ok(())
    }

    pub fn reversed(mut self) -> Self {
        self.items.reverse();
        self
    }

    /// As the one entry of an object.
    pub fn under(self, key: &str) -> Response {
        self.between(format!("{{\"{key}\":["), "]}")
    }

    fn between(self, start: String, end: &str) -> Response {
        let items = self.items.into_iter().flat_map(|item| [",".into(), item]).skip(1);
        let parts = [start].into_iter().chain(items).chain([end.into()]);
        let body = Body::from_stream(stream::iter(parts.map(Ok::<_, Infallible>)));
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl IntoResponse for JsonList {
    fn into_response(self) -> Response {
        self.between("[".into(), "]")
    }
}
