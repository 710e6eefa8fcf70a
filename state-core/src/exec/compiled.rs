//! A graph that has passed `build()`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::body::Body;
use super::cache::Caching;
use super::policy::Policy;
use super::scope::{Deps, Place, Scope};
use crate::journal::image::Image;
use crate::open_step::Carried;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::session::blueprint::Blueprint;
use crate::session::checkpoint::Checkpoint;
use crate::upkeep::survey::Version;
use crate::wiring::NodeId;
use crate::wiring::description::Description;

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
    /// Where it keeps its state, when it is called as a subgraph.
    pub memory: Option<Arc<str>>,
}

impl<S: Stored> Version for Compiled<S> {
    fn description(&self) -> &Description {
        &self.blueprint.description
    }

    fn fit(
        &self,
        image: Image,
        mut carried: Carried,
        old: &Description,
    ) -> Result<(), Vec<String>> {
        Checkpoint::restore(&self.blueprint, image, &mut carried, Some(old)).map(drop)
    }

    fn subgraphs(&self) -> Vec<&dyn Version> {
        self.blueprint.subgraphs.iter().map(Arc::as_ref).collect()
    }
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
