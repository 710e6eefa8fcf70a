//! A request in `genai`'s terms.

use base64::prelude::{BASE64_STANDARD, Engine};
use genai::chat::{self, ChatMessage, ChatRequest, ContentPart, ToolResponse};
use serde_json::json;
use state_core::{Attachment, Message, Reasoning, Role, ToolCall};

use super::Api;
use crate::model::{MADE_UP_ID, ModelError, Request};

/// `genai` turns a tool with one of these names into the provider's own, which no gate would see.
const RESERVED: [&str; 5] =
    ["web_search", "googleSearch", "googleSearchRetrieval", "codeExecution", "urlContext"];

/// What every provider can be shown.
const VIEWABLE: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

/// A reserved name gains a `_`. So does one that would look as if it had, which keeps them apart.
fn sent_name(name: &str) -> String {
    let is_reserved = RESERVED.contains(&name.trim_end_matches('_'));
    format!("{name}{}", if is_reserved { "_" } else { "" })
}

pub(super) fn own_name(sent: &str) -> &str {
    let is_reserved = RESERVED.contains(&sent.trim_end_matches('_'));
    sent.strip_suffix('_').filter(|_| is_reserved).unwrap_or(sent)
}

pub(super) fn translate(api: Api, request: &Request) -> Result<ChatRequest, ModelError> {
    let (translator, mut messages) = (Translator { api, request }, Vec::new());
    // Anthropic and Gemini want all the results of one reply in one message.
    for group in request.messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        match group[0].role {
            Role::System => messages.push(ChatMessage::system(&*group[0].text)),
            Role::Assistant => messages.extend(translator.reply(&group[0])),
            Role::Tool => messages.extend(translator.results(group)?),
            _ => messages.extend(translator.user(&group[0])?),
        }
    }
    let tools = request.tools.iter().map(|spec| {
        let mut schema = spec.schema.clone();
        // OpenAI refuses an object that does not list its properties, even if it has none.
        if let Some(schema) = schema.as_object_mut() {
            schema.entry("properties").or_insert(json!({}));
        }
        chat::Tool::new(sent_name(&spec.name))
            .with_description(&spec.description)
            .with_schema(schema)
    });
    let chat = ChatRequest::new(messages);
    Ok(if request.tools.is_empty() { chat } else { chat.with_tools(tools) })
}

struct Translator<'a> {
    api: Api,
    request: &'a Request,
}

/// Anthropic refuses a text that is blank.
fn text_part(text: String) -> Option<ContentPart> {
    (!text.trim().is_empty()).then_some(ContentPart::Text(text))
}

impl Translator<'_> {
    /// Only one of the three APIs has a place for a speaker's name, so it goes before the text.
    fn user(&self, message: &Message) -> Result<Option<ChatMessage>, ModelError> {
        let name = message.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let mut parts = Vec::from_iter(text_part(name + &message.text));
        for attachment in &message.attachments {
            parts.push(self.attachment(attachment)?);
        }
        Ok((!parts.is_empty()).then(|| ChatMessage::user(parts)))
    }

    fn attachment(&self, attachment: &Attachment) -> Result<ContentPart, ModelError> {
        let (media_type, bytes) = (attachment.media_type(), self.request.bytes(attachment));
        let bytes = bytes.ok_or_else(|| {
            ModelError::Invalid(
                "an attachment has not been loaded; call the model through `reply`".into(),
            )
        })?;
        Ok(match str::from_utf8(bytes) {
            Ok(text) if media_type.starts_with("text/") => ContentPart::from_text(text),
            _ => {
                let name = media_type.replace('/', ".");
                ContentPart::from_binary_base64(
                    media_type,
                    BASE64_STANDARD.encode(bytes),
                    Some(name),
                )
            }
        })
    }

    fn reply(&self, message: &Message) -> Option<ChatMessage> {
        let mut text = text_part(message.text.clone());
        if text.is_none() && message.tool_calls.is_empty() {
            return None;
        }
        let mut parts = Vec::new();
        for block in message.reasoning.iter().filter(|block| block.provider == self.api.name()) {
            let Reasoning { text: thought, signature, opaque, .. } = block;
            let signature = signature.clone().map(ContentPart::ThoughtSignature);
            match (self.api, opaque) {
                (_, Some(block)) => parts.push(ContentPart::from_custom(block.clone(), None)),
                // Gemini signs a part of the text, and does not want its thoughts back.
                (Api::Gemini, None) => parts.extend(
                    signature
                        .into_iter()
                        .flat_map(|signature| [signature, text.take().unwrap_or("".into())]),
                ),
                (_, None) => parts.extend(
                    signature.into_iter().chain([ContentPart::ReasoningContent(thought.clone())]),
                ),
            }
        }
        parts.extend(text.into_iter().chain(message.tool_calls.iter().map(|call| self.call(call))));
        Some(ChatMessage::assistant(parts))
    }

    fn call(&self, call: &ToolCall) -> ContentPart {
        let signature = call.signature.clone().filter(|_| self.api == Api::Gemini);
        ContentPart::ToolCall(chat::ToolCall {
            call_id: self.call_id(&call.id),
            fn_name: sent_name(&call.name),
            // Its result quotes what the model wrote instead of an object.
            fn_arguments: if call.arguments.is_object() {
                call.arguments.clone()
            } else {
                json!({})
            },
            thought_signatures: signature.map(|signature| vec![signature]),
        })
    }

    /// Gemini is not sent an id that it never gave.
    fn call_id(&self, id: &str) -> String {
        if self.api == Api::Gemini && id.starts_with(MADE_UP_ID) {
            String::new()
        } else {
            id.into()
        }
    }

    /// A result can hold only text, so its attachments follow as a user's message.
    fn results(&self, results: &[Message]) -> Result<Vec<ChatMessage>, ModelError> {
        let mut attached = Vec::new();
        for result in results {
            for attachment in &result.attachments {
                let (tool, kind) =
                    (result.name.as_deref().unwrap_or_default(), attachment.media_type());
                attached.push(format!("The tool {tool} returned a file of type {kind}.").into());
                // The user did not choose this file, and one that is refused would fail every later turn.
                if VIEWABLE.contains(&kind) || kind.starts_with("text/") {
                    attached.push(self.attachment(attachment)?);
                }
            }
        }
        let results =
            ChatMessage::tool(Vec::from_iter(results.iter().map(|result| self.result(result))));
        Ok([results]
            .into_iter()
            .chain((!attached.is_empty()).then(|| ChatMessage::user(attached)))
            .collect())
    }

    fn result(&self, result: &Message) -> ContentPart {
        let call_id = self.call_id(result.tool_call_id.as_deref().unwrap_or_default());
        let content = format!("{}{}", if result.is_error { "Error: " } else { "" }, result.text);
        if self.api == Api::Anthropic && result.is_error {
            let block = json!({ "type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": true });
            return ContentPart::from_custom(block, None);
        }
        ToolResponse { call_id, fn_name: result.name.as_deref().map(sent_name), content }.into()
    }
}
