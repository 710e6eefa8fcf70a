//! JSON schemas: making one from a type, and checking a value against one.

use jsonschema::Validator;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

/// References are written out, since several providers do not follow them.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

pub(crate) fn is_object(schema: &Value) -> bool {
    schema["type"] == "object"
}

/// The schema with the type `object`, if it allows any JSON or each of its variants is an object.
pub(crate) fn as_object(schema: &Value) -> Option<Value> {
    let variants = schema.get("oneOf").or(schema.get("anyOf")).and_then(Value::as_array);
    let says_nothing = ["type", "enum", "const"].iter().all(|key| schema.get(key).is_none());
    let fits =
        is_object(schema) || says_nothing && variants.is_none_or(|all| all.iter().all(is_object));
    let mut object = schema.as_object().cloned().unwrap_or_default();
    object.insert("type".into(), "object".into());
    fits.then(|| object.into())
}

/// The schema of an object whose one field has this schema.
pub(crate) fn wrapped(field: &str, schema: &Value) -> Value {
    let mut inner = Schema::try_from(schema.clone()).unwrap_or_default();
    let mut follow_the_move = RecursiveTransform(|schema: &mut Schema| {
        if let Some(Value::String(target)) = schema.get_mut("$ref") {
            *target = target.replacen('#', &format!("#/properties/{field}"), 1);
        }
    });
    follow_the_move.transform(&mut inner);
    json!({ "type": "object", "properties": { field: inner }, "required": [field], "additionalProperties": false })
}

pub(crate) struct Checker(Validator);

impl Checker {
    pub fn new(schema: &Value) -> Result<Self, String> {
        // A reference in a server's schema must not read a file or a URL.
        let options = jsonschema::options().offline();
        options.build(schema).map(Self).map_err(|error| format!("{:.500}", error.to_string()))
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        let explain = |error: jsonschema::ValidationError| {
            format!(
                "at '{}': {:.500}",
                error.instance_path(),
                error.masked_with("the value").to_string()
            )
        };
        let causes = Vec::from_iter(self.0.iter_errors(value).take(8).map(explain));
        if causes.is_empty() { Ok(()) } else { Err(causes.join("; ")) }
    }
}
