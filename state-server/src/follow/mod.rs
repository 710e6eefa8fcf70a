//! Follows a segment from its start, in any process, from what the store has.
//!
//! Each event comes with a *mark*: a number that depends only on its step and its part of that
//! step. Frames are numbered upwards from there, so a client that rejoins finds the same numbers.

mod drafts;
mod event;
mod subgraphs;
mod watcher;

use std::collections::VecDeque;
use std::sync::Arc;

use state_core::{
    Author, Change, Effect, Entry, Error, Event, EventKind, EventReader, Logged, Segment, StepKind,
};

use crate::field_filter::FieldFilter;
use crate::files::Files;
use crate::ids::Point;
use crate::messages;
use crate::request::Object;
use crate::segment::Ending;
use drafts::{Delta, Drafts};
pub use event::{SegmentEvent, Source, Values};
use subgraphs::Subgraphs;
pub use subgraphs::{namespace, replay, task_id};
pub use watcher::Watcher;

/// The parts of a step, as the low 22 bits of a mark.
const START: u64 = 0;
const TASKS: u64 = 16;
const COMMIT: u64 = 3 << 20;
const END: u64 = COMMIT + (1 << 19);

/// The step of the frame with this number.
pub fn step_of(number: u64) -> u64 {
    (number >> 28).saturating_sub(1)
}

/// What has been read from the store, and not yet turned into events.
enum Stored {
    Start,
    Logged(Logged),
    CaughtUp,
    End(Ending),
}

pub struct Follower {
    watcher: Watcher,
    pub files: Files,
    /// For what has been read so far.
    filter: Arc<FieldFilter>,
    /// The first step whose state is read.
    pub values_from: u64,
    wants_subgraphs: bool,
    reader: EventReader,
    /// How many earlier segments stopped in the step that this one began with.
    place: u64,
    has_started: bool,
    /// The thread after a step.
    state: Option<(u64, Arc<Object>)>,
    unread: VecDeque<Stored>,
    ready: VecDeque<(u64, SegmentEvent)>,
    drafts: Drafts,
    subgraphs: Subgraphs,
    has_caught_up: bool,
    has_ended: bool,
}

impl Follower {
    /// Without `wants_values`, the thread's state is not read, and only subgraphs have values.
    pub fn new(watcher: Watcher, wants_values: bool, wants_subgraphs: bool) -> Self {
        let (journal, segment) = (&watcher.journal, &watcher.segment);
        let earlier = segment.run.segments().filter(|other| other.number < segment.number);
        let place =
            earlier.filter(|other| other.stopped_in() == Some(segment.steps().start)).count();
        Self {
            reader: journal.run_handle(segment.run.id).reader(None).of_segment(segment.number),
            place: place as u64,
            files: Files::new(&watcher.caller.app, journal),
            watcher,
            filter: Arc::default(),
            values_from: if wants_values { 0 } else { u64::MAX },
            wants_subgraphs,
            has_started: false,
            state: None,
            unread: VecDeque::new(),
            ready: VecDeque::new(),
            drafts: Drafts::default(),
            subgraphs: Subgraphs::default(),
            has_caught_up: false,
            has_ended: false,
        }
    }

    pub fn segment(&self) -> &Segment {
        &self.watcher.segment
    }

    /// Tells nothing more, after an error that trying again would not mend.
    pub fn give_up(&mut self) {
        (self.unread, self.ready, self.has_ended) = (VecDeque::new(), VecDeque::new(), true);
    }

    /// The next event with its mark, or `None` after the segment's end.
    pub async fn next(&mut self) -> Result<Option<(u64, SegmentEvent)>, Error> {
        loop {
            if let Some(next) = self.ready.pop_front() {
                return Ok(Some(next));
            } else if let Some(stored) = self.unread.pop_front() {
                self.tell(stored).await?;
            } else if self.has_ended {
                return Ok(None);
            } else {
                self.read().await?;
            }
        }
    }

    /// Reads a page, or waits if there is nothing new.
    async fn read(&mut self) -> Result<(), Error> {
        let page = self.reader.next().await?;
        let ending = self.watcher.look_at(page.run).await?;
        if !self.has_started && (!self.segment().run.steps.is_empty() || ending.is_some()) {
            self.has_started = true;
            self.unread.push_back(Stored::Start);
        }
        self.unread.extend(page.items.into_iter().map(|(_, logged)| Stored::Logged(logged)));
        if page.is_from_store && (!self.unread.is_empty() || ending.is_some()) {
            self.filter = self.watcher.filter().await?;
        }
        if !page.is_caught_up {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_caught_up, true) {
            self.unread.push_back(Stored::CaughtUp);
        }
        self.has_ended = ending.is_some();
        self.unread.extend(ending.map(Stored::End));
        Ok(())
    }

    fn mark(&self, step: u64, part: u64) -> u64 {
        let place = if step == self.segment().steps().start { self.place.min(63) } else { 0 };
        match self.segment().run.steps.is_empty() {
            true => 0,
            false => (step + 1) << 28 | place << 22 | part,
        }
    }

    async fn tell(&mut self, stored: Stored) -> Result<(), Error> {
        let steps = self.segment().steps();
        match stored {
            Stored::Start => {
                self.ready.push_back((self.mark(steps.start, START), SegmentEvent::Began));
                if self.segment().number > 0
                    && let Some(values) = self.values_after(steps.start - 1).await?
                {
                    self.ready
                        .push_back((0, SegmentEvent::Values { namespace: Vec::new(), values }));
                    for entry in self.watcher.journal.history(steps.start - 1, 1).await? {
                        self.tell_planned(0, steps.start, &[], &entry);
                    }
                }
            }
            Stored::Logged(Logged::Event { step, event }) => {
                if event.callers.is_empty()
                    || self.wants_subgraphs && self.filter.shows_inside(&event.callers)
                {
                    self.tell_event(step, *event).await?
                }
            }
            Stored::Logged(Logged::Commit(entry)) => self.tell_commit(&entry).await?,
            Stored::CaughtUp => self.ready.push_back((0, SegmentEvent::CaughtUp)),
            Stored::End(ending) => {
                let last = steps.end.saturating_sub(1);
                let mark = self.mark(self.segment().stopped_in().unwrap_or(last), END);
                let values = if steps.end > 0 { self.values_after(last).await? } else { None };
                let values = values.unwrap_or_else(|| Values::unread(self.filter.clone()));
                let ending = ending.screened(&self.filter, &self.watcher.caller);
                self.ready.push_back((mark, SegmentEvent::Ended { ending, values }));
            }
        }
        Ok(())
    }

    async fn tell_event(&mut self, step: u64, event: Event) -> Result<(), Error> {
        let (journal, mark) = (&self.watcher.journal, self.mark(step, TASKS));
        match event.kind {
            EventKind::Custom { task, value, attempt_id, .. }
                if self.filter.shows_task(&event.callers, &task) =>
            {
                let source = Source {
                    namespace: namespace(journal, step, &event.callers),
                    task,
                    step: event.step,
                };
                let told = match Delta::of(&value) {
                    Some(delta) => self.drafts.add(source, attempt_id, delta),
                    None => Some(SegmentEvent::Custom { source, value }),
                };
                self.ready.extend(told.map(|event| (mark, event)));
            }
            EventKind::Missed => self.ready.push_back((0, SegmentEvent::Missed { step })),
            EventKind::StepCommitted { .. } => {
                let namespace = namespace(journal, step, &event.callers);
                if let Some((entry, values)) =
                    self.subgraphs.committed(journal, step, &event, &self.filter.revealed).await?
                {
                    self.tell_writes(mark, step, &event.callers, &entry, &values.filter);
                    self.ready.push_back((mark, SegmentEvent::Values { namespace, values }));
                    self.tell_planned(mark, step, &event.callers, &entry);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn tell_commit(&mut self, entry: &Entry) -> Result<(), Error> {
        let Entry { step, kind, .. } = *entry;
        match &mut self.state {
            Some((at, state)) if *at + 1 == step => {
                replay(Arc::make_mut(state), entry)?;
                *at = step;
            }
            _ => {}
        }
        if kind == StepKind::Migration || kind == StepKind::Abandon && !entry.is_rollback() {
            return Ok(());
        }
        let mark = self.mark(step, COMMIT);
        self.tell_writes(mark, step, &[], entry, &self.filter.clone());
        self.ready.push_back((
            mark,
            SegmentEvent::Checkpoint { step, parent: Point::before(entry), kind },
        ));
        let values = self.values_after(step).await?;
        self.ready.extend(
            values.map(|values| (mark, SegmentEvent::Values { namespace: Vec::new(), values })),
        );
        self.tell_planned(mark, step + 1, &[], entry);
        Ok(())
    }

    /// A task's source and id. It runs in this step of the thread, and in `own_step` of its own graph.
    fn identify(
        &self,
        step: u64,
        callers: &[Author],
        task: &Author,
        own_step: u64,
    ) -> (Source, String) {
        let (journal, path) =
            (&self.watcher.journal, [callers, std::slice::from_ref(task)].concat());
        (
            Source {
                namespace: namespace(journal, step, callers),
                task: task.clone(),
                step: own_step,
            },
            task_id(journal, step, &path),
        )
    }

    fn tell_planned(&mut self, mark: u64, step: u64, callers: &[Author], entry: &Entry) {
        for task in &entry.next {
            let (source, id) = self.identify(step, callers, task, entry.step + 1);
            self.ready.push_back((mark, SegmentEvent::Planned { source, id }));
        }
    }

    fn tell_writes(
        &mut self,
        mark: u64,
        step: u64,
        callers: &[Author],
        entry: &Entry,
        filter: &FieldFilter,
    ) {
        let mut by_task = std::collections::HashMap::<_, Vec<&Effect>>::new();
        entry.effects.iter().for_each(|effect| by_task.entry(&effect.by).or_default().push(effect));
        for task in entry.tasks.iter().filter(|_| entry.kind == StepKind::Step) {
            let (source, id) = self.identify(step, callers, task, entry.step);
            let effects = by_task.remove(task).unwrap_or_default();
            for effect in effects.iter().filter(|effect| filter.is_conversation(&effect.field)) {
                if let Change::Append(item) | Change::Replace(_, item) = &effect.change
                    && let Some(message) = messages::stored(item)
                {
                    let told = self.drafts.commit(
                        source.clone(),
                        message,
                        matches!(effect.change, Change::Replace(..)),
                    );
                    self.ready.extend(told.map(|event| (mark, event)));
                }
            }
            self.ready.push_back((
                mark,
                SegmentEvent::Update { source, id, writes: filter.update(effects) },
            ));
        }
    }

    /// `None` if the step was pruned.
    async fn values_after(&mut self, step: u64) -> Result<Option<Values>, Error> {
        let filter = self.filter.clone();
        if step < self.values_from {
            return Ok(Some(Values::unread(filter)));
        }
        if self.state.as_ref().is_none_or(|(at, _)| *at != step) {
            let Some((state, is_migrated)) = self.watcher.state_at(Some(step)).await? else {
                return Ok(None);
            };
            // The next step's writes may be in the old code's terms, and cannot be replayed on this.
            if is_migrated {
                self.state = None;
                return Ok(Some(Values::new(state.into(), filter)));
            }
            self.state = Some((step, state.into()));
        }
        Ok(self.state.as_ref().map(|(_, state)| Values::new(state.clone(), filter)))
    }
}
