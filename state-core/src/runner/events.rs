//! Reads a run's events from any position.
//!
//! Each step has the chunks that were stored while it was open, and then the events of its commit,
//! which are made from its record. No chunk is added to a step after that record.

use std::fmt;
use std::pin::Pin;
use std::str::FromStr;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};

use crate::error::Error;
use crate::exec::event::{Event, EventKind};
use crate::journal::history::Entry;
use crate::journal::record::StepKind;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::run::{RunInfo, RunStatus};
use crate::store::rows::Row;

/// How many chunks, and how many steps, are read at once.
const PAGE: usize = 32;

/// Stands for the chunk of a step's commit, and for the index that follows a run's last event.
const LAST: u32 = u32::MAX;

/// A place in a run's events. Its text, such as `4.2.17`, is the same in every process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    step: u64,
    chunk: u32,
    /// How many events of that chunk lie before it.
    index: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.step, self.chunk, self.index)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [step, chunk, index] = Vec::from_iter(text.trim().split('.'))[..] else {
                return None;
            };
            Some(Self {
                step: step.parse().ok()?,
                chunk: chunk.parse().ok()?,
                index: index.parse().ok()?,
            })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a position, which reads as in `4.2.17`"))
        })
    }
}

type Item = Result<(Position, Event), Error>;

/// A submitted run's events, each with the position after it. It is a `Stream`.
///
/// It goes on through pauses, and its last event is `Done` or `Stopped`. Reading it, or not, has no
/// effect on the run. See [`RunHandle::events`](crate::RunHandle::events).
///
/// [`RunHandle`](crate::RunHandle) has an example.
#[must_use = "events are read only when they are asked for"]
pub struct RunEvents(BoxStream<'static, Item>);

impl fmt::Debug for RunEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RunEvents")
    }
}

impl RunEvents {
    pub(super) fn new(journal: Journal, run: u64, at: Position) -> Self {
        let pages = stream::try_unfold(Some((journal, at)), move |reader| async move {
            let Some((journal, at)) = reader else { return Ok(None) };
            let page = journal.watch(|| Page::read(&journal, run, at)).await?;
            let events = stream::iter(page.events.into_iter().map(Ok));
            Ok(Some((events, (!page.is_last).then_some((journal, page.at)))))
        });
        Self(pages.try_flatten().fuse().boxed())
    }

    /// The next event, or `None` after the last. After an error, rejoin from the last position.
    pub async fn next(&mut self) -> Option<Result<(Position, Event), Error>> {
        self.0.next().await
    }
}

impl Stream for RunEvents {
    type Item = Result<(Position, Event), Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

struct Page {
    at: Position,
    events: Vec<(Position, Event)>,
    is_last: bool,
}

/// The step and the number in a chunk's key.
pub(super) fn place_of(chunk: &Row) -> (u64, u32) {
    let mut parts = chunk.key.split('/').skip(1);
    let step = parts.next().and_then(|step| step.parse().ok());
    (step.unwrap_or(0), parts.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

impl Page {
    /// `None` if there is nothing new.
    async fn read(journal: &Journal, id: u64, from: Position) -> Result<Option<Self>, Error> {
        // In this order: steps that were there before the run was over are the run's own, and
        // their chunks are complete.
        let thread = journal.store()?.thread(journal.id()).await.map_err(Error::store)?;
        let run = journal.run_info(id).await?;
        let mut page = Self { at: from, events: Vec::new(), is_last: false };
        let end = thread.filter(|_| !run.is_over).map_or(0, |thread| thread.steps.end);
        let is_complete =
            !run.has_begun() || page.add_steps(journal, &run, end.max(run.steps.end)).await?;
        let last = match run.status {
            RunStatus::Done => Some(EventKind::Done),
            _ => run.failure().map(EventKind::stopped),
        };
        if let Some(last) = last.filter(|_| is_complete) {
            page.is_last = true;
            if page.at.index != LAST {
                let event =
                    Event::of_thread(run.steps.end.saturating_sub(run.is_over.into()), last);
                page.events.push((Position { index: LAST, ..page.at }, event));
            }
        }
        Ok((page.is_last || page.at != from).then_some(page))
    }

    /// Says whether it came to the end of what there is. The steps before `end` are committed.
    async fn add_steps(
        &mut self,
        journal: &Journal,
        run: &RunInfo,
        end: u64,
    ) -> Result<bool, Error> {
        if self.at.step < run.steps.start {
            self.at = Position { step: run.steps.start, ..Position::default() };
        }
        let first = format!("{}{:010}", keys::events_of(self.at.step), self.at.chunk);
        let beyond = keys::events_of(end.saturating_add((!run.is_over).into()));
        let mut chunks = journal.rows(first.clone()..keys::under(keys::EVENTS).end, PAGE).await?;
        // A chunk that has expired stands for all before it.
        let expired = chunks.first().filter(|chunk| chunk.list.is_none()).map(place_of);
        chunks.retain(|chunk| chunk.key < beyond);
        let read_to =
            chunks.last().filter(|_| chunks.len() == PAGE).map_or(end, |last| place_of(last).0);
        let committed = read_to.saturating_sub(self.at.step).min(PAGE as u64) as usize;
        let entries = if committed == 0 {
            Vec::new()
        } else {
            journal.history(self.at.step, committed).await?
        };
        let (mut entries, open) = (entries.into_iter().peekable(), self.at.step + committed as u64);
        for step in self.at.step..=open {
            let entry = entries.next_if(|entry| entry.step == step && step < open);
            let had_tasks = entry.as_ref().is_some_and(|entry| entry.kind == StepKind::Step);
            let is_pruned = step < open && entry.is_none();
            let is_expired =
                had_tasks && self.at.chunk != LAST && expired.is_some_and(|(last, _)| last > step);
            if is_pruned || is_expired {
                self.tell_missed(Position { step, chunk: LAST, index: 0 });
            }
            chunks
                .iter()
                .filter(|chunk| place_of(chunk).0 == step)
                .try_for_each(|chunk| self.add_chunk(chunk))?;
            if step < open {
                let is_own = |entry: &Entry| {
                    step == run.steps.start || matches!(entry.kind, StepKind::Step | StepKind::Edit)
                };
                entry.filter(is_own).into_iter().for_each(|entry| self.add_commit(entry));
                self.at = Position { step: step + 1, ..Position::default() };
            }
        }
        Ok(open >= end && chunks.len() < PAGE)
    }

    fn tell_missed(&mut self, up_to: Position) {
        if self.at != up_to {
            self.at = up_to;
            self.events.push((up_to, Event::of_thread(up_to.step, EventKind::Missed)));
        }
    }

    fn add_chunk(&mut self, row: &Row) -> Result<(), Error> {
        let (step, chunk) = place_of(row);
        let next = Position { step, chunk: chunk.saturating_add(1), index: 0 };
        match row.value::<Option<Vec<Event>>>()? {
            Some(events) => self.add(chunk, events, next),
            None => self.tell_missed(next),
        }
        Ok(())
    }

    fn add_commit(&mut self, Entry { step, effects, routes, next, .. }: Entry) {
        let events =
            EventKind::of_commit(effects, routes, next).map(|kind| Event::of_thread(step, kind));
        self.add(LAST, events.collect(), Position { step: step + 1, ..Position::default() });
    }

    /// Adds the events of a chunk that the reader has not had. `next` follows the last of them.
    fn add(&mut self, chunk: u32, events: Vec<Event>, next: Position) {
        let (at, count) = (self.at, events.len());
        let had = if at.chunk == chunk && at.index != LAST { at.index as usize } else { 0 };
        for (index, event) in (1..).zip(events).skip(had) {
            let position =
                if index as usize == count { next } else { Position { chunk, index, ..at } };
            self.events.push((position, event));
        }
        self.at = next;
    }
}
