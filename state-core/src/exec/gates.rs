//! Pausing for a person: questions, approvals, and running what was approved.

use std::time::Duration;

use futures_util::future::{BoxFuture, pending, ready};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::NodeContext;
use crate::error::{Error, NodeResult};
use crate::frame;
use crate::journal::now;
use crate::journal::store::{Batch, QuestionQuery};
use crate::open_step::question::{Answer, Question, Reply, short_type_name};
use crate::schema::json::{self, Coded, derive_id};
use crate::session::writer::Book;

/// A ticket for one approved call. It may be kept in the state for a later node.
///
/// It is not the authority: [`redeem`](NodeContext::redeem) checks it against the thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use = "an approved call runs only through `redeem`"]
pub struct Approved<T> {
    call: T,
    question: String,
    by: String,
}

impl<T> Approved<T> {
    /// The call, to look at.
    pub fn call(&self) -> &T {
        &self.call
    }

    /// Who approved it.
    pub fn by(&self) -> &str {
        &self.by
    }
}

/// Why a call was not approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rejected {
    /// A person said no.
    #[error("rejected by {by}: {reason}")]
    #[non_exhaustive]
    By {
        /// Who.
        by: String,
        /// Why.
        reason: String,
    },
    /// Nobody answered in time, or the thread was not resumed in time.
    #[error("the request for approval expired")]
    Expired,
}

/// The note that ties a task's key to its current question.
#[derive(Serialize, Deserialize)]
struct Asked {
    question: String,
    /// Counts the payloads that the key has had, so that one that returns is a new question.
    round: u32,
}

struct Request<'a> {
    key: &'a str,
    payload: Coded<Value>,
    expects: Option<String>,
    valid_for: Option<Duration>,
}

impl NodeContext {
    /// Pauses the thread until someone answers, and yields the answer.
    ///
    /// The question opens at this call, awaited or not. While it is unanswered the future never
    /// resolves, and whatever the node returns is discarded. The node then runs again from the
    /// top; if it asks with another payload, the old answer is void and it pauses again.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// let seats: u32 = cx.ask("seats", "How many seats?").await?;
    /// # Ok(()) }
    /// ```
    pub fn ask<A>(
        &self,
        key: &str,
        question: impl Serialize,
    ) -> BoxFuture<'static, Result<A, Error>>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
    {
        let expects = Some(short_type_name::<A>());
        self.gate(
            Request { key, payload: json::show(&question), expects, valid_for: None },
            |_, answer| match &answer.reply {
                Reply::Value(value) => json::decode(value),
                _ => Err("it is not a value".into()),
            },
        )
    }

    /// Pauses the thread until someone approves or rejects this exact call. It works as
    /// [`ask`](Self::ask) does.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Refund { cents: u64 }
    /// # async fn pay(_: Refund, _: String) -> NodeResult<String> { Ok("receipt".into()) }
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// match cx.approve("refund", Refund { cents: 24_000 }).await? {
    ///     Ok(approved) => println!("{}", cx.redeem(approved, pay).await?),
    ///     Err(rejected) => println!("{rejected}"),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn approve<T>(
        &self,
        key: &str,
        call: T,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.request_approval(key, call, None)
    }

    /// [`approve`](Self::approve), where the call must be approved and redeemed within `valid_for`
    /// of first being shown. A resume after that yields [`Rejected::Expired`].
    pub fn approve_within<T>(
        &self,
        key: &str,
        call: T,
        valid_for: Duration,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.request_approval(key, call, Some(valid_for))
    }

    /// Runs an approved call with its idempotency key, and records the result as
    /// [`once`](Self::once) does. Only the first task to try can redeem an approval.
    ///
    /// # Errors
    ///
    /// [`Error::NotApproved`] if the call is not the one approved, or another task has redeemed
    /// it, or it has expired, or this thread never gave it. Otherwise, the call's own.
    pub async fn redeem<T, R, F>(
        &self,
        approved: Approved<T>,
        run: impl FnOnce(T, String) -> F,
    ) -> NodeResult<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
        F: Future<Output = NodeResult<R>>,
    {
        let Approved { call, question, by } = approved;
        let busy = self.busy()?;
        let shown = json::encode(&call).map_err(|reason| self.not_approved(&reason))?;
        let note = self.note_key("redeem", &question);
        if !self.with_work(|work| work.keys.insert(note.clone()))? {
            return Err(self.not_approved("this task has redeemed it already").into());
        }
        let claimed = self.claim(&question, &json::digest(&shown), &by).await;
        let key = claimed.map_err(|error| if error.halts() { self.halt(error) } else { error })?;
        let idempotency_key = derive_id(&[self.scope.shared().uid(), "redeem", &question]);
        // `recorded` is in flight by the time that it polls this.
        let call = async {
            drop(busy);
            run(call, idempotency_key).await
        };
        self.recorded(&note, &key, call).await
    }

    fn request_approval<T>(
        &self,
        key: &str,
        call: T,
        valid_for: Option<Duration>,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.gate(
            Request { key, payload: json::encode(&call), expects: None, valid_for },
            |question, answer| {
                let too_late = question.claim.is_none() && question.is_expired(now());
                let (question, by) = (question.id.clone(), answer.by.clone());
                match &answer.reply {
                    Reply::Approved if too_late => Ok(Err(Rejected::Expired)),
                    Reply::Approved => Ok(Ok(Approved { call, question, by })),
                    Reply::Rejected(reason) => Ok(Err(Rejected::By { by, reason: reason.clone() })),
                    Reply::Expired => Ok(Err(Rejected::Expired)),
                    Reply::Value(_) => Err("it is not an approval or a rejection".into()),
                }
            },
        )
    }

    fn gate<T: Send + 'static>(
        &self,
        request: Request<'_>,
        read: impl FnOnce(&Question, &Answer) -> Coded<T>,
    ) -> BoxFuture<'static, Result<T, Error>> {
        let mut question = match self.use_key(request.key).and_then(|()| self.pose(request)) {
            Ok(question) => question,
            Err(error) => return Box::pin(ready(Err(error))),
        };
        if let Some(answer) = question.answer.take() {
            match read(&question, &answer) {
                Ok(value) => return Box::pin(ready(Ok(value))),
                Err(reason) => {
                    question.reopened =
                        Some(format!("the answer by {:?} did not fit: {reason}", answer.by));
                    self.scope.shared().ledger().book().put_question(question.clone());
                }
            }
        }
        self.wait_for("", &question.id);
        Box::pin(pending())
    }

    /// Makes this task wait, and so every task above it: no caller can swallow the pause.
    /// `call` is the subgraph call that the question came through, if any.
    pub(crate) fn wait_for(&self, call: &str, question: &str) {
        for (cx, call) in [(self, call)].into_iter().chain(self.lineage().skip(1)) {
            let _ = cx.with_work(|work| work.waiting.push((call.into(), question.into())));
        }
    }

    /// The question that this task has open under the key, or a new one if the payload differs.
    fn pose(&self, request: Request<'_>) -> Result<Question, Error> {
        let Request { key, payload, expects, valid_for } = request;
        let payload = payload.map_err(|why| {
            Error::unstorable(format_args!("the question {key:?} of `{}`", self.task()), why)
        })?;
        let (shared, digest, note) =
            (self.scope.shared(), json::digest(&payload), self.note_key("ask", key));
        let book: &mut Book = &mut shared.ledger().book();
        let asked: Option<Asked> = book.notes.get(&note)?;
        if let Some(earlier) =
            asked.as_ref().and_then(|asked| book.questions.get(&asked.question)).cloned()
        {
            if earlier.digest == digest && earlier.expects.is_some() == expects.is_some() {
                return Ok(earlier);
            }
            book.put_question(Question { open: false, void: true, ..earlier });
        }
        let round = asked.map_or(0, |asked| asked.round + 1);
        let asked_at = now();
        let question = Question {
            thread: shared.lease().map(|lease| lease.thread.clone()).unwrap_or_default(),
            id: derive_id(&[shared.uid(), &note, &round.to_string()])[..16].into(),
            digest,
            step: self.lineage().last().map_or(0, |(top, _)| top.step()),
            task: self.task(),
            callers: self.scope.callers().to_vec(),
            key: key.into(),
            payload,
            expects,
            asked_at,
            expires_at: valid_for.map(|span| {
                asked_at.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX))
            }),
            reopened: None,
            open: true,
            void: false,
            answer: None,
            redeemed_by: None,
            claim: None,
        };
        book.put(&note, &Asked { question: question.id.clone(), round })?;
        book.put_question(question.clone());
        Ok(question)
    }

    /// Makes this task the approval's only redeemer, and returns the question's key.
    async fn claim(&self, id: &str, digest: &str, by: &str) -> Result<String, Error> {
        const UNKNOWN: &str = "this thread never gave it";
        let (ledger, task) = (self.scope.shared().ledger(), self.task_id());
        let lease = ledger
            .lease
            .as_ref()
            .filter(|_| !id.contains('\0'))
            .ok_or_else(|| self.not_approved(UNKNOWN))?;
        ledger.flush().await?;
        // A second lap follows only if a sibling claimed it in between, and then says so.
        for _ in 0..2 {
            let found =
                Question::load(&*lease.store, QuestionQuery::One(&lease.thread, id)).await?.pop();
            let question = found.ok_or_else(|| self.not_approved(UNKNOWN))?;
            let approved =
                question.answer.as_ref().is_some_and(|a| a.reply == Reply::Approved && a.by == by);
            let objection = match &question.redeemed_by {
                _ if !approved => "that question was not approved by the person named".into(),
                _ if question.void => {
                    "the call changed after it was shown, which voided the approval".into()
                }
                _ if question.digest != digest => {
                    "the call is not the one that was approved; ask again".into()
                }
                Some(_) if question.claim.as_ref() == Some(&task) => return Ok(question.key),
                Some(first) => format!("`{first}` has redeemed it already; ask again"),
                None if question.is_expired(now()) => "it has expired; ask again".into(),
                None => String::new(),
            };
            if !objection.is_empty() {
                return Err(self.not_approved(&objection));
            }
            let claimed =
                Question { redeemed_by: Some(self.task()), claim: Some(task.clone()), ..question };
            // Steps follow one another, so only a task of this one can race for it.
            let note = format!("claim/{id}");
            let batch = Batch {
                expect_notes: vec![(note.clone(), None)],
                notes: vec![(note.clone(), Some(frame::seal(&note, &task)?))],
                questions: vec![claimed.to_row()?],
                ..Batch::default()
            };
            // So that the commit knows that it has a note to clear, even if this task is dropped.
            ledger.book().notes.0.entry(note).or_default();
            if ledger.write_for_task(batch).await? {
                ledger
                    .book()
                    .questions
                    .entry(id.into())
                    .and_modify(|open| open.clone_from(&claimed));
                return Ok(claimed.key);
            }
        }
        Err(lease.lost())
    }

    fn not_approved(&self, reason: &str) -> Error {
        Error::NotApproved { task: self.task(), reason: reason.into() }
    }
}
