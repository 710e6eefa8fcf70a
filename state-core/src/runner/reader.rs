//! The one reader of a run's events, from any position.
//!
//! Each step has the chunks that were stored while it was open, and then its commit, which is read
//! from its record. No chunk is added to a step after that record.

use std::fmt;
use std::ops::Range;
use std::pin::pin;
use std::str::FromStr;

use futures_util::future::{Either, select};

use serde::Deserialize;
use serde_json::Value;

use crate::error::Error;
use crate::exec::event::{Event, EventKind};
use crate::journal::history::Entry;
use crate::journal::record::StepKind;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::journal::watch::Watch;
use crate::run::RunInfo;
use crate::store::rows::Row;

/// How many chunks, and how many steps, are read at once.
const PAGE: usize = 32;

/// Stands for the chunk of a step's commit, and for the index that follows a run's last event.
pub(super) const LAST: u32 = u32::MAX;

/// A place in a run's events. Its text, such as `4.2.17`, is the same in every process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub(super) step: u64,
    pub(super) chunk: u32,
    /// How many events of that chunk lie before it.
    pub(super) index: u32,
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

/// Reads a run's events a page at a time. It is for a server, which needs
/// whole commits and wants to know when it has caught up. Others use [`RunEvents`](crate::RunEvents).
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{Logged, Queue, Worker};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let threads = Threads::in_memory();
/// # tokio::spawn(Worker::new(&threads).graph("refunds", refunds()).run(std::future::pending()));
/// let run = Queue::<Refund>::new(&threads, "refunds").submit("order-7", refund::Cents(5)).await?;
/// let mut reader = run.reader(None).of_segment(0);
/// let mut steps = Vec::new();
/// loop {
///     let page = reader.next().await?;
///     for (_, logged) in page.items {
///         if let Logged::Commit(entry) = logged {
///             steps.push(entry.step);
///         }
///     }
///     if page.is_caught_up && page.run.is_over() {
///         break;
///     }
/// }
/// assert_eq!(steps, [0, 1, 2]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct EventReader {
    journal: Journal,
    run: u64,
    segment: Option<u32>,
    pub(super) at: Position,
    watch: Watch,
    /// The run, if the last page had all that was stored.
    caught_up_with: Option<RunInfo>,
}

/// What an [`EventReader`] has read in one go.
#[derive(Debug)]
#[non_exhaustive]
pub struct EventPage {
    /// The run, as it was just before.
    pub run: RunInfo,
    /// Each with the position after it.
    pub items: Vec<(Position, Logged)>,
    /// Whether nothing more was stored by then.
    pub is_caught_up: bool,
    /// Otherwise it has only what the nodes of this process have emitted since the last page.
    pub is_from_store: bool,
}

/// One item of an [`EventPage`].
#[derive(Debug)]
pub enum Logged {
    /// An event from before a commit. It is [`Missed`](EventKind::Missed) in the place of any that
    /// have expired or that a crash may have taken, and of steps that were pruned.
    Event {
        /// The thread's step that was open. In a subgraph, the event has another.
        step: u64,
        /// The event.
        event: Box<Event>,
    },
    /// A step of the history.
    Commit(Box<Entry>),
}

fn place_of(chunk: &Row) -> (u64, u32) {
    keys::chunk_in(&chunk.key)
}

impl EventReader {
    pub(super) fn new(journal: &Journal, run: u64, at: Position) -> Self {
        Self {
            journal: journal.clone(),
            run,
            segment: None,
            at,
            watch: journal.watch(),
            caught_up_with: None,
        }
    }

    /// Reads only the [segment](crate::Segment) with this number. Until the run has that, pages are empty.
    #[must_use]
    pub fn of_segment(self, number: u32) -> Self {
        Self { segment: Some(number), ..self }
    }

    /// The next page, which may be empty. Once it has caught up, it waits for news first. Of a run
    /// in this process, it gets what nodes emit before that is stored.
    ///
    /// After an error, the next call reads the same again.
    pub async fn next(&mut self) -> Result<EventPage, Error> {
        if let Some(run) = self.caught_up_with.clone() {
            loop {
                let emitted =
                    self.journal.threads.store.bell().next_ring(&self.journal.tail_topic());
                let items = self.read_tail()?;
                if !items.is_empty() {
                    return Ok(EventPage { run, items, is_caught_up: true, is_from_store: false });
                }
                let stored = self.watch.news_of(&run);
                if let Either::Left(_) = select(pin!(stored), pin!(emitted)).await {
                    break;
                }
            }
        }
        self.caught_up_with = None;
        let page = self.read_store().await?;
        self.caught_up_with = page.is_caught_up.then(|| page.run.clone());
        Ok(page)
    }

    fn read_tail(&mut self) -> Result<Vec<(Position, Logged)>, Error> {
        let (Position { step, chunk, index }, mut events) = (self.at, Vec::new());
        let Some(tail) = self.journal.tail_of(self.run) else { return Ok(Vec::new()) };
        tail.read((step, chunk), index, |chunk, index, event| {
            events.push((Position { step, chunk, index }, event.clone()));
        });
        let mut page = Page { at: self.at, segment: self.segment, items: Vec::new() };
        for (position, event) in events {
            page.add_event(self.journal.id(), step, position, event)?;
        }
        self.at = page.at;
        Ok(page.items)
    }

    async fn read_store(&mut self) -> Result<EventPage, Error> {
        // In this order: steps that were there before the run was over are the run's own, and
        // their chunks are complete.
        let thread = self.journal.store()?.thread(self.journal.id()).await.map_err(Error::store)?;
        let run = self.journal.run_info(self.run).await?;
        let (mut steps, has_ended, has_open_step) = match self.segment {
            Some(number) => {
                let Some(part) = run.segment(number) else {
                    let items = Vec::new();
                    return Ok(EventPage { run, items, is_caught_up: true, is_from_store: true });
                };
                (part.steps(), part.has_ended(), !part.has_ended() || part.stopped_in().is_some())
            }
            None => (run.steps.clone(), run.is_over, !run.is_over),
        };
        if !has_ended {
            steps.end = steps.end.max(thread.map_or(0, |thread| thread.steps.end));
        }
        let mut page = Page { at: self.at, segment: self.segment, items: Vec::new() };
        let is_caught_up =
            !run.has_begun() || page.add_steps(&self.journal, steps, has_open_step).await?;
        self.at = page.at;
        Ok(EventPage { run, items: page.items, is_caught_up, is_from_store: true })
    }
}

struct Page {
    at: Position,
    segment: Option<u32>,
    items: Vec<(Position, Logged)>,
}

impl Page {
    /// Says whether it came to the end of what there is. `steps` are committed.
    async fn add_steps(
        &mut self,
        journal: &Journal,
        Range { start, end }: Range<u64>,
        has_open_step: bool,
    ) -> Result<bool, Error> {
        if self.at.step < start {
            self.at = Position { step: start, ..Position::default() };
        }
        let first = keys::chunk(self.at.step, self.at.chunk);
        let beyond = keys::events_of(end.saturating_add(has_open_step.into()));
        let mut chunks = journal.rows(first..keys::under(keys::EVENTS).end, PAGE).await?;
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
            // A segment that stopped in this step had tasks in it, whatever became of the step.
            let had_tasks = entry.as_ref().is_some_and(|entry| entry.kind == StepKind::Step)
                || step == end && has_open_step;
            let is_pruned = step < open && entry.is_none();
            let is_expired =
                had_tasks && self.at.chunk != LAST && expired.is_some_and(|(last, _)| last > step);
            if is_pruned || is_expired {
                self.add_missed(Position { step, chunk: LAST, index: 0 });
            }
            for chunk in chunks.iter().filter(|chunk| place_of(chunk).0 == step) {
                self.add_chunk(chunk)?;
            }
            if step < open {
                self.at = Position { step: step + 1, ..Position::default() };
                self.items.extend(entry.map(|entry| (self.at, Logged::Commit(entry.into()))));
            }
        }
        Ok(open >= end && chunks.len() < PAGE)
    }

    fn add_missed(&mut self, up_to: Position) {
        if self.at != up_to {
            let (step, event) = (up_to.step, Event::of_thread(up_to.step, EventKind::Missed));
            self.at = up_to;
            self.items.push((up_to, Logged::Event { step, event: event.into() }));
        }
    }

    /// Adds those of its events that the reader has not had.
    fn add_chunk(&mut self, row: &Row) -> Result<(), Error> {
        let (step, chunk) = place_of(row);
        let next = Position { step, chunk: chunk.saturating_add(1), index: 0 };
        let Some(events) = row.value::<Option<Vec<Value>>>()? else {
            self.add_missed(next);
            return Ok(());
        };
        // An event has the position that it had before it was stored, when nobody knew which would be
        // the chunk's last. A pause is known to be, and a reader who stops there needs the chunk no more.
        let ends_in_pause = events.last().is_some_and(|last| last["type"] == "paused");
        let last =
            if ends_in_pause { next } else { Position { step, chunk, index: events.len() as u32 } };
        for (position, event) in self.at.through(chunk, events, last) {
            self.add_event(&row.thread, step, position, event)?;
        }
        self.at = next;
        Ok(())
    }

    fn add_event(
        &mut self,
        thread: &str,
        step: u64,
        position: Position,
        event: Value,
    ) -> Result<(), Error> {
        let segment = u32::deserialize(&event["leg"]).unwrap_or(0);
        if self.segment.is_none_or(|wanted| wanted == segment) {
            let what = format_args!("an event of thread {thread:?}");
            let event = serde_json::from_value(event).map_err(|why| Error::damaged(what, why))?;
            self.items.push((position, Logged::Event { step, event }));
        }
        self.at = position;
        Ok(())
    }
}

impl Position {
    /// The items of a chunk of its step that lie after it, each with the position after that item.
    /// `next` follows the last of them.
    pub(super) fn through<T>(
        self,
        chunk: u32,
        items: Vec<T>,
        next: Self,
    ) -> impl Iterator<Item = (Self, T)> {
        let had = if self.chunk == chunk && self.index != LAST { self.index as usize } else { 0 };
        let count = items.len();
        (1..).zip(items).skip(had).map(move |(index, item)| {
            (if index as usize == count { next } else { Self { chunk, index, ..self } }, item)
        })
    }
}
