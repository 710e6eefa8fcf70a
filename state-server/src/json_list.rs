//! A page of a listing, which is kept as text and has a limit on its bytes.

use std::convert::Infallible;
use std::marker::PhantomData;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api_error::{ApiError, Result};
use crate::routes::signature::{Content, Gives};

/// Each item can be a whole state, so a page of large ones would not fit in memory.
const MAX_BYTES: usize = 64 << 20;

pub struct JsonList<T> {
    items: Vec<String>,
    bytes: usize,
    item: PhantomData<fn(T)>,
}

/// The list as the one entry of an object.
#[derive(JsonSchema)]
#[schemars(bound = "T: JsonSchema")]
pub struct Items<T> {
    #[schemars(with = "Vec<T>")]
    pub items: JsonList<T>,
}

impl<T> Default for JsonList<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bytes: 0, item: PhantomData }
    }
}

impl<T: Serialize> JsonList<T> {
    /// A page that was cut short would pass for the last one, so it is refused. One item always fits.
    pub fn push(&mut self, item: &T) -> Result<()> {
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

    fn between(self, start: &str, end: &str) -> Response {
        let items = self.items.into_iter().flat_map(|item| [",".into(), item]).skip(1);
        let parts = [start.to_owned()].into_iter().chain(items).chain([end.into()]);
        let body = Body::from_stream(stream::iter(parts.map(Ok::<_, Infallible>)));
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl<T: JsonSchema> Gives for JsonList<T> {
    const CONTENT: &[Content] = &[Content::json::<Vec<T>>()];
}

impl<T: Serialize> IntoResponse for JsonList<T> {
    fn into_response(self) -> Response {
        self.between("[", "]")
    }
}

impl<T: JsonSchema> Gives for Items<T> {
    const CONTENT: &[Content] = &[Content::json::<Self>()];
}

impl<T: Serialize> IntoResponse for Items<T> {
    fn into_response(self) -> Response {
        self.items.between(r#"{"items":["#, "]}")
    }
}
