//! A graph that has passed `build()`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::body::Body;
use super::cache::Caching;
use super::policy::Policy;
use super::scope::{Deps, Place, Scope};
use crate::schema::state::State;
use crate::session::blueprint::Blueprint;
use crate::wiring::NodeId;

pub(crate) struct Compiled<S: State> {
    pub blueprint: Blueprint<S>,
    /// By node. `START` has no body.
    pub bodies: Vec<Option<Body<S>>>,
    pub policies: Vec<Policy>,
    pub caches: BTreeMap<NodeId, Caching<S>>,
    pub every_node: Option<Arc<Policy>>,
    pub max_concurrency: Option<usize>,
}

/// A graph with the dependencies of its nodes.
#[derive(Clone)]
pub(crate) struct Runnable<S: State> {
    pub compiled: Arc<Compiled<S>>,
    pub deps: Option<Arc<Deps>>,
}

impl<S: State> Runnable<S> {
    pub fn blueprint(&self) -> &Blueprint<S> {
        &self.compiled.blueprint
    }

    /// Hands the dependencies over to a new scope.
    pub fn open_scope(&mut self, place: Place) -> Arc<Scope> {
        let Compiled { blueprint, every_node, max_concurrency, .. } = &*self.compiled;
        let wiring = blueprint.program.wiring.clone();
        Scope::new(place, wiring, self.deps.take(), every_node.clone(), *max_concurrency)
    }
}
