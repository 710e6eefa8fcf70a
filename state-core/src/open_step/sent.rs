//! What is known of an approved call, for whoever asks what came of the approval.

use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::question::Question;

/// How much of a failure's message is kept.
const MAX_CHARS: usize = 2_000;

/// How often an approved call was sent, and how its last attempt ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sent {
    /// How many attempts began. Each is counted before it is made.
    pub count: u32,
    /// The key that they were given.
    pub idempotency_key: String,
    /// How the last one ended.
    pub outcome: CallOutcome,
}

/// How an attempt at an approved call ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallOutcome {
    /// It is under way, or was interrupted.
    Unknown,
    /// It returned a result.
    Returned,
    /// It failed with this message.
    Failed(String),
}

impl OpenStep {
    /// The host stores this before the call goes out.
    pub fn call_begins(&mut self, question: &str, idempotency_key: &str) {
        let Some(question) = self.questions.get(question).cloned() else { return };
        let count = question.sent.as_ref().map_or(0, |sent| sent.count).saturating_add(1);
        let sent =
            Sent { count, idempotency_key: idempotency_key.into(), outcome: CallOutcome::Unknown };
        self.put_question(Question { sent: Some(sent), ..question });
    }

    pub fn call_ends(&mut self, question: &str, failure: Option<&str>) {
        let Some(mut question) = self.questions.get(question).cloned() else { return };
        let Some(sent) = &mut question.sent else { return };
        sent.outcome = failure
            .map_or(CallOutcome::Returned, |why| CallOutcome::Failed(format!("{why:.MAX_CHARS$}")));
        self.put_question(question);
    }
}
