//! Reads what a client resumes with. Nothing approves a call unless it proves which call was shown.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::{Answer, Question};

use crate::api_error::{ApiError, Result};
use crate::request::Object;
use crate::review::{self, Decision};
use crate::thread::Thread;

pub const NO_REASON: &str = "no reason was given";

/// The key of an answer by which AG-UI gives an interrupt up.
const CANCELLED: &str = "__agui_cancelled__";

pub const SHAPE: &str = r#"{INTERRUPT_ID: {"digest": DIGEST, "approve": true}}, with false to reject, "edit": CALL to change the call, or "value": VALUE to answer a question"#;

/// A question's id, the digest that was shown, and the answer.
pub type Addressed = (String, String, Answer);

/// The answers of a resume by the ids of their questions, unless it is itself the answer to one.
pub fn addressed(resume: &Value) -> Option<Object> {
    // Ours have 16 digits. One of LangGraph's own must not pass for part of an answer either.
    let is_id = |key: &str| {
        matches!(key.len(), 16 | 32) && key.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    if let Some(entries) = resume["__agui_resume_map__"].as_object() {
        let answer = |entry: &Value| {
            if entry["status"] == "resolved" { entry["payload"].clone() } else { cancelled() }
        };
        return Some(entries.iter().map(|(id, entry)| (id.clone(), answer(entry))).collect());
    }
    if let Some(id) = resume["interrupt_id"].as_str().filter(|_| resume[CANCELLED] == true) {
        return Some(Object::from_iter([(id.into(), cancelled())]));
    }
    let is_addressed =
        |(key, given): (&String, &Value)| is_id(key) || given.get("digest").is_some();
    resume.as_object().filter(|entries| entries.iter().any(is_addressed)).cloned()
}

pub fn cancelled() -> Value {
    json!({ CANCELLED: true })
}

/// AG-UI's usual answer to a call.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Verdict {
    approved: bool,
    edited_args: Option<Object>,
    reason: Option<String>,
}

impl Thread {
    /// An answer that names no question. `names_head` is whether the request names the latest checkpoint.
    pub async fn bare_answer(&self, given: &Value, names_head: bool) -> Result<Addressed> {
        let (pending, filter) = (self.pending().await?, self.filter().await?);
        if !pending.iter().all(|question| filter.shows_question(question, &self.caller)) {
            return Err(withheld());
        }
        let (decision, digest) = (Decision::of(given), given.get("digest"));
        let fits = |question: &Question| match &decision {
            Some(decision) => decision.fits(question),
            None => digest.is_some_and(|digest| *digest == question.digest),
        };
        let question = match (
            &pending[..],
            &Vec::from_iter(pending.iter().filter(|question| fits(question)))[..],
        ) {
            ([], _) => {
                return Err(ApiError::conflict(
                    "the thread waits for no answer; someone may have given it already",
                ));
            }
            ([only], _)
                if only.expects.is_some() && !decision.as_ref().is_some_and(Decision::approves) =>
            {
                return self.answer_to(only, given);
            }
            _ if decision.is_none() && digest.is_none() => {
                return Err(ApiError::invalid(format!(
                    "a bare resume can answer only a thread's one open question, and never approves a call that it does not name; send {SHAPE}"
                )));
            }
            (_, [only]) => *only,
            (_, []) => {
                return Err(ApiError::conflict(
                    "what waits is not what your page shows; load the page again",
                ));
            }
            _ => return Err(unproved("several calls wait")),
        };
        if decision.as_ref().map_or(given["approve"] != false, Decision::approves) {
            if matches!(decision, Some(Decision::Approve)) && !names_head {
                return Err(unproved("it names no checkpoint"));
            }
            // A page that has read the latest checkpoint can show only what has been asked since.
            let mut asked = self.journal.questions().await?;
            asked.retain(|other| {
                !names_head
                    || other.open
                    || !other.callers.is_empty()
                    || Some(other.step) > self.last_step()
            });
            if asked.iter().any(|other| other.id != question.id && (other.erased || fits(other))) {
                return Err(unproved("the thread has had another call that it fits as well"));
            }
        } else if decision.is_some() && !names_head {
            self.must_have_closed_earlier_questions().await?;
        }
        self.answer_to(question, given)
    }

    /// For a refusal that names neither a call nor a checkpoint. A page can still show a question
    /// that somebody else has closed. With no answer, it is the thread's creator who has.
    pub async fn must_have_closed_earlier_questions(&self) -> Result<()> {
        let is_closed_by_caller = |question: &Question| match &question.answer {
            Some(answer) => {
                answer.with_earlier().any(|given| given.by == self.caller.identity.name)
            }
            None => self.is_own(),
        };
        let asked = self.journal.questions().await?;
        match asked.iter().filter(|question| !question.is_pending()).all(is_closed_by_caller) {
            true => Ok(()),
            false => Err(unproved("someone else has closed an earlier question of the thread")),
        }
    }

    pub async fn answers_in(&self, entries: &Object) -> Result<Vec<Addressed>> {
        if entries.is_empty() {
            return Err(ApiError::invalid(format!("the request answers nothing; send {SHAPE}")));
        }
        let mut questions = Vec::new();
        for id in entries.keys() {
            let unknown = || {
                ApiError::conflict(format!(
                    "the thread has no interrupt {id:.80?}; read its state again"
                ))
            };
            questions.push(self.journal.question(id).await?.ok_or_else(unknown)?);
        }
        // Nobody approves what they cannot see, and the refusal of a wrong digest would give the right one.
        let filter = self.filter().await?;
        if !questions.iter().all(|question| filter.shows_question(question, &self.caller)) {
            return Err(withheld());
        }
        let answers = questions.iter().zip(entries.values());
        answers.map(|(question, given)| self.answer_to(question, given)).collect()
    }

    /// A question's id covers its digest, so the answers of clients that know no digest count by that id.
    pub fn answer_to(&self, question: &Question, given: &Value) -> Result<Addressed> {
        let identity = &self.caller.identity;
        let (digest, answer) = match (given.get("digest"), given.as_object()) {
            (Some(Value::String(digest)), Some(given)) => (digest, decision(&identity.name, given)),
            _ if given[CANCELLED] == true => {
                (&question.digest, Some(Answer::reject(&identity.name, "it was cancelled")))
            }
            (None, _) if question.expects.is_some() => {
                (&question.digest, Some(Answer::json(&identity.name, given.clone())))
            }
            _ => (&question.digest, in_words_of_a_page(&identity.name, question, given)),
        };
        let answer = answer.ok_or_else(|| {
            ApiError::invalid(format!(
                "the answer to interrupt {} must be in the shape {SHAPE}; on AG-UI, {{\"approved\": true}} will do",
                question.id
            ))
        })?;
        Ok((question.id.clone(), digest.clone(), answer.with_roles(&identity.roles)))
    }
}

fn in_words_of_a_page(by: &str, question: &Question, given: &Value) -> Option<Answer> {
    if let Some(decision) = Decision::of(given) {
        return decision.fits(question).then(|| decision.answer(question, by));
    }
    Some(match Verdict::deserialize(given).ok().filter(|_| given.is_object())? {
        Verdict { approved: false, reason, .. } => {
            Answer::reject(by, reason.unwrap_or(NO_REASON.into()))
        }
        Verdict { edited_args: Some(arguments), .. } => review::edit(question, arguments, by),
        _ => Answer::approve(by),
    })
}

fn unproved(why: &str) -> ApiError {
    ApiError::conflict(format!(
        "this answer does not prove which call was on your screen, since {why}; answer in the console, or by the interrupt's id"
    ))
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
        (Some(Value::Bool(false)), None, None, None) => Answer::reject(by, NO_REASON),
        (Some(Value::Bool(false)), None, None, Some(reason)) => {
            Answer::reject(by, reason.as_str()?)
        }
        (None | Some(Value::Bool(true)), Some(call), None, None) => Answer::edit(by, call),
        (None, None, Some(value), None) => Answer::json(by, value.clone()),
        _ => return None,
    })
}
