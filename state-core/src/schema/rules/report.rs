//! Files reports under the author that the executor saw.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    FieldValue, Memos, MergeRule, Merged, Merging, MetaWrite, StoredRule, field_codec, refuse,
};
use crate::schema::author::Author;
use crate::schema::effect::Change;
use crate::schema::json::{self, Coded, Serde, ValueCodec};
use crate::schema::reports::{Filing, Reports};

pub struct Report;

#[derive(Clone)]
pub enum Op<T> {
    Report(T),
    MetaWrite(MetaWrite),
}

impl<T: FieldValue> MergeRule<Reports<T>> for Report {
    type Key = ();
    type Item = T;
    type Op = Op<T>;
    /// The round before, if this write opened another.
    type Undo = Option<Vec<Filing<T>>>;

    fn op((): (), report: T) -> Op<T> {
        Op::Report(report)
    }

    fn meta_write(meta: MetaWrite) -> Option<Op<T>> {
        Some(Op::MetaWrite(meta))
    }

    fn apply(reports: &mut Reports<T>, op: Op<T>, cx: &mut Merging<'_>) -> Merged<Self::Undo> {
        let by = Author::new(cx.node, cx.item);
        match op {
            Op::Report(report) if cx.is_late => reports.0.push(Filing::Late(by, report)),
            Op::Report(report) => reports.0.push(Filing::Report(by, report)),
            Op::MetaWrite(MetaWrite::Failed(reason)) => reports.0.push(Filing::Failed(by, reason)),
            Op::MetaWrite(MetaWrite::Round(expected)) => {
                let round = expected.map(Filing::Expected).into_iter().collect();
                return Ok(Some(std::mem::replace(&mut reports.0, round)));
            }
            Op::MetaWrite(MetaWrite::Remove(_)) => return refuse("a report cannot be removed"),
        }
        Ok(None)
    }

    fn undo(reports: &mut Reports<T>, before: Self::Undo, _: &mut Memos, _: usize) {
        match before {
            Some(round) => reports.0 = round,
            None => drop(reports.0.pop()),
        }
    }
}

impl<T: FieldValue + Serialize + DeserializeOwned> StoredRule<'_, Reports<T>, Serde> for Report {
    field_codec!(Serde, Reports<T>);

    fn encode_op(op: &Op<T>) -> Coded<Value> {
        match op {
            Op::Report(report) => json::encode(report),
            Op::MetaWrite(_) => Err("only the executor opens a round or files a failure".into()),
        }
    }

    fn decode_op(json: &Value) -> Coded<Op<T>> {
        json::decode(json).map(Op::Report)
    }

    fn change(reports: &Reports<T>, _: &Op<T>, before: &Self::Undo) -> Coded<Change> {
        match (before, reports.0.last()) {
            (None, Some(entry)) => json::encode(entry).map(Change::Append),
            _ => Serde::encode_field(reports).map(Change::Reset),
        }
    }
}
