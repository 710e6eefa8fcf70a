//! A state inside a state.
//!
//! A part's fields follow the outer state's own in its manifest, under names such as
//! `billing.charges`. So all that works on a manifest works on parts, and only the types need help.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::rules::{Pick, Probe};
use super::state::State;

/// `Self` is the state `S`, or one of its parts at any depth. The derive implements it.
///
/// It is public so that your own helpers can be generic over it.
// The part is `Self`, so that the compiler infers `S` for a state that is no part of another.
#[diagnostic::on_unimplemented(
    message = "`{S}` does not have the fields of `{Self}`",
    label = "this uses a field of `{Self}`",
    note = "use the module that `#[derive(State)]` emits for `{S}`, \
            or give `{S}` a field of type `{Self}` with `#[state(part)]`"
)]
pub trait PartOf<S: State>: State {
    /// The index of its first field in the manifest of `S`.
    #[doc(hidden)]
    fn __offset() -> usize;

    #[doc(hidden)]
    fn __lift(op: Self::Op) -> S::Op;

    #[doc(hidden)]
    fn __within(state: Shared<S>) -> Shared<Self>;
}

#[diagnostic::do_not_recommend]
impl<S: State> PartOf<S> for S {
    #[inline]
    fn __offset() -> usize {
        0
    }

    #[inline]
    fn __lift(op: S::Op) -> S::Op {
        op
    }

    #[inline]
    fn __within(state: Shared<S>) -> Shared<S> {
        state
    }
}

/// A snapshot of a state, or of a part of one.
pub enum Shared<S> {
    Whole(Arc<S>),
    Part(Arc<dyn Deref<Target = S> + Send + Sync>),
}

impl<S: State> Shared<S> {
    pub fn part<P: State>(self, of: fn(&S) -> &P) -> Shared<P> {
        struct Projected<S, P>(Shared<S>, fn(&S) -> &P);

        impl<S, P> Deref for Projected<S, P> {
            type Target = P;

            fn deref(&self) -> &P {
                (self.1)(&self.0)
            }
        }

        Shared::Part(Arc::new(Projected(self, of)))
    }
}

impl<S> Clone for Shared<S> {
    fn clone(&self) -> Self {
        match self {
            Self::Whole(state) => Self::Whole(state.clone()),
            Self::Part(part) => Self::Part(part.clone()),
        }
    }
}

impl<S> Deref for Shared<S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        match self {
            Self::Whole(state) => state,
            Self::Part(part) => part,
        }
    }
}

/// A state and all its parts as a list of types, `(Billing, (Tax, Tail))`.
///
/// An outer state's derive cannot see a part's own parts. So it implements [`PartOf`] for each place
/// in this list, up to a limit. `Local` is a type of its crate: without one, the compiler assumes that
/// the part's crate may yet change the list, and takes those impls to overlap.
pub trait Parts<Local, Tail>: State {
    type List;
}

/// The type at a place in such a list. The first place is `()`, and the one after `P` is `(P,)`.
pub trait Nth<Local, Place> {
    type Type;
}

impl<Local, First, Rest> Nth<Local, ()> for (First, Rest) {
    type Type = First;
}

impl<Local, First, Rest: Nth<Local, Place>, Place> Nth<Local, (Place,)> for (First, Rest) {
    type Type = Rest::Type;
}

impl<Local, Place> Nth<Local, Place> for () {
    type Type = PastTheEnd<Local, Place>;
}

pub struct PastTheEnd<Local, Place>(PhantomData<(Local, Place)>);

impl<T: Parts<(), ()>> Probe<(), T> {
    pub const IS_PART: bool = true;
}

pub trait IsNoPart {
    const IS_PART: bool = false;
}

impl<T> IsNoPart for Probe<(), T> {}

/// The type `T` of a field with `#[state(part)]` or, if that is no state, a stand-in that keeps the
/// rest compiling.
pub trait PickedPart<Local, T> {
    type Part;

    fn get(field: &T) -> &Self::Part;

    fn get_mut(field: &mut T) -> &mut Self::Part;
}

impl<Local, T> PickedPart<Local, T> for Pick<true> {
    type Part = T;

    fn get(field: &T) -> &T {
        field
    }

    fn get_mut(field: &mut T) -> &mut T {
        field
    }
}

/// It never runs: the derive also emits an error.
#[derive(crate::State, Clone, Default)]
#[state(crate = crate)]
pub struct NoPart {}

impl<Local, T> PickedPart<Local, T> for Pick<false> {
    type Part = NoPart;

    fn get(_: &T) -> &NoPart {
        &NoPart {}
    }

    fn get_mut(_: &mut T) -> &mut NoPart {
        Box::leak(Box::default())
    }
}

/// A state, or a container of states. Its rules hold only if it is a part.
pub trait HoldsState {
    /// The state's name, if it has any rule.
    const WITH_RULES: Option<&'static str>;
    /// Those of its fields, as [`Row::labels`](super::row::Row::labels) takes them. A field that holds it has them too.
    const LABELS: u8;
}

macro_rules! containers {
    ($([$($params:tt)*] $container:ty),*) => {$(
        impl<T: HoldsState, $($params)*> HoldsState for $container {
            const WITH_RULES: Option<&'static str> = T::WITH_RULES;
            const LABELS: u8 = T::LABELS;
        }
    )*};
}

containers!(
    [] Option<T>, [] Box<T>, [] Arc<T>, [] Vec<T>, [] std::collections::VecDeque<T>,
    [K] std::collections::BTreeMap<K, T>, [K, H] std::collections::HashMap<K, T, H>
);

impl<T: HoldsState> Probe<(), T> {
    pub const HOLDS: Option<&'static str> = T::WITH_RULES;
    pub const LABELS: u8 = T::LABELS;
}

pub trait HoldsNoState {
    const HOLDS: Option<&'static str> = None;
    const LABELS: u8 = 0;
}

impl<T> HoldsNoState for Probe<(), T> {}
