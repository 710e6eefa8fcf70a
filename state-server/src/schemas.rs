//! The JSON Schemas of what clients send to a graph and get from it.
//!
//! They are the manifest's, changed where the server changes the JSON: it takes a list of writes for a
//! gather, and it words messages as LangChain does.

use serde_json::{Value, json};
use state_core::{Field, Merge, START};

use crate::hosted::Hosted;

const MESSAGE: &str = "#/$defs/Message";

impl Hosted {
    pub fn input_schema(&self) -> Value {
        self.writes_schema(START)
    }

    /// What a client may send as an input, or in an edit as this node.
    pub fn writes_schema(&self, writer: &str) -> Value {
        let may_write = |field: &Field| {
            let own = self.outline.field(field.name);
            own.is_some_and(|own| self.outline.objection(own, writer).is_none())
                && (writer != START || field.may_be_written_by(START))
        };
        let mut schema = self.typed.writes_schema(&may_write);
        for field in &self.outline.fields {
            let Some(property) = schema["properties"].get_mut(field.json_name()) else { continue };
            if matches!(field.merge, Merge::Append | Merge::Union | Merge::Messages | Merge::ById) {
                let description =
                    property.as_object_mut().and_then(|item| item.remove("description"));
                let is_chat = field.merge == Merge::Messages && property["$ref"] == MESSAGE;
                let items = if is_chat { sent_message() } else { property.take() };
                *property = json!({ "type": "array", "items": items });
                if field.required {
                    property["minItems"] = 1.into();
                }
                if let Some(description) = description {
                    property["description"] = description;
                }
            }
        }
        schema
    }

    pub fn state_schema(&self) -> Value {
        let mut schema = self.typed.state_schema(&|name| self.filter.shows(name));
        for (field, default) in self.filter.values(&self.typed.defaults()) {
            schema["properties"][field]["default"] = default;
        }
        for field in
            self.outline.fields.iter().filter(|field| self.filter.is_conversation(&field.name))
        {
            let property = &mut schema["properties"][field.json_name()];
            if property["items"]["$ref"] == MESSAGE {
                property["items"] = shown_message();
            }
        }
        schema
    }
}

/// The plainest of the shapes that [`from_client`](crate::messages::from_client) takes, or a message
/// that the client was shown.
fn sent_message() -> Value {
    let plain = json!({
        "type": "object",
        "properties": {
            "role": { "enum": ["user", "assistant", "system", "tool"] },
            "content": { "type": ["string", "array"] },
            "id": { "type": "string" },
            "name": { "type": "string" },
        },
        "required": ["role", "content"],
    });
    json!({ "anyOf": [{ "type": "string" }, plain, shown_message()] })
}

/// What [`langchain`](crate::messages::langchain) makes.
fn shown_message() -> Value {
    let calls = json!({
        "type": "array",
        "items": {
            "type": "object",
            "properties": { "id": { "type": "string" }, "name": { "type": "string" }, "args": {}, "type": { "type": "string" } },
            "required": ["id", "name", "args"],
        },
    });
    json!({
        "type": "object",
        "properties": {
            "type": { "enum": ["human", "ai", "system", "tool"] },
            "id": { "type": ["string", "null"] },
            "content": { "type": ["string", "array"] },
            "name": { "type": ["string", "null"] },
            "tool_calls": calls,
            "invalid_tool_calls": calls,
            "tool_call_id": { "type": "string" },
            "status": { "enum": ["success", "error"] },
            "usage_metadata": { "type": ["object", "null"] },
            "additional_kwargs": { "type": "object" },
            "response_metadata": { "type": "object" },
        },
        "required": ["type", "content"],
    })
}
