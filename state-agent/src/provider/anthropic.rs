//! Anthropic's Messages API.

use serde_json::{Value, json};
use state_core::{Message, ToolCall, Usage};

use super::attempt::{Progress, Reader};
use super::blocks::{Block, Fields, arguments, fields_beside};
use super::prompt::{Content, Prompt, Turn, result_text};
use super::{Api, Provider, items, schemas, sum, text, unless_empty, with};
use crate::model::{ModelError, ToolChoice, ToolSpec};
use crate::tool::fits_a_name;

/// How many unions Anthropic compiles in one schema.
const MAX_UNIONS: usize = 16;

pub(super) struct Anthropic;

impl Api for Anthropic {
    fn mark(&self, _: &Provider) -> String {
        "anthropic".into()
    }

    fn path(&self, _: &str) -> String {
        "messages".into()
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| ("x-api-key", key.into()));
        key.into_iter().chain([("anthropic-version", "2023-06-01".into())]).collect()
    }

    fn body(&self, provider: &Provider, prompt: Prompt) -> Value {
        let request = prompt.request;
        let choice = match request.choice_of_tool() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::Required => json!({ "type": "any" }),
            ToolChoice::Named(name) => json!({ "type": "tool", "name": name }),
            ToolChoice::Forbidden => json!({ "type": "none" }),
        };
        let schema = request.schema.as_ref().map(schemas::as_object);
        let enforced = schema.as_ref().and_then(|schema| schemas::strict(schema, &[]));
        let enforced =
            enforced.filter(|schema| schema.to_string().matches("\"anyOf\"").count() <= MAX_UNIONS);
        let told = schema.filter(|_| enforced.is_none());
        let told =
            told.map(|schema| format!("Reply with only JSON that fits this schema: {schema}"));
        let system = prompt.instructions().into_iter().chain(told.as_deref());
        json!({
            "model": provider.model,
            "system": unless_empty(system.map(|text| json!({ "type": "text", "text": text })).collect()),
            "messages": Vec::from_iter(prompt.turns.into_iter().filter_map(message)),
            "tools": unless_empty(request.tools.iter().map(tool).collect()),
            "tool_choice": choice,
            "output_config": enforced.map(|schema| json!({ "format": { "type": "json_schema", "schema": schema } })),
            "max_tokens": provider.max_tokens.unwrap_or_else(|| default_max_tokens(&provider.model)),
            "temperature": provider.temperature,
            "cache_control": { "type": "ephemeral" },
            "stream": true,
        })
    }

    /// The top-level key caches up to the last message. A second mark lets the tools and instructions be
    /// reused after a trim, and by other threads.
    fn finish_body(&self, body: &mut Value) {
        let mark = body.get("cache_control").cloned();
        let last = body
            .get_mut("system")
            .and_then(|system| system.as_array_mut()?.last_mut()?.as_object_mut());
        if let (Some(mark), Some(last)) = (mark, last) {
            last.entry("cache_control").or_insert(mark);
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Reply>::default()
    }
}

/// The API wants a limit, and refuses one that is above the model's own.
fn default_max_tokens(model: &str) -> u32 {
    let lower = [
        ("3-opus", 4_096),
        ("3-haiku", 4_096),
        ("claude-3-5", 8_192),
        ("opus-4-0", 32_000),
        ("opus-4-1", 32_000),
        ("opus-4-2025", 32_000),
    ];
    lower.iter().find(|(family, _)| model.contains(family)).map_or(64_000, |(_, tokens)| *tokens)
}

fn tool(ToolSpec { name, description, schema }: &ToolSpec) -> Value {
    json!({ "name": name, "description": description, "input_schema": schemas::of_tool(schema) })
}

fn message(turn: Turn) -> Option<Value> {
    let (role, content): (_, Vec<_>) = match turn {
        Turn::System(_) => return None,
        Turn::User(contents) => ("user", contents.iter().map(content).collect()),
        Turn::Reply(blocks, _) => ("assistant", blocks.into_iter().filter_map(block).collect()),
        Turn::Results(results) => ("user", results.iter().map(result).collect()),
    };
    Some(json!({ "role": role, "content": content }))
}

fn content(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "type": "text", "text": text }),
        Content::File { media_type, base64 } => json!({
            "type": if media_type.starts_with("image/") { "image" } else { "document" },
            "source": { "type": "base64", "media_type": media_type, "data": base64 },
        }),
    }
}

fn block(block: Block) -> Option<Value> {
    match block {
        Block::Text(text, fields) => Some(with(json!({ "type": "text", "text": text }), fields)),
        Block::Call(ToolCall { id, name, arguments, .. }, fields) => {
            Some(with(json!({ "type": "tool_use", "id": call_id(&id), "name": name, "input": arguments }), fields))
        }
        Block::Kept(kept) => kept.opaque.or_else(|| {
            Some(json!({ "type": "thinking", "thinking": kept.text, "signature": kept.signature.unwrap_or_default() }))
        }),
        Block::File(_) => None,
    }
}

fn result(result: &Message) -> Value {
    let id = call_id(result.tool_call_id.as_deref().unwrap_or_default());
    let block = json!({ "type": "tool_result", "tool_use_id": id, "content": result_text(result) });
    with(block, Fields::from_iter(result.is_error.then(|| ("is_error".into(), true.into()))))
}

/// Another provider's id may have characters that Anthropic refuses.
fn call_id(id: &str) -> String {
    id.replace(|c| !fits_a_name(c), "_")
}

#[derive(Default)]
struct Reply {
    blocks: Vec<OpenBlock>,
    /// A later frame may leave some counts out.
    counts: Fields,
}

struct OpenBlock {
    index: Option<u64>,
    json: Value,
    /// The pieces of its `input`.
    input: String,
}

impl Reader for Reply {
    fn read(&mut self, frame: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        let index = frame["index"].as_u64();
        match text(&frame["type"]) {
            // A gateway that has begun again would mix two replies.
            "message_start" if !self.blocks.is_empty() => return Err(ModelError::broken_off()),
            "message_start" => {
                let message = &frame["message"];
                items(&message["content"])
                    .iter()
                    .for_each(|block| self.open(None, block, progress));
                self.note(message, &message["usage"], progress);
            }
            "content_block_start" => self.open(index, &frame["content_block"], progress),
            "content_block_delta" => {
                let block = self.blocks.iter_mut().rfind(|block| block.index == index);
                let block = block
                    .ok_or_else(|| ModelError::unreadable("a piece of a block that never began"))?;
                block.add(&frame["delta"], progress);
            }
            "message_delta" => self.note(&frame["delta"], &frame["usage"], progress),
            "message_stop" => progress.is_closed = true,
            _ => {}
        }
        Ok(())
    }

    fn blocks(self: Box<Self>) -> Result<Vec<Block>, ModelError> {
        self.blocks.into_iter().map(OpenBlock::finish).collect()
    }
}

impl Reply {
    fn open(&mut self, index: Option<u64>, block: &Value, progress: &mut Progress) {
        progress.say(text(&block["text"]));
        progress.think(text(&block["thinking"]));
        let json = block.as_object().cloned().unwrap_or_default().into();
        self.blocks.push(OpenBlock { index, json, input: String::new() });
    }

    fn note(&mut self, message: &Value, counts: &Value, progress: &mut Progress) {
        progress.stop(text(&message["stop_reason"]));
        if message["stop_reason"] == "refusal" {
            progress.refusal += text(&message["stop_details"]["explanation"]);
        }
        self.counts.extend(fields_beside(counts, &[]));
        let counts = Value::from(self.counts.clone());
        // The top-level counts leave out such work as a compaction, which is billed too.
        let iterations = items(&counts["iterations"])
            .iter()
            .map(usage)
            .fold(Usage::default(), |all, one| all + one);
        progress.count(std::cmp::max_by_key(iterations, usage(&counts), Usage::total));
    }
}

fn usage(counts: &Value) -> Usage {
    let (read, written) = ("/cache_read_input_tokens", "/cache_creation_input_tokens");
    let mut usage = Usage::new(
        sum(counts, &["/input_tokens", read, written]),
        sum(counts, &["/output_tokens"]),
    );
    (usage.cached_tokens, usage.cache_write_tokens) =
        (sum(counts, &[read]), sum(counts, &[written]));
    usage.reasoning_tokens = sum(counts, &["/output_tokens_details/thinking_tokens"]);
    usage
}

impl OpenBlock {
    fn add(&mut self, delta: &Value, progress: &mut Progress) {
        progress.say(text(&delta["text"]));
        progress.think(text(&delta["thinking"]));
        for (key, value) in fields_beside(delta, &["type"]) {
            match &*key {
                "partial_json" => self.input += text(&value),
                "citation" => match &mut self.json["citations"] {
                    Value::Array(citations) => citations.push(value),
                    none => *none = json!([value]),
                },
                _ => match (&*key, &mut self.json[&key]) {
                    ("text" | "thinking" | "content", Value::String(own)) => *own += text(&value),
                    (_, own) => *own = value,
                },
            }
        }
    }

    fn finish(Self { mut json, input, .. }: Self) -> Result<Block, ModelError> {
        if !input.is_empty() {
            json["input"] = arguments(&input);
        }
        Ok(match text(&json["type"]) {
            "text" => {
                Block::Text(text(&json["text"]).into(), fields_beside(&json, &["type", "text"]))
            }
            "thinking" => Block::thought(text(&json["thinking"]), text(&json["signature"])),
            "tool_use" if text(&json["name"]).is_empty() => return Err(ModelError::nameless_call()),
            "tool_use" => {
                let call =
                    ToolCall::new(text(&json["id"]), text(&json["name"]), json["input"].clone());
                Block::Call(call, fields_beside(&json, &["type", "id", "name", "input"]))
            }
            "" => return Err(ModelError::unreadable("a block with no type")),
            _ => Block::opaque("", json),
        })
    }
}
