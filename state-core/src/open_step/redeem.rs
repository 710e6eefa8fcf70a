//! Whether an approved call may run, and under which key.

use serde_json::Value;

use super::gates::{Request, Wanted};
use super::identity::TaskInfo;
use super::keys::Key;
use super::outbox::Changes;
use super::question::{Answer, Question, Reply};
use super::question_state::QuestionState;
use super::recorded::{Recorded, WorkId};
use super::{OpenStep, Writers};
use crate::error::Error;
use crate::frame;
use crate::schema::json::{self, Coded};

/// What a ticket says. None of it is trusted.
pub(crate) struct Presented {
    pub question: String,
    pub by: String,
    pub call: Value,
    /// Writes an edit as the call's type would: a person may leave out what has a default.
    pub respell: fn(&Value) -> Coded<Value>,
}

impl Presented {
    fn is_covered_by(&self, question: &Question) -> bool {
        let digest = json::digest(&self.call);
        match question.edit() {
            Some(edit) => (self.respell)(edit).is_ok_and(|edit| json::digest(&edit) == digest),
            None => question.digest == digest || question.shows_plainly(&self.call),
        }
    }
}

/// What the host must do next. It asks again after the first two.
#[allow(clippy::large_enum_variant, reason = "it is returned, and never stored")]
pub(crate) enum Redemption {
    LookUp(Lookup),
    /// The task has claimed the approval, which counts once that is stored.
    StoreClaim,
    /// The approval has expired, and the task waits for this question.
    Wait(String),
    Run(Grant),
}

/// What the step must read before it can decide.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Lookup {
    One(String),
    Open,
    All,
    EarlierCalls,
    /// Whose lists the thread's questions go on. The host keeps that.
    Filing,
}

pub(crate) struct Grant {
    pub work: WorkId,
    /// The call as it was shown, or as the reviewer edited it.
    pub call: Value,
    pub idempotency_key: String,
}

impl OpenStep {
    /// The host has loaded what a [`Lookup`] asked for.
    pub fn looked_up(&mut self, lookup: &Lookup) {
        self.precedents.has_read_open |= *lookup == Lookup::Open;
        self.precedents.has_read_all |= *lookup == Lookup::All;
    }

    pub fn knows(&self, lookup: &Lookup) -> bool {
        match lookup {
            Lookup::One(id) => self.questions.contains_key(id),
            Lookup::Open => self.precedents.has_read_open || self.precedents.has_read_all,
            Lookup::All => self.precedents.has_read_all,
            Lookup::EarlierCalls => self.earlier_calls.is_some(),
            Lookup::Filing => false,
        }
    }

    pub fn redeem(
        &mut self,
        task: &TaskInfo,
        ticket: &Presented,
        now: u64,
    ) -> Result<Redemption, Error> {
        let refuse = |reason: String| Err(Error::NotApproved { task: task.author.clone(), reason });
        let Some(question) = self.questions.get(&ticket.question).cloned() else {
            return Ok(Redemption::LookUp(Lookup::One(ticket.question.clone())));
        };
        let approved = question.answer.as_ref().is_some_and(|answer| {
            answer.reply.approves() && answer.by == ticket.by && question.renews.is_none()
        });
        match question.state_at(now) {
            _ if !approved => refuse("that question was not approved by the person named".into()),
            _ if question.erased => refuse("the call that it covered was erased; ask again".into()),
            QuestionState::Void(why) => refuse(format!("it was voided, since {why}; ask again")),
            _ if !ticket.is_covered_by(&question) => {
                refuse("the call is not the one that was approved; ask again".into())
            }
            QuestionState::Claimed(_) if question.claim.as_ref() == Some(&task.id.name) => {
                self.run_claimed(task, question, now)
            }
            QuestionState::Claimed(first) => {
                refuse(format!("`{first}` has redeemed it already; ask again"))
            }
            QuestionState::Expired => refuse("it has expired; ask again".into()),
            QuestionState::Asked | QuestionState::Closed | QuestionState::Answered(_) => {
                // Only a question of a later step can have rejected the call since.
                let is_next_step = question.step.checked_add(1) == Some(task.step);
                let later = if is_next_step { Lookup::Open } else { Lookup::All };
                if !question.open && !self.knows(&later) {
                    return Ok(Redemption::LookUp(later));
                }
                if let Some((_, error)) = self.damaged.iter().find(|(of, _)| *of == question.digest)
                {
                    return Err(error.clone());
                }
                match self.precedents.rejected_since(&question) {
                    Some((by, step)) => {
                        refuse(format!("{by:?} has since rejected the same call, in step {step}"))
                    }
                    _ if self.earlier_calls.is_none() => {
                        Ok(Redemption::LookUp(Lookup::EarlierCalls))
                    }
                    _ => self.claim(task, question).map(|()| Redemption::StoreClaim),
                }
            }
        }
    }

    fn claim(&mut self, task: &TaskInfo, question: Question) -> Result<(), Error> {
        let work = WorkId::approval(task, &question);
        let started = Recorded::started(&work);
        let earlier = self.take_earlier_call(&question);
        let repeats =
            earlier.clone().filter(|call| !call.finished).map(|call| call.idempotency_key);
        let forget_calls = Vec::from_iter(earlier.map(|call| call.idempotency_key));
        let claimed = Question { repeats, ..question }.claimed(&task.author, &task.id.name);
        self.acted_outside();
        self.precedents.note(&claimed);
        if self.writers == Writers::ThisProcess {
            self.outbox.forget_calls.extend(forget_calls);
            self.put_question(claimed);
            return self.put(work.note, &started);
        }
        // Steps follow one another, so only a task of this one can race for it.
        let (Key(lock), started) = (Key::claim(&claimed.id), frame::seal(&work.note.0, &started)?);
        self.notes.set(&work.note, Some(started.clone()));
        self.questions.insert(claimed.id.clone(), claimed.clone());
        // Two equal calls must not both take the earlier one's key.
        let locks = claimed.repeats.iter().map(|key| Key::claim(key).0).chain([lock]);
        let (mut expect, mut notes) = (Vec::new(), vec![(work.note.0, Some(started))]);
        for lock in locks {
            notes.push((lock.clone(), Some(frame::seal(&lock, &task.id.name)?)));
            expect.push((lock, None));
        }
        self.outbox.claims.push_back(Changes {
            expect,
            notes,
            forget_calls,
            claims: Some(claimed.id.clone()),
            questions: vec![(claimed, true)],
            ..Changes::default()
        });
        Ok(())
    }

    /// Another process claimed the approval first. `stored` is the question as it left it.
    pub fn lost_claim(&mut self, stored: Question, notes: Vec<String>) {
        notes.into_iter().for_each(|key| _ = self.notes.set(&Key(key), None));
        self.questions.insert(stored.id.clone(), stored);
    }

    /// An expired approval starts no new attempt. An earlier one may have reached the outside, so
    /// it is not for the node to give up: a person decides, and the key stays the same.
    fn run_claimed(
        &mut self,
        task: &TaskInfo,
        question: Question,
        now: u64,
    ) -> Result<Redemption, Error> {
        let work = WorkId::approval(task, &question);
        if self.may_have_an_effect(&work)? {
            return Ok(Redemption::StoreClaim);
        }
        let idempotency_key = question.idempotency_key(&self.uid);
        let payload = question.edit().unwrap_or(&question.payload).clone();
        let is_valid = !question.is_expired(now) || self.replay(&work)?.is_some();
        let run = Redemption::Run(Grant { work, call: payload.clone(), idempotency_key });
        if is_valid {
            return Ok(run);
        }
        let valid_for = question.expires_at.unwrap_or(0).saturating_sub(question.asked_at);
        let note = Key::renewal(&task.id, &question.id);
        match self.current_question(&note)?.cloned() {
            Some(Question {
                answer: Some(Answer { reply: Reply::Rejected(why), by, .. }), ..
            }) => {
                let reason = format!(
                    "it expired, and {by:?} rejected another attempt ({why}); \
                     an earlier attempt may have reached the outside"
                );
                return Err(Error::NotApproved { task: task.author.clone(), reason });
            }
            Some(Question { answer: Some(answer), void: false, .. })
                if now < answer.at.saturating_add(valid_for) =>
            {
                return Ok(run);
            }
            Some(renewal @ Question { answer: None, .. }) => {
                let waiting = Redemption::Wait(renewal.id.clone());
                if renewal.void {
                    self.put_question(renewal.reinstated());
                }
                return Ok(waiting);
            }
            _ => {}
        }
        let Question { id, key, approvers, remarks, schema, untrusted, .. } = question;
        let request = Request {
            key: &key,
            payload,
            wanted: Wanted::Approval,
            valid_for: None,
            approvers,
            remarks,
            schema,
            untrusted,
        };
        let renewal = self.new_question(task, note, request, now)?;
        let reopened = Some(
            "its approval expired after an attempt that may have reached the outside; \
             approving tries again under the same idempotency key"
                .into(),
        );
        let waiting = Redemption::Wait(renewal.id.clone());
        self.put_question(Question { reopened, renews: Some(id), ..renewal });
        Ok(waiting)
    }
}
