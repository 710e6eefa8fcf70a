//! What a server's tool has returned, as text and attachments.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::CallToolResult;
use serde_json::json;
use state_core::{Attachment, NodeContext, NodeResult};

use crate::tool::Output;

pub(super) async fn output(result: CallToolResult, cx: &NodeContext) -> Output {
    let (mut texts, mut attachments) = (Vec::new(), Vec::new());
    for block in result.content.iter().map(|block| json!(block)) {
        let block = block.get("resource").unwrap_or(&block);
        let media_type = block["mimeType"].as_str().unwrap_or("application/octet-stream");
        match (block["text"].as_str(), block["data"].as_str().or(block["blob"].as_str())) {
            (Some(text), _) => texts.push(text.to_owned()),
            (None, None) => texts.push(block.to_string()),
            // The call has taken effect, so a file that cannot be kept must not make it an error.
            (None, Some(encoded)) => match keep(media_type, encoded, cx).await {
                Ok(attachment) => attachments.push(attachment),
                Err(why) => {
                    texts.push(format!("[A file of type {media_type} was not kept: {why}]"))
                }
            },
        }
    }
    if texts.is_empty() {
        texts.extend(result.structured_content.map(|json| json.to_string()));
    }
    let text = texts.join("\n");
    let output =
        if result.is_error == Some(true) { Output::error(text) } else { Output::text(text) };
    attachments.into_iter().fold(output, Output::with_attachment)
}

async fn keep(media_type: &str, encoded: &str, cx: &NodeContext) -> NodeResult<Attachment> {
    Ok(cx.attach(media_type, &BASE64_STANDARD.decode(encoded)?).await?)
}
