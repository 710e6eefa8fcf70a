//! A run as clients know it.
//!
//! In the library a run lasts through pauses and failures. For a client it ends there, and what
//! follows is a new one. So a client's run is one *segment* of the library's.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::__private::served::{self, SegmentStop};
use state_core::{Error, Journal, Question, RunInfo, RunStatus};

use crate::api_error::{ApiError, Result, if_found};
use crate::ids;
use crate::request::Object;

/// A stream of the older protocol.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Values,
    Updates,
    Messages,
    MessagesTuple,
    Custom,
}

/// What the client said of a segment.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub metadata: Object,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<Mode>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub subgraphs: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_limit: Option<u32>,
    /// The digest of its request, if that had a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SegmentStatus {
    Pending,
    Running,
    Success,
    Error,
    Interrupted,
}

/// How a segment ended.
pub enum Ending {
    Done,
    /// With the questions that it waited for, which may have been answered since.
    Paused(Vec<Question>),
    Cancelled,
    Failed {
        kind: String,
        message: String,
    },
}

impl Ending {
    pub fn of(error: &Error) -> Self {
        Self::Failed { kind: error.kind(), message: error.to_string() }
    }
}

#[derive(Clone)]
pub struct Segment {
    pub run: RunInfo,
    pub number: u32,
}

impl Segment {
    pub async fn with_id(journal: &Journal, id: &str) -> Result<Self> {
        let (run, number) = ids::segment_in(journal.id(), id)?;
        let segment =
            if_found(journal.run_handle(run).info().await)?.map(|run| Self { run, number });
        segment.filter(Self::is_kept).ok_or_else(|| ApiError::missing(format_args!("run {id}")))
    }

    /// Those that have begun or are waiting to, oldest first.
    pub fn all(run: &RunInfo) -> impl DoubleEndedIterator<Item = Self> {
        (run.segments.forgotten..=run.segments.segment())
            .map(|number| Self { run: run.clone(), number })
            .filter(Self::exists)
    }

    pub fn id(&self) -> String {
        ids::of_segment(&self.run.thread, self.run.id, self.number)
    }

    fn stop(&self, number: u32) -> Option<&SegmentStop> {
        self.run.segments.stops.get(number.checked_sub(self.run.segments.forgotten)? as usize)
    }

    fn stop_before(&self) -> Option<&SegmentStop> {
        self.stop(self.number.checked_sub(1)?)
    }

    /// The stop that it ended in.
    pub fn stop_after(&self) -> Option<&SegmentStop> {
        self.stop(self.number)
    }

    pub fn exists(&self) -> bool {
        match self.number {
            0 => self.run.segments.forgotten == 0,
            _ => self.stop_before().is_some_and(|stop| stop.resumed_at.is_some()),
        }
    }

    /// One that was rolled back is gone for clients, though the history keeps its steps.
    pub fn is_kept(&self) -> bool {
        self.exists() && !(self.run.segments.rolled_back && self.stop_after().is_none())
    }

    pub fn label(&self) -> Label {
        let label = self.stop_before().map_or(&self.run.segments.label, |stop| &stop.label);
        Label::deserialize(label).unwrap_or_default()
    }

    pub fn created_at(&self) -> u64 {
        self.stop_before().and_then(|stop| stop.resumed_at).unwrap_or(self.run.submitted_at)
    }

    pub fn updated_at(&self) -> u64 {
        self.stop_after().map_or(self.run.updated_at, |stop| stop.at)
    }

    /// The steps that it has committed, as far as its row tells.
    pub fn steps(&self) -> Range<u64> {
        let first = self.stop_before().map_or(self.run.steps.start, |stop| stop.step);
        first..self.stop_after().map_or(self.run.steps.end, |stop| stop.step)
    }

    /// How many earlier segments stopped in this step.
    pub fn place_in(&self, step: u64) -> u64 {
        (self.run.segments.forgotten..self.number)
            .filter(|&number| self.stop(number).is_some_and(|stop| stop.step == step))
            .count() as u64
    }

    pub fn status(&self) -> SegmentStatus {
        match (self.stop_after(), self.run.status) {
            (Some(SegmentStop { failed: true, .. }), _) => SegmentStatus::Error,
            (Some(_), _) => SegmentStatus::Success,
            _ if !self.exists() => SegmentStatus::Interrupted,
            (_, RunStatus::Queued) => SegmentStatus::Pending,
            (_, RunStatus::Running | RunStatus::Paused) => SegmentStatus::Running,
            (_, RunStatus::Done) => SegmentStatus::Success,
            (_, RunStatus::Cancelled) => SegmentStatus::Interrupted,
            _ => SegmentStatus::Error,
        }
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.status(), SegmentStatus::Pending | SegmentStatus::Running)
    }

    pub async fn refresh(&mut self, journal: &Journal) -> Result<(), Error> {
        self.run = journal.run_handle(self.run.id).info().await?;
        Ok(())
    }

    /// `None` while it is under way.
    pub async fn ending(&self, journal: &Journal) -> Result<Option<Ending>, Error> {
        Ok(Some(match (self.status(), self.stop_after()) {
            (SegmentStatus::Pending | SegmentStatus::Running, _) => return Ok(None),
            (SegmentStatus::Interrupted, _) => Ending::Cancelled,
            (SegmentStatus::Success, None) => Ending::Done,
            (SegmentStatus::Success, Some(stop)) => {
                let mut questions = Vec::new();
                for id in &stop.questions {
                    questions.extend(served::question(journal, id).await?);
                }
                Ending::Paused(questions)
            }
            (SegmentStatus::Error, stop) => {
                let own = self
                    .run
                    .error
                    .as_ref()
                    .filter(|_| stop.is_none_or(|stop| stop.resumed_at.is_none()));
                let earlier = Error::Invalid(
                    "the run failed, and has since been tried again; its history says why".into(),
                );
                Ending::of(own.unwrap_or(&earlier))
            }
        }))
    }
}

/// A question as LangGraph's clients know it. Its `value` has all that an answer needs.
#[derive(Serialize, JsonSchema)]
pub struct Interrupt {
    pub id: String,
    pub value: Value,
}

impl Interrupt {
    pub fn of(question: &Question) -> Self {
        let approvals =
            question.approvals.iter().map(|given| json!({ "by": given.by, "reply": given.reply }));
        let rule = &question.approvers;
        let approvers = (*rule != Default::default()).then(|| {
            json!({ "role": rule.role, "count": rule.count, "excludes_caller": rule.excludes_caller, "so_far": Vec::from_iter(approvals) })
        });
        let kind = if question.expects.is_some() { "ask" } else { "approval" };
        let mut value = json!({ "kind": kind, "key": question.key, "payload": question.payload, "digest": question.digest });
        let refuses_edits = question.expects.is_none() && !question.takes_edits();
        let more = [
            ("expects", json!(question.expects)),
            ("expires_at", json!(question.expires_at.map(ids::time))),
            ("reopened", json!(question.reopened)),
            ("approvers", json!(approvers)),
            ("takes_edits", json!(refuses_edits.then_some(false))),
        ];
        more.into_iter()
            .filter(|(_, fact)| !fact.is_null())
            .for_each(|(name, fact)| value[name] = fact);
        Self { id: question.id.clone(), value }
    }

    pub fn all(questions: &[Question]) -> Vec<Self> {
        questions.iter().map(Self::of).collect()
    }
}
