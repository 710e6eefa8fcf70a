//! What a tool is shown of the state.

use state_core::extend::{Access, read};
use state_core::{PartOf, ReadSet, Reads, Snapshot, State};

/// What a tool reads of the state `S`: `()`, or a [`Reads`] that the name `N` is allowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a read set of `{S}`",
    note = "a tool takes a `Reads<..>`"
)]
pub trait Seen<S: State, N>: 'static {
    #[doc(hidden)]
    fn access() -> Access<S>;

    #[doc(hidden)]
    fn of(state: &Snapshot<S>) -> Self;
}

impl<S: State, N> Seen<S, N> for () {
    fn access() -> Access<S> {
        Access::default()
    }

    fn of(_: &Snapshot<S>) {}
}

impl<S: State, N, R: ReadSet<S, N>, P: PartOf<S>> Seen<S, N> for Reads<R, P> {
    fn access() -> Access<S> {
        Access::default().reading::<R, N>()
    }

    fn of(state: &Snapshot<S>) -> Self {
        read(state)
    }
}
