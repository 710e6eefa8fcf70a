//! A run as a stream of events.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;

use super::run::Run;
use super::thread_call::ThreadCall;
use crate::error::Error;
use crate::exec::event::{Event, EventKind};
use crate::open_step::Pause;
use crate::schema::stored::{Codec, Stored};
use crate::session::leave::Outcome;

/// How many events a run may be ahead of its reader.
const CAPACITY: usize = 64;

/// The events of a run, which goes on only as they are read. Dropping this stops the run.
///
/// It is a `Stream`. Its last event is `Done`, `Paused` or `Stopped`.
///
/// ```
/// # use state_core::prelude::*;
/// # #[derive(State, Clone, Default)] struct Chat {}
/// # async fn run(graph: Graph<Chat>) -> Result<(), state_core::Error> {
/// let mut events = graph.invoke(()).stream();
/// while let Some(event) = events.next().await {
///     if let state_core::EventKind::Custom { value, .. } = event.kind {
///         print!("{value}");
///     }
/// }
/// let state: Chat = events.finish().await?;
/// # Ok(()) }
/// ```
#[must_use = "a run does nothing until its events are read"]
pub struct Events<T> {
    receiver: mpsc::Receiver<Event>,
    phase: Phase<T>,
    /// The last event, from how the run ended.
    closing: fn(&T) -> EventKind,
    step: u64,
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
        start: impl FnOnce(Self) -> BoxFuture<'static, Result<T, Error>>,
        closing: fn(&T) -> EventKind,
    ) -> Events<T> {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        self.settings.events = Some(sender);
        self.options().codec = Some(Codec::new());
        Events { receiver, phase: Phase::Running(start(self)), closing, step: 0 }
    }
}

impl<S: Stored> Run<S> {
    /// Runs it as a stream of events.
    pub fn stream(self) -> Events<S> {
        self.listen(Self::into_future, |_| EventKind::Done)
    }
}

impl<S: Stored> Run<S, ThreadCall<S>> {
    /// Runs it as a stream of events.
    pub fn stream(self) -> Events<Outcome<S>> {
        self.listen(Self::into_future, |outcome| match outcome {
            Outcome::Done(_) => EventKind::Done,
            Outcome::Paused(pause) => {
                let Pause { next, questions, breakpoints, wakes_at, signals } = pause.clone();
                EventKind::Paused { next, questions, breakpoints, wakes_at, signals }
            }
        })
    }
}

impl<T> Events<T> {
    /// The next event, or `None` after the last.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Runs on to the end, without the remaining events, and yields what awaiting the run would.
    pub async fn finish(self) -> Result<T, Error> {
        drop(self.receiver);
        match self.phase {
            Phase::Running(run) => run.await,
            Phase::Ended { result, .. } => *result,
        }
    }
}

impl<T> Stream for Events<T> {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let this = self.get_mut();
        if let Phase::Running(run) = &mut this.phase
            && this.receiver.is_empty()
            && let Poll::Ready(result) = run.as_mut().poll(cx)
        {
            this.phase = Phase::Ended { result: Box::new(result), told: false };
            // A context that outlived its task may still hold a sender.
            this.receiver.close();
        }
        match (this.receiver.poll_recv(cx), &mut this.phase) {
            (Poll::Ready(Some(event)), _) => {
                this.step = if event.callers.is_empty() { event.step } else { this.step };
                Poll::Ready(Some(event))
            }
            (Poll::Pending, _) | (_, Phase::Running(_)) => Poll::Pending,
            (_, Phase::Ended { told: true, .. }) => Poll::Ready(None),
            (_, Phase::Ended { result, told }) => {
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
