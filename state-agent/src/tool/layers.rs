//! Code that wraps each call of a tool.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_core::{Attachment, Error, Message, NodeContext, NodeResult, ToolCall};

use super::Tool;

pub(super) type Called = BoxFuture<'static, NodeResult<Message>>;
pub(super) type Layer = Arc<dyn Fn(ToolCall, NodeContext, NextTool) -> Called + Send + Sync>;

/// The inner layers, the gate and the tool, as a layer gets them.
///
/// A layer can answer a call itself, or run it once and change its result. It cannot change the call
/// or get around its gate, and the writes of a call that has run are committed whatever result it gives.
///
/// ```
/// # use state_core::{ToolCall, prelude::*};
/// async fn only_for_staff(call: ToolCall, cx: NodeContext, next: state_agent::NextTool) -> NodeResult<Message> {
///     match cx.caller::<String>()?.ends_with("@shop.example") {
///         true => next.run().await,
///         false => Ok(Message::tool_error(&call, "Only staff may use tools.")),
///     }
/// }
/// ```
#[must_use = "the call runs only through `run`"]
pub struct NextTool {
    pub(super) rest: Box<dyn FnOnce() -> Called + Send>,
    pub(super) earlier_calls: u32,
}

impl fmt::Debug for NextTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextTool").finish_non_exhaustive()
    }
}

impl NextTool {
    /// Runs the call, and yields its result.
    pub fn run(self) -> BoxFuture<'static, NodeResult<Message>> {
        (self.rest)()
    }

    /// In an agent, how often the model has called this tool before, since the user last spoke.
    pub fn earlier_calls(&self) -> u32 {
        self.earlier_calls
    }
}

/// Refuses the calls of `tool` that come after the first `limit`.
pub(crate) fn limit_calls(tool: &str, limit: u32) -> Layer {
    let tool = tool.to_owned();
    Arc::new(move |call, _, next| {
        if call.name != tool || next.earlier_calls < limit {
            return next.run();
        }
        let why = format!(
            "`{tool}` may be called {limit} times for one request, so this call did not run."
        );
        Box::pin(async move { Ok(Message::tool_error(&call, why)) })
    })
}

const READER: &str = "read_result";
const TEXT: &str = "text/plain";
/// A prune keeps an attachment whose hash follows this word in a text.
const ID_MARK: &str = "$attachment:";

#[derive(Serialize, Deserialize, JsonSchema)]
struct Piece {
    /// The id that the result has given.
    id: String,
    /// The byte at which to start.
    offset: usize,
}

/// Keeps a result of more than `bytes` as an attachment, and leaves its start in the conversation.
pub(crate) fn offload_results(bytes: usize) -> (Layer, Tool) {
    // A piece has room for any one character, or reading could not get on.
    let bytes = bytes.max(4);
    let layer: Layer = Arc::new(move |call, cx, next| {
        Box::pin(async move {
            let mut result = next.run().await?;
            if result.text.len() <= bytes || call.name == READER {
                return Ok(result);
            }
            match cx.attach(TEXT, result.text.as_bytes()).await {
                Ok(kept) => {
                    let id = format!("{ID_MARK}{}:{}", kept.sha256(), kept.size());
                    result.text = piece(&result.text, &id, 0, bytes);
                }
                // A run with no thread has nowhere else to keep it.
                Err(Error::Invalid(_)) => {}
                Err(error) => return Err(error.into()),
            }
            Ok(result)
        })
    });
    let read = move |Piece { id, offset }, cx: NodeContext| async move {
        let unknown = || format!("No result has the id {id:?}.");
        let text = match cx.load(&attachment(&id).ok_or_else(unknown)?).await {
            Err(Error::NotFound { .. } | Error::Invalid(_)) => return Err(unknown().into()),
            loaded => String::from_utf8(loaded?)?,
        };
        Ok(piece(&text, &id, offset, bytes))
    };
    (
        layer,
        Tool::new(READER, "Reads more of a tool's result that was too long to show whole.", read),
    )
}

fn attachment(id: &str) -> Option<Attachment> {
    let (hash, size) = id.strip_prefix(ID_MARK)?.split_once(':')?;
    serde_json::from_value(
        json!({ "$attachment": hash, "media_type": TEXT, "size": size.parse::<u64>().ok()? }),
    )
    .ok()
}

fn piece(text: &str, id: &str, offset: usize, bytes: usize) -> String {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start.saturating_add(bytes));
    match text.len() - end {
        0 => text[start..].into(),
        left => format!(
            "{}\n[{left} more bytes. To read on, call `{READER}` with the id \"{id}\" and the offset {end}.]",
            &text[start..end]
        ),
    }
}
