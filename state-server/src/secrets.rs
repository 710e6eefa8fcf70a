//! A client is a way out. So what a secret can reach is kept from it: fields, events, errors and questions.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use serde_json::Value;
use state_core::{Author, Error, Question, RunInfo, Spread};

use crate::api_error::ApiError;
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::outline::Outline;
use crate::thread::Thread;

const WITHHELD: &str = "it is withheld, since it may hold a secret";

/// The kinds of stop whose message has nothing of a node's or of the state.
const PLAIN_STOPS: [&str; 5] = ["cancelled", "drained", "deadline", "out_of_budget", "step_limit"];

/// It lists the nodes that no secret reaches, so that a node stays hidden under a name that it once had.
#[derive(Default)]
pub struct Secrets {
    pub fields: BTreeSet<String>,
    read_none: BTreeSet<String>,
    has_conversation: bool,
}

impl Secrets {
    /// `None` if there are none but those that are `revealed`. `others` are the spreads of the
    /// thread's other versions.
    pub fn of(outline: &Outline, revealed: &BTreeSet<String>, others: &[Spread]) -> Option<Self> {
        let spread = outline.description.secret_spread(others, revealed);
        let nodes = outline.nodes.iter().map(|node| node.name.clone());
        let read_none = nodes.filter(|name| !spread.readers.contains(name)).collect();
        let has_conversation =
            outline.conversation().is_some_and(|field| spread.fields.contains(field));
        (!spread.is_empty()).then_some(Self { fields: spread.fields, read_none, has_conversation })
    }
}

impl FieldFilter {
    /// Whether clients get what this task emits or asks. A node that redacts does so only for its writes.
    pub fn shows_task(&self, callers: &[Author], task: &Author) -> bool {
        let top = callers.first().unwrap_or(task);
        self.secrets.as_ref().is_none_or(|secrets| secrets.read_none.contains(&top.node))
    }

    pub fn withholds_conversation(&self) -> bool {
        self.secrets.as_ref().is_some_and(|secrets| secrets.has_conversation)
    }

    /// A key or a signal's name, which a node may have made of a secret.
    pub fn key<'a>(&self, key: &'a str) -> &'a str {
        if self.secrets.is_some() { "withheld" } else { key }
    }

    /// Why an input or an edit was not taken. A check or a router that has refused it may have read a secret.
    pub fn refusal(&self, error: Error) -> ApiError {
        let is_plain = match &error {
            Error::CheckFailed { field: Some(field), .. } | Error::StaleWrite { field, .. } => {
                self.shows(field)
            }
            error => matches!(error, Error::MissingInput { .. } | Error::NotOwner { .. }),
        };
        let (kind, mut refusal) = (error.kind(), ApiError::from(error));
        if !is_plain && refusal.status == StatusCode::UNPROCESSABLE_ENTITY {
            refusal.detail = self.failure(&kind, &refusal.detail);
        }
        refusal
    }

    /// Whether they get anything of the subgraph that these tasks have called.
    pub fn shows_inside(&self, callers: &[Author]) -> bool {
        callers.first().is_none_or(|caller| self.shows_task(&[], caller))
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
            question.key = self.key(&question.key).into();
            (question.reopened, question.answer, question.approvals) = (None, None, Vec::new());
            question.sent = None;
        }
        question
    }
}

impl Thread {
    /// What the run waits for, without the keys and errors that may hold a secret.
    pub async fn waiting(&self, run: &RunInfo) -> Option<String> {
        let what = run.waits_for()?;
        let filter = async { self.graph_filter(Some(run)).await?.for_thread(&self.journal).await };
        let filter = filter.await.ok()?;
        if filter.secrets.is_none() {
            return Some(what);
        }
        let mut run = run.clone();
        run.error = run.error.map(|error| Error::Invalid(filter.failure(&error.kind(), "")));
        if let Some(pause) = &mut run.pause {
            let keys = pause.questions.iter_mut().map(|question| &mut question.key);
            keys.chain(&mut pause.signals).for_each(|key| *key = filter.key(key).into());
        }
        run.waits_for()
    }
}
