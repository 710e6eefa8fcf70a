//! A list whose items are appended, replaced and removed by id.

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::list_codec;
use super::{Fault, FieldValue, Memos, MergeRule, Merged, Merging, MetaWrite, PerPass, StoredRule};
use crate::schema::effect::Change;
use crate::schema::entry::Form;
use crate::schema::json::{self, Coded, Serde};
use crate::schema::message::Identified;
use crate::schema::stored::REMOVE;
use crate::schema::version::{Basis, Version};

pub struct Messages;

#[derive(Clone)]
pub struct Op<M> {
    edit: Edit<M>,
    basis: Option<Box<Basis<M>>>,
}

impl<M> From<Edit<M>> for Op<M> {
    fn from(edit: Edit<M>) -> Self {
        Self { edit, basis: None }
    }
}

#[derive(Clone)]
enum Edit<M> {
    Put(M),
    Remove(String),
}

pub enum Undo<M> {
    Appended,
    Replaced {
        at: usize,
        before: M,
    },
    Removed {
        at: usize,
        rank: u64,
        before: M,
    },
    /// The task had already removed this id.
    Nothing,
}

/// Finds a message without a scan. Ranks rise along the list and survive removals, so a
/// position is a binary search away.
#[derive(Default)]
struct Index {
    ranks: Vec<u64>,
    by_id: HashMap<String, u64>,
    next_rank: u64,
    /// The task that wrote each id in this pass.
    claims: PerPass<HashMap<String, usize>>,
    /// How many ids each task was assigned in this pass.
    assigned: PerPass<HashMap<usize, usize>>,
}

impl Index {
    fn of<'a, M: Identified>(memos: &'a mut Memos, field: usize, list: &[M]) -> &'a mut Self {
        let index = memos.get::<Self>(field);
        for message in &list[index.ranks.len().min(list.len())..] {
            index.push(message.id());
        }
        index
    }

    fn push(&mut self, id: Option<&str>) {
        self.insert(self.ranks.len(), self.next_rank, id);
        self.next_rank += 1;
    }

    fn insert(&mut self, at: usize, rank: u64, id: Option<&str>) {
        self.ranks.insert(at, rank);
        self.by_id.extend(id.map(|id| (id.to_owned(), rank)));
    }

    fn remove(&mut self, at: usize, id: Option<&str>) -> u64 {
        if let Some(id) = id {
            self.by_id.remove(id);
        }
        self.ranks.remove(at)
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.ranks.binary_search(self.by_id.get(id)?).ok()
    }
}

impl<M: FieldValue + Identified> MergeRule<Vec<M>> for Messages {
    type Key = ();
    type Item = M;
    type Op = Op<M>;
    type Undo = Undo<M>;

    fn op((): (), message: M) -> Op<M> {
        Edit::Put(message).into()
    }

    fn removes(op: &Op<M>) -> bool {
        matches!(op.edit, Edit::Remove(_))
    }

    fn meta_write(meta: MetaWrite) -> Option<Op<M>> {
        match meta {
            MetaWrite::Remove(id) => Some(Edit::Remove(id).into()),
            _ => None,
        }
    }

    fn apply(
        list: &mut Vec<M>,
        Op { mut edit, basis }: Op<M>,
        cx: &mut Merging<'_>,
    ) -> Merged<Undo<M>> {
        let pass = cx.memos.pass;
        let index = Index::of(cx.memos, cx.field, list);
        let id = match &mut edit {
            Edit::Remove(id) => id.clone(),
            Edit::Put(message) => message.id().map(str::to_owned).unwrap_or_else(|| {
                let count = index.assigned.at(pass).entry(cx.task).or_default();
                *count += 1;
                let id = format!("{}-{}-{count}", (cx.id_prefix)(), cx.task);
                message.set_id(id.clone());
                id
            }),
        };
        let earlier = index.claims.at(pass).insert(id.clone(), cx.task);
        if let Some(first) = earlier.filter(|&first| first != cx.task) {
            return Err(Box::new(Fault::SameKey { key: format!("{id:?}"), first }));
        }
        let position = index.position(&id);
        if basis.is_some_and(|basis| !basis.holds(position.map(|at| &list[at]))) {
            return Err(Box::new(Fault::Stale { key: format!("{id:?}") }));
        }
        Ok(match (edit, position) {
            (Edit::Put(message), Some(at)) => {
                Undo::Replaced { at, before: std::mem::replace(&mut list[at], message) }
            }
            (Edit::Put(message), None) => {
                index.push(Some(&id));
                list.push(message);
                Undo::Appended
            }
            (Edit::Remove(_), Some(at)) => {
                Undo::Removed { at, rank: index.remove(at, Some(&id)), before: list.remove(at) }
            }
            (Edit::Remove(_), None) if earlier.is_some() => Undo::Nothing,
            (Edit::Remove(_), None) => return Err(Box::new(Fault::NoSuchId(id))),
        })
    }

    fn undo(list: &mut Vec<M>, undo: Undo<M>, memos: &mut Memos, field: usize) {
        let index = Index::of(memos, field, list);
        match undo {
            Undo::Appended => {
                if let Some(message) = list.pop() {
                    index.remove(list.len(), message.id());
                }
            }
            Undo::Replaced { at, before } => list[at] = before,
            Undo::Removed { at, rank, before } => {
                // An index rebuilt since the removal has other ranks, so it is rebuilt again.
                let fits = index.ranks.get(at).is_none_or(|&after| rank < after)
                    && index.ranks[..at].last().is_none_or(|&before| before < rank)
                    && rank < index.next_rank;
                if fits {
                    index.insert(at, rank, before.id());
                } else {
                    memos.forget(field);
                }
                list.insert(at, before);
            }
            Undo::Nothing => {}
        }
    }
}

impl<M: FieldValue + Identified + Serialize + DeserializeOwned> StoredRule<'_, Vec<M>, Serde>
    for Messages
{
    list_codec!(Vec<M>);

    fn encode_op(op: &Op<M>) -> Coded<Value> {
        match &op.edit {
            Edit::Put(message) => json::encode(message),
            Edit::Remove(id) => Ok(json!({ REMOVE: id })),
        }
    }

    fn decode_op(json: &Value) -> Coded<Op<M>> {
        json::decode(json).map(|item| Edit::Put(item).into())
    }

    fn form(op: &Op<M>) -> Form {
        Form { removes: false, version: op.basis.as_ref().map(|basis| basis.version.clone()) }
    }

    fn decode_removal(id: &Value) -> Coded<Op<M>> {
        json::decode(id).map(|id| Edit::Remove(id).into())
    }

    fn rest_on(op: &mut Op<M>, version: Version) {
        op.basis = Some(Basis::new(version));
    }

    fn change(list: &Vec<M>, op: &Op<M>, undo: &Undo<M>) -> Coded<Change> {
        Ok(match undo {
            Undo::Appended => Change::Append(json::encode(&list[list.len() - 1])?),
            Undo::Replaced { at, .. } => Change::Replace(*at, json::encode(&list[*at])?),
            Undo::Removed { at, before, .. } => {
                Change::Remove(*at, before.id().unwrap_or_default().into())
            }
            Undo::Nothing => Change::Fold(Self::encode_op(op)?),
        })
    }
}
