//! JSON as the library stores it: checked, so that what is read back is what was written.
//!
//! ```
//! use serde_json::json;
//! use state_core::json;
//!
//! assert!(json::encode(&f64::NAN).is_err(), "it would come back as null");
//! assert_eq!(json::decode::<Vec<u8>>(&json!([1, 2])), Ok(vec![1, 2]));
//! assert_eq!(json::digest(&json!({ "a": 1, "b": 2 })), json::digest(&json!({ "b": 2, "a": 1 })));
//! ```

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

#[cfg(feature = "schemars")]
pub use super::schemas::{input_schema, state_schema, writes_schema};
use super::{Serde, ValueCodec};
pub use super::{decode, digest, encode};
use crate::schema::stored::Stored;

/// The default of each of a state's fields that has JSON.
pub fn defaults<S: Stored>() -> Map<String, Value> {
    let (state, fields) = (S::default(), S::MANIFEST.fields.iter().enumerate());
    fields
        .filter_map(|(at, field)| Some((field.name.into(), state.__encode_field(at).ok()?)))
        .collect()
}

/// The JSON of the state's field with this name.
pub fn field<S: Stored>(state: &S, name: &str) -> Result<Value, String> {
    let index = S::MANIFEST.fields.iter().position(|field| field.name == name);
    state.__encode_field(
        index.ok_or_else(|| format!("`{}` has no field `{name}`", S::MANIFEST.state))?,
    )
}

/// As [`decode`], but it passes over keys that the type has no place for.
pub fn decode_partly<T: Serialize + DeserializeOwned>(json: &Value) -> Result<T, String> {
    Serde::decode(json)
}

/// Whether serde_json writes the value as this JSON. It builds no second copy to find out.
pub fn is_json_of<T: Serialize + DeserializeOwned>(value: &T, json: &Value) -> bool {
    super::has_json::<T, Serde>(value, json)
}
