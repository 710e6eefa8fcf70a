//! A real model's replies, kept in a file.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_core::Message;
use state_core::json::digest;

use super::scripted::word_by_word;
use crate::model::{Model, ModelError, Part, Request};

/// Records a model's replies in a file, or replays them with no model.
///
/// A reply is found by its whole request, so a changed prompt or tool fails the test until you record
/// again. The file has a line of JSON for each request and its reply, and no key or header.
///
/// ```
/// # use state_agent::{Agent, testing::{Recording, Scripted}};
/// # use state_core::prelude::*;
/// # #[derive(State, Clone, Default)] struct Chat { #[reducer(messages)] messages: Vec<Message> }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let file = folder.path().join("greeting.jsonl");
/// # let real_model = Scripted::replies([Message::assistant("Good day.")]);
/// let greet = async |model: Recording| -> anyhow::Result<String> {
///     let agent = Agent::<chat::Messages>::new(model).build()?;
///     Ok(agent.invoke(chat::Messages(Message::user("Hello."))).await?.messages.remove(1).text)
/// };
/// let recorded = greet(Recording::record(&file, real_model)?).await?;
/// assert_eq!(greet(Recording::replay(&file)?).await?, recorded);
/// # Ok(()) }
/// ```
pub struct Recording {
    path: PathBuf,
    mode: Mode,
}

enum Mode {
    Record(Box<dyn Model>, Mutex<File>),
    /// By the digest of the request. The last reply to each is never used up.
    Replay(Mutex<HashMap<String, VecDeque<Message>>>),
}

#[derive(Serialize, Deserialize)]
struct Exchange {
    request: Request,
    reply: Message,
}

impl std::fmt::Debug for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Recording").field(&self.path).finish()
    }
}

impl Recording {
    /// Passes requests on to the model, and writes the file afresh.
    pub fn record(path: impl AsRef<Path>, model: impl Model) -> io::Result<Self> {
        let mode = Mode::Record(Box::new(model), File::create(&path)?.into());
        Ok(Self { path: path.as_ref().into(), mode })
    }

    /// Answers from the file.
    pub fn replay(path: impl AsRef<Path>) -> io::Result<Self> {
        let (text, mut replies) = (fs::read_to_string(&path)?, HashMap::<_, VecDeque<_>>::new());
        for exchange in
            serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter()
        {
            let Exchange { request, reply } = exchange?;
            replies.entry(digest(&json!(request))).or_default().push_back(reply);
        }
        Ok(Self { path: path.as_ref().into(), mode: Mode::Replay(replies.into()) })
    }

    fn failure(&self, what: impl std::fmt::Display) -> ModelError {
        ModelError::Invalid(format!("the recording {} {what}", self.path.display()))
    }
}

impl Model for Recording {
    fn stream(&self, request: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        // Ids differ from thread to thread, and no model is sent them.
        let mut bare = request.clone();
        bare.messages.iter_mut().for_each(|message| (message.id, message.usage) = (None, None));
        match &self.mode {
            Mode::Replay(replies) => {
                let mut replies = replies.lock().unwrap_or_else(PoisonError::into_inner);
                let reply = replies.get_mut(&digest(&json!(bare))).and_then(|replies| {
                    if replies.len() > 1 { replies.pop_front() } else { replies.front().cloned() }
                });
                word_by_word(reply.ok_or_else(|| {
                    let last = bare.messages.last().map_or("", |last| &last.text);
                    self.failure(format_args!(
                        "has no request like the one that ends in {last:?}; record it again"
                    ))
                }))
            }
            Mode::Record(model, file) => {
                let mut usage = None;
                let record = move |part| {
                    match &part {
                        Ok(Part::Usage(so_far)) => usage = Some(*so_far),
                        Ok(Part::File { .. }) => {
                            return Err(self.failure("cannot keep a reply's file"));
                        }
                        Ok(Part::Done(reply)) => {
                            let mut reply = Message::clone(reply);
                            reply.usage = reply.usage.or(usage);
                            let line = json!(Exchange { request: bare.clone(), reply });
                            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                            let written = file.write_all(format!("{line}\n").as_bytes());
                            written.map_err(|why| {
                                self.failure(format_args!("cannot be written: {why}"))
                            })?;
                        }
                        _ => {}
                    }
                    part
                };
                model.stream(request).map(record).boxed()
            }
        }
    }
}
