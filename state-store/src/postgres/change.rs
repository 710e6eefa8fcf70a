//! Turns a change into the operations of the function in `change.sql`, and calls that.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use state_core::store::{Acquire, Batch, QuestionRow, Row, RowChanges, Written};
use tokio_postgres::{Client, GenericClient};

use super::listen::CHANNEL;
use super::statement::{Db, Result, begin, clamp, query, seconds};

/// A change of more bytes takes several calls, since one message to the server can hold only 1 GB.
const BYTES_IN_A_CALL: usize = 16 << 20;

/// A change of fewer bytes holds up no other for long.
const LIGHT_BYTES: usize = 256 << 10;

/// In a batch, a thread that is locked must not hold up the rest.
const LOCK_TIMEOUT: &str = "250ms";

const ALONE: &str = "SELECT @.state_change($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $12), 0
    WHERE $11 IS NULL OR set_config('lock_timeout', $11, true) IS NOT NULL";

/// Every process takes the threads in one order, so no two such statements wait for each other.
const TOGETHER: &str = "SELECT @.state_change($1, receipt, thread, locks_rows, lease,
        $6[first:last], $7[first:last], $8[first:last], $9[first:last], $10[first:last], $14), place::int - 1
    FROM unnest($2, $3, $4, $5, $11, $12) WITH ORDINALITY AS calls (receipt, thread, locks_rows, lease, first, last, place)
    WHERE set_config('lock_timeout', $13, true) IS NOT NULL
    ORDER BY thread COLLATE \"C\", place";

#[allow(clippy::large_enum_variant, reason = "a transaction has one, and never stores it")]
pub enum Change {
    Write(Batch),
    /// An answer and a deletion are such changes too.
    Rows(String, RowChanges),
    /// It is done whether or not the lease is granted.
    RowsAndLease(Acquire, RowChanges),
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
    fn bytes(&self) -> usize {
        self.key.len() + self.body.map_or(0, <[u8]>::len)
    }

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
    let RowChanges { expect, answers, remove, put, append, deletes_thread, .. } = rows;
    ops.extend(expect.iter().map(|(key, body)| Op::keyed("expect_row", key, body.as_deref())));
    ops.extend(deletes_thread.then(|| Op::bare("expect_anything")));
    ops.extend(answers.iter().map(|row| Op::on_question("expect_pending", row, None)));
    ops.extend(answers.iter().map(|row| Op::on_question("set_answer", row, row.answer.as_deref())));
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
    ops.extend(batch.renew.map(|_| Op { number: micros(batch.renew), ..Op::bare("renew") }));
    ops.extend(batch.release.then(|| Op::bare("release")));
}

fn acquire_ops<'a>(request: &'a Acquire, ops: &mut Vec<Op<'a>>) {
    ops.extend(request.create.as_ref().map(|uid| Op::keyed("create_thread", uid, None)));
    let kind = if request.take_over { "take_over" } else { "acquire" };
    let (label, number) = (request.replaces.as_deref(), micros(request.duration));
    ops.push(Op { label, number, ..Op::keyed(kind, &request.token, None) });
}

fn micros(duration: Option<Duration>) -> Option<i64> {
    seconds(duration).map(|seconds| (seconds * 1e6) as i64)
}

/// A change that takes effect once, however often it is sent.
pub struct PreparedChange {
    pub change: Change,
    pub receipt: [u8; 16],
    /// Whether its own commit announces its topics.
    pub announces: bool,
    /// For how long it may be sent again. The server keeps its receipt ten minutes longer.
    pub patience: Duration,
}

/// One call of the function.
struct SqlCall<'a> {
    prepared: &'a PreparedChange,
    /// Its place among the calls of that order.
    place: usize,
    ops: &'a [Op<'a>],
}

impl Change {
    fn thread_and_rows(&self) -> (&str, &RowChanges) {
        let (Self::Write(Batch { thread, rows, .. })
        | Self::Rows(thread, rows)
        | Self::RowsAndLease(Acquire { thread, .. }, rows)) = self;
        (thread, rows)
    }

    pub fn topics(&self) -> &[String] {
        &self.thread_and_rows().1.topics
    }

    /// The lease that it needs.
    fn token(&self) -> Option<&str> {
        if let Self::Write(batch) = self { Some(&batch.token) } else { None }
    }
}

impl PreparedChange {
    fn ops(&self) -> Vec<Op<'_>> {
        let mut ops = Vec::new();
        match &self.change {
            Change::Write(batch) => batch_ops(batch, &mut ops),
            Change::Rows(_, rows) => row_ops(rows, &mut ops),
            Change::RowsAndLease(request, rows) => {
                row_ops(rows, &mut ops);
                acquire_ops(request, &mut ops);
            }
        }
        for topic in self.change.topics().iter().filter(|_| self.announces) {
            ops.push(Op { label: Some(CHANNEL), ..Op::keyed("notify", topic, None) });
        }
        ops
    }

    /// Whether it can go in a statement that commits by itself, with others.
    pub fn is_light(&self) -> bool {
        // An attempt that was given up can arrive late. If nothing would refuse it then, it must
        // wait for its `COMMIT`, or it could overwrite what has been stored since.
        let (_, rows) = self.change.thread_and_rows();
        let is_guarded = self.change.token().is_some() || !rows.expect.is_empty();
        is_guarded && self.ops().iter().map(Op::bytes).sum::<usize>() < LIGHT_BYTES
    }

    /// Makes it in a transaction of its own.
    pub async fn make(&self, client: &mut Client, schema: &str) -> Result<Written> {
        let (ops, mut bytes) = (self.ops(), 0);
        let mut parts = Vec::from_iter(ops.chunk_by(|op, _| {
            bytes += op.bytes();
            let has_room = bytes < BYTES_IN_A_CALL;
            bytes = if has_room { bytes } else { 0 };
            has_room
        }));
        // A change with no operations still asks whether its lease is held.
        parts.extend(ops.is_empty().then_some(&[][..]));
        let transaction = begin(client).await?;
        for (place, ops) in parts.into_iter().enumerate() {
            let db = Db { client: &transaction, schema };
            match db.call(&[SqlCall { prepared: self, place, ops }], None).await?.pop().flatten() {
                Some(Written::Done) => {}
                // Only the receipt is written so far. It makes an attempt that arrives late meet the same refusal.
                Some(refusal) if place == 0 => return transaction.commit().await.map(|()| refusal),
                refusal => return Ok(refusal.unwrap_or(Written::LeaseLost)),
            }
        }
        transaction.commit().await.map(|()| Written::Done)
    }
}

impl<C: GenericClient + Sync> Db<'_, C> {
    /// Makes light changes in one statement. Each is done or refused by itself.
    pub async fn make_together(
        &self,
        batch: &[Arc<PreparedChange>],
    ) -> Result<Vec<Option<Written>>> {
        let ops = Vec::from_iter(batch.iter().map(|prepared| prepared.ops()));
        let calls =
            batch.iter().zip(&ops).map(|(prepared, ops)| SqlCall { prepared, place: 0, ops });
        self.call(&Vec::from_iter(calls), Some(LOCK_TIMEOUT)).await
    }

    /// `None` for a call that did nothing, since the isolation level is not the one that `begin` sets.
    async fn call(
        &self,
        calls: &[SqlCall<'_>],
        lock_timeout: Option<&str>,
    ) -> Result<Vec<Option<Written>>> {
        let mut end = 0;
        let heads = calls.iter().map(|SqlCall { prepared, place, ops }| {
            let ((thread, rows), lease) =
                (prepared.change.thread_and_rows(), prepared.change.token());
            let receipt = [&prepared.receipt[..], &place.to_be_bytes()].concat();
            end += ops.len() as i32;
            (receipt, thread, !rows.is_empty(), lease, end - ops.len() as i32 + 1, end)
        });
        let (receipts, threads, locks, leases, firsts, lasts): (
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<_>,
        ) = heads.collect();
        let ops = calls.iter().flat_map(|call| call.ops);
        let (kinds, keys, labels, numbers, bodies): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            ops.map(|op| (op.kind, &*op.key, op.label, op.number, op.body)).collect();
        let patience = seconds(calls.iter().map(|call| call.prepared.patience).max());
        let replies = match calls {
            [_] => query!(
                self, ALONE,
                self.schema => TEXT, receipts[0] => BYTEA, threads[0] => TEXT, locks[0] => BOOL, leases[0] => TEXT,
                kinds => TEXT_ARRAY, keys => TEXT_ARRAY, labels => TEXT_ARRAY, numbers => INT8_ARRAY, bodies => BYTEA_ARRAY,
                lock_timeout => TEXT, patience => FLOAT8,
            ),
            _ => query!(
                self, TOGETHER,
                self.schema => TEXT, receipts => BYTEA_ARRAY, threads => TEXT_ARRAY, locks => BOOL_ARRAY, leases => TEXT_ARRAY,
                kinds => TEXT_ARRAY, keys => TEXT_ARRAY, labels => TEXT_ARRAY, numbers => INT8_ARRAY, bodies => BYTEA_ARRAY,
                firsts => INT4_ARRAY, lasts => INT4_ARRAY, lock_timeout => TEXT, patience => FLOAT8,
            ),
        };
        let mut outcomes = vec![None; calls.len()];
        for reply in replies {
            outcomes[reply.try_get::<_, i32>(1)? as usize] = match reply.try_get(0)? {
                "done" => Some(Written::Done),
                "stale" => Some(Written::Stale),
                "lease_lost" => Some(Written::LeaseLost),
                _ => None,
            };
        }
        Ok(outcomes)
    }
}
