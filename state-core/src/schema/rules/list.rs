//! Gathers that take one item at a time: `append` and `union`.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    FieldValue, Memos, MergeRule, Merged, Merging, StoredRule, field_codec, list_codec, op_codec,
    unkeyed,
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

pub struct Union;

macro_rules! union {
    ([$($params:tt)*] $set:ty) => {
        impl<$($params)*> MergeRule<$set> for Union {
            unkeyed!(T);
            /// The item, if it was new.
            type Undo = Option<T>;

            fn apply(set: &mut $set, item: T, _: &mut Merging<'_>) -> Merged<Option<T>> {
                Ok(set.insert(item.clone()).then_some(item))
            }

            fn undo(set: &mut $set, added: Option<T>, _: &mut Memos, _: usize) {
                if let Some(item) = added {
                    set.remove(&item);
                }
            }
        }

        impl<$($params)*> StoredRule<'_, $set, Serde> for Union
        where
            T: Serialize + DeserializeOwned,
        {
            field_codec!(Serde, $set);
            op_codec!(T);

            fn change(_: &$set, item: &T, added: &Option<T>) -> Coded<Change> {
                json::encode(item).map(if added.is_some() { Change::Append } else { Change::Fold })
            }
        }
    };
}

union!([T: FieldValue + Ord] BTreeSet<T>);
union!([T: FieldValue + Eq + Hash, H: BuildHasher + Default] HashSet<T, H>);
