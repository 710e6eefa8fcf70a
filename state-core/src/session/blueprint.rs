//! What it takes to store a graph's threads and to load them again: all but its nodes' code.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crate::audit::Spread;
use crate::error::Error;
use crate::journal::migrate::Rewrite;
use crate::schema::label::Label;
use crate::step::Program;
use crate::store::contract::Store;
use crate::upkeep::survey::Version;
use crate::wiring::description::Description;

pub(crate) struct Blueprint<S> {
    pub description: Description,
    pub program: Program<S>,
    /// By index among the description's migrations.
    pub rewrites: Vec<Option<Rewrite>>,
    /// In the order of the description's.
    pub subgraphs: Vec<Arc<dyn Version>>,
    sealed: OnceLock<(String, Vec<u8>)>,
    secrets: OnceLock<Spread>,
}

impl<S> Blueprint<S> {
    pub fn new(
        description: Description,
        program: Program<S>,
        rewrites: Vec<Option<Rewrite>>,
        subgraphs: Vec<Arc<dyn Version>>,
    ) -> Self {
        Self {
            description,
            program,
            rewrites,
            subgraphs,
            sealed: OnceLock::new(),
            secrets: OnceLock::new(),
        }
    }

    /// Where its secrets can get to, if it has any.
    pub fn secrets(&self) -> Option<&Spread> {
        let spread = || self.description.spread(Label::Secret, &BTreeSet::new());
        Some(self.secrets.get_or_init(spread)).filter(|spread| !spread.is_empty())
    }

    /// The description's digest and bytes.
    pub fn sealed(&self) -> &(String, Vec<u8>) {
        self.sealed.get_or_init(|| self.description.seal())
    }

    /// The stored description with this digest, unless that is this graph's own.
    pub async fn other_version(
        &self,
        store: &dyn Store,
        digest: &str,
    ) -> Result<Option<Description>, Error> {
        if digest == self.sealed().0 {
            return Ok(None);
        }
        Description::load(store, digest).await.map(Some)
    }
}
