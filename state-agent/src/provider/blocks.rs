//! A reply as the ordered blocks that a provider sent, and how a message keeps those.
//!
//! A message has one text and one list of calls. Where the order or a provider's own fields matter, its
//! `reasoning` also has a placeholder for each text, call and file. A placeholder copies no text, so an
//! edit of the message leaves no old copy to be sent.

use serde_json::{Map, Value, json};
use state_core::{Message, Reasoning, ToolCall};

/// A placeholder has under this key a text's length in bytes, or `call`, or `file`.
const PLACE: &str = "placeholder_for";

/// What a provider has put on a block beside what we model, such as citations.
pub(super) type Fields = Map<String, Value>;

#[derive(Clone)]
pub(super) enum Block {
    Text(String, Fields),
    Call(ToolCall, Fields),
    /// The reply's next attachment.
    File(Fields),
    /// Reasoning, or a block that we do not model.
    Kept(Reasoning),
}

impl Block {
    pub fn thought(text: &str, signature: &str) -> Self {
        let mut thought = Reasoning::default();
        thought.text = text.into();
        thought.signature = (!signature.is_empty()).then(|| signature.into());
        Self::Kept(thought)
    }

    /// `text` is the part of it that people can read.
    pub fn opaque(text: &str, block: Value) -> Self {
        let mut kept = Reasoning::default();
        (kept.text, kept.opaque) = (text.into(), Some(block));
        Self::Kept(kept)
    }

    fn is_plain(&self) -> bool {
        matches!(self, Self::Text(_, fields) | Self::Call(_, fields) if fields.is_empty())
    }
}

/// The object's fields that have a value, but for those named.
pub(super) fn fields_beside(object: &Value, known: &[&str]) -> Fields {
    let fields = object.as_object().into_iter().flatten();
    let others = fields.filter(|(key, value)| !known.contains(&key.as_str()) && !value.is_null());
    others.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Arguments that are not JSON stay text, which no tool takes.
pub(super) fn arguments(text: &str) -> Value {
    match text.trim() {
        "" => json!({}),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

pub(super) fn into_message(blocks: Vec<Block>, mark: &str) -> Message {
    let mut reply = Message::assistant("");
    let last_kept = blocks.iter().rposition(|block| !block.is_plain());
    for (at, block) in blocks.into_iter().enumerate() {
        let placeholder = |place: Value, fields: Fields| {
            let mut kept = Reasoning::default();
            kept.opaque = Some(json!({ PLACE: place, "fields": fields }));
            kept
        };
        let mut kept = match block {
            Block::Text(text, fields) => {
                reply.text += &text;
                placeholder(text.len().into(), fields)
            }
            Block::Call(call, fields) => {
                reply.tool_calls.push(call);
                placeholder("call".into(), fields)
            }
            Block::File(fields) => placeholder("file".into(), fields),
            Block::Kept(kept) => kept,
        };
        if Some(at) <= last_kept {
            kept.provider = mark.into();
            reply.reasoning.push(kept);
        }
    }
    reply
}

/// The blocks to send back. Another provider gets only the text and the calls.
pub(super) fn of_message(reply: &Message, mark: &str) -> Vec<Block> {
    let (mut text, mut calls, mut blocks) = (&*reply.text, reply.tool_calls.iter(), Vec::new());
    // Format 2 marked the blocks of all compatible servers alike, with only the part before the colon.
    let is_own = |provider: &str| provider == mark || mark.split(':').next() == Some(provider);
    for mut kept in reply.reasoning.iter().filter(|kept| is_own(&kept.provider)).cloned() {
        // A block that a thread could not store as it was is stored as its JSON.
        if let Some(Value::String(json)) = &kept.opaque {
            kept.opaque = Some(arguments(json));
        }
        let opaque = kept.opaque.as_ref().unwrap_or(&Value::Null);
        let fields = fields_beside(&opaque["fields"], &[]);
        blocks.extend(match &opaque[PLACE] {
            Value::Null => Some(Block::Kept(kept)),
            Value::Number(length) => {
                let length = length.as_u64().and_then(|length| length.try_into().ok());
                let (own, rest) = text.split_at(text.floor_char_boundary(length.unwrap_or(0)));
                text = rest;
                Some(Block::Text(own.into(), fields))
            }
            place if place == "call" => calls.next().map(|call| Block::Call(call.clone(), fields)),
            _ => Some(Block::File(fields)),
        });
    }
    blocks.push(Block::Text(text.into(), Fields::new()));
    blocks.extend(calls.map(|call| Block::Call(call.clone(), Fields::new())));
    blocks
}
