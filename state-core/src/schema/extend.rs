//! For a library that serves any state, as `state-agent` does.
//!
//! Such code is generic over a field's write type, and may need a result type of its own:
//!
//! ```
//! use state_core::Writes;
//! use state_core::extend::{MessageList, Output, WriteSet};
//!
//! /// Removes the message with this id from the conversation `M`.
//! struct Forget<M>(String, std::marker::PhantomData<M>);
//!
//! impl<M, N> Writes<M::State, N> for Forget<M>
//! where
//!     M: MessageList<State: state_core::State> + Writes<M::State, N>,
//! {
//!     fn declare(set: &mut WriteSet) {
//!         <M as Writes<M::State, N>>::declare(set);
//!     }
//!
//!     fn write(self, out: &mut Output<M::State>) {
//!         out.remove_message::<M>(self.0);
//!     }
//! }
//! ```

pub use super::access::Access;
use super::part::PartOf;
use super::reads::{ReadSet, Reads, View};
use super::rules::MetaWrite;
pub use super::state::{Channel, MessageList};
use super::state::{Snapshot, State};
pub use super::writes::{AtCommit, Output, WriteSet};

impl<S: State> Output<S> {
    /// Adds the removal of the message with this id, from the field whose write type is `M`.
    pub fn remove_message<M: MessageList<State = S>>(&mut self, id: String) {
        self.meta_write(M::FIELD, MetaWrite::Remove(id));
    }
}

/// The conversation, for a router that reads only the field whose write type is `M`.
pub fn messages_in<M>(read: &Reads<M, M::State>) -> &M::List
where
    M: MessageList<State: State> + ReadSet<M::State, String>,
{
    M::list(read.__snapshot())
}

/// A read set of the snapshot, for a function that a node calls. The node declares it in its [`Access`].
pub fn read<R, P: PartOf<S>, S: State>(state: &Snapshot<S>) -> Reads<R, P> {
    Reads::of(&state.0)
}
