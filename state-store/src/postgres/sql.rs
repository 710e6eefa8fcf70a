//! The statements behind each method of the store.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join;
use state_core::store::{Acquire, Acquired, Batch, QuestionRow, RowChanges, Written};
use state_core::{Status, ThreadInfo};
use tokio_postgres::{GenericClient, Row};

use super::statement::{Db, Result, clamp, number, query};

const INFO: &str =
    "id, uid, status, first_step, end_step, base, (extract(epoch FROM updated_at) * 1000)::bigint,
    token IS NOT NULL AND coalesce(expires_at > clock_timestamp(), true)";

#[allow(clippy::large_enum_variant, reason = "a transaction has one, and never stores it")]
pub(super) enum Change {
    Write(Batch),
    /// An answer and a deletion are such changes too.
    Rows(String, RowChanges),
}

fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.map(|duration| duration.as_secs_f64().min(1e10))
}

fn info(row: &Row) -> Result<ThreadInfo> {
    let mut info = ThreadInfo::default();
    (info.id, info.uid, info.held) = (row.try_get(0)?, row.try_get(1)?, row.try_get(7)?);
    info.status = row.try_get::<_, &str>(2)?.parse().unwrap_or(Status::Stopped);
    (info.steps, info.base, info.updated_at) =
        (number(row, 3)?..number(row, 4)?, number(row, 5)?, number(row, 6)?);
    Ok(info)
}

impl<C: GenericClient + Sync> Db<'_, C> {
    pub async fn thread(&self, id: &str) -> Result<Option<ThreadInfo>> {
        query!(self, format!("SELECT {INFO} FROM @.state_threads WHERE id = $1"), id => TEXT)
            .first()
            .map(info)
            .transpose()
    }

    pub async fn threads(
        &self,
        after: &str,
        status: &Option<Status>,
        limit: &usize,
    ) -> Result<Vec<ThreadInfo>> {
        let sql = format!(
            "SELECT {INFO} FROM @.state_threads WHERE id > $1 AND ($2 IS NULL OR status = $2) ORDER BY id LIMIT $3"
        );
        query!(self, sql, after => TEXT, status.map(|status| status.to_string()) => TEXT, clamp(*limit) => INT8).iter().map(info).collect()
    }

    pub async fn records(&self, thread: &str, steps: &Range<u64>) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "SELECT step, body FROM @.state_records WHERE thread = $1 AND step >= $2 AND step < $3 ORDER BY step";
        let rows =
            query!(self, sql, thread => TEXT, clamp(steps.start) => INT8, clamp(steps.end) => INT8);
        rows.iter().map(|row| Ok((number(row, 0)?, row.try_get(1)?))).collect()
    }

    pub async fn small_records(
        &self,
        wanted: &[(String, Range<u64>)],
        max_bytes: &usize,
    ) -> Result<Vec<Vec<(u64, Vec<u8>)>>> {
        let threads = Vec::from_iter(wanted.iter().map(|(thread, _)| &**thread));
        let (starts, ends): (Vec<i64>, Vec<i64>) =
            wanted.iter().map(|(_, steps)| (clamp(steps.start), clamp(steps.end))).unzip();
        // The inner `ORDER BY` also makes each range a scan of the index.
        let sql = "SELECT place - 1, step, body FROM unnest($1, $2, $3) WITH ORDINALITY AS wanted (id, first, beyond, place),
            LATERAL (SELECT step, body FROM @.state_records
                WHERE thread = id AND step >= first AND step < beyond AND length(body) <= $4 ORDER BY step) AS found";
        let mut found = vec![Vec::new(); wanted.len()];
        for row in query!(self, sql, threads => TEXT_ARRAY, starts => INT8_ARRAY, ends => INT8_ARRAY, clamp(*max_bytes) => INT8)
        {
            found[number(&row, 0)? as usize].push((number(&row, 1)?, row.try_get(2)?));
        }
        Ok(found)
    }

    pub async fn clear_cache(&self) -> Result<()> {
        query!(self, "DELETE FROM @.state_cache");
        Ok(())
    }

    pub async fn notes(&self, thread: &str, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT key, body FROM @.state_notes WHERE thread = $1 AND key >= $2 AND key < $2 || chr(127)";
        query!(self, sql, thread => TEXT, prefix => TEXT)
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }

    /// `filter` is one of this crate's own conditions, never a user's text.
    pub async fn questions(
        &self,
        filter: &str,
        thread: &str,
        id: &str,
        limit: &usize,
    ) -> Result<Vec<QuestionRow>> {
        let sql = format!(
            "SELECT thread, id, digest, open, body, answer FROM @.state_questions WHERE {filter} ORDER BY thread, id LIMIT $3"
        );
        let question = |row: &Row| {
            let mut question = QuestionRow::default();
            (question.thread, question.id, question.digest) =
                (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            (question.open, question.body, question.answer) =
                (row.try_get(3)?, row.try_get(4)?, row.try_get(5)?);
            Ok(question)
        };
        query!(self, sql, thread => TEXT, id => TEXT, clamp(*limit) => INT8)
            .iter()
            .map(question)
            .collect()
    }

    pub async fn graph(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        query!(self, "SELECT body FROM @.state_graphs WHERE digest = $1", digest => TEXT)
            .first()
            .map(|row| row.try_get(0))
            .transpose()
    }

    pub async fn cached(&self, key: &str) -> Result<Option<Vec<u8>>> {
        query!(self, "SELECT body FROM @.state_cache WHERE key = $1", key => TEXT)
            .first()
            .map(|row| row.try_get(0))
            .transpose()
    }

    /// Each new result clears away a few that have expired.
    pub async fn put_cached(&self, key: &str, result: &[u8], keep_for: &Duration) -> Result<()> {
        query!(self, "DELETE FROM @.state_cache WHERE key IN
            (SELECT key FROM @.state_cache WHERE expires_at < now() LIMIT 16 FOR UPDATE SKIP LOCKED)");
        let sql = "INSERT INTO @.state_cache VALUES ($1, $2, now() + make_interval(secs => $3))
            ON CONFLICT (key) DO UPDATE SET body = excluded.body, expires_at = excluded.expires_at";
        query!(self, sql, key => TEXT, result => BYTEA, seconds(Some(*keep_for)) => FLOAT8);
        Ok(())
    }

    pub async fn acquire(&self, request: &Acquire) -> Result<Acquired> {
        let Acquire { thread, token, duration, replaces, take_over, create, .. } = request;
        let take = "SET token = $2, expires_at = clock_timestamp() + make_interval(secs => $3)
            WHERE stored.id = $1 AND (stored.token IS NULL OR stored.expires_at <= clock_timestamp()
                OR stored.token IN ($2, $4) OR $5)";
        // One statement, since each costs a sync of the log.
        let sql = match create {
            Some(_) => format!(
                "INSERT INTO @.state_threads AS stored (id, uid, token, expires_at)
                VALUES ($1, $6, $2, clock_timestamp() + make_interval(secs => $3))
                ON CONFLICT (id) DO UPDATE {take} RETURNING {INFO}"
            ),
            None => format!("UPDATE @.state_threads AS stored {take} RETURNING {INFO}"),
        };
        let rows = query!(
            self, sql, thread => TEXT, token => TEXT, seconds(*duration) => FLOAT8,
            replaces => TEXT, take_over => BOOL, create => TEXT,
        );
        Ok(match rows.first() {
            Some(row) => Acquired::Granted(info(row)?),
            None if create.is_some() || self.thread(thread).await?.is_some() => Acquired::Busy,
            None => Acquired::NoThread,
        })
    }

    /// Within a transaction, which is to be committed only if this says `Done`.
    pub async fn change(&self, change: &Change, receipt: &[u8]) -> Result<Written> {
        // The timeout keeps a process that stalls here from holding the thread's row for ever.
        let sql = "INSERT INTO @.state_receipts VALUES ($1) ON CONFLICT DO NOTHING
            RETURNING set_config('idle_in_transaction_session_timeout', '20s', true)";
        if query!(self, sql, receipt => BYTEA).is_empty() {
            return Ok(Written::Done);
        }
        // Receipts are random, so this is about one change in 256.
        if receipt.first() == Some(&0) {
            query!(self, "DELETE FROM @.state_receipts WHERE id IN
                (SELECT id FROM @.state_receipts WHERE at < now() - interval '10 minutes' LIMIT 4096 FOR UPDATE SKIP LOCKED)");
        }
        match change {
            Change::Write(batch) => self.write(batch).await,
            Change::Rows(thread, changes) => self.change_rows(thread, changes).await,
        }
    }

    /// A deletion that finds nothing is stale.
    async fn change_rows(&self, thread: &str, changes: &RowChanges) -> Result<Written> {
        if !self.lock_rows(thread, changes).await? {
            return Ok(Written::Stale);
        }
        if let Some(QuestionRow { id, digest, answer, .. }) = &changes.answer {
            let sql = "UPDATE @.state_questions SET answer = $4
                WHERE thread = $1 AND id = $2 AND digest = $3 AND open AND answer IS NULL RETURNING 1";
            if query!(self, sql, thread => TEXT, id => TEXT, digest => TEXT, answer => BYTEA)
                .is_empty()
            {
                return Ok(Written::Stale);
            }
        }
        self.write_rows(thread, changes).await?;
        let sql = "WITH around AS (DELETE FROM @.state_rows WHERE thread = $1 RETURNING 1),
            own AS (DELETE FROM @.state_threads WHERE id = $1 RETURNING 1)
            SELECT FROM around UNION SELECT FROM own";
        let found_nothing = changes.deletes_thread && query!(self, sql, thread => TEXT).is_empty();
        Ok(if found_nothing { Written::Stale } else { Written::Done })
    }

    async fn write(&self, batch: &Batch) -> Result<Written> {
        let thread = &batch.thread;
        let lock_rows =
            async { Ok(batch.rows.is_empty() || self.lock_rows(thread, &batch.rows).await?) };
        let sql = "SELECT first_step, end_step FROM @.state_threads WHERE id = $1 AND token = $2 FOR NO KEY UPDATE";
        let lock_thread =
            async { Result::Ok(query!(self, sql, thread => TEXT, batch.token => TEXT)) };
        // Always in this order, so that no two changes wait for each other.
        let (rows_hold, held) = try_join(lock_rows, lock_thread).await?;
        let Some(row) = held.first() else { return Ok(Written::LeaseLost) };
        let steps = number(row, 0)?..number(row, 1)?;
        if batch.expect_end.is_some_and(|end| end != steps.end) || !rows_hold {
            return Ok(Written::Stale);
        }
        for (key, expected) in &batch.expect_notes {
            let rows = query!(self, "SELECT body FROM @.state_notes WHERE thread = $1 AND key = $2", thread => TEXT, key => TEXT);
            if rows.first().map(|row| row.try_get(0)).transpose()? != expected.as_deref() {
                return Ok(Written::Stale);
            }
        }
        let write_thread = async {
            if batch.release && steps.is_empty() && batch.records.is_empty() {
                query!(self, "DELETE FROM @.state_threads WHERE id = $1", thread => TEXT);
                return Ok(());
            }
            try_join(self.write_summary(batch, steps), self.write_records(batch)).await?;
            self.write_open_step(batch).await
        };
        try_join(self.write_rows(thread, &batch.rows), write_thread).await?;
        Ok(Written::Done)
    }

    async fn write_records(&self, batch: &Batch) -> Result<()> {
        for (digest, body) in &batch.graphs {
            query!(self, "INSERT INTO @.state_graphs VALUES ($1, $2) ON CONFLICT DO NOTHING", digest => TEXT, body => BYTEA);
        }
        for (step, body) in &batch.records {
            let sql = "INSERT INTO @.state_records VALUES ($1, $2, $3) ON CONFLICT (thread, step) DO UPDATE SET body = excluded.body";
            query!(self, sql, batch.thread => TEXT, clamp(*step) => INT8, body => BYTEA);
        }
        if let Some(step) = batch.prune_before {
            query!(self, "DELETE FROM @.state_records WHERE thread = $1 AND step < $2", batch.thread => TEXT, clamp(step) => INT8);
        }
        Ok(())
    }

    async fn write_open_step(&self, batch: &Batch) -> Result<()> {
        let thread = &batch.thread;
        for QuestionRow { id, digest, open, body, answer, keeps_answer, .. } in &batch.questions {
            let sql = "INSERT INTO @.state_questions AS stored VALUES ($1, $2, $3, $4, $5, $6)
                ON CONFLICT (thread, id) DO UPDATE SET digest = $3, open = $4, body = $5,
                answer = coalesce(CASE WHEN $7 THEN stored.answer END, $6)";
            query!(self, sql, thread => TEXT, id => TEXT, digest => TEXT, open => BOOL, body => BYTEA, answer => BYTEA, keeps_answer => BOOL);
        }
        if batch.close_step {
            let sql = "WITH cleared AS (DELETE FROM @.state_notes WHERE thread = $1)
                UPDATE @.state_questions SET open = false WHERE thread = $1 AND open";
            query!(self, sql, thread => TEXT);
        }
        for notes in batch.notes.chunks(512) {
            let (keys, bodies): (Vec<&str>, Vec<Option<&[u8]>>) =
                notes.iter().map(|(key, body)| (&**key, body.as_deref())).unzip();
            let sql = "WITH given AS (SELECT * FROM unnest($2, $3) AS given (key, body)),
                removed AS (DELETE FROM @.state_notes WHERE thread = $1 AND key IN (SELECT key FROM given WHERE body IS NULL))
                INSERT INTO @.state_notes SELECT $1, key, body FROM given WHERE body IS NOT NULL
                ON CONFLICT (thread, key) DO UPDATE SET body = excluded.body";
            query!(self, sql, thread => TEXT, keys => TEXT_ARRAY, bodies => BYTEA_ARRAY);
        }
        Ok(())
    }

    async fn write_summary(&self, batch: &Batch, steps: Range<u64>) -> Result<()> {
        let written = || batch.records.iter().map(|(step, _)| *step);
        let first = written()
            .chain(steps.clone().next())
            .min()
            .unwrap_or(0)
            .max(batch.prune_before.unwrap_or(0));
        let end = written().map(|step| step + 1).fold(steps.end, u64::max);
        if (first..end) == steps
            && batch.base.is_none()
            && batch.status.is_none()
            && batch.renew.is_none()
            && !batch.release
        {
            return Ok(());
        }
        let sql = "UPDATE @.state_threads SET first_step = $2, end_step = $3, base = coalesce($4, base), status = coalesce($5, status),
            updated_at = CASE WHEN $5 IS NULL THEN updated_at ELSE clock_timestamp() END,
            expires_at = coalesce(clock_timestamp() + make_interval(secs => $6), expires_at),
            token = CASE WHEN $7 THEN NULL ELSE token END WHERE id = $1";
        let (base, status) = (batch.base.map(clamp), batch.status.map(|status| status.to_string()));
        query!(
            self, sql, batch.thread => TEXT, clamp(first) => INT8, clamp(end) => INT8, base => INT8,
            status => TEXT, seconds(batch.renew) => FLOAT8, batch.release => BOOL,
        );
        Ok(())
    }
}
