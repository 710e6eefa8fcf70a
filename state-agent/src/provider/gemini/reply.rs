//! Reads the frames of a reply from Gemini.

use serde_json::{Value, json};
use state_core::{ToolCall, Usage};

use super::SIGNATURE;
use crate::model::ModelError;
use crate::provider::attempt::{Progress, Reader};
use crate::provider::blocks::{Block, Fields, fields_beside};
use crate::provider::{items, sum, text};

/// A longer path would make a value too deep to handle.
const MAX_PATH_STEPS: usize = 64;

#[derive(Default)]
pub(super) struct Reply {
    blocks: Vec<Block>,
    /// More of the last call's arguments is to come.
    is_in_call: bool,
}

impl Reader for Reply {
    fn read(&mut self, frame: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        progress.count(usage(&frame["usageMetadata"]));
        progress.refusal += text(&frame["promptFeedback"]["blockReason"]);
        let is_first = |candidate: &&Value| candidate["index"].as_u64().unwrap_or(0) == 0;
        for candidate in items(&frame["candidates"]).iter().filter(is_first) {
            progress.stop(text(&candidate["finishReason"]));
            for part in items(&candidate["content"]["parts"]) {
                self.read_part(part, progress)?;
            }
        }
        Ok(())
    }

    fn blocks(self: Box<Self>) -> Result<Vec<Block>, ModelError> {
        if self.is_in_call { Err(ModelError::broken_off()) } else { Ok(self.blocks) }
    }
}

impl Reply {
    fn read_part(&mut self, part: &Value, progress: &mut Progress) -> Result<(), ModelError> {
        let (said, signature, file) =
            (text(&part["text"]), text(&part[SIGNATURE]), &part["inlineData"]);
        if part["functionCall"].is_object() {
            self.read_call(&part["functionCall"], signature)?;
        } else if file.is_object() {
            progress.attach(text(&file["mimeType"]), text(&file["data"]))?;
            self.blocks.push(Block::File(fields_beside(part, &["inlineData"])));
        } else if !fields_beside(part, &["text", "thought", SIGNATURE]).is_empty()
            && said.is_empty()
        {
            self.blocks.push(Block::opaque("", part.clone()));
        } else if part["thought"] == true {
            progress.think(said);
            self.think(part, said, signature);
        } else {
            progress.say(said);
            self.say(said, signature);
        }
        Ok(())
    }

    fn think(&mut self, part: &Value, thought: &str, signature: &str) {
        match self.blocks.last_mut() {
            _ if !signature.is_empty() => self.blocks.push(Block::opaque(thought, part.clone())),
            Some(Block::Kept(last)) if last.signature.is_none() && last.opaque.is_none() => {
                last.text += thought
            }
            _ => self.blocks.push(Block::thought(thought, "")),
        }
    }

    fn say(&mut self, said: &str, signature: &str) {
        if !signature.is_empty() {
            // A text's signature often comes after it, on an empty part.
            let signs_last_text = match &self.blocks[..] {
                [.., Block::Kept(before), Block::Text(..)] if before.signature.is_some() => false,
                blocks => said.is_empty() && matches!(blocks.last(), Some(Block::Text(..))),
            };
            self.blocks.insert(
                self.blocks.len() - usize::from(signs_last_text),
                Block::thought("", signature),
            );
        }
        match self.blocks.last_mut() {
            Some(Block::Text(last, _)) => *last += said,
            _ if said.is_empty() => {}
            _ => self.blocks.push(Block::Text(said.into(), Fields::new())),
        }
    }

    /// A call comes whole, or as its name and then its `partialArgs`.
    fn read_call(&mut self, piece: &Value, signature: &str) -> Result<(), ModelError> {
        if !text(&piece["name"]).is_empty() {
            if self.is_in_call {
                return Err(ModelError::unreadable("a call inside another"));
            }
            let call = ToolCall::new(text(&piece["id"]), text(&piece["name"]), json!({}));
            self.blocks.push(Block::Call(call, Fields::new()));
        } else if !self.is_in_call {
            return if *piece == json!({}) { Ok(()) } else { Err(ModelError::nameless_call()) };
        }
        self.is_in_call = piece["willContinue"] == true;
        let last = self.blocks.iter_mut().rfind(|block| matches!(block, Block::Call(..)));
        let Some(Block::Call(call, _)) = last else { return Err(ModelError::nameless_call()) };
        if !signature.is_empty() {
            call.signature = Some(signature.into());
        }
        if piece["args"].as_object().is_none_or(|args| !args.is_empty()) && !piece["args"].is_null()
        {
            call.arguments = piece["args"].clone();
        }
        items(&piece["partialArgs"])
            .iter()
            .try_for_each(|partial| set(&mut call.arguments, partial))
    }
}

fn set(arguments: &mut Value, partial: &Value) -> Result<(), ModelError> {
    let keys = ["stringValue", "numberValue", "boolValue", "nullValue"];
    let Some((key, value)) = keys.iter().find_map(|key| Some((*key, partial.get(key)?))) else {
        return Ok(());
    };
    let path = text(&partial["jsonPath"]);
    let place = place(arguments, path)
        .ok_or_else(|| ModelError::unreadable(&format!("an argument at {path}")))?;
    match (key, place) {
        ("stringValue", Value::String(begun)) => *begun += text(value),
        ("nullValue", place) => *place = Value::Null,
        (_, place) => *place = value.clone(),
    }
    Ok(())
}

/// The place that a path such as `$.stops[0]['post code']` names. It is made if it is new.
fn place<'a>(mut value: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    let mut path = path.strip_prefix('$')?;
    for _ in 0..MAX_PATH_STEPS {
        if path.is_empty() {
            return Some(value);
        }
        let quoted = || path.strip_prefix("['")?.split_once("']");
        let dotted = || {
            path.strip_prefix('.')
                .map(|rest| rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())))
        };
        if let Some((key, rest)) = quoted().or_else(dotted) {
            if value.is_null() {
                *value = json!({});
            }
            (value, path) = (value.as_object_mut()?.entry(key).or_insert(Value::Null), rest);
        } else {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            if value.is_null() {
                *value = json!([]);
            }
            let (list, index) = (value.as_array_mut()?, index.parse::<usize>().ok()?);
            list.extend((index == list.len()).then_some(Value::Null));
            (value, path) = (list.get_mut(index)?, rest);
        }
    }
    None
}

fn usage(counts: &Value) -> Usage {
    let input = sum(counts, &["/promptTokenCount", "/toolUsePromptTokenCount"]);
    let mut usage =
        Usage::new(input, sum(counts, &["/candidatesTokenCount", "/thoughtsTokenCount"]));
    usage.cached_tokens = sum(counts, &["/cachedContentTokenCount"]);
    usage.reasoning_tokens = sum(counts, &["/thoughtsTokenCount"]);
    usage
}
