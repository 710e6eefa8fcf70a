//! Declares how nodes are run, and what follows a failure.

use std::time::Duration;

use super::builder::GraphBuilder;
use crate::exec::cache::Caching;
use crate::exec::policy::{Policy, Retry};
use crate::schema::name::{EVERY_NODE, Name};
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::wiring::description::{Link, Mark};

/// Failures and limits. Give [`EVERY_NODE`] as the node to set one for the whole graph; subgraphs
/// inherit such a retry, timeout or cap unless they set their own.
impl<S: State> GraphBuilder<S> {
    fn policy(mut self, node: &str, policy: Policy) -> Self {
        self.policies.push((node.into(), policy));
        self
    }

    /// Runs the node again when it fails.
    ///
    /// On a thread, the node also fails once the run has crashed or been dropped as many times in a
    /// row as it has attempts, and at least twice, with no task getting further in between.
    ///
    /// A graph-wide retry does not repeat a subgraph that has already used those attempts inside. A
    /// predicate finds its error through `anyhow` and through subgraphs.
    pub fn retry(self, node: impl Name, retry: Retry) -> Self {
        self.policy(node.name(), Policy { retry: Some(retry), ..Policy::default() })
    }

    /// Fails each attempt of the node that takes longer.
    pub fn timeout(self, node: impl Name, timeout: Duration) -> Self {
        self.policy(node.name(), Policy { timeout: Some(timeout), ..Policy::default() })
    }

    /// Polls the node on tokio's blocking pool, so that heavy work in it holds up no sibling.
    ///
    /// A timeout or a cancel then stops waiting for it, but cannot interrupt the work.
    pub fn offload(self, node: impl Name) -> Self {
        self.policy(node.name(), Policy { offload: true, ..Policy::default() })
    }

    /// When the node's last attempt fails, goes to `to` instead of along its links.
    pub fn fallback(self, node: impl Name, to: impl Name) -> Self {
        let from = Some(node.name().to_owned()).filter(|node| node != EVERY_NODE);
        self.link(Link::Fallback { from, to: to.name().into() }, None)
    }

    /// When the node's last attempt fails, files that in its [`Reports`](crate::Reports) field
    /// and goes on along its links.
    pub fn optional(self, node: impl Name) -> Self {
        self.mark(Mark::Optional, node.name())
    }

    /// Runs at most this many of a worker's tasks at a time or, for [`EVERY_NODE`], this many
    /// tasks in all. Each run counts its own.
    ///
    /// The limit for all tasks takes in those of subgraphs. A task does not count while it waits
    /// for a subgraph, or a limit of 1 would leave no room for that subgraph.
    pub fn max_concurrency(self, node: impl Name, tasks: usize) -> Self {
        let cap = Some(tasks.min(tokio::sync::Semaphore::MAX_PERMITS));
        self.policy(node.name(), Policy { cap, ..Policy::default() })
    }
}

impl<S: Stored> GraphBuilder<S> {
    /// On a thread, reuses the node's result for as long as `time_to_live` wherever it reads the
    /// same values. The node must declare its [`Reads`](crate::Reads), or be a worker.
    ///
    /// All threads of a store share the cache. It cannot see the node's code, so change `label`
    /// whenever you change that, or its prompt or its model.
    ///
    /// A task that asks, approves or redeems is neither cached nor served from the cache. Nor is a
    /// result kept that drew on the run's caller, on failures or on a subgraph's memory.
    pub fn cache(mut self, node: impl Name, label: &str, time_to_live: Duration) -> Self {
        self.caches.push((node.name().into(), Caching::new(label, time_to_live)));
        self.policy(node.name(), Policy { is_cached: true, ..Policy::default() })
    }
}
