//! Fields that fold their writes into one value: `sum`, `max`, `min` and `with`.

use std::cmp::Ordering;
use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::replace;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FieldValue, Memos, MergeRule, Merged, Merging, PerPass, StoredRule};
use super::{field_codec, op_codec, refuse, unkeyed};
use crate::schema::effect::Change;
use crate::schema::json::{self, Coded, Serde};
use crate::schema::panics::guarded;

/// The rest of a fold's [`MergeRule`]: its undo record is the value before, if that changed.
macro_rules! fold {
    ($write:ty) => {
        unkeyed!($write);
        type Undo = Option<T>;

        fn undo(field: &mut T, before: Option<T>, _: &mut Memos, _: usize) {
            if let Some(before) = before {
                *field = before;
            }
        }
    };
}

macro_rules! stored_fold {
    ($rule:ty $(, $param:ident)?) => {
        impl<T: Serialize + DeserializeOwned $(, $param)?> StoredRule<'_, T, Serde> for $rule
        where
            Self: MergeRule<T, Op: Serialize + DeserializeOwned>,
        {
            field_codec!(Serde, T);
            op_codec!(Self::Op);

            fn change(_: &T, write: &Self::Op, _: &Self::Undo) -> Coded<Change> {
                json::encode(write).map(Change::Fold)
            }
        }
    };
}

stored_fold!(Sum);
stored_fold!(Max);
stored_fold!(Min<V>, V);
stored_fold!(Custom<F>, F);

pub trait Number: FieldValue + Copy {
    fn plus(self, other: Self) -> Option<Self>;
}

macro_rules! numbers {
    ($($ty:ty),* => |$a:ident, $b:ident| $plus:expr) => {$(
        impl Number for $ty {
            fn plus(self, $b: Self) -> Option<Self> {
                let $a = self;
                $plus
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize => |a, b| a.checked_add(b));
numbers!(Duration => |a, b| a.checked_add(b));
numbers!(f32, f64 => |a, b| Some(a + b).filter(|sum| sum.is_finite()));

pub struct Sum;

impl<T: Number> MergeRule<T> for Sum {
    fold!(T);

    fn apply(field: &mut T, write: T, _: &mut Merging<'_>) -> Merged<Option<T>> {
        match field.plus(write) {
            Some(sum) => Ok(Some(replace(field, sum))),
            None => refuse("the sum overflows or is not a number; give the field a wider type"),
        }
    }
}

fn keep_if<T: PartialOrd>(field: &mut T, write: T, wanted: Ordering) -> Merged<Option<T>> {
    // `Some(NaN)` compares with `None`, though with nothing else.
    match write.partial_cmp(&write).and(write.partial_cmp(field)) {
        Some(order) => Ok((order == wanted).then(|| replace(field, write))),
        None => refuse("the write cannot be compared with the field's value, as NaN cannot"),
    }
}

pub struct Max;

impl<T: FieldValue + PartialOrd> MergeRule<T> for Max {
    fold!(T);

    fn apply(field: &mut T, write: T, _: &mut Merging<'_>) -> Merged<Option<T>> {
        keep_if(field, write, Ordering::Greater)
    }
}

/// Says whether a value is `None`, which sorts first but means "no value yet".
pub trait Vacancy<T> {
    fn is_vacant(value: &T) -> bool;
}

pub struct Min<V>(PhantomData<V>);

impl<T: FieldValue + PartialOrd, V: Vacancy<T>> MergeRule<T> for Min<V> {
    fold!(T);

    fn apply(field: &mut T, write: T, _: &mut Merging<'_>) -> Merged<Option<T>> {
        let vacant = V::is_vacant(field) || V::is_vacant(&write);
        keep_if(field, write, if vacant { Ordering::Greater } else { Ordering::Less })
    }
}

pub type Folded = Result<(), String>;

/// The function of a `#[reducer(with = ..)]`.
pub trait Fold<T> {
    type Write;

    fn fold(field: &mut T, write: Self::Write) -> Folded;
}

#[diagnostic::on_unimplemented(
    message = "a reducer returns `()` or `Result<(), E>`, not `{Self}`",
    note = "its first argument is `&mut` the field: change that in place"
)]
pub trait FoldResult {
    fn into_folded(self) -> Folded;
}

impl FoldResult for () {
    fn into_folded(self) -> Folded {
        Ok(())
    }
}

impl<E: Display> FoldResult for Result<(), E> {
    fn into_folded(self) -> Folded {
        self.map_err(|error| error.to_string())
    }
}

pub struct Custom<F>(PhantomData<F>);

impl<T: FieldValue, F: Fold<T, Write: FieldValue>> MergeRule<T> for Custom<F> {
    fold!(F::Write);

    fn apply(field: &mut T, write: F::Write, cx: &mut Merging<'_>) -> Merged<Option<T>> {
        // The field is copied only before a commit's first write, since that copy undoes the rest.
        let pass = cx.memos.pass;
        let copied = replace(cx.memos.get::<PerPass<bool>>(cx.field).at(pass), true);
        let before = (!copied).then(|| field.clone());
        match guarded(|| F::fold(field, write)) {
            Ok(()) => Ok(before),
            Err(reason) => {
                Self::undo(field, before, cx.memos, cx.field);
                refuse(reason)
            }
        }
    }
}
