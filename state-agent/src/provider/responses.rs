//! OpenAI's Responses API. Nothing is stored there, so each request carries all the earlier items.

use serde_json::{Value, json};
use state_core::ToolCall;

use super::attempt::{Progress, Reader};
use super::blocks::{Block, arguments, fields_beside};
use super::prompt::{Content, Prompt, Turn, result_text};
use super::{Api, Provider, chat, items, schemas, text, unless_empty, with};
use crate::model::{ModelError, ToolChoice, ToolSpec};

pub(super) struct Responses;

impl Api for Responses {
    fn mark(&self, _: &Provider) -> String {
        "responses".into()
    }

    fn path(&self, _: &str) -> String {
        "responses".into()
    }

    fn body(&self, provider: &Provider, Prompt { request, turns }: Prompt) -> Value {
        let choice = match request.choice_of_tool() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
            ToolChoice::Forbidden => "none".into(),
        };
        let format = |schema| {
            let mut format = schemas::openai_format(schema);
            format["type"] = "json_schema".into();
            json!({ "format": format })
        };
        // A model that does not reason may refuse to be asked for its reasoning.
        let reasons = !["gpt-3", "gpt-4"].iter().any(|family| provider.model.starts_with(family));
        json!({
            "model": provider.model,
            "input": Vec::from_iter(turns.into_iter().flat_map(input)),
            "tools": unless_empty(request.tools.iter().map(tool).collect()),
            "tool_choice": choice,
            "text": request.schema.as_ref().map(format),
            "max_output_tokens": provider.max_tokens,
            "temperature": provider.temperature,
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "store": false,
            "stream": true,
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Reply>::default()
    }
}

/// A strict tool would have to give every optional argument.
fn tool(ToolSpec { name, description, schema }: &ToolSpec) -> Value {
    let parameters = schemas::of_tool(schema);
    json!({ "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false })
}

fn input(turn: Turn) -> Vec<Value> {
    match turn {
        Turn::System(text) => vec![json!({ "role": "system", "content": text })],
        Turn::User(contents) => {
            vec![json!({ "role": "user", "content": Vec::from_iter(contents.iter().map(content)) })]
        }
        Turn::Reply(blocks, _) => blocks.into_iter().filter_map(item).collect(),
        Turn::Results(results) => Vec::from_iter(results.iter().map(|result| {
            json!({ "type": "function_call_output", "call_id": result.tool_call_id, "output": result_text(result) })
        })),
    }
}

fn content(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "type": "input_text", "text": text }),
        Content::File { media_type: kind, base64 } => {
            let url = format!("data:{kind};base64,{base64}");
            match kind.starts_with("image/") {
                true => json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
                false => {
                    json!({ "type": "input_file", "filename": kind.replace('/', "."), "file_data": url })
                }
            }
        }
    }
}

fn item(block: Block) -> Option<Value> {
    match block {
        Block::Text(text, fields) if fields.is_empty() => {
            Some(json!({ "role": "assistant", "content": text }))
        }
        Block::Text(text, fields) => {
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            Some(with(
                json!({ "type": "message", "role": "assistant", "content": content }),
                fields,
            ))
        }
        Block::Call(ToolCall { id, name, arguments, .. }, fields) => {
            let arguments = arguments.to_string();
            Some(with(
                json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }),
                fields,
            ))
        }
        // Reasoning with no content only names an item, which the server has not stored.
        Block::Kept(kept) => kept.opaque.filter(|item| {
            item["type"] != "reasoning"
                || item["encrypted_content"].is_string()
                || !items(&item["content"]).is_empty()
        }),
        Block::File(_) => None,
    }
}

#[derive(Default)]
struct Reply {
    /// How many items have begun, and those that are whole.
    begun: usize,
    finished: Vec<Value>,
}

impl Reader for Reply {
    fn read(&mut self, frame: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        let response = &frame["response"];
        progress.count(chat::usage(&response["usage"]));
        match text(&frame["type"]).trim_start_matches("response.") {
            "output_text.delta" => progress.say(text(&frame["delta"])),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                progress.think(text(&frame["delta"]))
            }
            "output_item.added" => self.begun += 1,
            "output_item.done" => self.finished.push(frame["item"].clone()),
            end @ ("completed" | "incomplete" | "failed") => {
                // Servers give the items one by one, or at the end, or both.
                if items(&response["output"]).len() >= self.finished.len() {
                    self.finished = items(&response["output"]).into();
                }
                progress.stop(response["incomplete_details"]["reason"].as_str().unwrap_or(end));
                progress.is_closed = true;
                for item in &self.finished {
                    progress.refusal += &joined(&item["content"], "refusal");
                    if let Some(image) =
                        item["result"].as_str().filter(|_| item["type"] == "image_generation_call")
                    {
                        progress.attach(
                            &format!("image/{}", item["output_format"].as_str().unwrap_or("png")),
                            image,
                        )?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn blocks(self: Box<Self>) -> Result<Vec<Block>, ModelError> {
        if self.begun > self.finished.len() {
            return Err(ModelError::broken_off());
        }
        self.finished.iter().map(|item| self.block(item)).collect()
    }
}

impl Reply {
    fn block(&self, item: &Value) -> Result<Block, ModelError> {
        Ok(match text(&item["type"]) {
            "message" => Block::Text(
                joined(&item["content"], "text"),
                fields_beside(item, &["type", "role", "content"]),
            ),
            "function_call" if text(&item["name"]).is_empty() => {
                return Err(ModelError::nameless_call());
            }
            "function_call" => {
                let arguments =
                    item["arguments"].as_str().map_or_else(|| item["arguments"].clone(), arguments);
                let call = ToolCall::new(text(&item["call_id"]), text(&item["name"]), arguments);
                Block::Call(call, fields_beside(item, &["type", "call_id", "name", "arguments"]))
            }
            "reasoning" => Block::opaque(
                &(joined(&item["summary"], "text") + &joined(&item["content"], "text")),
                item.clone(),
            ),
            kind if self.waits_for_us(item) => return Err(ModelError::unreadable(kind)),
            _ => Block::opaque("", item.clone()),
        })
    }

    /// Whether it asks the client to do something, as `computer_call` does, and has no result yet.
    fn waits_for_us(&self, item: &Value) -> bool {
        let is_its_result = |other: &Value| {
            other["call_id"] == item["call_id"] && text(&other["type"]).ends_with("_output")
        };
        item["type"] == "mcp_approval_request"
            || item["call_id"].is_string() && !self.finished.iter().any(is_its_result)
    }
}

fn joined(parts: &Value, key: &str) -> String {
    items(parts).iter().map(|part| text(&part[key])).collect()
}
