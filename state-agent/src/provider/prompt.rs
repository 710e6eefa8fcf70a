//! A request, in the terms that all the APIs share.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use state_core::{Attachment, Message, Role};

use super::blocks::{self, Block};
use crate::conversation::is_text;
use crate::model::{ModelError, Request};
use crate::tool::{MAX_TEXT_BYTES, cut};

/// What every provider can be shown.
const VIEWABLE: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

/// How many files are each left out alone, to find the one that was refused, before all are.
const SINGLE_TRIES: usize = 4;

pub(super) struct Prompt<'a> {
    pub request: &'a Request,
    pub turns: Vec<Turn<'a>>,
}

pub(super) enum Turn<'a> {
    System(&'a str),
    User(Vec<Content>),
    /// With its attachments.
    Reply(Vec<Block>, Vec<Content>),
    /// All the results of one reply.
    Results(&'a [Message]),
}

pub(super) enum Content {
    Text(String),
    File { media_type: String, base64: String },
}

impl<'a> Prompt<'a> {
    pub fn new(
        request: &'a Request,
        mark: &str,
        left_out: &[&Attachment],
    ) -> Result<Self, ModelError> {
        let (files, mut turns) = (Files { request, left_out }, Vec::new());
        let are_results = |a: &Message, b: &Message| a.role == Role::Tool && b.role == Role::Tool;
        for group in request.messages.chunk_by(are_results) {
            let first = &group[0];
            match first.role {
                Role::System => turns.push(Turn::System(&first.text)),
                Role::Assistant => {
                    turns.push(Turn::reply(blocks::of_message(first, mark), files.of(first)?));
                }
                // A result can hold only text, so its attachments follow as a user's message.
                Role::Tool => {
                    turns.extend([Turn::Results(group), Turn::User(files.returned(group)?)])
                }
                _ => turns
                    .push(Turn::User(said(first).into_iter().chain(files.of(first)?).collect())),
            }
        }
        turns.retain(|turn| !turn.is_blank());
        Ok(Self { request, turns })
    }

    /// For an API that takes them apart from the conversation.
    pub fn instructions(&self) -> Vec<&'a str> {
        let system =
            |turn: &Turn<'a>| if let Turn::System(text) = turn { Some(*text) } else { None };
        self.turns.iter().filter_map(system).collect()
    }
}

impl Turn<'_> {
    pub fn reply(mut blocks: Vec<Block>, files: Vec<Content>) -> Self {
        // Anthropic refuses a text that is blank.
        blocks.retain(|block| !matches!(block, Block::Text(text, _) if text.trim().is_empty()));
        for block in &mut blocks {
            // The call's result quotes what the model wrote instead of an object.
            if let Block::Call(call, _) = block
                && !call.arguments.is_object()
            {
                call.arguments = json!({});
            }
        }
        Self::Reply(blocks, files)
    }

    fn is_blank(&self) -> bool {
        match self {
            Self::System(text) => text.trim().is_empty(),
            Self::User(contents) => contents.is_empty(),
            Self::Reply(blocks, _) => blocks.iter().all(|block| matches!(block, Block::Kept(_))),
            Self::Results(_) => false,
        }
    }
}

/// Only one of the APIs has a place for a speaker's name, so it goes before the text.
fn said(message: &Message) -> Option<Content> {
    let name = message.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    Some(name + &message.text).filter(|text| !text.trim().is_empty()).map(Content::Text)
}

pub(super) fn result_text(result: &Message) -> String {
    format!("{}{}", if result.is_error { "Error: " } else { "" }, result.text)
}

/// The sets of files to leave out, in turn, while a provider refuses the request. The files of the
/// user's last message are in none, since the user must hear that one of those is refused.
pub(super) fn files_to_leave_out(request: &Request) -> Vec<Vec<&Attachment>> {
    let last_said = request.messages.iter().rposition(|message| message.role == Role::User);
    let others = request.messages.iter().enumerate().filter(|(at, _)| Some(*at) != last_said);
    let files = others.flat_map(|(_, message)| &message.attachments);
    let all = Vec::from_iter(files.filter(|file| !is_text(file.media_type())).rev());
    let mut sets = Vec::from_iter(all.iter().take(SINGLE_TRIES).map(|&file| vec![file]));
    sets.extend((all.len() > 1).then_some(all));
    sets
}

struct Files<'a> {
    request: &'a Request,
    left_out: &'a [&'a Attachment],
}

impl Files<'_> {
    fn of(&self, message: &Message) -> Result<Vec<Content>, ModelError> {
        message.attachments.iter().map(|file| self.content(file, usize::MAX)).collect()
    }

    fn returned(&self, results: &[Message]) -> Result<Vec<Content>, ModelError> {
        let mut contents = Vec::new();
        for result in results {
            for file in &result.attachments {
                let (tool, kind) = (result.name.as_deref().unwrap_or_default(), file.media_type());
                contents.push(Content::Text(format!(
                    "The tool {tool} returned a file of type {kind}."
                )));
                if VIEWABLE.contains(&kind) || is_text(kind) {
                    contents.push(self.content(file, MAX_TEXT_BYTES)?);
                }
            }
        }
        Ok(contents)
    }

    fn content(&self, file: &Attachment, max_text_bytes: usize) -> Result<Content, ModelError> {
        let unloaded = "an attachment has not been loaded; call the model through `reply`";
        let bytes = self.request.bytes(file).ok_or_else(|| ModelError::Invalid(unloaded.into()))?;
        let kind = file.media_type();
        Ok(if self.left_out.contains(&file) {
            Content::Text(format!(
                "[A file of type {kind} is left out, since the request was refused with it.]"
            ))
        } else if !is_text(kind) {
            Content::File { media_type: kind.into(), base64: BASE64_STANDARD.encode(bytes) }
        } else if bytes.trim_ascii().is_empty() {
            Content::Text("[An empty file.]".into())
        } else {
            Content::Text(cut(String::from_utf8_lossy(bytes).into(), max_text_bytes))
        })
    }
}
