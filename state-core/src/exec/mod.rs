//! One task: its context, attempts, timeouts and budget.

pub(crate) mod body;
pub(crate) mod budget;
pub(crate) mod context;
pub(crate) mod control;
pub(crate) mod effects;
pub(crate) mod event;
pub(crate) mod gates;
pub(crate) mod policy;
pub(crate) mod scope;
pub(crate) mod shared;
pub(crate) mod task;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::journal::migrate::Rewrite;
use crate::schema::state::State;
use crate::step::Program;
use crate::wiring::description::Description;

/// A graph that has passed `build()`.
pub(crate) struct Compiled<S: State> {
    pub description: Description,
    pub program: Program<S>,
    /// By node. `START` has neither.
    pub bodies: Vec<Option<body::Body<S>>>,
    pub policies: Vec<policy::Policy>,
    pub every_node: Option<std::sync::Arc<policy::Policy>>,
    pub max_concurrency: Option<usize>,
    /// By index among the description's migrations.
    pub rewrites: Vec<Option<Rewrite>>,
    pub sealed: OnceLock<(String, Vec<u8>)>,
}

impl<S: State> Compiled<S> {
    /// The description's digest and bytes.
    pub fn sealed(&self) -> &(String, Vec<u8>) {
        self.sealed.get_or_init(|| self.description.seal())
    }
}

/// No user code runs under these locks, so a poisoned one holds nothing half-done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
