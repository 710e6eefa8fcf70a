//! Keeps an input that was written for one version of a graph from running under another.
//!
//! A `Migration::to_version` can change what a value means, as from dollars to cents. A `Queue` has no
//! graph, so unless it is told its version, the time of a request is compared with that of each deploy.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::journal::image::Image;
use crate::journal::migrate::changed_input;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::run::Request;
use crate::schema::stored::{Codec, Stored};
use crate::session::blueprint::Blueprint;
use crate::store::contract::ThreadInfo;
use crate::store::rows::{Row, RowChanges};
use crate::wiring::description::Description;

/// One version of a graph in one process, and when that process began to serve it, in microseconds.
#[derive(Clone)]
pub(super) struct Deploy {
    pub graph: String,
    pub version: u32,
    pub since: u64,
}

impl Deploy {
    /// Stores it, unless it is known. Yields when each version up to its own was first served.
    pub async fn record(&self, threads: &Threads) -> Result<BTreeMap<u32, u64>, Error> {
        let (deploys, key) =
            (threads.journal(keys::DEPLOYS), keys::named("graph/", &[&self.graph]));
        loop {
            let row = deploys.row(&key).await?;
            let known: BTreeMap<u32, u64> =
                row.as_ref().map(Row::value).transpose()?.unwrap_or_default();
            // After a rollback, senders are those of the older version again.
            let mut since = BTreeMap::from_iter(
                known.range(..=self.version).map(|(&version, &at)| (version, at)),
            );
            since.entry(self.version).or_insert(self.since);
            if since == known {
                return Ok(since);
            }
            let mut changes = RowChanges::default();
            changes.expect(&key, row.as_ref());
            changes.set(&key, &since, None)?;
            deploys.check_key().await?;
            if deploys.change(changes).await? {
                return Ok(since);
            }
        }
    }

    /// The version of the code that sent a request which does not say.
    async fn version_at(
        &self,
        sent_at: u64,
        thread: &Journal,
        info: &ThreadInfo,
    ) -> Result<u32, Error> {
        let since = self.record(&thread.threads).await?;
        if let Some((&version, _)) = since.iter().rfind(|(_, since)| **since < sent_at) {
            return Ok(version);
        } else if info.steps.is_empty() {
            return Ok(since.into_keys().next().unwrap_or(self.version));
        }
        let stored = Image::load(thread.store()?, info, None).await?.graph;
        Ok(Description::load(thread.store()?, &stored).await?.version())
    }

    /// Refuses an input that is for a later version, or that a migration since its version would change.
    pub async fn check<S: Stored>(
        &self,
        graph: &Blueprint<S>,
        request: &Request,
        thread: &Journal,
        info: &ThreadInfo,
    ) -> Result<(), Error> {
        let (own, writes) = (self.version, request.writes());
        let sent_for = match request.version {
            Some(version) => version,
            None if own == 1 || writes.is_empty() => own,
            None => self.version_at(request.sent_at, thread, info).await?.min(own),
        };
        let problem = if sent_for > own {
            Some(format!("this graph is only at version {own}"))
        } else if sent_for < own {
            let defaults = Codec::new().encode_state(&S::default()).unwrap_or_default();
            changed_input(writes, defaults, sent_for, &graph.description, &graph.rewrites)
        } else {
            None
        };
        let Some(problem) = problem else { return Ok(()) };
        let change = format!(
            "its queued input was written for version {sent_for}, and {problem}; a worker of that version \
             can run it unless the thread has been migrated, or else cancel it and submit it again through a queue with `version({own})`"
        );
        Err(Error::misfit(thread.id(), vec![change]))
    }
}
