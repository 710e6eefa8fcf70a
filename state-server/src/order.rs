//! Turns one request into one run, whichever protocol it came by.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join;
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::__private::served::{self, Segments, Start};
use state_core::__private::{Serde, ValueCodec, digest};
use state_core::{START, Status, StepKind, WhenBusy};

use crate::answers::are_addressed;
use crate::app::assistant_id;
use crate::hosted::{Hosted, Writes};
use crate::identity::Action;
use crate::refusal::{Refusal, Result};
use crate::request::{Fields, Object, quoted};
use crate::segment::{Label, Segment};
use crate::snapshot::is_rollback;
use crate::thread::{Thread, ThreadStatus};

/// A label is written again whenever its run's status changes.
const MAX_LABEL_BYTES: usize = 16 << 10;

pub enum Work {
    Input(Writes),
    /// The tasks that are pending.
    GoOn,
    /// The same, with answers by the ids of their questions.
    Answers(Object),
    /// The same, with an answer that names no question.
    BareAnswer(Value),
}

pub struct Order<'a> {
    pub graph: &'a Hosted,
    pub work: Work,
    /// The step to go on from, if not the latest.
    pub from: Option<u64>,
    pub when_busy: WhenBusy,
    pub delay: Option<Duration>,
    pub label: Label,
    key: Option<String>,
}

impl<'a> Order<'a> {
    pub fn new(graph: &'a Hosted, input: Option<&Fields>, resume: Option<Value>) -> Result<Self> {
        let work = match (input, resume) {
            (Some(input), Some(_)) if !input.0.is_empty() => {
                return Err(Refusal::invalid("a run takes an input or a resume, and not both"));
            }
            (_, Some(Value::Object(answers))) if are_addressed(&answers) => Work::Answers(answers),
            (_, Some(answer)) => Work::BareAnswer(answer),
            (Some(input), None) => Work::Input(graph.writes(input, START)?),
            (None, None) => Work::GoOn,
        };
        let (from, when_busy, delay, label, key) = Default::default();
        Ok(Self { graph, work, from, when_busy, delay, label, key })
    }

    /// Makes it happen once. `request` is all that must be the same when the key comes again.
    pub fn keyed(&mut self, key: Option<String>, request: impl FnOnce() -> Value) {
        self.label.request = key.as_ref().map(|_| digest(&json!([self.graph.name, request()])));
        self.key = key;
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

/// The metadata by which clients find the threads of a graph.
pub fn tags_of(graph: &Hosted) -> Object {
    let name = &graph.name;
    Object::from_iter([
        ("graph_id".into(), json!(name)),
        ("assistant_id".into(), json!(assistant_id(name))),
    ])
}

pub fn stored_label(label: &Label) -> Result<Value> {
    let label = json!(label);
    let too_large = || {
        Refusal::invalid(format!(
            "a run's metadata and tags may have {} KiB",
            MAX_LABEL_BYTES >> 10
        ))
    };
    // The rows around it add levels, and must still be readable.
    let label = Serde::encode(&label)
        .map_err(|why| Refusal::invalid(format!("the run's metadata cannot be stored: {why}")))?;
    (label.to_string().len() <= MAX_LABEL_BYTES).then_some(label).ok_or_else(too_large)
}

impl Thread {
    pub async fn start(&self, order: &Order<'_>) -> Result<Segment> {
        match &order.work {
            _ if self.is_answered_by_role(order).await? => self.must_fit(order.graph).await?,
            Work::Answers(_) | Work::BareAnswer(_) => {
                self.permit_with(Action::Answer, order.graph).await?
            }
            Work::Input(_) | Work::GoOn => self.permit_with(Action::Run, order.graph).await?,
        }
        if matches!(order.when_busy, WhenBusy::Interrupt | WhenBusy::RollBack) {
            self.permit(Action::Cancel).await?;
        }
        if let Some(segment) = self.repeated(order).await? {
            return Ok(segment);
        }
        match self.start_anew(order).await {
            // A concurrent request with the same key may have started the run, so look the key up again.
            Err(refusal) => self.repeated(order).await?.ok_or(refusal),
            started => started,
        }
    }

    /// Whether the order only answers questions whose gates name a role of the caller's.
    pub async fn is_answered_by_role(&self, order: &Order<'_>) -> Result<bool> {
        match &order.work {
            Work::Answers(answers) if !self.caller.identity.roles.is_empty() => {
                self.asks_caller(answers.keys()).await
            }
            _ => Ok(false),
        }
    }

    /// The segment that an earlier request with the order's key has made.
    pub async fn repeated(&self, order: &Order<'_>) -> Result<Option<Segment>> {
        let Some(key) = &order.key else { return Ok(None) };
        let in_quotes = quoted(key);
        let (segment, older) =
            try_join(self.made_under(key, order), self.made_under(&in_quotes, order)).await?;
        Ok(segment.or(older))
    }

    async fn made_under(&self, key: &str, order: &Order<'_>) -> Result<Option<Segment>> {
        let journal = &self.journal;
        let (segment, request) =
            match try_join(served::keyed_run(journal, key), served::resumed_under(journal, key))
                .await?
            {
                (Some(run), _) => {
                    let request =
                        Label::deserialize(&run.segments.label).unwrap_or_default().request;
                    (Segment { run, number: 0 }, request)
                }
                (_, Some((run, number, request))) => (Segment { run, number }, request),
                _ => return Ok(None),
            };
        if request != order.label.request {
            return Err(Refusal::invalid(format!(
                "the key {key:?} was used for another request; give each a key of its own"
            )));
        }
        if !segment.is_kept() {
            return Err(Refusal::conflict(
                "this request has had its run, which has since been rolled back or forgotten; send a new one",
            ));
        }
        Ok(Some(segment))
    }

    async fn start_anew(&self, order: &Order<'_>) -> Result<Segment> {
        let (steps, last) = (self.info.as_ref().map(|info| &info.steps), self.last_step());
        if let Some(step) =
            order.from.filter(|step| !steps.is_some_and(|steps| steps.contains(step)))
        {
            return Err(Refusal::missing(format_args!(
                "checkpoint {}",
                crate::ids::of_checkpoint(step)
            )));
        }
        let is_at_head = order.from.is_none() || order.from == last;
        let is_unfinished = self.info.as_ref().is_some_and(|info| info.status != Status::Done);
        let is_stopped =
            self.run_queue.current.as_ref().is_none_or(|run| run.segments.is_stopped());
        let (writes, start) = match (&order.work, last) {
            (Work::Answers(_) | Work::BareAnswer(_), _) if !is_at_head => {
                return Err(Refusal::invalid(
                    "a resume answers the thread's latest checkpoint; to be asked again, run from the earlier one with no input",
                ));
            }
            (Work::Answers(_) | Work::BareAnswer(_), _) => return self.carry_on(order).await,
            (Work::Input(writes), _) => {
                (writes.clone(), order.from.map_or(Start::Latest, Start::After))
            }
            (Work::GoOn, _) if is_at_head && is_unfinished && is_stopped => {
                return self.carry_on(order).await;
            }
            (Work::GoOn, _)
                if order.from.is_none() && (is_unfinished || !self.run_queue.queue.is_empty()) =>
            {
                return Err(Refusal::conflict(
                    "the thread has a run under way, so there is nothing to go on with; join that run, or send an input",
                ));
            }
            (Work::GoOn, None) => (Writes::none(), Start::Latest),
            (Work::GoOn, Some(last)) => {
                (Writes::none(), Start::Fork(self.left_off(order.from.unwrap_or(last)).await?))
            }
        };
        self.submit(order, &writes, start).await
    }

    /// The step that has the tasks which a cancel at this one has left undone.
    async fn left_off(&self, step: u64) -> Result<u64> {
        let entries = self.journal.history(step.saturating_sub(1), 2).await?;
        Ok(match &entries[..] {
            [_, own] if own.step == step && is_rollback(own) => own.from.unwrap_or(step),
            [before, own] if own.step == step && own.kind == StepKind::Abandon => before.step,
            _ => step,
        })
    }

    async fn submit(&self, order: &Order<'_>, writes: &Writes, start: Start) -> Result<Segment> {
        let is_at_rest = matches!(self.status(), ThreadStatus::Interrupted | ThreadStatus::Error);
        if is_at_rest
            && order.when_busy == WhenBusy::Queue
            && served::has_unused_approval(&self.journal).await?
        {
            return Err(Refusal::conflict(
                "somebody has approved a call that the thread waits with; resume it first, or void \
                 the approval with the `multitask_strategy` \"interrupt\"",
            ));
        }
        let displaces = order.when_busy != WhenBusy::Reject;
        let segments =
            Segments { label: stored_label(&order.label)?, displaces, ..Segments::default() };
        let submission = order.graph.typed.submit(self.journal.id(), writes)?;
        let mut submission = served::shaped(submission, start, segments)
            .caller(&self.caller.identity)
            .when_busy(order.when_busy);
        if let Some(key) = &order.key {
            submission = submission.key(key);
        }
        if let Some(limit) = order.label.step_limit {
            submission = submission.step_limit(limit);
        }
        if let Some(delay) = order.delay {
            submission = submission
                .not_before(UNIX_EPOCH + Duration::from_millis(self.caller.app.now()) + delay);
        }
        if self.run_queue.graph.as_ref() != Some(&order.graph.name) && !self.is_new {
            self.journal.set_metadata(tags_of(order.graph)).await?;
        }
        Ok(Segment { run: submission.await?.info().await?, number: 0 })
    }
}
