//! Traits that only an entitled node's name has, so that the compiler can say who is entitled.
//!
//! Generated code cannot carry the messages, since `#[diagnostic]` is unknown under
//! `#![no_implicit_prelude]`. It passes types that are named after the field and the node instead.

use super::name::Name;
use super::writes::{AtCommit, Input};

macro_rules! rights {
    ($of_node:ident $node_only:literal, $of_input:ident $input_only:literal, $label:literal) => {
        #[diagnostic::on_unimplemented(
            message = $node_only,
            label = $label,
            note = "gather this result in a field with a reducer, and let the owner decide; \
                    the owner itself is added as `{Marker}`, from the state's `owner` module"
        )]
        pub trait $of_node<Field, Node, Marker> {}

        #[diagnostic::do_not_recommend]
        impl<Field, Node, Marker: Name> $of_node<Field, Node, Marker> for Marker {}

        #[diagnostic::do_not_recommend]
        impl<Field, Node, Marker> $of_node<Field, Node, Marker> for AtCommit {}

        #[diagnostic::on_unimplemented(
            message = $input_only,
            label = $label,
            note = "write what this node finds to another field"
        )]
        pub trait $of_input<Field> {}

        impl<Field> $of_input<Field> for Input {}

        #[diagnostic::do_not_recommend]
        impl<Field> $of_input<Field> for AtCommit {}
    };
}

rights!(
    MayWrite "only the node `{Node}` may write the field `{Field}`",
    MayWriteInput "only the input may write the field `{Field}`",
    "this would write `{Field}`"
);

rights!(
    MayReset "only the node `{Node}` may reset the field `{Field}`",
    MayResetInput "only the input may reset the field `{Field}`",
    "this would reset `{Field}`"
);
