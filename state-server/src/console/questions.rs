//! One question: its evidence, an answer to it, and what came of that.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use serde_json::{Value, json};
use state_core::{Answer, Question, RunInfo};

use super::page::{self, Reader};
use super::wording::text;
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result, if_readable};
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::outline::Outline;
use crate::request::{Body, Object};
use crate::thread::Thread;

/// How many of a thread's approved calls a card shows.
const EARLIER_CALLS: usize = 3;

/// A thread, with what its caller may do about its questions.
pub struct Review<'a> {
    pub thread: &'a Thread,
    pub filter: Arc<FieldFilter>,
    pub may_read: bool,
    may_answer: bool,
}

impl<'a> Review<'a> {
    pub async fn of(thread: &'a Thread) -> Result<Self> {
        let may_read = thread.may(Action::Read).await?;
        let may_answer = may_read && thread.may(Action::Answer).await?;
        Ok(Self { thread, filter: thread.filter_for_messages().await?, may_read, may_answer })
    }

    pub fn shows(&self, question: &Question) -> bool {
        let caller = &self.thread.caller;
        caller.is_asked(question) || self.may_read && self.filter.shows_question(question, caller)
    }

    /// Why the caller cannot approve or answer it, and why they cannot reject it.
    pub fn objections(&self, question: &Question) -> [Option<String>; 2] {
        let caller = &self.thread.caller;
        let name = &caller.identity.name;
        let yes = match question.expects {
            Some(_) => Answer::json(name, Value::Null),
            None => Answer::approve(name),
        };
        [yes, Answer::reject(name, "")].map(|answer| {
            match self.shows(question) && (self.may_answer || caller.is_asked(question)) {
                true => question.objection_to(answer.with_roles(&caller.identity.roles)),
                false => Some("this server's rules do not let you answer it".into()),
            }
        })
    }

    /// `runs` are the thread's latest, the newest first.
    pub fn show_among(&self, question: &Question, runs: &[RunInfo]) -> Value {
        let Thread { caller, id, .. } = self.thread;
        let reader = Reader {
            thread: id,
            filter: &self.filter,
            sees_errors: self.may_read,
            command: caller.app.operator.as_ref(),
            now: caller.app.now(),
        };
        let mut shown = reader.question(&self.filter.screen(question.clone(), caller), runs);
        let objections = self.objections(question).map(|why| why.map(text));
        shown["objections"] = json!(question.is_pending().then_some(objections));
        shown["graph"] = json!(self.thread.run_queue.graph.as_ref().map(text));
        shown
    }

    pub async fn show(&self, question: &Question) -> Result<Value> {
        let runs = match question.answer {
            Some(_) => if_readable(self.thread.journal.latest_runs(page::RUNS).await)?,
            None => None,
        };
        Ok(self.show_among(question, &runs.unwrap_or_default()))
    }
}

impl Thread {
    async fn question(&self, id: &str) -> Result<Question> {
        self.journal.question(id).await?.ok_or_else(|| ApiError::missing("such question"))
    }
}

/// The thread, if they may read it or this question's gate names a role of theirs.
async fn open(caller: &Caller, id: &str, question: &String) -> Result<Thread> {
    let thread = caller.look_up(id).await?;
    thread.must_exist()?;
    match thread.may(Action::Read).await? || thread.asks_caller([question].into_iter()).await? {
        true => Ok(thread),
        false => Err(caller.forbidden(Action::Read)),
    }
}

pub async fn outcome(
    caller: Caller,
    Path((id, question)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let thread = open(&caller, &id, &question).await?;
    Review::of(&thread).await?.show(&thread.question(&question).await?).await.map(Json)
}

/// What the asking node has read or, if it does not declare that, the whole state.
pub async fn evidence(
    caller: Caller,
    Path((id, question)): Path<(String, String)>,
) -> Result<Json<Value>> {
    let thread = open(&caller, &id, &question).await?;
    let question = thread.question(&question).await?;
    if !question.is_pending() {
        // The state is no longer what they were asked about.
        return Ok(Json(json!({ "caller": null, "fields": [], "earlier": [] })));
    }
    let ((view, is_migrated), outline) =
        (thread.view(None).await?, Outline::of(&thread.journal.description().await?));
    let filter = thread.filter().await?;
    // After a deploy, the stored read set may name fields that have since been renamed.
    let reads = outline
        .node(&question.callers.first().unwrap_or(&question.task).node)
        .and_then(|node| node.reads.as_ref().filter(|_| !is_migrated));
    let read = view.state.iter().filter(|(field, _)| {
        filter.shows(field) && reads.is_none_or(|reads| reads.contains(field))
    });
    let fields = read.map(|(field, value)| {
        json!([text(field), page::cells(value, filter.is_conversation(field))])
    });
    // A call that corrects an earlier one is not equal to it, and so comes with no warning.
    let (asked, review) =
        (if_readable(thread.journal.questions().await)?, Review::of(&thread).await?);
    let made =
        asked.iter().flatten().filter(|other| other.redeemed_by.is_some() && review.shows(other));
    let earlier =
        Vec::from_iter(made.rev().take(EARLIER_CALLS).map(|other| review.show_among(other, &[])));
    Ok(Json(
        json!({ "caller": view.caller.as_ref().map(page::caller), "fields": Vec::from_iter(fields), "earlier": earlier }),
    ))
}

/// It only stores the answer. A worker acts on it, or the application when it resumes the thread.
pub async fn answer(
    caller: Caller,
    Path(id): Path<String>,
    Body(answers): Body<Object>,
) -> Result<Json<Value>> {
    let thread = caller.look_up(&id).await?;
    thread.must_exist()?;
    if !thread.asks_caller(answers.keys()).await? {
        thread.permit(Action::Answer).await?;
        thread.permit(Action::Read).await?;
    }
    let Ok([(id, digest, answer)]) = <[_; 1]>::try_from(thread.answers_in(&answers).await?) else {
        return Err(ApiError::invalid("send one answer at a time"));
    };
    thread.journal.answer(&id, &digest, answer).await?;
    Review::of(&thread).await?.show(&thread.question(&id).await?).await.map(Json)
}
