//! Asking a question, and closing it with the work that wanted it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStep;
use super::approvers::Approvers;
use super::identity::TaskInfo;
use super::keys::{Key, Part, RunId, TaskId, TaskSlot};
use super::question::{Answer, Question, Reply, are_namesakes, short_name};
use super::question_state::QuestionState;
use super::tasks::Awaited;
use crate::error::Error;
use crate::schema::json::{self, derive_id};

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

impl Question {
    /// Whether it shows this payload as format 1 would have: with no map's order, and with
    /// numbers as they were spelt.
    pub(super) fn shows_plainly(&self, payload: &Value) -> bool {
        let plain = |payload: &Value| json::unordered(payload).map(|plain| json::digest(&plain));
        plain(&self.payload).is_ok_and(|shown| plain(payload) == Ok(shown))
    }
}

/// What a node asks.
pub(crate) struct Request<'a> {
    pub key: &'a str,
    pub payload: Value,
    pub wanted: Wanted<'a>,
    /// In milliseconds.
    pub valid_for: Option<u64>,
    pub approvers: Approvers,
    pub remarks: Vec<String>,
    pub schema: Option<Value>,
    pub untrusted: Vec<String>,
}

/// The kind of answer that a node wants.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted<'a> {
    /// A value of the type with this path.
    Value(&'a str),
    Approval,
    ApprovalOrEdit,
}

impl<'a> Wanted<'a> {
    fn type_path(self) -> Option<&'a str> {
        if let Self::Value(path) = self { Some(path) } else { None }
    }
}

/// What a node that asks is told. Each `question` is an id.
pub(crate) enum Posed {
    Waiting { question: String },
    Value { question: String, value: Value },
    Approved { question: String, by: String, call: Value },
    Edited { question: String, by: String, call: Value, is_claimed: bool },
    Rejected(Rejected),
}

/// The note that ties a task's key to its current question.
#[derive(Serialize, Deserialize)]
pub(super) struct Asked {
    pub question: String,
    /// Counts the payloads that the key has had, so that one that returns is a new question.
    round: u32,
}

const UNWANTED: &str = "no task waits for it any more";

impl OpenStep {
    /// Finds the question that the task has under this key, or opens one.
    pub fn pose(
        &mut self,
        task: &TaskInfo,
        request: Request<'_>,
        now: u64,
    ) -> Result<Posed, Error> {
        let (note, digest) = (Key::ask(&task.id, request.key), json::digest(&request.payload));
        if let Some(earlier) = self.current_question(&note)?.cloned() {
            let same = earlier.expects.is_some() == request.wanted.type_path().is_some()
                && (earlier.digest == digest
                    || self.format_1 && earlier.shows_plainly(&request.payload));
            match earlier.state_at(now) {
                QuestionState::Claimed(_) if !same => {
                    return Err(Error::CallChanged {
                        task: task.author.clone(),
                        key: request.key.into(),
                        approved: earlier.payload.to_string(),
                        asked: request.payload.to_string(),
                    });
                }
                QuestionState::Void(why) if why != UNWANTED || !same => {}
                _ if same => return self.pose_again(task, earlier, request, now),
                _ => self.put_question(earlier.voided(None)),
            }
        }
        let mut question = self.new_question(task, note, request, now)?;
        if question.expects.is_none() {
            self.precedents.place(&mut question);
            self.warn_of_earlier_call(&mut question);
        }
        let waiting = Posed::Waiting { question: question.id.clone() };
        self.put_question(question);
        Ok(waiting)
    }

    pub fn has_posed(&self, task: &TaskId, key: &str) -> bool {
        self.notes.bytes(&Key::ask(task, key)).is_some()
    }

    pub(super) fn current_question(&self, note: &Key) -> Result<Option<&Question>, Error> {
        Ok(self.notes.get::<Asked>(note)?.and_then(|asked| self.questions.get(&asked.question)))
    }

    /// The next question under this note. The caller puts it.
    pub(super) fn new_question(
        &mut self,
        task: &TaskInfo,
        note: Key,
        request: Request<'_>,
        now: u64,
    ) -> Result<Question, Error> {
        let Request { key, payload, wanted, valid_for, approvers, remarks, schema, untrusted } =
            request;
        let round =
            self.notes.get::<Asked>(&note)?.map_or(0, |asked| asked.round.saturating_add(1));
        // A redeemed call's key comes from this id. A restored thread may come to the same round
        // with another payload, so the id covers that too.
        let digest = json::digest(&payload);
        let id = derive_id(&[&self.uid, &note.0, &round.to_string(), &digest])[..16].to_owned();
        self.put(note, &Asked { question: id.clone(), round })?;
        let (expects, type_path) = type_names(wanted.type_path());
        Ok(Question {
            thread: self.thread.clone(),
            id,
            digest,
            step: task.step,
            task: task.author.clone(),
            callers: task.callers.clone(),
            calls: task.calls.clone(),
            key: key.into(),
            payload,
            expects,
            schema,
            untrusted,
            asked_at: now,
            expires_at: valid_for.map(|span| now.saturating_add(span)),
            reopened: None,
            open: true,
            void: false,
            erased: false,
            approvers,
            approvals: Vec::new(),
            answer: None,
            redeemed_by: None,
            sent: None,
            refuses_edits: wanted == Wanted::Approval,
            remarks,
            repeats: None,
            claim: None,
            withdrawn: None,
            renews: None,
            follows: 0,
            type_path,
        })
    }

    fn pose_again(
        &mut self,
        task: &TaskInfo,
        earlier: Question,
        Request { wanted, approvers, remarks, schema, untrusted, .. }: Request<'_>,
        now: u64,
    ) -> Result<Posed, Error> {
        let (answer_type, refuses_edits) = (wanted.type_path(), wanted == Wanted::Approval);
        let (expects, type_path) = type_names(answer_type);
        // A call that may have gone out is past asking more approvers for.
        let approvers = if earlier.is_claimed() { earlier.approvers.clone() } else { approvers };
        let asked = Question {
            expects,
            type_path,
            approvers,
            refuses_edits,
            remarks,
            schema,
            untrusted,
            ..earlier.clone().reinstated()
        };
        if earlier.void || (asked != earlier && asked.is_pending()) {
            self.put_question(asked.clone());
        } else {
            self.questions.insert(asked.id.clone(), asked.clone());
        }
        let (question, payload) = (asked.id.clone(), asked.payload.clone());
        let answer = match asked.state_at(now) {
            _ if self.is_beyond_horizon(task.id.root, asked.answered_at())? => None,
            QuestionState::Asked | QuestionState::Void(_) | QuestionState::Closed => None,
            QuestionState::Expired => return Ok(Posed::Rejected(Rejected::Expired)),
            QuestionState::Answered(answer) => {
                if let Some(why) =
                    asked.approvers.shortfall(answer).filter(|_| answer.reply.approves())
                {
                    self.reopen(&question, &why);
                    return Ok(Posed::Waiting { question });
                }
                Some(answer)
            }
            QuestionState::Claimed(_) => {
                let renewal = self.current_question(&Key::renewal(&task.id, &question))?;
                let renewed = renewal.and_then(|renewal| renewal.answer.as_ref());
                renewed.filter(|answer| answer.reply != Reply::Approved).or(asked.answer.as_ref())
            }
        };
        let Some(Answer { by, reply, other_type, .. }) = answer.cloned() else {
            return Ok(Posed::Waiting { question });
        };
        let misfit = match (reply, answer_type, other_type) {
            (Reply::Value(_), Some(wanted), Some(given)) if are_namesakes(wanted, &given) => {
                format!("it is a `{given}`, and not a `{wanted}`")
            }
            (Reply::Value(value), Some(_), _) => return Ok(Posed::Value { question, value }),
            (Reply::Approved, None, _) => {
                return Ok(Posed::Approved { question, by, call: payload });
            }
            (Reply::Edited(call), None, _) => {
                return Ok(Posed::Edited { question, by, call, is_claimed: asked.is_claimed() });
            }
            (Reply::Rejected(reason), ..) => {
                return Ok(Posed::Rejected(Rejected::By { by, reason }));
            }
            _ => "it is another kind of answer".into(),
        };
        self.reopen(&question, &misfit);
        Ok(Posed::Waiting { question })
    }

    /// Throws out an answer that the node cannot use.
    pub fn reopen(&mut self, question: &str, reason: &str) {
        let Some(question) = self.questions.get(question).cloned() else { return };
        let by = question.answer.as_ref().map_or("", |answer| &answer.by);
        let reopened = Some(format!("the answer by {by:?} did not fit: {reason}"));
        self.put_question_unanswered(Question { reopened, ..question });
    }

    /// The questions that wait for an answer, in the order that a person would meet them.
    pub fn pending(&self) -> Vec<Question> {
        let mut pending =
            Vec::from_iter(self.questions.values().filter(|q| q.is_pending()).cloned());
        Question::sort(&mut pending);
        pending
    }

    /// Takes in the answer that the store has for a question, which may be newer than this step's.
    pub fn load_answer(&mut self, stored: Question) {
        let unsent = self.has_unsent(&stored.id);
        if let Some(known) = self.questions.get_mut(&stored.id)
            && let Some(answer) = stored.answer.filter(|_| known.is_pending() && !unsent)
        {
            *known = known.clone().answered(answer);
            self.precedents.note(known);
        }
    }

    /// Closes these questions, since the subgraph that asked them has failed. A retry that asks
    /// again opens them again.
    pub fn withdraw(&mut self, awaited: &[Awaited]) {
        for awaited in awaited {
            if let Awaited::Question(id) = awaited
                && self.questions.get(id).is_some_and(Question::is_pending)
            {
                self.make_void(id, UNWANTED);
            }
        }
    }

    /// Closes the unanswered questions under a top-level task, other than those that it waits for.
    pub(super) fn withdraw_unwanted(
        &mut self,
        root: TaskSlot,
        awaited: &[Awaited],
    ) -> Result<(), Error> {
        let wanted: HashSet<&Awaited> = awaited.iter().collect();
        let asked = self.asked_under(root)?.into_iter().map(Awaited::Question);
        self.withdraw(&Vec::from_iter(asked.filter(|asked| !wanted.contains(asked))));
        Ok(())
    }

    /// A task has failed. If that stops the whole run, a resume goes on inside its subgraphs, so
    /// what they asked is wanted after all.
    pub fn stopped(&mut self, run: &RunId, task: TaskSlot) -> Result<(), Error> {
        if run != RunId::TOP {
            return Ok(());
        }
        let mut open = Vec::new();
        for id in self.asked_under(task)? {
            if let Some(question) =
                self.questions.get(&id).filter(|q| q.state() == QuestionState::Void(UNWANTED))
            {
                self.put_question(question.clone().reinstated());
            }
            if self.questions.get(&id).is_some_and(Question::is_pending) {
                open.push(Awaited::Question(id));
            }
        }
        if open.is_empty() { Ok(()) } else { self.put(Key::left_open(task), &open) }
    }

    /// Whether a top-level task, or a subgraph under it, has asked anything.
    pub fn has_asked(&self, root: TaskSlot) -> bool {
        self.notes.under(Part::Asks(root)).next().is_some()
    }

    /// Whether it, or a subgraph under it, has asked anything or claimed an approval.
    pub fn has_met_a_gate(&self, root: TaskSlot) -> bool {
        self.has_asked(root) || self.notes.under(Part::Redeems(root)).next().is_some()
    }

    pub(super) fn asked_under(&self, root: TaskSlot) -> Result<Vec<String>, Error> {
        let notes = self.notes.all::<Asked>(Part::Asks(root))?;
        Ok(notes.into_iter().map(|(_, asked)| asked.question).collect())
    }

    /// Closes a question for this reason, unless it has been claimed or is void already.
    pub(super) fn make_void(&mut self, id: &str, why: &str) {
        if let Some(question) = self.questions.get(id).filter(|q| !q.is_claimed() && !q.void) {
            self.put_question(question.clone().voided(Some(why)));
        }
    }
}

/// A question's `expects` and `type_path`.
fn type_names(answer_type: Option<&str>) -> (Option<String>, Option<String>) {
    let path = answer_type.filter(|path| path.contains("::"));
    (answer_type.map(short_name), path.map(String::from))
}
