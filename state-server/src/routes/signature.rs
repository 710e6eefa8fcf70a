//! What a route takes and gives, as the types of its handler say it.

use axum::Json;
use axum::extract::{OriginalUri, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use crate::api_error::Result;
use crate::app::Caller;
use crate::request::{Body, Options, Raw};

pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// One form of a successful response.
pub enum Content {
    Json(SchemaOf),
    /// With this media type.
    Other(&'static str),
}

impl Content {
    pub const EVENTS: Self = Self::Other("text/event-stream");

    pub const fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}

/// An argument of a handler.
pub trait Takes {
    const BODY: Option<Content> = None;
}

impl Takes for Caller {}
impl Takes for HeaderMap {}
impl Takes for Options {}
impl Takes for OriginalUri {}
impl<T> Takes for Path<T> {}
impl<T> Takes for Option<Path<T>> {}
impl<T> Takes for State<T> {}

impl<T: JsonSchema> Takes for Body<T> {
    const BODY: Option<Content> = Some(Content::json::<T>());
}

impl<T: JsonSchema> Takes for Raw<T> {
    const BODY: Option<Content> = Some(Content::json::<T>());
}

/// The result of a handler. A bare `Response` is none, since it could be anything.
pub trait Gives {
    const CONTENT: &[Content];
}

impl Gives for StatusCode {
    const CONTENT: &[Content] = &[];
}

impl<T: JsonSchema> Gives for Json<T> {
    const CONTENT: &[Content] = &[Content::json::<T>()];
}

impl<T: Gives> Gives for Result<T> {
    const CONTENT: &[Content] = T::CONTENT;
}

/// After a status or headers.
impl<H, T: Gives> Gives for (H, T) {
    const CONTENT: &[Content] = T::CONTENT;
}

macro_rules! responses {
    ($($(#[$doc:meta])* $name:ident: $content:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name(pub Response);

        impl Gives for $name {
            const CONTENT: &[Content] = &$content;
        }

        impl IntoResponse for $name {
            fn into_response(self) -> Response {
                self.0
            }
        }
    )*};
}

responses! {
    /// Server-sent events.
    Events: [Content::EVENTS];
    /// JSON that follows once it is there.
    Later: [Content::json::<Value>()];
    /// Bytes of any media type.
    File: [Content::Other("*/*")];
    /// A reply of JSON-RPC, whose method decides whether it streams.
    JsonOrEvents: [Content::json::<Value>(), Content::EVENTS];
}

/// A handler with these arguments.
pub trait Signature<Arguments> {
    /// That of its last argument, since no other can read the body.
    const BODY: Option<Content>;
    const CONTENT: &[Content];
}

macro_rules! signature {
    ($($argument:ident)*; $last:ident) => {
        impl<F, R, $($argument: Takes,)* $last: Takes> Signature<($($argument,)* $last,)> for F
        where
            F: Fn($($argument,)* $last) -> R,
            R: Future<Output: Gives>,
        {
            const BODY: Option<Content> = $last::BODY;
            const CONTENT: &[Content] = R::Output::CONTENT;
        }
    };
}

signature!(; A);
signature!(A; B);
signature!(A B; C);
signature!(A B C; D);
