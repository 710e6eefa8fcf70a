//! What a tool returns.

use serde::Serialize;
use serde_json::Value;
use state_core::{Attachment, Message, ToolCall};

/// A result goes to the model with every later request, so a longer one is cut, and says so.
pub(crate) const MAX_TEXT_BYTES: usize = 256 << 10;

/// A layer gets more, since it may keep the result out of the conversation.
pub(super) const MAX_TEXT_BYTES_FOR_LAYERS: usize = 4 << 20;

pub(crate) fn cut(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        let notice = format!("\n[Cut here. The whole result has {} bytes.]", text.len());
        text.replace_range(text.floor_char_boundary(max_bytes).., &notice);
    }
    text
}

/// A tool's result with attachments, or with writes to the state.
///
/// ```
/// # use state_core::prelude::*;
/// # use state_agent::Output;
/// # #[derive(State, Clone, Default)] struct Desk { #[reducer(append)] tickets: Vec<String> }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cx = Threads::in_memory().journal("ana");
/// let photo = cx.attach("image/png", b"...").await?;
/// let ticket = desk::Tickets("the printer is on fire".into());
/// let output = Output::text("filed").with_attachment(photo).writing(ticket);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Output<W = ()> {
    text: String,
    attachments: Vec<Attachment>,
    is_error: bool,
    writes: W,
}

impl Output {
    /// What the model reads.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), attachments: Vec::new(), is_error: false, writes: () }
    }

    pub(crate) fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Adds writes, which are checked and committed as a node's are. If the commit refuses them, the
    /// model is told.
    pub fn writing<W>(self, writes: W) -> Output<W> {
        self.map(|()| writes)
    }
}

impl<W> Output<W> {
    /// Adds an image or a document for the model to see.
    pub fn with_attachment(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    pub(super) fn map<V>(self, map: impl FnOnce(W) -> V) -> Output<V> {
        let Self { text, attachments, is_error, writes } = self;
        Output { text, attachments, is_error, writes: map(writes) }
    }

    pub(super) fn answering(self, call: &ToolCall, max_bytes: usize) -> (Message, W) {
        let mut result = Message::tool_result(call, cut(self.text, max_bytes));
        (result.attachments, result.is_error) = (self.attachments, self.is_error);
        (result, self.writes)
    }
}

/// What a tool's function may return: an [`Output`], or any value with serde. The model reads a
/// string as it is, and anything else as JSON.
pub trait IntoOutput {
    /// What it writes to the state.
    type Writes;

    /// Makes the output.
    fn into_output(self) -> Output<Self::Writes>;
}

impl<W> IntoOutput for Output<W> {
    type Writes = W;

    fn into_output(self) -> Self {
        self
    }
}

impl<T: Serialize> IntoOutput for T {
    type Writes = ();

    fn into_output(self) -> Output {
        // An error would tell the model that the call did not take effect.
        Output::text(match serde_json::to_value(self) {
            Ok(Value::String(text)) => text,
            Ok(json) => json.to_string(),
            Err(why) => format!("The call succeeded, but its result has no JSON: {why}"),
        })
    }
}
