//! Traits that only an entitled node's name has, so that the compiler can say who is entitled.
//!
//! Generated code cannot carry the messages, since `#[diagnostic]` is unknown under
//! `#![no_implicit_prelude]`. It passes types that are named after the field and the node instead.

use super::writes::{AtCommit, Input};

/// A node's name as a type, by its hash. So the markers that two states have for one node are
/// interchangeable.
pub enum NodeName<const HASH: u64> {}

/// A node's marker, or the input.
pub trait Marker {
    type Name;
}

impl Marker for Input {
    type Name = Self;
}

/// A field gives a right to the marker with this name.
pub trait Grants<Right, Name> {}

pub enum ToWrite {}

pub enum ToReset {}

pub enum ToRead {}

macro_rules! right {
    ($name:ident<Field $(, $shown:ident)*>, $right:ident, $message:literal, $label:literal, $note:literal) => {
        #[diagnostic::on_unimplemented(message = $message, label = $label, note = $note)]
        pub trait $name<Field $(, $shown)*> {}

        #[diagnostic::do_not_recommend]
        impl<N: self::Marker, Field: Grants<$right, N::Name> $(, $shown)*> $name<Field $(, $shown)*> for N {}

        #[diagnostic::do_not_recommend]
        impl<Field $(, $shown)*> $name<Field $(, $shown)*> for AtCommit {}
    };
}

right!(
    MayWrite<Field, Node, Owner>,
    ToWrite,
    "only the node `{Node}` may write the field `{Field}`",
    "this would write `{Field}`",
    "gather this result in a field with a reducer, and let the owner decide; \
     the owner itself is added as `{Owner}`, from the state's `owner` module"
);

right!(
    MayReset<Field, Node, Owner>,
    ToReset,
    "only the node `{Node}` may reset the field `{Field}`",
    "this would reset `{Field}`",
    "gather this result in a field with a reducer, and let the owner decide; \
     the owner itself is added as `{Owner}`, from the state's `owner` module"
);

right!(
    MayWriteInput<Field>,
    ToWrite,
    "only the input may write the field `{Field}`",
    "this would write `{Field}`",
    "write what this node finds to another field"
);

right!(
    MayResetInput<Field>,
    ToReset,
    "only the input may reset the field `{Field}`",
    "this would reset `{Field}`",
    "write what this node finds to another field"
);

right!(
    MayWriteListed<Field>,
    ToWrite,
    "this is not among the `writers` of the field `{Field}`",
    "this would write `{Field}`",
    "list the node or the tool in `#[state(writers(..))]` and add it by its marker, from the state's \
     `owner` module; for the input, list `START`"
);

right!(
    MayRead<Field>,
    ToRead,
    "this node is not among the `readers` of the field `{Field}`",
    "this would read `{Field}`",
    "take the field out of its `Reads<..>`, or list the node in `#[state(readers(..))]` \
     and add it by its marker, from the state's `owner` module"
);
