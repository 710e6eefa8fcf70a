//! Messages in the shapes that LangChain, OpenAI and AG-UI give them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};
use state_core::json::is_json_of;
use state_core::{Attachment, Message, Reasoning, Role, ToolCall, Usage};

use crate::files::Upload;
use crate::request::{NothingElse, Object};

/// The types of the blocks that hold a file.
const FILE_BLOCKS: [&str; 7] =
    ["image", "image_url", "file", "document", "audio", "video", "binary"];

#[derive(Deserialize)]
struct Sent {
    #[serde(rename = "type")]
    kind: Option<String>,
    role: Option<String>,
    id: Option<String>,
    #[serde(default)]
    content: Value,
    name: Option<String>,
    #[serde(alias = "toolCalls")]
    tool_calls: Option<Vec<Value>>,
    invalid_tool_calls: Option<Vec<Value>>,
    #[serde(alias = "toolCallId")]
    tool_call_id: Option<String>,
    status: Option<String>,
    /// AG-UI's mark of a tool that has failed.
    error: Option<String>,
    /// AG-UI's, which also has the `attachments`.
    metadata: Option<Object>,
    usage_metadata: Option<Usage>,
    additional_kwargs: Option<Extras>,
    response_metadata: Option<Object>,
    #[serde(flatten)]
    _rest: NothingElse,
}

/// What LangChain has no key for. It must come back as it went out, if a client edits the message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Extras {
    attachments: Vec<Attachment>,
    reasoning_blocks: Vec<Reasoning>,
    /// By the id of the tool call.
    signatures: BTreeMap<String, String>,
    /// What `@ag-ui/langgraph` notes of its blocks.
    #[serde(rename = "ag-ui")]
    _noted: Value,
    #[serde(flatten)]
    _rest: NothingElse,
}

/// The write that a client's message stands for, and the files that it brings.
pub fn from_client(sent: &Value) -> Result<(Value, Vec<Upload>), String> {
    let sent = match sent {
        Value::String(text) => &json!({ "role": "user", "content": text }),
        Value::Array(pair) if pair.len() == 2 => &json!({ "role": pair[0], "content": pair[1] }),
        _ => sent,
    };
    let sent = unwrapped(sent).map_or_else(|| Sent::deserialize(sent), Sent::deserialize);
    let sent = sent.map_err(|why| why.to_string())?;
    let mut uploads = Vec::new();
    let text = Some(text_of(&sent.content, &mut uploads)?).filter(|text| !text.is_empty());
    let text = text.or(sent.error.clone()).unwrap_or_default();
    let mut message = match &*sent.role.or(sent.kind).unwrap_or_default().to_lowercase() {
        "user" | "human" => Message::user(text),
        "assistant" | "ai" | "aimessagechunk" => Message::assistant(text),
        "system" | "developer" => Message::system(text),
        "tool" => Message::tool(text),
        "remove" => {
            return Ok((
                json!({ "$remove": sent.id.ok_or("a removal needs an `id`")? }),
                Vec::new(),
            ));
        }
        other => {
            return Err(format!("its role must be user, assistant, system or tool, not {other:?}"));
        }
    };
    let Extras { mut attachments, reasoning_blocks, mut signatures, .. } =
        sent.additional_kwargs.unwrap_or_default();
    let mut metadata = sent.metadata.unwrap_or_default();
    if let Some(Ok(files)) = metadata.get("attachments").map(Vec::<Attachment>::deserialize) {
        attachments.extend(files);
        metadata.remove("attachments");
    }
    message.metadata =
        metadata.into_iter().chain(sent.response_metadata.unwrap_or_default()).collect();
    attachments.extend(uploads.iter().map(|upload| upload.attachment.clone()));
    for call in sent.tool_calls.into_iter().chain(sent.invalid_tool_calls).flatten() {
        let mut call = tool_call(call).ok_or("a tool call needs an `id`, a `name` and `args`")?;
        call.signature = signatures.remove(&call.id);
        message.tool_calls.push(call);
    }
    (message.id, message.name) = (sent.id.filter(|id| !id.is_empty()), sent.name);
    (message.tool_call_id, message.is_error) =
        (sent.tool_call_id, sent.status.as_deref() == Some("error") || sent.error.is_some());
    (message.attachments, message.reasoning, message.usage) =
        (attachments, reasoning_blocks, sent.usage_metadata);
    Ok((json!(message), uploads))
}

/// The fields of a message that LangChain has serialized as a call of its class.
fn unwrapped(sent: &Value) -> Option<Value> {
    let class = sent.get("lc").and(sent["id"].as_array())?.last()?.as_str()?;
    let mut fields = sent["kwargs"].as_object()?.clone();
    fields.insert("type".into(), class.trim_end_matches("Message").into());
    Some(fields.into())
}

fn text_of(content: &Value, uploads: &mut Vec<Upload>) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(blocks) => {
            // A message has one text, in which a new line stands for each place where files came between.
            let mut texts = vec![String::new()];
            for block in blocks {
                match (uploads.len(), text_of(block, uploads)?, texts.last_mut()) {
                    (before, text, Some(last)) if before == uploads.len() => last.push_str(&text),
                    (_, text, _) => texts.push(text),
                }
            }
            texts.retain(|text| !text.is_empty());
            Ok(texts.join("\n"))
        }
        Value::Object(block) => {
            match (block.get("type").and_then(Value::as_str), block.get("text")) {
                (Some("text"), Some(Value::String(text))) => Ok(text.clone()),
                (Some(kind), _) if FILE_BLOCKS.contains(&kind) => {
                    uploads.push(Upload::of(content)?);
                    Ok(String::new())
                }
                (kind, _) => Err(format!(
                    "a content block of type `{}` is not supported by this server",
                    kind.unwrap_or("none")
                )),
            }
        }
        _ => Err("its `content` must be text, or a list of blocks".into()),
    }
}

fn tool_call(mut call: Value) -> Option<ToolCall> {
    let arguments = match call.get("function") {
        Some(function) => {
            let text = function["arguments"].as_str()?;
            serde_json::from_str(text).unwrap_or_else(|_| text.into())
        }
        None => call.get_mut("args")?.take(),
    };
    let name = &call.get("function").unwrap_or(&call)["name"];
    Some(ToolCall::new(call["id"].as_str()?, name.as_str()?, arguments))
}

/// The conversation in this field of a stored state.
pub fn in_field<'a>(state: Option<&'a Object>, field: &str) -> &'a [Value] {
    state.and_then(|state| state.get(field)?.as_array()).map_or(&[], Vec::as_slice)
}

pub fn by_id(messages: &[Value]) -> HashMap<&str, &Value> {
    messages.iter().filter_map(|message| Some((message["id"].as_str()?, message))).collect()
}

/// Whether a client's message says what this one does. No protocol has room for all else that a message has,
/// nor for the files of any but a user's.
pub fn is_copy(sent: &Value, known: &Value) -> bool {
    let files = |message: &Value| {
        let named = message["attachments"].as_array().into_iter().flatten();
        BTreeSet::from_iter(named.map(|file| file["$attachment"].to_string()))
    };
    sent["text"] == known["text"] && (sent["role"] != "user" || files(sent) == files(known))
}

/// `None` for an item of the user's own message type, even one that has a message's fields.
pub fn stored(item: &Value) -> Option<Message> {
    Message::deserialize(item).ok().filter(|message| is_json_of(message, item))
}

/// An item that is no [`Message`] is sent as it is.
pub fn to_client(item: &Value) -> Value {
    stored(item).map_or_else(|| item.clone(), langchain)
}

/// It has all of the usage's own fields, so that a message which a client sends back is unchanged.
fn usage_metadata(usage: Usage) -> Value {
    let mut shown = json!(usage);
    shown["total_tokens"] = usage.total().into();
    shown
}

pub fn langchain(message: Message) -> Value {
    let calls = &message.tool_calls;
    let signatures = BTreeMap::from_iter(
        calls.iter().filter_map(|call| Some((&call.id, call.signature.as_ref()?))),
    );
    let mut extras = json!({ "attachments": message.attachments, "reasoning_blocks": message.reasoning, "signatures": signatures });
    extras
        .as_object_mut()
        .into_iter()
        .for_each(|extras| extras.retain(|_, value| !crate::request::is_blank(value)));
    let mut shown = json!({ "id": message.id, "content": message.text, "name": message.name, "additional_kwargs": extras, "response_metadata": message.metadata });
    shown["type"] = match message.role {
        Role::Assistant => {
            let list = |kind: &str, calls: Vec<ToolCall>| {
                Value::from_iter(calls.into_iter().map(|call| {
                    let mut shown = json!({ "id": call.id, "name": call.name, "type": kind });
                    shown["args"] = call.arguments;
                    shown
                }))
            };
            let (valid, invalid) =
                message.tool_calls.into_iter().partition(|call| call.arguments.is_object());
            (shown["tool_calls"], shown["invalid_tool_calls"]) =
                (list("tool_call", valid), list("invalid_tool_call", invalid));
            shown["usage_metadata"] = json!(message.usage.map(usage_metadata));
            "ai"
        }
        Role::Tool => {
            shown["tool_call_id"] = message.tool_call_id.clone().unwrap_or_default().into();
            shown["status"] = if message.is_error { "error" } else { "success" }.into();
            "tool"
        }
        Role::System => "system",
        _ => "human",
    }
    .into();
    shown
}

pub fn ag_ui(message: &Message) -> Value {
    let mut shown = json!({ "id": message.id, "role": message.role, "content": message.text });
    if !message.metadata.is_empty() {
        shown["metadata"] = message.metadata.clone().into();
    }
    if !message.attachments.is_empty() {
        shown["metadata"]["attachments"] = json!(message.attachments);
    }
    if message.is_error {
        shown["error"] = message.text.clone().into();
    }
    if message.role == Role::Tool {
        shown["toolCallId"] = message.tool_call_id.clone().unwrap_or_default().into();
    } else if !message.tool_calls.is_empty() {
        let call = |call: &ToolCall| json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": as_text(&call.arguments) } });
        shown["toolCalls"] = message.tool_calls.iter().map(call).collect();
    }
    shown
}

/// A string as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
