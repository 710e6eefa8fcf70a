//! Reads the frames of a chat completion.

use serde_json::{Value, json};
use state_core::Usage;

use super::calls::Calls;
use crate::model::ModelError;
use crate::provider::attempt::{Progress, Reader};
use crate::provider::blocks::{Block, Fields, fields_beside};
use crate::provider::{items, sum, text};

/// A block of reasoning says under this which key its text came with, unless that was the usual one.
pub(super) const KEY: &str = "key";
pub(super) const USUAL_KEY: &str = "reasoning_content";

#[derive(Default)]
pub(super) struct Reply {
    text: String,
    reasoning: String,
    reasoning_key: Option<&'static str>,
    /// OpenRouter's `reasoning_details`, which carry signatures.
    details: Vec<Value>,
    /// Other fields that go back with the message.
    fields: Fields,
    calls: Calls,
    has_file: bool,
}

impl Reader for Reply {
    fn read(&mut self, frame: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        let places = ["/x_groq/usage", "/choices/0/usage", "/usage"];
        for counts in places.iter().filter_map(|place| frame.pointer(place)) {
            progress.count(usage(counts));
        }
        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) == 0;
        for choice in items(&frame["choices"]).iter().filter(is_first) {
            progress.stop(text(&choice["finish_reason"]));
            self.read_delta(choice.get("delta").unwrap_or(&choice["message"]), progress)?;
        }
        Ok(())
    }

    fn blocks(mut self: Box<Self>) -> Result<Vec<Block>, ModelError> {
        if !self.details.is_empty() {
            self.fields.insert("reasoning_details".into(), self.details.into());
        }
        if let Some(key) = self.reasoning_key.filter(|key| *key != USUAL_KEY) {
            self.fields.insert(KEY.into(), key.into());
        }
        let mut blocks = Vec::from_iter(match self.fields.is_empty() {
            true => (!self.reasoning.is_empty()).then(|| Block::thought(&self.reasoning, "")),
            false => Some(Block::opaque(&self.reasoning, self.fields.into())),
        });
        blocks.extend(self.has_file.then(|| Block::File(Fields::new())));
        blocks.push(Block::Text(self.text, Fields::new()));
        blocks.into_iter().map(Ok).chain(self.calls.blocks()).collect()
    }
}

impl Reply {
    fn read_delta(&mut self, delta: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        progress.refusal += text(&delta["refusal"]);
        // A server that uses both keys puts the same text under each.
        if let Some(key) =
            [USUAL_KEY, "reasoning"].into_iter().find(|key| !text(&delta[key]).is_empty())
        {
            self.think(key, text(&delta[key]), progress);
        }
        items(&delta["reasoning_details"]).iter().for_each(|detail| self.add_detail(detail));
        if delta["extra_content"].is_object() {
            self.fields.insert("extra_content".into(), delta["extra_content"].clone());
        }
        self.say(text(&delta["content"]), progress);
        for chunk in items(&delta["content"]) {
            self.read_chunk(chunk, progress)?;
        }
        for image in items(&delta["images"]) {
            let url = text(&image["image_url"]["url"]).strip_prefix("data:");
            let file = url.and_then(|url| url.split_once(";base64,"));
            let (media_type, base64) =
                file.ok_or_else(|| ModelError::unreadable("a link to an image"))?;
            progress.attach(media_type, base64)?;
            self.has_file = true;
        }
        items(&delta["tool_calls"]).iter().for_each(|piece| self.calls.add(piece));
        if delta["function_call"].is_object() {
            self.calls.add(&json!({ "function": delta["function_call"] }));
        }
        match &delta["audio"] {
            Value::Null => Ok(()),
            _ => Err(ModelError::unreadable("audio")),
        }
    }

    /// Mistral's content is a list.
    fn read_chunk(&mut self, chunk: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        match text(&chunk["type"]) {
            "text" => self.say(text(&chunk["text"]), progress),
            "thinking" => {
                for thought in items(&chunk["thinking"]) {
                    self.think("content", text(&thought["text"]), progress);
                }
            }
            "reference" => {}
            other => return Err(ModelError::unreadable(other)),
        }
        Ok(())
    }

    fn say(&mut self, text: &str, progress: &mut Progress) {
        self.text += text;
        progress.say(text);
    }

    fn think(&mut self, key: &'static str, text: &str, progress: &mut Progress) {
        self.reasoning_key.get_or_insert(key);
        self.reasoning += text;
        progress.think(text);
    }

    /// A signature covers a whole text, so the pieces of one are joined.
    fn add_detail(&mut self, piece: &Value) {
        let goes_on = |last: &&mut Value| {
            matches!(text(&piece["type"]), "reasoning.text" | "reasoning.summary")
                && (&last["type"], &last["index"]) == (&piece["type"], &piece["index"])
                && (text(&last["signature"]).is_empty() || text(&piece["text"]).is_empty())
        };
        let Some(last) = self.details.last_mut().filter(goes_on) else {
            return self.details.push(piece.clone());
        };
        for (key, value) in fields_beside(piece, &[]) {
            match (&*key, &mut last[&key]) {
                ("text" | "summary", Value::String(own)) => *own += text(&value),
                (_, own) if value != "" => *own = value,
                _ => {}
            }
        }
    }
}

/// For both of OpenAI's APIs. A server may give one count under several names, so those are not added up.
pub(in crate::provider) fn usage(counts: &Value) -> Usage {
    let any = |places: &[&str]| places.iter().map(|place| sum(counts, &[place])).max().unwrap_or(0);
    let input = any(&["/prompt_tokens", "/input_tokens"]);
    // xAI counts reasoning only in the total.
    let rest = any(&["/total_tokens"]).saturating_sub(input);
    let mut usage = Usage::new(input, any(&["/completion_tokens", "/output_tokens"]).max(rest));
    usage.cached_tokens = any(&[
        "/prompt_tokens_details/cached_tokens",
        "/input_tokens_details/cached_tokens",
        "/prompt_cache_hit_tokens",
    ]);
    usage.cache_write_tokens = any(&[
        "/prompt_tokens_details/cache_write_tokens",
        "/input_tokens_details/cache_write_tokens",
    ]);
    usage.reasoning_tokens = any(&[
        "/completion_tokens_details/reasoning_tokens",
        "/output_tokens_details/reasoning_tokens",
    ]);
    usage
}
