//! A run as a stream of events.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use tokio::task::coop::consume_budget;

use super::run::Run;
use super::thread_call::ThreadCall;
use crate::error::Error;
use crate::exec::event::{Event, EventKind};
use crate::exec::outlet::{Interest, Outlet};
use crate::open_step::Pause;
use crate::schema::stored::{Codec, Stored};
use crate::session::leave::Outcome;

/// The events of a run, which goes on only as they are read. Dropping this stops the run.
///
/// It is a `Stream`. Its last event is `Done`, `Paused` or `Stopped`.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::EventKind;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut events = refunds().invoke(refund::Cents(5)).stream();
/// let mut written = Vec::new();
/// while let Some(event) = events.next().await {
///     if let EventKind::Write(write) = event.kind {
///         written.push((event.step, write.field));
///     }
/// }
/// assert_eq!(written[1], (1, "log".into()));
/// assert_eq!(events.finish().await?.log.len(), 2);
///
/// // For tokens and nothing else:
/// let first = refunds().invoke(refund::Cents(5)).stream_emitted().next().await.unwrap();
/// assert!(matches!(first.kind, EventKind::Custom { value, .. } if value == "drafting"));
/// # Ok(()) }
/// ```
#[must_use = "a run does nothing until its events are read"]
pub struct Events<T> {
    outlet: OpenOutlet,
    unread: VecDeque<Event>,
    phase: Phase<T>,
    /// The last event, from how the run ended.
    closing: fn(&T) -> EventKind,
    step: u64,
}

/// Dropping it frees whoever waits for room, since a node may have passed its context on.
struct OpenOutlet(Arc<Outlet>);

impl Drop for OpenOutlet {
    fn drop(&mut self) {
        self.0.close();
    }
}

enum Phase<T> {
    Running(BoxFuture<'static, Result<T, Error>>),
    Ended { result: Box<Result<T, Error>>, told: bool },
}

impl<T> std::fmt::Debug for Events<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").field("step", &self.step).finish_non_exhaustive()
    }
}

impl<S: Stored, On> Run<S, On> {
    pub(crate) fn listen<T>(
        mut self,
        interest: Interest,
        start: impl FnOnce(Self) -> BoxFuture<'static, Result<T, Error>>,
        closing: fn(&T) -> EventKind,
    ) -> Events<T> {
        let outlet = OpenOutlet(Arc::new(Outlet::new(interest)));
        self.settings.events = Some(outlet.0.clone());
        if interest == Interest::All {
            self.options().codec = Some(Codec::new());
        }
        let phase = Phase::Running(start(self));
        Events { outlet, unread: VecDeque::new(), phase, closing, step: 0 }
    }
}

impl<S: Stored> Run<S> {
    /// Runs it as a stream of events.
    pub fn stream(self) -> Events<S> {
        self.listen(Interest::All, Self::into_future, |_| EventKind::Done)
    }

    /// Runs it as a stream of what its nodes [`emit`](crate::NodeContext::emit), and then the last
    /// event. The other events are never made, so the steps cost what they do unread.
    pub fn stream_emitted(self) -> Events<S> {
        self.listen(Interest::Emitted, Self::into_future, |_| EventKind::Done)
    }
}

impl<S: Stored> Run<S, ThreadCall<S>> {
    /// Runs it as a stream of events.
    pub fn stream(self) -> Events<Outcome<S>> {
        self.listen(Interest::All, Self::into_future, last_event)
    }

    /// Runs it as a stream of what its nodes [`emit`](crate::NodeContext::emit), and then the last
    /// event.
    pub fn stream_emitted(self) -> Events<Outcome<S>> {
        self.listen(Interest::Emitted, Self::into_future, last_event)
    }
}

fn last_event<S>(outcome: &Outcome<S>) -> EventKind {
    match outcome {
        Outcome::Done(_) => EventKind::Done,
        Outcome::Paused(pause) => {
            let Pause { next, questions, breakpoints, wakes_at, signals } = pause.clone();
            EventKind::Paused { next, questions, breakpoints, wakes_at, signals }
        }
    }
}

impl<T> Events<T> {
    /// The next event, or `None` after the last.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Runs on to the end, without the remaining events, and yields what awaiting the run would.
    pub async fn finish(self) -> Result<T, Error> {
        drop(self.outlet);
        match self.phase {
            Phase::Running(run) => run.await,
            Phase::Ended { result, .. } => *result,
        }
    }

    /// Lets the run go on, and takes the next events from the outlet. The run has its turn even if
    /// events are waiting, or a task that a node has spawned could keep it from ever having one.
    fn refill(&mut self, cx: &mut Context<'_>) {
        let Self { outlet: OpenOutlet(outlet), unread, phase, .. } = self;
        let Phase::Running(run) = phase else { return };
        let polled = run.as_mut().poll(cx);
        outlet.take(unread, Some(cx.waker()));
        if let Poll::Ready(result) = polled {
            outlet.close();
            *phase = Phase::Ended { result: Box::new(result), told: false };
        }
    }
}

impl<T> Stream for Events<T> {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            // A run that always has events ready would otherwise never let other tasks have a turn.
            ready!(pin!(consume_budget()).poll(cx));
            this.refill(cx);
        }
        if let Some(event) = this.unread.pop_front() {
            this.step = if event.callers.is_empty() { event.step } else { this.step };
            return Poll::Ready(Some(event));
        }
        match &mut this.phase {
            Phase::Running(_) => Poll::Pending,
            Phase::Ended { told: true, .. } => Poll::Ready(None),
            Phase::Ended { result, told } => {
                *told = true;
                let kind = match &**result {
                    Ok(ended) => (this.closing)(ended),
                    Err(error) => EventKind::stopped(error.clone()),
                };
                Poll::Ready(Some(Event::of_thread(this.step, kind)))
            }
        }
    }
}
