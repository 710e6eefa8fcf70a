//! What a server's tool has returned, as text and attachments.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::CallToolResult;
use serde_json::{Value, json};
use state_core::{Attachment, NodeContext, NodeResult};

use crate::conversation::is_text;
use crate::tool::Output;

pub(super) async fn output(result: CallToolResult, cx: &NodeContext) -> Output {
    let (mut texts, mut attachments) = (Vec::new(), Vec::new());
    for block in result.content.iter().map(|block| json!(block)) {
        let block = block.get("resource").unwrap_or(&block);
        let media_type = block["mimeType"].as_str().unwrap_or("application/octet-stream");
        match (block["text"].as_str(), block["data"].as_str().or(block["blob"].as_str())) {
            (Some(text), _) => texts.push(text.to_owned()),
            (None, None) => texts.push(block.to_string()),
            (None, Some(encoded))
                if is_text(media_type)
                    && let Ok(bytes) = BASE64_STANDARD.decode(encoded) =>
            {
                texts.push(String::from_utf8_lossy(&bytes).into());
            }
            // The call has taken effect, so a file that cannot be kept must not make it an error.
            (None, Some(encoded)) => match keep(media_type, encoded, cx).await {
                Ok(attachment) => attachments.push(attachment),
                Err(why) => {
                    texts.push(format!("[A file of type {media_type} was not kept: {why}]"))
                }
            },
        }
    }
    let is_new = |json: &Value| !json.is_null() && !texts.iter().any(|text| is_copy(text, json));
    let structured = result.structured_content.filter(is_new);
    texts.extend(structured.map(|json| json.to_string()));
    let text = texts.join("\n");
    let output =
        if result.is_error == Some(true) { Output::error(text) } else { Output::text(text) };
    attachments.into_iter().fold(output, Output::with_attachment)
}

/// A server may copy its structured result into a text, or wrap its text in an object with one field.
fn is_copy(text: &str, structured: &Value) -> bool {
    let parsed = serde_json::from_str::<Value>(text).ok();
    let only_field = structured
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.values().next());
    [structured]
        .into_iter()
        .chain(only_field)
        .any(|json| json == text || parsed.as_ref() == Some(json))
}

async fn keep(media_type: &str, encoded: &str, cx: &NodeContext) -> NodeResult<Attachment> {
    Ok(cx.attach(media_type, &BASE64_STANDARD.decode(encoded)?).await?)
}
