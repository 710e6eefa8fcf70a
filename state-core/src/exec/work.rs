//! What an attempt has done through its context.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::task::Waker;

use tokio::sync::OwnedSemaphorePermit;

use super::in_flight::InFlight;
use crate::error::Error;
use crate::open_step::{Awaited, Sequence};

#[derive(Default)]
pub(crate) struct Work {
    pub keys: HashSet<String>,
    /// How many questions, sleeps and waits for signals it has come to.
    pub gates_met: u32,
    /// What it waits for, each with the subgraph call that it came through, if any.
    pub waiting: Vec<(String, Awaited)>,
    /// How many questions, sleeps and waits for signals have ended, in its subgraphs too.
    pub waits_ended: u32,
    /// Whether its future is being dropped for the pause, and not by the node.
    pub is_parked: bool,
    /// How many `once`, `redeem` and subgraph calls are in flight, and how many of the last.
    pub busy: usize,
    pub calls: usize,
    /// How many functions that were given to `redeem` are running.
    pub approved_calls: usize,
    pub in_flight: Arc<InFlight>,
    /// Counts the polls of its unanswered questions.
    pub blocked_polls: usize,
    /// An error that the node may not handle.
    pub halt: Option<Error>,
    pub permit: Option<OwnedSemaphorePermit>,
    /// By lane, the order of its calls, and who waits for which of them.
    pub lanes: HashMap<String, (Sequence, HashMap<u32, Vec<Waker>>)>,
    /// The message of each failure below it that has been retried already.
    pub retried: Vec<String>,
    /// Whether its result may depend on more than its read set.
    pub rests_on_more: bool,
}

impl Work {
    /// Whether all that keeps it from pausing is calls that could go on, and are not polled.
    pub fn neglects_its_calls(&self, attendant: &Waker) -> bool {
        self.in_flight.attendant.register(attendant);
        self.busy > 0 && self.in_flight.neglected() >= self.busy
    }

    /// Whether the attempt's own result no longer counts.
    pub fn is_stuck(&self) -> bool {
        self.halt.is_some() || !self.waiting.is_empty()
    }
}
