//! The schemas that providers take. Each may allow more than the full one, which is checked here.

use schemars::Schema;
use schemars::transform::{RecursiveTransform, ReplaceConstValue, Transform};
use serde_json::{Map, Value, json};

use super::{items, text};
use crate::schema::{self, is_object};

/// The one field of the object in which any other value is asked for.
const WRAPPER: &str = "value";

const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

/// OpenAI and Anthropic refuse a union at the top of a tool's schema, and OpenAI an object that does
/// not list its properties.
pub(super) fn of_tool(full: &Value) -> Value {
    let Some(mut schema) = full.as_object().cloned() else { return full.clone() };
    let mut properties = full["properties"].as_object().cloned().unwrap_or_default();
    let mut rules = Map::new();
    for key in UNIONS.into_iter().chain(["enum", "not"]) {
        rules.extend(schema.shift_remove(key).map(|rule| (key.into(), rule)));
    }
    for variant in rules.values().flat_map(items) {
        for (name, own) in variant["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| own.clone());
            if known != own {
                *known = json!({ "anyOf": [known.take(), own] });
            }
        }
    }
    schema.insert("properties".into(), properties.into());
    describe(&mut schema, rules);
    schema.into()
}

/// Gemini ignores `const`.
pub(super) fn for_gemini(full: &Value) -> Value {
    let Ok(mut schema) = Schema::try_from(full.clone()) else { return full.clone() };
    RecursiveTransform(ReplaceConstValue::default()).transform(&mut schema);
    schema.to_value()
}

/// The schema of a reply, for a provider that takes only an object. [`bare_value`] undoes that.
pub(super) fn as_object(full: &Value) -> Value {
    match needs_wrapper(full) {
        true => schema::wrapped(WRAPPER, full),
        false => full.clone(),
    }
}

fn needs_wrapper(full: &Value) -> bool {
    !is_object(full) || UNIONS.iter().any(|key| full.get(key).is_some())
}

/// The JSON that was asked for. A model that the provider does not hold to a schema may fence it.
pub(super) fn bare_value(reply: &str, full: &Value) -> String {
    let fenced = reply.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(reply, |code| code.trim_start_matches("json"));
    match serde_json::from_str::<Map<String, Value>>(json) {
        Ok(object) if needs_wrapper(full) && object.keys().eq([WRAPPER]) => {
            object[WRAPPER].to_string()
        }
        _ => json.into(),
    }
}

/// The schema as a provider can enforce it: each object closed, and each field required. Of the limits
/// on values only `kept` stay, and the others become words. There is none for a map, a tuple, any JSON
/// or a type that holds itself.
pub(super) fn strict(full: &Value, kept: &[&str]) -> Option<Value> {
    let mut own = full.as_object()?.clone();
    if let [kind, null] = items(&full["type"])
        && null == "null"
    {
        own.insert("type".into(), kind.clone());
        if let Some(Value::Array(values)) = own.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        return Some(json!({ "anyOf": [strict(&own.into(), kept)?, { "type": "null" }] }));
    }
    let (mut schema, mut limits) = (Map::new(), Map::new());
    for (key, value) in own {
        let (key, value) = match &*key {
            "anyOf" | "oneOf" if full.get("type").is_none() => {
                let variants = items(&value).iter().map(|variant| strict(variant, kept));
                ("anyOf".into(), variants.collect::<Option<_>>()?)
            }
            "properties" => {
                let fields = value.as_object()?.iter();
                let fields = fields.map(|(name, field)| Some((name.clone(), strict(field, kept)?)));
                (key, fields.collect::<Option<Map<_, _>>>()?.into())
            }
            "items" => (key, strict(&value, kept)?),
            "const" => ("enum".into(), json!([value])),
            "additionalProperties" if value == false => continue,
            "anyOf"
            | "oneOf"
            | "allOf"
            | "$ref"
            | "prefixItems"
            | "additionalProperties"
            | "patternProperties" => return None,
            "required" | "title" | "$schema" => continue,
            "type" | "enum" | "description" => (key, value),
            "format" if FORMATS.contains(&text(&value)) => (key, value),
            limit if kept.contains(&limit) => (key, value),
            _ => {
                limits.insert(key, value);
                continue;
            }
        };
        schema.insert(key, value);
    }
    if is_object(full) {
        let is_closed = full["additionalProperties"] == false || full.get("properties").is_some();
        let fields =
            schema.entry("properties").or_insert(json!({})).as_object().filter(|_| is_closed)?;
        let required = Value::from_iter(fields.keys().cloned());
        schema
            .extend([("required".into(), required), ("additionalProperties".into(), false.into())]);
    }
    describe(&mut schema, limits);
    ["type", "anyOf", "enum"].iter().any(|key| schema.contains_key(*key)).then(|| schema.into())
}

/// What both of OpenAI's APIs take for the format of a reply.
pub(super) fn openai_format(full: &Value) -> Value {
    let limits =
        ["minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"];
    let object = as_object(full);
    let strict = strict(&object, &limits);
    json!({ "name": "reply", "strict": strict.is_some(), "schema": strict.unwrap_or(object) })
}

/// Tells the model of rules that the provider would refuse.
fn describe(schema: &mut Map<String, Value>, rules: Map<String, Value>) {
    if !rules.is_empty() {
        let description = schema.entry("description").or_insert(Value::Null);
        *description = format!("{} It must fit {}.", text(description), json!(rules)).trim().into();
    }
}
