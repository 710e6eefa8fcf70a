//! What a tool takes, and a name for that which changes when it does.

use serde_json::{Value, json};
use state_core::json::digest;

use crate::model::ToolSpec;
use crate::schema::{Checker, is_object};

/// The longest name that every provider takes.
pub(crate) const MAX_NAME_BYTES: usize = 64;

pub(crate) fn fits_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-".contains(c)
}

pub(super) struct Definition {
    pub spec: ToolSpec,
    /// It covers the descriptions too, since they say what an argument means.
    pub digest: String,
    checker: Result<Checker, String>,
}

impl Definition {
    pub fn new(spec: ToolSpec) -> Self {
        Self { digest: digest(&json!(spec)), checker: Checker::new(&spec.schema), spec }
    }

    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        match (arguments, &self.checker) {
            (_, Err(why)) => Err(format!("the tool's own schema is invalid: {why}")),
            (Value::Object(_), Ok(checker)) => checker.check(arguments),
            (Value::String(text), _) => {
                Err(format!("{text:.200} is not a JSON object that can be used"))
            }
            _ => Err("they must be a JSON object".into()),
        }
    }

    /// Why it could never be called.
    pub fn fault(&self) -> Option<String> {
        let ToolSpec { name, schema, .. } = &self.spec;
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(fits_a_name) {
            Some(format!(
                "a tool is named {name:?}; use 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`"
            ))
        } else if let Err(why) = &self.checker {
            Some(format!("the schema of the tool `{name}` is invalid: {why}"))
        } else if !is_object(schema) {
            Some(format!("the arguments of the tool `{name}` are no JSON object"))
        } else {
            None
        }
    }
}
