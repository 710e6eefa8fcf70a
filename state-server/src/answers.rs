//! Reads what a client resumes with. Nothing approves a call without quoting its digest.

use axum::http::StatusCode;
use serde_json::Value;
use state_core::{Answer, Question};

use crate::api_error::{ApiError, Result};
use crate::request::Object;
use crate::thread::Thread;

pub const SHAPE: &str = r#"{INTERRUPT_ID: {"digest": DIGEST, "approve": true}}, with false to reject, "edit": CALL to change the call, or "value": VALUE to answer a question"#;

/// A question's id, the digest that was shown, and the answer.
pub type Addressed = (String, String, Answer);

/// Whether a resume is by the ids of questions, and not itself the answer to one.
pub fn are_addressed(resume: &Object) -> bool {
    // Ours have 16 digits. One of LangGraph's own must not pass for part of an answer either.
    let is_id = |key: &str| {
        matches!(key.len(), 16 | 32) && key.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    resume.iter().any(|(key, given)| is_id(key) || given.get("digest").is_some())
}

impl Thread {
    pub async fn bare_answer(&self, given: &Value) -> Result<Addressed> {
        match &self.pending().await?[..] {
            [] => Err(ApiError::conflict(
                "the thread waits for no answer; someone may have given it already",
            )),
            [only] if !self.filter().await?.shows_question(only, &self.caller) => Err(withheld()),
            [only] if only.expects.is_some() => self.answer_to(only, given),
            _ => Err(ApiError::invalid(format!(
                "a bare resume can answer only a thread's one open question, and never approves a call; send {SHAPE}"
            ))),
        }
    }

    pub async fn answers_in(&self, entries: &Object) -> Result<Vec<Addressed>> {
        if entries.is_empty() {
            return Err(ApiError::invalid(format!("the request answers nothing; send {SHAPE}")));
        }
        let (mut answers, filter) = (Vec::new(), self.filter().await?);
        for (id, given) in entries {
            let unknown = || {
                ApiError::conflict(format!(
                    "the thread has no interrupt {id:.80?}; read its state again"
                ))
            };
            let question = self.journal.question(id).await?.ok_or_else(unknown)?;
            // Nobody approves what they cannot see, and the refusal of a wrong digest would give the right one.
            if !filter.shows_question(&question, &self.caller) {
                return Err(withheld());
            }
            answers.push(self.answer_to(&question, given)?);
        }
        Ok(answers)
    }

    fn answer_to(&self, question: &Question, given: &Value) -> Result<Addressed> {
        let identity = &self.caller.identity;
        let (digest, answer) = match (given.get("digest"), given.as_object()) {
            (Some(Value::String(digest)), Some(given)) => (digest, decision(&identity.name, given)),
            (None, _) if question.expects.is_some() => {
                (&question.digest, Some(Answer::json(&identity.name, given.clone())))
            }
            _ => (&question.digest, None),
        };
        let answer = answer.ok_or_else(|| {
            ApiError::invalid(format!(
                "the answer to interrupt {} must be in the shape {SHAPE}",
                question.id
            ))
        })?;
        Ok((question.id.clone(), digest.clone(), answer.with_roles(&identity.roles)))
    }
}

fn withheld() -> ApiError {
    let detail = "the question may hold a secret, so it is only for the roles that its gate or `Server::reviewers` names";
    ApiError::new(StatusCode::FORBIDDEN, detail)
}

/// `None` unless it says exactly one thing.
fn decision(by: &str, given: &Object) -> Option<Answer> {
    if given
        .keys()
        .any(|key| !["digest", "approve", "reason", "edit", "value"].contains(&key.as_str()))
    {
        return None;
    }
    let reason = given.get("reason").filter(|reason| !reason.is_null());
    Some(match (given.get("approve"), given.get("edit"), given.get("value"), reason) {
        (Some(Value::Bool(true)), None, None, None) => Answer::approve(by),
        (Some(Value::Bool(false)), None, None, None) => Answer::reject(by, "no reason was given"),
        (Some(Value::Bool(false)), None, None, Some(reason)) => {
            Answer::reject(by, reason.as_str()?)
        }
        (None | Some(Value::Bool(true)), Some(call), None, None) => Answer::edit(by, call),
        (None, None, Some(value), None) => Answer::json(by, value.clone()),
        _ => return None,
    })
}
