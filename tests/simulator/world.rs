//! All that is outside the library: chance, the time, the bank, and what has happened so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::agent::Reviews;
use crate::bank::Bank;
use crate::client::Begun;
use crate::history::History;

#[derive(Clone)]
pub struct World(Arc<Mutex<Facts>>);

#[derive(Default)]
pub struct Facts {
    pub rng: fastrand::Rng,
    /// How large a graph and how long a life to make, from 1 to 3. Most are small, since a small
    /// one is quick and its trace is easy to read.
    pub size: usize,
    /// In milliseconds. It moves only between calls.
    pub now: u64,
    /// Rises when the operator asks for work to be done afresh: a fork, a discard or a restore.
    pub epoch: u32,
    pub was_restored: bool,
    pub crashed_since_restore: bool,
    /// Nothing drifts or fails any more, so the run has to end.
    pub is_calm: bool,
    /// What every process is started with.
    pub keys: Option<state_store::Keys>,
    /// After how many tries a worker sets a run aside, and how many workers have met a mishap.
    pub tries: u32,
    pub lost_workers: u32,
    /// The run that a resume over HTTP has begun, until anything else happens to the thread.
    pub resumed: Option<Begun>,
    pub bank: Bank,
    pub reviews: Reviews,
    /// The writes to memory that nodes were told had been made.
    pub remembered: Vec<String>,
    pub history: History,
    /// The nodes whose breakpoints a pause has shown, or `None` once a pause may have been lost.
    pub shown: Option<BTreeSet<String>>,
    pub seen: BTreeMap<String, u64>,
    /// The first broken promise.
    pub broken: Option<String>,
    trace: Vec<String>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut rng, shown) = (fastrand::Rng::with_seed(seed), Some(BTreeSet::new()));
        let size = 1 + usize::from(rng.u8(..6) == 0) * (1 + usize::from(rng.u8(..4) == 0));
        let tries = [1, 1, 2, 5][rng.usize(..4)];
        Self(Arc::new(Mutex::new(Facts {
            rng,
            size,
            shown,
            tries,
            now: 1_000_000,
            ..Facts::default()
        })))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn size(&self) -> usize {
        self.facts().size
    }

    pub fn below(&self, bound: usize) -> usize {
        self.facts().rng.usize(..bound)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    /// [`one_in`](Self::one_in), until the calm.
    pub fn trouble(&self, odds: usize) -> bool {
        self.one_in(odds) && !self.facts().is_calm
    }

    /// Lets other tasks overtake this one.
    pub async fn dawdle(&self) {
        for _ in 0..self.below(3) {
            tokio::task::yield_now().await;
        }
    }

    pub fn log(&self, event: String) {
        self.facts().log(event);
    }

    pub fn saw(&self, what: &str) {
        self.facts().saw(what);
    }

    /// A panic in a node would only fail that node, so a check leaves its complaint here.
    pub fn check(&self, verdict: Result<(), String>) {
        self.facts().check(verdict);
    }
}

impl Facts {
    pub fn log(&mut self, event: String) {
        if self.broken.is_none() {
            self.trace.push(event);
        }
    }

    pub fn saw(&mut self, what: &str) {
        *self.seen.entry(what.into()).or_default() += 1;
    }

    pub fn check(&mut self, verdict: Result<(), String>) {
        self.broken = self.broken.take().or(verdict.err());
    }

    /// The graph, and the last events.
    pub fn short_trace(&self) -> String {
        let keep = std::env::var("TRACE").map_or(30, |lines| lines.parse().unwrap());
        let skipped = self.trace.len().saturating_sub(keep).max(1);
        Vec::from_iter(self.trace.iter().take(1).chain(self.trace.iter().skip(skipped)).cloned())
            .join("\n")
    }
}

macro_rules! ensure {
    ($holds:expr, $($complaint:tt)*) => {
        if !$holds {
            return Err(format!($($complaint)*));
        }
    };
}
pub(crate) use ensure;
