//! The step machine. It is synchronous, and sees no clock, store or runtime.
//!
//! A driver makes a [`Machine`], calls `start` with the input, and then, until no task is left,
//! runs `position.tasks` on `state` and hands their results to `commit`. A commit checks the
//! writes against the manifest, routes, applies, and only then moves the position on. If any part
//! fails, the state and the position are as they were.

mod arrivals;
mod checks;
mod commit;
mod explore;
mod late;
mod log;
mod position;
mod recover;
mod rights;
mod rounds;
mod route;

use std::any::{Any, TypeId};
use std::sync::Arc;

use serde_json::Value;

pub(crate) use checks::require_fields;
pub(crate) use commit::{Commit, WriteOrder};
pub(crate) use explore::explore;
pub use log::Route;
pub(crate) use log::StepLog;
pub(crate) use position::{Position, Task};
pub(crate) use recover::Recovery;

use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::goto::{Args, Goto};
use crate::schema::json::Coded;
use crate::schema::rules::Memos;
use crate::schema::state::State;
use crate::wiring::{NodeId, Wiring};

/// The parts of a graph that a commit needs: all but the nodes' bodies.
pub(crate) struct Program<S> {
    pub wiring: Arc<Wiring>,
    /// By index among the description's links.
    pub routers: Vec<Option<Router<S>>>,
    /// By node, for workers.
    pub args: Vec<Option<ArgType>>,
    pub recoveries: Vec<(NodeId, Recovery<S>)>,
}

impl<S> Program<S> {
    pub fn encode_arg(&self, step: u64, worker: NodeId, arg: &dyn Any) -> Result<Value, Error> {
        let json = self.args[worker]
            .map_or_else(|| Err("that node takes no argument".into()), |of| (of.encode)(arg));
        let what = format_args!("step {step}: a Send to `{}`", self.wiring.name(worker));
        json.map_err(|why| Error::unstorable(what, why))
    }
}

/// Calls back with the chosen name, so that it need not be copied.
pub(crate) type OneOf<S> = Box<dyn Fn(&Arc<S>, &mut dyn FnMut(&str)) + Send + Sync>;

pub(crate) type AnyOf<S> = Box<dyn Fn(&Arc<S>) -> Goto + Send + Sync>;

pub(crate) enum Router<S> {
    One(OneOf<S>),
    Many(AnyOf<S>),
}

/// The type of a worker's argument.
#[derive(Clone, Copy)]
pub(crate) struct ArgType {
    pub id: TypeId,
    pub name: &'static str,
    pub encode: fn(&dyn Any) -> Coded<Value>,
    pub decode: fn(&[Value]) -> Coded<Args>,
}

/// A run between two steps.
pub(crate) struct Machine<S: State> {
    pub state: Arc<S>,
    pub position: Position,
    /// The number of the next commit.
    pub step: u64,
    /// Whether that commit is of a run's input.
    begins_run: bool,
    pub memos: Memos,
    /// Buffers that each commit reuses.
    undo: Vec<commit::Undo<S>>,
    routed: route::Routed,
}

impl<S: State> Machine<S> {
    pub fn new(state: Arc<S>, position: Position, step: u64) -> Self {
        let (memos, routed) = Default::default();
        Self { state, position, step, begins_run: false, memos, undo: Vec::new(), routed }
    }
}

impl Task {
    pub fn author(&self, wiring: &Wiring) -> Author {
        Author::new(wiring.name(self.node), self.item())
    }
}
