//! How a handoff looks in a conversation.

use state_core::{Message, Role};

/// Before a member's name, it makes the name of the tool that hands over to it.
pub const PREFIX: &str = "transfer_to_";

/// How the result of that tool begins. The member's task follows.
pub fn receipt_of(member: &str) -> String {
    format!("Handed over to {member}: ")
}

pub fn is_handoff(message: &Message) -> bool {
    let member = message.name.as_ref().and_then(|tool| tool.strip_prefix(PREFIX));
    message.role == Role::Tool
        && !message.is_error
        && member.is_some_and(|member| message.text.starts_with(&receipt_of(member)))
}
