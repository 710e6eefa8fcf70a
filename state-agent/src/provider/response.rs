//! `genai`'s events as the parts of a reply.

use std::collections::VecDeque;
use std::task::Poll;

use futures_util::{Stream, StreamExt, stream};
use genai::chat::{self, ChatStream, ChatStreamEvent, ContentPart, StopReason, StreamEnd};
use state_core::{Message, Reasoning, ToolCall, Usage};

use super::frames::Frames;
use super::request::own_name;
use super::{Api, failure};
use crate::model::{ModelError, Part};

/// A server that never stops must not fill the memory.
const MAX_STREAM_BYTES: usize = 128 << 20;

pub(super) fn parts(
    api: Api,
    mut events: ChatStream,
    frames: Frames,
) -> impl Stream<Item = Result<Part, ModelError>> + Send {
    let (mut ready, mut is_over) = (VecDeque::new(), false);
    let mut reader = Reader { api, frames, told: None, signatures: Vec::new() };
    stream::poll_fn(move |cx| {
        while ready.is_empty() && !is_over {
            let event = events.poll_next_unpin(cx);
            let is_pending = event.is_pending();
            let part = if let Poll::Ready(event) = event { reader.read(event) } else { None };
            is_over = matches!(part, Some(Err(_) | Ok(Part::Done(_))));
            ready.extend(reader.new_usage().map(Ok).into_iter().chain(part));
            if is_pending && ready.is_empty() {
                return Poll::Pending;
            }
        }
        Poll::Ready(ready.pop_front())
    })
}

struct Reader {
    api: Api,
    frames: Frames,
    /// The usage that was last passed on.
    told: Option<Usage>,
    /// Each of Gemini's calls' own. In the whole reply `genai` copies the text's onto the first call.
    signatures: Vec<Option<String>>,
}

impl Reader {
    fn new_usage(&mut self) -> Option<Part> {
        let usage = self.frames.seen().usage?;
        (self.told.replace(usage) != Some(usage)).then_some(Part::Usage(usage))
    }

    fn read(
        &mut self,
        event: Option<genai::Result<ChatStreamEvent>>,
    ) -> Option<Result<Part, ModelError>> {
        let ended = match event {
            _ if self.frames.seen().bytes > MAX_STREAM_BYTES => {
                Err(ModelError::CutOff(format!("its stream passed {} MiB", MAX_STREAM_BYTES >> 20)))
            }
            Some(Ok(ChatStreamEvent::Chunk(chunk))) => return Some(Ok(Part::Text(chunk.content))),
            Some(Ok(ChatStreamEvent::ReasoningChunk(chunk))) => {
                return Some(Ok(Part::Reasoning(chunk.content)));
            }
            Some(Ok(ChatStreamEvent::ToolCallChunk(chunk))) if self.api == Api::Gemini => {
                self.signatures
                    .push(chunk.tool_call.thought_signatures.and_then(|mut all| all.pop()));
                return None;
            }
            Some(Ok(ChatStreamEvent::End(end))) => self.whole_reply(end),
            Some(Ok(_)) => return None,
            Some(Err(error)) => Err(failure::classify(error)),
            None => Err(ModelError::broken_off()),
        };
        Some(match std::mem::take(&mut self.frames.seen().refusal) {
            refusal if refusal.is_empty() => ended.map(|reply| Part::Done(reply.into())),
            refusal => Err(ModelError::Refused(refusal)),
        })
    }

    fn whole_reply(&mut self, mut end: StreamEnd) -> Result<Message, ModelError> {
        let stop = end.captured_stop_reason.take().ok_or_else(ModelError::broken_off)?;
        // The count is final now. It is told again, to replace any guess at the text that came after it.
        self.told = None;
        let reply = self.message(end);
        match stop {
            StopReason::ToolCall(_) if reply.tool_calls.is_empty() => {
                Err(ModelError::unavailable("it stopped to call a tool, and sent no call"))
            }
            StopReason::Completed(_) | StopReason::ToolCall(_) | StopReason::StopSequence(_) => {
                Ok(reply)
            }
            StopReason::ContentFilter(why) => Err(ModelError::Refused(why)),
            StopReason::MaxTokens(why) => Err(ModelError::CutOff(why)),
            StopReason::Other(why) => {
                Err(ModelError::unavailable(format!("its reply was cut off ({why})")))
            }
        }
    }

    fn message(&self, end: StreamEnd) -> Message {
        let (mut reply, mut blank) = (Message::assistant(""), Reasoning::default());
        blank.provider = self.api.name().into();
        for part in end.captured_content.into_iter().flatten() {
            let mut block = blank.clone();
            match part {
                ContentPart::Text(text) => reply.text += &text,
                ContentPart::ToolCall(call) => {
                    reply.tool_calls.push(self.call(call, reply.tool_calls.len()))
                }
                ContentPart::ThoughtSignature(signature) => {
                    block.signature = Some(signature);
                    reply
                        .reasoning
                        .extend((!self.signatures.contains(&block.signature)).then_some(block));
                }
                // At Anthropic, this follows the signature that covers it.
                ContentPart::ReasoningContent(text) => {
                    reply.reasoning.last_mut().into_iter().for_each(|block| block.text += &text);
                }
                ContentPart::Custom(custom) => {
                    block.opaque = Some(custom.data);
                    reply.reasoning.push(block);
                }
                _ => {}
            }
        }
        if let Some(text) = end.captured_reasoning_content.filter(|_| self.api != Api::Anthropic) {
            blank.text = text;
            reply.reasoning.insert(0, blank);
        }
        reply
    }

    fn call(&self, call: chat::ToolCall, index: usize) -> ToolCall {
        // Where Gemini gives no id, `genai` makes one up, which two calls can share.
        let is_made_up = self.api == Api::Gemini && call.call_id.starts_with("call#");
        let id = if is_made_up { String::new() } else { call.call_id };
        let mut call = ToolCall::new(id, own_name(&call.fn_name), call.fn_arguments);
        call.signature = self.signatures.get(index).cloned().flatten();
        call
    }
}
