//! What a worker and its dispatches share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::engine::Engine;
use super::hosted::Hosted;
use super::versions::Deploy;
use crate::exec::control::Control;
use crate::journal::threads::Threads;
use crate::schema::panics::lock;

pub(super) struct WorkerSettings {
    pub threads: Threads,
    pub graphs: BTreeMap<String, Box<dyn Hosted>>,
    /// By graph.
    pub deploys: BTreeMap<String, Deploy>,
    /// By graph, how many of its runs all workers together may have under way.
    pub caps: BTreeMap<String, usize>,
    pub tries: u32,
    pub engine: Option<Arc<dyn Engine>>,
    /// The list on which it also looks for the runs that callers have left to its engine.
    pub engine_queue: Option<String>,
    /// By thread, the dispatches that are under way.
    pub at_work: Mutex<HashMap<String, AtWork>>,
    /// When each run began here that may be what kills workers.
    pub suspects: Mutex<HashMap<String, Instant>>,
}

impl WorkerSettings {
    /// The names under which it looks for due threads.
    pub fn lists(&self) -> impl Iterator<Item = &String> {
        self.graphs.keys().chain(&self.engine_queue)
    }

    /// Such runs begin one at a time, so that the others that were in a dead process are not set
    /// aside with the one that killed it. One that lasts for a lease holds up the next no longer,
    /// since it may hang for ever.
    pub fn admits_suspect(&self, thread: &str) -> bool {
        let mut suspects = lock(&self.suspects);
        let mut others = suspects.iter().filter(|(other, _)| *other != thread);
        let is_free = others.all(|(_, began)| began.elapsed() > self.threads.lease);
        suspects.extend(is_free.then(|| (thread.into(), Instant::now())));
        is_free
    }
}

pub(super) struct AtWork {
    pub control: Control,
    /// The run, once the dispatch has one.
    pub run: Option<u64>,
}
