//! One attempt at a reply, which can take several requests.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{Stream, TryStreamExt, stream};
use serde_json::Value;
use state_core::Usage;

use super::blocks::{self, Block};
use super::http::{self, Frames};
use super::prompt::{Prompt, Turn, files_to_leave_out};
use super::{Provider, failure, schemas};
use crate::model::{ModelError, Part, Request};

/// How often a provider may pause one reply.
const MAX_PAUSES: u32 = 20;

/// Reads the frames of one response.
pub(super) trait Reader: Send {
    fn read(&mut self, frame: &Value, progress: &mut Progress) -> Result<(), ModelError>;
    /// It is called once the model has finished.
    fn blocks(self: Box<Self>) -> Result<Vec<Block>, ModelError>;
}

/// What the frames of one response have said so far, beside its blocks.
#[derive(Default)]
pub(super) struct Progress {
    /// Those that have not been passed on yet.
    pub parts: Vec<Part>,
    pub usage: Usage,
    pub refusal: String,
    /// No frame that follows belongs to the response.
    pub is_closed: bool,
    stop_reason: Option<String>,
}

impl Progress {
    pub fn say(&mut self, text: &str) {
        self.parts.extend((!text.is_empty()).then(|| Part::Text(text.into())));
    }

    pub fn think(&mut self, text: &str) {
        self.parts.extend((!text.is_empty()).then(|| Part::Reasoning(text.into())));
    }

    pub fn attach(&mut self, media_type: &str, base64: &str) -> Result<(), ModelError> {
        let bytes =
            BASE64_STANDARD.decode(base64).map_err(|_| ModelError::unreadable("a broken file"))?;
        self.parts.push(Part::File { media_type: media_type.into(), bytes });
        Ok(())
    }

    /// The last count is right, even if it is lower. A frame with none says nothing.
    pub fn count(&mut self, usage: Usage) {
        if usage.total() > 0 {
            self.usage = usage;
        }
    }

    /// A later reason does not replace one that says that the reply has failed.
    pub fn stop(&mut self, reason: &str) {
        if !reason.is_empty() && self.stop_reason.as_deref().and_then(failure::of_stop).is_none() {
            self.stop_reason = Some(reason.into());
        }
    }
}

struct Attempt<'a> {
    provider: &'a Provider,
    request: Request,
    /// The blocks and the cost of the responses that have ended, and how many were paused.
    blocks: Vec<Block>,
    paid: Usage,
    pauses: u32,
    response: Option<Response>,
    ready: VecDeque<Result<Part, ModelError>>,
    is_over: bool,
}

struct Response {
    frames: Frames,
    reader: Box<dyn Reader>,
    progress: Progress,
    /// The usage that was last passed on.
    told: Option<Usage>,
}

pub(super) fn parts(
    provider: &Provider,
    request: Request,
) -> impl Stream<Item = Result<Part, ModelError>> + Send {
    let attempt = Attempt {
        provider,
        request,
        blocks: Vec::new(),
        paid: Usage::default(),
        pauses: 0,
        response: None,
        ready: VecDeque::new(),
        is_over: false,
    };
    stream::unfold(attempt, |mut attempt| async move {
        while attempt.ready.is_empty() && !attempt.is_over {
            if let Err(error) = attempt.advance().await {
                attempt.ready.push_back(Err(http::hide_key(attempt.provider, error)));
                attempt.is_over = true;
            }
        }
        Some((attempt.ready.pop_front()?, attempt))
    })
}

impl Attempt<'_> {
    /// Reads one frame.
    async fn advance(&mut self) -> Result<(), ModelError> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.send().await?,
        };
        let Some(frame) = response.frames.try_next().await? else { return self.finish(response) };
        match frame.data.as_deref().unwrap_or_default().trim() {
            "" => {}
            "[DONE]" => response.progress.is_closed = true,
            data => self.read(&mut response, frame.event.as_deref(), data)?,
        }
        if response.progress.is_closed {
            return self.finish(response);
        }
        self.response = Some(response);
        Ok(())
    }

    /// A refused request costs nothing, and a refused file would otherwise fail every later turn.
    async fn send(&mut self) -> Result<Response, ModelError> {
        let (provider, mut first_refusal) = (self.provider, None);
        let mark = provider.api.mark(provider);
        let mut sets = files_to_leave_out(&self.request).into_iter();
        let mut left_out = Vec::new();
        loop {
            let mut prompt = Prompt::new(&self.request, &mark, &left_out)?;
            if !self.blocks.is_empty() {
                prompt.turns.push(Turn::reply(self.blocks.clone(), Vec::new()));
            }
            let body = provider.body(prompt);
            match http::send(provider, &body).await {
                Ok(frames) => {
                    let (reader, progress) = (provider.api.reader(), Progress::default());
                    return Ok(Response { frames, reader, progress, told: None });
                }
                Err(refusal @ ModelError::Invalid(_)) => {
                    let first = first_refusal.get_or_insert(refusal);
                    left_out = sets.next().ok_or_else(|| first.clone())?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn read(
        &mut self,
        response: &mut Response,
        event: Option<&str>,
        data: &str,
    ) -> Result<(), ModelError> {
        let frame: Value = serde_json::from_str(data).map_err(|why| {
            ModelError::unavailable(format!("its reply was cut off, or is not JSON: {why}"))
        })?;
        let read = response.reader.read(&frame, &mut response.progress);
        let error = failure::in_frame(&frame, event);
        let usage = response.progress.usage;
        self.ready.extend(response.progress.parts.drain(..).map(Ok));
        // Even an empty count tells the caller that the request has been taken, and will be billed.
        if response.told.replace(usage) != Some(usage) && (error.is_none() || usage.total() > 0) {
            self.ready.push_back(Ok(Part::Usage(self.paid + usage)));
        }
        error.map_or(read, Err)
    }

    fn finish(&mut self, Response { reader, progress, .. }: Response) -> Result<(), ModelError> {
        let Progress { usage, refusal, is_closed, stop_reason, .. } = progress;
        // Some servers give no reason. Their count and their last frame show that the reply is whole.
        if stop_reason.is_none() && refusal.is_empty() && !(is_closed && usage.total() > 0) {
            return Err(ModelError::broken_off());
        }
        // The count is final now. It is told again, to replace any guess at the text that came after it.
        self.paid = self.paid + usage;
        self.ready.push_back(Ok(Part::Usage(self.paid)));
        if !refusal.is_empty() {
            return Err(ModelError::Refused(refusal));
        }
        if let Some(error) = stop_reason.as_deref().and_then(failure::of_stop) {
            return Err(error);
        }
        let is_empty = |block: &Block| matches!(block, Block::Text(text, _) if text.is_empty());
        self.blocks.extend(reader.blocks()?.into_iter().filter(|block| !is_empty(block)));
        let has_call = self.blocks.iter().any(|block| matches!(block, Block::Call(..)));
        match stop_reason.as_deref() {
            None if self.blocks.is_empty() => Err(ModelError::broken_off()),
            Some("tool_calls" | "tool_use") if !has_call => {
                Err(ModelError::unavailable("it stopped to call a tool, and sent no call"))
            }
            Some("pause_turn" | "compaction") if !has_call => self.go_on(),
            _ => {
                self.end();
                Ok(())
            }
        }
    }

    fn go_on(&mut self) -> Result<(), ModelError> {
        self.pauses += 1;
        match self.pauses {
            ..=MAX_PAUSES => Ok(()),
            _ => Err(ModelError::CutOff(format!("it paused more than {MAX_PAUSES} times"))),
        }
    }

    fn end(&mut self) {
        let mark = self.provider.api.mark(self.provider);
        let mut blocks = std::mem::take(&mut self.blocks);
        if self.request.schema.is_some() {
            drop_remarks(&mut blocks);
        }
        let mut reply = blocks::into_message(blocks, &mark);
        if let Some(schema) = &self.request.schema {
            reply.text = schemas::bare_value(&reply.text, schema);
        }
        reply.usage = Some(self.paid).filter(|usage| usage.total() > 0);
        self.ready.push_back(Ok(Part::Done(reply.into())));
        self.is_over = true;
    }
}

/// A model may say what it is doing before it gives the JSON that was asked for.
fn drop_remarks(blocks: &mut Vec<Block>) {
    let is_text = |block: &Block| matches!(block, Block::Text(..));
    let Some(last) = blocks.iter().rposition(is_text) else { return };
    if matches!(&blocks[last], Block::Text(text, _) if serde_json::from_str::<Value>(text).is_ok_and(|json| json.is_object()))
    {
        blocks.extract_if(..last, |block| is_text(block)).for_each(drop);
    }
}
