//! A thread at one step, rebuilt from its records without running any of the user's code.

use std::ops::Range;

use super::record::{Base, CallRecord, CallStatus, Memories, Memory, Plan, Record, StepKind};
use crate::error::Error;
use crate::open_step::{RunOptions, TaskNames};
use crate::schema::effect::Change;
use crate::schema::json::sha256;
use crate::schema::name::START;
use crate::store::contract::{Records, Store, ThreadInfo};
use crate::wiring::description::Description;

/// How many records to read at once.
const PAGE: u64 = 512;

/// A load reads fewer at once when they are large, so as not to hold the whole state twice.
const FIRST_PAGE: u64 = 16;
const PAGE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    pub step: u64,
    pub base: Base,
    pub plan: Plan,
    pub graph: String,
    pub run_options: RunOptions,
    /// The bytes of the records after the last that holds the whole state.
    pub replayed: usize,
}

impl Image {
    /// The step that planned the pending tasks.
    pub fn planned(&self) -> u64 {
        self.plan.planned.unwrap_or(self.step)
    }

    pub fn names(&self) -> TaskNames {
        let (nonce, inner) = (self.plan.nonce.clone(), self.plan.names.clone());
        TaskNames { planned: self.planned(), nonce, inner }
    }

    /// Replays one record, which took `bytes` in the store.
    pub fn apply(
        &mut self,
        thread: &str,
        step: u64,
        record: Record,
        bytes: usize,
    ) -> Result<(), Error> {
        let damaged = |reason: String| {
            Error::damaged(format_args!("step {step} of thread {thread:?}"), reason)
        };
        self.replayed += bytes;
        match record.base {
            Some(base) => (self.base, self.replayed) = (base, 0),
            None if self.graph.is_empty() => {
                return Err(damaged("it should hold the whole state".into()));
            }
            None => {}
        }
        if record.kind == StepKind::Input {
            self.base.writers.clear();
            self.base.spent = Default::default();
        }
        for effect in record.effects {
            if matches!(effect.change, Change::Set(_)) && effect.by.node != START {
                self.base.writers.insert(effect.field.clone(), effect.by.node);
            }
            let field = self.base.state.get_mut(&effect.field).ok_or("the state has no such field");
            let replayed = field.and_then(|field| effect.change.replay(field));
            replayed.map_err(|reason| {
                damaged(format!("in its write to `{}`, {reason}", effect.field))
            })?;
        }
        if record.next.args.len()
            != record.next.tasks.iter().filter(|task| task.item.is_some()).count()
        {
            return Err(damaged("its Sends and their arguments differ in number".into()));
        }
        remember(&mut self.base.memories, thread, record.calls)?;
        self.base.spent.add_all(&record.spent);
        self.graph = record.graph.unwrap_or(std::mem::take(&mut self.graph));
        self.run_options = record.run_options.unwrap_or(std::mem::take(&mut self.run_options));
        (self.step, self.plan) = (step, record.next);
        Ok(())
    }

    /// A subgraph before its input: where it left this memory, or nothing.
    pub fn of_memory(memory: Option<Memory>) -> Self {
        let Memory { state, graph } = memory.unwrap_or_default();
        Self { base: Base { state, ..Base::default() }, graph, ..Self::default() }
    }

    /// Replays the steps of one subgraph call.
    pub fn after_call(
        mut self,
        thread: &str,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Self, Error> {
        // A deploy can migrate a call that has ended, when the next one has begun from its memory.
        // Each call therefore migrates the memory for itself.
        let is_own =
            |record: &Record| !(record.kind == StepKind::Migration && record.next.is_finished());
        let mut records = (0..).zip(records).filter(|(_, record)| is_own(record));
        records.try_for_each(|(step, record)| self.apply(thread, step, record, 0))?;
        Ok(self)
    }

    pub fn into_memory(self) -> Memory {
        Memory { state: self.base.state, graph: self.graph }
    }

    /// The thread at `step`, or at its latest. This reads from the last whole state before it.
    pub async fn load(
        store: &dyn Store,
        info: &ThreadInfo,
        step: Option<u64>,
    ) -> Result<Self, Error> {
        let last = info.steps.end.checked_sub(1).ok_or_else(|| Error::no_thread(&info.id))?;
        let step = step.unwrap_or(last);
        if !info.steps.contains(&step) {
            let what = format!(
                "step {step} of thread {:?}, which has steps {} to {last},",
                info.id, info.steps.start
            );
            return Err(Error::NotFound { what });
        }
        let (mut image, mut page) = (Self::default(), FIRST_PAGE);
        let mut next = base_of(store, info, step).await?;
        while next <= step {
            let (end, mut largest) = (next.saturating_add(page).min(step + 1), 1);
            // One at a time, so that each record reuses the memory of the one before.
            for (at, bytes) in read_sealed(store, &info.id, next..end).await? {
                largest = largest.max(bytes.len() as u64);
                image.apply(&info.id, at, Record::unseal(&info.id, at, &bytes)?, bytes.len())?;
            }
            (next, page) = (end, (PAGE_BYTES / largest).clamp(1, PAGE));
        }
        Ok(image)
    }
}

/// Carries the memories through the calls of one step.
pub(crate) fn remember(
    memories: &mut Memories,
    thread: &str,
    calls: impl IntoIterator<Item = CallRecord>,
) -> Result<(), Error> {
    for CallRecord { memory, status, records, .. } in calls {
        if let Some(name) = memory.filter(|_| status == CallStatus::Committed) {
            let after = Image::of_memory(memories.remove(&name)).after_call(thread, records)?;
            memories.insert(name, after.into_memory());
        }
    }
    Ok(())
}

pub(crate) fn pages(steps: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    steps.clone().step_by(PAGE as usize).map(move |start| start..(start + PAGE).min(steps.end))
}

/// The latest step, up to `step`, whose record holds the whole state.
pub(crate) async fn base_of(store: &dyn Store, info: &ThreadInfo, step: u64) -> Result<u64, Error> {
    if info.base <= step {
        return Ok(info.base);
    }
    let (mut end, mut page) = (step + 1, 4);
    while end > info.steps.start {
        let start = end.saturating_sub(page).max(info.steps.start);
        let records = store.records(&info.id, start..end).await.map_err(Error::store)?;
        // Newest first, so that damage before the base is never met.
        for (at, bytes) in records.iter().rev() {
            if Record::unseal(&info.id, *at, bytes)?.base.is_some() {
                return Ok(*at);
            }
        }
        (end, page) = (start, (page * 2).min(PAGE));
    }
    Ok(info.steps.start)
}

async fn read_sealed(store: &dyn Store, thread: &str, steps: Range<u64>) -> Result<Records, Error> {
    let rows = store.records(thread, steps.clone()).await.map_err(Error::store)?;
    first_missing(steps, &rows).map_or(Ok(rows), |step| Err(missing(thread, step)))
}

/// Every record of these steps, with its size.
pub(crate) async fn read(
    store: &dyn Store,
    thread: &str,
    steps: Range<u64>,
) -> Result<Vec<(u64, Record, usize)>, Error> {
    let rows = read_sealed(store, thread, steps).await?;
    let unseal = |(step, bytes): (u64, Vec<u8>)| {
        Ok((step, Record::unseal(thread, step, &bytes)?, bytes.len()))
    };
    rows.into_iter().map(unseal).collect()
}

pub(crate) fn first_missing(mut steps: Range<u64>, rows: &[(u64, Vec<u8>)]) -> Option<u64> {
    let mut found = rows.iter().map(|(step, _)| *step);
    steps.find(|&step| found.next() != Some(step))
}

pub(crate) fn missing(thread: &str, step: u64) -> Error {
    Error::damaged(format_args!("thread {thread:?}"), format_args!("step {step} is missing"))
}

impl Description {
    /// Its digest and its bytes, as a store keeps them.
    pub(crate) fn seal(&self) -> (String, Vec<u8>) {
        let bytes = serde_json::to_vec(self).unwrap_or_default();
        (sha256(&bytes), bytes)
    }

    pub(crate) fn unseal(digest: &str, bytes: Option<&[u8]>) -> Result<Self, Error> {
        let damaged = |reason: String| {
            Error::damaged(format_args!("the graph description {digest:?}"), reason)
        };
        let bytes = bytes.filter(|bytes| sha256(bytes) == digest);
        let bytes =
            bytes.ok_or_else(|| damaged("it is missing, or does not match its digest".into()))?;
        serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))
    }

    pub(crate) async fn load(store: &dyn Store, digest: &str) -> Result<Self, Error> {
        Self::unseal(digest, store.graph(digest).await.map_err(Error::store)?.as_deref())
    }
}
