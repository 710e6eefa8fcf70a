//! Where a run's events wait for its reader, who takes them a batch at a time.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use super::event::{Event, EventKind};
use crate::schema::panics::lock;

/// How many events may wait before their senders do.
const CAPACITY: usize = 64;

/// Which events a reader has asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interest {
    All,
    Emitted,
}

pub(crate) struct Outlet {
    pub interest: Interest,
    queue: Mutex<Queue>,
    emptied: Notify,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    is_closed: bool,
    reader: Option<Waker>,
}

impl Outlet {
    pub fn new(interest: Interest) -> Self {
        Self { interest, queue: Mutex::default(), emptied: Notify::new() }
    }

    /// Adds the event if there is room. If not, the future that this returns does, once the reader
    /// has taken a batch.
    pub fn send(&self, event: Event) -> Option<BoxFuture<'_, ()>> {
        if self.interest == Interest::Emitted && !matches!(event.kind, EventKind::Custom { .. }) {
            return None;
        }
        let queue = lock(&self.queue);
        if queue.events.len() < CAPACITY {
            add(queue, event);
            return None;
        }
        // It does not look for room again, or each batch would wake every task of a wide step.
        let emptied = self.emptied.notified();
        Some(Box::pin(async move {
            emptied.await;
            self.push(event);
        }))
    }

    /// Adds the event, whether or not there is room.
    #[inline]
    pub fn push(&self, event: Event) {
        add(lock(&self.queue), event);
    }

    /// Moves the events into `empty`. If there are none, `reader` is woken by the next.
    pub fn take(&self, empty: &mut VecDeque<Event>, reader: Option<&Waker>) {
        let mut queue = lock(&self.queue);
        if queue.events.is_empty() {
            queue.reader = reader.cloned();
            return;
        }
        std::mem::swap(&mut queue.events, empty);
        drop(queue);
        self.emptied.notify_waiters();
    }

    /// Drops all later events, and lets the senders go on.
    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.take(&mut VecDeque::new(), None);
    }
}

#[inline]
fn add(mut queue: MutexGuard<'_, Queue>, event: Event) {
    if !queue.is_closed {
        queue.events.push_back(event);
        let reader = queue.reader.take();
        drop(queue);
        reader.into_iter().for_each(Waker::wake);
    }
}
