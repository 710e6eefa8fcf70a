//! Traits that a field has only for the names that are entitled to it, so that the compiler can say who is.
//!
//! Generated code cannot carry the messages, since `#[diagnostic]` is unknown under
//! `#![no_implicit_prelude]`. It passes types that are named after the field and the node instead.

use super::writes::{AtCommit, Input};

/// Who a writer or a reader is, as far as the compiler knows.
#[diagnostic::on_unimplemented(
    message = "this field is limited to certain nodes, and `{Self}` is the marker of none",
    note = "add the node by its marker, from the state's `owner` module"
)]
pub trait Marker {
    type Name;
}

/// A node's name as a type, by its hash. So the markers that two states have for one node are
/// interchangeable.
pub enum NodeName<const HASH: u64> {}

/// A name that is known only at run time.
pub enum Unmarked {}

impl Marker for str {
    type Name = Unmarked;
}

impl Marker for String {
    type Name = Unmarked;
}

impl<N: Marker + ?Sized> Marker for &N {
    type Name = N::Name;
}

impl Marker for Input {
    type Name = Self;
}

impl Marker for AtCommit {
    type Name = Self;
}

macro_rules! right {
    ($right:ident<Name $(, $shown:ident)*>, $message:literal, $label:literal, $note:literal) => {
        #[diagnostic::on_unimplemented(message = $message, label = $label, note = $note)]
        pub trait $right<Name $(, $shown)*> {}

        #[diagnostic::do_not_recommend]
        impl<Field $(, $shown)*> $right<AtCommit $(, $shown)*> for Field {}
    };
}

right!(
    MayWrite<Name, Node, Owner>,
    "only the node `{Node}` may write the field `{Self}`",
    "this would write `{Self}`",
    "gather this result in a field with a reducer, and let the owner decide; \
     the owner itself is added as `{Owner}`, from the state's `owner` module"
);

right!(
    MayReset<Name, Node, Owner>,
    "only the node `{Node}` may reset the field `{Self}`",
    "this would reset `{Self}`",
    "gather this result in a field with a reducer, and let the owner decide; \
     the owner itself is added as `{Owner}`, from the state's `owner` module"
);

right!(
    MayWriteInput<Name>,
    "only the input may write the field `{Self}`",
    "this would write `{Self}`",
    "write what this node finds to another field"
);

right!(
    MayResetInput<Name>,
    "only the input may reset the field `{Self}`",
    "this would reset `{Self}`",
    "write what this node finds to another field"
);

right!(
    MayWriteListed<Name>,
    "this is not among the `writers` of the field `{Self}`",
    "this would write `{Self}`",
    "list the node or the tool in `#[state(writers(..))]` and add it by its marker, from the state's \
     `owner` module; for the input, list `START`"
);

right!(
    MayRead<Name>,
    "this node is not among the `readers` of the field `{Self}`",
    "this would read `{Self}`",
    "take the field out of its `Reads<..>`, or list the node in `#[state(readers(..))]` \
     and add it by its marker, from the state's `owner` module"
);
