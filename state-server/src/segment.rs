//! A run as clients know it.
//!
//! In the library a run lasts through pauses and failures. For a client it ends there, and what
//! follows is a new one. So a client's run is one *segment* of the library's.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Error, Journal, Question, Segment, SegmentStatus};

use crate::api_error::{ApiError, Result, if_found};
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::ids;
use crate::request::Object;
use crate::review::ShownCall;

/// A stream of the older protocol.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Values,
    Updates,
    Messages,
    MessagesTuple,
    Custom,
    Tasks,
    Tools,
    /// Only the start and the end of each node.
    Events,
}

/// What the client said of a segment.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    /// The id of its assistant, if a client has made that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assistant: Option<String>,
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
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pause_before: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pause_after: BTreeSet<String>,
}

impl Label {
    pub fn of(label: &Value) -> Self {
        Self::deserialize(label).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Pending,
    Running,
    Success,
    Error,
    Interrupted,
}

impl RunStatus {
    pub fn of(segment: &Segment) -> Self {
        match segment.status() {
            SegmentStatus::Queued => Self::Pending,
            SegmentStatus::Running => Self::Running,
            SegmentStatus::Paused | SegmentStatus::Done => Self::Success,
            SegmentStatus::Cancelled => Self::Interrupted,
            _ => Self::Error,
        }
    }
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
    /// With no more than this caller may see.
    pub fn screened(self, filter: &FieldFilter, caller: &Caller) -> Self {
        match self {
            Self::Paused(questions) => Self::Paused(
                questions.into_iter().map(|question| filter.screen(question, caller)).collect(),
            ),
            Self::Failed { kind, message } => {
                Self::Failed { message: filter.failure(&kind, &message), kind }
            }
            other => other,
        }
    }

    /// `None` while it is under way.
    pub async fn of(segment: &Segment, journal: &Journal) -> Result<Option<Self>, Error> {
        Ok(Some(match segment.status() {
            SegmentStatus::Queued | SegmentStatus::Running => return Ok(None),
            SegmentStatus::Cancelled => Self::Cancelled,
            SegmentStatus::Done => Self::Done,
            SegmentStatus::Paused => {
                let mut questions = Vec::new();
                for id in segment.questions() {
                    questions.extend(journal.question(id).await?);
                }
                Self::Paused(questions)
            }
            _ => {
                let earlier = Error::Invalid(
                    "the run failed, and has since been tried again; its history says why".into(),
                );
                let error = segment.error().unwrap_or(&earlier);
                Self::Failed { kind: error.kind(), message: error.to_string() }
            }
        }))
    }
}

/// The segment that clients know by this id. One that was rolled back is gone for them, though the
/// history keeps its steps.
pub async fn find(journal: &Journal, id: &str) -> Result<Segment> {
    let (run, number) = ids::segment_in(journal.id(), id)?;
    let segment =
        if_found(journal.run_handle(run).info().await)?.and_then(|run| run.segment(number));
    segment
        .filter(|found| !found.is_gone())
        .ok_or_else(|| ApiError::missing(format_args!("run {id}")))
}

/// A question as LangGraph's clients know it. Its `value` has all that an answer needs.
#[derive(Clone, Serialize, JsonSchema)]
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
            ("schema", json!(question.schema)),
            ("expires_at", json!(question.expires_at.map(ids::time))),
            ("reopened", json!(question.reopened)),
            ("untrusted", json!(Some(&question.untrusted).filter(|fields| !fields.is_empty()))),
            ("approvers", json!(approvers)),
            ("takes_edits", json!(refuses_edits.then_some(false))),
        ];
        more.into_iter()
            .filter(|(_, fact)| !fact.is_null())
            .chain(ShownCall::for_review_pages(question).into_iter().flatten())
            .for_each(|(name, fact)| value[name] = fact);
        Self { id: question.id.clone(), value }
    }

    pub fn all(questions: &[Question]) -> Vec<Self> {
        questions.iter().map(Self::of).collect()
    }
}
