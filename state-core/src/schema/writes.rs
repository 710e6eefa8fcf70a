//! What a node returns, and where the writes of a step are collected.

use std::collections::{BTreeMap, BTreeSet};

use super::goto::Goto;
use super::name::Name;
use super::rules::MetaWrite;
use super::state::State;

/// What the writer `N` may return for the state `S`: a write, a [`Goto`], an
/// [`Update`](crate::Update), or `()`, an `Option`, a `Vec`, an array or a tuple of them.
///
/// `N` is the type of the node's name, or [`Input`]. It is public so that your own helpers can be
/// generic over it. A library can also [implement it](crate::extend).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a write to `{S}`",
    label = "expected writes to `{S}`",
    note = "use a write type from the module that `#[derive(State)]` emits for `{S}`, \
            or `()`, an `Option`, a `Vec` or a tuple of them"
)]
pub trait Writes<S: State, N = Input>: 'static {
    /// Says what a value can hold, for the audit. Pass on to the types that it is made of.
    fn declare(set: &mut WriteSet);

    /// Adds its writes to a task's result.
    fn write(self, out: &mut Output<S>);
}

/// The writer of a run's input, in the bound `Writes<S, Input>`.
#[derive(Debug)]
pub enum Input {}

/// The writer of an `Update`: it may hold anything, since the commit checks it.
pub enum AtCommit {}

/// What a return type can hold.
#[derive(Default)]
pub struct WriteSet {
    pub(crate) writes: BTreeMap<usize, Times>,
    pub(crate) resets: BTreeSet<usize>,
    certain_resets: BTreeSet<usize>,
    /// The fields that it can write without saying which version the write rests on.
    pub(crate) unversioned: BTreeSet<usize>,
    within_version: bool,
    pub(crate) untyped: bool,
    pub(crate) goto: bool,
    within: Times,
}

/// How often one result holds a write to a field.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub least: usize,
    pub most: usize,
}

impl Default for Times {
    fn default() -> Self {
        Self { least: 1, most: 1 }
    }
}

impl WriteSet {
    pub(crate) fn of(declare: fn(&mut Self)) -> Self {
        let mut set = Self::default();
        declare(&mut set);
        set
    }

    /// The type can hold a write to this field.
    #[doc(hidden)]
    pub fn write(&mut self, field: usize) {
        let times = self.writes.entry(field).or_insert(Times { least: 0, most: 0 });
        times.least = times.least.saturating_add(self.within.least);
        times.most = times.most.saturating_add(self.within.most);
        self.unversioned.extend((!self.within_version).then_some(field));
    }

    /// The type can hold a reset of this field.
    #[doc(hidden)]
    pub fn reset(&mut self, field: usize) {
        self.resets.insert(field);
        self.certain_resets.extend((self.within.least > 0).then_some(field));
    }

    /// The fields that it can reset but need not or, if it cannot reset them, write but need not.
    pub(crate) fn may_skip(&self) -> impl Iterator<Item = &usize> {
        let writes = self.writes.iter().filter(|(at, n)| n.least == 0 && !self.resets.contains(at));
        writes.map(|(field, _)| field).chain(self.resets.difference(&self.certain_resets))
    }

    pub(super) fn may_write(&mut self, field: usize) {
        self.writes.entry(field).or_insert(Times { least: 0, most: usize::MAX });
        self.unversioned.insert(field);
    }

    pub(super) fn versioned(&mut self, declare: fn(&mut Self)) {
        self.within_version = true;
        declare(self);
        self.within_version = false;
    }

    fn repeated(&mut self, least: usize, most: usize, declare: fn(&mut Self)) {
        let outer = self.within;
        self.within = Times {
            least: outer.least.saturating_mul(least),
            most: outer.most.saturating_mul(most),
        };
        declare(self);
        self.within = outer;
    }
}

/// A write to one field, or the reset of one.
pub(crate) enum Write<S: State> {
    Op(S::Op),
    Reset(usize),
}

impl<S: State> Write<S> {
    pub fn field(&self) -> usize {
        match self {
            Self::Op(op) => S::__field(op),
            Self::Reset(field) => *field,
        }
    }
}

impl<S: State> Clone for Write<S> {
    fn clone(&self) -> Self {
        match self {
            Self::Op(op) => Self::Op(S::__copy(op)),
            Self::Reset(field) => Self::Reset(*field),
        }
    }
}

/// The results of a step's tasks, each tagged with its task's index.
#[derive(Clone)]
pub struct Output<S: State> {
    /// The task whose result is being added.
    pub(crate) task: usize,
    pub(crate) writes: Vec<(usize, Write<S>)>,
    pub(crate) gotos: Vec<(usize, Goto)>,
    /// Failures that a fallback or an optional branch takes over.
    pub(crate) failures: Vec<(usize, String)>,
}

impl<S: State> Output<S> {
    pub(crate) fn new(task: usize) -> Self {
        Self { task, writes: Vec::new(), gotos: Vec::new(), failures: Vec::new() }
    }

    pub(crate) fn of<N>(writes: impl Writes<S, N>) -> Self {
        let mut output = Self::new(0);
        writes.write(&mut output);
        output
    }

    /// Adds a write.
    pub fn push(&mut self, op: S::Op) {
        self.writes.push((self.task, Write::Op(op)));
    }

    /// Adds a reset.
    pub fn reset(&mut self, field: usize) {
        self.writes.push((self.task, Write::Reset(field)));
    }

    /// Adds a write that holds no value.
    pub fn meta_write(&mut self, field: usize, meta: MetaWrite) {
        self.writes.extend(S::__meta_write(field, meta).map(|op| (self.task, Write::Op(op))));
    }

    pub(crate) fn take_from(&mut self, other: &mut Self) {
        self.writes.append(&mut other.writes);
        self.gotos.append(&mut other.gotos);
        self.failures.append(&mut other.failures);
    }

    /// Takes back the result that was added last.
    pub(crate) fn split_off_task(&mut self) -> Self {
        fn tail<T>(items: &mut Vec<(usize, T)>, task: usize) -> Vec<(usize, T)> {
            let own = items.iter().rev().take_while(|(by, _)| *by == task).count();
            items.split_off(items.len() - own)
        }
        let task = self.task;
        let (writes, gotos) = (tail(&mut self.writes, task), tail(&mut self.gotos, task));
        Self { task, writes, gotos, failures: tail(&mut self.failures, task) }
    }

    /// Puts the results in task order, whatever order the tasks finished in.
    pub(crate) fn sort(&mut self) {
        // Out of the generic method, so that a program compiles one sort for all its states' gotos.
        fn by_task<T>(items: &mut [(usize, T)]) {
            if !items.is_sorted_by_key(|(task, _)| *task) {
                items.sort_by_key(|(task, _)| *task);
            }
        }
        by_task(&mut self.writes);
        by_task(&mut self.gotos);
        by_task(&mut self.failures);
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        if !(self.writes.is_empty() && self.gotos.is_empty() && self.failures.is_empty()) {
            self.discard();
        }
    }

    fn discard(&mut self) {
        self.writes.clear();
        self.gotos.clear();
        self.failures.clear();
    }
}

/// The entries of one task, among entries in task order.
pub(crate) fn of_task<T>(entries: &[(usize, T)], task: usize) -> &[(usize, T)] {
    if entries.is_empty() {
        return entries;
    }
    let start = entries.partition_point(|(by, _)| *by < task);
    let count = entries[start..].partition_point(|(by, _)| *by == task);
    &entries[start..start + count]
}

impl<S: State, N: Name> Writes<S, N> for Goto {
    fn declare(set: &mut WriteSet) {
        set.goto = true;
    }

    fn write(self, out: &mut Output<S>) {
        out.gotos.push((out.task, self));
    }
}

macro_rules! collection {
    ([$($extra:tt)*] $collection:ty, $least:expr, $most:expr) => {
        impl<S: State, N, W: Writes<S, N>, $($extra)*> Writes<S, N> for $collection {
            fn declare(set: &mut WriteSet) {
                set.repeated($least, $most, W::declare);
            }

            fn write(self, out: &mut Output<S>) {
                self.into_iter().for_each(|write| write.write(out));
            }
        }
    };
}

collection!([] Option<W>, 0, 1);
collection!([] Vec<W>, 0, usize::MAX);
collection!([const LEN: usize] [W; LEN], LEN, LEN);

impl<S: State, N> Writes<S, N> for () {
    fn declare(_: &mut WriteSet) {}

    fn write(self, _: &mut Output<S>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $($rest:ident $rest_value:ident)*) => {
        impl<S: State, N, $first: Writes<S, N>, $($rest: Writes<S, N>),*> Writes<S, N>
            for ($first, $($rest,)*)
        {
            fn declare(set: &mut WriteSet) {
                $first::declare(set);
                $($rest::declare(set);)*
            }

            fn write(self, out: &mut Output<S>) {
                let ($first_value, $($rest_value,)*) = self;
                $first_value.write(out);
                $($rest_value.write(out);)*
            }
        }
        tuples!($($rest $rest_value)*);
    };
}

tuples!(A a B b C c D d E e F f G g H h I i J j K k L l);
