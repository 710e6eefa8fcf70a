//! Turns one request into one run, whichever protocol it came by.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join;
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::__private::served::{self, Segments, Start};
use state_core::__private::{Serde, ValueCodec, digest};
use state_core::{START, Status, StepKind, WhenBusy};

use crate::answers::are_addressed;
use crate::api_error::{ApiError, Result};
use crate::app::assistant_id;
use crate::hosted::{Hosted, Writes};
use crate::identity::Action;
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

pub struct RunRequest<'a> {
    pub graph: &'a Hosted,
    pub work: Work,
    /// The step to go on from, if not the latest.
    pub from: Option<u64>,
    pub when_busy: WhenBusy,
    pub delay: Option<Duration>,
    pub label: Label,
    key: Option<String>,
}

impl<'a> RunRequest<'a> {
    pub fn new(graph: &'a Hosted, input: Option<&Fields>, resume: Option<Value>) -> Result<Self> {
        let work = match (input, resume) {
            (Some(input), Some(_)) if !input.0.is_empty() => {
                return Err(ApiError::invalid("a run takes an input or a resume, and not both"));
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
        ApiError::invalid(format!(
            "a run's metadata and tags may have {} KiB",
            MAX_LABEL_BYTES >> 10
        ))
    };
    // The rows around it add levels, and must still be readable.
    let label = Serde::encode(&label)
        .map_err(|why| ApiError::invalid(format!("the run's metadata cannot be stored: {why}")))?;
    (label.to_string().len() <= MAX_LABEL_BYTES).then_some(label).ok_or_else(too_large)
}

impl Thread {
    pub async fn start(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        match &run_request.work {
            _ if self.is_answered_by_role(run_request).await? => {
                self.must_fit(run_request.graph).await?
            }
            Work::Answers(_) | Work::BareAnswer(_) => {
                self.permit_with(Action::Answer, run_request.graph).await?
            }
            Work::Input(_) | Work::GoOn => self.permit_with(Action::Run, run_request.graph).await?,
        }
        if matches!(run_request.when_busy, WhenBusy::Interrupt | WhenBusy::RollBack) {
            self.permit(Action::Cancel).await?;
        }
        if let Some(segment) = self.repeated(run_request).await? {
            return Ok(segment);
        }
        match self.start_anew(run_request).await {
            // A concurrent request with the same key may have started the run, so look the key up again.
            Err(api_error) => self.repeated(run_request).await?.ok_or(api_error),
            started => started,
        }
    }

    /// Whether the request only answers questions whose gates name a role of the caller's.
    pub async fn is_answered_by_role(&self, run_request: &RunRequest<'_>) -> Result<bool> {
        match &run_request.work {
            Work::Answers(answers) if !self.caller.identity.roles.is_empty() => {
                self.asks_caller(answers.keys()).await
            }
            _ => Ok(false),
        }
    }

    /// The segment that an earlier request with the request's key has made.
    pub async fn repeated(&self, run_request: &RunRequest<'_>) -> Result<Option<Segment>> {
        let Some(key) = &run_request.key else { return Ok(None) };
        let in_quotes = quoted(key);
        let (segment, older) =
            try_join(self.made_under(key, run_request), self.made_under(&in_quotes, run_request))
                .await?;
        Ok(segment.or(older))
    }

    async fn made_under(&self, key: &str, run_request: &RunRequest<'_>) -> Result<Option<Segment>> {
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
        if request != run_request.label.request {
            return Err(ApiError::invalid(format!(
                "the key {key:?} was used for another request; give each a key of its own"
            )));
        }
        if !segment.is_kept() {
            return Err(ApiError::conflict(
                "this request has had its run, which has since been rolled back or forgotten; send a new one",
            ));
        }
        Ok(Some(segment))
    }

    async fn start_anew(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        let (steps, last) = (self.info.as_ref().map(|info| &info.steps), self.last_step());
        if let Some(step) =
            run_request.from.filter(|step| !steps.is_some_and(|steps| steps.contains(step)))
        {
            return Err(ApiError::missing(format_args!(
                "checkpoint {}",
                crate::ids::of_checkpoint(step)
            )));
        }
        let is_at_head = run_request.from.is_none() || run_request.from == last;
        let is_unfinished = self.info.as_ref().is_some_and(|info| info.status != Status::Done);
        let is_stopped = self
            .run_queue
            .current
            .as_ref()
            .is_none_or(|run| run.is_direct() || run.segments.is_stopped());
        let (writes, start) = match (&run_request.work, last) {
            (Work::Answers(_) | Work::BareAnswer(_), _) if !is_at_head => {
                return Err(ApiError::invalid(
                    "a resume answers the thread's latest checkpoint; to be asked again, run from the earlier one with no input",
                ));
            }
            (Work::Answers(_) | Work::BareAnswer(_), _) => return self.carry_on(run_request).await,
            (Work::Input(writes), _) => {
                (writes.clone(), run_request.from.map_or(Start::Latest, Start::After))
            }
            (Work::GoOn, _) if is_at_head && is_unfinished && is_stopped => {
                return self.carry_on(run_request).await;
            }
            (Work::GoOn, _)
                if run_request.from.is_none()
                    && (is_unfinished || !self.run_queue.queue.is_empty()) =>
            {
                return Err(ApiError::conflict(
                    "the thread has a run under way, so there is nothing to go on with; join that run, or send an input",
                ));
            }
            (Work::GoOn, None) => (Writes::none(), Start::Latest),
            (Work::GoOn, Some(last)) => (
                Writes::none(),
                Start::Fork(self.left_off(run_request.from.unwrap_or(last)).await?),
            ),
        };
        self.submit(run_request, &writes, start).await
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

    async fn submit(
        &self,
        run_request: &RunRequest<'_>,
        writes: &Writes,
        start: Start,
    ) -> Result<Segment> {
        let is_at_rest = matches!(self.status(), ThreadStatus::Interrupted | ThreadStatus::Error);
        if is_at_rest
            && run_request.when_busy == WhenBusy::Queue
            && served::has_unused_approval(&self.journal).await?
        {
            return Err(ApiError::conflict(
                "somebody has approved a call that the thread waits with; resume it first, or void \
                 the approval with the `multitask_strategy` \"interrupt\"",
            ));
        }
        let displaces = run_request.when_busy != WhenBusy::Reject;
        let segments =
            Segments { label: stored_label(&run_request.label)?, displaces, ..Segments::default() };
        let submission = run_request.graph.typed.submit(self.journal.id(), writes)?;
        let mut submission = served::shaped(submission, start, segments)
            .caller(&self.caller.identity)
            .when_busy(run_request.when_busy);
        if let Some(key) = &run_request.key {
            submission = submission.key(key);
        }
        if let Some(limit) = run_request.label.step_limit {
            submission = submission.step_limit(limit);
        }
        if let Some(delay) = run_request.delay {
            submission = submission
                .not_before(UNIX_EPOCH + Duration::from_millis(self.caller.app.now()) + delay);
        }
        if self.run_queue.graph.as_ref() != Some(&run_request.graph.name) && !self.is_new {
            self.journal.set_metadata(tags_of(run_request.graph)).await?;
        }
        Ok(Segment { run: submission.await?.info().await?, number: 0 })
    }
}
