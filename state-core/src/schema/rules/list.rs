//! A list that takes one item at a time: `append`.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    FieldValue, Memos, MergeRule, Merged, Merging, StoredRule, list_codec, op_codec, unkeyed,
};
use crate::schema::effect::Change;
use crate::schema::json::{self, Coded, Serde};

pub struct Append;

macro_rules! append {
    ($list:ident, $push:ident, $pop:ident) => {
        impl<T: FieldValue> MergeRule<$list<T>> for Append {
            unkeyed!(T);
            type Undo = ();

            fn apply(list: &mut $list<T>, item: T, _: &mut Merging<'_>) -> Merged<()> {
                list.$push(item);
                Ok(())
            }

            fn undo(list: &mut $list<T>, (): (), _: &mut Memos, _: usize) {
                list.$pop();
            }
        }

        impl<T: FieldValue + Serialize + DeserializeOwned> StoredRule<'_, $list<T>, Serde>
            for Append
        {
            list_codec!($list<T>);
            op_codec!(T);

            fn change(_: &$list<T>, item: &T, (): &()) -> Coded<Change> {
                json::encode(item).map(Change::Append)
            }
        }
    };
}

append!(Vec, push, pop);
append!(VecDeque, push_back, pop_back);
