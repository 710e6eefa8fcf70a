//! Has a paused or failed run go on, as a new leg.

use serde::{Deserialize, Serialize};
use state_core::__private::served::{self, Annex, Filed};
use state_core::{Error, RunInfo, Status};

use crate::answers::Addressed;
use crate::hosted::Hosted;
use crate::leg::Leg;
use crate::order::{Order, Work, stored_label};
use crate::refusal::{Refusal, Result};
use crate::thread::Thread;

/// How long the key of a resume is remembered, in milliseconds.
const RECEIPT_LIFE: u64 = 30 * 24 * 3_600_000;

/// Which leg the resume with a key has begun, or is about to.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub request: Option<String>,
    pub run: u64,
    pub leg: u32,
}

impl Thread {
    pub async fn receipt(&self, key: &str) -> Result<Annex<Receipt>, Error> {
        Annex::read(&self.journal, &format!("receipt {key}")).await
    }

    /// Has the unfinished run go on, with the order's answers if it has any.
    pub async fn carry_on(&self, order: &Order<'_>) -> Result<Leg> {
        if order.delay.is_some() {
            return Err(Refusal::unsupported(
                "`after_seconds` for a run that goes on from a pause",
            ));
        }
        let mut answers = match &order.work {
            Work::Answers(answers) => self.answers_in(answers).await?,
            Work::BareAnswer(answer) => vec![self.bare_answer(answer).await?],
            _ => Vec::new(),
        };
        let label = stored_label(&order.label)?;
        let Some(before) = self.unfinished_run(order.graph).await? else {
            // Each question is closed then, and knows why.
            served::answer_all(&self.journal, &answers).await?;
            return Err(Refusal::conflict("the thread has no unfinished run"));
        };
        if let Some(graph) = before.graph.as_ref().filter(|graph| **graph != order.graph.name) {
            return Err(Refusal::conflict(format!(
                "the thread's unfinished run is one of {graph:?}; name that as the `assistant_id`"
            )));
        }
        let first = Leg { run: before.clone(), number: 0 }.label();
        if order.label.step_limit.is_some_and(|limit| Some(limit) != first.step_limit) {
            return Err(Refusal::unsupported("another `recursion_limit` for a run that goes on"));
        }
        let (run, mut number) = (self.journal.run_handle(before.id), before.course.leg());
        let mut fresh_receipt = None;
        if let Some(key) = order.key() {
            let (receipt, request) = (self.receipt(key).await?, order.label.request.clone());
            let expiry = Filed::Until(self.caller.app.now() + RECEIPT_LIFE);
            if receipt.value.is_none()
                && receipt.replace(&Receipt { request, run: run.id(), leg: number }, expiry).await?
            {
                fresh_receipt = Some(receipt);
            } else if let Some(leg) = self.repeated(order).await? {
                return Ok(leg);
            }
        }
        let is_repeat = order.key().is_some() && fresh_receipt.is_none();
        if is_repeat {
            answers = self.not_yet_given(answers).await?;
        }
        if let Err(error) = served::answer_all(&self.journal, &answers).await {
            let is_twins = is_repeat && self.not_yet_given(answers.clone()).await?.is_empty();
            if let (Some(receipt), Error::AnswerRefused { .. }) = (fresh_receipt, &error) {
                receipt.remove().await?;
            }
            if !is_twins {
                return Err(error.into());
            }
        }
        // A run that was still at work may have paused before the answers came.
        if !before.course.is_resting() {
            let course = run.info().await?.course;
            let waited = course
                .rests
                .last()
                .is_some_and(|rest| answers.iter().any(|(id, ..)| rest.questions.contains(id)));
            number = if waited { course.leg() } else { number };
        }
        served::go_on(&run, number, &label, !answers.is_empty()).await?;
        let leg = Leg { run: run.info().await?, number };
        let abandoned = || {
            Refusal::conflict(
                "the run was abandoned or edited before it could go on; the history has what became of the answer",
            )
        };
        leg.exists().then_some(leg).ok_or_else(abandoned)
    }

    async fn not_yet_given(&self, answers: Vec<Addressed>) -> Result<Vec<Addressed>> {
        let mut missing = Vec::new();
        for answer in answers {
            if !self.has_answer(&answer).await? {
                missing.push(answer);
            }
        }
        Ok(missing)
    }

    /// A run that a program or an edit has left paused is handed to the workers first.
    async fn unfinished_run(&self, graph: &Hosted) -> Result<Option<RunInfo>> {
        match &self.agenda.current {
            Some(run) if run.graph.is_some() => Ok(Some(run.clone())),
            _ if self.info.as_ref().is_none_or(|info| info.status == Status::Done) => Ok(None),
            _ => match graph.typed.adopt(self.journal.id()).await? {
                Some(run) => Ok(Some(run.info().await?)),
                None => Ok(None),
            },
        }
    }
}
