//! `/chat/completions`, as OpenAI defined it and other servers imitate it.

mod calls;
mod reply;

use serde_json::{Value, json};
use state_core::json::digest;

use super::attempt::Reader;
use super::blocks::{Block, Fields, fields_beside};
use super::prompt::{Content, Prompt, Turn, result_text};
use super::{Api, Provider, schemas, unless_empty, with};
use crate::model::{ToolChoice, ToolSpec};
pub(super) use reply::usage;

pub(super) struct Chat;

impl Api for Chat {
    /// Each server has its own keys for reasoning, and refuses another's.
    fn mark(&self, provider: &Provider) -> String {
        format!("openai:{:.8}", digest(&json!([provider.host(), provider.model])))
    }

    fn path(&self, _: &str) -> String {
        "chat/completions".into()
    }

    fn body(&self, provider: &Provider, Prompt { request, turns }: Prompt) -> Value {
        let choice = match request.choice_of_tool() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
            ToolChoice::Forbidden => "none".into(),
        };
        let format = |schema| json!({ "type": "json_schema", "json_schema": schemas::openai_format(schema) });
        // Other servers and models cache without being asked.
        let must_ask =
            provider.host() == "openrouter.ai" && provider.model.starts_with("anthropic/");
        json!({
            "model": provider.model,
            "messages": Vec::from_iter(turns.into_iter().flat_map(messages)),
            "tools": unless_empty(request.tools.iter().map(tool).collect()),
            "tool_choice": choice,
            "response_format": request.schema.as_ref().map(format),
            key_of_max_tokens(&provider.model): provider.max_tokens,
            "temperature": provider.temperature,
            "cache_control": must_ask.then(|| json!({ "type": "ephemeral" })),
            "stream": true,
            "stream_options": { "include_usage": true },
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reply::Reply>::default()
    }
}

/// OpenAI's reasoning models refuse the old key, and many other servers know no other.
fn key_of_max_tokens(model: &str) -> &'static str {
    match model.as_bytes() {
        [b'g', b'p', b't', b'-', b'5'..=b'9', ..] | [b'o', b'1'..=b'9', ..] => {
            "max_completion_tokens"
        }
        _ => "max_tokens",
    }
}

fn tool(ToolSpec { name, description, schema }: &ToolSpec) -> Value {
    let function =
        json!({ "name": name, "description": description, "parameters": schemas::of_tool(schema) });
    json!({ "type": "function", "function": function })
}

fn messages(turn: Turn) -> Vec<Value> {
    match turn {
        Turn::System(text) => vec![json!({ "role": "system", "content": text })],
        Turn::User(contents) => match &contents[..] {
            [Content::Text(text)] => vec![json!({ "role": "user", "content": text })],
            _ => vec![json!({ "role": "user", "content": Vec::from_iter(contents.iter().map(content)) })],
        },
        Turn::Reply(blocks, _) => vec![reply(blocks)],
        Turn::Results(results) => Vec::from_iter(results.iter().map(|result| {
            json!({ "role": "tool", "tool_call_id": result.tool_call_id, "content": result_text(result) })
        })),
    }
}

fn content(content: &Content) -> Value {
    let (kind, base64) = match content {
        Content::Text(text) => return json!({ "type": "text", "text": text }),
        Content::File { media_type, base64 } => (media_type, base64),
    };
    let url = format!("data:{kind};base64,{base64}");
    match kind.split_once('/') {
        Some(("image", _)) => json!({ "type": "image_url", "image_url": { "url": url } }),
        Some(("audio", format)) => {
            let format = format.trim_start_matches("x-").replace("mpeg", "mp3");
            json!({ "type": "input_audio", "input_audio": { "data": base64, "format": format } })
        }
        _ => {
            json!({ "type": "file", "file": { "filename": kind.replace('/', "."), "file_data": url } })
        }
    }
}

fn reply(blocks: Vec<Block>) -> Value {
    let (mut text, mut thinking, mut calls, mut fields) =
        (String::new(), None, Vec::new(), Fields::new());
    for block in blocks {
        match block {
            Block::Text(more, _) => text += &more,
            Block::Call(call, own) => {
                let function =
                    json!({ "name": call.name, "arguments": call.arguments.to_string() });
                calls.push(with(
                    json!({ "type": "function", "id": call.id, "function": function }),
                    own,
                ));
            }
            Block::Kept(kept) => {
                let opaque = kept.opaque.unwrap_or_default();
                fields.extend(fields_beside(&opaque, &[reply::KEY]));
                match opaque[reply::KEY].as_str().unwrap_or(reply::USUAL_KEY) {
                    _ if kept.text.is_empty() => {}
                    "content" => thinking = Some(kept.text),
                    key => _ = fields.insert(key.into(), kept.text.into()),
                }
            }
            Block::File(_) => {}
        }
    }
    let chunk = |text| json!({ "type": "text", "text": text });
    let content = match thinking {
        Some(thinking) => {
            let thinking = json!({ "type": "thinking", "thinking": [chunk(thinking)] });
            [thinking].into_iter().chain((!text.is_empty()).then(|| chunk(text))).collect()
        }
        None => Value::from(text),
    };
    fields.extend(unless_empty(calls).map(|calls| ("tool_calls".into(), calls.into())));
    with(json!({ "role": "assistant", "content": content }), fields)
}
