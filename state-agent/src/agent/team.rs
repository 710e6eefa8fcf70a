//! A supervisor, and the agents that it hands the conversation to.

use serde::Deserialize;
use state_core::{Message, NodeResult, Role};

use super::Agent;
use super::delegate::Assignment;
use crate::conversation::Conversation;
use crate::conversation::handoffs::{PREFIX, is_handoff, receipt_of};
use crate::tool::Tool;

impl<M: Conversation> Agent<M> {
    /// Makes this agent a supervisor, with the tool `transfer_to_NAME`. The member then carries on
    /// the same conversation as the node `name`, with only its own tools, and hands it back with its
    /// answer. `description` tells the supervisor what the member is for.
    ///
    /// The member reads all that the user wrote. For one with privileged or gated tools, use
    /// [`hands_off`](Self::hands_off).
    ///
    /// Each agent reads the others' words under their names, and does not see their tool calls.
    /// A summary is of the whole conversation, though, and all of them read it.
    pub fn hands_off_to(mut self, name: &str, description: &str, mut member: Self) -> Self {
        member.speaker.name = Some(name.into());
        self.speaker.handoffs.push(name.into());
        self.members.push((name.into(), member));
        // A handoff that can be made never gets as far as the tool.
        let refuse = async |_: Assignment, _| -> NodeResult {
            Err("A handoff must be the only call in its reply, so this one was not made.".into())
        };
        self.tool(Tool::new(&format!("{PREFIX}{name}"), description, refuse))
    }
}

/// The member that the reply hands over to, and the result of that call.
pub(super) fn handoff<'a>(reply: &Message, members: &'a [String]) -> Option<(&'a str, Message)> {
    let [call] = &reply.tool_calls[..] else { return None };
    let member = members.iter().find(|member| call.name.strip_prefix(PREFIX) == Some(member))?;
    let Assignment { task } = Assignment::deserialize(&call.arguments).ok()?;
    Some((member, Message::tool_result(call, receipt_of(member) + &task)))
}

/// A model takes every assistant's message for its own, so the others' become those of users.
pub(super) fn as_seen_by(name: &str, conversation: &[Message]) -> Vec<Message> {
    let mut other = None;
    let seen = conversation.iter().filter_map(|message| {
        if message.role == Role::Assistant {
            other = message.name.as_ref().filter(|speaker| *speaker != name);
        }
        match (message.role, other) {
            (Role::Assistant, Some(_)) if message.text.is_empty() => None,
            (Role::Tool, Some(_)) if !is_handoff(message) => None,
            (Role::Assistant | Role::Tool, Some(other)) => {
                Some(Message::user(&message.text).with_name(other))
            }
            _ => Some(message.clone()),
        }
    });
    seen.collect()
}
