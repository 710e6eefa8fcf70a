//! Serves a node's result from the store, by the values that it reads.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scope::NodeContext;
use crate::error::Error;
use crate::frame;
use crate::journal::attachment::named_in;
use crate::journal::tenant;
use crate::open_step::{SavedResult, TaskSlot};
use crate::schema::json::{Coded, digest};
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored};
use crate::schema::writes::Output;
use crate::session::blueprint::Blueprint;
use crate::session::results;
use crate::session::writer::StepWriter;
use crate::step::{Machine, Program};

/// How one node is cached.
pub(crate) struct Caching<S: State> {
    label: String,
    time_to_live: Duration,
    codec: Codec<S>,
    decode: fn(&Program<S>, usize, &SavedResult, &mut Output<S>) -> Coded<()>,
}

impl<S: Stored> Caching<S> {
    pub fn new(label: &str, time_to_live: Duration) -> Self {
        Self { label: label.into(), time_to_live, codec: Codec::new(), decode: results::decode }
    }
}

#[derive(Serialize, Deserialize)]
struct Kept {
    at: u64,
    result: SavedResult,
}

/// One task's place in the cache.
pub(super) struct CacheSlot<'a, S: State> {
    pub caching: &'a Caching<S>,
    pub graph: &'a Blueprint<S>,
    pub machine: &'a Machine<S>,
    pub writer: &'a StepWriter,
    pub index: usize,
    /// The top-level task that it is, or runs under.
    pub root: TaskSlot,
}

impl<S: State> CacheSlot<'_, S> {
    /// `None` if what the task reads has no JSON, or if a person has had a say in its work.
    fn key(&self) -> Option<String> {
        if self.writer.open().has_met_a_gate(self.root) {
            return None;
        }
        let (program, position) = (&self.graph.program, &self.machine.position);
        let task = &position.tasks[self.index];
        let node = &program.wiring.nodes[task.node];
        let fields = node.reads.as_ref()?.iter();
        let fields =
            fields.map(|field| (self.caching.codec.encode_field)(&self.machine.state, field).ok());
        let arg = position.arg(task).map(|arg| program.encode_arg(0, task.node, arg).ok());
        let values: Vec<Value> = fields.chain(arg).collect::<Option<_>>()?;
        let tenant = tenant::prefix_in(&self.writer.lease.as_ref()?.thread);
        Some(digest(&json!([tenant, self.graph.sealed().0, node.name, self.caching.label, values])))
    }

    /// A result that is damaged, or no longer decodes, is as good as none.
    pub async fn find(&self) -> Result<Option<Output<S>>, Error> {
        let key = self.key().filter(|_| !self.writer.open().is_discarding());
        let Some((key, lease)) = key.zip(self.writer.lease.as_ref()) else { return Ok(None) };
        let bytes = lease.store.cached(&key).await.map_err(Error::store)?;
        let kept = bytes.and_then(|bytes| frame::unseal::<Kept>(&key, &bytes, "").ok());
        let age = |kept: &Kept| {
            Duration::from_millis(self.writer.clock_and_rng.now().saturating_sub(kept.at))
        };
        Ok(kept.filter(|kept| age(kept) < self.caching.time_to_live).and_then(|kept| {
            let mut output = Output::new(self.index);
            let decoded =
                (self.caching.decode)(&self.graph.program, self.index, &kept.result, &mut output);
            decoded.ok().map(|()| output)
        }))
    }

    /// The task has its result whatever becomes of this, so a failure is only logged.
    pub async fn keep(&self, output: &Output<S>) {
        let Some((key, lease)) = self.key().zip(self.writer.lease.as_ref()) else { return };
        let kept = async {
            let (program, Caching { codec, time_to_live, .. }) =
                (&self.graph.program, self.caching);
            let author = self.machine.position.tasks[self.index].author(&program.wiring);
            let result =
                results::encode(program, *codec, self.machine.step, (self.index, &author), output)?;
            let bytes = frame::seal(&key, &Kept { at: self.writer.clock_and_rng.now(), result })?;
            // Another thread would not have the attachment.
            if named_in(&bytes).next().is_some() {
                return Ok(());
            }
            lease.store.put_cached(&key, bytes, *time_to_live).await.map_err(Error::store)
        };
        if let Err(error) = kept.await {
            tracing::warn!(%error, "a node's result was not cached");
        }
    }
}

impl NodeContext {
    /// Keeps this attempt's result out of the cache, and those of its callers, since it rests on
    /// more than what they read.
    pub(crate) fn rests_on_more(&self) {
        self.lineage().for_each(|(cx, _)| _ = cx.with_work(|work| work.rests_on_more = true));
    }
}
