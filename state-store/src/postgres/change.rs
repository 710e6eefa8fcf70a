//! Turns a change into the operations of the function in `change.sql`, and calls that.

use std::borrow::Cow;

use state_core::store::{Batch, QuestionRow, Row, RowChanges, Written};
use tokio_postgres::{Client, GenericClient};

use super::listen::CHANNEL;
use super::statement::{Db, Result, begin, clamp, query, seconds};

/// A change of more bytes takes several calls, since one message to the server can hold only 1 GB.
const BYTES_IN_A_CALL: usize = 16 << 20;

#[allow(clippy::large_enum_variant, reason = "a transaction has one, and never stores it")]
pub enum Change {
    Write(Batch),
    /// An answer and a deletion are such changes too.
    Rows(String, RowChanges),
}

#[derive(Default)]
struct Op<'a> {
    kind: &'static str,
    key: Cow<'a, str>,
    label: Option<&'a str>,
    number: Option<i64>,
    body: Option<&'a [u8]>,
}

impl<'a> Op<'a> {
    fn bare(kind: &'static str) -> Self {
        Self { kind, ..Self::default() }
    }

    fn keyed(kind: &'static str, key: &'a str, body: Option<&'a [u8]>) -> Self {
        Self { kind, key: key.into(), body, ..Self::default() }
    }

    fn numbered(kind: &'static str, number: u64) -> Self {
        Self { kind, number: Some(clamp(number)), ..Self::default() }
    }

    fn on_row(kind: &'static str, row: &'a Row) -> Self {
        let (label, number) = row.list.as_ref().map(|(list, rank)| (&**list, clamp(*rank))).unzip();
        Self { label, number, ..Self::keyed(kind, &row.key, Some(&row.body)) }
    }

    fn on_question(kind: &'static str, question: &'a QuestionRow, body: Option<&'a [u8]>) -> Self {
        let (label, number) = (Some(&*question.digest), Some(question.open.into()));
        Self { label, number, ..Self::keyed(kind, &question.id, body) }
    }
}

fn row_ops<'a>(rows: &'a RowChanges, ops: &mut Vec<Op<'a>>) {
    let RowChanges { expect, answer, remove, put, append, deletes_thread, .. } = rows;
    ops.extend(expect.iter().map(|(key, body)| Op::keyed("expect_row", key, body.as_deref())));
    ops.extend(deletes_thread.then(|| Op::bare("expect_anything")));
    ops.extend(answer.iter().map(|row| Op::on_question("answer", row, row.answer.as_deref())));
    for keys in remove {
        ops.push(Op { label: Some(&keys.end), ..Op::keyed("remove_rows", &keys.start, None) });
    }
    ops.extend(put.iter().map(|row| Op::on_row("put_row", row)));
    for row in put.iter().filter(|row| !row.embedding.is_empty()) {
        let numbers = Vec::from_iter(row.embedding.iter().map(|number| format!("{number:e}")));
        let key = format!("{{{}}}", numbers.join(",")).into();
        ops.push(Op { key, label: Some(&row.key), ..Op::bare("set_embedding") });
    }
    ops.extend(append.iter().map(|row| Op::on_row("append_row", row)));
    ops.extend(deletes_thread.then(|| Op::bare("delete_thread")));
}

fn batch_ops<'a>(batch: &'a Batch, ops: &mut Vec<Op<'a>>) {
    ops.extend(batch.expect_end.map(|end| Op::numbered("expect_end", end)));
    for (key, body) in &batch.expect_notes {
        ops.push(Op::keyed("expect_note", key, body.as_deref()));
    }
    row_ops(&batch.rows, ops);
    for (digest, body) in &batch.graphs {
        ops.push(Op::keyed("add_graph", digest, Some(body)));
    }
    for (step, body) in &batch.records {
        ops.push(Op { body: Some(body), ..Op::numbered("put_record", *step) });
    }
    ops.extend(batch.prune_before.map(|step| Op::numbered("prune", step)));
    ops.extend(batch.base.map(|step| Op::numbered("set_base", step)));
    for question in &batch.questions {
        let kind = if question.keeps_answer { "set_missing_answer" } else { "set_answer" };
        ops.push(Op::on_question("put_question", question, Some(&question.body)));
        ops.push(Op::on_question(kind, question, question.answer.as_deref()));
    }
    ops.extend(batch.close_step.then(|| Op::bare("close_step")));
    for (key, body) in &batch.notes {
        let kind = if body.is_some() { "put_note" } else { "remove_note" };
        ops.push(Op::keyed(kind, key, body.as_deref()));
    }
    let status = batch.status.map(|status| status.to_string().into());
    ops.extend(status.map(|key| Op { key, ..Op::bare("set_status") }));
    ops.extend(seconds(batch.renew).map(|seconds| Op::numbered("renew", (seconds * 1e6) as u64)));
    ops.extend(batch.release.then(|| Op::bare("release")));
}

/// One call of the function.
struct Call<'a> {
    change: &'a Change,
    receipt: Vec<u8>,
    ops: &'a [Op<'a>],
}

impl Change {
    pub fn topics(&self) -> &[String] {
        let (Self::Write(Batch { rows, .. }) | Self::Rows(_, rows)) = self;
        &rows.topics
    }

    /// Makes it, unless a change with this receipt has been made. Its commit announces `topics`.
    pub async fn make(
        &self,
        client: &mut Client,
        schema: &str,
        receipt: &[u8],
        topics: &[String],
    ) -> Result<Written> {
        let mut ops = Vec::new();
        match self {
            Self::Write(batch) => batch_ops(batch, &mut ops),
            Self::Rows(_, rows) => row_ops(rows, &mut ops),
        }
        ops.extend(
            topics
                .iter()
                .map(|topic| Op { label: Some(CHANNEL), ..Op::keyed("notify", topic, None) }),
        );
        let mut bytes = 0;
        let parts = Vec::from_iter(ops.chunk_by(|op, _| {
            bytes += op.key.len() + op.body.map_or(0, <[u8]>::len);
            let has_room = bytes < BYTES_IN_A_CALL;
            bytes = if has_room { bytes } else { 0 };
            has_room
        }));
        let call = |place: usize, ops| Call {
            change: self,
            receipt: [receipt, &place.to_be_bytes()].concat(),
            ops,
        };
        // An attempt that was given up can arrive late. If nothing would refuse it then, it must
        // not commit by itself, or it could overwrite what has been stored since.
        let is_guarded = !matches!(self, Self::Rows(_, rows) if rows.expect.is_empty());
        if is_guarded
            && parts.len() <= 1
            && let Some(written) = (Db { client: &*client, schema }).call(call(0, &ops)).await?
        {
            return Ok(written);
        }
        let transaction = begin(client).await?;
        for (place, ops) in parts.into_iter().enumerate() {
            let written = Db { client: &transaction, schema }.call(call(place, ops)).await?;
            if written != Some(Written::Done) {
                return Ok(written.unwrap_or(Written::LeaseLost));
            }
        }
        transaction.commit().await.map(|()| Written::Done)
    }
}

impl<C: GenericClient + Sync> Db<'_, C> {
    /// `None` if it did nothing, since the database's own isolation level is another than `begin` sets.
    async fn call(&self, Call { change, receipt, ops }: Call<'_>) -> Result<Option<Written>> {
        let (thread, locks_rows, lease) = match change {
            Change::Write(batch) => (&batch.thread, !batch.rows.is_empty(), Some(&batch.token)),
            Change::Rows(thread, _) => (thread, true, None),
        };
        let (kinds, keys, labels, numbers, bodies): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            ops.iter().map(|op| (op.kind, &*op.key, op.label, op.number, op.body)).collect();
        let replies = query!(
            self, "SELECT @.state_change($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            self.schema => TEXT, receipt => BYTEA, thread => TEXT, locks_rows => BOOL, lease => TEXT,
            kinds => TEXT_ARRAY, keys => TEXT_ARRAY, labels => TEXT_ARRAY, numbers => INT8_ARRAY, bodies => BYTEA_ARRAY,
        );
        Ok(match replies.first().map(|reply| reply.try_get(0)).transpose()? {
            Some("needs_read_committed") => None,
            Some("done") => Some(Written::Done),
            Some("stale") => Some(Written::Stale),
            _ => Some(Written::LeaseLost),
        })
    }
}
