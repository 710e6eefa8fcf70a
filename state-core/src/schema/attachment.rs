//! The name of an image or a document.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::json::sha256;

/// Names bytes that a thread keeps, such as an image or a document. It is small, so it can go into
/// the state, a question or a call to be approved, whose digest then covers the bytes.
///
/// An export carries the bytes, and a prune removes those that no stored value holds any more. A
/// write that names another thread's attachment is refused, so attach the bytes to this one.
///
/// ```
/// # use state_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = Threads::in_memory().journal("claim-7");
/// let scan = thread.attach("image/png", b"...").await?; // or `cx.attach` in a node
/// assert_eq!((scan.media_type(), scan.size(), scan.sha256().len()), ("image/png", 3, 64));
/// assert_eq!(thread.load(&scan).await?, b"...");
///
/// let message = Message::user("Here is the receipt.").with_attachment(scan);
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Attachment {
    #[serde(rename = "$attachment")]
    pub(crate) sha256: String,
    pub(crate) media_type: String,
    pub(crate) size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

/// Most have no name, and then show none.
impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Attachment");
        shown
            .field("sha256", &self.sha256)
            .field("media_type", &self.media_type)
            .field("size", &self.size);
        if let Some(name) = &self.name {
            shown.field("name", name);
        }
        shown.finish()
    }
}

impl Attachment {
    /// What [`attach`](crate::Journal::attach) yields for these bytes. It stores nothing.
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self {
            sha256: sha256(bytes),
            media_type: media_type.into(),
            size: bytes.len() as u64,
            name: None,
        }
    }

    /// The same, with the name of its file.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The name of its file, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
    /// The SHA-256 of its bytes, in hex.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// What it was said to be, such as `image/png`.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        self.size
    }
}
