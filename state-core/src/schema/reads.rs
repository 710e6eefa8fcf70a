//! What a node reads, as the type of its argument.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::part::{PartOf, Shared};
use super::state::{Channel, State};

/// A snapshot of which only the fields in `R` can be read, each through a method of its name.
///
/// `R` is a write type, or a tuple of them. It copies nothing. Give a function that takes one to
/// [`node_reading`](crate::GraphBuilder::node_reading), and the audit, the diagrams and the
/// history know what its result rests on.
///
/// To read from a state and its parts at once, name the outer one: `Reads<(order::Note,
/// billing::Charges), Order>`. `Reads<(), Order>` reads nothing, and tuples nest, for more than 12
/// fields.
///
/// ```
/// # use state_core::prelude::*;
/// #[derive(State, Clone, Default)]
/// struct Gate {
///     release: String,
///     #[reducer(append)]
///     vetoes: Vec<String>,
///     #[owner("writer")]
///     ship: bool,
/// }
///
/// async fn writer(seen: Reads<(gate::Release, gate::Vetoes)>, _: NodeContext) -> NodeResult<gate::Ship> {
///     Ok(gate::Ship(seen.vetoes().is_empty() && !seen.release().contains("beta")))
/// }
///
/// let graph = Graph::<Gate>::builder().node_reading(gate::owner::Writer, writer);
/// ```
///
/// Name the state too if it has parameters, or to read nothing: `Reads<(), Gate>`.
///
/// A read set of a part's fields works in any state that has the part. To mix them with others, name
/// the outer state, and reach each part by its method: `seen.billing().charges()`.
pub struct Reads<R, S: State = <R as OfState>::State>(S::View<R>);

impl<R, S: State> Reads<R, S> {
    /// It takes no `self`, so that it hides no field of this name.
    #[inline]
    pub(crate) fn of<Outer: State>(state: &Arc<Outer>) -> Self
    where
        S: PartOf<Outer>,
    {
        Self(View::__of(S::__within(Shared::Whole(state.clone()))))
    }
}

impl<R, S: State> Deref for Reads<R, S> {
    type Target = S::View<R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<R, S: State> Clone for Reads<R, S> {
    fn clone(&self) -> Self {
        Self(View::__of(self.0.__snapshot().clone()))
    }
}

impl<R, S: State> fmt::Debug for Reads<R, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads<{}>", std::any::type_name::<R>())
    }
}

/// The fields of `S` that the node named by an `N` may ask for in a [`Reads`]: a write type, or a
/// tuple of read sets. It is public so that your own helpers can be generic over it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name fields of `{S}`",
    note = "in `Reads`, list write types from the module that `#[derive(State)]` emits for `{S}`"
)]
pub trait ReadSet<S, N>: 'static {
    #[doc(hidden)]
    fn declare(fields: &mut Vec<usize>);
}

/// What the derive emits for a state, to hang the fields' methods on.
#[doc(hidden)]
pub trait View<S>: Send + Sync {
    fn __of(snapshot: Shared<S>) -> Self;

    fn __snapshot(&self) -> &Shared<S>;
}

/// A read set that has `Field` in it. The compiler infers `At`, which says where.
#[diagnostic::on_unimplemented(
    message = "the field of `{Field}` is not in this read set",
    label = "this reads it",
    note = "add `{Field}` to the `Reads<..>` of this node or router"
)]
pub trait Includes<Field, At> {}

/// Finds the state from a read set's first field.
pub trait OfState {
    type State;
}

impl<Field: Channel> OfState for Field {
    type State = Field::State;
}

pub enum Here {}

pub struct Within<const INDEX: usize, At>(At);

#[diagnostic::do_not_recommend]
impl<Field: Channel> Includes<Field, Here> for Field {}

impl<S, N> ReadSet<S, N> for () {
    fn declare(_: &mut Vec<usize>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $index:literal $($rest:ident $rest_index:literal)*) => {
        impl<S, N, $first: ReadSet<S, N>, $($rest: ReadSet<S, N>),*> ReadSet<S, N>
            for ($first, $($rest,)*)
        {
            fn declare(fields: &mut Vec<usize>) {
                $first::declare(fields);
                $($rest::declare(fields);)*
            }
        }

        impl<$first: OfState, $($rest),*> OfState for ($first, $($rest,)*) {
            type State = $first::State;
        }

        includes!([$first $($rest)*] $first $index $($rest $rest_index)*);
        tuples!($($rest $rest_index)*);
    };
}

macro_rules! includes {
    ([$($all:ident)*]) => {};
    ([$($all:ident)*] $part:ident $index:literal $($rest:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<Field, At, $($all),*> Includes<Field, Within<$index, At>> for ($($all,)*)
        where
            $part: Includes<Field, At>,
        {
        }

        includes!([$($all)*] $($rest)*);
    };
}

tuples!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
