//! A client is a way out. So what a secret can reach is kept from it: fields, events, errors and questions.

use std::collections::BTreeSet;

use serde_json::Value;
use state_core::{Author, Label, Question};

use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::outline::Outline;

const WITHHELD: &str = "it is withheld, since it may hold a secret";

/// The kinds of stop whose message has nothing of a node's or of the state.
const PLAIN_STOPS: [&str; 6] =
    ["paused", "cancelled", "drained", "deadline", "out_of_budget", "step_limit"];

/// It lists the nodes that no secret reaches, so that a node stays hidden under a name that it once had.
pub struct Secrets {
    pub fields: BTreeSet<String>,
    read_none: BTreeSet<String>,
    pass_on_none: BTreeSet<String>,
}

impl Secrets {
    /// `None` if the graph has none but those that are `revealed`.
    pub fn of(outline: &Outline, revealed: &BTreeSet<String>) -> Option<Self> {
        let spread = outline.description.spread(Label::Secret, revealed);
        let all_but = |some: &BTreeSet<String>| {
            outline
                .nodes
                .iter()
                .map(|node| node.name.clone())
                .filter(|name| !some.contains(name))
                .collect()
        };
        let (read_none, pass_on_none) = (all_but(&spread.readers), all_but(&spread.writers));
        (!spread.fields.is_empty() || !spread.readers.is_empty()).then_some(Self {
            fields: spread.fields,
            read_none,
            pass_on_none,
        })
    }
}

impl FieldFilter {
    /// Whether clients get what this task emits or asks. A subgraph's caller may hand it what it does not pass on.
    pub fn shows_task(&self, callers: &[Author], task: &Author) -> bool {
        self.shows_inside(callers)
            && (!callers.is_empty()
                || self
                    .secrets
                    .as_ref()
                    .is_none_or(|secrets| secrets.pass_on_none.contains(&task.node)))
    }

    /// Whether they get anything of the subgraph that these tasks have called.
    pub fn shows_inside(&self, callers: &[Author]) -> bool {
        self.secrets
            .as_ref()
            .zip(callers.first())
            .is_none_or(|(secrets, caller)| secrets.read_none.contains(&caller.node))
    }

    /// What they are told of an error of this kind.
    pub fn failure(&self, kind: &str, message: &str) -> String {
        match self.secrets.is_none() || PLAIN_STOPS.contains(&kind) {
            true => message.into(),
            false => format!("{kind}: {WITHHELD}; the command line shows it"),
        }
    }

    /// Someone must see a call to approve it, so a reviewer does.
    pub fn shows_question(&self, question: &Question, caller: &Caller) -> bool {
        self.shows_task(&question.callers, &question.task) || caller.reviews(question)
    }

    /// The question as this caller may see it. A digest would confirm a guess at the payload.
    pub fn screen(&self, mut question: Question, caller: &Caller) -> Question {
        if !self.shows_question(&question, caller) {
            (question.payload, question.digest) = (Value::from(WITHHELD), String::new());
            (question.reopened, question.answer, question.approvals) = (None, None, Vec::new());
        }
        question
    }
}
