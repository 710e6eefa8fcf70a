//! The statements that read threads, take leases and keep the cache.

use std::ops::Range;
use std::time::Duration;

use state_core::store::{Acquire, Acquired, QuestionRow};
use state_core::{Status, ThreadInfo};
use tokio_postgres::{GenericClient, Row};

use super::statement::{Db, Result, clamp, number, query, seconds};

const INFO: &str =
    "id, uid, status, first_step, end_step, base, (extract(epoch FROM updated_at) * 1000)::bigint,
    token IS NOT NULL AND coalesce(expires_at > clock_timestamp(), true)";

#[derive(Clone)]
pub struct StoredThread {
    pub info: ThreadInfo,
    /// That of its lease.
    pub token: Option<String>,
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
    pub async fn thread(&self, id: &str) -> Result<Option<StoredThread>> {
        Ok(self.each_thread(&[id.into()]).await?.pop().flatten())
    }

    pub async fn each_thread(&self, ids: &[String]) -> Result<Vec<Option<StoredThread>>> {
        let sql = format!("SELECT {INFO}, token FROM @.state_threads WHERE id = ANY($1)");
        let stored = |row: &Row| Ok(StoredThread { info: info(row)?, token: row.try_get(8)? });
        let found =
            query!(self, sql, ids => TEXT_ARRAY).iter().map(stored).collect::<Result<Vec<_>>>()?;
        Ok(ids.iter().map(|id| found.iter().find(|found| found.info.id == *id).cloned()).collect())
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
}
