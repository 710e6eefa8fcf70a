//! Whether a `min` or a `max` starts from a value that nobody chose, and that can beat a write.
//!
//! A derive cannot see whether a state's `Default` was written by hand. So a field's default counts
//! as chosen if it differs from that of the field's type.

use std::any::{Any, TypeId};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use super::fit::Probe;
use crate::schema::manifest::Merge;

impl<T: Default + PartialEq> Probe<(), T> {
    pub fn is_default(value: &T) -> bool {
        *value == T::default()
    }
}

/// For a type with no `Default`, and for a parameter that is not known to have one.
pub trait NoDefault<T: Any> {
    fn is_default(value: &T) -> bool {
        macro_rules! is_default_of {
            ($($ty:ty),*) => { $((value as &dyn Any).downcast_ref() == Some(&<$ty>::default()))||* };
        }
        is_default_of!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize)
            || is_default_of!(f32, f64, bool, char, String, Duration)
    }
}

impl<T: Any> NoDefault<T> for Probe<(), T> {}

/// `is_default` says whether `start` is the default of its type.
pub fn can_beat_a_write<T: Any>(merge: Merge, start: &T, is_default: bool) -> bool {
    if !is_default || std::any::type_name::<T>().starts_with("core::option::Option<") {
        return false;
    }
    // An enum's author has marked its default, and only the first variant always wins a `min`.
    // What is no enum has a discriminant of one byte, which is 0.
    let is_enum = size_of::<Discriminant<T>>() > 1;
    match merge {
        Merge::Min => format!("{:?}", discriminant(start)).ends_with("(0)"),
        _ => !is_enum && !default_is_least::<T>(),
    }
}

fn default_is_least<T: Any>() -> bool {
    macro_rules! is_among {
        ($($ty:ty),*) => { $(TypeId::of::<T>() == TypeId::of::<$ty>())||* };
    }
    is_among!(u8, u16, u32, u64, u128, usize, bool, char, String, Duration)
}
