//! How generated code builds a manifest, since it cannot name the fields of a non-exhaustive struct.

use super::manifest::{Field, Manifest, Merge};

type Name = &'static str;

pub const fn manifest(state: Name, fields: &'static [Field]) -> Manifest {
    Manifest { state, fields }
}

/// A [`Field`] that takes its options one by one.
pub struct Row(pub Field);

impl Row {
    pub const fn new(name: Name, merge: Merge) -> Self {
        Self(Field {
            name,
            merge,
            owner: None,
            writers: &[],
            reset_by: None,
            opened_by: None,
            reporters: &[],
            reason: None,
            per_run: false,
            readers: &[],
            reducer: None,
        })
    }
}

macro_rules! options {
    ($($option:ident($($argument:ident: $ty:ty)?) => $value:expr;)*) => {
        impl Row {$(
            pub const fn $option(mut self, $($argument: $ty)?) -> Self {
                self.0.$option = $value;
                self
            }
        )*}
    };
}

options! {
    owner(node: Name) => Some(node);
    writers(nodes: &'static [Name]) => nodes;
    reset_by(node: Name) => Some(node);
    opened_by(node: Name) => Some(node);
    reporters(nodes: &'static [Name]) => nodes;
    reason(text: Name) => Some(text);
    per_run() => true;
    readers(nodes: &'static [Name]) => nodes;
    reducer(function: Name) => Some(function);
}
