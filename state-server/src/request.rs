//! Reads a request's body, query and headers, and refuses what it does not understand.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::api_error::{ApiError, Result};
use crate::app::App;
use crate::parts;

pub const MAX_PAGE: usize = 1_000;
const MAX_KEY_BYTES: usize = 256;
const BODY_WITHIN: Duration = Duration::from_secs(60);

pub type Object = Map<String, Value>;

/// A JSON body. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        parse(&Raw::<T>::from_request(request, app).await?.0).map(Self)
    }
}

/// A body that is yet to be parsed as a `T`.
pub struct Raw<T>(pub Bytes, PhantomData<fn() -> T>);

impl<T> FromRequest<Arc<App>> for Raw<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let too_slow = |_| {
            let detail = format!("a body must arrive within {} seconds", BODY_WITHIN.as_secs());
            ApiError::new(StatusCode::REQUEST_TIMEOUT, detail)
        };
        let read =
            timeout(BODY_WITHIN, Bytes::from_request(request, app)).await.map_err(too_slow)?;
        let bytes = read.map_err(|rejection| {
            let detail = match rejection.status() {
                StatusCode::PAYLOAD_TOO_LARGE => {
                    format!("a body may have {} bytes, the files of all its messages included; send less, or raise `Server::max_body_bytes`", app.max_body_bytes)
                }
                _ => rejection.body_text(),
            };
            ApiError::new(rejection.status(), detail)
        })?;
        let mark = "\u{feff}".as_bytes();
        let bytes = if bytes.starts_with(mark) { bytes.slice(mark.len()..) } else { bytes };
        parts::check(&bytes, app.max_body_bytes).map(|()| Self(bytes, PhantomData))
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader =
        serde_json::Deserializer::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
    let refuse = |why: &dyn fmt::Display| {
        ApiError::invalid(format!("the body was refused: {:.2000}", why.to_string()))
    };
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|why| refuse(&why))?;
    reader.end().map(|()| value).map_err(|why| refuse(&why))
}

/// Whether a client sends this to mean that it does not use an option.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}

/// Flattened into a body, it refuses by name each other option that is in use.
#[derive(Clone, Copy, Debug, Default)]
pub struct NothingElse<const FALSE_IS_UNUSED: bool = true>;

impl<'de, const FALSE_IS_UNUSED: bool> Deserialize<'de> for NothingElse<FALSE_IS_UNUSED> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_used = |value: &Value| !is_blank(value) || value.is_boolean() && !FALSE_IS_UNUSED;
        match Object::deserialize(deserializer)?.iter().find(|(_, value)| is_used(value)) {
            Some((name, _)) => {
                Err(de::Error::custom(format_args!("`{name}` is not supported by this server")))
            }
            None => Ok(Self),
        }
    }
}

impl<const FALSE_IS_UNUSED: bool> JsonSchema for NothingElse<FALSE_IS_UNUSED> {
    fn schema_name() -> Cow<'static, str> {
        "NothingElse".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object" })
    }
}

/// Values by field. Unlike a map, it does not lose the first of two values for one field.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Fields(#[schemars(with = "Object")] pub Vec<(String, Value)>);

impl Fields {
    /// The same for two requests that differ only in the order of their fields.
    pub fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.0.sort_by(|one, other| one.0.cmp(&other.0));
        sorted
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with fields of the state")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// Which part of a listing is wanted.
#[derive(Clone, Copy)]
pub struct Page {
    pub offset: usize,
    pub limit: usize,
}

impl Page {
    pub fn new(offset: Option<u32>, limit: Option<u32>) -> Result<Self> {
        let (offset, limit) = (offset.unwrap_or(0) as usize, limit.unwrap_or(10) as usize);
        match limit {
            1..=MAX_PAGE => Ok(Self { offset, limit }),
            _ => Err(ApiError::invalid(format!("`limit` must be from 1 to {MAX_PAGE}"))),
        }
    }

    pub fn end(self) -> usize {
        self.offset + self.limit
    }

    pub fn of<T>(self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit).collect()
    }
}

/// The query of a URL. The table of routes has refused the names that the route does not take.
pub struct Options(pub Vec<(String, String)>);

impl<S: Sync + Send> FromRequestParts<S> for Options {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Query(pairs) =
            Query::try_from_uri(&parts.uri).map_err(|why| ApiError::invalid(why.body_text()))?;
        Ok(Self(pairs))
    }
}

impl Options {
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let refuse = |value| ApiError::invalid(format!("`{name}` cannot be {value:?}"));
        match Vec::from_iter(self.all(name))[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|_| refuse(value)),
            _ => Err(ApiError::invalid(format!("`{name}` is given more than once"))),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let value = self.get::<String>(name)?.unwrap_or("false".into());
        as_flag(&value).ok_or_else(|| ApiError::invalid(format!("`{name}` must be true or false")))
    }
}

pub fn as_flag(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// The header's standard has the key in quotes, and most clients send it bare. Both are one key.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let read = |sent: &HeaderValue| {
        let sent = sent.to_str().ok()?.trim();
        let key =
            if sent.starts_with('"') { serde_json::from_str(sent).ok()? } else { sent.to_owned() };
        let is_plain = key.is_ascii() && !key.starts_with('"');
        (is_plain && (1..=MAX_KEY_BYTES).contains(&key.len())).then_some(key)
    };
    let mut keys = Vec::from_iter(headers.get_all("idempotency-key").iter().map(read));
    keys.dedup();
    match &mut keys[..] {
        [] => Ok(None),
        [key @ Some(_)] => Ok(key.take()),
        [None] => Err(ApiError::invalid(format!(
            "an Idempotency-Key must have 1 to {MAX_KEY_BYTES} ASCII characters, bare or in one pair of quotes"
        ))),
        _ => Err(ApiError::invalid("the request has more than one Idempotency-Key")),
    }
}

/// How format 2 stored this key, if it was sent in quotes.
pub fn quoted(key: &str) -> String {
    Value::from(key).to_string()
}

/// Whether `whole` has each key of `part`, with an equal value.
pub fn contains(whole: &Object, part: &Object) -> bool {
    part.iter().all(|(key, value)| whole.get(key) == Some(value))
}

/// A client sends back `1.0` as `1`, and rounds a large integer. Neither is a write.
pub fn is_same_in_javascript(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(a, b)| is_same_in_javascript(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .all(|(key, a)| other.get(key).is_some_and(|b| is_same_in_javascript(a, b)))
        }
        _ => one == other,
    }
}
