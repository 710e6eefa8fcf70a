//! One turn of an agent's model.

use std::borrow::Cow;

use state_core::{Goto, Message, NodeContext, NodeResult};

use super::{recover, team};
use crate::conversation::{Conversation, Rewrite, estimate_tokens, summarise, trim};
use crate::model::{Model, Request, reply};
use crate::tool::Toolbox;

/// An agent as its nodes need it.
pub(super) struct Speaker<M: Conversation> {
    pub model: Box<dyn Model>,
    pub tools: Toolbox<M::State>,
    pub instructions: Option<String>,
    /// What it signs its replies with, if it is one of a team.
    pub name: Option<String>,
    /// The agents that it can hand over to.
    pub handoffs: Vec<String>,
    pub trim_to: Option<u64>,
    pub summarise_over: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Exits {
    pub to_tools: String,
    pub when_done: String,
}

impl<M: Conversation> Speaker<M> {
    pub async fn take_turn(
        &self,
        stored: &[Message],
        exits: &Exits,
        cx: &NodeContext,
    ) -> NodeResult<(Rewrite<M>, M, Option<M>, Goto)> {
        let conversation = self.shortened(recover::mended(stored, cx).await?, cx).await?;
        let mut reply = reply(cx, "reply", &*self.model, self.request(&conversation)).await?;
        reply.name.clone_from(&self.name);
        let (receipt, next) = match team::handoff(&reply, &self.handoffs) {
            Some((member, receipt)) => (Some(receipt), member),
            None if reply.tool_calls.is_empty() => (None, &*exits.when_done),
            None => (None, &*exits.to_tools),
        };
        let rewrite = match &conversation {
            Cow::Borrowed(_) => Rewrite::default(),
            Cow::Owned(changed) => Rewrite::new(stored, changed),
        };
        Ok((rewrite, M::put(reply), receipt.map(M::put), Goto::to(next)))
    }

    async fn shortened<'a>(
        &self,
        conversation: Cow<'a, [Message]>,
        cx: &NodeContext,
    ) -> NodeResult<Cow<'a, [Message]>> {
        let length = || conversation.iter().map(estimate_tokens).sum::<u64>();
        match self.summarise_over.filter(|&limit| length() > limit) {
            Some(limit) => {
                Ok(summarise(cx, "summary", &*self.model, &conversation, limit / 2).await?.into())
            }
            None => Ok(conversation),
        }
    }

    fn request(&self, conversation: &[Message]) -> Request {
        let seen = match &self.name {
            Some(name) => Cow::Owned(team::as_seen_by(name, conversation)),
            None => Cow::Borrowed(conversation),
        };
        let instructions = self.instructions.as_ref().map(Message::system);
        let messages = match self.trim_to {
            Some(tokens) => {
                let left = tokens.saturating_sub(instructions.iter().map(estimate_tokens).sum());
                trim(&seen, left, estimate_tokens)
            }
            None => seen.into_owned(),
        };
        let mut request = Request::new(instructions.into_iter().chain(messages));
        request.tools = self.tools.specs();
        request
    }
}
