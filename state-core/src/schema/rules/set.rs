//! A set whose items are added and removed one at a time: `union`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Fault, FieldValue, Memos, MergeRule, Merged, Merging, PerPass, StoredRule, field_codec,
};
use crate::schema::effect::Change;
use crate::schema::entry::Form;
use crate::schema::json::{self, Coded, Serde};
use crate::schema::stored::REMOVE;

pub struct Union;

#[derive(Clone)]
pub enum Op<T> {
    Add(T),
    /// With the item as an error would show it.
    Remove(Box<(T, String)>),
}

pub enum Undo<T> {
    Added(T),
    Removed(T),
    Nothing,
}

impl<T> Op<T> {
    fn item(&self) -> &T {
        match self {
            Self::Add(item) => item,
            Self::Remove(removal) => &removal.0,
        }
    }
}

/// The first task to write an item in this pass, and the item's text if that task has removed it.
struct Claim {
    task: usize,
    removed: Option<String>,
}

impl Claim {
    /// Any number of tasks may add one item, but a removal must be alone.
    fn admit<T>(&mut self, op: &Op<T>, task: usize) -> Merged<()> {
        if let Op::Remove(removal) = op {
            self.removed = Some(removal.1.clone());
        }
        match self.removed.clone().filter(|_| self.task != task) {
            Some(key) => Err(Box::new(Fault::SameKey { key, first: self.task })),
            None => Ok(()),
        }
    }
}

macro_rules! union {
    ([$($params:tt)*] $set:ty, $claims:ty) => {
        impl<$($params)*> MergeRule<$set> for Union {
            type Key = ();
            type Item = T;
            type Op = Op<T>;
            type Undo = Undo<T>;

            fn op((): (), item: T) -> Op<T> {
                Op::Add(item)
            }

            fn remove_item(item: T, shown: String) -> Option<Op<T>> {
                Some(Op::Remove(Box::new((item, shown))))
            }

            fn removes(op: &Op<T>) -> bool {
                matches!(op, Op::Remove(_))
            }

            fn apply(set: &mut $set, op: Op<T>, cx: &mut Merging<'_>) -> Merged<Undo<T>> {
                if cx.removes_items {
                    let (pass, task) = (cx.memos.pass, cx.task);
                    let claim = cx.memos.get::<PerPass<$claims>>(cx.field).at(pass).entry(op.item().clone());
                    claim.or_insert(Claim { task, removed: None }).admit(&op, task)?;
                }
                Ok(match op {
                    Op::Add(item) if set.insert(item.clone()) => Undo::Added(item),
                    Op::Add(_) => Undo::Nothing,
                    Op::Remove(removal) => set.take(&removal.0).map_or(Undo::Nothing, Undo::Removed),
                })
            }

            fn undo(set: &mut $set, undo: Undo<T>, _: &mut Memos, _: usize) {
                match undo {
                    Undo::Added(item) => _ = set.remove(&item),
                    Undo::Removed(item) => _ = set.insert(item),
                    Undo::Nothing => {}
                }
            }
        }

        impl<$($params)*> StoredRule<'_, $set, Serde> for Union
        where
            T: Serialize + DeserializeOwned,
        {
            field_codec!(Serde, $set);

            fn encode_op(op: &Op<T>) -> Coded<Value> {
                json::encode(op.item())
            }

            fn decode_op(json: &Value) -> Coded<Op<T>> {
                json::decode(json).map(Op::Add)
            }

            fn form(op: &Op<T>) -> Form {
                Form { removes: matches!(op, Op::Remove(_)), version: None }
            }

            fn decode_removal(json: &Value) -> Coded<Op<T>> {
                Ok(Op::Remove(Box::new((json::decode(json)?, json.to_string()))))
            }

            fn change(_: &$set, op: &Op<T>, undo: &Undo<T>) -> Coded<Change> {
                match (undo, op) {
                    (Undo::Added(item), _) => json::encode(item).map(Change::Append),
                    (Undo::Removed(item), _) => json::encode(item).map(Change::RemoveItem),
                    (Undo::Nothing, Op::Add(item)) => json::encode(item).map(Change::Fold),
                    (Undo::Nothing, _) => Ok(Change::Fold(json!({ REMOVE: json::encode(op.item())? }))),
                }
            }
        }
    };
}

union!([T: FieldValue + Ord] BTreeSet<T>, BTreeMap<T, Claim>);
union!([T: FieldValue + Eq + Hash, H: BuildHasher + Default] HashSet<T, H>, HashMap<T, Claim>);
