//! Maps that take one entry at a time: `merge_map` and `merge_map(own_key)`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::field_codec;
use super::{Fault, FieldValue, Memos, MergeRule, Merged, Merging, PerPass, StoredRule};
use crate::schema::effect::Change;
use crate::schema::entry::Form;
use crate::schema::json::{self, Coded, Serde};
use crate::schema::stored::REMOVE;
use crate::schema::version::{Basis, Version};

/// What the two rules need of a `BTreeMap` or a `HashMap`.
pub trait Map:
    FromIterator<(Self::Key, Self::Value)> + IntoIterator<Item = (Self::Key, Self::Value)>
{
    type Key: FieldValue + Debug;
    type Value: FieldValue;
    /// Which task put each key.
    type Claims: Default + Send + Sync + 'static;

    fn value(&self, key: &Self::Key) -> Option<&Self::Value>;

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

            fn value(&self, key: &K) -> Option<&V> {
                self.get(key)
            }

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

#[derive(Clone)]
pub struct Op<K, V> {
    key: K,
    /// `None` removes the key.
    value: Option<V>,
    basis: Option<Box<Basis<V>>>,
}

/// An entry as a map of its own, so that its key is spelt as the whole field spells it.
fn encode_entry<M: Map + Serialize + DeserializeOwned>(
    key: &M::Key,
    value: &M::Value,
) -> Coded<Value> {
    json::encode(&M::from_iter([(key.clone(), value.clone())]))
}

fn change<M>(value: Option<&M::Value>, (key, before): &Before<M>) -> Coded<Change>
where
    M: Map<Key: Serialize> + Serialize + DeserializeOwned,
{
    let Some(either) = value.or(before.as_ref()) else {
        return Ok(Change::Fold(json!({ REMOVE: json::send(key)? })));
    };
    let first = match encode_entry::<M>(key, either)? {
        Value::Object(entry) => entry.into_iter().next(),
        _ => None,
    };
    let (key, json) = first.ok_or("it is not a map")?;
    Ok(if value.is_some() { Change::Put(key, json) } else { Change::RemoveKey(key) })
}

pub struct MergeMap;

impl<M: Map> MergeRule<M> for MergeMap {
    type Key = M::Key;
    type Item = M::Value;
    type Op = Op<M::Key, M::Value>;
    type Undo = Before<M>;

    fn op(key: M::Key, value: M::Value) -> Self::Op {
        Op { key, value: Some(value), basis: None }
    }

    fn remove_key(key: M::Key) -> Option<Self::Op> {
        Some(Op { key, value: None, basis: None })
    }

    fn removes(op: &Self::Op) -> bool {
        op.value.is_none()
    }

    fn apply(
        map: &mut M,
        Op { key, value, basis }: Self::Op,
        cx: &mut Merging<'_>,
    ) -> Merged<Before<M>> {
        if cx.contested {
            let pass = cx.memos.pass;
            let first =
                M::claim(cx.memos.get::<PerPass<M::Claims>>(cx.field).at(pass), &key, cx.task);
            if first != cx.task {
                return Err(Box::new(Fault::SameKey { key: format!("{key:?}"), first }));
            }
        }
        if basis.is_some_and(|basis| !basis.holds(map.value(&key))) {
            return Err(Box::new(Fault::Stale { key: format!("{key:?}") }));
        }
        let before = map.set(&key, value);
        Ok((key, before))
    }

    fn undo(map: &mut M, (key, before): Before<M>, _: &mut Memos, _: usize) {
        map.set(&key, before);
    }
}

impl<M> StoredRule<'_, M, Serde> for MergeMap
where
    M: Map<Key: Serialize + DeserializeOwned, Value: Serialize> + Serialize + DeserializeOwned,
{
    field_codec!(Serde, M);

    fn encode_op(Op { key, value, .. }: &Self::Op) -> Coded<Value> {
        value.as_ref().map_or_else(|| json::encode(key), |value| encode_entry::<M>(key, value))
    }

    fn decode_op(json: &Value) -> Coded<Self::Op> {
        let mut entries = json::decode::<M>(json)?.into_iter();
        match (entries.next(), entries.next()) {
            (Some((key, value)), None) => Ok(Op { key, value: Some(value), basis: None }),
            _ => Err("a write holds exactly one key; give each key a write of its own".into()),
        }
    }

    fn form(op: &Self::Op) -> Form {
        Form {
            removes: op.value.is_none(),
            version: op.basis.as_ref().map(|basis| basis.version.clone()),
        }
    }

    fn decode_removal(json: &Value) -> Coded<Self::Op> {
        Ok(Op { key: json::decode(json)?, value: None, basis: None })
    }

    fn rest_on(op: &mut Self::Op, version: Version) {
        op.basis = Some(Basis::new(version));
    }

    fn change(_: &M, op: &Self::Op, before: &Before<M>) -> Coded<Change> {
        change::<M>(op.value.as_ref(), before)
    }
}

pub struct OwnKey;

impl<M: Map<Key = String>> MergeRule<M> for OwnKey {
    type Key = ();
    type Item = M::Value;
    /// `None` removes the node's entry.
    type Op = Option<M::Value>;
    type Undo = Before<M>;

    fn op((): (), value: M::Value) -> Self::Op {
        Some(value)
    }

    fn remove_key((): ()) -> Option<Self::Op> {
        Some(None)
    }

    fn removes(value: &Self::Op) -> bool {
        value.is_none()
    }

    fn apply(map: &mut M, value: Self::Op, cx: &mut Merging<'_>) -> Merged<Before<M>> {
        MergeMap::apply(map, Op { key: cx.node.to_owned(), value, basis: None }, cx)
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

    fn encode_op(value: &Self::Op) -> Coded<Value> {
        value.as_ref().map_or(Ok(Value::Null), json::encode)
    }

    fn decode_op(json: &Value) -> Coded<Self::Op> {
        json::decode(json).map(Some)
    }

    fn form(value: &Self::Op) -> Form {
        Form { removes: value.is_none(), version: None }
    }

    fn decode_removal(key: &Value) -> Coded<Self::Op> {
        key.as_null()
            .map(|()| None)
            .ok_or_else(|| "a node removes its own key, so give `null`".into())
    }

    fn change(_: &M, value: &Self::Op, before: &Before<M>) -> Coded<Change> {
        change::<M>(value.as_ref(), before)
    }
}
