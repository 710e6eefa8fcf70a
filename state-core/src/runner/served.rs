//! What `state-server` needs of the runner beyond its public API.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use super::handle::RunHandle;
use super::queue::Submission;
use super::resumption::Resumption;
pub use super::worker::for_one_person;
use crate::error::Error;
use crate::exec::event::Event;
pub use crate::frame::is_unreadable;
pub use crate::graph::{edit_for, migrated_view};
pub use crate::journal::extra_row::{ExtraRow, Filed, ORIGIN, Origin, listed};
pub use crate::journal::inside::open_call;
use crate::journal::row_keys as keys;
use crate::journal::run_rows::RunRows;
pub use crate::journal::tenant::{prefix_in, prefix_of};
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{Part, Question, Uncommitted};
use crate::run::{Needs, RunInfo, Schedule};
pub use crate::run::{ScheduleNote, SegmentStop, Segments, Start};
use crate::store::contract::QuestionQuery;
use crate::store::rows::Row;
use crate::wiring::description::Description;

/// The time by the threads' clock, in milliseconds since the Unix epoch.
pub fn now(threads: &Threads) -> u64 {
    threads.clock_and_rng.now()
}

pub fn shaped(submission: Submission, start: Start, segments: Segments) -> Submission {
    submission.with(|submit| (submit.request.start, submit.run.segments) = (start, segments))
}

pub fn is_over(run: &RunInfo) -> bool {
    run.is_over
}

/// The run that has this request key.
pub async fn keyed_run(journal: &Journal, key: &str) -> Result<Option<RunInfo>, Error> {
    let needs = Needs { key: Some(key), ..Needs::default() };
    Ok(RunRows::read(journal, &needs).await?.runs.named.map(RunInfo::from))
}

/// Cancels the run, and takes its last segment out of the state.
pub async fn roll_back(run: &RunHandle) -> Result<(), Error> {
    run.request_cancel(true).await
}

/// Yields the run's id, and the number of the segment that acts on the answers. A segment that this begins
/// gets the label. `request` is the digest of all that must be the same when the key comes again.
/// It fails with `Busy` if the run and segment are not those `expected`.
pub async fn resume(
    mut resumption: Resumption,
    label: Value,
    request: Option<String>,
    expected: Option<(u64, u32)>,
) -> Result<(u64, u32), Error> {
    let resume = &mut resumption.resume;
    (resume.label, resume.fingerprint, resume.expected) = (label, request, expected);
    resumption.store().await
}

/// [`Submission::every`], by name, pattern and zone. It fails with `LeaseLost` if the schedule has changed.
#[cfg(feature = "cron")]
pub async fn every(
    submission: Submission,
    times: [&str; 3],
    note: ScheduleNote,
) -> Result<Schedule, Error> {
    submission.store_schedule(times, note).await
}

pub fn note_of(schedule: &Schedule) -> &Value {
    &schedule.note
}

pub async fn delete_if_spent(journal: &Journal, until: u64) -> Result<(), Error> {
    journal.delete_if_spent(until).await
}

pub async fn has_unused_approval(journal: &Journal) -> Result<bool, Error> {
    journal.has_unused_approval().await
}

pub async fn resumed_under(
    journal: &Journal,
    key: &str,
) -> Result<Option<(RunInfo, u32, Option<String>)>, Error> {
    let runs =
        RunRows::read(journal, &Needs { receipt: Some(key), ..Needs::default() }).await?.runs;
    Ok(runs.resumed().map(|(by, run)| (run.clone().into(), by.segment, by.fingerprint.clone())))
}

pub async fn question(journal: &Journal, id: &str) -> Result<Option<Question>, Error> {
    let id = id.replace('\0', " ");
    Ok(journal.shown_questions(QuestionQuery::One(journal.id(), &id)).await?.pop())
}

pub async fn pending(journal: &Journal) -> Result<Vec<Question>, Error> {
    let mut open = journal.shown_questions(QuestionQuery::Open(journal.id())).await?;
    open.retain(Question::is_pending);
    Ok(open)
}

/// As [`Threads::pending`], from after a thread's id and a question's.
pub async fn pending_after(
    threads: &Threads,
    after: (String, String),
    limit: usize,
) -> Result<Vec<Question>, Error> {
    threads.pending_after(after, limit).await
}

/// The writes that tasks of the open step have returned, as those of a conflict.
pub async fn saved_writes(journal: &Journal) -> Result<Vec<Uncommitted>, Error> {
    let tasks = journal.image(None).await?.plan.tasks;
    Ok(journal.open_step("", &[Part::Results]).await?.saved_writes(&tasks))
}

pub async fn description(journal: &Journal, digest: &str) -> Result<Description, Error> {
    Description::load(journal.store()?, digest).await
}

/// Resolves when the thread's runs or events may have changed since this call. It can miss a change
/// that another process makes.
pub fn next_change(journal: &Journal) -> Result<impl Future<Output = ()> + use<>, Error> {
    Ok(journal.threads.store.bell().next_ring(&keys::thread_topic(journal.id())))
}

/// Whether events of these steps have expired. One empty row stands for all that came before it.
pub async fn has_lost_events(journal: &Journal, steps: Range<u64>) -> Result<bool, Error> {
    if steps.is_empty() {
        return Ok(false);
    }
    let first =
        journal.rows(keys::events_of(steps.start)..keys::under(keys::EVENTS).end, 1).await?;
    Ok(first.iter().any(|chunk| chunk.list.is_none()))
}

/// Events that tasks sent in one step, each with the number of its segment.
pub struct Chunk {
    pub step: u64,
    pub number: u32,
    pub events: Vec<(u32, Event)>,
}

/// Up to `limit` chunks of these steps, from this number in the first. One that has expired is empty.
pub async fn chunks(
    journal: &Journal,
    steps: Range<u64>,
    first: u32,
    limit: usize,
) -> Result<Vec<Chunk>, Error> {
    let range = format!("{}{first:010}", keys::events_of(steps.start))..keys::events_of(steps.end);
    let read = |row: &Row| {
        let (step, number) = super::events::place_of(row);
        let events = row.value::<Option<Vec<Value>>>()?.into_iter().flatten().map(|event| {
            let segment = u32::deserialize(&event["leg"]).unwrap_or(0);
            let what = format_args!("an event of thread {:?}", journal.id());
            Ok((segment, serde_json::from_value(event).map_err(|why| Error::damaged(what, why))?))
        });
        Ok(Chunk { step, number, events: events.collect::<Result<_, Error>>()? })
    };
    journal.rows(range, limit).await?.iter().map(read).collect()
}
