//! What a worker and its turns share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::engine::Engine;
use super::hosted::Hosted;
use crate::exec::control::Control;
use crate::journal::threads::Threads;

pub(super) struct Staff {
    pub threads: Threads,
    pub graphs: BTreeMap<String, Box<dyn Hosted>>,
    /// By graph, how many of its runs all workers together may have under way.
    pub caps: BTreeMap<String, usize>,
    pub tries: u32,
    pub engine: Option<Arc<dyn Engine>>,
    /// By thread, the turns that are under way.
    pub at_work: Mutex<HashMap<String, AtWork>>,
    /// Held by the one run at a time that may be what kills workers. The others that were in such
    /// a process are then not set aside with it.
    pub suspect: tokio::sync::Mutex<()>,
}

pub(super) struct AtWork {
    pub control: Control,
    /// The run, once the turn has one.
    pub run: Option<u64>,
}
