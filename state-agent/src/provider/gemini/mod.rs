//! Google's Gemini API.

mod reply;

use serde_json::{Value, json};
use state_core::{Message, ToolCall};

use super::attempt::Reader;
use super::blocks::{Block, Fields, fields_beside};
use super::prompt::{Content, Prompt, Turn, result_text};
use super::{Api, Provider, schemas, unless_empty, with};
use crate::model::{MADE_UP_ID, ToolChoice, ToolSpec};

const SIGNATURE: &str = "thoughtSignature";

/// Gemini 3 refuses a reply whose calls have no signature. Google gives this one for another model's.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) struct Gemini;

impl Api for Gemini {
    fn mark(&self, _: &Provider) -> String {
        "gemini".into()
    }

    fn path(&self, model: &str) -> String {
        format!("models/{}:streamGenerateContent?alt=sse", model.trim_start_matches("models/"))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        Vec::from_iter(key.map(|key| ("x-goog-api-key", key.into())))
    }

    fn body(&self, provider: &Provider, prompt: Prompt) -> Value {
        let request = prompt.request;
        let choice = match request.choice_of_tool() {
            ToolChoice::Auto => None,
            ToolChoice::Required => Some(json!({ "mode": "ANY" })),
            ToolChoice::Named(name) => {
                Some(json!({ "mode": "ANY", "allowedFunctionNames": [name] }))
            }
            ToolChoice::Forbidden => Some(json!({ "mode": "NONE" })),
        };
        let config = json!({
            "maxOutputTokens": provider.max_tokens,
            "temperature": provider.temperature,
            "responseMimeType": request.schema.as_ref().map(|_| "application/json"),
            "responseJsonSchema": request.schema.as_ref().map(schemas::for_gemini),
        });
        let system = unless_empty(
            prompt.instructions().iter().map(|text| json!({ "text": text })).collect(),
        );
        let tools = unless_empty(request.tools.iter().map(tool).collect());
        let signs = !["gemini-1", "gemini-2"].iter().any(|family| provider.model.contains(family));
        json!({
            "systemInstruction": system.map(|parts| json!({ "parts": parts })),
            "contents": Vec::from_iter(prompt.turns.into_iter().filter_map(|turn| message(turn, signs))),
            "tools": tools.map(|tools| json!([{ "functionDeclarations": tools }])),
            "toolConfig": choice.map(|choice| json!({ "functionCallingConfig": choice })),
            "generationConfig": fields_beside(&config, &[]),
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reply::Reply>::default()
    }
}

fn tool(ToolSpec { name, description, schema }: &ToolSpec) -> Value {
    let parameters = schemas::for_gemini(&schemas::of_tool(schema));
    json!({ "name": name, "description": description, "parametersJsonSchema": parameters })
}

fn message(turn: Turn, signs: bool) -> Option<Value> {
    let (role, parts) = match turn {
        Turn::System(_) => return None,
        Turn::User(contents) => ("user", contents.iter().map(content).collect()),
        Turn::Reply(blocks, files) => ("model", reply(blocks, &files, signs)),
        Turn::Results(results) => ("user", results.iter().map(result).collect()),
    };
    Some(json!({ "role": role, "parts": parts }))
}

fn content(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "text": text }),
        Content::File { media_type, base64 } => {
            json!({ "inline_data": { "mime_type": media_type, "data": base64 } })
        }
    }
}

fn reply(blocks: Vec<Block>, files: &[Content], signs: bool) -> Vec<Value> {
    let (mut blocks, mut files, mut parts) =
        (blocks.into_iter().peekable(), files.iter(), Vec::new());
    let mut for_first_call = signs.then(|| NO_SIGNATURE.to_owned());
    let signed = |part, signature: Option<String>| {
        with(
            part,
            Fields::from_iter(signature.map(|signature| (SIGNATURE.into(), signature.into()))),
        )
    };
    while let Some(block) = blocks.next() {
        parts.extend(match block {
            Block::Text(text, _) => Some(json!({ "text": text })),
            Block::Call(ToolCall { id, name, arguments, signature, .. }, _) => {
                let call = with(json!({ "name": name, "args": arguments }), own_id(&id));
                Some(signed(json!({ "functionCall": call }), signature.or(for_first_call.take())))
            }
            Block::File(fields) => files.next().map(|file| with(content(file), fields)),
            // A signature is of the text that follows it. Gemini does not want its thoughts back.
            Block::Kept(kept) if kept.signature.is_some() => {
                let text = match blocks.next_if(|next| matches!(next, Block::Text(..))) {
                    Some(Block::Text(text, _)) => text,
                    _ => String::new(),
                };
                Some(signed(json!({ "text": text }), kept.signature))
            }
            Block::Kept(kept) => kept.opaque,
        });
    }
    parts
}

fn result(result: &Message) -> Value {
    let name = result.name.as_deref().unwrap_or_default();
    let response =
        json!({ "name": name, "response": { "name": name, "content": result_text(result) } });
    json!({ "functionResponse": with(response, own_id(result.tool_call_id.as_deref().unwrap_or_default())) })
}

/// Gemini is not sent an id that it never gave.
fn own_id(id: &str) -> Fields {
    Fields::from_iter(
        (!id.is_empty() && !id.starts_with(MADE_UP_ID)).then(|| ("id".into(), id.into())),
    )
}
