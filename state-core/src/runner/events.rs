//! A run's events as one stream, which waits for more.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::reader::{EventPage, EventReader, LAST, Logged, Position};
use crate::error::Error;
use crate::exec::event::{Event, EventKind};
use crate::journal::history::Entry;
use crate::journal::record::StepKind;
use crate::run::RunStatus;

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
    pub(super) fn new(reader: EventReader) -> Self {
        let pages = stream::try_unfold(Some(reader), |reader| async move {
            let Some(mut reader) = reader else { return Ok(None) };
            let from = reader.at;
            let page = reader.next().await?;
            let last = last_event(&page);
            let (mut events, is_last) = (events_of(page, from), last.is_some());
            let end = Position { index: LAST, ..reader.at };
            events.extend(last.filter(|_| reader.at != end).map(|last| (end, last)));
            Ok(Some((stream::iter(events.into_iter().map(Ok)), (!is_last).then_some(reader))))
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

fn last_event(EventPage { run, is_caught_up, .. }: &EventPage) -> Option<Event> {
    let last = match run.status {
        _ if !is_caught_up => return None,
        RunStatus::Done => EventKind::Done,
        _ => EventKind::stopped(run.failure()?),
    };
    Some(Event::of_thread(run.steps.end.saturating_sub(run.is_over.into()), last))
}

/// Spells out each commit as its events. The page was read from the position `from`.
fn events_of(page: EventPage, from: Position) -> Vec<(Position, Event)> {
    let mut events = Vec::new();
    for (after, logged) in page.items {
        match logged {
            Logged::Event { event, .. } => events.push((after, *event)),
            Logged::Commit(entry) => {
                let Entry { step, kind, effects, routes, next, .. } = *entry;
                if step == page.run.steps.start || matches!(kind, StepKind::Step | StepKind::Edit) {
                    let own = EventKind::of_commit(effects, routes, next);
                    let own = own.map(|kind| Event::of_thread(step, kind)).collect();
                    let at = if from.step == step {
                        from
                    } else {
                        Position { step, chunk: 0, index: 0 }
                    };
                    events.extend(at.through(LAST, own, after));
                }
            }
        }
    }
    events
}
