//! One segment of a run, as users see it.

use std::ops::Range;

use serde::Serialize;
use serde_json::Value;

use super::info::{RunInfo, RunStatus};
use super::segments::SegmentStop;
use crate::error::Error;
use crate::schema::json;

/// A label is written again whenever its run's status changes.
const MAX_LABEL_BYTES: usize = 16 << 10;

/// The part of a run between two stops, where a stop is a failure or a pause for a person. It is
/// what LangGraph's clients call a run. A pause for only a time or a signal ends no segment.
///
/// `state-server` uses only what is public, so a server of your own can do all that it does.
///
/// | To | Use |
/// |---|---|
/// | keep what a client said of its request | `.label(..)` on a submission or a resume, and `segment.label()` |
/// | answer a repeated request before you look at anything else | `.key(..).fingerprint(..)`, and `journal.segment_with_key(..)` |
/// | let a chat's next message replace a question that nobody has approved | `.displace_stopped()` |
/// | run from an earlier step | `.start(Start::After(step))` |
/// | resume with no answer, but only from the stop that the client saw | `resume_run().only_from(&info)` |
/// | cancel one segment, and never the next | `run.cancel_segment(n)`, `run.roll_back_segment(n)` |
/// | stream one segment, with whole commits | `run.reader(after).of_segment(n)` |
/// | keep values of your own with a thread | `state_core::extra_row` |
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{Queue, SegmentStatus, Worker};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let threads = Threads::in_memory();
/// # tokio::spawn(Worker::new(&threads).graph("refunds", refunds()).run(std::future::pending()));
/// let queue = Queue::<Refund>::new(&threads, "refunds");
/// let run = queue.submit("order-7", refund::Cents(240)).label("from the shop").await?;
/// let asked = &run.outcome::<Refund>().await?.paused().unwrap().questions[0];
/// let resume = run.thread().resume_run().answer(&asked.id, &asked.digest, Answer::approve("ana"));
/// assert_eq!(resume.label("from the inbox").segment().await?.number, 1);
/// run.result::<Refund>().await?;
///
/// let segments = Vec::from_iter(run.info().await?.segments());
/// assert_eq!(segments[0].status(), SegmentStatus::Paused);
/// assert_eq!(segments[0].questions(), [asked.id.clone()]);
/// assert_eq!(segments[1].status(), SegmentStatus::Done);
/// assert_eq!(segments[1].label(), "from the inbox");
/// assert!(!run.cancel_segment(1).await?, "it has ended");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Segment {
    /// Its run, as that was when it was read.
    pub run: RunInfo,
    /// Its place in the run, from 0.
    pub number: u32,
}

/// How a [`Segment`] stands or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SegmentStatus {
    /// Its run has not begun.
    Queued,
    /// It is under way, or waits for a time or a signal.
    Running,
    /// It ended in a pause for a person.
    Paused,
    /// It ended with its run.
    Done,
    /// It ended in an error, or its run was set aside.
    Failed,
    /// Its run was cancelled in it.
    Cancelled,
}

impl RunInfo {
    /// The segments that have begun or are queued, oldest first. A run keeps only its last 64.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = Segment> + use<> {
        let (run, numbers) = (self.clone(), self.segments.forgotten..=self.segments.segment());
        numbers.filter_map(move |number| run.segment(number))
    }

    /// The one of its [`segments`](Self::segments) with this number.
    pub fn segment(&self, number: u32) -> Option<Segment> {
        Some(Segment { run: self.clone(), number }).filter(Segment::exists)
    }

    /// Whether its last segment has ended in a stop, and no other has begun.
    pub fn is_stopped(&self) -> bool {
        self.segments.is_stopped()
    }

    /// The [label](crate::Submission::label) that it was submitted with, or `null`.
    pub fn label(&self) -> &Value {
        &self.segments.label
    }
}

impl Segment {
    pub(crate) fn encode_label(label: &impl Serialize) -> Result<Value, Error> {
        // The rows around it add levels, and must still be readable.
        let label = json::show(label).and_then(|label| json::encode(&label));
        let label = label.map_err(|why| Error::unstorable("the run's metadata", why))?;
        let limit = MAX_LABEL_BYTES >> 10;
        let too_large =
            || Error::Invalid(format!("a run's label, with its metadata, may have {limit} KiB"));
        (label.to_string().len() <= MAX_LABEL_BYTES).then_some(label).ok_or_else(too_large)
    }

    fn stop(&self, number: u32) -> Option<&SegmentStop> {
        self.run.segments.stops.get(number.checked_sub(self.run.segments.forgotten)? as usize)
    }

    fn stop_before(&self) -> Option<&SegmentStop> {
        self.stop(self.number.checked_sub(1)?)
    }

    fn stop_after(&self) -> Option<&SegmentStop> {
        self.stop(self.number)
    }

    fn exists(&self) -> bool {
        match self.number {
            0 => self.run.segments.forgotten == 0,
            _ => self.stop_before().is_some_and(|stop| stop.resumed_at.is_some()),
        }
    }

    /// How it stands. One that its run no longer keeps may count as cancelled.
    pub fn status(&self) -> SegmentStatus {
        match (self.stop_after(), self.run.status) {
            (Some(SegmentStop { failed: true, .. }), _) => SegmentStatus::Failed,
            (Some(_), _) => SegmentStatus::Paused,
            _ if !self.exists() => SegmentStatus::Cancelled,
            (_, RunStatus::Queued) => SegmentStatus::Queued,
            (_, RunStatus::Running | RunStatus::Paused) => SegmentStatus::Running,
            (_, RunStatus::Done) => SegmentStatus::Done,
            (_, RunStatus::Cancelled) => SegmentStatus::Cancelled,
            (_, RunStatus::Failed | RunStatus::SetAside) => SegmentStatus::Failed,
        }
    }

    /// Whether it is neither queued nor running.
    pub fn has_ended(&self) -> bool {
        !matches!(self.status(), SegmentStatus::Queued | SegmentStatus::Running)
    }

    /// Whether it is no longer part of the thread's state: a rollback has taken it out, or it is
    /// older than the segments that its run keeps.
    pub fn is_gone(&self) -> bool {
        !self.exists() || self.run.segments.rolled_back && self.stop_after().is_none()
    }

    /// What the request that began it was labelled with, or `null`.
    pub fn label(&self) -> &Value {
        self.stop_before().map_or(self.run.label(), |stop| &stop.label)
    }

    /// When it was submitted or resumed, in milliseconds since the Unix epoch.
    pub fn created_at(&self) -> u64 {
        self.stop_before().and_then(|stop| stop.resumed_at).unwrap_or(self.run.submitted_at)
    }

    /// When its status was last set.
    pub fn updated_at(&self) -> u64 {
        self.stop_after().map_or(self.run.updated_at, |stop| stop.at)
    }

    /// The steps that it had committed by then.
    pub fn steps(&self) -> Range<u64> {
        let first = self.stop_before().map_or(self.run.steps.start, |stop| stop.step);
        first..self.stopped_in().unwrap_or(self.run.steps.end)
    }

    /// The step that was open when it ended in a stop, if it did.
    pub fn stopped_in(&self) -> Option<u64> {
        self.stop_after().map(|stop| stop.step)
    }

    /// The ids of the questions that it paused for, which may have been answered since.
    pub fn questions(&self) -> &[String] {
        self.stop_after().map_or(&[], |stop| &stop.questions)
    }

    /// Why it failed, unless its run has been resumed since. The thread's history then has the reason.
    pub fn error(&self) -> Option<&Error> {
        let is_last = self.stop_after().is_none_or(|stop| stop.resumed_at.is_none());
        self.run.error.as_ref().filter(|_| is_last && self.status() == SegmentStatus::Failed)
    }
}
