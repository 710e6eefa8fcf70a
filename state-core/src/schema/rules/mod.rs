//! How each kind of field takes a write, gives it back, and describes it as JSON.
//!
//! A rule changes its field in place and returns an undo record, so a step costs what it writes
//! and can still be abandoned whole.

mod defaults;
mod fit;
mod fold;
mod list;
mod map;
mod messages;
mod report;
mod set;
mod whole;

use std::any::Any;

use serde_json::Value;

use super::author::Author;
use super::effect::Change;
use super::entry::Form;
use super::json::Coded;
use super::version::Version;

pub use defaults::{NoDefault, can_beat_a_write};
pub use fit::{DoesNotFit, NeverVacant, Pick, Picked, Probe};
pub use fold::{Custom, Fold, FoldResult, Folded, Max, Min, Sum, Vacancy};
pub use list::Append;
pub use map::{MergeMap, OwnKey};
pub use messages::Messages;
pub use report::Report;
pub use set::Union;
pub use whole::Whole;

/// What every value in a state is.
pub trait FieldValue: Clone + Send + Sync + 'static {}

impl<T: Clone + Send + Sync + 'static> FieldValue for T {}

/// A way to merge writes into a field of type `T`.
pub trait MergeRule<T> {
    /// The first part of the write type for a map, and otherwise `()`.
    type Key;
    /// What the write type holds.
    type Item;
    type Op: FieldValue;
    type Undo: Send + Sync + 'static;

    fn op(key: Self::Key, item: Self::Item) -> Self::Op;

    fn meta_write(_: MetaWrite) -> Option<Self::Op> {
        None
    }

    fn remove_key(_: Self::Key) -> Option<Self::Op> {
        None
    }

    /// `shown` is the item as an error would show it.
    fn remove_item(_: Self::Item, _shown: String) -> Option<Self::Op> {
        None
    }

    fn removes(_: &Self::Op) -> bool {
        false
    }

    /// On an error the field is unchanged, or an earlier undo record of this pass restores it.
    fn apply(field: &mut T, op: Self::Op, cx: &mut Merging<'_>) -> Merged<Self::Undo>;

    fn undo(field: &mut T, undo: Self::Undo, memos: &mut Memos, index: usize);
}

/// A rule whose values have JSON, through the codec `C` where the field is written whole.
///
/// The lifetime is unused. A generated `where` bound over all lifetimes is assumed and not checked,
/// so a state with a field that has no serde still compiles, and is just not `Stored`.
pub trait StoredRule<'a, T, C>: MergeRule<T> {
    fn encode_field(field: &T) -> Coded<Value>;

    fn decode_field(field: &mut T, json: &Value) -> Coded<()>;

    fn encode_op(op: &Self::Op) -> Coded<Value>;

    fn decode_op(json: &Value) -> Coded<Self::Op>;

    fn form(_: &Self::Op) -> Form {
        Form::default()
    }

    fn decode_removal(_: &Value) -> Coded<Self::Op> {
        nothing_to_remove()
    }

    /// A rule that has no versions leaves the write as it is, which its `form` then shows.
    fn rest_on(_: &mut Self::Op, _: Version) {}

    fn change(field: &T, op: &Self::Op, undo: &Self::Undo) -> Coded<Change>;
}

pub fn nothing_to_remove<T>() -> Coded<T> {
    Err("only a map's key, a set's item or an item with an id can be removed".into())
}

/// The first two functions of a [`StoredRule`].
macro_rules! field_codec {
    ($codec:ty, $field:ty) => {
        fn encode_field(field: &$field) -> Coded<Value> {
            <$codec as $crate::schema::json::ValueCodec<$field>>::encode_field(field)
        }

        fn decode_field(field: &mut $field, json: &Value) -> Coded<()> {
            *field = <$codec as $crate::schema::json::ValueCodec<$field>>::decode_whole(json)?;
            Ok(())
        }
    };
}
use field_codec;

/// The same two for a list. The check that nothing was lost copies what it checks, so it takes one
/// item at a time.
macro_rules! list_codec {
    ($list:ty) => {
        fn encode_field(list: &$list) -> Coded<Value> {
            <Serde as $crate::schema::json::ValueCodec<$list>>::encode_field(list)
        }

        fn decode_field(list: &mut $list, json: &Value) -> Coded<()> {
            let items = json
                .as_array()
                .and_then(|items| items.iter().map(json::decode).collect::<Coded<_>>().ok());
            // If an item has failed, this names its place in the list.
            *list = items.map_or_else(|| json::decode(json), Ok)?;
            Ok(())
        }
    };
}
use list_codec;

/// The next two, where a write is one value with serde.
macro_rules! op_codec {
    ($op:ty) => {
        fn encode_op(op: &$op) -> Coded<Value> {
            $crate::schema::json::encode(op)
        }

        fn decode_op(json: &Value) -> Coded<$op> {
            $crate::schema::json::decode(json)
        }
    };
}
use op_codec;

/// The `op` of a [`MergeRule`] whose write has no key and is applied as it is.
macro_rules! unkeyed {
    ($item:ty) => {
        type Key = ();
        type Item = $item;
        type Op = $item;

        fn op((): (), item: $item) -> $item {
            item
        }
    };
}
use unkeyed;

/// A write that holds no value of the field's own types.
#[derive(Clone)]
pub enum MetaWrite {
    /// Removes a message.
    Remove(String),
    /// Files a failure as a report.
    Failed(String),
    /// Opens a round that expects these tasks, or closes the round.
    Round(Option<Vec<Author>>),
}

pub type Merged<T> = Result<T, Box<Fault>>;

/// Why a rule refused a write.
pub enum Fault {
    /// The task with index `first` wrote this key or id in the same step.
    SameKey {
        key: String,
        first: usize,
    },
    /// The key or the item no longer has the version that the write rests on.
    Stale {
        key: String,
    },
    NoSuchId(String),
    Refused(String),
}

fn refuse<T>(reason: impl Into<String>) -> Merged<T> {
    Err(Box::new(Fault::Refused(reason.into())))
}

/// The circumstances of one write.
pub struct Merging<'a> {
    pub(crate) memos: &'a mut Memos,
    pub(crate) field: usize,
    pub(crate) task: usize,
    pub(crate) node: &'a str,
    pub(crate) item: Option<usize>,
    /// Whether the task was begun by an earlier round of this field's reports.
    pub(crate) is_late: bool,
    /// Whether other tasks write in this pass.
    pub(crate) contested: bool,
    /// Whether they do, and one of the writes is a removal.
    pub(crate) removes_items: bool,
    /// The start of the ids that this step assigns.
    pub(crate) id_prefix: &'a dyn Fn() -> String,
}

/// What rules remember between writes, by field.
#[derive(Default)]
pub struct Memos {
    /// Counts the times that writes were applied as a group: a commit, or a router's view.
    pub(crate) pass: u64,
    slots: Vec<Option<Box<dyn Any + Send + Sync>>>,
}

/// A copy starts empty, since every memo can be made again from its field.
impl Clone for Memos {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Memos {
    fn get<M: Any + Default + Send + Sync>(&mut self, field: usize) -> &mut M {
        if self.slots.len() <= field {
            self.slots.resize_with(field + 1, || None);
        }
        let memo = self.slots[field].get_or_insert_with(|| Box::new(M::default()));
        memo.downcast_mut().expect("a field has one rule, and a rule one kind of memo")
    }

    /// The field was replaced whole, so what was known of it no longer holds.
    pub(crate) fn forget(&mut self, field: usize) {
        if let Some(slot) = self.slots.get_mut(field) {
            *slot = None;
        }
    }
}

/// A memo that starts afresh with each pass.
#[derive(Default)]
struct PerPass<M> {
    pass: u64,
    memo: M,
}

impl<M: Default> PerPass<M> {
    fn at(&mut self, pass: u64) -> &mut M {
        if self.pass != pass {
            *self = Self { pass, memo: M::default() };
        }
        &mut self.memo
    }
}
