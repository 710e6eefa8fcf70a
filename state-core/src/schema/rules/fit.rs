//! Lets generated code ask whether a rule fits a type without failing to compile if it does not.
//!
//! An inherent item shadows a trait's item of the same name only where its bounds hold.

use std::marker::PhantomData;

use serde_json::Value;

use super::{Memos, MergeRule, Merged, Merging, StoredRule, refuse};
use crate::schema::effect::Change;
use crate::schema::json::Coded;
use crate::schema::stored::no_such_field;

pub struct Probe<R, T>(PhantomData<(R, T)>);

impl<R: MergeRule<T>, T> Probe<R, T> {
    pub const FITS: bool = true;
}

pub trait DoesNotFit {
    const FITS: bool = false;
}

impl<R, T> DoesNotFit for Probe<R, T> {}

impl<T> Probe<(), Option<T>> {
    pub fn is_none(value: &Option<T>) -> bool {
        value.is_none()
    }
}

pub trait NeverVacant<T> {
    fn is_none(_: &T) -> bool {
        false
    }
}

impl<T> NeverVacant<T> for Probe<(), T> {}

pub struct Pick<const FITS: bool>;

pub trait Picked<R, Key> {
    type MergeRule;
}

impl<R, Key> Picked<R, Key> for Pick<true> {
    type MergeRule = R;
}

impl<R, Key> Picked<R, Key> for Pick<false> {
    type MergeRule = Unfit<Key>;
}

/// Stands in for a rule that does not fit. It never runs: the derive also emits an error.
pub struct Unfit<Key>(PhantomData<Key>);

impl<T, Key> MergeRule<T> for Unfit<Key> {
    type Key = Key;
    type Item = T;
    type Op = ();
    type Undo = ();

    fn op(_: Key, _: T) {}

    fn apply(_: &mut T, (): (), _: &mut Merging<'_>) -> Merged<()> {
        refuse("the reducer does not fit the field's type")
    }

    fn undo(_: &mut T, (): (), _: &mut Memos, _: usize) {}
}

impl<T, C, Key> StoredRule<'_, T, C> for Unfit<Key> {
    fn encode_field(_: &T) -> Coded<Value> {
        no_such_field()
    }

    fn decode_field(_: &mut T, _: &Value) -> Coded<()> {
        no_such_field()
    }

    fn encode_op((): &()) -> Coded<Value> {
        no_such_field()
    }

    fn decode_op(_: &Value) -> Coded<()> {
        no_such_field()
    }

    fn change(_: &T, (): &(), (): &()) -> Coded<Change> {
        no_such_field()
    }
}
