//! The trait that the derive implements, and the snapshot that nodes read.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::checks::Checked;
use super::manifest::Manifest;
use super::reads::View;
use super::rules::{Memos, Merged, Merging, MetaWrite};

/// The state of a graph. Derive it; see [the derive](macro@crate::State).
#[diagnostic::on_unimplemented(note = "put `#[derive(State, Clone, Default)]` on `{Self}`")]
pub trait State: Clone + Default + Send + Sync + 'static {
    /// The channel table: each field's name, merge rule and owner.
    const MANIFEST: Manifest;

    /// One write to one field.
    #[doc(hidden)]
    type Op: Send + Sync + 'static;

    /// What it takes to reverse one write.
    #[doc(hidden)]
    type Undo: Send + Sync + 'static;

    /// A snapshot with a method for each field, which only the read set `R` unlocks.
    #[doc(hidden)]
    type View<R>: View<Self>;

    #[doc(hidden)]
    fn __field(op: &Self::Op) -> usize;

    #[doc(hidden)]
    fn __copy(op: &Self::Op) -> Self::Op;

    #[doc(hidden)]
    fn __apply(&mut self, op: Self::Op, cx: &mut Merging<'_>) -> Merged<Self::Undo>;

    /// `offset` is the index of its first field in the outermost state.
    #[doc(hidden)]
    fn __undo(&mut self, undo: Self::Undo, memos: &mut Memos, offset: usize);

    #[doc(hidden)]
    fn __meta_write(field: usize, meta: MetaWrite) -> Option<Self::Op>;

    /// Exchanges a field that can be reset with that of `other`.
    #[doc(hidden)]
    fn __swap(&mut self, other: &mut Self, field: usize);

    /// Runs the checks of its parts, and then its own.
    #[doc(hidden)]
    fn __check(&self) -> Checked {
        Ok(())
    }

    /// Copies a field that has a check.
    #[doc(hidden)]
    fn __copy_field(&self, _to: &mut Self, _field: usize) {}

    #[doc(hidden)]
    fn __check_field(&self, _old: &Self, _field: usize) -> Checked {
        Ok(())
    }

    /// Whether it removes a key or an item.
    #[doc(hidden)]
    fn __removes(_: &Self::Op) -> bool {
        false
    }

    /// The `min` and `max` fields that hold a default which nobody chose, and which can beat a write.
    #[doc(hidden)]
    fn __winning_defaults(&self) -> Vec<usize> {
        Vec::new()
    }
}

/// The state as it was when a step began. It is cheap to clone, and never changes.
///
/// A snapshot kept after its node returns costs the next commit one clone of the state.
#[derive(Debug)]
pub struct Snapshot<S>(pub(crate) Arc<S>);

impl<S> Clone for Snapshot<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> Deref for Snapshot<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

/// Gives a write type the types that it holds, which its module cannot name.
pub trait Channel {
    /// Its state, unless that has parameters.
    type State;
    /// A map's key.
    type Key;
    /// The value.
    type Item;
}

/// The write type of a `#[reducer(messages)]` field, for code that serves any state.
pub trait MessageList: Channel {
    /// The field's type.
    type List;
    /// The field's index.
    const FIELD: usize;

    /// The field.
    fn list(state: &Self::State) -> &Self::List;

    /// The write of one message.
    fn put(message: Self::Item) -> Self;
}

/// Lets generated code assume a state's supertraits, so that a missing one is reported only once.
pub trait IsState: Clone + Default + Send + Sync + 'static {}

impl<S: State> IsState for S {}

/// Names `S` through an impl's parameter, so that a bound on it is assumed and not checked. An unused
/// lifetime does that too, but then the compiler repeats its work for each field's impl.
pub trait Assume<S> {
    /// `S`.
    type State;
}

impl<N, S> Assume<S> for N {
    type State = S;
}

/// A value that cannot exist, and mentions `S`.
pub struct Never<S>(Infallible, PhantomData<fn() -> S>);

impl<S> Never<S> {
    /// Ends a match arm that cannot be taken.
    pub fn reached(&self) -> ! {
        match self.0 {}
    }
}
