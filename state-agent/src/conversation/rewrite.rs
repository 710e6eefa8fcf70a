//! Turning a stored conversation into another.

use std::collections::HashMap;
use std::marker::PhantomData;

use state_core::extend::{Output, WriteSet};
use state_core::{Message, Writes};

use super::Conversation;

/// The writes that change a conversation as a whole, for a node to return. `M` is its field's write
/// type. The thread's history keeps what they remove.
///
/// [`summarise`](super::summarise) has an example.
#[derive(Debug)]
#[must_use = "a rewrite takes effect only when a node returns it"]
pub struct Rewrite<M> {
    removed: Vec<String>,
    put: Vec<Message>,
    field: PhantomData<M>,
}

impl<M> Rewrite<M> {
    /// Turns `old`, which is the field as the node has read it, into `new`.
    pub fn new(old: &[Message], new: &[Message]) -> Self {
        let ids = old.iter().enumerate().filter_map(|(at, old)| Some((old.id.as_deref()?, at)));
        let (places, mut stays) = (HashMap::<_, _>::from_iter(ids), vec![false; old.len()]);
        let (mut put, mut earliest) = (Vec::new(), 0);
        for message in new {
            let place = message.id.as_deref().and_then(|id| places.get(id).copied());
            let place = place.filter(|&place| place >= earliest);
            // A message can only be added at the end, so all that follows one must move there too.
            earliest = place.map_or(old.len(), |place| place + 1);
            place.into_iter().for_each(|place| stays[place] = true);
            put.extend(place.is_none_or(|place| old[place] != *message).then(|| message.clone()));
        }
        // From the back, since each removal shifts what comes after it.
        let gone = old.iter().zip(stays).rev().filter(|(_, stays)| !stays);
        let removed = gone.filter_map(|(old, _)| old.id.clone()).collect();
        Self { removed, put, field: PhantomData }
    }
}

impl<M> Default for Rewrite<M> {
    /// It changes nothing.
    fn default() -> Self {
        Self::new(&[], &[])
    }
}

impl<M: Conversation, N> Writes<M::State, N> for Rewrite<M> {
    fn declare(set: &mut WriteSet) {
        <Vec<M> as Writes<M::State, String>>::declare(set);
    }

    fn write(self, out: &mut Output<M::State>) {
        self.removed.into_iter().for_each(|id| out.remove_message::<M>(id));
        self.put.into_iter().for_each(|message| M::put(message).write(out));
    }
}
