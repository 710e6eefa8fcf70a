//! What a question is about, as named values, and the form that answers it.

use serde_json::{Value, json};
use state_core::Question;

use crate::console::wording::{self, lines, pretty, text};
use crate::review::{ShownCall, is_of_tool};

/// A text goes without its quotes, unless it could then be taken for another text or for no text.
fn plainly(value: &Value) -> Value {
    let is_clear = |said: &&str| {
        !said.is_empty()
            && said.trim() == *said
            && lines(said) == *said
            && serde_json::from_str::<Value>(said).is_err()
    };
    match value.as_str().filter(is_clear) {
        Some(said) => json!({ "text": said }),
        None => json!({ "json": pretty(value) }),
    }
}

fn named<'a>(entries: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Value {
    entries.into_iter().map(|(name, value)| json!([text(name), plainly(value)])).collect()
}

/// All of a call or a question. Nothing is cut, since an approval covers all of it.
pub fn subject(question: &Question, payload: &Value) -> Value {
    if question.erased {
        return json!({ "values": [["", { "text": "(erased)" }]] });
    }
    let mut asked = question.clone();
    asked.payload = payload.clone();
    match (ShownCall::of(&asked), payload.as_object()) {
        (Some(call), Some(entries)) => {
            let is_note = |key: &str| is_of_tool(payload) && !matches!(key, "tool" | "arguments");
            let notes = entries.iter().filter(|(key, _)| is_note(key));
            json!({ "tool": text(call.name), "values": named(&call.arguments), "notes": named(notes) })
        }
        (None, Some(entries)) => {
            let has_form = schema_in(payload).is_some();
            json!({ "values": named(entries.iter().filter(|(key, _)| !has_form || *key != "schema")) })
        }
        (call, None) => {
            json!({ "tool": call.map(|call| text(call.name)), "values": [["", plainly(payload)]] })
        }
    }
}

/// An MCP server sends the schema of what it asks for as part of its question.
fn schema_in(payload: &Value) -> Option<&Value> {
    payload
        .get("schema")
        .filter(|schema| schema["type"] == "object" && payload["server"].is_string())
}

/// For a node that asks for a simple type and gives no schema.
fn schema_of_type(name: &str) -> Value {
    let inner = |outer| name.strip_prefix(outer)?.strip_suffix('>').map(schema_of_type);
    let bits = |sign| {
        name.strip_prefix(sign).filter(|bits| ["8", "16", "32", "64", "128", "size"].contains(bits))
    };
    match (name, bits('u'), bits('i')) {
        ("String", ..) => json!({ "type": "string" }),
        ("bool", ..) => json!({ "type": "boolean" }),
        ("f32" | "f64", ..) => json!({ "type": "number" }),
        (_, Some(bits), _) => {
            json!({ "type": "integer", "format": format!("uint{bits}"), "minimum": 0 })
        }
        (_, _, Some(bits)) => json!({ "type": "integer", "format": format!("int{bits}") }),
        _ => inner("Vec<")
            .map(|items| json!({ "type": "array", "items": items }))
            .or(inner("Option<").map(|some| json!({ "anyOf": [some, { "type": "null" }] })))
            .unwrap_or(json!({})),
    }
}

/// The schema of the answer or the edit, with the JSON that an edit starts from. A tool's edit is of its arguments.
pub fn form(question: &Question) -> Option<Value> {
    let (payload, schema) = (&question.payload, question.schema.as_ref());
    Some(match &question.expects {
        Some(name) => {
            json!({ "schema": schema.or(schema_in(payload)).cloned().unwrap_or_else(|| schema_of_type(name)) })
        }
        None if !question.takes_edits() => return None,
        None if is_of_tool(payload) => json!({
            "schema": schema.and_then(|schema| schema.pointer("/properties/arguments")),
            "start": wording::json(&payload["arguments"]),
            "tool": payload["tool"],
        }),
        None => json!({ "schema": schema, "start": wording::json(payload) }),
    })
}
