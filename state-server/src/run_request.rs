//! Turns one request into one run, whichever protocol it came by.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join;
use serde_json::{Value, json};
use state_core::json::digest;
use state_core::{Envelope, Error, START, Segment, Start, Status, StepKind, Submission, WhenBusy};

use crate::access::identity::Action;
use crate::answers::addressed;
use crate::api_error::{ApiError, Result};
use crate::app::assistant_id;
use crate::files::Upload;
use crate::front_end::Offer;
use crate::hosted::{Hosted, Writes};
use crate::ids::Point;
use crate::request::{Fields, Object, quoted};
use crate::segment::Label;
use crate::thread::Thread;

pub enum Work {
    Input(Writes),
    /// The tasks that are pending.
    GoOn,
    /// The same, with answers by the ids of their questions.
    Answers(Object),
    /// The same, with an answer that names no question.
    BareAnswer(Value),
    /// Nothing: the pending tasks are dropped.
    End,
}

pub struct RunRequest<'a> {
    pub graph: &'a Hosted,
    pub work: Work,
    /// The input that came beside a resume. It must change nothing.
    pub echo: Fields,
    /// The checkpoint to go on from, if the request names one.
    pub from: Option<Point>,
    pub when_busy: WhenBusy,
    pub delay: Option<Duration>,
    pub label: Label,
    /// A run that goes on keeps the settings that it began with. So it does the next.
    pub settings: Object,
    pub offer: Offer,
    /// What its caller's own run has left.
    pub envelope: Envelope,
    /// With the digest of all that must be the same when it comes again.
    pub key: Option<(String, String)>,
}

impl<'a> RunRequest<'a> {
    pub fn new(graph: &'a Hosted, input: Option<&Fields>, resume: Option<Value>) -> Result<Self> {
        let mut input = input.cloned();
        let offer = input
            .as_mut()
            .map(|input| Offer::take_from(input, graph))
            .transpose()?
            .unwrap_or_default();
        let echo = input.take_if(|_| resume.is_some()).unwrap_or_default();
        let work = match (&input, resume) {
            (_, Some(resume)) => addressed(&resume).map_or(Work::BareAnswer(resume), Work::Answers),
            (Some(input), None) => Work::Input(graph.writes(input, START)?),
            (None, None) => Work::GoOn,
        };
        Ok(Self {
            graph,
            work,
            echo,
            from: None,
            when_busy: WhenBusy::default(),
            delay: None,
            label: Label::default(),
            settings: Object::new(),
            offer,
            envelope: Envelope::default(),
            key: None,
        })
    }

    /// Makes it happen once. `request` is all that must be the same when the key comes again.
    pub fn keyed(&mut self, key: Option<String>, request: impl FnOnce() -> Value) {
        self.key = key.map(|key| (key, digest(&json!([self.graph.name, request()]))));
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

impl Thread {
    pub async fn start(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        match &run_request.work {
            _ if self.is_answered_by_role(run_request).await? => {
                self.must_fit(run_request.graph).await?
            }
            Work::Answers(_) | Work::BareAnswer(_) => {
                self.permit_with(Action::Answer, run_request.graph).await?
            }
            Work::Input(_) | Work::GoOn | Work::End => {
                self.permit_with(Action::Run, run_request.graph).await?
            }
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
        let Some((key, fingerprint)) = &run_request.key else { return Ok(None) };
        let find = async |key: &str| self.journal.segment_with_key(key, fingerprint).await;
        // Format 2 kept the quotes of a key that came in them.
        let segment = match try_join(find(key), find(&quoted(key))).await {
            Err(Error::KeyReused { key, .. }) => {
                return Err(ApiError::invalid(format!(
                    "the key {key:?} was used for another request; give each a key of its own"
                )));
            }
            found => found.map(|(segment, older)| segment.or(older))?,
        };
        if segment.as_ref().is_some_and(Segment::is_gone) {
            return Err(ApiError::conflict(
                "this request has had its run, which has since been rolled back or forgotten; send a new one",
            ));
        }
        Ok(segment)
    }

    async fn start_anew(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        let (steps, last) = (self.info.as_ref().map(|info| &info.steps), self.last_step());
        let is_known = |point: &Point| {
            point.step().is_none_or(|step| steps.is_some_and(|steps| steps.contains(&step)))
        };
        if let Some(point) = run_request.from.filter(|point| !is_known(point)) {
            return Err(ApiError::missing(format_args!("checkpoint {}", point.id())));
        }
        let is_at_head = run_request.from.is_none_or(|point| point.step() == last);
        let is_unfinished = self.info.as_ref().is_some_and(|info| info.status != Status::Done);
        let is_stopped =
            self.run_queue.current.as_ref().is_none_or(|run| run.is_direct() || run.is_stopped());
        let (writes, start) = match (&run_request.work, last) {
            (Work::End, _) if !is_at_head => {
                return Err(ApiError::conflict(
                    "the thread has moved on since that checkpoint; read its state again",
                ));
            }
            (Work::Answers(_) | Work::BareAnswer(_), _) if !is_at_head => {
                return Err(ApiError::invalid(
                    "a resume answers the thread's latest checkpoint; to be asked again, run from the earlier one with no input",
                ));
            }
            (Work::Answers(_) | Work::BareAnswer(_), _) => return self.carry_on(run_request).await,
            // The fork has no tasks, and gives the client a run to follow.
            (Work::End, _) => {
                let step = self.end_pause(run_request.graph, run_request.from.is_some()).await?;
                (Writes::none(), Start::Fork(step))
            }
            (Work::Input(writes), _) => match run_request.from {
                None => (writes.clone(), Start::Latest),
                Some(Point::Root) => (writes.clone(), Start::Root),
                Some(Point::Step(step)) => (writes.clone(), Start::After(step)),
            },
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
            (Work::GoOn, Some(last)) => {
                // What was pending at the root is the first input.
                let step = run_request.from.map_or(last, |point| point.step().unwrap_or(0));
                (Writes::none(), Start::Fork(self.left_off(step).await?))
            }
        };
        if !matches!(start, Start::Fork(_)) {
            self.check_results(&writes.results, start).await?;
            // Behind another run, or after a delay or a rollback, the latest state is yet to be seen.
            let is_next = is_stopped
                && self.run_queue.queue.is_empty()
                && run_request.delay.is_none()
                && !(is_unfinished && run_request.when_busy == WhenBusy::RollBack);
            let known = Some(start).filter(|start| is_next || *start != Start::Latest);
            let checked =
                run_request.graph.typed.check_input(self.journal.id(), &writes, known).await;
            if let Err(error) = checked {
                return Err(self.filter_of(run_request.graph).await?.refusal(error));
            }
        }
        self.submit(run_request, &writes, start).await
    }

    /// The step that has the tasks which a cancel at this one has left undone.
    async fn left_off(&self, step: u64) -> Result<u64> {
        let entries = self.journal.history(step.saturating_sub(1), 2).await?;
        Ok(match &entries[..] {
            [_, own] if own.step == step && own.is_rollback() => own.from.unwrap_or(step),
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
        let settings = run_request.graph.settings(&run_request.settings)?;
        Upload::store_all(&writes.uploads, &self.journal).await?;
        let mut submission = (run_request.graph.typed.submit(self.journal.id(), writes)?)
            .start(start)
            .label(&run_request.label)
            .envelope(run_request.envelope.clone())
            .caller(&self.caller.identity)
            .when_busy(run_request.when_busy);
        for (field, seen) in &writes.rests_on {
            submission = submission.if_unchanged(field, seen);
        }
        if writes.removes_messages {
            submission = submission.takes_back();
        }
        if run_request.when_busy != WhenBusy::Reject {
            submission = submission.displace_stopped();
        }
        if let Some((key, fingerprint)) = &run_request.key {
            submission = submission.key(key).fingerprint(fingerprint);
        }
        if let Some(limit) = run_request.label.step_limit {
            submission = submission.step_limit(limit);
        }
        submission =
            run_request.label.pause_before.iter().fold(submission, Submission::pause_before);
        submission = run_request.label.pause_after.iter().fold(submission, Submission::pause_after);
        submission = settings.into_iter().fold(submission, Submission::settings);
        submission = run_request
            .offer
            .to(run_request.graph)
            .into_iter()
            .fold(submission, Submission::front_end);
        if let Some(delay) = run_request.delay {
            submission = submission
                .not_before(UNIX_EPOCH + Duration::from_millis(self.caller.app.now()) + delay);
        }
        let is_other_graph = self.run_queue.graph.as_ref() != Some(&run_request.graph.name);
        if is_other_graph && !self.is_new || run_request.label.assistant.is_some() {
            let mut tags = tags_of(run_request.graph);
            tags.extend(
                run_request.label.assistant.clone().map(|id| ("assistant_id".into(), id.into())),
            );
            self.journal.set_metadata(tags).await?;
        }
        let run = match submission.await {
            Err(Error::PendingWork { .. }) => {
                return Err(ApiError::conflict(
                    "somebody has approved a call that the thread waits with; resume it first, or \
                     void the approval with the `multitask_strategy` \"interrupt\"",
                ));
            }
            submitted => submitted?,
        };
        run.info().await?.segment(0).ok_or_else(|| ApiError::missing("such run any more"))
    }
}
