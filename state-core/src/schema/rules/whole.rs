//! Fields that a write replaces: plain, `overwrite`, owned and `last_write_wins`.

use serde_json::Value;

use super::{FieldValue, Memos, MergeRule, Merged, Merging, StoredRule, field_codec, unkeyed};
use crate::schema::effect::Change;
use crate::schema::json::{Coded, ValueCodec};

pub struct Whole;

impl<T: FieldValue> MergeRule<T> for Whole {
    unkeyed!(T);
    type Undo = T;

    fn apply(field: &mut T, value: T, _: &mut Merging<'_>) -> Merged<T> {
        Ok(std::mem::replace(field, value))
    }

    fn undo(field: &mut T, before: T, _: &mut Memos, _: usize) {
        *field = before;
    }
}

impl<T: FieldValue, C: ValueCodec<T>> StoredRule<'_, T, C> for Whole {
    field_codec!(C, T);

    fn encode_op(value: &T) -> Coded<Value> {
        C::encode(value)
    }

    fn decode_op(json: &Value) -> Coded<T> {
        C::decode_whole(json)
    }

    fn change(_: &T, value: &T, _: &T) -> Coded<Change> {
        C::encode(value).map(Change::Set)
    }
}
