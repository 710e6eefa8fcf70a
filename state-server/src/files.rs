//! Images and documents in messages. They come and go as Base64, and the thread keeps them as attachments.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::{Attachment, Error, Journal};

use crate::api_error::if_found;
use crate::app::App;

/// A file that a client has sent, and that is yet to be stored.
#[derive(Clone)]
pub struct Upload {
    pub attachment: Attachment,
    bytes: Arc<[u8]>,
}

impl Upload {
    /// From a block in the shape of LangChain, OpenAI, AG-UI or the AI SDK.
    pub fn of(block: &Value) -> Result<Self, String> {
        let places =
            [block, &block["source"], &block["image_url"], &block["file"], &block["metadata"]];
        let text = |keys: &[&str]| {
            places.iter().find_map(|place| keys.iter().find_map(|&key| place[key].as_str()))
        };
        let content = text(&["data", "base64", "value", "url", "file_data", "image_url"])
            .ok_or("a file's block has no data")?;
        let (media_type, encoded) = match content
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"))
        {
            Some((media_type, encoded)) => {
                (Some(media_type).filter(|media_type| !media_type.is_empty()), encoded)
            }
            None if content.contains(':') => {
                return Err("a file must come as Base64, bare or in a `data:` URL; this server fetches no URL".into());
            }
            None => (None, content),
        };
        let media_type = media_type
            .or(text(&["mimeType", "mime_type", "mediaType", "media_type"]))
            .ok_or("a file's block has no media type")?;
        // The `base64` command breaks its lines.
        let encoded = String::from_iter(encoded.split_ascii_whitespace());
        let bytes = BASE64_STANDARD
            .decode(encoded)
            .map_err(|why| format!("a file is not in Base64: {why}"))?;
        let attachment = text(&["filename", "name"])
            .into_iter()
            .fold(Attachment::of(media_type, &bytes), Attachment::with_name);
        Ok(Self { attachment, bytes: bytes.into() })
    }

    pub async fn store_all(uploads: &[Self], journal: &Journal) -> Result<(), Error> {
        for Self { attachment, bytes } in uploads {
            journal.attach(attachment.media_type(), bytes).await?;
        }
        Ok(())
    }
}

/// Reads the files that go out with a thread's messages.
pub struct Files {
    journal: Journal,
    /// How many bytes go out with one copy of a conversation.
    pub room: u64,
    /// By hash, the Base64 of those that went out last.
    loaded: HashMap<String, Arc<str>>,
}

impl Files {
    /// Some clients send back all that they were sent, so that must fit in a body.
    pub fn new(app: &App, journal: &Journal) -> Self {
        Self {
            journal: journal.clone(),
            room: app.max_body_bytes as u64 / 10 * 7,
            loaded: HashMap::new(),
        }
    }

    /// The Base64 of each of these files that there is room for. The last come first.
    pub async fn load(&mut self, named: &[Attachment]) -> Result<Vec<Option<Arc<str>>>, Error> {
        let (mut found, mut loaded, mut room) =
            (vec![None; named.len()], HashMap::new(), self.room);
        for (attachment, found) in named.iter().zip(&mut found).rev() {
            let Some(left) = room.checked_sub(attachment.size()) else { continue };
            *found = match self.loaded.get(attachment.sha256()) {
                Some(known) => Some(known.clone()),
                None => if_found(self.journal.load(attachment).await)?
                    .map(|bytes| BASE64_STANDARD.encode(bytes).into()),
            };
            loaded.extend(found.clone().map(|data| (attachment.sha256().into(), data)));
            room = left;
        }
        if !loaded.is_empty() {
            self.loaded = loaded;
        }
        Ok(found)
    }

    /// Puts files into the `content` of the messages within these values. One that has no room keeps
    /// only its name, where its message had it.
    pub async fn inline<'a>(
        &mut self,
        shape: Shape,
        values: impl IntoIterator<Item = &'a mut Value> + Send,
    ) -> Result<(), Error> {
        let mut messages = Vec::new();
        values.into_iter().for_each(|value| shape.find_messages(value, &mut messages));
        let named = Vec::from_iter(messages.iter().flat_map(|(_, named)| named).cloned());
        let mut loaded = self.load(&named).await?.into_iter();
        for (message, named) in messages {
            let (mut blocks, mut left_out) = (Vec::new(), Vec::new());
            for (attachment, data) in named.into_iter().zip(&mut loaded) {
                match data {
                    Some(data) => blocks.push(shape.block(&attachment, &data)),
                    None => left_out.push(attachment),
                }
            }
            message[shape.extras()]["attachments"] = json!(left_out);
            if !blocks.is_empty() {
                let text = (message["content"] != "")
                    .then(|| json!({ "type": "text", "text": message["content"] }));
                message["content"] = text.into_iter().chain(blocks).collect();
            }
        }
        Ok(())
    }
}

/// Whose words a message is in.
#[derive(Clone, Copy)]
pub enum Shape {
    LangChain,
    AgUi,
}

impl Shape {
    /// The key under which a message names its `attachments`.
    fn extras(self) -> &'static str {
        match self {
            Self::LangChain => "additional_kwargs",
            Self::AgUi => "metadata",
        }
    }

    fn find_messages<'a>(
        self,
        value: &'a mut Value,
        found: &mut Vec<(&'a mut Value, Vec<Attachment>)>,
    ) {
        // In AG-UI only a user's content can be more than text.
        let takes_blocks = value["content"].is_string()
            && (matches!(self, Self::LangChain) || value["role"] == "user");
        let named = value[self.extras()].get("attachments").filter(|_| takes_blocks);
        match (named.and_then(|named| Vec::deserialize(named).ok()), value) {
            (Some(named), value) => found.push((value, named)),
            (None, Value::Array(items)) => {
                items.iter_mut().for_each(|item| self.find_messages(item, found))
            }
            (None, Value::Object(entries)) => {
                entries.values_mut().for_each(|item| self.find_messages(item, found))
            }
            _ => {}
        }
    }

    fn block(self, attachment: &Attachment, data: &str) -> Value {
        let (media_type, name) = (attachment.media_type(), attachment.name());
        let metadata = name.map_or(json!({}), |name| json!({ "name": name, "filename": name }));
        let kind =
            media_type.split('/').next().filter(|kind| ["image", "audio", "video"].contains(kind));
        match (self, kind) {
            (Self::AgUi, _) => {
                json!({ "type": kind.unwrap_or("document"), "source": { "type": "data", "value": data, "mimeType": media_type }, "metadata": metadata })
            }
            // Each app draws only the block that it sends, and assistant-ui's is the one with no name.
            (Self::LangChain, Some("image")) if name.is_none() => {
                json!({ "type": "image_url", "image_url": { "url": data_url(attachment, data) } })
            }
            (Self::LangChain, _) => {
                let kind = kind.filter(|kind| *kind == "image").unwrap_or("file");
                json!({ "type": kind, "source_type": "base64", "data": data, "mimeType": media_type, "mime_type": media_type, "metadata": metadata })
            }
        }
    }
}

pub fn data_url(attachment: &Attachment, data: &str) -> String {
    format!("data:{};base64,{data}", attachment.media_type())
}
