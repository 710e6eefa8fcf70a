//! The statements for the rows around a thread.

use std::ops::Range;

use futures_util::future::{try_join, try_join4};
use state_core::store::{ListQuery, Row, RowChanges};
use tokio_postgres::GenericClient;

use super::statement::{Db, Result, clamp, number, query};

/// Where the topics of changes go. All schemas share it, since a needless ring does no harm.
pub const CHANNEL: &str = "state_rows";

const ROWS: &str = "SELECT thread, key, list, rank, body FROM @.state_rows";

/// A list's rows in order, from rank `$2` to rank `$3`, and no more than `$4` of them.
///
/// The subqueries hide the numbers from the planner, which then walks the index. If it expected few
/// rows it would choose a bitmap scan, and fetch at each poll every row deleted since the last vacuum.
const IN_ORDER: &str = "list = $1 AND rank BETWEEN (SELECT $2) AND (SELECT $3) ORDER BY rank, thread LIMIT (SELECT $4)";

fn row(stored: &tokio_postgres::Row) -> Result<Row> {
    let mut row = Row::default();
    (row.thread, row.key, row.body) = (stored.try_get(0)?, stored.try_get(1)?, stored.try_get(4)?);
    let rank = stored.try_get::<_, Option<i64>>(3)?.map(i64::unsigned_abs);
    row.list = stored.try_get::<_, Option<String>>(2)?.zip(rank);
    Ok(row)
}

fn list_and_rank(row: &Row) -> (Option<&str>, Option<i64>) {
    row.list.as_ref().map(|(list, rank)| (&**list, clamp(*rank))).unzip()
}

/// Statements that are awaited together go out at once, and the server runs them in order.
impl<C: GenericClient + Sync> Db<'_, C> {
    pub async fn rows(
        &self,
        thread: &str,
        keys: &Range<String>,
        limit: &usize,
    ) -> Result<Vec<Row>> {
        let sql =
            format!("{ROWS} WHERE thread = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4");
        let found = query!(self, sql, thread => TEXT, keys.start => TEXT, keys.end => TEXT, clamp(*limit) => INT8);
        found.iter().map(row).collect()
    }

    pub async fn listed(&self, query: &ListQuery) -> Result<Vec<Row>> {
        let ListQuery { list, after: (rank, thread), until, limit, .. } = query;
        let sql = format!("{ROWS} WHERE (rank, thread) > ($2, $5) AND {IN_ORDER}");
        let found = query!(self, sql, list => TEXT, clamp(*rank) => INT8, clamp(*until) => INT8, clamp(*limit) => INT8, thread => TEXT);
        found.iter().map(row).collect()
    }

    pub async fn count(&self, list: &str, limit: &usize) -> Result<usize> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT FROM @.state_rows WHERE {IN_ORDER}) AS some_rows"
        );
        let counted =
            query!(self, sql, list => TEXT, 0_i64 => INT8, i64::MAX => INT8, clamp(*limit) => INT8);
        counted.first().map_or(Ok(0), |row| Ok(number(row, 0)? as usize))
    }

    pub async fn owners(&self, after: &str, limit: &usize) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT thread FROM @.state_rows WHERE thread > $1 ORDER BY thread LIMIT $2";
        query!(self, sql, after => TEXT, clamp(*limit) => INT8)
            .iter()
            .map(|row| row.try_get(0))
            .collect()
    }

    /// Keeps others from the thread's rows until the transaction ends, and says whether those are
    /// as expected. A row that is absent cannot be locked, so the lock is on the thread's id.
    pub async fn lock_rows(&self, thread: &str, changes: &RowChanges) -> Result<bool> {
        let lock = async {
            let sql = "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))::text";
            Ok(query!(self, sql, self.schema => TEXT, thread => TEXT))
        };
        let check = async {
            let (keys, bodies): (Vec<&str>, Vec<Option<&[u8]>>) =
                changes.expect.iter().map(|(key, body)| (&**key, body.as_deref())).unzip();
            let sql =
                "SELECT FROM unnest($2, $3) AS expected (key, body) WHERE body IS DISTINCT FROM
                (SELECT body FROM @.state_rows WHERE thread = $1 AND key = expected.key)";
            Ok(keys.is_empty()
                || query!(self, sql, thread => TEXT, keys => TEXT_ARRAY, bodies => BYTEA_ARRAY)
                    .is_empty())
        };
        Ok(try_join(lock, check).await?.1)
    }

    pub async fn write_rows(&self, thread: &str, changes: &RowChanges) -> Result<()> {
        let RowChanges { remove, put, append, topics, .. } = changes;
        let all = try_join4(
            self.remove_rows(thread, remove),
            self.put_rows(thread, put),
            self.append_row(thread, append.as_ref()),
            self.notify(topics),
        );
        all.await.map(drop)
    }

    async fn remove_rows(&self, thread: &str, ranges: &[Range<String>]) -> Result<()> {
        if !ranges.is_empty() {
            let (starts, ends): (Vec<&str>, Vec<&str>) =
                ranges.iter().map(|keys| (&*keys.start, &*keys.end)).unzip();
            // `OFFSET 0` makes each range a scan of the index, however many rows the thread has.
            let sql = "DELETE FROM @.state_rows WHERE ctid = ANY(ARRAY(
                SELECT found.ctid FROM unnest($2, $3) AS keys (first, beyond), LATERAL
                (SELECT ctid FROM @.state_rows WHERE thread = $1 AND key >= first AND key < beyond OFFSET 0) AS found))";
            query!(self, sql, thread => TEXT, starts => TEXT_ARRAY, ends => TEXT_ARRAY);
        }
        Ok(())
    }

    async fn put_rows(&self, thread: &str, rows: &[Row]) -> Result<()> {
        for rows in rows.chunks(512) {
            let (keys, bodies): (Vec<&str>, Vec<&[u8]>) =
                rows.iter().map(|row| (&*row.key, &*row.body)).unzip();
            let (lists, ranks): (Vec<_>, Vec<_>) = rows.iter().map(list_and_rank).unzip();
            let sql = "INSERT INTO @.state_rows SELECT $1, * FROM unnest($2, $3, $4, $5) ON CONFLICT (thread, key)
                DO UPDATE SET list = excluded.list, rank = excluded.rank, body = excluded.body";
            query!(self, sql, thread => TEXT, keys => TEXT_ARRAY, lists => TEXT_ARRAY, ranks => INT8_ARRAY, bodies => BYTEA_ARRAY);
        }
        Ok(())
    }

    async fn append_row(&self, thread: &str, row: Option<&Row>) -> Result<()> {
        let Some(row) = row else { return Ok(()) };
        let (list, rank) = list_and_rank(row);
        let sql = "INSERT INTO @.state_rows
            SELECT $1, $2 || lpad(coalesce(right(max(key), 10)::bigint + 1, 0)::text, 10, '0'), $3, $4, $5
            FROM @.state_rows WHERE thread = $1 AND key >= $2 AND key < $2 || chr(127)";
        query!(self, sql, thread => TEXT, row.key => TEXT, list => TEXT, rank => INT8, row.body => BYTEA);
        Ok(())
    }

    async fn notify(&self, topics: &[String]) -> Result<()> {
        if !topics.is_empty() {
            let sql = "SELECT pg_notify($1, topic)::text FROM unnest($2) AS topic";
            query!(self, sql, CHANNEL => TEXT, topics => TEXT_ARRAY);
        }
        Ok(())
    }
}
