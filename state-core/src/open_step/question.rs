//! Questions that a paused thread shows, and the answers that it takes.

use std::any::type_name;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approvers::Approvers;
use super::question_state::QuestionState;
use super::sent::Sent;
use crate::frame::is_default;
use crate::schema::author::Author;
use crate::schema::json::{self, Coded};

pub(crate) const NO_EDITS: &str =
    "its gate has no `check_edit`, so it takes no edit; approve or reject the call as it is";

/// What a node asked, or the call that it wants approved. Times are milliseconds since the epoch.
///
/// [`Answer`] has an example.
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
    /// The task that asked. Once the question is closed, it keeps the name that its node had then.
    pub task: Author,
    /// If that is in a subgraph, the tasks that called it, outermost first.
    pub callers: Vec<Author>,
    /// The key that each of those tasks gave to its call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    /// The key that the node gave.
    pub key: String,
    /// The question, or the exact call.
    pub payload: Value,
    /// The name of the answer's type, or `None` for an approval.
    pub expects: Option<String>,
    /// The JSON Schema of the answer or, for an approval, of the call, if the node has given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// The [untrusted](crate::Label) fields that the question or the call rests on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: Vec<String>,
    /// When it was asked.
    pub asked_at: u64,
    /// When an approval stops being valid, or a question stops waiting.
    pub expires_at: Option<u64>,
    /// Why it is asked again: an answer did not fit, or an approval expired in the middle of its
    /// call, or an equal call has run already, or may have.
    pub reopened: Option<String>,
    /// Whether its step is still open, and still wants it.
    pub open: bool,
    /// Whether no answer to it counts, because its node came back with another payload or the work
    /// that wanted it was given up.
    pub void: bool,
    /// Who must approve it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvers: Approvers,
    /// The approvals that it has, if those were not enough to answer it. A [`Pause`](crate::Pause) does not list them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: Vec<Answer>,
    /// The answer, once there is one.
    pub answer: Option<Answer>,
    /// The task that redeemed the approval.
    pub redeemed_by: Option<Author>,
    /// What came of the call, once an attempt has begun. Earlier formats do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Sent>,
    /// Whether an [erasure](crate::Journal::erase) has blanked the payload, and an answer's value or reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
    /// Whether its gate has no check for an edit. Format 2 does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) refuses_edits: bool,
    /// The fields of the call that only inform the reviewer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) remarks: Vec<String>,
    /// The idempotency key of the earlier call, of unknown outcome, that its own call tries again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) repeats: Option<String>,
    /// The id of the task that redeemed it, which is the same in every attempt and no other fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claim: Option<String>,
    /// Why it is void, if not for another payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) withdrawn: Option<String>,
    /// The expired approval that this one asks for again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) renews: Option<String>,
    /// How many approvals of the same call, one after the other, came before it in its step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) follows: u32,
    /// The answer's type with its path, if that says more than `expects`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) type_path: Option<String>,
}

/// A reply, with who gave it. Store it with [`Journal::answer`](crate::Journal::answer).
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// let asked = &thread.run(refund::Cents(240)).await?.paused().unwrap().questions[0];
/// assert!(asked.is_pending());
/// thread.answer(&asked.id, &asked.digest, Answer::reject("ana", "not our product")).await?;
/// assert_eq!(thread.resume().await?.done().unwrap().log[1], "rejected");
///
/// // The other answers to `cx.approve`:
/// let as_shown = Answer::approve("ana").with_roles(["finance"]);
/// let less = Answer::edit("ana", 120);
/// // And to `cx.ask`, with the type that it asked for or without:
/// let typed = Answer::value("ana", 2_u32);
/// let from_a_form = Answer::json("ana", serde_json::json!(2));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Who answered.
    pub by: String,
    /// When it was stored, in milliseconds since the Unix epoch.
    pub at: u64,
    /// What they said.
    pub reply: Reply,
    /// The roles that they had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roles: Vec<String>,
    /// The others who approved the same call, where the gate asks for several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<Answer>,
    /// For a typed answer: its type's path, or why it has no JSON.
    #[serde(skip)]
    pub(crate) typed: Option<Coded<String>>,
    /// That path, if it is not the one that the question has. The node decides what that means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) other_type: Option<String>,
}

/// What an [`Answer`] says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reply {
    /// The call may run.
    Approved,
    /// The call may not run, or the question is declined, for this reason.
    Rejected(String),
    /// Nobody answered in time.
    Expired,
    /// The answer to an `ask`.
    Value(Value),
    /// This call may run, in place of the one that was shown.
    Edited(Value),
}

impl Reply {
    /// Whether it lets a call run, as it was shown or as edited.
    pub fn approves(&self) -> bool {
        matches!(self, Self::Approved | Self::Edited(_))
    }
}

impl Answer {
    pub(crate) fn new(by: impl Into<String>, reply: Reply) -> Self {
        let (roles, earlier, typed, other_type) = Default::default();
        Self { by: by.into(), at: 0, reply, roles, earlier, typed, other_type }
    }

    pub(crate) fn expiry(at: u64) -> Self {
        Self { at, ..Self::new("expiry", Reply::Expired) }
    }

    /// Approves the call.
    pub fn approve(by: impl Into<String>) -> Self {
        Self::new(by, Reply::Approved)
    }

    /// Approves this whole call in place of the one that was shown. The question keeps both.
    ///
    /// It is refused at once unless the gate has a [check](crate::GatePolicy::check_edit) for edits.
    /// That runs when the thread resumes, and reopens the question if the edit does not pass.
    pub fn edit(by: impl Into<String>, call: impl Serialize) -> Self {
        let json = json::show(&call);
        let typed = json.as_ref().err().cloned().map(Err);
        Self { typed, ..Self::new(by, Reply::Edited(json.unwrap_or_default())) }
    }

    /// The [`earlier`](Self::earlier) approvals that it completes, and then itself.
    pub fn with_earlier(&self) -> impl Iterator<Item = &Self> + Clone {
        self.earlier.iter().chain([self])
    }

    /// Rejects the call, or declines to answer an `ask`.
    pub fn reject(by: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(by, Reply::Rejected(reason.into()))
    }

    /// Answers an `ask`. It is refused at once unless `A` is the type that the node asked for.
    pub fn value<A: Serialize + DeserializeOwned>(by: impl Into<String>, value: A) -> Self {
        let json = json::encode(&value);
        let typed = Some(json.as_ref().map(|_| type_name::<A>().into()).map_err(Clone::clone));
        Self { typed, ..Self::json(by, json.unwrap_or_default()) }
    }

    /// Answers an `ask` from outside the program. It is decoded when the thread resumes, and
    /// reopens the question if it does not fit.
    pub fn json(by: impl Into<String>, value: Value) -> Self {
        Self::new(by, Reply::Value(value))
    }

    /// Says which roles the person has, for a gate that [requires one](Approvers::with_role). As
    /// with their name, it is for you to have checked that.
    #[must_use]
    pub fn with_roles(self, roles: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { roles: roles.into_iter().map(Into::into).collect(), ..self }
    }
}

/// The paths in a type's name, each with the punctuation that follows it.
fn paths(type_path: &str) -> impl Iterator<Item = &str> {
    type_path.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:{}".contains(c))
}

/// `Vec<String>` for `alloc::vec::Vec<alloc::string::String>`, so that moving a type is no change.
pub(super) fn short_name(type_path: &str) -> String {
    paths(type_path).map(|path| path.rsplit("::").next().unwrap_or(path)).collect()
}

/// Whether two types of one short name are really two types. A program that answers from another
/// crate has to declare the type again, so only two in the same crate count.
pub(super) fn are_namesakes(one: &str, other: &str) -> bool {
    let crates = |name| paths(name).map(|path| path.split("::").next());
    one != other && crates(one).eq(crates(other))
}

impl Question {
    /// Whether it still waits for an answer.
    pub fn is_pending(&self) -> bool {
        self.state() == QuestionState::Asked
    }

    /// Whether a reviewer may answer it with an [edit](Answer::edit).
    pub fn takes_edits(&self) -> bool {
        self.expects.is_none() && self.renews.is_none() && !self.refuses_edits
    }

    /// Why this answer would be refused, as the question stood when it was read.
    pub fn objection_to(&self, answer: Answer) -> Option<String> {
        let accepted = self.accept(&self.digest, answer);
        accepted.and_then(|answer| self.approvers.tally(self.approvals.clone(), answer)).err()
    }

    /// The call that a reviewer has approved in place of the payload.
    pub(crate) fn edit(&self) -> Option<&Value> {
        match &self.answer.as_ref()?.reply {
            Reply::Edited(call) => Some(call),
            _ => None,
        }
    }

    pub(crate) fn is_expired(&self, now: u64) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }

    /// The order in which a person would meet them.
    pub(crate) fn sort(questions: &mut [Self]) {
        questions.sort_by_cached_key(|q| {
            (q.step, q.callers.clone(), q.task.clone(), q.key.clone(), q.asked_at)
        });
    }

    /// The answer as it is to be stored, or why it cannot be.
    pub(crate) fn accept(&self, digest: &str, mut answer: Answer) -> Result<Answer, String> {
        if let Some(objection) = self.objection(digest, &answer) {
            return Err(objection);
        }
        answer.earlier.clear();
        if matches!(&answer.reply, Reply::Edited(call) if json::digest(call) == self.digest) {
            answer.reply = Reply::Approved;
        }
        if !self.takes_edits() && matches!(answer.reply, Reply::Edited(_)) {
            let was_tried = "an earlier attempt at this call may have reached the outside, so it \
                cannot be edited; approve or reject it";
            return Err(if self.renews.is_some() { was_tried } else { NO_EDITS }.into());
        }
        if let Reply::Value(value) | Reply::Edited(value) = &mut answer.reply {
            *value =
                json::show(value).map_err(|why| format!("the value cannot be stored: {why}"))?;
        }
        let given = answer.typed.clone().and_then(Result::ok);
        answer.other_type =
            given.filter(|given| self.type_path.as_ref().is_some_and(|path| path != given));
        Ok(answer)
    }

    fn objection(&self, digest: &str, answer: &Answer) -> Option<String> {
        Some(match self.state() {
            QuestionState::Asked => return self.misfit(digest, answer),
            QuestionState::Void(why) => format!("it is closed, since {why}"),
            QuestionState::Expired => "it has expired".into(),
            QuestionState::Closed => "an edit, a fork or a new input has closed it".into(),
            QuestionState::Answered(_) | QuestionState::Claimed(_) => {
                let by = self.answer.as_ref().map_or("", |earlier| &earlier.by);
                format!("{by:?} has answered it already")
            }
        })
    }

    /// Why this is no answer to it, though it waits for one.
    fn misfit(&self, digest: &str, answer: &Answer) -> Option<String> {
        Some(match (&answer.reply, &self.expects, &answer.typed) {
            _ if self.digest != digest => format!(
                "its payload has the digest {}, not {digest:?}; show the question again",
                self.digest
            ),
            _ if self.is_expired(answer.at) => "it has expired".into(),
            _ if answer.by.trim().is_empty() => "say who gives the answer".into(),
            (_, _, Some(Err(reason))) => format!("the value cannot be stored: {reason}"),
            (Reply::Value(_), None, _) => "it asks for an approval; approve or reject it".into(),
            (Reply::Value(_), Some(wanted), Some(Ok(given))) if *wanted != short_name(given) => {
                format!(
                    "it asks for a `{wanted}`, not a `{}`; if a deploy has changed the type, \
                     send the value with `Answer::json`",
                    short_name(given)
                )
            }
            (Reply::Value(_), ..) | (Reply::Rejected(_), Some(_), _) => return None,
            (_, Some(wanted), _) => format!("it asks for a `{wanted}`, not for an approval"),
            _ => return self.approvers.objection(answer),
        })
    }
}
