//! What a function reads and writes, for a node that stands for several.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use super::part::PartOf;
use super::reads::ReadSet;
use super::state::State;
use super::writes::{WriteSet, Writes};

/// A read set and a write set of `S`, as a value. See [`GraphBuilder::node_with`](crate::GraphBuilder::node_with).
#[derive(Clone, Default)]
#[must_use]
pub struct Access<S> {
    reads: Vec<usize>,
    writes: Vec<fn(&mut WriteSet)>,
    /// Fields that it can write any number of times.
    any_writes: Vec<usize>,
    state: PhantomData<fn() -> S>,
}

impl<S: State> std::fmt::Debug for Access<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Access")
            .field("reads", &self.reads())
            .field("writes", &self.writes())
            .finish()
    }
}

impl<S: State> Access<S> {
    /// Adds the read set `R`, as the node named by an `N` may have it.
    pub fn reading<R: ReadSet<S, N>, N>(mut self) -> Self {
        R::declare(&mut self.reads);
        self
    }

    /// Adds the writes that a `W` can hold, as the node named by an `N` may return them.
    pub fn writing<W: Writes<S, N>, N>(mut self) -> Self {
        self.writes.push(W::declare);
        self
    }

    /// Adds all the fields of a part to what it reads.
    pub fn reading_part<P: PartOf<S>>(mut self) -> Self {
        self.reads.extend(P::__offset()..P::__offset() + P::MANIFEST.fields.len());
        self
    }

    /// Adds each field that `other` reads to what it writes.
    pub fn writing_fields_of(mut self, other: &Self) -> Self {
        self.any_writes.extend(&other.reads);
        self
    }

    /// Adds all that `other` has.
    pub fn and(mut self, other: &Self) -> Self {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
        self.any_writes.extend(&other.any_writes);
        self
    }

    /// The fields that it reads, in the order in which they were added.
    pub fn reads(&self) -> Vec<&'static str> {
        self.reads.iter().map(|&field| S::MANIFEST.fields[field].name).collect()
    }

    /// The fields that it can write or reset. With an [`Update`](crate::Update), that is all of them.
    pub fn writes(&self) -> Vec<&'static str> {
        let set = self.write_set();
        let is_written =
            |at: &usize| set.untyped || set.writes.contains_key(at) || set.resets.contains(at);
        (0..S::MANIFEST.fields.len())
            .filter(is_written)
            .map(|at| S::MANIFEST.fields[at].name)
            .collect()
    }

    pub(crate) fn write_set(&self) -> WriteSet {
        let mut set = WriteSet::default();
        self.writes.iter().for_each(|declare| declare(&mut set));
        self.any_writes.iter().for_each(|&field| set.may_write(field));
        set
    }

    /// The names of the fields that it reads, each once, in the order that the state has them.
    pub(crate) fn read_set(&self) -> Vec<String> {
        BTreeSet::from_iter(&self.reads)
            .into_iter()
            .map(|&at| S::MANIFEST.fields[at].name.into())
            .collect()
    }
}

pub(crate) fn read_set<S: State, N, R: ReadSet<S, N>>() -> Vec<String> {
    Access::<S>::default().reading::<R, N>().read_set()
}
