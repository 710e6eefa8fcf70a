//! Sees when a node has stopped polling a call that it began.
//!
//! A pause waits for the calls in flight. But a node that awaits a question inside a loop over
//! its concurrent calls never polls the others again, and the pause would wait for ever.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures_util::task::AtomicWaker;

/// The calls of one attempt.
#[derive(Default)]
pub(crate) struct InFlight {
    /// How many have been woken, and not polled since.
    neglected: AtomicUsize,
    /// Told of each wake, since the node's own combinators may pass none on.
    pub attendant: AtomicWaker,
}

impl InFlight {
    pub fn neglected(&self) -> usize {
        self.neglected.load(SeqCst)
    }

    pub fn watch<F: Future + Unpin>(
        self: Arc<Self>,
        mut call: F,
    ) -> impl Future<Output = F::Output> {
        let (is_woken, poller) = Default::default();
        let watching = Watching(Arc::new(Watch { calls: self, is_woken, poller }));
        let waker = Waker::from(watching.0.clone());
        poll_fn(move |cx| {
            let Watching(watch) = &watching;
            watch.poller.register(cx.waker());
            if watch.is_woken.swap(false, SeqCst) {
                watch.calls.neglected.fetch_sub(1, SeqCst);
            }
            Pin::new(&mut call).poll(&mut Context::from_waker(&waker))
        })
    }
}

struct Watch {
    calls: Arc<InFlight>,
    is_woken: AtomicBool,
    poller: AtomicWaker,
}

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        // Counted first, so that a poll on another thread cannot take the count below zero.
        self.calls.neglected.fetch_add(1, SeqCst);
        if self.is_woken.swap(true, SeqCst) {
            self.calls.neglected.fetch_sub(1, SeqCst);
        }
        self.poller.wake();
        self.calls.attendant.wake();
    }
}

struct Watching(Arc<Watch>);

impl Drop for Watching {
    /// It is left woken and uncounted, so that a stray wake counts for nothing.
    fn drop(&mut self) {
        if self.0.is_woken.swap(true, SeqCst) {
            self.0.calls.neglected.fetch_sub(1, SeqCst);
        }
    }
}
