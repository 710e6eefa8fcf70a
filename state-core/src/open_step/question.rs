//! Questions that a paused thread shows, and the answers that it takes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::frame;
use crate::journal::store::{QuestionQuery, QuestionRow, Store};
use crate::schema::author::Author;
use crate::schema::json::{self, Coded};

/// What a node asked, or the call that it wants approved. Times are milliseconds since the epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// The thread that waits.
    pub thread: String,
    /// Names the question in an answer.
    pub id: String,
    /// The SHA-256 of `payload`. An answer quotes it, and so covers only what was shown.
    pub digest: String,
    /// The step that asked.
    pub step: u64,
    /// The task that asked, under the name that its node had then.
    pub task: Author,
    /// If that is in a subgraph, the tasks that called it, outermost first.
    pub callers: Vec<Author>,
    /// The key that the node gave.
    pub key: String,
    /// The question, or the exact call.
    pub payload: Value,
    /// The name of the answer's type, or `None` for an approval.
    pub expects: Option<String>,
    /// When it was asked.
    pub asked_at: u64,
    /// When an approval stops being valid.
    pub expires_at: Option<u64>,
    /// Why an earlier answer did not fit, so that the question was reopened.
    pub reopened: Option<String>,
    /// Whether its step is still open.
    pub open: bool,
    /// Whether the node came back with another payload, so that no answer to this one counts.
    pub void: bool,
    /// The answer, once there is one.
    pub answer: Option<Answer>,
    /// The task that redeemed the approval.
    pub redeemed_by: Option<Author>,
    /// That task's id, which is the same in every attempt and no other fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claim: Option<String>,
}

/// A reply, with who gave it. Store it with [`Journal::answer`](crate::Journal::answer).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Who answered.
    pub by: String,
    /// When it was stored, in milliseconds since the Unix epoch.
    pub at: u64,
    /// What they said.
    pub reply: Reply,
    /// For a typed answer: its type's name, or why it has no JSON.
    #[serde(skip)]
    pub(crate) typed: Option<Coded<String>>,
}

/// What an [`Answer`] says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reply {
    /// The call may run.
    Approved,
    /// The call may not run, for this reason.
    Rejected(String),
    /// Nobody answered in time.
    Expired,
    /// The answer to an `ask`.
    Value(Value),
}

impl Answer {
    pub(crate) fn new(by: impl Into<String>, reply: Reply) -> Self {
        Self { by: by.into(), at: 0, reply, typed: None }
    }

    /// Approves the call.
    pub fn approve(by: impl Into<String>) -> Self {
        Self::new(by, Reply::Approved)
    }

    /// Rejects the call.
    pub fn reject(by: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(by, Reply::Rejected(reason.into()))
    }

    /// Answers an `ask`. It is refused at once unless `A` is the type that the node asked for.
    pub fn value<A: Serialize + DeserializeOwned>(by: impl Into<String>, value: A) -> Self {
        let json = json::encode(&value);
        let typed = Some(json.as_ref().map(|_| short_type_name::<A>()).map_err(Clone::clone));
        Self { typed, ..Self::json(by, json.unwrap_or_default()) }
    }

    /// Answers an `ask` from outside the program. It is decoded when the thread resumes, and
    /// reopens the question if it does not fit.
    pub fn json(by: impl Into<String>, value: Value) -> Self {
        Self::new(by, Reply::Value(value))
    }
}

/// `Vec<String>` for `alloc::vec::Vec<alloc::string::String>`, so that moving a type is no change.
pub(crate) fn short_type_name<T>() -> String {
    let parts = std::any::type_name::<T>()
        .split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}

impl Question {
    /// Whether it still waits for an answer.
    pub fn is_pending(&self) -> bool {
        self.open && self.answer.is_none()
    }

    pub(crate) fn is_expired(&self, now: u64) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }

    pub(crate) fn to_row(&self) -> Result<QuestionRow, Error> {
        let body = frame::seal(&self.id, &Self { answer: None, ..self.clone() })?;
        let answer =
            self.answer.as_ref().map(|answer| frame::seal(&self.id, answer)).transpose()?;
        let (thread, id, digest) = (self.thread.clone(), self.id.clone(), self.digest.clone());
        Ok(QuestionRow { thread, id, digest, open: self.open, body, answer })
    }

    pub(crate) fn from_row(row: &QuestionRow) -> Result<Self, Error> {
        let what = format_args!("question {:?} of thread {:?}", row.id, row.thread);
        let body: Self = frame::unseal(&row.id, &row.body, what)?;
        if body.id != row.id
            || body.digest != row.digest
            || json::digest(&body.payload) != row.digest
        {
            return Err(Error::damaged(what, "its payload does not match its digest"));
        }
        let answer =
            row.answer.as_ref().map(|answer| frame::unseal(&row.id, answer, what)).transpose()?;
        Ok(Self { thread: row.thread.clone(), open: row.open, answer, ..body })
    }

    pub(crate) async fn load(
        store: &dyn Store,
        query: QuestionQuery<'_>,
    ) -> Result<Vec<Self>, Error> {
        store.questions(query).await.map_err(Error::store)?.iter().map(Self::from_row).collect()
    }

    /// The order in which a person would meet them.
    pub(crate) fn sort(questions: &mut [Self]) {
        questions.sort_by_cached_key(|q| {
            (q.step, q.callers.clone(), q.task.clone(), q.key.clone(), q.asked_at)
        });
    }

    /// Why this answer cannot be stored.
    pub(crate) fn objection(&self, digest: &str, answer: &Answer) -> Option<String> {
        Some(match (&self.answer, &answer.reply, &self.expects, &answer.typed) {
            _ if self.void => {
                "the node has since asked with another payload; answer that question".into()
            }
            (Some(Answer { reply: Reply::Expired, .. }), ..) => "it has expired".into(),
            (Some(earlier), ..) => format!("{:?} has answered it already", earlier.by),
            _ if !self.open => "an edit, a fork or a new input has closed it".into(),
            _ if self.digest != digest => format!(
                "its payload has the digest {}, not {digest:?}; show the question again",
                self.digest
            ),
            _ if self.is_expired(answer.at) => "it has expired".into(),
            _ if answer.by.trim().is_empty() => "say who gives the answer".into(),
            (_, _, _, Some(Err(reason))) => format!("the value cannot be stored: {reason}"),
            (_, Reply::Value(_), None, _) => "it asks for an approval; approve or reject it".into(),
            (_, Reply::Value(_), Some(wanted), Some(Ok(given))) if wanted != given => {
                format!("it asks for a `{wanted}`, not a `{given}`")
            }
            (_, Reply::Value(value), ..) => {
                format!("the value cannot be stored: {}", json::show(value).err()?)
            }
            (_, _, Some(wanted), _) => format!("it asks for a `{wanted}`, not for an approval"),
            _ => return None,
        })
    }

    /// Stores the answer if the question is still pending.
    pub(crate) async fn settle(&self, store: &dyn Store, answer: &Answer) -> Result<bool, Error> {
        let bytes = frame::seal(&self.id, answer)?;
        store.answer(&self.thread, &self.id, &self.digest, bytes).await.map_err(Error::store)
    }
}
