//! JSON that is known to load again, and its digests.

mod encoder;
mod fingerprint;
mod key_order;
pub(crate) mod numbers;
pub mod public;
#[cfg(feature = "schemars")]
pub(crate) mod schemas;
mod size;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::panics::guarded;
use encoder::{Encoder, Purpose};
use fingerprint::{Fingerprint, LARGE};
use key_order::{InOrder, KEY_ORDER};

/// A value, or why it has no faithful JSON or does not decode.
pub type Coded<T> = Result<T, String>;

/// The most that one write, argument, question, answer or `once` result may hold.
pub(crate) const MAX_BYTES: usize = 32 << 20;

/// How deeply such a value may nest. A record adds levels, and the parser stops at 128.
pub(crate) const MAX_DEPTH: usize = 64;

/// The levels that a gather puts around its items.
const GATHER_DEPTH: usize = 4;

/// How a `T` is written and read: by its own serde impls, or by a field's `#[serde(with)]`.
pub trait ValueCodec<T> {
    fn serialize<S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error>;

    fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<T, D::Error>;

    /// Encodes one write, within the limits.
    fn encode(value: &T) -> Coded<Value> {
        guarded(|| size::check(|to| Self::serialize(value, to)))?;
        round_trip::<T, Self>(value, MAX_DEPTH)
    }

    /// Encodes a whole field, which many writes may have grown past the size of one.
    fn encode_field(value: &T) -> Coded<Value> {
        round_trip::<T, Self>(value, MAX_DEPTH + GATHER_DEPTH)
    }

    fn decode(json: &Value) -> Coded<T> {
        if !key_order::holds(json, KEY_ORDER) {
            return guarded(|| Self::deserialize(json).map_err(|e| locate::<T, Self>(json, e)));
        }
        // A `Value` would hand over its keys sorted. Text hands them over as they are written.
        let text = serde_json::to_vec(&InOrder(json)).map_err(|error| error.to_string())?;
        guarded(|| {
            Self::deserialize(&mut serde_json::Deserializer::from_slice(&text))
                .map_err(|error| locate::<T, Self>(&key_order::unordered(json.clone()), error))
        })
    }

    /// Decodes what was stored, and refuses if the type no longer has a place for all of it.
    fn decode_whole(json: &Value) -> Coded<T> {
        let value = Self::decode(json)?;
        if weight(json) > LARGE && has_json::<T, Self>(&value, json) {
            return Ok(value);
        }
        let encoder = Encoder::new(MAX_DEPTH + GATHER_DEPTH, Purpose::Plain);
        let again = guarded(|| Ok(Self::serialize(&value, encoder).ok()))?;
        match again.and_then(|again| lost_key(json, &again)) {
            Some(path) => {
                Err(format!("its type has no place for `{}`", path.trim_start_matches('.')))
            }
            None => Ok(value),
        }
    }
}

/// A type's own serde impls.
pub struct Serde;

impl<T: Serialize + DeserializeOwned> ValueCodec<T> for Serde {
    fn serialize<S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        value.serialize(to)
    }

    fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::deserialize(from)
    }
}

/// The value's JSON, or why it would not come back the same or is too large.
pub fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Coded<Value> {
    Serde::encode(value)
}

/// The value, or why the JSON does not fit its type or has something that the type would drop.
pub fn decode<T: Serialize + DeserializeOwned>(json: &Value) -> Coded<T> {
    Serde::decode_whole(json)
}

/// Encodes a value that a person is shown, so its type need not decode.
pub(crate) fn show<T: Serialize + ?Sized>(value: &T) -> Coded<Value> {
    encode_only(value, Purpose::Show)
}

/// Encodes a value that will be decoded as a type that is not known here.
pub(crate) fn send<T: Serialize + ?Sized>(value: &T) -> Coded<Value> {
    encode_only(value, Purpose::Send)
}

/// As [`show`], but it adds no list of any map's order.
pub(crate) fn plain<T: Serialize + ?Sized>(value: &T) -> Coded<Value> {
    encode_only(value, Purpose::Plain)
}

/// A value as format 1 digested it: with no list of any map's order.
pub(crate) fn unordered<T: Serialize + ?Sized>(value: &T) -> Coded<Value> {
    plain(value).map(key_order::unordered)
}

/// Decoding takes a `$key_order` for a map's order, and drops it. This refuses JSON from outside in
/// which that key was data instead. `again` encodes what the JSON decoded to.
pub(crate) fn check_order_keys(given: &Value, again: impl FnOnce() -> Coded<Value>) -> Coded<()> {
    match !key_order::holds(given, KEY_ORDER) || key_order::keeps_lists(given, &again()?) {
        true => Ok(()),
        false => Err(key_order::reserved(KEY_ORDER)),
    }
}

fn encode_only<T: Serialize + ?Sized>(value: &T, purpose: Purpose) -> Coded<Value> {
    let encode = || value.serialize(Encoder::new(MAX_DEPTH, purpose)).map_err(|e| e.to_string());
    guarded(|| size::check(|to| value.serialize(to)).and_then(|()| encode()))
}

fn round_trip<T, C: ValueCodec<T> + ?Sized>(value: &T, depth: usize) -> Coded<Value> {
    let encode = |value: &T| {
        C::serialize(value, Encoder::new(depth, Purpose::Store)).map_err(|error| error.to_string())
    };
    let reload = |json: &Value| {
        encode(&C::decode(json).map_err(|error| format!("its JSON does not decode: {error}"))?)
    };
    guarded(|| {
        let mut json = encode(value)?;
        if weight(&json) > LARGE && !key_order::has_lists(&json) {
            let is_faithful = reloads_from_text::<T, C>(json);
            json = encode(value)?;
            if is_faithful {
                return Ok(json);
            }
        }
        key_order::settle(&mut json, reload)?;
        let again = reload(&json)?;
        if again != json && key_order::unordered(again) != key_order::unordered(json.clone()) {
            return Err("its JSON decodes to a different value".into());
        }
        Ok(json)
    })
}

/// Whether the JSON is seen to decode to a value with the same JSON. The two are never held at once.
fn reloads_from_text<T, C: ValueCodec<T> + ?Sized>(json: Value) -> bool {
    let (text, before) = (json.to_string(), Fingerprint::deserialize(json).ok());
    let reloaded = C::deserialize(&mut serde_json::Deserializer::from_str(&text));
    before.is_some() && reloaded.is_ok_and(|value| fingerprint::<T, C>(&value) == before)
}

fn fingerprint<T, C: ValueCodec<T> + ?Sized>(value: &T) -> Option<Fingerprint> {
    let mut text = Vec::new();
    guarded(|| Ok(C::serialize(value, &mut serde_json::Serializer::new(&mut text)))).ok()?.ok()?;
    serde_json::from_slice(&text).ok()
}

/// Whether serde_json writes the value as this JSON.
pub fn has_json<T, C: ValueCodec<T> + ?Sized>(value: &T, json: &Value) -> bool {
    Fingerprint::deserialize(json).is_ok_and(|json| fingerprint::<T, C>(value) == Some(json))
}

/// Says where a value failed to decode. Tracking the path is slow, so only a failure pays for it.
fn locate<T, C: ValueCodec<T> + ?Sized>(json: &Value, error: serde_json::Error) -> String {
    let mut track = serde_path_to_error::Track::new();
    let _ = C::deserialize(serde_path_to_error::Deserializer::new(json, &mut track));
    match track.path().to_string().as_str() {
        "." => error.to_string(),
        path => format!("at `{path}`: {error}"),
    }
}

/// About how many bytes the JSON takes.
pub fn weight(json: &Value) -> usize {
    match json {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => 2 + items.iter().map(weight).sum::<usize>(),
        Value::Object(map) => 2 + map.iter().map(|(k, v)| k.len() + 3 + weight(v)).sum::<usize>(),
        _ => 4,
    }
}

/// About how many bytes of memory the `Value` takes. An object has room for eleven entries at least.
pub(crate) fn footprint(json: &Value) -> usize {
    let inner = match json {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(footprint).sum(),
        Value::Object(map) => {
            640 + map.iter().map(|(k, v)| 32 + k.len() + footprint(v)).sum::<usize>()
        }
        _ => 0,
    };
    size_of::<Value>() + inner
}

/// The path of a key that holds something in `stored` and is not in `kept`.
fn lost_key(stored: &Value, kept: &Value) -> Option<String> {
    match (stored, kept) {
        (Value::Object(stored), Value::Object(kept)) => stored.iter().find_map(|(key, value)| {
            let below = match kept.get(key) {
                Some(kept) => lost_key(value, kept)?,
                None if value.is_null() || key == KEY_ORDER => return None,
                None => String::new(),
            };
            Some(format!(".{key}{below}"))
        }),
        (Value::Array(stored), Value::Array(kept)) => {
            // A set may come back in another order, so any item may be the one that kept it.
            let mut pairs = stored.iter().zip(kept).enumerate();
            let (at, below) = pairs.find_map(|(at, (a, b))| Some((at, lost_key(a, b)?)))?;
            (sorted(stored) != sorted(kept)).then(|| format!("[{at}]{below}"))
        }
        _ => None,
    }
}

/// The items' canonical texts, in order.
pub(crate) fn sorted(items: &[Value]) -> Vec<String> {
    let mut texts: Vec<String> = items.iter().map(canonical).collect();
    texts.sort_unstable();
    texts
}

/// Compact JSON with sorted keys. Integers keep every digit, which RFC 8785 would round.
fn canonical(json: &Value) -> String {
    let mut json = json.clone();
    json.sort_all_objects();
    json.to_string()
}

/// The SHA-256 of a value's canonical JSON, in hex.
pub fn digest(json: &Value) -> String {
    sha256(canonical(json).as_bytes())
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// A 128-bit name, in hex, for a list of texts.
pub(crate) fn derive_id(parts: &[&str]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex(&hasher.finalize()[..16])
}

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}
