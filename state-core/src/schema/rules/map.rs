//! Maps that take one entry at a time: `merge_map` and `merge_map(own_key)`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Fault, FieldValue, Memos, MergeRule, Merged, Merging, PerPass, StoredRule};
use super::{field_codec, op_codec, unkeyed};
use crate::schema::effect::Change;
use crate::schema::json::{self, Coded, Serde};

/// What the two rules need of a `BTreeMap` or a `HashMap`.
pub trait Map:
    FromIterator<(Self::Key, Self::Value)> + IntoIterator<Item = (Self::Key, Self::Value)>
{
    type Key: FieldValue + Debug;
    type Value: FieldValue;
    /// Which task put each key.
    type Claims: Default + Send + Sync + 'static;

    /// Sets or removes an entry, and returns what was there.
    fn set(&mut self, key: &Self::Key, value: Option<Self::Value>) -> Option<Self::Value>;

    /// The first task to put this key.
    fn claim(claims: &mut Self::Claims, key: &Self::Key, task: usize) -> usize;
}

macro_rules! map {
    ([$($params:tt)*] $map:ty, $claims:ty) => {
        impl<V: FieldValue, $($params)*> Map for $map {
            type Key = K;
            type Value = V;
            type Claims = $claims;

            fn set(&mut self, key: &K, value: Option<V>) -> Option<V> {
                match value {
                    Some(value) => self.insert(key.clone(), value),
                    None => self.remove(key),
                }
            }

            fn claim(claims: &mut $claims, key: &K, task: usize) -> usize {
                *claims.entry(key.clone()).or_insert(task)
            }
        }
    };
}

map!([K: FieldValue + Debug + Ord] BTreeMap<K, V>, BTreeMap<K, usize>);
map!([K: FieldValue + Debug + Eq + Hash, H: BuildHasher + Default] HashMap<K, V, H>, HashMap<K, usize>);

/// A key, and the value that it had.
type Before<M> = (<M as Map>::Key, Option<<M as Map>::Value>);

fn put<M: Map>(
    map: &mut M,
    key: M::Key,
    value: M::Value,
    cx: &mut Merging<'_>,
) -> Merged<Before<M>> {
    if cx.contested {
        let pass = cx.memos.pass;
        let first = M::claim(cx.memos.get::<PerPass<M::Claims>>(cx.field).at(pass), &key, cx.task);
        if first != cx.task {
            return Err(Box::new(Fault::SameKey { key: format!("{key:?}"), first }));
        }
    }
    let before = map.set(&key, Some(value));
    Ok((key, before))
}

/// An entry as a map of its own, so that its key is spelt as the whole field spells it.
fn encode_entry<M: Map + Serialize + DeserializeOwned>(
    key: &M::Key,
    value: &M::Value,
) -> Coded<Value> {
    json::encode(&M::from_iter([(key.clone(), value.clone())]))
}

fn put_change(entry: Value) -> Coded<Change> {
    let first = match entry {
        Value::Object(entry) => entry.into_iter().next(),
        _ => None,
    };
    first.map(|(key, value)| Change::Put(key, value)).ok_or_else(|| "it is not a map".into())
}

pub struct MergeMap;

impl<M: Map> MergeRule<M> for MergeMap {
    type Key = M::Key;
    type Item = M::Value;
    type Op = (M::Key, M::Value);
    type Undo = Before<M>;

    fn op(key: M::Key, value: M::Value) -> Self::Op {
        (key, value)
    }

    fn apply(map: &mut M, (key, value): Self::Op, cx: &mut Merging<'_>) -> Merged<Before<M>> {
        put(map, key, value, cx)
    }

    fn undo(map: &mut M, (key, before): Before<M>, _: &mut Memos, _: usize) {
        map.set(&key, before);
    }
}

impl<M: Map + Serialize + DeserializeOwned> StoredRule<'_, M, Serde> for MergeMap {
    field_codec!(Serde, M);

    fn encode_op((key, value): &Self::Op) -> Coded<Value> {
        encode_entry::<M>(key, value)
    }

    fn decode_op(json: &Value) -> Coded<Self::Op> {
        let mut entries = json::decode::<M>(json)?.into_iter();
        match (entries.next(), entries.next()) {
            (Some(entry), None) => Ok(entry),
            _ => Err("a write holds exactly one key; give each key a write of its own".into()),
        }
    }

    fn change(_: &M, (key, value): &Self::Op, _: &Before<M>) -> Coded<Change> {
        put_change(encode_entry::<M>(key, value)?)
    }
}

pub struct OwnKey;

impl<M: Map<Key = String>> MergeRule<M> for OwnKey {
    unkeyed!(M::Value);
    type Undo = Before<M>;

    fn apply(map: &mut M, value: M::Value, cx: &mut Merging<'_>) -> Merged<Before<M>> {
        put(map, cx.node.to_owned(), value, cx)
    }

    fn undo(map: &mut M, before: Before<M>, memos: &mut Memos, index: usize) {
        MergeMap::undo(map, before, memos, index);
    }
}

impl<M> StoredRule<'_, M, Serde> for OwnKey
where
    M: Map<Key = String, Value: Serialize + DeserializeOwned> + Serialize + DeserializeOwned,
{
    field_codec!(Serde, M);
    op_codec!(M::Value);

    fn change(_: &M, value: &M::Value, (key, _): &Before<M>) -> Coded<Change> {
        put_change(encode_entry::<M>(key, value)?)
    }
}
