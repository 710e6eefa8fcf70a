//! The support desk's state, and the nodes that decide whether a message is urgent.

use state_core::prelude::*;
use state_core::{GraphBuilder, Role};

#[derive(State, Clone, Default)]
#[state(check = has_words)]
pub struct Desk {
    #[reducer(messages)]
    #[state(untrusted)]
    pub messages: Vec<Message>,
    #[reducer(append)]
    #[state(per_run)]
    pub flags: Vec<String>,
    #[owner("triage")]
    pub urgent: bool,
}

fn has_words(desk: &Desk) -> Result<(), &'static str> {
    match desk.messages.last() {
        Some(last) if last.role == Role::User && last.text.is_empty() => {
            Err("the message is empty")
        }
        _ => Ok(()),
    }
}

fn flag_if(desk: &Desk, word: &str, flag: &str) -> Option<desk::Flags> {
    desk.messages.last()?.text.contains(word).then(|| desk::Flags(flag.into()))
}

/// Runs `tone` and `money`, then `triage`, and then the node `next`.
pub fn then(next: &str) -> GraphBuilder<Desk> {
    Graph::<Desk>::builder()
        .node("tone", async |desk, _| Ok(flag_if(&desk, "!", "upset")))
        .node("money", async |desk, _| Ok(flag_if(&desk, "refund", "wants money")))
        .node(desk::owner::Triage, async |desk, _| Ok(desk::Urgent(!desk.flags.is_empty())))
        .edge(START, "tone")
        .edge(START, "money")
        .join(["tone", "money"], "triage")
        .edge("triage", next)
}
