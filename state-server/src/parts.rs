//! The limit on a body's parts, which is checked before any of them is built.
//!
//! Memory grows with the parts and not with the bytes: `{"a":1}` takes a hundred times its text.

use std::cell::Cell;
use std::fmt;

use axum::http::StatusCode;
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

use crate::api_error::{ApiError, Result};

/// What each counts as, beside a key or any other value.
const OBJECT_OR_LIST: usize = 10;
const STRING: usize = 2;

/// A string or a key counts once more for each so many bytes.
const BYTES_PER_PART: usize = 16;

const MAX_PARTS: usize = 500_000;

/// A body that is no JSON passes, since parsing it has the words for that.
pub fn check(body: &[u8], max_body_bytes: usize) -> Result<()> {
    let (limit, count) = (MAX_PARTS.max(max_body_bytes / 9), Cell::new(0));
    Count { count: &count, limit, reads_text: false }.add_all(body);
    if count.get() <= limit {
        return Ok(());
    }
    let detail = format!(
        "a body may have {limit} keys and values, where an object or a list counts as {OBJECT_OR_LIST}, and \
         a string as {STRING} and one more for each {BYTES_PER_PART} bytes; send bulk data as text, or in several requests"
    );
    Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
}

#[derive(Clone, Copy)]
struct Count<'a> {
    count: &'a Cell<usize>,
    limit: usize,
    /// Whether a string here is JSON that will be parsed too.
    reads_text: bool,
}

impl Count<'_> {
    fn add_all(self, json: &[u8]) {
        let _ = self.deserialize(&mut serde_json::Deserializer::from_slice(json));
    }

    fn add<E: Error>(self, parts: usize) -> Result<(), E> {
        self.count.set(self.count.get() + parts);
        if self.count.get() > self.limit { Err(E::custom("too many parts")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Count<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Count<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.add(1)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.add(1)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.add(1)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if self.reads_text {
            Self { reads_text: false, ..self }.add_all(text.as_bytes());
        }
        self.add(STRING + text.len() / BYTES_PER_PART)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Self { reads_text: false, ..self })?.is_some() {}
        self.add(OBJECT_OR_LIST)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            // OpenAI's tool calls have their arguments as text, and serde_json its raw values.
            let reads_text = key == "arguments" || key == "$serde_json::private::RawValue";
            entries.next_value_seed(Self { reads_text, ..self })?;
            self.add(1 + key.len() / BYTES_PER_PART)?;
        }
        self.add(OBJECT_OR_LIST)
    }
}
