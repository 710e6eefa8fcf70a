//! Values as the page's script wants them: as text, split the way that writes address them.

use serde_json::{Value, json};
use state_core::{Message, Role};

use crate::console::wording::{self, text};
use crate::messages;

/// One item of a list. `is_said` holds of those of a conversation.
pub fn item(value: &Value, is_said: bool) -> Value {
    messages::stored(value)
        .filter(|_| is_said)
        .map_or_else(|| wording::json(value).into(), |message| said(&message))
}

fn said(message: &Message) -> Value {
    let calls = message
        .tool_calls
        .iter()
        .map(|call| format!("calls {} with {}", text(&call.name), wording::json(&call.arguments)));
    let files = message
        .attachments
        .iter()
        .map(|file| text(format_args!("attaches {} bytes of {}", file.size(), file.media_type())));
    let role = match message.role {
        Role::Tool if message.is_error => json!("failed tool"),
        role => json!(role),
    };

    json!({ "role": role, "name": message.name.as_ref().map(text), "text": wording::lines(&message.text), "notes": Vec::from_iter(calls.chain(files)) })
}

/// A field's value: its items, or its entries, or the whole of it.
pub fn cells(value: &Value, is_said: bool) -> Value {
    match value {
        Value::Array(items) => {
            json!({ "items": Vec::from_iter(items.iter().map(|value| item(value, is_said))) })
        }
        Value::Object(map) => {
            json!({ "entries": Vec::from_iter(map.iter().map(|(key, value)| [wording::json(key), wording::json(value)])) })
        }
        value => json!({ "text": wording::json(value) }),
    }
}
